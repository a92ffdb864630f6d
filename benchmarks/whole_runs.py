"""How long whole commands take, how busy they keep two cores, and how they scale.

python benchmarks/whole_runs.py [latency] [scaling] [parallel] [update] [[all:]BACKEND ...]

Run it on an idle Linux machine. Each backend has no baseline, so that shrinking is included.
BACKEND is its ops suite in one process, and all:BACKEND every suite on every core.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from kernelproof.backends.tfjs.install import DEFAULT_VERSION

TFJS = Path(__file__).parents[1] / ".tfjs" / DEFAULT_VERSION
DEFAULT = ["latency", "scaling", "parallel", "update", "opencl", "opengl", "tfjs-cpu", "tfjs-wasm"]
DEFAULT += ["onnxruntime"]
_PR_SET_CHILD_SUBREAPER = 36  # orphans become children of this process, so their time counts


@dataclass(frozen=True)
class Measured:
    seconds: float
    busy: float  # the share of all cores
    megabytes: float  # the peak of the whole process tree
    results: list[Any]
    cpu_seconds: float  # of the whole process tree

    def __str__(self) -> str:
        times = f"{self.seconds:.2f} s, {self.cpu_seconds:.0f} CPU s"
        return f"{times}, {self.busy:.0%} busy, {self.megabytes:.0f} MB"


def _resident() -> int:
    """Return the memory of all descendants. A page that several share counts once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def _cpu_seconds_of_children() -> float:
    """Return the time of all that have ended, a worker's orphans included."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(*words: str, environment: Mapping[str, str] = {}) -> Measured:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        start, spent, peak = time.perf_counter(), _cpu_seconds_of_children(), 0
        command = [sys.executable, "-P", "-m", "kernelproof", *words]
        process = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **environment}, stdout=subprocess.DEVNULL
        )
        pause = 0.25
        while process.returncode is None:
            try:
                process.wait(pause)
            except subprocess.TimeoutExpired:
                before = time.process_time()
                peak = max(peak, _resident())
                # Reading gigabytes of page tables is slow. Leave the run 98% of this core.
                pause = max(0.25, 50 * (time.process_time() - before))
        seconds = time.perf_counter() - start
        assert process.returncode in (0, 1), f"{words} exited with {process.returncode}"
        report = Path(folder, "kernelproof-report", "results.json")
        results = json.loads(report.read_text())["results"] if report.exists() else []
    cpu_seconds = _cpu_seconds_of_children() - spent
    busy = cpu_seconds / seconds / (os.cpu_count() or 1)
    return Measured(seconds, busy, peak / 2**20, results, cpu_seconds)


def run(*backends: str, more: tuple[str, ...] = ()) -> Measured:
    chosen = [f"--backend={backend}" for backend in backends]
    return measure("run", "--suite=ops", f"--tfjs={TFJS}", *chosen, *more)


def latency() -> None:
    print(f"--help: {min(measure('--help').seconds for _ in range(5)):.2f} s")
    for backend in ("opencl", "opengl", "tfjs-cpu", "tfjs-wasm", "onnxruntime"):
        words = ("run", f"--tfjs={TFJS}", f"--backend={backend}", "--op=Add", "--op=onnx.Add")
        print(
            f"Add on {backend}, all suites: {min(measure(*words).seconds for _ in range(2)):.2f} s"
        )


def scaling() -> None:
    ops = ("--op=Add", "--op=Conv2D", "--op=Sum")
    for examples in (1000, 10_000):
        print(f"{examples} examples:", run("opencl", more=(*ops, f"--examples={examples}")))


def parallel() -> None:
    ops = ("--op=[A-C]*",)
    one, two = (run("tfjs-cpu", "opencl", more=(*ops, "-n", n)) for n in ("1", "2"))
    print(f"-n 1: {one}\n-n 2: {two}\nthe same results: {one.results == two.results}")
    alone = [run(backend, more=ops).seconds for backend in ("tfjs-cpu", "opencl")]
    print(f"alone: {alone[0]:.2f} s and {alone[1]:.2f} s; together: {one.seconds:.2f} s")


def update() -> None:
    """Time an update beside the plain run that does the same work: with no file, then with one."""
    ops = ("Cast", "Conv2D", "Cumsum", "GatherV2", "MaxPool", "StridedSlice")  # all have faults
    words = ("run", f"--tfjs={TFJS}", "--backend=tfjs-wasm", *(f"--op={op}" for op in ops))
    with tempfile.TemporaryDirectory() as folder:
        gate = (*words, f"--baseline={folder}/baselines")
        for name, plain in (("the first update", words), ("a later update", gate)):
            usual, updating = measure(*plain).seconds, measure(*gate, "--update-baseline").seconds
            print(f"{name}: {updating:.1f} s against {usual:.1f} s, {updating / usual:.2f} times")


def every_suite(backend: str) -> Measured:
    with tempfile.TemporaryDirectory() as cache:  # empty, as on a first run
        words = ("run", f"--tfjs={TFJS}", f"--backend={backend}", "-n", "auto")
        return measure(*words, environment={"TORCHINDUCTOR_CACHE_DIR": cache})


def whole(name: str) -> None:
    measured = every_suite(name.removeprefix("all:")) if name.startswith("all:") else run(name)
    cases = sum(row["cases"] for row in measured.results)
    findings = sum(len(row["findings"]) for row in measured.results)
    print(f"{name}: {measured}, {cases} cases, {findings} findings")


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode is one of the warm caches
    parts = {"latency": latency, "scaling": scaling, "parallel": parallel, "update": update}
    for name in sys.argv[1:] or DEFAULT:
        parts[name]() if name in parts else whole(name)
