"""The built-in models and the user's own, judged node by node and end to end."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.models.subjects import judge_model, suite_models
from kernelproof.harness.session import Session
from kernelproof.suites.trial import Subject, Trial, suite


def models(session: Session) -> list[Subject]:
    return [Subject(model.name, model.family, model) for model in suite_models(session)]


@suite(Suite.MODELS, models)
def test_model_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(judge_model)
