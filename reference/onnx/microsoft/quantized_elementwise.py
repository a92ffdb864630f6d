"""Arithmetic, activations, selection and joining of quantised tensors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ....core import DTYPES, Array, Case, Shape, dtype_name
from ...bounds import Arithmetic, Bounded, choose, function
from ...drawing import Call, Draw, Tensor
from ...op import Kind, op, require, require_shape
from ...ops.binary import broadcast_shapes, require_alike
from ...ops.reduction import shape_and_axis, softmax_along
from ...registry import get_op
from ...shared.window_bounds import averaging_error
from ...signature import Axis, Indices
from ..common import axis_of, fixed, require_dtype, require_like
from ..dtypes import BYTES
from ..quantization import quantised, scales
from .levels import (
    BOUND,
    NEEDS_ZERO_POINTS,
    STEP,
    checked_range,
    dequantised,
    draw_range,
    requantised,
)


def _binary_calls(typical: float) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        inputs: dict[str, Tensor] = {}
        for name, shape in zip("AB", broadcast_shapes(draw), strict=True):
            inputs |= {name: draw.tensor(shape)} | draw_range(draw, name)
        return Call(inputs | draw_range(draw, "C", typical, optional=True))

    return strategy


def _broadcast_traits(case: Case) -> Iterator[str]:
    if len({x.shape for name, x in case.inputs.items() if "_" not in name}) > 1:
        yield "broadcast"


_quantized = partial(op, dtypes=BYTES, kind=Kind.REQUANTIZES)


@_quantized(
    "com.microsoft.QLinearAdd",
    _binary_calls(2 * STEP),
    bound="a sum of five quotients; where its error spans a half, either neighbour",
    differs=NEEDS_ZERO_POINTS,
    traits=_broadcast_traits,
    model_sized=6,
)
def add(
    fp: Arithmetic,
    A: Array,
    A_scale: Indices,
    A_zero_point: Array,
    B: Array,
    B_scale: Indices,
    B_zero_point: Array,
    C_scale: Indices,
    C_zero_point: Array | None = None,
) -> Bounded:
    require_alike(A, B)
    unit, offset = checked_range("C", A, C_scale, C_zero_point)
    value, magnitude = np.zeros(()), np.abs(offset.astype(np.float64))
    for name, x, *own in (("A", A, A_scale, A_zero_point), ("B", B, B_scale, B_zero_point)):
        scale, zero = (part.astype(np.float64) for part in checked_range(name, x, *own))
        value = value + (x - zero) * scale / unit
        magnitude = magnitude + (np.abs(x.astype(np.float64)) + np.abs(zero)) * scale / unit
    # Multiplied out, the schema's formula has a term for each operand and each zero point. A
    # kernel may add them in any order, and divide before the sum or after it.
    quotient = Bounded(np.asarray(value), fp.dtype, averaging_error(fp, 5, magnitude))
    return quantised(quotient, offset, dtype_name(A))


@_quantized(
    "com.microsoft.QLinearMul",
    _binary_calls(4 * STEP),
    bound=BOUND.format("one product"),
    differs=NEEDS_ZERO_POINTS,
    traits=_broadcast_traits,
    model_sized=4,
)
def multiply(
    fp: Arithmetic,
    A: Array,
    A_scale: Indices,
    A_zero_point: Array,
    B: Array,
    B_scale: Indices,
    B_zero_point: Array,
    C_scale: Indices,
    C_zero_point: Array | None = None,
) -> Bounded:
    require_alike(A, B)
    a = dequantised(fp, "A", A, A_scale, A_zero_point)
    b = dequantised(fp, "B", B, B_scale, B_zero_point)
    return requantised(fp, fp.mul(a, b), "C", A, C_scale, C_zero_point)


def _activation_inputs(draw: Draw, typical: float) -> dict[str, Tensor]:
    result = draw_range(draw, "Y", typical, optional=True)
    return {"X": draw.tensor(draw.shape())} | draw_range(draw, "X") | result


def _activation_traits(case: Case) -> Iterator[str]:
    if "Y_zero_point" not in case.inputs:
        yield "no-Y_zero_point"


@_quantized(
    "com.microsoft.QLinearSigmoid",
    lambda draw: Call(_activation_inputs(draw, 2.0**-6)),
    bound=BOUND.format("the sigmoid"),
    traits=_activation_traits,
    differs=NEEDS_ZERO_POINTS,
    model_sized=2,
)
def sigmoid(
    fp: Arithmetic,
    X: Array,
    X_scale: Indices,
    X_zero_point: Array,
    Y_scale: Indices,
    Y_zero_point: Array | None = None,
) -> Bounded:
    real = function(fp, "sigmoid", dequantised(fp, "X", X, X_scale, X_zero_point))
    return requantised(fp, real, "Y", X, Y_scale, Y_zero_point)


@_quantized(
    "com.microsoft.QLinearLeakyRelu",
    lambda draw: Call(
        _activation_inputs(draw, STEP), {"alpha": draw.pick(0.01, 0.1, 0.2, 0.5, 0, 2, -0.5)}
    ),
    bound=BOUND.format("one product"),
    traits=_activation_traits,
    differs=NEEDS_ZERO_POINTS,
    model_sized=2,
)
def leaky_relu(
    fp: Arithmetic,
    X: Array,
    X_scale: Indices,
    X_zero_point: Array,
    Y_scale: Indices,
    Y_zero_point: Array | None = None,
    *,
    alpha: float = 0.01,
) -> Bounded:
    require(math.isfinite(alpha), "attrs.alpha: must be finite")
    x = dequantised(fp, "X", X, X_scale, X_zero_point)
    return requantised(fp, choose(x.value < 0, fp.mul(alpha, x), x), "Y", X, Y_scale, Y_zero_point)


def _softmax_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=6000)
    inputs = {"X": draw.tensor(shape), "X_scale": Tensor("float32", (), scales(STEP))}
    inputs["x_zero_point"] = draw.tensor(())
    if draw.one_in(3):
        inputs |= draw_range(draw, "y", 2.0**-7)
    else:  # the ranges that ONNX Runtime's quantiser gives to probabilities
        inputs["y_scale"] = fixed(draw.pick(1 / 256, 1 / 255), "float32")
        inputs["y_zero_point"] = fixed(DTYPES[draw.dtype].lowest, draw.dtype)
    return Call(inputs, {"axis": -1 if draw.one_in(3) else axis, "opset": draw.pick(11, 13, 17)})


def _softmax_axes(x: Array, axis: int, opset: int) -> tuple[Shape, int]:
    """Return the shape that `x` is taken in, and its axis. Old opsets flatten from `axis` on."""
    axis = axis_of(axis, x.ndim)
    return x.shape if opset >= 13 else (*x.shape[:axis], math.prod(x.shape[axis:])), axis


def _softmax_traits(case: Case) -> Iterator[str]:
    shape, axis = _softmax_axes(case.inputs["X"], **case.attrs)
    steps = np.float32(1) / case.inputs["y_scale"].ravel()[0]
    found = {
        "outer-axis": axis < len(shape) - 1,
        "flattened": len(shape) < case.inputs["X"].ndim,
        "fractional-steps": steps % 1 != 0,
    }
    yield from (trait for trait, present in found.items() if present)


@_quantized(
    "com.microsoft.QLinearSoftmax",
    _softmax_calls,
    bound=BOUND.format("the softmax"),
    differs=NEEDS_ZERO_POINTS,
    traits=_softmax_traits,
    model_sized=4,
)
def softmax(
    fp: Arithmetic,
    X: Array,
    X_scale: Indices,
    x_zero_point: Array,
    y_scale: Indices,
    y_zero_point: Array,
    *,
    axis: Axis = -1,
    opset: int,
) -> Bounded:
    require(opset >= 1, "attrs.opset: must be positive")
    shape, axis = _softmax_axes(X, axis, opset)
    x = dequantised(fp, "X", X.reshape(shape), X_scale, x_zero_point)
    shares = softmax_along(fp, x.value, axis)
    # Logits that are each off by at most d change a share by at most a factor of exp(2d).
    drift = np.expm1(2 * x.errors.max(axis, keepdims=True, initial=0))
    real = shares.widened(drift * (shares.value + shares.error)).moved(lambda y: y.reshape(X.shape))
    return requantised(fp, real, "y", X, y_scale, y_zero_point)


def _draw_ranges(draw: Draw, *names: str) -> dict[str, Tensor]:
    """Draw a range for each name. Some share one, which lets a kernel copy the integers."""
    shared = {"scale": fixed(0.1, "float32"), "zero_point": fixed(draw.pick(0, 5), draw.dtype)}
    ranges: dict[str, Tensor] = {}
    for name in names:
        own = draw_range(draw, name)
        if draw.flag():
            kept = draw.pick(shared, shared, shared, ["scale"], ["zero_point"])
            own |= {f"{name}_{part}": shared[part] for part in kept}
        ranges |= own
    return ranges


def _where_calls(draw: Draw) -> Call:
    return Call({**get_op("onnx.Where").strategy(draw).inputs, **_draw_ranges(draw, *"xyz")})


@_quantized(
    "com.microsoft.QLinearWhere",
    _where_calls,
    bound=BOUND.format("choosing"),
    traits=_broadcast_traits,
    model_sized=1,
)
def where(
    fp: Arithmetic,
    condition: Indices,
    X: Array,
    x_scale: Indices,
    x_zero_point: Array,
    Y: Array,
    y_scale: Indices,
    y_zero_point: Array,
    z_scale: Indices,
    z_zero_point: Array,
) -> Bounded:
    require_dtype("condition", condition, "bool")
    require_alike(X, Y)
    require_shape(np.broadcast_shapes(condition.shape, X.shape, Y.shape))
    x = dequantised(fp, "x", X, x_scale, x_zero_point)
    y = dequantised(fp, "y", Y, y_scale, y_zero_point)
    return requantised(fp, choose(condition, x, y), "z", X, z_scale, z_zero_point)


def _concat_calls(draw: Draw) -> Call:
    call = get_op("onnx.Concat").strategy(draw)
    ranges = _draw_ranges(draw, "Y", *call.inputs)
    listed = []
    for name, part in call.inputs.items():
        listed += [part, ranges.pop(f"{name}_scale"), ranges.pop(f"{name}_zero_point")]
    return Call(ranges | {str(place): tensor for place, tensor in enumerate(listed)}, call.attrs)


def _without_a_part(case: Case) -> Iterator[Case]:
    listed = [x for name, x in case.inputs.items() if name.isdigit()]
    named = {name: x for name, x in case.inputs.items() if not name.isdigit()}
    for start in range(0, len(listed), 3) if len(listed) > 3 else ():
        kept = listed[:start] + listed[start + 3 :]
        yield replace(case, inputs=named | {str(place): x for place, x in enumerate(kept)})


@_quantized(
    "com.microsoft.QLinearConcat",
    _concat_calls,
    bound=BOUND.format("joining"),
    differs='The inputs "0", "1", … are each part, followed by its scale and its zero point.',
    fills=2,
    traits=lambda case: ["several-parts"] if "3" in case.inputs else [],
    shrinks=_without_a_part,
)
def concat(
    fp: Arithmetic, Y_scale: Indices, Y_zero_point: Array, *inputs: Array, axis: int
) -> Bounded:
    require(not len(inputs) % 3, "inputs: each part needs a scale and a zero point")
    require_like(Y_zero_point, **{str(at): inputs[at] for at in range(0, len(inputs), 3)})
    axis = axis_of(axis, inputs[0].ndim)
    fits = len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in inputs[::3]}) == 1
    require(fits, "inputs: the parts may differ only along the axis")
    require_shape([sum(x.size for x in inputs[::3])])
    parts = [dequantised(fp, str(at), *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    values, errors = [part.value for part in parts], [part.errors for part in parts]
    real = Bounded(np.concatenate(values, axis), fp.dtype, np.concatenate(errors, axis))
    return requantised(fp, real, "Y", Y_zero_point, Y_scale, Y_zero_point)
