"""Runs correct backends, opencl and opengl on many cases. Any finding is a false alarm.

python benchmarks/mutation/false_alarms.py [--examples N] [--seed N] [--only numpy|device]
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from variants import CORRECT

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session
from kernelproof.reports.text.findings import describe_result

VARIANTS = Path(__file__).with_name("variants.py")
GROUPS = {
    "numpy": tuple(f"{VARIANTS}:{backend.__name__}" for backend in CORRECT),
    "device": ("opencl", "opengl"),
}


def judged_and_alarms(group: str, examples: int, seed: int) -> tuple[Counter[str], list[str]]:
    judged, alarms = Counter[str](), []
    settings = Settings(backends=GROUPS[group], examples=examples, seed=seed)
    with Session(settings, in_process=group == "numpy") as session:
        for op in session.ops:
            for runner in session.runners:
                if result := check_op(session, runner, op.name):
                    judged[runner.name] += result.cases - sum(result.declined.values())
                    alarms += [describe_result(result)] if result.findings else []
    return judged, alarms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=1800, help="cases per op")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--only", choices=list(GROUPS))
    arguments = parser.parse_args()
    judged, alarms = Counter[str](), []
    for group in [arguments.only] if arguments.only else GROUPS:
        counts, found = judged_and_alarms(group, arguments.examples, arguments.seed)
        judged, alarms = judged + counts, alarms + found
    print(*alarms, *(f"{name}: {count} cases" for name, count in judged.items()), sep="\n")
    print(f"{len(alarms)} false alarms in {judged.total()} cases")
    return bool(alarms)


if __name__ == "__main__":
    sys.exit(main())
