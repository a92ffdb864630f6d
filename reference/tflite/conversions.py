"""LiteRT's casts, and its conversions between floats and quantised tensors."""

from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, dtype_name, dtype_of
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import Kind, require_covered
from ..ops.unary import converted
from ..signature import Later
from .declaring import QUANTIZED, builtin
from .layouts import LEVELS, RESULT, layouts
from .quantization import (
    EITHER_NEIGHBOUR,
    checked,
    dequantized,
    draw_range,
    quantized,
    scales_of,
)

_Cast = Literal["float32", "int32", "bool", "int64", "uint8", "int8", "float16", "int16"]
_CASTS = ("float32", "int32", "bool", "int64", "uint8", "int8", "float16", "int16")


@builtin(
    "CAST",
    lambda draw: Call({"x": draw.tensor(draw.shape())}, {"dtype": draw.pick_dtype(*_CASTS)}),
    _CASTS,
    bound="exact, but for one rounding to a float",
    fills=3,
    kind=Kind.CASTS | Kind.POLYNOMIAL,
)
def cast(fp: Arithmetic, x: Array, *, dtype: _Cast) -> Bounded:
    return converted(fp, x, dtype)


_AS_WIDE = {"float32": "int32", "int32": "float32", "int8": "uint8", "uint8": "int8"}


@builtin(
    "BITCAST",
    lambda draw: Call({"x": draw.tensor(draw.shape())}, {"dtype": _AS_WIDE[draw.dtype]}),
    tuple(_AS_WIDE),
    graph_dtypes=(),
)
def bitcast(x: Array, *, dtype: Literal["int32", "float32", "int8", "uint8"]) -> Bounded:
    require_covered(dtype == _AS_WIDE[dtype_name(x)], "attrs.dtype: must be another of x's width")
    result = Bounded.exact(x.view(dtype))
    return result.leave_open("the bits of NaN", x != x)


def _draw_channels(draw: Draw, port: str, dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Draw a tensor's quantisation, at times with a scale for each place along an axis."""
    attrs = draw_range(draw, f"{port}_", dtype)
    if dtype != "int8" or not shape or not all(shape) or not draw.one_in(3):
        return attrs
    axis = draw.integer(0, len(shape) - 1)
    scales = [attrs[f"{port}_scale"] * 2 ** (place % 3) for place in range(shape[axis])]
    return {f"{port}_scale": scales, "quantized_dimension": axis}


def _quantize_calls(draw: Draw) -> Call:
    shape, dtype = draw.shape(limit=4200), draw.pick_dtype(*LEVELS)
    if draw.dtype == "float32":
        attrs = _draw_channels(draw, RESULT, dtype, shape)
    else:
        attrs = draw_range(draw, "x_", draw.dtype)
        attrs |= draw_range(draw, "y_", dtype, attrs["x_scale"] * draw.pick(1, 0.5, 1.7, 3))
    return Call({"x": draw.tensor(shape)}, attrs | {"dtype": dtype})


@builtin(
    "QUANTIZE",
    _quantize_calls,
    QUANTIZED,
    bound="the nearest level, and either at a tie; from other levels, either neighbour",
)
def quantize(
    fp: Arithmetic,
    x: Array,
    *,
    dtype: Literal["int8", "uint8", "int16"],
    y_scale: float | list[float],
    y_zero_point: int = 0,
    x_scale: Later[float] = 0,
    x_zero_point: Later[int] = 0,
    quantized_dimension: Later[int] = 0,
) -> Bounded:
    stated = layouts()["tflite.QUANTIZE"].quantization_of
    attrs = {"x_scale": x_scale, "y_scale": y_scale, "quantized_dimension": quantized_dimension}
    attrs |= {"x_zero_point": x_zero_point, "y_zero_point": y_zero_point}
    is_float = dtype_of(x).is_float
    real = x if is_float else dequantized("x", x, stated("x", attrs))
    # A kernel may multiply by the scale's reciprocal, and add the zero point before it rounds.
    steps = 4 * fp.u * DTYPES[dtype].largest if is_float else EITHER_NEIGHBOUR
    return quantized(Bounded.exact(real), dtype, stated(RESULT, attrs), steps)


def _dequantize_calls(draw: Draw) -> Call:
    shape = draw.shape(limit=4200)
    attrs = _draw_channels(draw, "x", draw.dtype, shape) if draw.dtype in LEVELS else {}
    return Call({"x": draw.tensor(shape)}, attrs)


@builtin(
    "DEQUANTIZE",
    _dequantize_calls,
    ("int8", "float16", "uint8", "int16"),
    bound="one product, folded with the zero point or not",
)
def dequantize(
    fp: Arithmetic,
    x: Array,
    *,
    x_scale: Later[float | list[float]] = 0,
    x_zero_point: Later[int] = 0,
    quantized_dimension: Later[int] = 0,
) -> Bounded:
    if dtype_of(x).is_float:
        return Bounded.exact(x.astype(np.float32))
    attrs = {"x_scale": x_scale, "x_zero_point": x_zero_point}
    attrs["quantized_dimension"] = quantized_dimension
    stated = checked("x", x, layouts()["tflite.DEQUANTIZE"].quantization_of("x", attrs))
    levels, scale = x.astype(np.float64), scales_of(stated, x.ndim)
    folding = fp.gamma(1) * (np.abs(levels) + abs(x_zero_point)) * scale if x_zero_point else 0.0
    return fp.mul(fp.of(levels - x_zero_point), scale).widened(folding)
