"""Saved case files, each of which once showed a fault."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.replay import replay_case
from kernelproof.suites.saved_cases import saved_cases
from kernelproof.suites.trial import Trial, suite


@suite(Suite.REGRESSIONS, saved_cases)
def test_saved_case_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(replay_case)
