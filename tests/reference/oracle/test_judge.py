"""Failure, note or pass, at the edges of the bounds and of the numeric models."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.numerics import GLSL, LIBRARY, OPENCL
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.oracle.judge import FLUSHED
from kernelproof.reference.registry import get_op

NAN, INF, LARGEST = np.nan, np.inf, np.finfo("float32").max


def verdict(name, inputs, got, model=LIBRARY, **attrs):
    op = get_op(name)
    case = op.complete(Case(name, {k: np.float32(v)[...] for k, v in inputs.items()}, attrs))
    return Expectation.of(op, case, model).judge([np.array(got, "float32")])


def test_the_same_error_passes_or_fails_by_the_numeric_model():
    six_ulp_off = np.float32(np.e) * np.float32(1 + 6 * 2.0**-23)
    assert verdict("Exp", {"x": 1}, six_ulp_off, LIBRARY).mismatch is None
    assert verdict("Exp", {"x": 1}, six_ulp_off, OPENCL).mismatch.kind == "value"


def test_a_sum_of_small_integers_is_exact_however_long():
    terms = np.full(5000, 8)
    assert verdict("Sum", {"x": terms}, 40000).mismatch is None
    assert verdict("Sum", {"x": terms}, 39999).mismatch


def test_cancellation_widens_the_bound_of_a_sum():
    assert verdict("Sum", {"x": [1e8, 0.5, -1e8]}, 0).mismatch is None
    assert verdict("Sum", {"x": [1, 0.5, -1]}, 0.5001).mismatch


def test_a_sum_that_overflows_in_some_order_is_unjudged():
    outcome = verdict("Sum", {"x": [LARGEST, LARGEST, -LARGEST]}, INF)
    assert (outcome.mismatch, outcome.unjudged) == (None, 1)


def test_dropping_nan_fails_only_where_the_model_has_nan():
    assert verdict("Maximum", {"a": 1, "b": NAN}, 1, LIBRARY).mismatch
    excused = verdict("Maximum", {"a": 1, "b": NAN}, 1, GLSL)
    assert excused.mismatch is None
    assert excused.notes


@pytest.mark.parametrize(("got", "fails"), [(0, False), (1, True)])
def test_a_flushed_subnormal_input_is_a_note(got, fails):
    outcome = verdict("Multiply", {"a": 1e-39, "b": 1e38}, got)
    assert bool(outcome.mismatch) == fails
    assert (FLUSHED in outcome.notes) != fails


@pytest.mark.parametrize(("got", "fails"), [(INF, False), (-INF, True), (NAN, True), (1e38, True)])
def test_overflow_must_go_the_right_way(got, fails):
    assert bool(verdict("Add", {"a": LARGEST, "b": LARGEST}, got).mismatch) == fails
