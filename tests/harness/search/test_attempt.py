"""One try of the search, which asks only whether a case fails as another did."""

from contextlib import closing

import numpy as np
import pytest
from helpers import write_backend

from kernelproof.backends.catalog import parse_backend
from kernelproof.core import Case
from kernelproof.core.numerics import LIBRARY
from kernelproof.core.settings.options import Settings
from kernelproof.harness.search.attempt import attempt
from kernelproof.harness.search.subject import OpSubject
from kernelproof.harness.workers.runner import Runner
from kernelproof.reference.registry import get_op

# Neg, which goes wrong in another way for each size. With five elements it does so only once.
BODY = """
x = inputs["x"]
if x.size == 1: raise ValueError("too few")
if x.size == 6: return []
is_first, self.has_run = not hasattr(self, "has_run"), True
return [{2: -x[:1], 3: x, 5: x if is_first else -x}.get(x.size, -x)]
"""
KINDS = {1: "error", 2: "shape", 3: "value", 4: None, 6: "shape"}


@pytest.fixture
def runner(tmp_path):
    spec = parse_backend(write_backend(tmp_path, BODY), Settings())
    with closing(Runner(spec, Settings(), in_process=True)) as started:
        yield started


def subject(size):
    return OpSubject.checked(get_op("Neg"), Case("Neg", {"x": np.ones(size, "f")}), LIBRARY)


@pytest.mark.parametrize("first", [1, 2, 3])
def test_only_the_same_fault_is_like_the_first(runner, first):
    failure = attempt(runner, subject(first))
    assert failure.fault.kind == KINDS[first]
    tries = {size: attempt(runner, subject(size), like=failure) for size in KINDS}
    assert [size for size, each in tries.items() if failure.fault.like(each.mismatch)] == [first]
    assert tries[3].mismatch or not tries[3].judged  # so a wrong answer is never a pass


@pytest.mark.parametrize(("size", "recurs"), [(3, True), (5, False)])
def test_a_verdict_holds_again_only_for_the_same_answer(runner, size, recurs):
    failure = attempt(runner, subject(size))
    assert failure.fault.like(attempt(runner, failure.subject, like=failure).mismatch) == recurs
