"""Pooling by the maximum, the mean or a norm, over windows or over whole images."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ...core import Array, Case
from ..bounds import Arithmetic, Bounded, power, root
from ..drawing import Call, Draw, Theme
from ..op import op, require
from ..ops.normalization import either
from ..ops.pooling import AVERAGE_BOUND
from ..ops.reduction import averaged
from ..shared.window_bounds import (
    average_pool,
    open_maxima,
    places_of_maxima,
    window_counts,
    window_maxima,
)
from ..shared.windows import Windows, reduce_windows
from .common import OUTPUTS, Flag, draw_flag, outside_graphs, stepwise
from .dtypes import BYTES, FLOATS
from .window_calls import (
    AutoPad,
    Sizes,
    channels_first,
    channels_last,
    draw_geometry,
    window_attrs,
    window_shrinks,
    window_traits,
    windows_of,
)


def pool_calls(*, dilated: bool = True, **own: tuple[int, ...]) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        geometry = draw_geometry(draw, pooling=True)
        attrs = geometry.attrs | {name: draw.pick(*options) for name, options in own.items()}
        if not dilated:
            del attrs["dilations"]
        attrs["kernel_shape"] = list(geometry.taps)
        attrs["ceil_mode"] = draw_flag(draw) if attrs["auto_pad"] != "VALID" else 0
        return Call({"X": draw.tensor((geometry.batch, geometry.channels, *geometry.sizes))}, attrs)

    return strategy


def _pool_windows(x: Array, attrs: Mapping[str, Any]) -> Windows:
    # The specification's text doesn't round these up, and its shape inference does.
    settled = not (attrs["ceil_mode"] and attrs["auto_pad"] == "VALID")
    windows = windows_of(x.shape, attrs["kernel_shape"], attrs)
    exact = all((axis.size - axis.span) % axis.stride == 0 for axis in windows)
    require(settled or exact, "attrs.ceil_mode: is ambiguous with auto_pad VALID")
    return windows


def _finished(result: Bounded, windows: Windows, auto_pad: str) -> Bounded:
    """Leave a result open where SAME padding's formula goes below zero, as with a long stride."""
    negative = any((w.outputs - 1) * w.stride + w.span < w.size for w in windows)
    unsettled = negative and auto_pad.startswith("SAME")
    return channels_first(result).leave_open("negative SAME padding", unsettled, may_raise=True)


def pool_traits(case: Case) -> Iterator[str]:
    windows = _pool_windows(case.inputs["X"], case.attrs)
    yield from window_traits(windows)
    if any(max(axis.before, axis.after) >= axis.taps for axis in windows):
        yield "wide-pads"


def _argmax(x: Array, maxima: Array, windows: Windows, column_major: bool) -> Bounded:
    """The place in all of `x` of a winner of each window. The order applies to the spatial axes."""
    spatial, cells = x.shape[2:], math.prod(x.shape[2:])
    order = np.arange(cells).reshape(spatial, order="F").ravel() if column_major else None
    images = np.arange(math.prod(x.shape[:2])).reshape(len(x), *[1] * (x.ndim - 1), x.shape[1])

    def place_of(cell: Array) -> Array:
        return np.asarray(images * cells + (cell if order is None else order[cell]))

    first, wins = places_of_maxima(channels_last(x), maxima, windows, place_of)
    places = Bounded.exact(first.astype(np.int64))
    return places.accepting(lambda got: np.moveaxis(wins(channels_last(got[1])), -1, 1))


_pool = partial(
    op, traits=pool_traits, shrinks=window_shrinks, model_sized=12, tries_attributes_alone=True
)


