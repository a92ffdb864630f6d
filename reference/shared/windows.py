"""Windows that slide over any number of spatial axes: the geometry of convolution and pooling.

Images are channels-last, [batch, *spatial, channels]. Filters are [*taps, channels in a group,
output channels], with the outputs of each group next to each other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.tensors import Array, Shape
from ..op import require, require_shape

# "same" puts an odd cell of padding after the input, and "same_lower" before it.
Padding: TypeAlias = Literal["same", "same_lower"] | tuple[int, int]

_MOST_PADDED = 2**28  # elements; a mistyped padding must not take all memory
_MOST_UNFOLDED = 2**21  # elements; past it, a correlation goes tap by tap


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
        """How far the last window reaches past the end of the input."""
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


def _patch_view(x: Array, windows: Windows, fill: Any) -> Array:
    require(x.shape[1:-1] == tuple(axis.size for axis in windows), "inputs: don't fit the windows")
    require_shape((len(x), *output_sizes(windows), x.shape[-1]))
    if not reads_padding(windows):
        return _unfold(x, windows)
    padded = _canvas(len(x), x.shape[-1], windows, fill, x.dtype)
    padded[_interior(windows)] = x
    return _unfold(padded, windows)


def patches(x: Array, windows: Windows, fill: Any = 0) -> Array:
    """What each window sees: [batch, *outputs, taps in row-major order, channels]."""
    shape = (len(x), *output_sizes(windows), math.prod(tap_counts(windows)), x.shape[-1])
    return _patch_view(x, windows, fill).reshape(shape)


def sources(windows: Windows) -> Array:
    """The flat spatial index that each tap reads, or −1 in the padding: [1, *outputs, taps, 1]."""
    sizes = [axis.size for axis in windows]
    return patches(np.arange(math.prod(sizes)).reshape(1, *sizes, 1), windows, -1)


def overlap_add(parts: Array, windows: Windows) -> Array:
    """The adjoint of `patches`: each part is added to the element that its tap reads."""
    batch, channels, sizes = len(parts), parts.shape[-1], [axis.size for axis in windows]
    cells = math.prod(sizes) + 1  # the first collects what falls in the padding
    images = np.arange(batch).reshape(-1, *[1] * (parts.ndim - 1))
    targets = (images * cells + sources(windows) + 1) * channels + np.arange(channels)
    weights = np.broadcast_to(parts, targets.shape).ravel()
    sums = np.bincount(targets.ravel(), weights, batch * cells * channels).astype(np.float64)
    return sums.reshape(batch, cells, channels)[:, 1:].reshape(batch, *sizes, channels)


def _by_group(array: Array, rows: int, taps: int, groups: int) -> Array:
    return array.reshape(rows, taps, groups, array.shape[-1] // groups)


def _contract(seen: Array, weights: Array, rows: int, groups: int) -> Array:
    """Multiply [rows, taps, channels] with [taps, channels in a group, outputs]."""
    taps, depth, outputs = weights.shape
    if groups == 1:
        return np.asarray(seen.reshape(rows, taps * depth) @ weights.reshape(taps * depth, outputs))
    grouped = _by_group(seen, rows, taps, groups), _by_group(weights, taps, depth, groups)
    return np.asarray(np.einsum("rtgc,tcgm->rgm", *grouped, optimize=depth > 8))


def correlate(x: Array, weights: Array, windows: Windows, groups: int = 1) -> Array:
    """What machine learning calls convolution: [batch, *outputs, output channels]."""
    view, taps = _patch_view(x, windows, 0), tap_counts(windows)
    require_shape(shape := (len(x), *output_sizes(windows), weights.shape[-1]))
    rows = math.prod(shape[:-1])
    if view.size <= _MOST_UNFOLDED:
        flat = weights.reshape(math.prod(taps), *weights.shape[-2:])
        return _contract(view, flat, rows, groups).reshape(shape)
    total = np.zeros(shape, np.result_type(x, weights))
    for tap in np.ndindex(*taps):
        seen = view[(..., *tap, slice(None))]
        total += _contract(seen, weights[tap][None], rows, groups).reshape(shape)
    return total


def correlate_transposed(dy: Array, weights: Array, windows: Windows, groups: int = 1) -> Array:
    """The gradient of `correlate` for its input. `windows` are those of the forward pass."""
    rows, taps, depth = math.prod(dy.shape[:-1]), math.prod(tap_counts(windows)), weights.shape[-2]
    require_shape((len(dy), *(axis.size for axis in windows), groups * depth))
    grouped = _by_group(dy, rows, 1, groups)[:, 0], _by_group(weights, taps, depth, groups)
    parts = np.einsum("rgm,tcgm->rtgc", *grouped, optimize=rows * weights.size > _MOST_UNFOLDED)
    return overlap_add(parts.reshape(*dy.shape[:-1], taps, groups * depth), windows)


def correlate_for_filter(x: Array, dy: Array, windows: Windows, groups: int = 1) -> Array:
    """The gradient of `correlate` for its filter."""
    rows, taps = math.prod(dy.shape[:-1]), tap_counts(windows)
    require_shape(shape := (*taps, x.shape[-1] // groups, dy.shape[-1]))
    seen = _by_group(patches(x, windows), rows, math.prod(taps), groups)
    sums = np.einsum("rtgc,rgm->tcgm", seen, _by_group(dy, rows, 1, groups)[:, 0])
    return np.asarray(sums).reshape(shape)
