"""The shrinker's moves on values."""

import numpy as np

from kernelproof.core.case import Case
from kernelproof.reference.cases.value_moves import without_trait
from kernelproof.reference.registry import get_op


def test_a_paused_move_leaves_numpys_error_state_alone():
    op = get_op("Abs")
    case = Case("Abs", {"x": np.float32([-2, 3])}, {})
    before = np.geterr()
    moves = without_trait(op, case, "negative")
    assert (next(moves).inputs["x"] > 0).all()
    assert np.geterr() == before
