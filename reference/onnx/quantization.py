"""Converting between floats and quantised values, which stand for (q − zero point)·scale."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, Case, Shape, dtype_name
from ..bounds import Arithmetic, Bounded
from ..bounds.bounded import widen
from ..drawing import Call, Draw, Filler, Palette, Tensor, Values
from ..drawing.values import finite
from ..op import FLOAT, Kind, op, require
from ..ops.shaping import with_size
from ..signature import Axis, Indices
from ..tiling import Tiling
from .casts import to_narrow_float
from .common import axis_of, draw_narrow, in_dtype, require_dtype, require_like
from .dtypes import (
    ALL_CODES,
    BYTES,
    DATA_TYPES,
    FLOAT8,
    FLOATS,
    NARROW_FLOATS,
    NARROW_LEVELS,
    POWERS_OF_TWO,
    NarrowLevels,
    draw_data_type,
    named_data_types,
    without,
)
from .unary import one_tensor

ROUNDING_BOUND = "exact; where the quotient's error spans a half, either neighbour"
_SCALES = without(FLOATS, "float64")
_LEVELS = (*BYTES, "uint16", "int16")
_SHIFTED = "a zero point of floats that isn't zero"


def scales(typical: float = 1.0) -> Values:
    """Positive scales near `typical`, a power of two. Powers of two put values on exact halves."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        exponents = filler.rng.uniform(-4, 2, shape)
        whole = filler.palette in (Palette.INTEGERS, Palette.EDGES, Palette.TIES)
        return np.asarray(typical * np.exp2(np.round(exponents) if whole else exponents))

    return fill


def require_scale(name: str, scale: Array) -> None:
    require_dtype(name, scale, *_SCALES, POWERS_OF_TWO)
    usual = (scale > 0) & np.isfinite(scale)
    require(usual.all(), f"inputs.{name}: must be positive and finite")


def _level(quotient: Array, zero: Any, dtype: str) -> Array:
    ends = DTYPES[dtype]
    steps = np.where(np.isnan(quotient), 0, np.rint(quotient))
    return np.asarray(np.clip(steps + zero, ends.lowest, ends.largest))


def _reachable(got: Array, quotient: Bounded, zero: Any) -> Array:
    """Say where `got` is the quantised value of some quotient within the error."""
    low, high = (
        _level(quotient.value + side, zero, got.dtype.name)
        for side in (-quotient.errors, quotient.errors)
    )
    return np.asarray((low <= got) & (got <= high))


def quantised(quotient: Bounded, zero: Any, dtype: str) -> Bounded:
    """saturate(round(quotient) + zero)."""
    result = Bounded.exact(_level(widen(quotient.rounded()), zero, dtype).astype(dtype))
    result = result.accepting(lambda got: _reachable(got[0], quotient, zero))
    result = result.unjudged(np.isinf(quotient.error))
    return result.leave_open("quantising NaN", np.isnan(quotient.value))


def quantised_either_way(fp: Arithmetic, quotient: Bounded, zero: Any, dtype: str) -> Bounded:
    """Quantise to a byte, where the zero point may be added before the rounding or after it."""
    # That addition rounds too, and it moves a tie to the other neighbour.
    return quantised(quotient.widened(256 * fp.u), zero, dtype)


