"""The bound of LiteRT's quantised ops admits its fixed-point rounding, and nothing coarser."""

import math

import numpy as np
import pytest

from kernelproof.core import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

DENSE = get_op("tflite.FULLY_CONNECTED")
RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.integers(-9, 10, (200, 2), np.int8), RNG.integers(-9, 10, (8, 2), np.int8)
SUMS = (X.astype(int) - 3) @ WEIGHTS.T.astype(int)


def is_right(case, got, op=DENSE):
    case = op.complete(case)
    return not Expectation(op, case, LIBRARY, op.expect(case)).judge([got]).mismatch


def dense(multiplier, **more):
    attrs = {"x_scale": 1, "x_zero_point": 3, "filter_scale": [multiplier], "y_scale": 1}
    return Case(DENSE.name, {"x": X, "filter": WEIGHTS}, attrs | more)


def rounded_twice(sums, multiplier):
    """A product with a fraction from a half to one, rounded; then a shift, rounded away from 0."""
    fraction, exponent = math.frexp(multiplier)
    shifted = np.floor(sums * fraction + 0.5) * 2.0**exponent
    return np.trunc(shifted + np.copysign(0.5, shifted))


@pytest.mark.parametrize("multiplier", [0.7, 0.3, 0.26, 0.11])
@pytest.mark.parametrize(
    ("rounding", "is_allowed"),
    [
        (rounded_twice, True),
        (lambda sums, multiplier: np.rint(sums * multiplier), True),
        (lambda sums, multiplier: np.trunc(sums * multiplier), False),
        (lambda sums, multiplier: np.rint(sums * multiplier) + 1, False),
    ],
    ids=["twice", "once", "truncated", "a level off"],
)
def test_a_requantised_product(multiplier, rounding, is_allowed):
    got = rounding(SUMS, multiplier).clip(-128, 127).astype(np.int8)
    assert is_right(dense(multiplier), got) == is_allowed


def test_a_fused_activation_clamps_at_the_levels_of_its_limits():
    case = dense(0.25, y_scale=0.5, y_zero_point=-10, fused_activation_function="RELU6")
    levels = np.rint(SUMS / 2) - 10
    assert is_right(case, levels.clip(-10, 2).astype(np.int8))
    assert not is_right(case, levels.clip(0, 6).astype(np.int8))


@pytest.mark.parametrize(("bits", "is_allowed"), [(8, True), (4, False)])
def test_floats_may_be_rounded_to_8_bits_beside_quantised_weights(bits, is_allowed):
    x = RNG.normal(size=X.shape).astype(np.float32)
    step = np.abs(x).max() / (2 ** (bits - 1) - 1)
    got = (np.rint(x / step) * step @ WEIGHTS.T / 2).astype(np.float32)
    case = Case(DENSE.name, {"x": x, "filter": WEIGHTS}, {"filter_scale": [0.5]})
    assert is_right(case, got) == is_allowed


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"x_scale": 0}, "x_scale"),
        ({"filter_scale": [1, 2]}, "filter_scale"),
        ({"filter_zero_point": 1}, "filter_zero_point"),
    ],
)
def test_a_quantisation_outside_the_specification_is_refused(change, field):
    with pytest.raises(InvalidCall, match=f"attrs.{field}"):
        DENSE.expect_unvetted(DENSE.complete(dense(1, **change)))
