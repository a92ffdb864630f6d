"""ATen's convolutions and max pools, and their gradients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ...core import Array, Shape
from ..formulas.decisions import monotonic
from ..formulas.reductions import added_at, summed
from ..formulas.tracked import Tracked
from .indexing import places_in, scatter_add
from .layout import zeros_beside
from .reductions import place_of_largest
from .table import Form, Held, covers, unrounded


@dataclass(frozen=True)
class Windows:
    """Where each window lies along each spatial axis."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @classmethod
    def of(cls, rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> Self:
        """Read ATen's attributes. One number stands for all, and no stride means the kernel."""
        given = (kernel, stride or kernel, padding, dilation)
        return cls(*(np.broadcast_to(each, rank).tolist() for each in given))

    def places(self, axis: int, size: int, ceil_mode: bool = False) -> Array:
        """Return each window's places along an axis. Those in the padding are outside the axis."""
        k, step, pad, gap = (each[axis] for each in vars(self).values())
        count = (size + 2 * pad - gap * (k - 1) - 1 + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= size + pad
        return np.asarray(np.arange(count)[:, None] * step - pad + np.arange(k) * gap)

    def flat_places(self, sizes: Shape, ceil_mode: bool = False) -> Array:
        """Return the flat places of each window's elements. The padding is one past the last."""
        rank, flat, is_inside = len(sizes), np.array(0), np.array(True)
        for axis, size in enumerate(sizes):
            others = tuple(each for each in range(2 * rank) if each % rank != axis)
            own = np.expand_dims(self.places(axis, size, ceil_mode), others)
            flat, is_inside = flat * size + own, is_inside & (own >= 0) & (own < size)
        places = np.where(is_inside, flat, math.prod(sizes))
        return places.reshape(*places.shape[:rank], math.prod(self.kernel))

    def taps(self, counts: Shape) -> Iterator[tuple[Any, Any]]:
        """Yield each place in the kernel, with what it meets of the padded input."""
        for tap in np.ndindex(*self.kernel):
            parts = zip(tap, self.dilation, self.stride, counts, strict=True)
            yield (
                (..., *tap),
                (..., *(slice(at * gap, at * gap + n * by, by) for at, gap, by, n in parts)),
            )


def _grouped(x: Array, groups: int, axis: int = 1) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


@dataclass(frozen=True)
class _Convolution:
    """A convolution as three products: each of input, weight and output from the other two."""

    windows: Windows
    groups: int

    def _padded(self, x: Array) -> Array:
        widths = [(0, 0), (0, 0), *((pad, pad) for pad in self.windows.padding)]
        return _grouped(np.pad(x, widths), self.groups)

    def output(self, x: Array, weight: Array, counts: Shape) -> Array:
        padded, weight = self._padded(x), _grouped(weight, self.groups, 0)
        y = np.zeros((len(x), *weight.shape[:2], math.prod(counts)))
        for tap, met in self.windows.taps(counts):
            y += weight[tap] @ padded[met].reshape(*padded.shape[:3], y.shape[-1])
        return y.reshape(len(x), self.groups * weight.shape[1], *counts)

    def input(self, y: Array, weight: Array, sizes: Shape) -> Array:
        shape = (len(y), self.groups * weight.shape[1], *sizes)
        padded, weight = self._padded(np.zeros(shape)), _grouped(weight, self.groups, 0)
        rows = y.reshape(len(y), *weight.shape[:2], math.prod(y.shape[2:]))
        for tap, met in self.windows.taps(y.shape[2:]):
            padded[met] += (weight[tap].mT @ rows).reshape(padded[met].shape)
        inside = (slice(pad, pad + n) for pad, n in zip(self.windows.padding, sizes, strict=True))
        middle: Any = (..., *inside)
        return np.reshape(padded[middle], shape)

    def weight(self, x: Array, y: Array) -> Array:
        padded, area = self._padded(x), math.prod(y.shape[2:])
        rows = y.reshape(len(y), self.groups, y.shape[1] // self.groups, area)
        weight = np.zeros((*rows.shape[1:3], padded.shape[2], *self.windows.kernel))
        for tap, met in self.windows.taps(y.shape[2:]):
            weight[tap] = (rows @ padded[met].reshape(*padded.shape[:3], area).mT).sum(0)
        return weight.reshape(y.shape[1], *weight.shape[2:])

    def across(self, x: Any, weight: Any, sizes: Shape, *, towards_input: bool) -> Tracked:
        formula: Any = self.input if towards_input else self.output
        channels = len(weight) // self.groups if towards_input else weight.shape[1]
        terms = channels * math.prod(weight.shape[2:])
        return summed(lambda a, b: formula(a, b, sizes), x, weight, terms=terms, convolution=True)


@covers("convolution", Form.PRODUCT)
def convolution(x: Any, weight: Any, bias: Any, *attributes: Any, held: Held = unrounded) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = attributes
    rank = x.ndim - 2
    windows = Windows.of(rank, weight.shape[2:], stride, padding, dilation)
    sizes = tuple(len(windows.places(axis, size)) for axis, size in enumerate(x.shape[2:]))
    if transposed:
        parts = zip(
            x.shape[2:], *vars(windows).values(), np.broadcast_to(output_padding, rank), strict=True
        )
        sizes = tuple(
            int((n - 1) * step - 2 * pad + gap * (k - 1) + more + 1)
            for n, k, step, pad, gap, more in parts
        )
    y = _Convolution(windows, groups).across(x, weight, sizes, towards_input=transposed)
    return y if bias is None else held(y) + bias.reshape(-1, *[1] * rank)


@covers("convolution_backward", Form.PRODUCT)
def convolution_backward(gradient: Any, x: Any, weight: Any, *attributes: Any) -> Any:
    _, stride, padding, dilation, transposed, _, groups, _ = attributes
    windows = Windows.of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    layer, pair = _Convolution(windows, groups), (gradient, x) if transposed else (x, gradient)
    return (
        layer.across(gradient, weight, x.shape[2:], towards_input=not transposed),
        summed(layer.weight, *pair, terms=len(x) * math.prod(pair[1].shape[2:]), convolution=True),
        np.sum(gradient, (0, *range(2, x.ndim))),
    )


def _planes(x: Any, rank: int) -> Any:
    return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))


def _with_padding(x: Any, value: float) -> Any:
    """Return `x` with one more element on its last axis, which stands for all the padding."""
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)], constant_values=value)


