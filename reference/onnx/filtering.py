"""Resampling with a filter of several taps: cubic, or stretched against aliasing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded
from ..shared.resampling import Coordinates, along

_U = 2.0**-24  # weights are float32 whatever the tensor's dtype


@dataclass(frozen=True)
class Kernel:
    weight: Callable[[Array], Array]  # of a distance that isn't negative
    radius: int
    slope: float  # at most
    roundoff: float  # of one weight, in units of _U


triangle = Kernel(lambda d: np.maximum(1 - d, 0), 1, 1, 2)


def cubic_kernel(a: float) -> Kernel:
    """Keys's cubic. Horner's rule rounds 6 times, on terms that add up to 48|a| at distance 2."""

    def weight(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.where(d <= 1, near, np.where(d < 2, far, 0.0))

    return Kernel(weight, 2, 1.5 + abs(a), 6 * max(48 * abs(a), 6 + 2 * abs(a)))


def _taps(
    coordinates: Coordinates, size: int, kernel: Kernel, width: float, exclude_outside: bool
) -> tuple[Array, Array, Array]:
    """Return, for each output, the elements it may read, their weights and the weights' error.

    Weights w that are each off by d and then normalised are off by n·d·(1 + Σ|w|/W)/W in all,
    where W is their sum.
    """
    reach = math.ceil(kernel.radius * width)
    places = np.floor(coordinates.at)[:, None] + np.arange(-reach, reach + 2)
    weights = kernel.weight(np.abs(places - coordinates.at[:, None]) / width)
    if exclude_outside:
        weights = np.where((places >= 0) & (places < size), weights, 0.0)
    total = weights.sum(1)
    weights = weights / total[:, None]
    moved = coordinates.slack / width + 4 * _U * kernel.radius  # the distance is rounded too
    each = kernel.slope * moved + kernel.roundoff * _U
    error = 2 * reach * each * (1 + np.abs(weights).sum(1)) / np.abs(total)
    return places.clip(0, size - 1).astype(np.intp), weights, error


def filtered(
    fp: Arithmetic,
    x: Array,
    axes: Mapping[int, Coordinates],
    kernel: Kernel,
    widths: Mapping[int, float],
    exclude_outside: bool,
) -> Bounded:
    """Filter axis by axis, as sums of n products whose weights have errors of their own.

    With M the largest element in reach and G = Σ|w|, an axis scales the error so far by G and adds
    M·(the weights' error + (n + 1)·u·G).
    """
    value = x.astype(np.float64)
    size, error = np.abs(value), np.zeros(x.shape)
    special = ~np.isfinite(value)
    for axis, coordinates in axes.items():
        places, weights, doubt = _taps(
            coordinates, x.shape[axis], kernel, widths[axis], exclude_outside
        )
        gain = along(np.abs(weights).sum(1), axis, x.ndim)
        shaped = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
        value = np.where(shaped == 0, 0, value.take(places, axis) * shaped).sum(axis + 1)
        size, error, special = (a.take(places, axis).max(axis + 1) for a in (size, error, special))
        rounding = (weights.shape[1] + 1) * (fp.u * gain * size + fp.underflow)
        error = gain * error + (size + error) * along(doubt, axis, x.ndim) + rounding
        size = size * gain
    result = Bounded(value, fp.dtype, np.where(special, 0.0, error))
    result = result.unjudged(~special & ~(2 * size + error <= fp.largest))
    return result.leave_open("interpolation beside an infinity or NaN", special)
