"""Windows that slide over any number of spatial axes: the geometry of convolution and pooling.

Images are channels-last, [batch, *spatial, channels]. Filters are [*taps, channels in a group,
output channels], with the outputs of each group next to each other.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from ...core import Array, Shape
from ..op import require, require_shape

# "same" puts an odd cell of padding after the input, and "same_lower" before it.
Padding: TypeAlias = Literal["same", "same_lower"] | tuple[int, int]

_MOST_PADDED = 2**28  # elements; a mistyped padding must not take all memory
_MOST_UNFOLDED = 2**21  # elements; past it, windows are unfolded a few taps at a time


@dataclass(frozen=True)
class Window:
    """One spatial axis. Output i reads the input at i·stride + tap·dilation − before."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int  # as asked for: a rounded-up last window reaches further
    outputs: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """The distance that the last window reaches past the end of the input."""
        return max((self.outputs - 1) * self.stride + self.span - self.before - self.size, 0)


Windows: TypeAlias = Sequence[Window]


def window(
    size: int,
    taps: int,
    stride: int = 1,
    dilation: int = 1,
    padding: Padding = (0, 0),
    rounding: str | None = None,
) -> Window:
    """Lay windows along one axis. `rounding` decides on a last one that sticks out."""
    require(taps >= 1, "inputs and attrs: a window must have at least one element")
    require(stride >= 1, "attrs.strides: must be positive")
    require(dilation >= 1, "attrs.dilations: must be positive")
    span = (taps - 1) * dilation + 1
    if isinstance(padding, str):
        outputs = -(-size // stride)
        total = max((outputs - 1) * stride + span - size, 0)
        before = total // 2 if padding == "same" else total - total // 2
        return Window(size, taps, stride, dilation, before, total - before, outputs)
    before, after = padding
    require(min(padding) >= 0, "attrs: padding must not be negative")
    room = before + size + after - span
    require(
        room >= -stride, f"inputs and attrs: a window of {span} is too long for an axis of {size}"
    )
    extra = {"ceil": stride - 1, "round": stride // 2}.get(rounding or "floor", 0)
    return Window(size, taps, stride, dilation, before, after, (room + extra) // stride + 1)


def output_sizes(windows: Windows) -> Shape:
    return tuple(axis.outputs for axis in windows)


def tap_counts(windows: Windows) -> Shape:
    return tuple(axis.taps for axis in windows)


def reads_padding(windows: Windows) -> bool:
    return any(axis.before or axis.overhang for axis in windows)


def _canvas(batch: int, channels: int, windows: Windows, fill: Any, dtype: Any) -> Array:
    shape = (batch, *(axis.before + axis.size + axis.overhang for axis in windows), channels)
    require(math.prod(shape) <= _MOST_PADDED, f"inputs and attrs: {list(shape)} is too large")
    return np.full(shape, fill, dtype)


def _interior(windows: Windows) -> tuple[slice, ...]:
    return (slice(None), *(slice(axis.before, axis.before + axis.size) for axis in windows))


def _unfold(padded: Array, windows: Windows) -> Array:
    batch, *steps, channel = padded.strides
    between = [step * axis.stride for step, axis in zip(steps, windows, strict=True)]
    within = [step * axis.dilation for step, axis in zip(steps, windows, strict=True)]
    shape = (len(padded), *output_sizes(windows), *tap_counts(windows), padded.shape[-1])
    strides = (batch, *between, *within, channel)
    if padded.size and padded.flags.c_contiguous and 0 not in shape:
        return np.ndarray(shape, padded.dtype, padded, 0, strides)  # several times quicker
    return as_strided(padded, shape, strides)


def _padded(x: Array, windows: Windows, fill: Any) -> Array:
    require(x.shape[1:-1] == tuple(axis.size for axis in windows), "inputs: don't fit the windows")
    require_shape((len(x), *output_sizes(windows), x.shape[-1]))
    if not reads_padding(windows):
        return x
    padded = _canvas(len(x), x.shape[-1], windows, fill, x.dtype)
    padded[_interior(windows)] = x
    return padded


def _cells(windows: Windows) -> Array:
    """Unfold each element's flat spatial index, with −1 in the padding."""
    sizes = [axis.size for axis in windows]
    return _unfold(_padded(np.arange(math.prod(sizes)).reshape(1, *sizes, 1), windows, -1), windows)


def _taps_in_a_row(view: Array) -> Array:
    """Turn [batch, *outputs, *taps, channels] into [batch, *outputs, taps, channels]."""
    middle = view.ndim // 2
    return view.reshape(*view.shape[:middle], math.prod(view.shape[middle:-1]), view.shape[-1])


def _runs(view: Array) -> Iterator[tuple[slice, tuple[Any, ...]]]:
    """Divide a view's taps into runs that are small enough to copy, or else single.

    Each comes as a range of taps in row-major order, and as an index into the view.
    """
    taps = view.shape[view.ndim // 2 : -1]
    each = math.prod(max(size, 1) for size in view.shape) // math.prod(taps)
    most, start = max(_MOST_UNFOLDED // each, 1), 0
    if most >= math.prod(taps):
        yield slice(0, math.prod(taps)), (...,)
        return
    cut = next(axis for axis in range(len(taps)) if math.prod(taps[axis + 1 :]) <= most)
    inner, whole = math.prod(taps[cut + 1 :]), [slice(None)] * (len(taps) - cut)
    for outer in np.ndindex(*taps[:cut]):
        for low in range(0, taps[cut], most // inner):
            high = min(low + most // inner, taps[cut])
            index = (..., *(slice(tap, tap + 1) for tap in outer), slice(low, high), *whole)
            yield slice(start, start := start + (high - low) * inner), index


@dataclass(frozen=True, eq=False)
class Piece:
    """What every window sees through a run of its taps."""

    taps: slice  # in row-major order
    seen: Array  # [batch, *outputs, taps, channels]
    cells: Array  # the flat spatial index that is read, −1 in the padding: [1, *outputs, taps, 1]


class Patches:
    """What each window sees, a piece at a time. `adjust` gives what a piece holds instead."""

    def __init__(
        self,
        x: Array,
        windows: Windows,
        fill: Any = 0,
        adjust: Callable[[Piece], Array] | None = None,
    ) -> None:
        self._views = _unfold(_padded(x, windows, fill), windows), _cells(windows)
        self._runs, self._adjust = list(_runs(self._views[0])), adjust
        self._only = [self._piece(*self._runs[0])] if len(self._runs) == 1 else None

    def _piece(self, taps: slice, index: tuple[Any, ...]) -> Piece:
        piece = Piece(taps, *(_taps_in_a_row(view[index]) for view in self._views))
        return replace(piece, seen=self._adjust(piece)) if self._adjust else piece

    def __iter__(self) -> Iterator[Piece]:
        return iter(self._only or (self._piece(*run) for run in self._runs))

    def over_taps(self, combine: np.ufunc, values: Callable[[Piece], Any]) -> Array:
        """Combine what `values` gives for each tap: [batch, *outputs, 1, channels]."""
        parts = (combine.reduce(values(piece), -2, keepdims=True) for piece in self)
        return np.asarray(reduce(combine, parts))


def reduce_windows(combine: np.ufunc, x: Array, windows: Windows, identity: Any = 0) -> Array:
    """Combine the elements of each window: [batch, *outputs, channels]."""
    x = _padded(x, windows, identity)
    if (view := _unfold(x, windows)).size <= _MOST_UNFOLDED:
        return np.asarray(combine.reduce(_taps_in_a_row(view), -2))
    for place, axis in enumerate(windows, 1):  # one axis at a time, which copies no window
        starts = (*[slice(None)] * place, slice(0, axis.outputs * axis.stride, axis.stride))
        spans = sliding_window_view(x, axis.span, place)[starts]
        x = combine.reduce(spans[..., :: axis.dilation], -1)
    return x


def overlap_add(parts: Array, cells: Array, windows: Windows) -> Array:
    """Add each part to the element that its tap reads. The layouts are those of a `Piece`."""
    batch, channels, sizes = len(parts), parts.shape[-1], [axis.size for axis in windows]
    count = math.prod(sizes) + 1  # the first collects what falls in the padding
    images = np.arange(batch).reshape(-1, *[1] * (parts.ndim - 1))
    targets = (images * count + cells + 1) * channels + np.arange(channels)
    sums = np.bincount(targets.ravel(), parts.ravel(), batch * count * channels).astype(np.float64)
    return sums.reshape(batch, count, channels)[:, 1:].reshape(batch, *sizes, channels)


def _by_group(array: Array, rows: int, taps: int, groups: int) -> Array:
    return array.reshape(rows, taps, groups, array.shape[-1] // groups)


def _contract(seen: Array, weights: Array, rows: int, groups: int) -> Array:
    """Multiply [rows, taps, channels] with [taps, channels in a group, outputs]."""
    taps, depth, outputs = weights.shape
    if groups == 1:
        # BLAS takes no view whose rows overlap, as those of one-dimensional windows do.
        matrix = np.ascontiguousarray(seen).reshape(rows, taps * depth)
        return np.asarray(matrix @ np.ascontiguousarray(weights).reshape(taps * depth, outputs))
    grouped = _by_group(seen, rows, taps, groups), _by_group(weights, taps, depth, groups)
    return np.asarray(np.einsum("rtgc,tcgm->rgm", *grouped, optimize=depth > 8))


def correlate(x: Array, weights: Array, windows: Windows, groups: int = 1) -> Array:
    """Return what machine learning calls convolution: [batch, *outputs, output channels]."""
    require_shape(shape := (len(x), *output_sizes(windows), weights.shape[-1]))
    view, rows = _unfold(_padded(x, windows, 0), windows), math.prod(shape[:-1])
    flat = weights.reshape(math.prod(tap_counts(windows)), *weights.shape[-2:])
    parts = (_contract(view[index], flat[taps], rows, groups) for taps, index in _runs(view))
    return np.asarray(reduce(operator.iadd, parts)).reshape(shape)


def correlate_transposed(dy: Array, weights: Array, windows: Windows, groups: int = 1) -> Array:
    """The gradient of `correlate` for its input. `windows` are those of the forward pass."""
    rows, taps, depth = math.prod(dy.shape[:-1]), math.prod(tap_counts(windows)), weights.shape[-2]
    require_shape((len(dy), *(axis.size for axis in windows), channels := groups * depth))
    grouped, filters = _by_group(weights, taps, depth, groups), dy.shape[-1] // groups
    if rows * taps * channels * max(filters, 1) <= _MOST_UNFOLDED:
        parts = np.einsum("rgm,tcgm->rtgc", _by_group(dy, rows, 1, groups)[:, 0], grouped)
        cells = _taps_in_a_row(_cells(windows))
        return overlap_add(parts.reshape(*dy.shape[:-1], taps, channels), cells, windows)
    total, dy = _canvas(len(dy), channels, windows, 0, np.float64), np.ascontiguousarray(dy)
    backwards = grouped.transpose(0, 3, 2, 1).reshape(taps, 1, filters, channels)
    view = _unfold(total, windows)
    for tap, matrix in zip(np.ndindex(*tap_counts(windows)), backwards, strict=True):
        reached = view[(..., *tap, slice(None))]  # through one tap, no two windows meet
        reached += _contract(dy, matrix, rows, groups).reshape(reached.shape)
    return total[_interior(windows)]


def correlate_for_filter(x: Array, dy: Array, windows: Windows, groups: int = 1) -> Array:
    """The gradient of `correlate` for its filter."""
    require_shape(shape := (*tap_counts(windows), x.shape[-1] // groups, dy.shape[-1]))
    view, rows = _unfold(_padded(x, windows, 0), windows), math.prod(dy.shape[:-1])
    shares, large = _by_group(dy, rows, 1, groups)[:, 0], view.size > _MOST_UNFOLDED
    seen = (
        _by_group(view[index], rows, run.stop - run.start, groups) for run, index in _runs(view)
    )
    sums = [np.einsum("rtgc,rgm->tcgm", piece, shares, optimize=large) for piece in seen]
    return np.concatenate(sums).reshape(shape)
