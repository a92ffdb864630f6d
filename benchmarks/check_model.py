"""Time and memory of `kernelproof check` on real models.

python benchmarks/check_model.py            faceres on opencl and tfjs-wasm, against the targets
python benchmarks/check_model.py --all      every model of the npm package, on tfjs-wasm
python benchmarks/check_model.py --scaling  a dense network, and one ten times as large
python benchmarks/check_model.py --against PYTHON  MiniLM at 4x128, beside another install
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from tabulate import tabulate

from kernelproof.models.tfjs.builder import GraphBuilder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from helpers import COMMAND, tfjs
from real_models import human_models

TARGET_SECONDS = 15
TARGET_MEGABYTES = 1000
ROUNDS = 3


@dataclass
class Measured:
    model: str
    backend: str
    verdict: str
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak over the whole process tree
    harness_megabytes: float  # that of the main process, in which no runtime is


def measure(
    model: Path, backend: str, out: Path, *more: str, command: Sequence[str] = COMMAND
) -> Measured:
    arguments = ["check", model, "--backend", backend, "--tfjs", tfjs(), "--out", out, *more]
    arguments += ["--timeout", "900"]  # a busy machine should show in the times, not the verdicts
    start, peak, own, cpu = time.monotonic(), 0, 0, {}
    process = psutil.Popen([*command, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        resident = 0
        with contextlib.suppress(psutil.Error):
            own = max(own, process.memory_info().rss)
            for member in (process, *process.children(recursive=True)):
                resident += member.memory_info().rss
                cpu[member.pid] = sum(member.cpu_times()[:2])
        peak = max(peak, resident)
        time.sleep(0.1)
    seconds, verdict = time.monotonic() - start, _verdict(process.returncode, out)
    return Measured(model.stem, backend, verdict, seconds, sum(cpu.values()), peak / 1e6, own / 1e6)


def _verdict(status: int, out: Path) -> str:
    if status not in (0, 1) and not (status == 3 and (out / "results.json").exists()):
        return f"no verdict (exit {status})"
    rows = json.loads((out / "results.json").read_text())["results"]
    causes = {f"{f['op'] or 'model'} {f['kind']}" for row in rows for f in row["findings"]}
    if causes:
        return f"fail: {', '.join(sorted(causes))}"
    return next((row["status"] for row in rows if row["status"] != "pass"), "pass")


def dense_network(layers: int, folder: Path) -> Path:
    """Each layer has 4 MB of weights."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    x = graph.input("x", [1, 1000])
    for _ in range(layers):
        x = graph.add("Relu", graph.add("MatMul", x, rng.normal(0, 500**-0.5, (1000, 1000))))
    return graph.save(folder).rename(folder / f"dense-{4 * layers}-MB.json")


def side_by_side(python: str) -> int:
    """Take turns with the install of another interpreter, so that both meet the same load."""
    from huggingface_hub import hf_hub_download

    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    commands = {"this": COMMAND, "other": [python, *COMMAND[1:]]}
    shape = "--shape=input_ids=4,128"
    with tempfile.TemporaryDirectory() as out:
        rows = [
            replace(measure(model, "onnxruntime", Path(out), shape, command=command), model=name)
            for name, command in [*commands.items()] * ROUNDS
        ]
    print(tabulate(rows, "keys", floatfmt=".1f"))
    ours, theirs = (median(r.cpu_seconds for r in rows if r.model == name) for name in commands)
    print(f"CPU time: {ours / theirs:.2f} of the other's")
    return int(any(row.verdict != "pass" for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["faceres"], help="names in the package")
    parser.add_argument("--all", action="store_true", help="every model of the package")
    parser.add_argument("--scaling", action="store_true", help="20 MB and 200 MB of weights")
    parser.add_argument("--against", metavar="PYTHON", help="that of another install")
    parser.add_argument("--backend", action="append")
    parser.add_argument("--out", type=Path, help="keep the reports here")
    options = parser.parse_args()
    if options.against:
        return side_by_side(options.against)
    backends = options.backend or (["tfjs-wasm"] if options.all else ["opencl", "tfjs-wasm"])
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        if options.scaling:
            models = [dense_network(layers, Path(scratch, str(layers))) for layers in (5, 50)]
        elif options.all:
            models = sorted(human_models().glob("*.json"))
        else:
            models = [human_models() / f"{name}.json" for name in options.models]
        for model in models:
            for backend in backends:
                out = (options.out or Path(scratch)) / f"{model.stem}-{backend}"
                rows.append(measure(model, backend, out))
                print(rows[-1], file=sys.stderr, flush=True)
    print(tabulate(rows, "keys", floatfmt=".1f"))
    missed = [
        row
        for row in rows
        if row.model == "faceres"
        and row.backend in ("opencl", "tfjs-wasm")
        and (row.seconds > TARGET_SECONDS or row.megabytes > TARGET_MEGABYTES)
    ]
    for row in missed:
        print(f"faceres on {row.backend} is past {TARGET_SECONDS} s or {TARGET_MEGABYTES} MB")
    return int(bool(missed) or any(row.verdict.startswith("no verdict") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
