"""The bounds and tie rules of pooling, dilation and normalisation."""

import numpy as np
import pytest
from judging import outcome

from kernelproof.core.errors import InvalidCall
from kernelproof.reference.registry import evaluate

PAIRS = {"filterSize": [1, 2], "strides": 1, "pad": "valid"}


def passes(name, inputs, attrs, *got):
    return outcome(name, inputs, attrs, *got) == "pass"


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, -1, 1)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def test_an_average_and_its_gradient_leave_the_padding_out_of_the_count():
    attrs = PAIRS | {"pad": "same"}
    assert passes("AvgPool", {"x": row(2, 4)}, attrs, row(3, 4))
    assert not passes("AvgPool", {"x": row(2, 4)}, attrs, row(3, 2))
    inputs = {"dy": row(2, 4), "input": row(0, 0)}
    assert passes("AvgPoolGrad", inputs, attrs, row(1, 5))
    assert not passes("AvgPoolGrad", inputs, attrs, row(1, 3))


def test_an_average_may_divide_first_but_not_in_half_precision():
    x, attrs = normal(1, 1, 7, 9), PAIRS | {"filterSize": [1, 7]}
    assert passes("AvgPool", {"x": x}, attrs, (x * np.float32(1 / 7)).sum(2, keepdims=True))
    assert not passes("AvgPool", {"x": x}, attrs, (x * np.float16(1 / 7)).sum(2, keepdims=True))


@pytest.mark.parametrize(
    ("indices", "right"), [((0, 1), True), ((1, 1), True), ((0, 0), False), ((0, 2), False)]
)
def test_argmax_may_be_any_maximum_of_its_own_window(indices, right):
    got = row(5, 5), row(*indices, dtype=np.int32)
    assert passes("MaxPoolWithArgmax", {"x": row(5, 5, 1)}, PAIRS, *got) == right


@pytest.mark.parametrize(
    ("gradient", "right"),
    [
        pytest.param((2, 4, 0), True, id="first"),
        pytest.param((0, 6, 0), True, id="last"),
        pytest.param((1, 5, 0), True, id="shared"),
        pytest.param((2, 6, 0), False, id="doubled"),
        pytest.param((0, 4, 0), False, id="lost"),
        pytest.param((2, 0, 4), False, id="misplaced"),
    ],
)
def test_a_gradient_may_follow_any_tied_maximum_once(gradient, right):
    inputs = {"dy": row(2, 4), "input": row(5, 5, 1), "output": row(5, 5)}
    assert passes("MaxPoolGrad", inputs, PAIRS, row(*gradient)) == right
    inputs = {"x": row(5, 4, 0), "filter": row(0, 1)[0], "dy": row(2, 4)}
    attrs = {"strides": 1, "pad": "valid"}
    assert passes("Dilation2DBackpropInput", inputs, attrs, row(*gradient)) == right


@pytest.mark.parametrize("op", ["Dilation2DBackpropInput", "Dilation2DBackpropFilter"])
@pytest.mark.parametrize(("weight", "right"), [(np.finfo(np.float32).max, True), (1e38, False)])
def test_a_sum_that_overflows_is_tied_with_an_infinity(op, weight, right):
    inputs = {"x": row(3e32, np.inf), "filter": row(weight, 1)[0], "dy": row(1)}
    to_the_first = row(1, 0) if op.endswith("Input") else row(1, 0)[0]
    found = outcome(op, inputs, {"strides": 1, "pad": "valid"}, to_the_first)
    assert (found != "value") == right


def test_another_choice_at_a_tie_is_not_taken_for_the_rounding_of_a_long_sum():
    rng = np.random.default_rng(0)
    x, dy = (rng.normal(size=(64, 1, width, 1)).astype(np.float32) for width in (2, 1))
    x[0] = 1
    inputs, attrs = {"x": x, "filter": row(0, 0)[0], "dy": dy}, {"strides": 1, "pad": "valid"}
    second = x[:, 0, 1, 0] >= x[:, 0, 0, 0]
    sums = dy[~second].sum(), dy[second].sum()
    assert passes("Dilation2DBackpropFilter", inputs, attrs, row(*sums)[0])
    assert not passes("Dilation2DBackpropFilter", inputs, attrs, row(sums[0], sums[1] + 0.1)[0])


def test_a_gradient_refuses_a_forward_result_that_is_not_its_own():
    with pytest.raises(InvalidCall, match=r"inputs\.output"):
        evaluate("MaxPoolGrad", {"dy": row(1), "input": row(1, 2), "output": row(1)}, PAIRS)
    with pytest.raises(InvalidCall, match=r"inputs\.y"):
        evaluate("LRNGrad", {"x": row(1), "y": row(1), "dy": row(1)})


def test_batch_norm_may_be_folded_but_not_misplace_epsilon():
    x, mean, variance = normal(1, 1, 9, 4) + 300, normal(4) + 300, np.abs(normal(1, 4)[0])
    inputs, factor = {"x": x, "mean": mean, "variance": variance}, 1 / np.sqrt(variance + 0.001)
    assert passes("FusedBatchNorm", inputs, {}, (x - mean) * factor)
    assert passes("FusedBatchNorm", inputs, {}, x * factor - mean * factor)
    assert not passes("FusedBatchNorm", inputs, {}, (x - mean) / (np.sqrt(variance) + 0.001))


@pytest.mark.parametrize(("x", "right"), [(2.0**32, True), (2.0**31, False)])
def test_an_inexact_factor_at_the_smallest_normal_number_may_be_flushed(x, right):
    attrs = {"depthRadius": 0, "bias": 0.5, "alpha": 0.5, "beta": 2}
    assert passes("LRN", {"x": row(x)}, attrs, row(0)) == right


def test_local_response_may_use_exp_and_log_but_not_half_precision():
    x, attrs = normal(1, 2, 3, 4) * 30, {"beta": 0.75}
    norm = 1 + (x * x).sum(-1, keepdims=True)
    scaling = np.exp(np.log(norm) * -0.75)
    assert passes("LRN", {"x": x}, attrs, x * scaling)
    assert not passes("LRN", {"x": x}, attrs, x * np.float16(scaling))
    y, dy = x * norm**-0.75, normal(1, 3, 2, 4).reshape(x.shape)
    through_norm = 1.5 * x * (dy * y / norm).sum(-1, keepdims=True)
    inputs = {"x": x, "y": y, "dy": dy}
    assert passes("LRNGrad", inputs, attrs, dy * scaling - through_norm)
    assert not passes("LRNGrad", inputs, attrs, dy * scaling - through_norm * 1.001)
