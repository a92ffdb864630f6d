"""Activation functions, each bounded by the formula that the specification gives for it."""

import math
from functools import partial
from typing import Literal

import numpy as np

from ...core import Array, dtype_of
from ..bounds import Arithmetic, Bounded, Operand, choose, function, integer_result
from ..drawing import Call, Draw, mapped
from ..op import FLOAT, Kind, op, require
from ..ops import binary, unary
from ..ops.normalization import either
from ..registry import get_op
from ..tiling import elementwise
from .common import not_scalar, require_like, single
from .dtypes import FLOATS, NUMBERS, SIGNED, WIDE, without
from .unary import one_tensor

AT_INFINITY = "a formula that gives NaN at an infinity"


@op(
    "onnx.Relu",
    one_tensor("X"),
    SIGNED,
    model_sized=1,
    tiling=elementwise,
    kind=Kind.SATURATES | Kind.CLAMPS,
)
def relu(X: Array) -> Bounded:
    result: Bounded = get_op("Relu").reference(X)
    return result


_activation = partial(op, dtypes=FLOATS, model_sized=1, tiling=elementwise)


@_activation(
    "onnx.LeakyRelu", one_tensor("X", alpha=(0.01, 0.1, 0.2, 0, 1, 3, -0.5)), bound="one product"
)
def leaky_relu(fp: Arithmetic, X: Array, *, alpha: float = 0.01) -> Bounded:
    result = unary.leaky_relu(fp, X, alpha=alpha)
    return result.leave_open(AT_INFINITY, np.isinf(X) & (alpha == 0))


def _prelu_calls(draw: Draw) -> Call:
    shape = draw.shape()
    per_channel = (shape[1], *[1] * (len(shape) - 2)) if len(shape) > 1 else ()
    slope = draw.pick(shape, per_channel, shape[-1:], draw.broadcastable(shape))
    return Call({"X": draw.tensor(shape), "slope": draw.tensor(slope)})


@op(
    "onnx.PRelu",
    _prelu_calls,
    WIDE,
    bound="one product",
    traits=binary.broadcast_traits,
    model_sized=1,
    kind=Kind.POLYNOMIAL,
)
def prelu(fp: Arithmetic, X: Array, slope: Array) -> Bounded:
    binary.require_alike(X, slope)
    require(np.broadcast(X, slope).shape == X.shape, "inputs.slope: must broadcast to X's shape")
    if dtype_of(X).is_float:
        return binary.prelu(fp, X, slope)
    return integer_result(np.multiply, X, np.where(X < 0, slope, X.dtype.type(1)))


@op("onnx.ThresholdedRelu", one_tensor("X", alpha=(1.0, 2, 0.5, 0, -1.5)), FLOATS, kind=Kind.JUMPS)
def thresholded_relu(X: Array, *, alpha: float = 1.0) -> Bounded:
    result = Bounded.exact(np.where(np.float32(alpha) < X, X, X.dtype.type(0)))
    return result.leave_open("the order of NaN", X != X)


def _elu(fp: Arithmetic, x: Array, alpha: float, exponent: Bounded | Array) -> Bounded:
    return choose(x > 0, fp.of(x), fp.mul(alpha, function(fp, "expm1", exponent)))


_EXPONENTIAL = "inherited from expm1 and the products"


@op("onnx.Elu", one_tensor("X", alpha=(1.0, 2, 0.5, 0.1, -1)), FLOATS, bound=_EXPONENTIAL)
def elu(fp: Arithmetic, X: Array, *, alpha: float = 1.0) -> Bounded:
    return _elu(fp, X, alpha, X)


@op(
    "onnx.Selu",
    one_tensor("X", alpha=(unary.SELU_ALPHA, 2, 0.5), gamma=(unary.SELU_SCALE, 3, 0.1)),
    FLOATS,
    bound=_EXPONENTIAL,
)
def selu(
    fp: Arithmetic, X: Array, *, alpha: float = unary.SELU_ALPHA, gamma: float = unary.SELU_SCALE
) -> Bounded:
    return fp.mul(gamma, _elu(fp, X, alpha, X))


@op(
    "onnx.Celu",
    one_tensor("X", alpha=(1.0, 2, 0.5, 0.1)),
    FLOATS,
    bound=_EXPONENTIAL,
    graph_dtypes=FLOAT,
)
def celu(fp: Arithmetic, X: Array, *, alpha: float = 1.0) -> Bounded:
    require(alpha > 0, "attrs.alpha: must be positive")
    return _elu(fp, X, alpha, fp.div(X, alpha))


