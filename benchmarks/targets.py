"""The targets for speed and memory, side by side with the latest release.

python benchmarks/targets.py [PART ...]

Run it in a clone, on an idle Linux machine. The release runs in this environment, so both have the
same runtimes. The two run at once, since a shared machine's speed drifts by a tenth within minutes.
A run that has fewer cases than the release's, or misses one of its faults, says so.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from tabulate import tabulate
from whole_runs import TFJS, measure

RELEASE = "2710fc7"
ROOT = Path(__file__).parents[1]
BASELINES = ROOT / "baselines"
PROJECTS = (f"--tfjs={TFJS}", f"--ortweb={max((ROOT / '.ortweb').glob('[0-9]*[0-9]'), default='')}")
# The release reports these, where ONNX Runtime rounds to 8 bits by design.
FALSE_ALARMS = (
    "corpus/graphs/dequantized-weights-matmul.json",
    "corpus/graphs/float-weights-quantised.json",
    "onnx.quantised-weights",
)
PAIRS = 11  # of short commands, since one pair's difference varies by as much as the target
Row = tuple[str, str, str, bool]  # what was measured, its figure, its target, and if that is met
_KEPT = tempfile.TemporaryDirectory()


@cache
def release() -> dict[str, str]:
    """Install the release in a folder, and return the environment in which Python finds it."""
    source, target = Path(_KEPT.name, "source"), Path(_KEPT.name, "release")
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, f"--target={target}", source], check=True)
    return {"PYTHONPATH": str(target)}


def ops_of_release() -> list[str]:
    code = "from kernelproof.reference.registry import all_ops; print(*all_ops())"
    command = [sys.executable, "-P", "-c", code]
    return subprocess.check_output(command, env=os.environ | release(), text=True).split()


def _losses(theirs: list[Any], ours: list[Any]) -> str:
    """Return what the release's run has and ours lacks."""

    def faults(rows: list[Any]) -> set[tuple[str, str]]:
        return {(row["subject"], finding["kind"]) for row in rows for finding in row["findings"]}

    cases = [sum(row["cases"] for row in rows) for rows in (theirs, ours)]
    gone = sorted(faults(theirs) - faults(ours))
    lost = [f"{subject} ({kind})" for subject, kind in gone if subject not in FALSE_ALARMS]
    counts = [sum(len(row["findings"]) for row in rows) for rows in (theirs, ours)]
    print(
        f"cases: {cases[0]}, then {cases[1]}; findings: {counts[0]}, then {counts[1]}; lost: {lost}"
    )
    return "; fewer cases" * (cases[1] < cases[0]) + f"; lost {', '.join(lost)}" * bool(lost)


def against_release(backend: str, target: float, *suite: str) -> Iterator[Row]:
    words = ("run", f"--backend={backend}", PROJECTS[0], *suite)
    its_ops = [f"--op={name}" for name in ops_of_release()] if suite else []
    with ProcessPoolExecutor(2) as pool:
        started = pool.submit(measure, *words, environment=release())
        ours, theirs = pool.submit(measure, *words, *its_ops).result(), started.result()
    ratio, losses = ours.cpu_seconds / theirs.cpu_seconds, _losses(theirs.results, ours.results)
    figure = f"{ratio:.2f} ({ours.cpu_seconds:.0f} s against {theirs.cpu_seconds:.0f} s){losses}"
    name = f"`ops` on {backend}" if suite else f"Every suite on {backend}"
    yield name, figure, f"{target}", ratio <= target and not losses


def against_hypothesis() -> Iterator[Row]:
    import throughput  # which imports a runtime

    for op, target in (("Add", 6), ("Conv", 4)):
        rows = throughput.compare(f"onnx.{op}", throughput.CASES)
        ratio = next(row[-1] for row in rows if row[1] == "plain Hypothesis")
        yield f"{op}, against plain Hypothesis", f"{ratio:.1f} times", f"{target}", ratio >= target


def cost_of_baselines() -> Iterator[Row]:
    """Yield the most that its baseline adds to a command, of three backends."""
    more = {}
    for backend, op in (("onnxruntime", "onnx.Add"), ("tfjs-wasm", "Add"), ("opencl", "Add")):
        words = ("run", f"--backend={backend}", f"--op={op}", "--suite=ops", PROJECTS[0])
        more[backend] = median(
            measure(*words, f"--baseline={BASELINES}").cpu_seconds - measure(*words).cpu_seconds
            for _ in range(PAIRS)
        )
    backend = max(more, key=more.__getitem__)
    figure = f"{more[backend]:.2f} s more, on {backend}"
    yield "A one-op command with the baselines", figure, "0.3 s", more[backend] <= 0.3


def replay_memory() -> Iterator[Row]:
    """Yield the peak while one command replays all of a backend's cases, which bounds each's."""
    peaks = {}
    for folder in sorted(BASELINES.glob("*.witnesses")):
        listed = subprocess.run(
            [
                sys.executable,
                "-P",
                "-m",
                "kernelproof",
                "backends",
                f"--backend={folder.stem}",
                *PROJECTS,
            ],
            capture_output=True,
            check=False,
        )
        if listed.returncode:
            print(f"{folder.stem} is not available here")
            continue
        cases = map(str, sorted(folder.glob("*.json")))
        words = ("replay", *cases, f"--backend={folder.stem}", "--timeout=5", *PROJECTS)
        peaks[folder.stem] = measure(*words).megabytes
    print(json.dumps({backend: round(peak) for backend, peak in peaks.items()}))
    backend = max(peaks, key=peaks.__getitem__)
    figure = f"{peaks[backend]:.0f} MB, on {backend}"
    yield "`replay` of the baselines' cases", figure, "1 GB", peaks[backend] < 1024


PARTS = {
    "onnxruntime": partial(against_release, "onnxruntime", 0.6, "--suite=ops"),
    "tfjs-wasm": partial(against_release, "tfjs-wasm", 0.45, "--suite=ops"),
    "tfjs-cpu": partial(against_release, "tfjs-cpu", 0.55, "--suite=ops"),
    "default": partial(against_release, "onnxruntime", 0.75),
    "throughput": against_hypothesis,
    "baseline": cost_of_baselines,
    "replay": replay_memory,
}

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode is one of the warm caches
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    table = []
    for row in (row for name in sys.argv[1:] or PARTS for row in PARTS[name]()):
        print(*row[:2], sep=": ", flush=True)
        table.append(row)
    shown = [(*row, "met" if is_met else "missed") for *row, is_met in table]
    print(tabulate(shown, ["", "Measured", "Target", ""], "github"))
    sys.exit(not all(is_met for *_, is_met in table))
