"""The graphs suite: its speed on onnxruntime, and its false alarms on a correct backend.

python benchmarks/graphs.py speed [--baseline baselines]
python benchmarks/graphs.py false-alarms [--examples N] [--seed S] [--jobs J]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from kernelproof.core.record import State
from kernelproof.core.results import Result, Run
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.graphs.check import check_idiom
from kernelproof.harness.session import Session
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reports.text.findings import describe_result

FUSING = f"{Path(__file__).with_name('mutation') / 'fusing.py'}:Fusing"
TARGET_RATE, TARGET_SECONDS = 60, 180


def outcomes(rows: list[Result]) -> Counter[str]:
    cases = (c for row in rows if row.record for block in row.record.blocks.values() for c in block)
    return Counter(case.name.lower() if isinstance(case, State) else "failed" for case in cases)


def speed(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "kernelproof", "run", "--backend=onnxruntime"]
        command += ["--suite=graphs", f"--out={out}"]
        command += [f"--baseline={options.baseline}"] if options.baseline else []
        start = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        seconds, times = time.monotonic() - start, os.times()
        rows = list(Run.read(Path(out, "results.json")).results)
    counts, cpu = outcomes(rows), times.children_user + times.children_system
    rate = (counts["passed"] + counts["failed"]) / cpu
    fired = {name for row in rows for name in row.details.get("fired", ())}
    print(f"{json.dumps(counts)} in {seconds:.0f} s and {cpu:.0f} CPU seconds")
    print(f"{rate:.0f} graphs judged per CPU-second; {len(fired)} passes fired")
    return int(rate < TARGET_RATE or seconds > TARGET_SECONDS)


def on_the_correct_backend(settings: Settings, idiom: str) -> Result:
    with Session(settings) as session:  # in a worker, since some of the kernels crash
        row = check_idiom(session, session.start(session.runners[0]), idiom)
    assert row
    if row.findings:
        print(describe_result(row), flush=True)
    return row


def false_alarms(options: argparse.Namespace) -> int:
    settings = Settings(backends=(FUSING,), examples=options.examples, seed=options.seed)
    idioms = [name for name, idiom in all_idioms().items() if idiom.family == "onnx"]
    with ProcessPoolExecutor(options.jobs) as pool:
        counts = outcomes(list(pool.map(partial(on_the_correct_backend, settings), idioms)))
    print(json.dumps(counts))
    return int(counts["failed"] > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "false-alarms"])
    parser.add_argument("--baseline", help="with one, no finding is shrunk")
    parser.add_argument("--examples", type=int, default=2200, help="graphs of each idiom")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    return speed(options) if options.what == "speed" else false_alarms(options)


if __name__ == "__main__":
    sys.exit(main())
