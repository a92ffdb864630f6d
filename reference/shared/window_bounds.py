"""Convolution and pooling with their bounds, in the layouts of `windows`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, dtype_of
from ..bounds import Arithmetic, Bounded, Operand
from ..op import may_be_flushed
from .windows import (
    Patches,
    Piece,
    Windows,
    correlate,
    correlate_for_filter,
    correlate_transposed,
    reads_padding,
    reduce_windows,
    tap_counts,
)

PADDING_TIMES_INFINITY = "padding times a number that isn't finite"
ONLY_PADDING = "a window that holds only padding"


def _winograd_error(
    fp: Arithmetic, windows: Windows, terms: int, magnitude: Callable[[], Array]
) -> Any:
    """Return a fast convolution's extra error. `magnitude` gives Σ|w|·max|x| over the channels."""
    axes = sum(axis.taps > 1 for axis in windows)
    if not (fp.numerics.fast_convolution and axes):
        return 0.0
    return fp.fast_convolution_error(axes, terms, magnitude())


def _peaks(x: Array, windows: Windows) -> Array:
    """max|x| of each whole image and channel, since tiles may start anywhere."""
    spatial = tuple(range(1, len(windows) + 1))
    return np.asarray(np.abs(x).max(spatial, keepdims=True, initial=0), np.float64)


