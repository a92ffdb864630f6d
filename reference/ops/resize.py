"""Resizing a batch of images, and its gradients."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Theme
from ..drawing.draw import WIDTHS
from ..op import NUMERIC, op, require, require_shape
from ..shared.resampling import (
    Coordinates,
    linear,
    nearest,
    nearest_indices,
    reachable,
    round_half_up,
    scaled,
    taps,
)


def image_shape(draw: Draw, limit: int = 3000) -> Shape:
    """[batch, height, width, channels]. TensorFlow lets only the batch be empty."""
    if draw.theme is Theme.EMPTY:
        return (draw.pick(0, 1, 2), *draw.sizes(3, empty=False))
    if draw.theme in (Theme.HIGH_RANK, Theme.LOW_RANK):  # the rank is fixed, so be like a photo
        return (draw.pick(1, 1, 2), draw.integer(2, 12), draw.integer(2, 12), draw.pick(1, 3, 4))
    return draw.sizes(4, limit=limit, empty=False)


def _new_size(draw: Draw, old: int, room: int) -> int:
    match draw.pick("any", "any", "any", "same", "one", "multiple", "part", "corners", "wide"):
        case "same":
            new = old
        case "one":
            new = 1
        case "multiple":
            new = old * draw.pick(2, 2, 3, 4)
        case "part":
            new = old // draw.pick(2, 2, 3, 4)
        case "corners":  # a whole ratio between the corners, which puts pixels on halves
            new = (old - 1) * draw.pick(2, 2, 4) + 1
        case "wide":
            new = draw.pick(*WIDTHS[:17])
        case _:
            new = draw.integer(2, 9) + old * draw.pick(0, 0, 1)
    return max(1, min(new, room))


def _resize_structure(draw: Draw, limit: int = 3000) -> tuple[Shape, list[int], dict[str, bool]]:
    if draw.theme is Theme.MODEL:
        side, rule = draw.pick(14, 15, 20, 28), draw.pick("legacy", "corners", "centers")
        new = draw.pick(2 * side, 2 * side, side // 2, 3 * side - 1)
        rules = {"alignCorners": rule == "corners", "halfPixelCenters": rule == "centers"}
        return (1, side, side, draw.pick(3, 16, 32, 33)), [new, new], rules
    shape = image_shape(draw, limit)
    room = 2 * limit // (max(shape[0], 1) * shape[3])
    height = _new_size(draw, shape[1], max(room // shape[2], 2))
    size = [height, _new_size(draw, shape[2], max(room // height, 2))]
    rule = draw.pick("legacy", "corners", "centers")
    return shape, size, {"alignCorners": rule == "corners", "halfPixelCenters": rule == "centers"}


def _resize_calls(draw: Draw) -> Call:
    shape, size, attrs = _resize_structure(draw)
    return Call({"images": draw.tensor(shape)}, {"size": size, **attrs})


def require_images(images: Array, name: str = "images") -> None:
    require(images.ndim == 4, f"inputs.{name}: must be [batch, height, width, channels]")
    require(all(images.shape[1:]), f"inputs.{name}: only the batch may be empty")


def require_size(size: list[int], planes: int, name: str = "size") -> None:
    require(len(size) == 2 and min(size) > 0, f"attrs.{name}: must be a positive height and width")
    require_shape([planes, *size], f"attrs.{name}")


def _grid(
    fp: Arithmetic, images: Array, size: list[int], corners: bool, centers: bool, offset: float
) -> dict[int, Coordinates]:
    """Where the new rows and columns lie. `offset` applies to half-pixel centres."""
    require_images(images)
    require_size(size, len(images) * images.shape[-1])
    require(not (corners and centers), "attrs.halfPixelCenters: can't go with alignCorners")
    grid = {}
    for axis, new in zip((1, 2), size, strict=True):
        old = images.shape[axis]
        scale = (old - 1) / (new - 1) if corners and new > 1 else old / new
        grid[axis] = scaled(fp, np.arange(new) + 0.5 * centers, scale, offset * centers)
    return grid


def _rounding(alignCorners: bool) -> Callable[[Array], Array]:
    return round_half_up if alignCorners else np.floor


def _resize_traits(case: Case) -> Iterator[str]:
    images = case.inputs["images"]
    size = case.inputs["dy"].shape[1:3] if "dy" in case.inputs else case.attrs["size"]
    if any(new > old for old, new in zip(images.shape[1:3], size, strict=True)):
        yield "enlarges"
    if any(new < old for old, new in zip(images.shape[1:3], size, strict=True)):
        yield "reduces"
    if any(new > old == 1 for old, new in zip(images.shape[1:3], size, strict=True)):
        yield "from-one-pixel"
    if len(images) > 1:
        yield "batch"


_resize = partial(
    op, strategy=_resize_calls, dtypes=NUMERIC, fills=2, traits=_resize_traits, model_sized=6
)


@_resize(
    "ResizeBilinear", bound="inherited from rounding the coordinates, and from two interpolations"
)
def resize_bilinear(
    fp: Arithmetic,
    images: Array,
    *,
    size: list[int],
    alignCorners: bool = False,
    halfPixelCenters: bool = False,
) -> Bounded:
    return linear(fp, images, _grid(fp, images, size, alignCorners, halfPixelCenters, -0.5))


@_resize(
    "ResizeNearestNeighbor",
    bound="exact; either pixel where a rounded coordinate lies on their border",
)
def resize_nearest_neighbor(
    fp: Arithmetic,
    images: Array,
    *,
    size: list[int],
    alignCorners: bool = False,
    halfPixelCenters: bool = False,
) -> Bounded:
    grid = _grid(fp, images, size, alignCorners, halfPixelCenters, 0.0)
    return nearest(images, grid, _rounding(alignCorners))


def _gradient_calls(draw: Draw) -> Call:
    shape, size, attrs = _resize_structure(draw, limit=500)
    dy = draw.tensor((shape[0], *size, shape[3]))
    return Call({"dy": dy, "images": draw.tensor(shape, _unread)}, attrs)


def _unread(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Return `images` of which only the shape matters, with values that add no trait."""
    return np.ones(shape)


