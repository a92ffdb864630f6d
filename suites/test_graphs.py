"""Generated graphs of every idiom, for the faults that no single op shows."""

from kernelproof.core.settings.options import Suite
from kernelproof.harness.checks.graphs.check import check_idiom
from kernelproof.suites.trial import Subject, Trial, suite


@suite(Suite.GRAPHS, lambda session: [Subject(each.name, each.family) for each in session.idioms])
def test_graph_on_backend(kp_trial: Trial) -> None:
    kp_trial.run(check_idiom)