def _mixed(peaks: Array, weights: Array, groups: int, *, transposed: bool = False) -> Array:
    """Σ|w|·max|x| for each image and result channel."""
    *taps, depth, outputs = weights.shape
    norms = np.abs(weights.astype(np.float64)).sum(tuple(range(len(taps))))
    by_group = peaks.reshape(len(peaks), groups, peaks.shape[-1] // groups)
    equation = "ngm,cgm->ngc" if transposed else "ngc,cgm->ngm"
    mixed = np.einsum(equation, by_group, norms.reshape(depth, groups, outputs // groups))
    return np.asarray(mixed).reshape(*peaks.shape[:-1], groups * depth if transposed else outputs)


def convolution(
    fp: Arithmetic,
    x: Array,
    weights: Array,
    windows: Windows,
    groups: int = 1,
    bias: Operand | None = None,
) -> Bounded:
    terms = math.prod(weights.shape[:-1])
    formula = partial(correlate, windows=windows, groups=groups)
    result = fp.sums(formula, x, weights, terms=terms, bias=bias, convolution=True)
    result = result.widened(
        _winograd_error(fp, windows, terms, lambda: _mixed(_peaks(x, windows), weights, groups))
    )
    if reads_padding(windows) and not np.isfinite(weights).all():
        # A kernel may multiply by the padding's zeros or skip them.
        special = (~np.isfinite(weights).all(-2, keepdims=True)).astype(float)
        inside = correlate(np.ones((1, *x.shape[1:-1], 1)), special, windows)
        every = special.sum(tuple(range(special.ndim - 1)))
        return result.leave_open(PADDING_TIMES_INFINITY, inside < every)
    return result


def transposed_convolution(
    fp: Arithmetic,
    dy: Array,
    weights: Array,
    windows: Windows,
    groups: int = 1,
    bias: Operand | None = None,
) -> Bounded:
    """Return the gradient for the input of the convolution that has these `windows`."""
    terms = math.prod(tap_counts(windows)) * (weights.shape[-1] // groups)
    formula = partial(correlate_transposed, windows=windows, groups=groups)
    result = fp.sums(formula, dy, weights, terms=terms, bias=bias, convolution=True)

    def magnitude() -> Array:
        return _mixed(_peaks(dy, windows), weights, groups, transposed=True)

    result = result.widened(_winograd_error(fp, windows, terms, magnitude))
    if np.isfinite(weights).all():
        return result
    # A kernel may spread dy out with zeros and convolve that.
    special = ~np.isfinite(weights)
    present = correlate_transposed(np.ones(dy.shape), special.astype(float), windows, groups)
    every = _mixed(np.ones_like(_peaks(dy, windows)), special, groups, transposed=True)
    return result.leave_open(PADDING_TIMES_INFINITY, present < every)


def filter_gradient(
    fp: Arithmetic, x: Array, dy: Array, windows: Windows, groups: int = 1
) -> Bounded:
    terms = math.prod(dy.shape[:-1])
    formula = partial(correlate_for_filter, windows=windows, groups=groups)
    result = fp.sums(formula, x, dy, terms=terms, convolution=True)

    def magnitude() -> Array:
        peaks = _peaks(x, windows).reshape(len(x), groups, x.shape[-1] // groups)
        norms = np.abs(dy.astype(np.float64)).sum(tuple(range(1, dy.ndim - 1)))
        by_group = norms.reshape(len(x), groups, dy.shape[-1] // groups)
        return np.asarray(np.einsum("ngc,ngm->cgm", peaks, by_group)).reshape(-1, dy.shape[-1])

    result = result.widened(_winograd_error(fp, windows, terms, magnitude))
    if np.isfinite(x).all() and np.isfinite(dy).all():
        return result
    # A kernel may pad x or spread dy out with zeros, so that every pair of elements meets.
    odd_x, odd_dy = (~np.isfinite(x)).astype(float), (~np.isfinite(dy)).astype(float)
    met = correlate_for_filter(np.ones(x.shape), odd_dy, windows, groups)
    result = result.leave_open(PADDING_TIMES_INFINITY, met < odd_dy.sum(tuple(range(dy.ndim - 1))))
    met = correlate_for_filter(odd_x, np.ones(dy.shape), windows, groups)
    by_group = odd_x.sum(tuple(range(x.ndim - 1))).reshape(groups, -1).T
    return result.leave_open(
        PADDING_TIMES_INFINITY, met < by_group.repeat(dy.shape[-1] // groups, 1)
    )


def lowest(x: Array) -> Any:
    """The padding of a maximum."""
    return -np.inf if dtype_of(x).is_float else dtype_of(x).lowest


def only_padding(windows: Windows) -> Array:
    return np.asarray(window_counts(windows) == 0)


def open_maxima(result: Bounded, maxima: Array, windows: Windows) -> Bounded:
    """Return `result`, left open where runtimes differ on purpose over a window's maximum."""
    if reads_padding(windows):
        result = result.leave_open(ONLY_PADDING, only_padding(windows), may_raise=True)
    result = result.leave_open("the order of NaN", maxima != maxima)
    # TensorFlow starts from the lowest finite number, TensorFlow.js from −∞.
    return result.leave_open("a window of nothing but −∞", maxima == -np.inf)


def open_subnormal_ties(result: Bounded, x: Array, maxima: Array, windows: Windows) -> Bounded:
    """Leave open a maximum among subnormals, which a processor may compare as zeros."""
    if not dtype_of(x).is_float or not (subnormal := may_be_flushed(x)).any():
        return result
    tied = reduce_windows(np.logical_or, subnormal, windows) & (np.abs(maxima) < dtype_of(x).tiny)
    return result.leave_open("the order of subnormals", tied)


def window_maxima(x: Array, windows: Windows) -> Array:
    return reduce_windows(np.maximum, x, windows, lowest(x))


def max_pool(x: Array, windows: Windows) -> Bounded:
    maxima = window_maxima(x, windows)
    result = open_maxima(Bounded.exact(maxima), maxima, windows)
    return open_subnormal_ties(result, x, maxima, windows)


def places_of_maxima(
    x: Array, maxima: Array, windows: Windows, place_of: Callable[[Array], Array]
) -> tuple[Array, Callable[[Array], Array]]:
    """Return the place of each window's first maximum, and a test of whether a place holds one.

    `place_of` numbers the `cells` of a piece as the op does.
    """
    patches, beyond = Patches(x, windows), math.prod(x.shape[1:-1])

    def wins(piece: Piece) -> Array:
        return np.asarray((piece.seen == maxima[..., None, :]) & (piece.cells >= 0))

    def holds_one(places: Array) -> Array:
        def is_named(piece: Piece) -> Array:
            return np.asarray(wins(piece) & (place_of(piece.cells) == places[..., None, :]))

        return patches.over_taps(np.logical_or, is_named)[..., 0, :]

    first = patches.over_taps(np.minimum, lambda piece: np.where(wins(piece), piece.cells, beyond))
    first = np.where(first < beyond, first, next(iter(patches)).cells[..., :1, :])
    return place_of(first)[..., 0, :], holds_one


def window_counts(windows: Windows, *, count_padding: bool = False) -> Array:
    """Return the number of elements that each window averages: [1, *outputs, 1]."""
    counts = np.ones(1)
    for axis in windows:
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        ends = (-axis.before, axis.size + axis.after) if count_padding else (0, axis.size)
        taps_short_of_ends = -((starts - np.array(ends)[:, None]) // axis.dilation)
        low, high = np.minimum(np.maximum(taps_short_of_ends, 0), axis.taps)
        counts = counts[..., None] * (high - low)
    return counts[..., None]


def averaging_error(fp: Arithmetic, terms: int, magnitude: Array) -> Array:
    """The error in a sum of quotients of that total size, divided before the sum or after it."""
    division = fp.division_error + fp.u  # or a rounded reciprocal
    relative = (1 + fp.gamma(terms)) * (1 + division) - 1
    return np.asarray(relative * magnitude + 2 * terms * fp.sum_underflow + fp.underflow)


def average_pool(
    fp: Arithmetic, x: Array, windows: Windows, *, count_padding: bool = False
) -> Bounded:
    x = x.astype(np.float64)
    magnitude = reduce_windows(np.add, np.where(np.isfinite(x), np.abs(x), 0.0), windows)
    counts, terms = window_counts(windows, count_padding=count_padding), tap_counts(windows)
    error = averaging_error(fp, math.prod(terms), magnitude / np.maximum(counts, 1))
    result = Bounded(reduce_windows(np.add, x, windows) / counts, fp.dtype, error)
    overflows = magnitude * (1 + fp.gamma(math.prod(terms))) > fp.accumulator.largest
    return result.unjudged(overflows).leave_open(ONLY_PADDING, counts == 0, may_raise=True)
