"""Casts, of a tensor's values or of its bits."""

import math
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ...core import DTYPES, Array, dtype_name, dtype_of
from ..bounds import Arithmetic, Bounded, choose
from ..drawing import Call, Draw, Tensor
from ..op import Kind, op, require
from ..ops import unary as core
from ..signature import Indices, Later
from ..tiling import elementwise
from .common import draw_narrow, outside_graphs, require_dtype
from .dtypes import (
    ALL_CODES,
    DATA_TYPES,
    EVERY,
    FLOAT8,
    MOVABLE,
    NARROW,
    NARROW_FLOATS,
    NUMBERS,
    POWERS_OF_TWO,
    DataType,
    NarrowLevels,
    draw_data_type,
    named_data_types,
)

RoundMode: TypeAlias = Later[Literal["up", "down", "nearest"]]


def to_narrow_float(x: Bounded, dtype: str, *, saturate: bool) -> Bounded:
    """Round to the nearest float of 8 bits or fewer. Any that the error can reach is right."""
    row = DTYPES[dtype]

    def nearest(value: Array) -> Array:
        exponent = np.frexp(np.maximum(np.abs(value), row.tiny))[1]
        step = np.ldexp(row.eps / 2, exponent)
        rounded = np.rint(value / step) * step
        # The floats of 4 and 6 bits have no other way to overflow.
        beyond = row.largest if saturate or dtype not in FLOAT8 else np.inf
        return np.where(np.abs(rounded) > row.largest, np.copysign(beyond, value), rounded)

    low, high = (nearest(x.value + side * x.errors) for side in (-1, 1))

    def is_reachable(got: Array) -> Array:
        have = got.astype(np.float64)
        overflows = np.isnan(have) & (np.isinf(low) | np.isinf(high)) & (dtype != "float8_e5m2")
        return np.asarray(((low <= have) & (have <= high)) | overflows)

    result = Bounded.exact(nearest(x.value).astype(row.numpy))
    result = result.accepting(lambda got: is_reachable(got[0])).unjudged(np.isinf(x.error))
    result = result.leave_open(
        "NaN in a dtype that has none", np.isnan(x.value) & (dtype not in FLOAT8)
    )
    # The specification said NaN up to opset 23, and the largest number since.
    is_changed = np.isinf(x.value) & (saturate and dtype.endswith("fnuz"))
    return result.leave_open(
        "an infinity that saturates to a float8 with no negative zero", is_changed
    )


def _to_power_of_two(x: Array, round_mode: str, *, saturate: bool) -> Bounded:
    row = DTYPES[POWERS_OF_TWO]
    fraction, exponent = np.frexp(x)
    raised = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    power = np.where(np.isfinite(x) & (x > 0), np.ldexp(0.5, exponent + raised), x)
    fits = np.clip(power, row.tiny, row.largest)
    result = Bounded.exact(np.where(saturate | (fits == power), fits, np.nan).astype(row.numpy))
    # The specification's table says that 0 stays 0, which the dtype doesn't have.
    is_open = (x < DTYPES["float32"].tiny) | ((x > row.largest) & (fits == power))
    return result.leave_open("a power of two for what is negative or out of range", is_open)


def _converted(fp: Arithmetic, x: Array, dtype: str, saturate: int, round_mode: str) -> Bounded:
    if dtype_name(x) in NARROW:  # which these hold exactly
        x = x.astype(np.int8 if dtype_of(x).is_integer else np.float32)
    if dtype_of(x).is_integer and DTYPES[dtype].is_integer:
        return Bounded.exact(x.astype(dtype))  # the specification discards the high bits
    if dtype in (*NARROW_FLOATS, POWERS_OF_TWO):
        wide = x.astype(np.float64)
        # A wider value may pass through float32, and be rounded twice.
        lost = np.nan_to_num(np.abs(wide.astype(np.float32) - wide), posinf=0)
        if dtype == POWERS_OF_TWO:
            result = _to_power_of_two(wide, round_mode, saturate=bool(saturate))
            return result.leave_open("rounding twice to a power of two", lost > 0)
        return to_narrow_float(Bounded(wide, "float64", lost), dtype, saturate=bool(saturate))
    result = core.converted(fp, x, dtype)
    if dtype in NARROW and dtype_of(x).is_float:  # ONNX's own tests wrap, and truncate
        whole = np.trunc(np.nan_to_num(x.astype(np.float64)).clip(-(2**31), 2**31)).astype(np.int64)
        result = Bounded(whole.astype(DTYPES[dtype].numpy), dtype, open=result.open)
        return result.leave_open("a fraction cast to 4 bits or fewer", whole != x)
    if not DTYPES[dtype].is_float or dtype == "float64":
        return result
    beyond = 2.0 ** math.ceil(math.log2(DTYPES[dtype].largest))
    # Out of range is infinity, which a bound around the true value wouldn't ask for.
    return choose(
        np.abs(result.value) >= beyond, Bounded.exact(x.astype(DTYPES[dtype].numpy)), result
    )


