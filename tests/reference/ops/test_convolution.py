"""The window mathematics, and the bounds of convolution and of matrix products."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from judging import f32, outcome

from kernelproof.core.errors import InvalidCall
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.bounds.arithmetic import WINOGRAD_GROWTH
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.ops.window_shrinks import window_shrinks
from kernelproof.reference.registry import evaluate, get_op
from kernelproof.reference.shared import windows

FAST = replace(LIBRARY, fast_convolution=True)


def verdict(name, inputs, attrs, got, model=LIBRARY):
    return outcome(name, {k: f32(v) for k, v in inputs.items()}, attrs, f32(got), model=model)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def grouped_example():
    axes = [windows.window(7, 3, 2, 1, (2, 1)), windows.window(6, 2, 1, 3, "same_lower")]
    return np.float64(normal(2, 7, 6, 4)), np.float64(normal(3, 2, 2, 6)), axes


def test_correlation_matches_its_definition_whole_and_tap_by_tap(monkeypatch):
    x, weights, axes = grouped_example()
    padded, expected = np.pad(x, [(0, 0), (2, 1), (2, 1), (0, 0)]), np.zeros((2, 4, 6, 6))
    for n, row, column, out in np.ndindex(expected.shape):
        group = slice(out // 3 * 2, out // 3 * 2 + 2)
        seen = padded[n, 2 * row : 2 * row + 3, column : column + 4 : 3, group]
        expected[n, row, column, out] = (seen * weights[..., out]).sum()
    assert np.allclose(windows.correlate(x, weights, axes, groups=2), expected)
    monkeypatch.setattr(windows, "_MOST_UNFOLDED", 0)
    assert np.allclose(windows.correlate(x, weights, axes, groups=2), expected)


def test_both_gradients_are_adjoints_of_the_correlation():
    x, weights, axes = grouped_example()
    dy = np.float64(normal(2, 4, 6, 6))
    product = np.vdot(windows.correlate(x, weights, axes, 2), dy)
    assert np.isclose(np.vdot(windows.correlate_transposed(dy, weights, axes, 2), x), product)
    assert np.isclose(np.vdot(windows.correlate_for_filter(x, dy, axes, 2), weights), product)


@pytest.mark.parametrize(("mode", "outputs"), [(None, 1), ("floor", 1), ("round", 2), ("ceil", 2)])
def test_rounding_decides_on_a_window_that_half_fits(mode, outputs):
    assert windows.window(3, 2, stride=2, rounding=mode).outputs == outputs


def test_a_mistyped_padding_is_refused_before_it_takes_all_memory():
    inputs = {"x": normal(1, 2, 2, 1), "filter": normal(1, 1, 1, 1)}
    with pytest.raises(InvalidCall, match="past the limit"):
        evaluate("Conv2D", inputs, {"strides": 1, "pad": 100_000})


def winograd_matrices(points):
    """Aᵀ, G and Bᵀ for three taps, by interpolation at `points` and infinity."""
    size = len(points) + 1

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return powers(size - 2).T, powers(3), np.linalg.inv(powers(size)).T


POINTS = [0, 1, -1, 2, -2, 0.5, -0.5]


def winograd(x, weights):
    """One 8×8 tile of one channel, in float32."""
    a, g, b = map(np.float32, winograd_matrices(POINTS))
    return (a @ ((g @ weights[..., 0, 0] @ g.T) * (b @ x[0, ..., 0] @ b.T)) @ a.T)[None, ..., None]


@pytest.mark.parametrize(("count", "growth"), [(3, 4), (5, 29.4), (7, 40.1)])
def test_the_winograd_constant_follows_from_the_transforms(count, growth):
    a, g, b = map(np.abs, winograd_matrices(POINTS[:count]))
    derived = (a @ (g.max(1) * b.sum(1))).max()
    assert growth - 0.1 < derived <= growth <= WINOGRAD_GROWTH


def test_winograd_passes_only_where_it_is_declared_and_a_dropped_tap_never_does():
    x, weights = normal(1, 8, 8, 1), normal(3, 3, 1, 1)
    call = "Conv2D", {"x": x, "filter": weights}, {"strides": 1, "pad": "valid"}
    assert verdict(*call, winograd(x, weights)) == "value"
    assert verdict(*call, winograd(x, weights), FAST) == "pass"
    dropped = np.where(np.abs(weights) == np.abs(weights).max(), np.float32(0), weights)
    assert verdict(*call, winograd(x, dropped), FAST) == "value"


def test_an_infinite_weight_is_open_over_padding_and_judged_over_the_input():
    inputs = {"x": np.ones((1, 1, 2, 1)), "filter": np.reshape([1, np.inf], (1, 2, 1, 1))}
    call = "Conv2D", inputs, {"strides": 1, "pad": "same"}
    skipped = verdict(*call, np.reshape([np.inf, 1], (1, 1, 2, 1)))
    assert skipped == "note"
    assert verdict(*call, np.ones((1, 1, 2, 1))) == "value"


@pytest.mark.parametrize("activation", ["linear", "relu", "leakyrelu", "elu", "sigmoid"])
def test_a_fused_product_passes_in_float32_and_fails_with_half_precision_weights(activation):
    a, b, bias = normal(1, 5, 30), normal(1, 30, 7), normal(7)
    finish = {
        "linear": lambda y: y,
        "relu": lambda y: np.maximum(y, 0),
        "leakyrelu": lambda y: np.maximum(y, np.float32(0.2) * y),
        "elu": lambda y: np.where(y > 0, y, np.expm1(y)),
        "sigmoid": lambda y: 1 / (1 + np.exp(-y)),
    }[activation]
    call = "_FusedMatMul", {"a": a, "b": b, "bias": bias}, {"activation": activation}
    assert verdict(*call, finish(a @ b + bias)) == "pass"
    assert verdict(*call, finish(a @ np.float32(np.float16(b)) + bias)) == "value"


@pytest.mark.parametrize(
    "name",
    ["FusedConv2D", "Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropFilter", "Dilation2D"],
)
def test_shrinking_moves_keep_a_call_valid_and_end_at_single_elements(name):
    op = get_op(name)
    for case in islice((case for case in generate(op, 24, seed=0) if case.size < 900), 0, None, 4):
        while smaller := [move for move in window_shrinks(case) if move.size < case.size]:
            case = min(smaller, key=lambda move: move.size)
            op.expect(op.complete(case))
        assert case.size <= len(case.inputs)
