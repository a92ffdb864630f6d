"""What a graph's answer may be off by, and what it may not."""

from dataclasses import replace

import numpy as np
import pytest
from graph_cases import graph_of

from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.graphs.tolerance import GraphExpectation
from kernelproof.reference.onnx.idioms.phrases import dequantised, round_trip

X = np.random.default_rng(0).normal(size=(4, 8))


def judged(graph, got=None, numerics=LIBRARY):
    (want,) = graph.outputs
    return GraphExpectation(graph, numerics).judge([np.asarray(got).astype(want.dtype)])


def test_rounding_passes_and_a_lost_digit_fails():
    graph = graph_of(lambda g, x: g("Tanh", x @ g.weight([8, 8])) * 3, X)
    assert not judged(graph, graph.outputs[0] * (1 + 3e-6)).mismatch
    assert judged(graph, graph.outputs[0] * (1 + 3e-4)).mismatch.kind == "value"


def test_small_integers_are_exact_unless_a_fraction_can_be_folded_into_them():
    def build(factor):
        return lambda g, x: x @ g.constant([[1], [2], [-3]]) * factor

    whole, folded = (graph_of(build(factor), [[1, 1, 1], [5, 0, 1]]) for factor in (2, 0.1))
    assert judged(whole, [[0], [np.nextafter(np.float32(4), 5)]]).mismatch
    assert not judged(folded, [[-3e-8], [0.2]]).mismatch
    assert judged(folded, [[1e-4], [0.2]]).mismatch


def test_a_skipped_rounding_is_right_and_a_skipped_truncation_is_not():
    def through(code):
        return graph_of(lambda g, x: g("Cast", g("Cast", x, to=code), to=1), X)

    assert not judged(through(10), X).mismatch
    assert judged(through(6), X).mismatch


def test_levels_may_be_skipped_but_not_their_range():
    def build(g, x):
        scale, zero = g.constant(0.01), g.constant(0, "int8")
        return g("DequantizeLinear", g("QuantizeLinear", x, scale, zero), scale, zero)

    graph = graph_of(build, X)
    assert not judged(graph, np.clip(X, -1.28, 1.27)).mismatch
    assert judged(graph, X).mismatch
    assert judged(graph_of(lambda g, x: round_trip(g, x, "uint8"), X), X * 1.5).mismatch


def test_skipped_levels_may_move_a_later_level_by_one():
    # Every element rounds the way of its weight's sign, which noise at random seldom does.
    weights = np.resize(np.float32([1, -1]), (16, 1))

    def build(g, x):
        scale, zero = g.constant(0.1), g.constant(0, "int8")
        levels = g("DequantizeLinear", g("QuantizeLinear", x, scale, zero), scale, zero)
        return g("QuantizeLinear", g("MatMul", levels, g.constant(weights)), g.constant(1.0), zero)

    graph = graph_of(build, 0.035 * weights.T)
    assert graph.outputs[0] == 0
    assert not judged(graph, [[1]]).mismatch
    assert judged(graph, [[5]]).mismatch


def test_a_level_may_be_off_only_at_a_tie():
    graph = graph_of(lambda g, x: g("QuantizeLinear", x * 0.1, 0.1), [2.5, 3.2])
    assert not judged(graph, [2, 3]).mismatch and not judged(graph, [3, 3]).mismatch
    assert judged(graph, [2, 4]).mismatch


def test_a_quotient_by_what_may_be_zero_is_unjudged():
    graph = graph_of(lambda g, x: g("Div", 4, g("Sigmoid", x)), [-24, 0, 1])
    want = graph.outputs[0]
    verdict = judged(graph, [np.inf, *want[1:]])
    assert (verdict.mismatch, verdict.unjudged) == (None, 1)
    assert judged(graph, [np.inf, 9, want[2]]).mismatch


