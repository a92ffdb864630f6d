"""Bounds derived from NumPy formulas: right for NumPy and for reordered kernels, and tight."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from kernelproof import KernelFailure, UsageError, assert_close, check_kernel
from kernelproof.authoring import erf
from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.case import Case
from kernelproof.reference.formulas.declaring import op_of
from kernelproof.reference.oracle.judge import says_nothing
from kernelproof.reference.registry import get_op

F = np.float32
RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 6, 6), F)


def in_place(a, b):
    y = a * b
    row = y[0]
    row += b[1]  # a view, so y changes
    y[:, 1] = 0.5
    y[a > 1] *= 2
    return y


def accumulated(a, b):
    total = np.zeros(6, F)
    for row, other in zip(a, b, strict=True):
        total += row * other
    out = np.full_like(a, 2.5)
    out[1] = total
    return out


FORMULAS = [
    *(lambda a, b, f=f: f(a) for f in (np.exp, np.expm1, np.exp2, np.sin, np.cos, np.tan, erf)),
    *(lambda a, b, f=f: f(a) for f in (np.sinh, np.cosh, np.tanh, np.arctan, np.arcsinh)),
    *(lambda a, b, f=f: f(a * b) for f in (np.floor, np.ceil, np.rint, np.trunc, np.sign, np.abs)),
    *(lambda a, b, f=f: f(a * a + 2) for f in (np.log, np.log2, np.log10, np.log1p, np.sqrt)),
    *(lambda a, b, f=f: f(a * a + 2) for f in (np.arccosh, np.reciprocal, np.square, np.positive)),
    *(lambda a, b, f=f: f(a / 4) for f in (np.arcsin, np.arccos, np.arctanh, np.negative)),
    *(lambda a, b, f=f: f(a + 1, b) for f in (np.arctan2, np.hypot, np.logaddexp, np.subtract)),
    *(lambda a, b, f=f: f(a + 1, b) for f in (np.maximum, np.minimum, np.fmax, np.fmin, np.dot)),
    *(lambda a, b, f=f: f(a + 1, b) for f in (np.inner, np.outer, np.vdot, np.tensordot)),
    *(lambda a, b, f=f: f(a * b, axis=-1) for f in (np.sum, np.mean, np.var, np.std, np.prod)),
    *(lambda a, b, f=f: f(a * b, axis=0) for f in (np.max, np.amin, np.cumsum, np.cumprod)),
    *(lambda a, b, f=f: f(a * b, axis=1) for f in (np.sort, np.linalg.norm, np.diff, np.flip)),
    *(lambda a, b, f=f: f(a * b) for f in (np.add.reduce, np.maximum.reduce, np.add.accumulate)),
    *(lambda a, b, f=f: f(a * b) for f in (np.tril, np.trace, np.diagonal, np.ravel, np.copy)),
    *(lambda a, b, f=f: f([a * b, b]) for f in (np.stack, np.concatenate, np.hstack)),
    *(lambda a, b, n=n: (np.abs(a) + 1) ** n for n in (1, 2, 3, -1, -2, 0.5, -0.5, 1.3, 7)),
    lambda a, b: 2**a + np.abs(a) ** b,
    lambda a, b: a.var((0, 1), ddof=1, keepdims=True) + b.mean(dtype=F) - a.max(initial=-np.inf),
    lambda a, b: np.where((a * b > 0) & ~(b < -1), a, 0.1 * b),
    lambda a, b: np.where(np.isnan(a) | np.isinf(b), 0, a) * (b >= a),
    lambda a, b: np.clip(a * b, -0.3, None) + a.clip(max=b) + np.round(a, 1),
    lambda a, b: a @ b.T + b[0] @ a + (a @ b[0])[:, None],
    lambda a, b: np.einsum("ij,kj,k->ik", a, b, a[0]) + np.einsum("ii", a),
    lambda a, b: (a * b).reshape(2, 3, 6).transpose(2, 0, 1).swapaxes(0, 1)[..., ::2].flatten(),
    lambda a, b: np.take_along_axis(a * b, np.argmax(b, -1, keepdims=True), -1),
    lambda a, b: (a * b)[a.argmin(0), np.arange(6)] + a[b > 0].sum() + (a > 0).sum().astype(F),
    lambda a, b: np.subtract(*np.split(np.roll(np.tile(a * b, 2), 1), 2, 0)),
    lambda a, b: sliding_window_view(np.pad(a, 1, constant_values=0.1), (3, 3)).sum((2, 3)),
    lambda a, b: np.pad(a * b, 1, "reflect") / F(np.size(a) + len(b) + a.ndim),
    lambda a, b: np.convolve(a[0], b[0]) + np.correlate(a[1], b[1], "full"),
    lambda a, b: np.clip(np.rint(a * 20), -128, 127).astype(np.int8).astype(F) * b,
    lambda a, b: np.linalg.norm(a, 1, -1) + np.linalg.norm(b[0], np.inf) + np.ones_like(a),
    lambda a, b: a * b if (a != 0).all() else a,
    in_place,
    accumulated,
]


@pytest.mark.parametrize("number", range(len(FORMULAS)))
def test_numpy_passes_its_own_formula_and_a_small_error_does_not(number):
    formula, inputs = FORMULAS[number], {"a": A, "b": B}
    got = np.asarray(formula(A, B))
    assert_close(formula, inputs, got)
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close(formula, inputs, got * F(1.0002))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def from_the_bias(x, w, b):
    total = np.broadcast_to(b, (len(x), len(b))).copy()
    for column, row in zip(x.T[:64], w, strict=False):
        total += column[:, None] * row
    return total + x[:, 64:] @ w[64:]


def causal(p, v):
    return np.tril(p) @ v


def skipping_the_mask(p, v):
    return np.array([p[i, : i + 1] @ v[: i + 1] for i in range(len(p))], F).reshape(v.shape)


ROWS = {"x": "rows width", "y": "rows width", "z": "rows width"}
LINEAR = {"x": "m k", "w": "k n", "b": "n"}
REORDERED = {
    "additions": (lambda x, y, z: x + y + z, lambda x, y, z: x + (y + z), ROWS),
    "products": (lambda x, y, z: x * y / z, lambda x, y, z: x * (y * (1 / z)), ROWS),
    "a bias first": (lambda x, w, b: x @ w + b, from_the_bias, LINEAR),
    "a factor first": (lambda x, w, b: x @ w * 0.3, lambda x, w, b: (x * 0.3) @ w, LINEAR),
    "a mean": (lambda x: x.mean(-1), lambda x: (x / x.shape[-1]).sum(-1), None),
    "a sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x: 0.5 + 0.5 * np.tanh(x / 2), None),
    "a mask": (causal, skipping_the_mask, {"p": "n n", "v": "n d"}),
}


@pytest.mark.parametrize("name", REORDERED)
def test_a_kernel_may_take_other_steps(name):
    formula, kernel, shapes = REORDERED[name]
    check_kernel(kernel, formula, shapes=shapes, examples=120)


def test_a_knife_edge_may_go_either_way_and_nothing_else_may():
    x = np.array([1 / 3, 0.5, 0.1, 0.7], F)
    for formula, one_way, other_way in (
        (lambda x: np.floor(x * 3), [1, 1, 0, 2], [0, 1, 0, 2]),
        (lambda x: np.where(x * 3 >= 1, 5.0, 7.0), [5, 5, 7, 5], [7, 5, 7, 5]),
    ):
        assert_close(formula, {"x": x}, F(one_way))
        assert_close(formula, {"x": x}, F(other_way))
        with pytest.raises(KernelFailure, match=r"wrong value at \[1\]"):
            assert_close(formula, {"x": x}, F(one_way) + F([0, 2, 0, 0]))
    with pytest.raises(KernelFailure, match="inconclusive"):
        assert_close(lambda x: x[x * 3 >= 1], {"x": x}, x[:1])


def test_a_nan_must_come_through_but_one_that_the_formula_makes_need_not():
    x = F([np.nan, -np.inf, 1, 2])
    assert_close(lambda x: x * np.exp(x), {"x": x}, F([np.nan, 0, np.e, 2 * np.e**2]))
    with pytest.raises(KernelFailure, match=r"at \[0\]"):
        assert_close(lambda x: x * np.exp(x), {"x": x}, F([0, 0, np.e, 2 * np.e**2]))


def test_a_cast_to_float32_binds_the_kernel_and_one_to_float64_does_not():
    x = np.random.default_rng(1).uniform(1, 2, (8, 200)).astype(np.float16)
    in_halves, in_floats = x.cumsum(-1)[:, -1], x.astype(F).sum(-1).astype(np.float16)

    def widened(x):
        return x.astype(F).sum(-1).astype(x.dtype)

    assert_close(lambda x: x.astype(np.float64).sum(-1), {"x": x}, in_halves)
    assert_close(widened, {"x": x}, in_floats)
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close(widened, {"x": x}, in_halves)


def test_a_long_product_with_an_epilogue_is_held_to_its_typical_error():
    x, w = np.random.default_rng(2).standard_normal((2, 64, 2048), F)

    def layer(x, w):
        return np.maximum(x @ w.T * 0.5 + 0.25, 0)

    assert_close(layer, {"x": x, "w": w}, layer(x, w))
    with pytest.raises(KernelFailure, match="times rounding's"):
        assert_close(layer, {"x": x, "w": w}, layer(x, w.astype(np.float16).astype(F)))


def stored_in_plain_zeros(a):
    out = np.zeros(a.shape)
    out[0, 0] = a[0, 0]
    return out


def swallowing(a):
    try:
        return np.median(a)
    except Exception:
        return a


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        (lambda a: np.fft.rfft(a).real, "numpy.fft.rfft"),
        (lambda a: np.linalg.inv(a), "numpy.linalg.inv"),
        (lambda a: np.cbrt(a), "numpy.cbrt"),
        (lambda a: a % 2, "numpy.remainder"),
        (lambda a: np.sum(a, where=a > 0), "numpy.sum with `where`"),
        (lambda a: np.exp(np.asarray(a)), "np.asarray"),
        (lambda a: np.vectorize(math.erf)(a), "np.vectorize"),
        (lambda a: a * float(a.sum()), "float"),
        (lambda a: a.view(np.int32), "ndarray.view"),
        (lambda a: a * 1j, "complex"),
        (lambda a: np.pad(a, 1, "mean"), "numpy.pad with mode='mean'"),
        (stored_in_plain_zeros, "np.zeros_like"),
        (swallowing, "numpy.median"),
    ],
)
def test_what_is_not_covered_is_named(formula, named):
    for call in (lambda: assert_close(formula, {"a": A}, A), lambda: check_kernel(abs, formula)):
        with pytest.raises(UsageError, match="no bound can be derived") as refusal:
            call()
        assert named in str(refusal.value)


def layer_norm(X, Scale, B):
    return (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * Scale + B


def log_softmax(input):
    shifted = input - input.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def gelu_tanh(X):
    return 0.5 * X * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3)))


def rms_norm(X, scale):
    return X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5) * scale


REGISTERED = [
    ("Softmax", lambda input: softmax(input), {}),
    ("LogSoftmax", log_softmax, {}),
    ("LayerNormalization", layer_norm, {}),
    ("RMSNormalization", rms_norm, {}),
    ("Gelu", lambda X: X / 2 * (1 + erf(X / np.sqrt(2))), {}),
    ("Gelu", gelu_tanh, {"approximate": "tanh"}),
    ("Sigmoid", lambda X: 1 / (1 + np.exp(-X)), {}),
    ("Softplus", lambda X: np.log1p(np.exp(X)), {}),
    ("Softsign", lambda input: input / (1 + np.abs(input)), {}),
    ("Mish", lambda X: X * np.tanh(np.logaddexp(0, X)), {}),
    ("Elu", lambda X: np.where(X > 0, X, np.exp(X) - 1), {}),
    ("LeakyRelu", lambda X: np.where(X < 0, 0.01 * X, X), {}),
    ("HardSwish", lambda X: X * np.clip(X + 3, 0, 6) / 6, {}),
    ("MatMul", lambda A, B: A @ B, {}),
    ("Gemm", lambda A, B, C: 0.5 * (A @ B) + C, {"alpha": 0.5}),
    ("ReduceMean", lambda data: data.mean(keepdims=True), {}),
    ("ReduceL2", lambda data: np.sqrt((data**2).sum(keepdims=True)), {}),
    ("ReduceLogSumExp", lambda data: np.log(np.exp(data).sum(keepdims=True)), {}),
    ("Div", lambda A, B: A / B, {}),
]


@pytest.mark.parametrize(("name", "formula", "attrs"), REGISTERED, ids=lambda x: str(x)[:18])
def test_a_derived_bound_takes_onnxruntime_and_is_near_the_registered_one(name, formula, attrs):
    registered, derived, backend = get_op(f"onnx.{name}"), op_of(formula), OnnxRuntime()
    rng = np.random.default_rng(3)
    for width, spread in ((3, 1), (8, 3), (64, 1), (300, 3)):
        is_vector = {"Scale", "scale", "C"} | ({"B"} if "Norm" in name else set())
        inputs = {
            p.name: spread * rng.standard_normal((width,) * (2 - (p.name in is_vector)), F)
            for p in derived.signature.inputs
        }
        case = registered.complete(Case(registered.name, inputs, attrs))
        assert_close(formula, inputs, backend.run(case.op, case.inputs, case.attrs))
        (theirs,), (ours,) = registered.expect(case), derived.expect(Case("", inputs))
        judged = ~says_nothing(theirs)
        assert (ours.errors <= 4 * theirs.errors)[judged].all()
