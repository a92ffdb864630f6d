"""Reading images at a point of its own for each output pixel: crops, rotations, projections."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded
from .resampling import (
    Coordinates,
    among,
    between_corners,
    keep_nan,
    reachable,
    round_half_up,
    taps,
)

# Rows and columns, which broadcast to [outputs, height, width], to the pixels there.
Reader = Callable[[Coordinates, Coordinates], Bounded]


def pixels(fp: Arithmetic, images: Array, which: Array, method: str) -> Reader:
    """Return a reader whose output n is of `images[which[n]]`. The border's pixels repeat."""
    _, height, width, _ = images.shape

    def at(rows: Array, columns: Array) -> Array:
        return np.asarray(images[which[:, None, None], rows, columns], np.float64)

    def closest(y: Coordinates, x: Coordinates) -> Bounded:
        rows = np.clip(round_half_up(y.at), 0, height - 1).astype(np.intp)
        columns = np.clip(round_half_up(x.at), 0, width - 1).astype(np.intp)
        value = at(rows, columns)
        converted = value.astype(fp.dtype) != value  # an integer that needs rounding
        return Bounded(
            value, fp.dtype, np.where(converted & (value == value), fp.u * abs(value), 0)
        )

    def bilinear(y: Coordinates, x: Coordinates) -> Bounded:
        (top, bottom, down), (left, right, across) = taps(y, height), taps(x, width)
        corners = itertools.product(
            ((top, 1 - down), (bottom, down)), ((left, 1 - across), (right, across))
        )
        terms = [((v * h)[..., None], at(row, column)) for (row, v), (column, h) in corners]
        value = np.sum([np.where(weight > 0, weight * pixel, 0) for weight, pixel in terms], 0)
        around = [at(*p) for p in itertools.product(reachable(y, height), reachable(x, width))]
        low, high = reduce(np.minimum, around), reduce(np.maximum, around)
        slack = (y.slack + x.slack)[..., None]
        result = between_corners(fp, value, low, high, slack, 2)
        if not result.open:
            return result
        nan_weight = sum(weight * np.isnan(pixel) for weight, pixel in terms)
        return keep_nan(result, nan_weight > 2 * slack + fp.u)

    return bilinear if method == "bilinear" else closest


def framed(fp: Arithmetic, images: Array, fill: Array | float, method: str) -> Reader:
    """Return a reader of each image's pixels, with `fill` all around the image."""
    batch, height, width, depth = images.shape
    padded = np.full((batch, height + 2, width + 2, depth), fill, images.dtype)
    padded[:, 1:-1, 1:-1] = images
    read = pixels(fp, padded, np.arange(batch), method)
    return lambda y, x: read(Coordinates(y.at + 1, y.slack), Coordinates(x.at + 1, x.slack))


def on_either_side(read: Reader, y: Coordinates, x: Coordinates) -> Bounded:
    """Return what `read` gives. At a jump within a coordinate's slack, either side is right."""
    # With a slack of half a pixel there would be more than two sides.
    vague = [~(axis.slack < 0.25) for axis in (y, x)]
    y, x = (
        Coordinates(np.where(lost, 0.0, axis.at), np.where(lost, 0.0, axis.slack))
        for axis, lost in zip((y, x), vague, strict=True)
    )

    def sides(axis: Coordinates) -> list[Coordinates]:
        return [Coordinates(axis.at + sign * axis.slack, 2 * axis.slack) for sign in (-1, 1)]

    def accepts(got: Sequence[Array]) -> Array:
        right = np.zeros(got[0].shape, bool)
        for side in itertools.product(sides(y), sides(x)):
            other = read(*side)
            right |= among(got[0], [other.value]) | (np.abs(got[0] - other.value) <= other.error)
            # Across a jump lie other pixels, whose infinities and NaN may spread.
            jumps = ~among(other.value, [result.value]) & ~np.isfinite(got[0])
            for part in other.open:
                right |= part.where & jumps
        return right

    result = read(y, x)
    return result.unjudged((vague[0] | vague[1])[..., None]).accepting(accepts)
