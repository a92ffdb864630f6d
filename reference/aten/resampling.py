"""ATen's average pools, resizes and grid sampling: weighted sums of neighbours."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Shape
from ..bounds.arithmetic import finite_magnitude
from ..formulas.reductions import summed
from ..formulas.tracked import Tracked
from .indexing import plus
from .narrow import HalfTrace
from .table import Form, covers
from .windows import Windows

_COORDINATE_ROUNDINGS = 4  # of the scale, the product and two halves
_NEAREST, _BICUBIC = 1, 2  # a grid's interpolation; 0 is bilinear
_BORDER, _REFLECTION = 1, 2  # its padding; 0 is zeros


@dataclass(frozen=True)
class _Taps:
    """Along one axis, the places that each output reads, and their weights."""

    size: int
    places: Array  # one outside the axis reads zero
    weights: Any

    def _inside(self) -> Array:
        return np.where((self.places >= 0) & (self.places < self.size), self.places, self.size)

    def pull(self, x: Array) -> Array:
        """Apply it to the last axis."""
        padded = np.concatenate([x, np.zeros((*x.shape[:-1], 1))], -1)
        return np.asarray((padded[..., self._inside()] * self.weights).sum(-1))

    def push(self, y: Array) -> Array:
        """Apply its transpose to the last axis."""
        x = np.zeros((*y.shape[:-1], self.size + 1))
        places: Any = (..., self._inside())
        np.add.at(x, places, y[..., None] * self.weights)
        return x[..., :-1]


def _applied(taps: Sequence[_Taps], x: Array, *, backward: bool) -> Array:
    for axis, each in enumerate(taps, -len(taps)):
        x = np.moveaxis((each.push if backward else each.pull)(np.moveaxis(x, axis, -1)), -1, axis)
    return x


def _weighted(taps: Sequence[_Taps], x: Tracked, backward: bool = False) -> Tracked:
    counting = [_Taps(each.size, each.places, 1.0) for each in taps]
    terms = _applied(counting, np.ones(x.shape[-len(taps) :]), backward=backward).max(initial=0)
    formula = partial(_applied, taps, backward=backward)
    total = summed(formula, x, terms=int(terms) + 2 * len(taps))
    u = x.run.arithmetic(x.type_name).u  # the weights are rounded, even if the terms are whole
    sizes = finite_magnitude(x.value)
    rounding = (total.error == 0) * (terms + 2 * len(taps)) * u * formula(sizes)
    # A kernel may add first and weigh the sum, which can overflow where the result doesn't.
    overflows = _applied(counting, sizes, backward=backward) > DTYPES[x.type_name].largest
    return plus(total, np.where(overflows, np.inf, rounding))


def _pool_taps(
    sizes: Shape,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> list[_Taps]:
    windows, taps = Windows.of(len(sizes), kernel, stride, padding), []
    for axis, size in enumerate(sizes):
        places, pad = (
            windows.places(axis, size, ceil_mode),
            windows.padding[axis] * count_include_pad,
        )
        counts = ((places >= -pad) & (places < size + pad)).sum(1, keepdims=True)
        divisor = (abs(divisor_override) if axis == 0 else 1) if divisor_override else counts
        taps.append(_Taps(size, places, 1 / divisor))
    return taps


def _pooled(rank: int, x: Tracked, *attributes: Any, gradient: Tracked | None = None) -> Any:
    taps = _pool_taps(x.shape[-rank:], *attributes)
    result = _weighted(taps, x) if gradient is None else _weighted(taps, gradient, True)
    return -result if attributes[5:] and (attributes[5] or 0) < 0 else result


def _adaptive_taps(sizes: Shape, counts: Sequence[int]) -> list[_Taps]:
    taps = []
    for size, count in zip(sizes, counts, strict=True):
        starts, stops = (
            np.arange(count) * size // count,
            -(-np.arange(1, count + 1) * size // count),
        )
        places = starts[:, None] + np.arange((stops - starts).max(initial=0))
        inside = np.where(places < stops[:, None], places, size)
        taps.append(_Taps(size, inside, 1 / (stops - starts)[:, None]))
    return taps


def _adaptive(rank: int, x: Tracked, counts: Sequence[int]) -> Tracked:
    return _weighted(_adaptive_taps(x.shape[-rank:], counts), x)


def _adaptive_backward(rank: int, gradient: Tracked, x: Tracked) -> Tracked:
    return _weighted(_adaptive_taps(x.shape[-rank:], gradient.shape[-rank:]), gradient, True)


def _nearest_taps(sizes: Shape, counts: Sequence[int], *scales: float | None) -> list[_Taps]:
    """Return the places as PyTorch defines them, by a product in float32."""
    taps, single = [], np.float32
    for size, count, scale in zip(sizes, counts, (*scales, None, None, None), strict=False):
        step = single(1 / scale) if scale else single(size) / single(count)
        places = np.minimum(np.floor(np.arange(count, dtype=single) * step), size - 1)
        taps.append(_Taps(size, places.astype(int)[:, None], 1.0))
    return taps


def _nearest(x: Any, counts: Sequence[int], *scales: float | None) -> Any:
    for axis, each in enumerate(_nearest_taps(x.shape[2:], counts, *scales), 2):
        x = np.take(x, each.places[:, 0], axis)
    return x


def _nearest_backward(gradient: Tracked, counts: Any, shape: Shape, *scales: Any) -> Tracked:
    return _weighted(_nearest_taps(shape[2:], counts, *scales), gradient, True)


def _linear(
    x: Tracked, sizes: Shape, counts: Any, align_corners: bool, scales: Any, backward: bool
) -> Tracked:
    taps, around = [], []
    for size, count, scale in zip(sizes, counts, (*scales, None, None, None), strict=False):
        step = 1 / scale if scale and size != count else size / count
        at = np.arange(count) * (size - 1) / max(count - 1, 1)
        at = at if align_corners else np.maximum((np.arange(count) + 0.5) * step - 0.5, 0)
        below = np.minimum(np.floor(at), size - 1).astype(int)[:, None]
        share = np.minimum(at[:, None] - below, 1)
        weights = np.hstack([1 - share, share])
        taps.append(_Taps(size, np.minimum(below + np.arange(2), size - 1), weights))
        around.append(_Taps(size, below + np.arange(-1, 3), 1.0))
    # A rounded coordinate moves the weights, and at a whole number it brings in the next element.
    moved = _COORDINATE_ROUNDINGS * x.run.arithmetic(x.type_name).u * sum(sizes)
    neighbours = _applied(around, finite_magnitude(x.value), backward=backward)
    if isinstance(x.run, HalfTrace) and x.run.half:  # PyTorch stores the weights in 16 bits
        moved += len(sizes) * x.run.arithmetic(x.run.half).u
    return plus(_weighted(taps, x, backward), moved * neighbours)


def _resized(x: Tracked, counts: Any, align_corners: bool, *scales: Any) -> Tracked:
    return _linear(x, x.shape[2:], counts, align_corners, scales, False)


def _resized_backward(
    gradient: Tracked, counts: Any, shape: Shape, aligned: bool, *scales: Any
) -> Any:
    return _linear(gradient, shape[2:], counts, aligned, scales, True)


def _by_scales(resize: Callable[..., Any], x: Tracked, counts: Any, *options: Any) -> Any:
    """Call a resize that has either the output's sizes or its scales."""
    *flags, scales = options
    counts = counts or [math.floor(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
    return resize(x, counts, *flags, *(scales or ()))


for _rank, _linear_name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _sums = partial(covers, form=Form.SUMS)
    _sums(f"avg_pool{_rank}d")(partial(_pooled, _rank))
    _sums(f"avg_pool{_rank}d_backward")(
        lambda g, *rest, rank=_rank: _pooled(rank, *rest, gradient=g)
    )
    _sums(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d")(partial(_adaptive, _rank))
    _sums(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_backward, _rank))
    covers(f"upsample_nearest{_rank}d", Form.EXACT)(_nearest)
    covers(f"upsample_nearest{_rank}d.vec", Form.EXACT)(partial(_by_scales, _nearest))
    _sums(f"upsample_nearest{_rank}d_backward")(_nearest_backward)
    _sums(f"upsample_{_linear_name}{_rank}d")(_resized)
    _sums(f"upsample_{_linear_name}{_rank}d.vec")(partial(_by_scales, _resized))
    _sums(f"upsample_{_linear_name}{_rank}d_backward")(_resized_backward)


def _coordinates(grid: Any, size: int, padding: int, align_corners: bool) -> Any:
    at = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2
    if padding == _REFLECTION:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        folds = np.rint((at.value - low) / (2 * span or 1))  # it is continuous at a fold
        at = np.abs(at - low - folds * 2 * span) + low
    return np.clip(at, 0, size - 1) if padding in (_BORDER, _REFLECTION) else at


@covers("grid_sampler_2d", Form.SUMS)
def sampled(x: Any, grid: Any, interpolation: int, padding: int, align_corners: bool) -> Any:
    if interpolation == _BICUBIC:
        x.run.refuse("aten.grid_sampler_2d with bicubic interpolation")
    height, width = x.shape[2:]
    across = _coordinates(grid[..., 0], width, padding, align_corners)
    down = _coordinates(grid[..., 1], height, padding, align_corners)

    def pixel(row: Array, column: Array) -> Any:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        at = (np.where(inside, each, 0).astype(int) for each in (row, column))
        read = x[(np.arange(len(x))[:, None, None], slice(None), *at)]
        return np.where(inside[..., None], read, 0.0)

    if interpolation == _NEAREST:
        row, column = np.rint(down), np.rint(across)
        doubt = np.where(row.error + column.error, np.inf, 0)[..., None]
        return plus(pixel(row.value, column.value), doubt).transpose(0, 3, 1, 2)
    # Each pixel within reach has a tent for its weight, so a coordinate may round past a whole one.
    terms = []
    for i, j in product((-1, 0, 1), repeat=2):
        row, column = np.rint(down.value) + i, np.rint(across.value) + j
        tents = (np.maximum(1 - np.abs(d), 0) for d in (down - row, across - column))
        terms.append(pixel(row, column) * (next(tents) * next(tents))[..., None])
    return np.moveaxis(reduce(np.add, terms), -1, 1)
