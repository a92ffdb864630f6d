"""Typical error, and bounds in other precisions, on answers that are right and wrong."""

from dataclasses import replace

import numpy as np
import pytest
from judging import f32, outcome
from plain_onnx import Textbook, with_bits

from kernelproof.backends.onnx.one_node import WIDENING
from kernelproof.core.case import Case
from kernelproof.core.dtypes import DTYPES
from kernelproof.core.numerics import BFLOAT16, GLSL, LIBRARY, TF32
from kernelproof.reference.bounds.typical import looks_random
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

RNG = np.random.default_rng(0)
A, B = f32(RNG.normal(size=(8, 4608))), f32(RNG.normal(size=(4608, 8)))
ROWS = RNG.normal(size=(2, 2048)).astype(np.float16)


def product(a, b, got, model=LIBRARY):
    return outcome("onnx.MatMul", {"A": a, "B": b}, {}, got, model=model)


def expectation(name, inputs, model=LIBRARY, **attrs):
    op = get_op(name)
    return Expectation.of(op, op.complete(Case(name, inputs, attrs)), model)


def test_a_long_product_passes_in_any_order_and_fails_in_less_precision():
    terms = A[:, None, :] * B.T
    for ordered in (terms, terms[..., ::-1], np.sort(terms)):
        assert product(A, B, ordered.cumsum(-1)[..., -1]) == "pass"
    expected = expectation("onnx.MatMul", {"A": A, "B": B})
    for got in (with_bits(A, 11) @ with_bits(B, 11), A @ with_bits(B, 11)):
        (want,) = expected.outputs
        assert (np.abs(got - want.value) <= want.error).all()  # the worst case misses it
        assert "times rounding's" in expected.judge([got]).mismatch.message
        assert (np.abs(got - want.rounded()) > expected.witness([got]).allowed[0]).any()


def test_truncated_sums_pass_only_where_either_neighbour_may_be_taken():
    a, b, total = A[:, :256], B[:256], np.zeros((8, 8))
    for k in range(256):
        total = with_bits(total + np.outer(a[:, k], b[k].astype(float)), 24, np.trunc)
    assert product(a, b, f32(total), GLSL) == "pass"
    assert product(a, b, with_bits(a, 10) @ b, GLSL) == "value"


@pytest.mark.parametrize("x", [np.full(999, 0.1), RNG.random(999), np.append(A[0], 1e6), A[0, :9]])
def test_only_varied_values_of_both_signs_look_random(x):
    assert looks_random(A.astype(float)) and not looks_random(x.astype(float))


def test_zeros_fail_a_long_half_product_however_it_sums():
    a, b = A[:, :768].astype("e"), B[:768].astype("e")
    assert product(a, b, Textbook().product(a, b)) == "pass"
    assert product(a, b, Textbook().product(a, b), WIDENING) == "value"
    assert product(a, b, np.zeros((8, 8), "e")) == "value"


def test_a_float32_accumulator_underflows_once_and_not_for_each_term():
    a, b = np.full((1, 1000), 1e-3, "e"), np.full((1000, 1), 1e-2, "e")
    right = (a.astype("f") @ b.astype("f")).astype("e")
    assert product(a, b, right, WIDENING) == "pass"
    assert product(a, b, right * np.float16(0.99), WIDENING) == "value"


@pytest.mark.parametrize(("model", "bits"), [(TF32, 11), (BFLOAT16, 8)])
def test_a_device_of_less_precision_passes_under_its_own_model_alone(model, bits):
    a, b = (with_bits(x, bits, np.trunc) for x in (A[:, :512], B[:512]))
    healthy, broken = (
        with_bits(a @ b, 24 if model is TF32 else bits),
        with_bits(a, bits - 3) @ with_bits(b, bits - 3),
    )
    call = (A[:, :512], B[:512])
    assert (product(*call, healthy, model), product(*call, healthy)) == ("pass", "value")
    assert product(*call, broken, model) == "value"


def test_an_element_whose_bound_exceeds_it_is_unjudged_and_can_still_fail():
    expected = expectation("Tanh", {"x": f32([1e-9, 0.5])})
    assert expected.judge([f32([0, np.tanh(0.5)])]).unjudged == 1
    assert expected.judge([f32([1e-3, np.tanh(0.5)])]).mismatch


