"""Time and memory of `kernelproof check` on real models.

python benchmarks/check_model.py            faceres on opencl and tfjs-wasm, against the targets
python benchmarks/check_model.py --all      every model of the npm package, on tfjs-wasm
python benchmarks/check_model.py --scaling  a dense network, and one ten times as large
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

from kernelproof.models.tfjs.builder import GraphBuilder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from helpers import COMMAND, tfjs
from real_models import human_models

TARGET_SECONDS = 15
TARGET_MEGABYTES = 1000


@dataclass
class Measured:
    model: str
    backend: str
    verdict: str
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak over the whole process tree


def measure(model: Path, backend: str, out: Path) -> Measured:
    arguments = ["check", model, "--backend", backend, "--tfjs", tfjs(), "--out", out]
    arguments += ["--timeout", "600"]  # a busy machine should show in the times, not the verdicts
    start, peak, cpu = time.monotonic(), 0, {}
    process = psutil.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        resident = 0
        with contextlib.suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                resident += member.memory_info().rss
                cpu[member.pid] = sum(member.cpu_times()[:2])
        peak = max(peak, resident)
        time.sleep(0.1)
    seconds, verdict = time.monotonic() - start, _verdict(process.returncode, out)
    return Measured(model.stem, backend, verdict, seconds, sum(cpu.values()), peak / 1e6)


def _verdict(status: int, out: Path) -> str:
    if status not in (0, 1):
        return f"no verdict (exit {status})"
    rows = json.loads((out / "results.json").read_text())["results"]
    causes = {f"{f['op'] or 'model'} {f['kind']}" for row in rows for f in row["findings"]}
    return f"fail: {', '.join(sorted(causes))}" if causes else "pass"


def dense_network(layers: int, folder: Path) -> Path:
    """Each layer has 4 MB of weights."""
    graph, rng = GraphBuilder(), np.random.default_rng(0)
    x = graph.input("x", [1, 1000])
    for _ in range(layers):
        x = graph.add("Relu", graph.add("MatMul", x, rng.normal(0, 500**-0.5, (1000, 1000))))
    return graph.save(folder).rename(folder / f"dense-{4 * layers}-MB.json")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["faceres"], help="names in the package")
    parser.add_argument("--all", action="store_true", help="every model of the package")
    parser.add_argument("--scaling", action="store_true", help="20 MB and 200 MB of weights")
    parser.add_argument("--backend", action="append")
    parser.add_argument("--out", type=Path, help="keep the reports here")
    options = parser.parse_args()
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