def _draw_rounding(draw: Draw, dtype: str) -> dict[str, int | str]:
    saturate = draw.pick(1, 1, 0) if dtype.startswith("float8") else 1
    mode = draw.pick("up", "down", "nearest") if dtype == POWERS_OF_TWO else "up"
    return {"saturate": saturate, "round_mode": mode}


def _draw_source(draw: Draw, *narrow: str) -> Tensor:
    return Tensor(draw_narrow(draw, *narrow) or draw.dtype, draw.shape())


def _cast_calls(draw: Draw) -> Call:
    inputs = {"input": _draw_source(draw, *NARROW)}
    if narrow := draw_narrow(draw, *NARROW):
        return Call(inputs, {"to": ALL_CODES[narrow], **_draw_rounding(draw, narrow)})
    return Call(inputs, {"to": draw_data_type(draw)})


_cast = partial(
    op, dtypes=(*EVERY, *NARROW), bound="exact, but for one rounding to a float", fills=3
)


@_cast(
    "onnx.Cast",
    _cast_calls,
    asked_dtypes=named_data_types,
    model_sized=1,
    tiling=elementwise,
    kind=Kind.CASTS | Kind.POLYNOMIAL,
)
def cast(
    fp: Arithmetic,
    input: Array,
    *,
    to: DataType | NarrowLevels | Literal[24],
    saturate: int = 1,
    round_mode: RoundMode = "up",
) -> Bounded:
    return _converted(fp, input, DATA_TYPES[to], saturate, round_mode)


def _cast_like_calls(draw: Draw) -> Call:
    dtype = draw_narrow(draw, *MOVABLE) or draw.pick_dtype(*EVERY)
    target = Tensor(dtype, draw.pick((), (1,), (2,)))
    inputs = {"input": _draw_source(draw, *MOVABLE), "target_type": target}
    return Call(inputs, _draw_rounding(draw, dtype))


@_cast(
    "onnx.CastLike",
    _cast_like_calls,
    dtypes=(*EVERY, *MOVABLE),
    asked_dtypes=lambda case: [dtype_name(case.inputs["target_type"])],
    traits=lambda case: [f"to-{dtype_name(case.inputs['target_type'])}"],
    kind=Kind.POLYNOMIAL,
)
def cast_like(
    fp: Arithmetic,
    input: Array,
    target_type: Indices,
    *,
    saturate: int = 1,
    round_mode: RoundMode = "up",
) -> Bounded:
    require_dtype("target_type", target_type, *EVERY, *MOVABLE)
    return _converted(fp, input, dtype_name(target_type), saturate, round_mode)


def _bit_cast_calls(draw: Draw) -> Call:
    width = DTYPES[draw.dtype].numpy.itemsize
    alike = (dtype for dtype in NUMBERS if DTYPES[dtype].numpy.itemsize == width)
    return Call({"input": draw.tensor(draw.shape())}, {"to": draw_data_type(draw, *alike)})


@outside_graphs(
    "onnx.BitCast",
    _bit_cast_calls,
    EVERY,
    asked_dtypes=named_data_types,
    differs="Not to bool, nor between the dtypes of 8 bits or fewer that NumPy lacks.",
)
def bit_cast(input: Array, *, to: Literal[1, 2, 3, 6, 7, 10, 4, 5, 11, 12, 13, 16]) -> Array:
    target = DTYPES[DATA_TYPES[to]].numpy
    require(target.itemsize == input.itemsize, "attrs.to: must be as wide as the input's dtype")
    return input.view(target)
