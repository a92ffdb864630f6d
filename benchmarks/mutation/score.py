"""The share of the mutants that a default run catches, on each seed.

python benchmarks/mutation/score.py [SEED ...]
"""

import sys
from pathlib import Path

from mutants import MUTANTS

from kernelproof.core.results import Result
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session

TARGET = 0.98


def results(seed: int, faults: list[str]) -> dict[str, Result | None]:
    """Sorted by op, so that mutants of one op share its cases."""
    faults = sorted(faults)
    source = Path(__file__).with_name("mutants.py")
    backends = tuple(f"{source}:Mutant:fault={fault}" for fault in faults)
    with Session(Settings(backends=backends, seed=seed), in_process=True) as session:
        return {
            fault: check_op(session, runner, fault.partition("/")[0])
            for fault, runner in zip(faults, session.runners, strict=True)
        }


def caught(result: Result | None) -> bool:
    """By a wrong answer: an exception could be a slip in the mutant itself."""
    return bool(result and any(f.kind in ("value", "shape") for f in result.findings))


def main(seeds: list[int]) -> int:
    worst = 1.0
    for seed in seeds:
        missed = [
            name for name, result in results(seed, list(MUTANTS)).items() if not caught(result)
        ]
        worst = min(worst, 1 - len(missed) / len(MUTANTS))
        print(f"seed {seed}: {len(MUTANTS) - len(missed)} of {len(MUTANTS)} caught", *missed)
    return worst < TARGET


if __name__ == "__main__":
    sys.exit(main([int(seed) for seed in sys.argv[1:]] or [0, 1, 2]))
