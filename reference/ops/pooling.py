"""Maximum and average pooling, in two and three dimensions."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from ...core import Array, Case
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import NUMERIC, op, require
from ..shared.window_bounds import (
    average_pool,
    max_pool,
    open_maxima,
    open_subnormal_ties,
    places_of_maxima,
    window_maxima,
)
from ..shared.windows import Windows
from .window_attributes import OWN_PADDING, Pad, Pad3D, Rounding, Sizes, open_if_cropped, windows_of
from .window_calls import EVERY_PAD, NUMBERS, draw_geometry, window_traits
from .window_shrinks import window_shrinks

AVERAGE_BOUND = "a sum of n quotients"


def pool_windows(
    x: Array, rank: int, size: Sizes, strides: Sizes, pad: Pad, rounding: str | None = None
) -> Windows:
    require(x.ndim == rank + 2, f"inputs: must have rank {rank + 2}, not {x.ndim}")
    require(x.shape[-1], "inputs: must have at least one channel")
    windows = windows_of(x.shape[1:-1], size, strides, pad, 1, rounding)
    narrow = all(max(axis.before, axis.after) < axis.taps for axis in windows)
    require(narrow, "attrs.pad: must be narrower than the window")
    return windows


def windows_in(x: Array, attrs: Mapping[str, Any]) -> Windows:
    settings = attrs["filterSize"], attrs["strides"], attrs["pad"], attrs.get("dimRoundingMode")
    return pool_windows(x, x.ndim - 2, *settings)


def pool_traits(case: Case) -> Iterator[str]:
    x = case.inputs["x" if "x" in case.inputs else "input"]
    return window_traits(windows_in(x, case.attrs), case.attrs["pad"])


def _pool_calls(rank: int) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        geometry = draw_geometry(draw, rank, EVERY_PAD if rank == 2 else NUMBERS, pooling=True)
        attrs = geometry.pick("filterSize", "strides", "pad", "dimRoundingMode")
        return Call({"x": draw.tensor(geometry.image)}, attrs)

    return strategy


_DETAILS: dict[str, Any] = {
    "fills": 2,
    "traits": pool_traits,
    "shrinks": window_shrinks,
    "differs": OWN_PADDING,
}


@op("MaxPool", _pool_calls(2), NUMERIC, model_sized=8, **_DETAILS)
def max_pool_2d(
    x: Array, *, filterSize: Sizes, strides: Sizes, pad: Pad, dimRoundingMode: Rounding = None
) -> Bounded:
    return max_pool(x, pool_windows(x, 2, filterSize, strides, pad, dimRoundingMode))


@op("AvgPool", _pool_calls(2), bound=AVERAGE_BOUND, summed=True, model_sized=8, **_DETAILS)
def average_pool_2d(
    fp: Arithmetic,
    x: Array,
    *,
    filterSize: Sizes,
    strides: Sizes,
    pad: Pad,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    return average_pool(fp, x, pool_windows(x, 2, filterSize, strides, pad, dimRoundingMode))


@op("MaxPool3D", _pool_calls(3), **_DETAILS)
def max_pool_3d(
    x: Array,
    *,
    filterSize: Sizes = 1,
    strides: Sizes,
    pad: Pad3D,
    dimRoundingMode: Rounding = None,
    dataFormat: Literal["NDHWC"] = "NDHWC",
) -> Bounded:
    windows = pool_windows(x, 3, filterSize, strides, pad, dimRoundingMode)
    return open_if_cropped(max_pool(x, windows), windows, pad)


@op("AvgPool3D", _pool_calls(3), bound=AVERAGE_BOUND, summed=True, **_DETAILS)
def average_pool_3d(
    fp: Arithmetic,
    x: Array,
    *,
    filterSize: Sizes,
    strides: Sizes,
    pad: Pad3D,
    dimRoundingMode: Rounding = None,
    dataFormat: Literal["NDHWC"] = "NDHWC",
) -> Bounded:
    windows = pool_windows(x, 3, filterSize, strides, pad, dimRoundingMode)
    return open_if_cropped(average_pool(fp, x, windows), windows, pad)


def _argmax_calls(draw: Draw) -> Call:
    geometry = draw_geometry(draw, 2, NUMBERS, rounding=False, pooling=True)
    attrs = geometry.pick("filterSize", "strides", "pad") | {"includeBatchInIndex": draw.flag()}
    return Call({"x": draw.tensor(geometry.image)}, attrs)


@op(
    "MaxPoolWithArgmax",
    _argmax_calls,
    NUMERIC,
    bound="exact; any index of the maximum",
    fills=2,
    traits=pool_traits,
    shrinks=window_shrinks,
    differs="Indices are int32, and a number as `pad` is TensorFlow.js's own.",
)
def max_pool_with_argmax(
    x: Array, *, filterSize: Sizes, strides: Sizes, pad: Pad3D, includeBatchInIndex: bool = False
) -> list[Bounded]:
    windows = pool_windows(x, 2, filterSize, strides, pad)
    maxima, starts = window_maxima(x, windows), np.arange(x.shape[-1])
    if includeBatchInIndex:
        starts = starts + np.arange(len(x)).reshape(-1, 1, 1, 1, 1) * math.prod(x.shape[1:])
    first, wins = places_of_maxima(x, maxima, windows, lambda cells: cells * x.shape[-1] + starts)
    places = Bounded.exact(first.astype(np.int32)).accepting(lambda got: wins(got[1]))
    outputs = Bounded.exact(maxima), places
    pooled, indices = (
        open_subnormal_ties(open_maxima(output, maxima, windows), x, maxima, windows)
        for output in outputs
    )
    # TensorFlow refuses an empty input.
    return [pooled.leave_open("the indices of no elements", not x.size, may_raise=True), indices]
