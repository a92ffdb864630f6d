"""Cases that are sent and judged in bulk."""

from collections import deque

import numpy as np

from kernelproof.core import Case
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.numerics import LIBRARY
from kernelproof.harness.checks.batches import Planned, batches_of, outcomes_of
from kernelproof.harness.search.attempt import conclude
from kernelproof.harness.search.subject import OpSubject
from kernelproof.harness.search.triage import Triage
from kernelproof.harness.workers.op_tasks import Answer
from kernelproof.reference.cases.generation import block_sizes
from kernelproof.reference.registry import get_op

SUBJECTS = [
    OpSubject(get_op("Neg"), Case("Neg", {"x": np.float32([n])}), LIBRARY) for n in (1, 2, 3)
]


def test_batches_have_a_limit_and_keep_every_case_in_order():
    cases = iter(range(1010))
    blocks = (deque(next(cases) for _ in range(size)) for size in block_sizes(1010))
    batches = list(batches_of(blocks))
    assert list(map(len, batches)) == [250, 250, 250, 250, 10]
    assert [case for batch in batches for case in batch] == list(range(1010))


def test_each_answer_is_judged_against_its_own_case_and_none_is_read_past_a_crash():
    batch = deque(Planned(subject, place, None) for place, subject in enumerate(SUBJECTS))
    right, crash = Answer((np.float32([-1]),)), Answer(mismatch=Mismatch("crash", "it trapped"))
    outcomes = outcomes_of(iter([right, crash, right]), batch)
    assert not next(outcomes)[0].mismatch and len(batch) == 1
    assert [(each.fault.kind, at.place) for each, at in outcomes] == [("crash", 1), ("value", 2)]


def test_a_case_that_ran_after_a_failure_is_never_its_cause():
    first, failing, later = SUBJECTS

    def attempt(subject, before=(), **how):
        return conclude(subject, Answer((subject.case.inputs["x"] * (1 if before else -1),)))

    triage = Triage(attempt, [first.case, failing.case, later.case], set())
    triage.add(attempt(failing, [first.case]), 1)
    (finding,) = triage.findings()
    assert finding.kind == "state" and finding.witness.before == (first.case,)