def _draw_granularity(draw: Draw) -> tuple[Shape, Shape, dict[str, int]]:
    """The shapes of a tensor and its scales, and the attributes that relate them."""
    shape = draw.shape(limit=4200)
    form = draw.pick("tensor", "tensor", "axis", "axis", "blocks") if shape and all(shape) else ""
    if form not in ("axis", "blocks"):
        return shape, (), {}
    axis = draw.axis(len(shape))
    if form == "axis":
        return shape, (shape[axis],), {"axis": axis}
    block = min(draw.pick(2, 2, 3, 16), shape[axis])
    blocks = with_size(shape, axis, -(-shape[axis] // block))
    return (
        (shape, blocks, {"axis": axis, "block_size": block}) if max(blocks) > 1 else (shape, (), {})
    )


def _spread(x: Array, scale: Array, zero: Array | None, axis: int, block: int) -> list[Array]:
    """The scale and the zero point of each element."""
    zero = np.zeros(scale.shape) if zero is None else zero
    one = scale.shape in ((), (1,)) and zero.shape in ((), (1,))
    require(one or zero.shape == scale.shape, "inputs: a zero point must have its scale's shape")
    is_power = dtype_name(scale) == POWERS_OF_TWO
    parts = [scale.astype(np.float32) if is_power else scale, zero.astype(np.float64)]
    if one:
        require(not block, "attrs.block_size: needs a scale for each block")
        return [part.reshape(()) for part in parts]
    size = x.shape[axis := axis_of(axis, x.ndim)]
    if not block:
        require(scale.shape == (size,), f"inputs: needs one scale, or {size} for the axis")
        return [part.reshape(size, *[1] * (x.ndim - 1 - axis)) for part in parts]
    fits = block > 0 and scale.shape == with_size(x.shape, axis, -(-size // block))
    require(fits, "attrs.block_size: needs a scale for each block")
    return [part.take(np.arange(size) // block, axis) for part in parts]


def _granularity_traits(case: Case) -> Iterator[str]:
    _, scale, *zero = case.inputs.values()
    if scale.size > 1:
        yield "blocked" if case.attrs["block_size"] else "per-axis"
    if "y_scale" in case.inputs and zero and zero[0].dtype == np.int8:
        yield "to-int8"


def _zero_points(dtype: str, shape: Shape) -> Tensor:
    """Return zero points. Those of floats are zero, since runtimes may ignore any other."""
    return Tensor(dtype, shape, np.zeros(shape) if dtype in NARROW_FLOATS else None)


def _quantize_calls(draw: Draw) -> Call:
    shape, each, attrs = _draw_granularity(draw)
    inputs = {"x": draw.tensor(shape), "y_scale": draw.tensor(each, scales())}
    if narrow := draw_narrow(draw, *NARROW_LEVELS):
        attrs |= {"saturate": draw.pick(1, 1, 0)} if narrow in FLOAT8 else {}
        zero = {"y_zero_point": _zero_points(narrow, each)} if draw.flag() else {}
        stated = 0 if zero and draw.one_in(8) else ALL_CODES[narrow]
        return Call(inputs | zero, attrs | {"output_dtype": stated})
    if draw.one_in(3):
        return Call(
            inputs,
            attrs | {"output_dtype": 0 if draw.one_in(4) else draw_data_type(draw, *_LEVELS)},
        )
    return Call(inputs | {"y_zero_point": Tensor(draw.pick_dtype(*BYTES, *_LEVELS), each)}, attrs)


def _tiling(case: Case) -> Tiling:
    x, scale, *_ = case.inputs.values()
    axes = {axis: dict.fromkeys(case.inputs, axis) for axis in range(x.ndim)}
    if case.attrs["block_size"]:
        del axes[case.attrs["axis"] % x.ndim]
        return Tiling(x.shape, axes)
    axes = {axis: {"x": axis} for axis in axes}
    if scale.size > 1:
        own = case.attrs["axis"] % x.ndim
        axes[own] = dict.fromkeys(case.inputs, 0) | {"x": own}
    return Tiling(x.shape, axes)


_conversion = partial(
    op, asked_dtypes=named_data_types, traits=_granularity_traits, model_sized=6, tiling=_tiling
)


@_conversion(
    "onnx.QuantizeLinear", _quantize_calls, _SCALES, bound=ROUNDING_BOUND, kind=Kind.QUANTIZES
)
def quantize(
    fp: Arithmetic,
    x: Array,
    y_scale: Indices,
    y_zero_point: Indices | None = None,
    *,
    axis: Axis = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 2, 3, 4, 5] | NarrowLevels = 0,
    precision: Literal[0] = 0,
    saturate: int = 1,
) -> Bounded:
    require_dtype("y_scale", y_scale, dtype_name(x), POWERS_OF_TWO)
    require_scale("y_scale", y_scale)
    dtype = DATA_TYPES.get(output_dtype, "uint8")
    if y_zero_point is not None:
        allowed = (dtype,) if output_dtype else (*_LEVELS, *NARROW_LEVELS)
        require_dtype("y_zero_point", y_zero_point, *allowed)
        dtype = dtype_name(y_zero_point)
    scale, zero = _spread(x, y_scale, y_zero_point, axis, block_size)
    quotient = fp.div(x, scale)
    exact = (np.frexp(scale)[0] == 0.5) & (scale >= fp.tiny)
    quotient = Bounded(quotient.value, fp.dtype, np.where(exact, 0, quotient.error))
    if dtype in NARROW_FLOATS:
        shifted = replace(quotient, value=np.asarray(quotient.value + zero))
        levels = to_narrow_float(shifted, dtype, saturate=bool(saturate))
        return levels.leave_open(_SHIFTED, zero != 0, may_raise=True)
    return quantised(quotient, zero, dtype)


def _dequantize_calls(draw: Draw) -> Call:
    shape, each, attrs = _draw_granularity(draw)
    dtype = draw.pick_dtype("float32", *_SCALES)
    inputs = {"x": draw.tensor(shape), "x_scale": Tensor(dtype, each, scales())}
    if draw.dtype in _LEVELS and not draw.one_in(4):
        inputs["x_zero_point"] = draw.tensor(each)
    elif draw.dtype in NARROW_LEVELS and draw.flag():
        inputs["x_zero_point"] = _zero_points(draw.dtype, each)
    stated = {"float32": 1, "float16": 10, "bfloat16": 16}[dtype]
    return Call(inputs, attrs | {"output_dtype": draw.pick(0, 0, stated)})


@_conversion(
    "onnx.DequantizeLinear",
    _dequantize_calls,
    (*BYTES, "int32", "uint16", "int16", *NARROW_LEVELS),
    bound="one product, folded with the zero point or not, and the rounding of an int32",
    kind=Kind.DEQUANTIZES,
)
def dequantize(
    fp: Arithmetic,
    x: Array,
    x_scale: Indices,
    x_zero_point: Array | None = None,
    *,
    axis: Axis = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1, 10, 16] = 0,
) -> Bounded:
    require_like(x, x_zero_point=x_zero_point)
    require_dtype("x_scale", x_scale, *_SCALES, *([POWERS_OF_TWO] if output_dtype else []))
    scale, zero = _spread(x, x_scale, x_zero_point, axis, block_size)
    require(x.dtype != np.int32 or not zero.any(), "inputs.x_zero_point: must be 0 for int32")
    fp = in_dtype(fp, DATA_TYPES.get(output_dtype, dtype_name(x_scale)))
    # With a constant zero point, a runtime may fold it into x·scale − zero·scale.
    levels, folding = x.astype(np.float64), 0.0
    if fp.tracks_error and zero.any():
        terms = np.where(zero != 0, (np.abs(levels) + np.abs(zero)) * np.abs(scale), 0)
        folding = fp.gamma(1) * np.where(np.isfinite(terms), terms, 0)
    result = fp.mul(fp.of(levels - zero), scale).widened(folding)
    return result.leave_open(_SHIFTED, dtype_name(x) in NARROW_FLOATS and zero != 0, may_raise=True)


@op(
    "onnx.DynamicQuantizeLinear",
    one_tensor("x", finite),
    FLOAT,
    bound="the scale inherits from (max − min)/255; the rest is exact for some scale within that",
    model_sized=4,
    kind=Kind.CALIBRATES,
)
def dynamic_quantize(fp: Arithmetic, x: Array) -> list[Bounded]:
    require(np.isfinite(x).all(), "inputs.x: must be finite")
    low, high = x.min(initial=0), x.max(initial=0)
    scale = fp.div(fp.sub(high, low), 255.0) if high > low else fp.of(1.0)
    # Dividing by the scale as it is stored decides the halves as ONNX's own tests do.
    nearest = widen(scale.rounded())
    stored = Bounded(nearest, fp.dtype, scale.error + np.abs(nearest - scale.value))
    offset, quotient = fp.div(-low, stored), fp.div(x, stored)
    zero = quantised(offset, 0, "uint8").accepting(lambda got: _reachable(got[2], offset, 0))
    y = quantised(quotient, zero.value, "uint8")
    outputs = [y.accepting(lambda got: _reachable(got[0], quotient, got[2])), scale, zero]
    return [
        part.leave_open("the range of no elements", not x.size, may_raise=True) for part in outputs
    ]