def _max_pool(
    rank: int,
    x: Tracked,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Tracked, Tracked]:
    places = Windows.of(rank, kernel, stride, padding, dilation).flat_places(
        x.shape[-rank:], ceil_mode
    )
    # The padding repeats its window's first element, and so never wins.
    is_inside = places < math.prod(x.shape[-rank:])
    places = np.where(
        is_inside, places, np.where(is_inside, places, places.max()).min(-1)[..., None]
    )
    gathered = _planes(x, rank)[..., places]
    winner = place_of_largest(np.where(is_inside, gathered, -np.inf), -1, True)  # type: ignore[arg-type]
    chosen = np.take_along_axis(np.broadcast_to(places, gathered.shape), winner.value, -1)
    largest = monotonic(partial(np.max, axis=-1), gathered)
    return largest, places_in(chosen[..., 0], x, winner.error[..., 0] > 0)


def _max_pool_backward(rank: int, gradient: Any, x: Tracked, *attributes: Any) -> Any:
    empty = _planes(zeros_beside(x, x.shape), rank)
    return scatter_add(empty, -1, _planes(attributes[-1], rank), _planes(gradient, rank))


for _rank in (2, 3):
    covers(f"max_pool{_rank}d_with_indices", Form.EXACT)(partial(_max_pool, _rank))
    covers(f"max_pool{_rank}d_with_indices_backward", Form.SUMS)(partial(_max_pool_backward, _rank))


@covers("im2col", Form.EXACT)
def columns(x: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    places = Windows.of(2, kernel, stride, padding, dilation).flat_places(x.shape[-2:])
    return np.moveaxis(_with_padding(_planes(x, 2), 0)[..., places], -1, -3)


@covers("col2im", Form.SUMS)
def folded(x: Any, size: Shape, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    places = Windows.of(2, kernel, stride, padding, dilation).flat_places(tuple(size))
    places = places.reshape(-1, places.shape[-1]).T
    terms = x.reshape(-1, *places.shape)
    return added_at(zeros_beside(x, (len(terms), math.prod(size) + 1)), (..., places), terms)[
        :, :-1
    ]
