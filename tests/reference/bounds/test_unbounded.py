"""A reference gives the same values whether or not it tracks its error."""

import pytest
from judging import select_ops

from kernelproof.core.tensors import distance
from kernelproof.reference.cases.generation import generate


@pytest.mark.parametrize("op", select_ops(["*"]), ids=lambda op: op.name)
def test_values_do_not_depend_on_the_bounds(op):
    cases = [case for case in generate(op, 12, seed=0) if case.size < 3000][::4]
    assert cases
    for case in cases:
        for quick, full in zip(op.values_of(case), op.expect(case), strict=True):
            assert (quick.dtype, quick.value.shape) == (full.dtype, full.value.shape), case
            assert not distance(quick.rounded(), full.rounded()).any(), case
