"""Resizing a batch of images, and its gradients."""

from collections.abc import Callable, Iterator

import numpy as np

from ...core.case import Case
from ...core.tensors import Array, Shape
from ..arithmetic import Arithmetic
from ..bounded import Bounded
from ..draw import WIDTHS, Call, Draw, Theme
from ..op import NUMERIC, require
from ..registry import op
from ..resampling import Coordinates, linear, nearest, round_half_up, scaled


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


def _resize_structure(draw: Draw) -> tuple[Shape, list[int], dict[str, bool]]:
    shape = image_shape(draw)
    room = 6000 // (max(shape[0], 1) * shape[3])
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


def require_size(size: list[int], name: str = "size") -> None:
    require(len(size) == 2 and min(size) > 0, f"attrs.{name}: must be a positive height and width")


def _grid(
    fp: Arithmetic, images: Array, size: list[int], corners: bool, centers: bool, offset: float
) -> dict[int, Coordinates]:
    """Where the new rows and columns lie. `offset` applies to half-pixel centres."""
    require_images(images)
    require_size(size)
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


@op(
    "ResizeBilinear",
    _resize_calls,
    NUMERIC,
    bound="inherited from rounding the coordinates, and from two interpolations",
    fills=2,
    traits=_resize_traits,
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


@op(
    "ResizeNearestNeighbor",
    _resize_calls,
    NUMERIC,
    bound="exact; either pixel where a rounded coordinate lies on their border",
    fills=2,
    traits=_resize_traits,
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