def test_a_textbook_sigmoid_in_half_floats_passes_and_one_of_eight_bits_fails():
    x = ROWS[0] * np.float16(2.5)
    textbook = 1 / (1 + np.exp(-x))
    assert outcome("onnx.Sigmoid", {"X": x}, {}, textbook) != "value"
    assert outcome("onnx.Sigmoid", {"X": x}, {}, with_bits(textbook, 8)) == "value"


def test_a_long_half_softmax_is_never_zero():
    (textbook,) = Textbook().run("onnx.Softmax", {"input": ROWS}, {"axis": -1})
    assert outcome("onnx.Softmax", {"input": ROWS}, {}, textbook) != "value"
    assert outcome("onnx.Softmax", {"input": ROWS}, {}, 0 * textbook) == "value"


@pytest.mark.parametrize("row", [[40001, 40003, 40000, 40002], [3e4] * 4])
def test_a_normalisation_of_finite_numbers_is_never_nan(row):
    x = f32([row])
    inputs, centred = {"X": x, "Scale": np.ones(4, "f")}, x - x.mean()
    right = centred / np.sqrt(np.square(centred).mean() + np.float32(1e-5))
    assert outcome("onnx.LayerNormalization", inputs, {}, right) == "pass"
    assert outcome("onnx.LayerNormalization", inputs, {}, x * np.nan) == "value"


@pytest.mark.parametrize(
    ("op", "right", "naive"),
    [("Expm1", np.expm1, lambda x: np.exp(x) - 1), ("Log1p", np.log1p, lambda x: np.log(1 + x))],
)
def test_losing_all_precision_near_zero_is_a_note(op, right, naive):
    x = f32([1e-9, 0.5])
    assert [outcome(op, {"x": x}, {}, f(x)) for f in (right, naive)] == ["pass", "note"]


@pytest.mark.parametrize(("dtype", "bits"), [("float64", 24), ("bfloat16", 4)])
def test_each_new_float_is_held_to_its_own_precision(dtype, bits):
    x = RNG.normal(size=99).astype(DTYPES[dtype].numpy)
    assert outcome("onnx.Exp", {"input": x}, {}, np.exp(x)) == "pass"
    assert outcome("onnx.Exp", {"input": x}, {}, with_bits(np.exp(x), bits)) == "value"


def test_a_widened_bound_widens_the_typical_error_too():
    x, w = A[:, :3200].reshape(1, 64, 20, 20), B[:576].reshape(8, 64, 3, 3)
    (want,) = expectation("onnx.Conv", {"X": x, "W": w}).outputs
    call, off = ("onnx.Conv", {"X": x, "W": w}, {}), f32(want.value + 1e-3)
    fast = replace(LIBRARY, fast_convolution=True)
    assert (outcome(*call, off), outcome(*call, off, model=fast)) == ("value", "pass")


def test_a_zero_point_may_be_folded_into_the_scale_but_not_be_off_by_one():
    x, scale = np.arange(256, dtype=np.uint8), np.float32(0.45934957)
    inputs = {"x": x, "x_scale": f32(scale), "x_zero_point": np.array(131, np.uint8)}
    assert outcome("onnx.DequantizeLinear", inputs, {}, x * scale - 131 * scale) == "pass"
    assert outcome("onnx.DequantizeLinear", inputs, {}, x * scale - 130 * scale) == "value"


def test_a_batch_norm_may_keep_its_folded_constants_in_half_precision():
    one, mean = np.ones(1, "e"), np.full(1, 13, "e")
    inputs = {"X": mean[None], "scale": one, "B": one, "input_mean": mean, "input_var": one}

    def judged(value):
        got = np.full((1, 1), value, "e")
        return outcome("onnx.BatchNormalization", inputs, {"epsilon": 1.0}, got, model=WIDENING)

    factor = np.float16(0.5**0.5)
    assert judged(13 * float(factor) + float(np.float16(1 - 13 * 0.5**0.5))) == "pass"
    assert judged(1.1) == "value"
