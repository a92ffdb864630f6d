"""The shrinker and triage on a plain function, with no worker."""

from functools import partial

import numpy as np
import pytest
from runs import row

from kernelproof.core.baseline.entries import Known
from kernelproof.core.baseline.gate import Gate
from kernelproof.core.case import Case, CaseFile
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.numerics import LIBRARY
from kernelproof.harness.search.attempt import conclude
from kernelproof.harness.search.known import KnownFailures
from kernelproof.harness.search.shrink import Budget, Shrinker, cut_down
from kernelproof.harness.search.subject import OpSubject
from kernelproof.harness.search.triage import Triage
from kernelproof.harness.workers.op_tasks import Answer
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.registry import get_op

NEG = get_op("Neg")


class Bench:
    """Runs `kernel(x, history)` as Neg."""

    def __init__(self, kernel):
        self.kernel, self.history, self.calls = kernel, [], 0

    def __call__(self, subject, before=(), *, cap=None, fresh=False, junk=None, like=None):
        if fresh:
            self.history.clear()
        self.history += before
        self.calls += 1
        x = subject.case.inputs["x"]
        answer = Answer((np.asarray(self.kernel(x, self.history), x.dtype),))
        self.history.append(subject.case)
        return conclude(subject, answer)


def subject(values):
    return OpSubject.checked(NEG, Case("Neg", {"x": np.float32(values)}), LIBRARY)


def fails(outcome):
    return outcome.mismatch is not None


def drops_nan(x, history):
    return np.where(x != x, 0, -x)


def findings(kernel, *known):
    bench = Bench(kernel)
    triage = Triage(bench, bench.history, set())
    failures = KnownFailures(bench, partial(Gate(known).rule, row("Neg"), "Neg"), triage.add)
    for entry in known:
        failures.revisit(entry, subject(entry.witness.case.inputs["x"]))
    for place, case in enumerate(generate(NEG, 120, seed=0)):
        if fails(outcome := bench(OpSubject(NEG, case, LIBRARY))):
            failures.take(outcome, place, None)
    return (*failures.findings(), *triage.findings()), failures.mended


def test_failures_beyond_the_last_investigation_are_still_findings(monkeypatch):
    monkeypatch.setattr("kernelproof.harness.search.triage.MAX_INVESTIGATIONS", 1)
    found, _ = findings(lambda x, _: drops_nan(x, _) * (x.ndim < 5))
    assert ["not shrunk" in finding.message for finding in found] == [False, True]
    assert "rank>=5" in found[0].traits and "nan" in found[1].traits


def test_a_failure_shrinks_to_the_one_value_that_shows_it():
    bench = Bench(drops_nan)
    start = bench(subject([[3.5, -70, 1e9], [0, np.nan, 2]]))
    shrinker = Shrinker(bench, start, fails, Budget())
    assert str(shrinker.shrink().case.inputs["x"]) == "[nan]"
    assert shrinker.essential_traits() == {"input=float32", "nan"}


def test_shrinking_stops_at_its_budget():
    bench = Bench(drops_nan)
    start = bench(subject(np.where(np.arange(999) == 500, np.nan, 0.5)))
    assert Shrinker(bench, start, fails, Budget(calls=3)).shrink().case.size > 1
    assert bench.calls == 1 + 3


def test_shrinking_a_wrong_answer_ends_once_two_tries_have_hung():
    start, tried = Bench(drops_nan)(subject(np.full((30, 30), np.nan))), []

    def hangs(smaller, **how):
        tried.append(smaller)
        return conclude(smaller, Answer(None, None, Mismatch("timeout", ""), at_limit=True))

    shrinker = Shrinker(hangs, start, lambda other: start.fault.like(other.mismatch), Budget())
    assert shrinker.shrink() is start and shrinker.essential_traits() == start.traits
    assert len(tried) == 2


def test_a_large_tensor_is_cut_down_only_until_it_is_small():
    bench = Bench(drops_nan)
    start = bench(subject(np.where(np.arange(40_000) == 777, np.nan, 0.5)))
    assert 128 < cut_down(bench, start, fails).case.size <= 256


@pytest.mark.parametrize(
    ("kernel", "traits"),
    [
        (lambda x, history: -x, []),
        (drops_nan, [("input=float32", "nan")]),
        (lambda x, _: drops_nan(x, _) * (x.ndim < 5), [("input=float32", "nan"), ("rank>=5",)]),
    ],
)
def test_each_fault_is_one_finding(kernel, traits):
    assert sorted(finding.traits for finding in findings(kernel)[0]) == traits


def test_an_entry_makes_its_fault_known_until_its_witness_passes():
    witness = CaseFile(subject([np.nan]).case)
    entry = Known("mine", "Neg", "value", frozenset({"nan"}), witness, reason="drops NaN")
    (finding,), fixed = findings(drops_nan, entry)
    assert (finding.known, finding.reason, fixed) == (True, "drops NaN", [])
    found, fixed = findings(lambda x, history: -x, entry)
    assert (found, len(fixed)) == ((), 1)