@op(
    "onnx.HardSigmoid",
    one_tensor("X", alpha=(0.2, 1 / 6, 0.5, -1), beta=(0.5, 0.6, 0, -1)),
    FLOATS,
    bound="inherited from alpha·x + beta",
    kind=Kind.SATURATES,
)
def hard_sigmoid(fp: Arithmetic, X: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Bounded:
    return fp.clip(fp.add(fp.mul(alpha, X), beta), 0, 1)


@_activation(
    "onnx.HardSwish",
    one_tensor("X"),
    bound="inherited from x·HardSigmoid(x), or from x·Relu6(x + 3)/6",
)
def hard_swish(fp: Arithmetic, X: Array) -> Bounded:
    sixth = fp.div(fp.clip(fp.add(X, 3.0), 0, 6), 6.0)
    result = either(fp.mul(X, hard_sigmoid(fp, X, alpha=1 / 6)), fp.mul(X, sixth))
    return result.leave_open(AT_INFINITY, np.isneginf(X))


@op("onnx.Softsign", one_tensor("input"), FLOATS, bound="inherited from x/(1 + |x|)")
def softsign(fp: Arithmetic, input: Array) -> Bounded:
    return fp.div(input, fp.add(1.0, np.abs(input))).leave_open(AT_INFINITY, np.isinf(input))


@op("onnx.Mish", one_tensor("X"), FLOATS, bound="inherited from x·tanh(softplus x)")
def mish(fp: Arithmetic, X: Array) -> Bounded:
    result = fp.mul(X, function(fp, "tanh", function(fp, "softplus", X)))
    return result.leave_open(AT_INFINITY, np.isneginf(X))


_ALPHAS = (1.0, 1.0, 1.702, 0.5, -1.0)


@_activation(
    "onnx.Swish",
    one_tensor("X", alpha=_ALPHAS),
    bound="inherited from x·sigmoid(alpha·x)",
    graph_dtypes=(),
)
def swish(fp: Arithmetic, X: Array, *, alpha: float = 1.0) -> Bounded:
    return swish_of(fp, X, alpha)


def swish_of(fp: Arithmetic, operand: Operand, alpha: float) -> Bounded:
    x = fp.of(operand)
    result = fp.mul(x, function(fp, "sigmoid", fp.mul(alpha, x)))
    return result.leave_open(AT_INFINITY, np.isinf(x.value) & np.isnan(result.value))


def _gated_calls(draw: Draw) -> Call:
    return Call(dict.fromkeys("AB", draw.tensor(draw.shape())), {"alpha": draw.pick(*_ALPHAS)})


@_activation("onnx.SwiGLU", _gated_calls, bound="inherited from Swish(A)·B", graph_dtypes=())
def swiglu(fp: Arithmetic, A: Array, B: Array, *, alpha: float = 1.0) -> Bounded:
    require_like(A, B=B)
    require(A.shape == B.shape, "inputs.B: must have A's shape")
    return fp.mul(swish_of(fp, A, alpha), B)


@_activation(
    "onnx.Gelu",
    one_tensor("X", approximate=("none", "tanh")),
    bound="inherited from x/2·(1 + erf(x/√2)), or from the formula with tanh",
)
def gelu(fp: Arithmetic, X: Array, *, approximate: Literal["none", "tanh"] = "none") -> Bounded:
    return gelu_of(fp, X, approximate)


def gelu_of(fp: Arithmetic, operand: Operand, approximate: str) -> Bounded:
    x = fp.of(operand)
    if approximate == "none":
        step = function(fp, "erf", fp.div(x, math.sqrt(2)))
    else:
        cubic = fp.add(x, fp.mul(0.044715, fp.mul(fp.mul(x, x), x)))
        step = function(fp, "tanh", fp.mul(math.sqrt(2 / math.pi), cubic))
    result = fp.mul(fp.mul(0.5, x), fp.add(1.0, step))
    return result.leave_open(AT_INFINITY, np.isneginf(x.value))


@op(
    "onnx.Shrink",
    one_tensor("input", lambd=(0.5, 1.5, 0, 2), bias=(0.0, 1.5, 1, -2)),
    without(FLOATS, "bfloat16"),
    bound="one rounding",
    differs="Floats only: the specification doesn't say how its float bias meets an integer.",
    kind=Kind.JUMPS,
)
def shrink(fp: Arithmetic, input: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Bounded:
    require(lambd >= 0, "attrs.lambd: must not be negative")
    moved = choose(input < 0, fp.add(input, bias), fp.sub(input, bias))
    result = choose(np.abs(input) > np.float32(lambd), moved, fp.of(np.zeros_like(input)))
    return result.leave_open("the order of NaN", input != input)


def _clip_calls(draw: Draw) -> Call:
    low = draw.tensor((), draw.pick(None, mapped(np.zeros_like), mapped(lambda x: -np.abs(x))))
    high = draw.tensor((), draw.pick(None, mapped(np.abs), mapped(lambda x: np.full_like(x, 6))))
    limits = {name: x for name, x in (("min", low), ("max", high)) if not draw.one_in(4)}
    return Call({"input": draw.tensor(draw.shape()), **limits})


@op(
    "onnx.Clip",
    _clip_calls,
    NUMBERS,
    model_sized=1,
    nonstandard=not_scalar("min", "max"),
    kind=Kind.SATURATES | Kind.CLAMPS,
)
def clip(input: Array, min: Array | None = None, max: Array | None = None) -> Bounded:
    require_like(input, min=min, max=max)
    raised = input if min is None else np.maximum(input, single("min", min))
    result = Bounded.exact(raised if max is None else np.minimum(raised, single("max", max)))
    limits = [limit for limit in (min, max) if limit is not None]
    # The text makes an absent limit the largest finite number; ONNX's function body skips it.
    result = result.leave_open(
        "an infinity with no limit", np.isinf(result.value) & (len(limits) < 2)
    )
    return result.leave_open("a limit that is NaN", any(np.isnan(limit) for limit in limits))
