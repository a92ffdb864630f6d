"""The bounds and knife edges of elementwise ops and reductions."""

import numpy as np
import pytest
from judging import f32, i32, outcome

from kernelproof.core.numerics import GLSL, OPENCL


def test_each_model_has_its_own_bound_for_exp():
    inputs, got = {"x": f32([20])}, f32([np.exp(20) * (1 + 30 * 2.0**-23)])
    assert outcome("Exp", inputs, {}, got, model=GLSL) == "pass"
    assert outcome("Exp", inputs, {}, got, model=OPENCL) == "value"


@pytest.mark.parametrize(
    ("got", "result"), [(2, "pass"), (3, "pass"), (4, "value"), (2.5, "value")]
)
def test_a_floor_may_fall_on_either_side_of_a_nearly_whole_quotient(got, result):
    assert outcome("FloorDiv", {"a": f32(0.9), "b": f32(0.3)}, {}, f32(got)) == result


def test_integer_overflow_is_a_note_but_rounding_is_a_failure():
    assert outcome("Add", {"a": i32(2**31 - 1), "b": i32(1)}, {}, i32(2**31 - 1)) == "note"
    assert outcome("Add", {"a": i32(2**24), "b": i32(1)}, {}, i32(2**24)) == "value"


def test_one_term_dropped_from_a_long_sum_of_integers_fails():
    inputs = {"x": np.ones(60_000, np.float32)}
    assert outcome("Sum", inputs, {}, f32(60_000)) == "pass"
    assert outcome("Sum", inputs, {}, f32(59_999)) == "value"


@pytest.mark.parametrize(("got", "result"), [(0, "pass"), (2, "pass"), (1, "value"), (3, "value")])
def test_any_index_of_the_maximum_is_right(got, result):
    assert outcome("ArgMax", {"x": f32([7, 1, 7])}, {}, i32(got)) == result


def test_a_softmax_that_overflows_fails():
    inputs = {"logits": f32([100, 100])}
    assert outcome("Softmax", inputs, {}, f32([0.5, 0.5])) == "pass"
    assert outcome("Softmax", inputs, {}, f32([np.nan, np.nan])) == "value"


@pytest.mark.parametrize(
    ("a", "got", "result"),
    [(-1e-9, 1, "pass"), (-1e-9, 0, "pass"), (-1e-9, 2, "value"), (-1e-3, 0, "value")],
)
def test_a_remainder_that_rounds_to_the_divisor_may_be_zero(a, got, result):
    assert outcome("Mod", {"a": f32(a), "b": f32(1)}, {}, f32(got)) == result
