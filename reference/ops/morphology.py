"""Greyscale dilation, the maximum of input plus filter over each window, and its gradients."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core import Array, Case
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import op, require
from ..shared.window_bounds import open_maxima
from ..shared.windows import Patches, Piece, Windows, tap_counts
from .pooling_gradients import ROUTED_BOUND, onto_input, require_gradient, routed
from .window_attributes import PadMode, Sizes, require_rank, windows_of
from .window_calls import MODES, draw_geometry, window_traits
from .window_shrinks import window_shrinks


def _calls(*, gradient: bool) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        geometry = draw_geometry(draw, 2, MODES, dilate="freely", pooling=True)
        shapes = {"x": geometry.image, "filter": (*tap_counts(geometry.windows), geometry.channels)}
        if gradient:
            shapes["dy"] = geometry.result(geometry.channels)
        inputs = {name: draw.tensor(shape) for name, shape in shapes.items()}
        return Call(inputs, geometry.pick("strides", "pad", "dilations"))

    return strategy


def _windows(x: Array, weights: Array, strides: Sizes, pad: PadMode, dilations: Sizes) -> Windows:
    require_rank(4, x=x)
    fits = weights.ndim == 3 and weights.shape[-1] == x.shape[-1] > 0 and weights.dtype == x.dtype
    require(fits, "inputs.filter: must be [height, width, channels of x], in x's dtype")
    return windows_of(x.shape[1:3], weights.shape[:2], strides, pad, dilations)


def _scores(x: Array, weights: Array, windows: Windows, most: float = np.inf) -> Patches:
    def score(piece: Piece) -> Array:
        sums = piece.seen + weights.reshape(-1, x.shape[-1])[piece.taps]
        return np.where(piece.cells >= 0, np.minimum(sums, most), -np.inf)

    return Patches(x.astype(np.float64), windows, adjust=score)


def _traits(case: Case) -> Iterator[str]:
    windows = _windows(case.inputs["x"], case.inputs["filter"], **case.attrs)
    return window_traits(windows, case.attrs["pad"])


_DETAILS: dict[str, Any] = {"fills": 2, "traits": _traits, "shrinks": window_shrinks}


@op("Dilation2D", _calls(gradient=False), bound="one rounding", **_DETAILS)
def dilation(
    fp: Arithmetic, x: Array, filter: Array, *, strides: Sizes, pad: PadMode, dilations: Sizes = 1
) -> Bounded:
    windows = _windows(x, filter, strides, pad, dilations)
    maxima = _scores(x, filter, windows).over_taps(np.maximum, lambda piece: piece.seen)[..., 0, :]
    # Rounding keeps order, so the maximum of rounded sums is the rounded maximum.
    return open_maxima(fp.result(maxima, 0.0), maxima, windows)


def _gradient(
    fp: Arithmetic,
    x: Array,
    weights: Array,
    dy: Array,
    windows: Windows,
    collect: Callable[[Array, Piece], Array],
    terms: int,
) -> Bounded:
    # Sums that round to the same number are tied, and so are infinities and all sums that overflow.
    def slack(best: Array) -> Array:
        rounding, overflow = (
            2 * fp.u * np.abs(best) + 2 * fp.underflow,
            np.maximum(best - fp.largest, 0),
        )
        return np.where(np.isfinite(best), rounding + overflow, 0.0)

    require_gradient(dy, x, windows)
    scores = _scores(x, weights, windows, 2 * fp.largest)
    return routed(fp, dy, scores, slack, windows, collect, terms)


@op("Dilation2DBackpropInput", _calls(gradient=True), bound=ROUTED_BOUND, summed=True, **_DETAILS)
def dilation_input_gradient(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    dy: Array,
    *,
    strides: Sizes,
    pad: PadMode,
    dilations: Sizes = 1,
) -> Bounded:
    windows = _windows(x, filter, strides, pad, dilations)
    return _gradient(fp, x, filter, dy, windows, onto_input(windows), math.prod(filter.shape[:2]))


@op("Dilation2DBackpropFilter", _calls(gradient=True), bound=ROUTED_BOUND, summed=True, **_DETAILS)
def dilation_filter_gradient(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    dy: Array,
    *,
    strides: Sizes,
    pad: PadMode,
    dilations: Sizes = 1,
) -> Bounded:
    windows = _windows(x, filter, strides, pad, dilations)

    def collect(parts: Array, piece: Piece) -> Array:
        sums = np.zeros(filter.shape)
        sums.reshape(-1, x.shape[-1])[piece.taps] = parts.sum((0, 1, 2))
        return sums

    return _gradient(fp, x, filter, dy, windows, collect, math.prod(dy.shape[:3]))
