"""Reading a tensor between its elements, at coordinates that a backend has rounded."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ...core import Array
from ..bounds import ULP, Arithmetic, Bounded


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The place in the input of each output position along one axis: `at` ± `slack`."""

    at: Array
    slack: Array


def coordinate_error(fp: Arithmetic) -> float:
    """The relative error of scale·position + offset: a division, a product and a sum.

    Coordinates are float32 whatever the tensor's dtype.
    """
    return (
        fp.numerics.functions["div"].ulps + (1 if fp.numerics.rounding == "nearest" else 2)
    ) * ULP


def scaled(fp: Arithmetic, positions: Array, scale: float, offset: float = 0.0) -> Coordinates:
    """scale·positions + offset. A power of two scales exactly, as a product or as a quotient."""
    at = scale * positions + offset
    exact = scale == 0 or math.frexp(scale)[0] == 0.5
    exact = exact and bool((at.astype(np.float32) == at).all())
    size = np.abs(scale * positions) + abs(offset)
    return Coordinates(at, size * (0.0 if exact else coordinate_error(fp)))


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along `axis`."""
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def taps(coordinates: Coordinates, size: int) -> tuple[Array, Array, Array]:
    """The elements before and after each coordinate, and the weight of the latter."""
    at = np.clip(coordinates.at, 0, size - 1)
    before = np.floor(at).astype(np.intp)
    return before, np.minimum(before + 1, size - 1), at - before


def reachable(coordinates: Coordinates, size: int) -> list[Array]:
    """Every element that interpolation may read, if only with a weight of zero."""
    at, slack = np.clip(coordinates.at, 0, size - 1), coordinates.slack + 2.0**-30
    first, last = np.floor(at - slack), np.floor(at + slack) + 1
    steps = range(int((last - first).max(initial=1)) + 1)
    return [np.clip(np.minimum(first + step, last), 0, size - 1).astype(np.intp) for step in steps]


def linear(fp: Arithmetic, x: Array, axes: Mapping[int, Coordinates]) -> Bounded:
    """Return `x` interpolated along each of `axes`. Beyond its ends, the end elements repeat."""

    def interpolate(values: Array) -> Array:
        for axis, coordinates in axes.items():
            before, after, weight = taps(coordinates, x.shape[axis])
            weight = along(weight, axis, x.ndim)
            near = values.take(before, axis)
            mixed = (1 - weight) * near + weight * values.take(after, axis)
            values = np.where(weight == 0, near, mixed)
        return values

    low = high = x
    slack: Any = 0.0
    for axis, coordinates in axes.items():
        nearby = reachable(coordinates, x.shape[axis])
        low = reduce(np.minimum, (low.take(index, axis) for index in nearby))
        high = reduce(np.maximum, (high.take(index, axis) for index in nearby))
        slack = slack + along(coordinates.slack, axis, x.ndim)
    result = between_corners(fp, interpolate(x.astype(np.float64)), low, high, slack, len(axes))
    if not result.open:
        return result
    return keep_nan(result, interpolate(np.isnan(x).astype(np.float64)) > 2 * slack + fp.u)


def between_corners(
    fp: Arithmetic, value: Array, low: Array, high: Array, slack: Any, axes: int
) -> Bounded:
    """Bound an interpolation among elements from `low` to `high`, the largest of size M.

    A coordinate that is off by d moves the result by at most d·(high − low). Along each axis,
    a + (b − a)·t rounds two numbers of size 2M and one of size M, and t is rounded too; a
    weighted sum loses less. One more rounding converts an integer.
    """
    low, high = low.astype(np.float64), high.astype(np.float64)
    size = np.maximum(high, -low)
    finite = np.isfinite(size)
    error = slack * (high - low) + (7 * axes + 1) * (fp.u * size + fp.underflow)
    result = Bounded(value, fp.dtype, np.where(finite, error, 0.0))
    result = result.unjudged(finite & (2 * size > fp.largest))
    return result.leave_open("interpolation beside an infinity or NaN", ~finite)


def keep_nan(result: Bounded, weighted: Array) -> Bounded:
    """Close the open elements of `result` in which a NaN surely has some weight."""
    closed = Bounded(result.value, result.dtype, result.error)
    for part in result.open:
        closed = closed.leave_open(part.reason, part.where & ~weighted)
    return closed


def round_half_up(at: Array) -> Array:
    return np.asarray(np.floor(at + 0.5))


def nearest_indices(
    coordinates: Coordinates, size: int, rounding: Callable[[Array], Array]
) -> list[Array]:
    """The element that each coordinate selects, then the others that its slack allows."""
    at, slack = coordinates.at, coordinates.slack
    first, *others = (
        np.clip(rounding(moved), 0, size - 1).astype(np.intp)
        for moved in (at, at - slack, at + slack)
    )
    return [first, *(other for other in others if (other != first).any())]


def nearest(
    x: Array, axes: Mapping[int, Coordinates], rounding: Callable[[Array], Array]
) -> Bounded:
    """Return the elements of `x` at the rounded coordinates. At a tie either side is right."""
    options = [nearest_indices(axes[axis], x.shape[axis], rounding) for axis in axes]

    def read(indices: Sequence[Array]) -> Array:
        values = x
        for axis, index in zip(axes, indices, strict=True):
            values = values.take(index, axis)
        return values

    def accepts(got: Sequence[Array]) -> Array:
        return among(got[0], [read(indices) for indices in itertools.product(*options)])

    return Bounded.exact(read([indices[0] for indices in options])).accepting(accepts)


def among(got: Array, answers: Sequence[Array]) -> Array:
    """Say where `got` is the same as one of `answers`."""
    same = [(got == answer) | ((got != got) & (answer != answer)) for answer in answers]
    return np.asarray(np.any(same, axis=0))
