"""Cold against warm: no op and no model may answer differently for what ran before it."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.models.subjects import warm_up_model
from kernelproof.harness.checks.warm_ops import check_warm_op
from kernelproof.suites.test_models import models
from kernelproof.suites.trial import Subject, Trial, suite


@suite(Suite.WARMUP, lambda session: [Subject(op.name, op.family) for op in session.ops])
def test_warm_op_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(check_warm_op)


@suite(Suite.WARMUP, models)
def test_warm_model_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(warm_up_model)
