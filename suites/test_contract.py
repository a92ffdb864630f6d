"""What a backend must get right before its ops mean anything."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.contract.rules import RULES, check_rule
from kernelproof.suites.trial import Subject, Trial, suite


@suite(Suite.CONTRACT, lambda session: [Subject(rule) for rule in RULES])
def test_contract_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(check_rule)