@_pool(
    "onnx.MaxPool",
    pool_calls(outputs=(1, 1, 2), storage_order=(0, 0, 0, 1)),
    (*FLOATS, *BYTES),
    bound="exact; any index of the maximum",
    differs=OUTPUTS,
)
def max_pool(
    X: Array,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    pads: Sizes = None,
    storage_order: Flag = 0,
    strides: Sizes = None,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, ceil_mode=ceil_mode)
    windows = _pool_windows(X, attrs)
    maxima = window_maxima(channels_last(X), windows)
    results = [Bounded.exact(maxima)]
    if outputs == 2:
        results.append(_argmax(X, maxima, windows, bool(storage_order)))
    return [
        _finished(open_maxima(result, maxima, windows), windows, auto_pad) for result in results
    ]


@_pool(
    "onnx.AveragePool",
    pool_calls(count_include_pad=(0, 1)),
    FLOATS,
    bound=AVERAGE_BOUND,
    summed=True,
)
def mean_pool(
    fp: Arithmetic,
    X: Array,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, ceil_mode=ceil_mode)
    windows, padding = _pool_windows(X, attrs), bool(count_include_pad)
    reaching = [replace(axis, after=max(axis.after, axis.overhang)) for axis in windows]
    result = average_pool(fp, channels_last(X), reaching, count_padding=padding)
    if padding:
        # ONNX's node tests count what ceil_mode adds past the pads. Its text doesn't say to.
        beyond = window_counts(windows, count_padding=True) < math.prod(kernel_shape)
        result = result.leave_open("whether cells past the pads count", beyond)
    return _finished(result, windows, auto_pad)


def global_calls(draw: Draw) -> Call:
    batch, *rest = draw.shape(3, 5, empty=False)
    empty = draw.theme is Theme.EMPTY and draw.flag()
    return Call({"X": draw.tensor((0 if empty else batch, *rest))})


def _spatial_axes(x: Array) -> tuple[int, ...]:
    require(x.ndim >= 3 and all(x.shape[1:]), "inputs.X: must have channels and a spatial axis")
    return tuple(range(2, x.ndim))


@op("onnx.GlobalAveragePool", global_calls, FLOATS, bound=AVERAGE_BOUND, summed=True, model_sized=8)
def global_average_pool(fp: Arithmetic, X: Array) -> Bounded:
    return averaged(fp, X, _spatial_axes(X), True)


@op("onnx.GlobalMaxPool", global_calls, FLOATS, model_sized=6)
def global_max_pool(X: Array) -> Bounded:
    maxima = X.max(_spatial_axes(X), keepdims=True)
    return open_maxima(Bounded.exact(maxima), maxima, ())


_LP_BOUND = "inherited from (Σ|x|^p)^(1/p)"


def _lp_norm(
    fp: Arithmetic, x: Array, p: int, total: Callable[[Array], Any], terms: int
) -> Bounded:
    require(p >= 1, "attrs.p: must be positive")
    fp = stepwise(fp)
    sums = fp.sums(total, power(fp, np.abs(x), float(p)), terms=terms)
    norm = power(fp, sums, 1 / p)
    return either(norm, root(fp, "sqrt", sums)) if p == 2 else norm


@_pool("onnx.LpPool", pool_calls(p=(2, 2, 1, 3)), FLOATS, bound=_LP_BOUND, graph_dtypes=())
def lp_pool(
    fp: Arithmetic,
    X: Array,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Sizes = None,
    kernel_shape: list[int],
    p: int = 2,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, ceil_mode=ceil_mode)
    total = partial(reduce_windows, np.add, windows=(windows := _pool_windows(X, attrs)))
    norm = _lp_norm(fp, channels_last(X), p, total, math.prod(kernel_shape))
    return _finished(norm, windows, auto_pad)


@outside_graphs(
    "onnx.GlobalLpPool",
    lambda draw: Call(global_calls(draw).inputs, {"p": draw.pick(2, 2, 1, 3)}),
    FLOATS,
    bound=_LP_BOUND,
)
def global_lp_pool(fp: Arithmetic, X: Array, *, p: int = 2) -> Bounded:
    total = partial(np.sum, axis=_spatial_axes(X), keepdims=True)
    return _lp_norm(fp, X, p, total, math.prod(X.shape[2:]))
