"""Lowering ONNX's elementwise ops, reductions, normalisations and matrix products."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ...core import dtype_name, dtype_of
from ...reference.machine import Tensor
from .lowering import Attrs, CoreOps, direct, lowers, only_if

_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin"),
    *("Sinh", "Softplus", "Sqrt", "Tan", "Tanh", "Add", "Sub", "Equal", "Greater", "Less"),
    "BitwiseAnd",
)
_RENAMED = {
    "IsNaN": "IsNan",
    "Not": "LogicalNot",
    "And": "LogicalAnd",
    "Or": "LogicalOr",
    "Xor": "LogicalXor",
    "Mul": "Multiply",
    "GreaterOrEqual": "GreaterEqual",
    "LessOrEqual": "LessEqual",
    "PRelu": "Prelu",
}
for _name, _kernel in ({name: name for name in _SAME_NAME} | _RENAMED).items():
    direct(_name, _kernel)


def _chain(kernel: str, ops: CoreOps, attrs: Attrs, *inputs: Tensor) -> Tensor:
    return reduce(partial(ops, kernel), inputs)


for _name, _kernel in {"Sum": "Add", "Max": "Maximum", "Min": "Minimum"}.items():
    lowers(_name)(partial(_chain, _kernel))


@lowers("Mean")
def _mean(ops: CoreOps, attrs: Attrs, *inputs: Tensor) -> Tensor:
    return ops.apply("RealDiv", _chain("Add", ops, attrs, *inputs), len(inputs))


@lowers("Div")
def _div(ops: CoreOps, attrs: Attrs, a: Tensor, b: Tensor) -> Tensor:
    if dtype_of(a).is_float:
        return ops("RealDiv", a, b)
    # ONNX rounds towards zero.
    floored, inexact = ops("FloorDiv", a, b), ops.apply("NotEqual", ops("Mod", a, b), 0)
    too_low = ops("LogicalAnd", inexact, ops.apply("Less", floored, 0))
    return ops("Add", floored, ops.cast(too_low, "int32"))


@lowers("Mod")
def _mod(ops: CoreOps, attrs: Attrs, a: Tensor, b: Tensor) -> Tensor:
    only_if(not attrs["fmod"] and not dtype_of(a).is_float)  # ONNX's remainder of floats is exact
    return ops("Mod", a, b)


@lowers("Pow")
def _pow(ops: CoreOps, attrs: Attrs, x: Tensor, y: Tensor) -> Tensor:
    only_if(dtype_of(x).is_float or not dtype_of(y).is_float)
    return ops("Pow", x, ops.cast(y, dtype_name(x)))


@lowers("Cast CastLike")
def _cast(ops: CoreOps, attrs: Attrs, x: Tensor, like: Tensor | None = None) -> Tensor:
    """Lower a Cast or a CastLike. `to` is the name of a dtype here."""
    to = attrs["to"]
    if to == "int64" or (to in ("int8", "uint8") and x.dtype == bool):
        to = "int32"
    only_if(to in ("float32", "int32", "bool"))
    return ops.cast(x, to)


@lowers("Clip")
def _clip(ops: CoreOps, attrs: Attrs, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    if low is not None and high is not None and ops.knows(low) and ops.knows(high):
        least, most = ops.scalar(low), ops.scalar(high)
        if least <= most:
            return ops("ClipByValue", x, clipValueMin=least, clipValueMax=most)
    for kernel, limit in (("Maximum", low), ("Minimum", high)):
        x = x if limit is None else ops(kernel, x, ops.view(limit))
    return x


@lowers("LeakyRelu")
def _leaky_relu(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("LeakyRelu", x, alpha=attrs["alpha"])


@lowers("Elu Selu")
def _elu(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    y = ops("Elu", x)
    if attrs["alpha"] != 1:
        y = ops("LeakyRelu", y, alpha=attrs["alpha"])
    return ops.apply("Multiply", y, attrs["gamma"]) if "gamma" in attrs else y


@lowers("HardSigmoid")
def _hard_sigmoid(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    line = ops.apply("Add", ops.apply("Multiply", x, attrs["alpha"]), attrs["beta"])
    return ops("ClipByValue", line, clipValueMin=0, clipValueMax=1)


@lowers("HardSwish")
def _hard_swish(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("Multiply", x, _hard_sigmoid(ops, {"alpha": 1 / 6, "beta": 0.5}, x))


@lowers("Mish")
def _mish(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("Multiply", x, ops("Tanh", ops("Softplus", x)))


@lowers("Softsign")
def _softsign(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("RealDiv", x, ops.apply("Add", ops("Abs", x), 1))


@lowers("Gelu")
def _gelu(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    if attrs["approximate"] == "tanh":
        cubic = ops.apply("Multiply", ops("Multiply", ops("Square", x), x), 0.044715)
        curve = ops("Tanh", ops.apply("Multiply", ops("Add", x, cubic), math.sqrt(2 / math.pi)))
    else:
        curve = ops("Erf", ops.apply("Multiply", x, math.sqrt(0.5)))
    return ops("Multiply", ops.apply("Multiply", x, 0.5), ops.apply("Add", curve, 1))


@lowers("DequantizeLinear")
def _dequantize(
    ops: CoreOps, attrs: Attrs, x: Tensor, scale: Tensor, zero: Tensor | None
) -> Tensor:
    only_if(not attrs["block_size"] and attrs["output_dtype"] in (0, 1))
    along = (-1, *[1] * (len(x.shape[attrs["axis"] :]) - 1)) if math.prod(scale.shape) != 1 else ()
    centred = x if zero is None else ops("Sub", x, ops.view(zero, *along))
    return ops("Multiply", ops.cast(centred, "float32"), ops.view(scale, *along))


# What is done to each element, the kernel that reduces, and what is done to the result.
_REDUCTIONS = {
    "ReduceSum": ("", "Sum", ""),
    "ReduceMean": ("", "Mean", ""),
    "ReduceMax": ("", "Max", ""),
    "ReduceMin": ("", "Min", ""),
    "ReduceProd": ("", "Prod", ""),
    "ReduceL1": ("Abs", "Sum", ""),
    "ReduceL2": ("Square", "Sum", "Sqrt"),
    "ReduceSumSquare": ("Square", "Sum", ""),
    "ReduceLogSum": ("", "Sum", "Log"),
}


def _reduce(name: str, ops: CoreOps, attrs: Attrs, x: Tensor, axes: Tensor | None) -> Tensor:
    before, kernel, after = _REDUCTIONS[name]
    only_if(kernel != "Mean" or dtype_of(x).is_float)
    # The extreme of no integers depends on their width.
    only_if(kernel not in ("Max", "Min") or dtype_name(x) != "int32" or all(x.shape))
    named = [] if axes is None else ops.vector(axes)
    x = ops(before, x) if before else x
    if x.shape and (named or not attrs["noop_with_empty_axes"]):
        named = sorted(axis % len(x.shape) for axis in named) or list(range(len(x.shape)))
        if x.dtype == bool:
            kernel = {"Max": "Any", "Min": "All"}[kernel]
        key = "reductionIndices" if kernel == "Max" else "axis"
        x = ops(kernel, x, **{key: named}, keepDims=bool(attrs["keepdims"]))
    return ops(after, x) if after else x


for _name in _REDUCTIONS:
    lowers(_name)(partial(_reduce, _name))


def _position(kernel: str, ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    axis = attrs["axis"] % len(x.shape)
    if attrs["select_last_index"]:
        from_end = ops(kernel, ops("Reverse", x, dims=[axis]), axis=axis)
        place = ops.apply("Sub", x.shape[axis] - 1, from_end)
    else:
        place = ops(kernel, x, axis=axis)
    return ops.view(place, *x.shape[:axis], *[1] * attrs["keepdims"], *x.shape[axis + 1 :])


for _name in ("ArgMax", "ArgMin"):
    lowers(_name)(partial(_position, _name))


@lowers("CumSum")
def _cumsum(ops: CoreOps, attrs: Attrs, x: Tensor, axis: Tensor) -> Tensor:
    return ops("Cumsum", x, axis=ops.scalar(axis) % len(x.shape), **attrs)


@lowers("TopK")
def _top_k(ops: CoreOps, attrs: Attrs, x: Tensor, k: Tensor) -> list[Tensor]:
    only_if(attrs["largest"])
    found = ops.all("TopK", ops.move_axis(x, attrs["axis"], -1), k=ops.scalar(k))
    return [ops.move_axis(part, -1, attrs["axis"]) for part in found]


@lowers("Softmax")
def _softmax(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops.move_axis(ops.softmax(ops.move_axis(x, attrs["axis"], -1)), -1, attrs["axis"])


@lowers("LogSoftmax")
def _log_softmax(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops.log_softmax(x, attrs["axis"])


def _normalised(
    ops: CoreOps, x: Tensor, rows: int, epsilon: float, *, centre: bool = True
) -> Tensor:
    """Return `x` as so many rows, each divided by its root mean square."""
    flat = ops.view(x, rows, -1)
    if centre:
        flat = ops("Sub", flat, ops("Mean", flat, axis=[1], keepDims=True))
    variance = ops("Mean", ops("Square", flat), axis=[1], keepDims=True)
    scaled = ops("RealDiv", flat, ops("Sqrt", ops.apply("Add", variance, epsilon)))
    return ops.view(scaled, *x.shape)


@lowers("LayerNormalization")
def _layer_norm(
    ops: CoreOps, attrs: Attrs, x: Tensor, scale: Tensor, bias: Tensor | None
) -> Tensor:
    only_if(attrs["outputs"] == 1)
    rows = math.prod(x.shape[: attrs["axis"]])
    y = ops("Multiply", _normalised(ops, x, rows, attrs["epsilon"]), scale)
    return y if bias is None else ops("Add", y, bias)


@lowers("RMSNormalization")
def _rms_norm(ops: CoreOps, attrs: Attrs, x: Tensor, scale: Tensor) -> Tensor:
    rows = math.prod(x.shape[: attrs["axis"]])
    return ops("Multiply", _normalised(ops, x, rows, attrs["epsilon"], centre=False), scale)


@lowers("InstanceNormalization GroupNormalization")
def _group_norm(ops: CoreOps, attrs: Attrs, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = _normalised(ops, x, x.shape[0] * attrs.get("num_groups", x.shape[1]), attrs["epsilon"])
    scale, bias = (ops.view(part, -1, *[1] * len(x.shape[2:])) for part in (scale, bias))
    return ops("Add", ops("Multiply", y, scale), bias)


@lowers("BatchNormalization")
def _batch_norm(ops: CoreOps, attrs: Attrs, x: Tensor, *statistics: Tensor) -> Tensor:
    only_if(not attrs["training_mode"])
    scale, offset, mean, variance = statistics
    image = ops.view(x, x.shape[0], scale.shape[0], 1, math.prod(x.shape[2:]))
    y = ops.batch_norm(
        ops.move_axis(image, 1, -1), mean, variance, offset, scale, epsilon=attrs["epsilon"]
    )
    return ops.view(ops.move_axis(y, -1, 1), *x.shape)


def _stacked(ops: CoreOps, x: Tensor, batch: Sequence[int]) -> Tensor:
    """Return an operand as a stack of matrices: one alone, or one for each index in `batch`."""
    if math.prod(x.shape[:-2]) != 1:
        x = ops.broadcast(x, (*batch, *x.shape[-2:]))
    return ops.view(x, math.prod(x.shape[:-2]), *x.shape[-2:])


@lowers("MatMul")
def _matmul(ops: CoreOps, attrs: Attrs, a: Tensor, b: Tensor) -> Tensor:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    a = a if rows else ops.view(a, 1, *a.shape)
    b = b if columns else ops.view(b, *b.shape, 1)
    product = ops("BatchMatMul", _stacked(ops, a, batch), _stacked(ops, b, batch))
    return ops.view(product, *batch, *rows, *columns)


@lowers("Gemm")
def _gemm(ops: CoreOps, attrs: Attrs, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    only_if(dtype_of(a).is_float or attrs["alpha"] == attrs["beta"] == 1)

    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else ops.apply("Multiply", x, factor)

    product = ops("BatchMatMul", a, b, transposeA=attrs["transA"], transposeB=attrs["transB"])
    product = scaled(product, attrs["alpha"])
    return product if c is None else ops("Add", product, scaled(c, attrs["beta"]))


@lowers("Einsum")
def _einsum(ops: CoreOps, attrs: Attrs, *inputs: Tensor) -> Tensor:
    equation = attrs["equation"].replace(" ", "")
    only_if("->" in equation and "." not in equation and len(inputs) <= 2)
    return ops("Einsum", *inputs, equation=equation)
