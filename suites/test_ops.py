"""Generated cases of every registered op, judged against its reference."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.ops import check_op
from kernelproof.suites.trial import Subject, Trial, suite


@suite(Suite.OPS, lambda session: [Subject(op.name, op.family) for op in session.ops])
def test_op_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(check_op)
