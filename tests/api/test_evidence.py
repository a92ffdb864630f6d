"""A kernel that is wrong in one part only gets no pass, and its right twin does."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from winograd import winograd_conv

import kernelproof
from kernelproof import KernelFailure, assert_close, check_kernel

F, HALF, BRAIN = np.float32, np.float16, ml_dtypes.bfloat16
ROWS = {"x": "rows width"}
HEADS = {"q": "m d", "k": "n d", "v": "n d"}
quickly = partial(check_kernel, examples=40)
pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty slice")


def normal(*shape, dtype=F, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.T / np.sqrt(q.shape[-1]).item()) @ v


def with_column_sums(x):
    return x * 2, x.sum(0)


def widened(formula, twist=lambda y, **inputs: y):
    """Return a kernel that computes in float32 and rounds once. `twist` may spoil its result."""

    def kernel(**inputs):
        dtype = next(iter(inputs.values())).dtype
        y = twist(formula(**{name: x.astype(F) for name, x in inputs.items()}), **inputs)
        return tuple(each.astype(dtype) for each in y) if isinstance(y, tuple) else y.astype(dtype)

    return kernel


def past(axis, start, value):
    def twist(y, **inputs):
        y[(slice(None),) * axis + (slice(start, None),)] = value
        return y

    return twist


def if_long(least, change):
    return lambda y, x: change(y) if x.shape[1] >= least else y


def second_tile(y, q, k, v):
    return past(0, 128, 0)(y) if len(k) > 128 else y


def many_deep_keys(change):
    return lambda y, q, k, v: change(y) if len(k) > 128 and k.shape[1] >= 64 else y


BROKEN = {
    "NaN in long rows": (rms, ROWS, "bfloat16", if_long(257, lambda y: y * np.nan)),
    "long rows 8% large": (rms, ROWS, "bfloat16", if_long(512, lambda y: y * 1.08)),
    "long rows negated": (rms, ROWS, "bfloat16", if_long(512, np.negative)),
    "infinity in very long rows": (softmax, ROWS, "float16", if_long(2**15, lambda y: y / 0)),
    "zeros past column 8192": (softmax, ROWS, "float32", past(1, 8192, 0)),
    "half the mass of long rows": (softmax, ROWS, "float16", if_long(2048, lambda y: y / 2)),
    "long rows 5% small": (softmax, ROWS, "bfloat16", if_long(2048, lambda y: y * 0.95)),
    "rows past a grid of 16 bits": (rms, ROWS, "float32", past(0, 65535, 1)),
    "no second tile both ways": (attention, HEADS, "float32", second_tile),
    "zeros for many deep keys": (attention, HEADS, "bfloat16", many_deep_keys(np.zeros_like)),
    "1% off for many deep keys": (attention, HEADS, "float32", many_deep_keys(lambda y: y * 1.01)),
    "NaN in the small output": (
        *(with_column_sums, ROWS, "bfloat16"),
        lambda y, x: (y[0], y[1] * np.nan if len(x) > 256 else y[1]),
    ),
    "the small output stops at 256 rows": (
        *(with_column_sums, ROWS, "bfloat16"),
        lambda y, x: (y[0], x[:256].astype(F).sum(0)),
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_kernel_that_is_broken_in_one_part_gets_no_pass(name):
    formula, shapes, dtype, twist = BROKEN[name]
    with pytest.raises(KernelFailure):
        quickly(widened(formula, twist), formula, shapes=shapes, dtypes=dtype)


@pytest.mark.parametrize(
    ("formula", "shapes", "dtype"), {repr(each[:3]): each[:3] for each in BROKEN.values()}.values()
)
def test_its_right_twin_passes(formula, shapes, dtype):
    summary = quickly(widened(formula), formula, shapes=shapes, dtypes=dtype)
    assert f"in {dtype}, with axes of up to 66,001" in summary


def flash_attention(q, k, v):
    """Round the scaled queries and the weights to 16 bits, as tensor cores need them."""
    dtype = q.dtype
    scores = (q.astype(F) / F(np.sqrt(q.shape[1]))).astype(dtype).astype(F) @ k.astype(F).T
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    total = powers.astype(dtype).astype(F) @ v.astype(F)
    return (total / powers.sum(-1, keepdims=True)).astype(dtype)


@pytest.mark.parametrize("dtype", [HALF, BRAIN])
def test_attention_over_4096_keys_is_judged_from_its_plain_formula(dtype):
    sizes = {"q": 16, "k": 4096, "v": 4096}
    inputs = {name: normal(n, 64, dtype=dtype, seed=ord(name)) for name, n in sizes.items()}
    right = flash_attention(**inputs)
    assert_close(attention, inputs, right)
    for wrong in (right * 0, right * dtype(1.15), right[::-1]):
        with pytest.raises(KernelFailure):
            assert_close(attention, inputs, wrong)


def test_each_output_of_one_call_needs_evidence():
    x = normal(512, 256, dtype=BRAIN)
    assert_close(with_column_sums, {"x": x}, widened(with_column_sums)(x=x))
    with pytest.raises(KernelFailure, match="wrong value in output 1"):
        assert_close(with_column_sums, {"x": x}, (x * 2, (x[0] * np.nan).astype(BRAIN)))
    with pytest.raises(KernelFailure, match="less than half of output 1"):
        vast = np.full((64, 4), 60_000, HALF) * HALF([1, -1])[np.arange(64) % 2, None]
        assert_close(lambda x: (-x, x.sum(0)), {"x": vast}, (-vast, vast[0]))


def test_a_registered_op_gets_a_very_long_axis_too():
    def kernel(input, axis, limit=None):
        powers = np.exp(input - input.max(axis, keepdims=True, initial=-np.inf))
        y = np.moveaxis(powers / powers.sum(axis, keepdims=True), axis, 0)
        y[limit or len(y) :] = 0
        return np.moveaxis(y, 0, axis)

    assert "up to 33,001" in quickly(kernel, "onnx.Softmax")
    with pytest.raises(KernelFailure, match="wrong value"):
        quickly(partial(kernel, limit=8192), "onnx.Softmax")


@pytest.mark.parametrize(
    ("model", "flushes"), [("library", False), ("opencl", True), ("wgsl", True)]
)
def test_only_a_numeric_model_that_says_so_may_flush_float16(model, flushes):
    a = HALF([0.002, 0.007, 1, 2])
    judge = partial(assert_close, np.square, {"x": a}, numeric_model=model)
    judge(a * a)
    flushed = np.where(a < 1, 0, a * a)
    if flushes:
        judge(flushed)
    else:
        with pytest.raises(KernelFailure, match="wrong value"):
            judge(flushed)


def test_a_subnormal_float16_input_is_not_taken_for_zero():
    x = HALF([1e-5, 1, -1])
    assert_close("onnx.Sign", {"input": x}, HALF([1, 1, -1]))
    assert_close("onnx.Sign", {"input": x}, HALF([0, 1, -1]), numeric_model="opencl")
    with pytest.raises(KernelFailure):
        assert_close("onnx.Sign", {"input": x}, HALF([0, 1, -1]))


def test_an_index_input_stays_in_range_and_reaches_both_ends():
    shapes, seen = {"x": "n width", "rows": "int64: m"}, []

    def kernel(x, rows):
        seen.append((len(x), rows))
        return x[rows]

    assert "refused" not in check_kernel(kernel, lambda x, rows: x[rows], shapes=shapes)
    assert len(seen) == 200 and all(((rows >= 0) & (rows < n)).all() for n, rows in seen)
    with pytest.raises(KernelFailure):
        quickly(lambda x, rows: x[rows % 256], lambda x, rows: x[rows], shapes=shapes)


def test_a_declined_size_needs_saying():
    def kernel(x, widest):
        if max(x.shape) > widest:
            raise kernelproof.Unsupported("too wide")
        return -x

    with pytest.raises(KernelFailure, match=r"(?s)512 or more: too wide.*sizes="):
        check_kernel(partial(kernel, widest=256), np.negative)
    sizes = {"rows": range(1, 9), "width": [64, 256]}
    assert check_kernel(partial(kernel, widest=256), np.negative, sizes=sizes).endswith("to 256")
    assert check_kernel(partial(kernel, widest=8192), np.negative).endswith("declined")


FAST = replace(kernelproof.LIBRARY, fast_convolution=True)


@pytest.mark.parametrize("tile", [2, 4, 6])
@pytest.mark.parametrize("activations", [lambda x: x, lambda x: np.maximum(x, 0)])
def test_winograd_convolution_passes_and_three_in_a_thousand_off_fails(tile, activations):
    inputs = {"X": activations(normal(1, 128, 14, 14)), "W": normal(32, 128, 3, 3, seed=1) / 34}
    y = winograd_conv(*inputs.values(), tile)
    assert_close("onnx.Conv", inputs, y, numeric_model=FAST)
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close("onnx.Conv", inputs, y * F(1.003), numeric_model=FAST)


def test_tf32_may_be_held_to_convolutions():
    def cut(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(F)

    from kernelproof.backends.torch.numerics import numerics_of

    usual = numerics_of("cuda", tf32_products=False, tf32_convolutions=True)
    a, b = normal(16, 64), normal(64, 16, seed=1)
    judge = partial(assert_close, "onnx.MatMul", {"A": a, "B": b})
    judge(a @ b, numeric_model=usual)
    judge(
        cut(a) @ cut(b),
        numeric_model=numerics_of("cuda", tf32_products=True, tf32_convolutions=True),
    )
    with pytest.raises(KernelFailure, match="wrong value"):
        judge(cut(a) @ cut(b), numeric_model=usual)
    inputs = {"X": a.T[None], "W": b.T[..., None]}
    assert_close("onnx.Conv", inputs, (cut(a) @ cut(b)).T[None], numeric_model=usual)


def test_a_stalled_sum_is_no_pass_and_wrong_only_where_a_wide_one_is_promised():
    x = np.ones((1, 3000), BRAIN)
    stalled = np.full(x.shape, 1 / 256, BRAIN)
    with pytest.raises(KernelFailure, match="inconclusive"):
        kernelproof.assert_close("onnx.Softmax", {"input": x}, stalled)
    wide = replace(kernelproof.LIBRARY, accumulator="float32")
    with pytest.raises(KernelFailure, match="wrong value"):
        kernelproof.assert_close("onnx.Softmax", {"input": x}, stalled, numeric_model=wide)


def test_the_mean_of_nothing_keeps_its_dtype():
    assert kernelproof.evaluate("onnx.ReduceMean", {"data": np.zeros(0, BRAIN)})[0].dtype == BRAIN


def test_an_overflow_that_is_due_is_no_lost_value():
    a, b = F([0.95474887, 2.0025373, 0, 0, 0] + [13] * 27), np.full(32, 967.5766, F)
    got = F([3.4772447e-20, np.inf, 0, 0, 0] + [np.inf] * 27)
    assert_close("Pow", {"a": a, "b": b}, got, numeric_model="glsl")
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close("Pow", {"a": a, "b": b}, got + np.inf, numeric_model="glsl")