@pytest.mark.parametrize("first", [-6, np.nan])
def test_what_follows_a_quantised_value_that_may_be_nan_is_unjudged(first):
    def build(g, x):
        scale, zero = g.constant(1 / 255), g.constant(255, "uint8")
        exponent = g("DequantizeLinear", g.constant(0, "uint8"), scale, zero)  # near -1
        step = g.constant(1.0), g.constant(6, "uint8")
        return g("DequantizeLinear", g("QuantizeLinear", g("Pow", x, exponent), *step), *step)

    verdict = judged(graph_of(build, [-1, 0.5]), [first, 2])
    assert (verdict.mismatch, verdict.evidence) == (None, [False])
    assert judged(graph_of(build, [1, 0.5]), [first, 2]).mismatch


def test_a_single_level_that_may_be_anything_is_no_evidence():
    def build(g, x):
        scale, zero = g.constant(1 / 255), g.constant(255, "uint8")
        exponent = g("DequantizeLinear", g.constant(0, "uint8"), scale, zero)
        return g("QuantizeLinear", g("Pow", x, exponent), g.constant(1.0), g.constant(6, "uint8"))

    graph = graph_of(build, [-1])
    assert judged(graph, [5]).evidence == [True]
    verdict = judged(graph, [200])
    assert (verdict.mismatch, verdict.evidence) == (None, [False])


def test_an_integer_that_is_interpolated_may_be_either_neighbour():
    def build(g, x):
        return g("Neg", g("Resize", x, None, None, [1, 6], mode="linear"))

    graph = graph_of(build, [[-1, 7]], dtype="int32")
    (want,) = graph.outputs
    assert not judged(graph, want + np.array([0, 0, 1, 0, 0, 0])).mismatch
    assert judged(graph, want + 20).mismatch


def test_a_wrong_shape_or_dtype_fails():
    graph = graph_of(lambda g, x: g("Neg", x + 1), X)
    (want,), expectation = graph.outputs, GraphExpectation(graph, LIBRARY)
    assert expectation.judge([want[None]]).mismatch.kind == "shape"
    assert expectation.judge([want.astype("f8")]).mismatch.kind == "dtype"


def test_a_product_that_is_widened_may_keep_the_bits_that_its_dtype_lacks():
    graph = graph_of(lambda g, x: g("Cast", x * x, to=1), X, dtype="bfloat16")
    unrounded = graph.case.inputs["x0"].astype("f4") ** 2
    assert not judged(graph, unrounded).mismatch and judged(graph, unrounded * 1.3).mismatch


@pytest.mark.parametrize(("levels", "may_round"), [(None, True), ("int16", True), ("uint8", False)])
def test_a_fusion_may_round_to_8_bits_only_where_that_is_declared(levels, may_round):
    def build(g, x):
        data = dequantised(g, X.astype("f"), levels) if levels else x
        weights = g("DequantizeLinear", g.constant(np.eye(8), "int8"), g.constant(0.5))
        return data @ weights

    graph, fusing = graph_of(build, X), replace(LIBRARY, dynamic_quantization="fused")
    step = np.abs(graph.outputs[0]).max() / 127
    rounded = np.rint(graph.outputs[0] / step) * step
    assert judged(graph, rounded).mismatch
    assert bool(judged(graph, rounded, fusing).mismatch) != may_round
    assert judged(graph, rounded * 1.1, fusing).mismatch


@pytest.mark.parametrize(("op", "may_round"), [("Add", True), ("Sub", False)])
def test_a_fusion_may_round_the_weights_of_a_product_whose_bias_is_added_after_it(op, may_round):
    weights = np.eye(8) * 0.5 + np.eye(8)[::-1]

    def build(g, x, weights):
        total = g(op, dequantised(g, X.astype("f"), "uint8") @ g.constant(weights), g.constant(1.0))
        return g("QuantizeLinear", total, g.constant(0.01), g.constant(0, "int16"))

    def graph_with(weights):
        return graph_of(lambda g, x: build(g, x, weights), X)

    graph, fusing = graph_with(weights), replace(LIBRARY, dynamic_quantization="fused")
    (rounded,) = graph_with(weights + np.eye(8) * 0.0035).outputs
    (wrong,) = graph_with(weights * 1.1).outputs
    assert judged(graph, rounded).mismatch and judged(graph, wrong, fusing).mismatch
    assert bool(judged(graph, rounded, fusing).mismatch) != may_round
