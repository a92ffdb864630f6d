"""Attention's time grows as the square of its length, though its output doesn't."""

import numpy as np
import pytest

from kernelproof.core import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.reference.registry import get_op

OP, LIMIT = get_op("onnx.Attention"), 2**20


def outputs(queries, keys):
    q, k = (np.ones((1, 1, length, 1), np.float32) for length in (queries, keys))
    return OP.values_of(OP.complete(Case(OP.name, {"Q": q, "K": k, "V": k})), LIMIT)


def test_one_very_long_axis_is_computed_and_two_are_refused():
    for queries, keys in ((3, 33_001), (33_001, 3)):
        assert np.allclose(outputs(queries, keys)[0].value, 1)
    with pytest.raises(InvalidCall, match="past the limit"):
        outputs(10_000, 10_000)