def _gradient_size(dy: Array, images: Array, size: list[int] | None) -> list[int]:
    require_images(dy, "dy")
    require(dy.shape[::3] == images.shape[::3], "inputs.dy: must have the images' batch and depth")
    require(size in (None, list(dy.shape[1:3])), "attrs.size: must be dy's height and width")
    return list(dy.shape[1:3])


def _handed_back(fp: Arithmetic, dy: Array, rows: Bounded, columns: Bounded) -> Bounded:
    """Send each element of `dy` to the pixels that it was made from. Weights are [old, new]."""

    def spread(dy: Array, rows: Array, columns: Array) -> Any:
        return np.moveaxis(rows @ np.moveaxis(dy, 3, 1) @ columns.T, 1, 3)

    read = [(weights.value + weights.error > 0).astype(float) for weights in (rows, columns)]
    finite = np.isfinite(dy)
    terms = spread(np.ones(dy.shape), *read)
    result = fp.sums(spread, np.where(finite, dy, 0), rows, columns, terms=terms)
    # A backend may sum along one axis before it applies the other's weights, which are at most 1.
    result = result.unjudged(spread(np.where(finite, np.abs(dy), 0.0), *read) > fp.largest)
    return result.leave_open("gradient beside an infinity or NaN", spread(~finite, *read) > 0)


def _linear_weights(fp: Arithmetic, coordinates: Coordinates, old: int) -> Bounded:
    before, after, weight = taps(coordinates, old)
    new = np.arange(weight.size)
    weights, error = np.zeros((2, old, new.size))
    weights[before, new] = 1 - weight
    weights[after, new] += weight
    for index in reachable(coordinates, old):
        # At an end both taps are one pixel, whose weight is (1 − t) + t with two more roundings.
        error[index, new] = coordinates.slack + 4 * fp.u
    return Bounded(weights, fp.dtype, error)


def _nearest_weights(fp: Arithmetic, candidates: list[Array], old: int) -> Bounded:
    first, *others = (np.arange(old)[:, None] == indices for indices in candidates)
    doubt = np.any([other != first for other in (first, *others)], axis=0)
    return Bounded(first.astype(float), fp.dtype, doubt.astype(float))


_gradient = partial(op, strategy=_gradient_calls, summed=True, fills=2, traits=_resize_traits)


@_gradient(
    "ResizeBilinearGrad",
    bound="a sum of n terms, whose weights inherit from rounding the coordinates",
)
def resize_bilinear_grad(
    fp: Arithmetic,
    dy: Array,
    images: Array,
    *,
    size: list[int] | None = None,
    alignCorners: bool = False,
    halfPixelCenters: bool = False,
) -> Bounded:
    size = _gradient_size(dy, images, size)
    grid = _grid(fp, images, size, alignCorners, halfPixelCenters, -0.5)
    return _handed_back(fp, dy, *(_linear_weights(fp, grid[a], images.shape[a]) for a in grid))


@_gradient(
    "ResizeNearestNeighborGrad",
    bound="a sum of n terms; one on the border of two pixels may go to either",
)
def resize_nearest_neighbor_grad(
    fp: Arithmetic,
    dy: Array,
    images: Array,
    *,
    size: list[int] | None = None,
    alignCorners: bool = False,
    halfPixelCenters: bool = False,
) -> Bounded:
    size = _gradient_size(dy, images, size)
    grid = _grid(fp, images, size, alignCorners, halfPixelCenters, 0.0)
    weights = (
        _nearest_weights(fp, nearest_indices(grid[axis], old, _rounding(alignCorners)), old)
        for axis, old in zip(grid, images.shape[1:3], strict=True)
    )
    return _handed_back(fp, dy, *weights)
