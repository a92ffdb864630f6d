"""Cropping, flipping, rotating and projecting a batch of images."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded, choose, function
from ..drawing import Call, Draw, Filler, Tensor, Theme, Values, below
from ..op import NUMERIC, op, require
from ..shared.resampling import Coordinates, coordinate_error
from ..shared.warping import framed, on_either_side, pixels
from ..signature import Indices
from .resize import image_shape, require_images, require_size

_FILLS = (0, 0, 1, -1, 255, 0.125)


@op("FlipLeftRight", lambda draw: Call({"image": draw.tensor(draw.sizes(4, limit=6000))}))
def flip_left_right(image: Array) -> Array:
    require(image.ndim == 4, "inputs.image: must be [batch, height, width, channels]")
    return image[:, :, ::-1]


def _coarse(values: Array) -> Array:
    """Small multiples of 1/64, whose sums and products with pixel numbers are exact."""
    return np.asarray((values * 64 == np.round(values * 64)) & (np.abs(values) <= 4))


def _crop_boxes(old: Shape, new: list[int]) -> Values:
    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        rng = filler.rng
        corner = rng.integers(0, np.maximum(np.subtract(old, new), 0) + 1, (shape[0], 2))
        window = np.hstack([corner, corner + new - 1]) / np.maximum(np.tile(old, 2) - 1, 1)
        kinds = [
            np.sort(rng.random((shape[0], 2, 2)), axis=1).reshape(shape),
            np.broadcast_to([0, 0, 1, 1], shape),
            window,  # whole pixels at their own scale, which a kernel may simply copy
            rng.integers(-1, 6, shape) / 4,
            rng.uniform(-0.5, 1.5, shape),
        ]
        return np.choose(rng.integers(0, len(kinds), (shape[0], 1)), kinds)

    return values


def _crop_calls(draw: Draw) -> Call:
    shape = image_shape(draw, 1100)
    count = draw.pick(1, 1, 2, 3, 5, shape[0] % 18) if shape[0] else 0
    size = [draw.pick(1, 2, 2, 3, 3, 4, 5, 7, min(old, 17)) for old in shape[1:3]]
    inputs = {
        "image": draw.tensor(shape),
        "boxes": Tensor("float32", (count, 4), _crop_boxes(shape[1:3], size)),
        "boxInd": Tensor("int32", (count,), below(shape[0])),
    }
    method, fill = draw.pick("bilinear", "nearest"), draw.pick(*_FILLS)
    return Call(inputs, {"cropSize": size, "method": method, "extrapolationValue": fill})


def _crop_traits(case: Case) -> Iterator[str]:
    boxes, which = case.inputs["boxes"], case.inputs["boxInd"]
    if ((boxes < 0) | (boxes > 1)).any():
        yield "box-outside"
    if (which != np.arange(which.size)).any():
        yield "other-image"
    if (boxes[:, :2] > 0).any():
        yield "box-offset"


def _crop_axis(fp: Arithmetic, start: Array, end: Array, old: int, new: int) -> Coordinates:
    """Return `new` evenly spaced coordinates for each box; a single one lies at its centre."""
    start, end = start.astype(np.float64)[:, None], end.astype(np.float64)[:, None]
    share = np.arange(new) / (new - 1) if new > 1 else np.array([0.5])
    size = (np.abs(start) + share * (np.abs(start) + np.abs(end))) * (old - 1)
    exact = _coarse(start) & _coarse(end) & ((new - 1).bit_count() <= 1 and old * new <= 2**14)
    # The step is a difference, a product and a quotient, before it scales a position.
    slack = np.where(exact, 0.0, (coordinate_error(fp) + 3 * fp.u) * size)
    return Coordinates((start + share * (end - start)) * (old - 1), slack)


@op(
    "CropAndResize",
    _crop_calls,
    NUMERIC,
    bound="as for resizing; on the image's edge, the pixel or the extrapolation value",
    fills=2,
    traits=_crop_traits,
)
def crop_and_resize(
    fp: Arithmetic,
    image: Array,
    boxes: Indices,
    boxInd: Indices,
    *,
    cropSize: list[int],
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolationValue: float = 0,
) -> Bounded:
    require_images(image, "image")
    batch, height, width, depth = image.shape
    require_size(cropSize, boxInd.size * depth, "cropSize")
    require(boxInd.ndim == 1 and boxInd.dtype == np.int32, "inputs.boxInd: must be an int32 vector")
    require(((boxInd >= 0) & (boxInd < batch)).all(), "inputs.boxInd: names no image in the batch")
    require(boxes.shape == (boxInd.size, 4), "inputs.boxes: must have 4 numbers for each boxInd")
    require(np.isfinite(boxes).all(), "inputs.boxes: must be finite")
    rows = _crop_axis(fp, boxes[:, 0], boxes[:, 2], height, cropSize[0])
    columns = _crop_axis(fp, boxes[:, 1], boxes[:, 3], width, cropSize[1])
    inner = pixels(fp, image, boxInd, method)

    def read(y: Coordinates, x: Coordinates) -> Bounded:
        inside = (y.at >= 0) & (y.at <= height - 1) & (x.at >= 0) & (x.at <= width - 1)
        return choose(inside[..., None], inner(y, x), fp.of(extrapolationValue))

    y = Coordinates(rows.at[:, :, None], rows.slack[:, :, None])
    return on_either_side(read, y, Coordinates(columns.at[:, None], columns.slack[:, None]))


def _rotation_calls(draw: Draw) -> Call:
    shape = image_shape(draw, 1100)
    fill: float | list[int] = draw.pick(*(fill for fill in _FILLS if fill >= 0))
    if draw.one_in(3) and math.prod(shape[:3]) <= 300:
        shape, fill = (*shape[:3], draw.pick(3, 3, 4)), draw.pick([255, 0, 7], [1, 2, 3])
    turns = draw.pick(0, 0.25, 0.5, -0.25, 0.125, 1, 0.02, 0.1, -0.17, 0.43, 1.3)
    center = draw.pick(0.5, 0.5, 0, 1, 0.3, [0.25, 0.75], [0.6, 0.1])
    attrs = {"radians": 2 * math.pi * turns, "fillValue": fill, "center": center}
    return Call({"image": draw.tensor(shape)}, attrs)


def _rotation_traits(case: Case) -> Iterator[str]:
    if case.inputs["image"].shape[3] > 4:
        yield "beyond-rgba"
    if np.any(np.mod(case.attrs["fillValue"], 1)):
        yield "fractional-fill"
    if not np.any(case.attrs["fillValue"]):
        yield "zero-fill"  # stray memory is often zero too, so shrinking should lead away from it


def _all_fill(case: Case) -> Iterator[Case]:
    """Yield one pixel that is turned right out of the image. Slicing would move the centre."""
    pixel = case.with_inputs({"image": np.ones_like(case.inputs["image"][:1, :1, :1])})
    for fill in (1, case.attrs["fillValue"]):
        yield pixel.with_attrs({"radians": 1, "center": 1, "fillValue": fill})


@op(
    "RotateWithOffset",
    _rotation_calls,
    bound="exact; either pixel where a rounded coordinate lies on their border",
    differs="TensorFlow lacks it. Each pixel is the nearest to its place, turned about the centre.",
    fills=2,
    traits=_rotation_traits,
    shrinks=_all_fill,
)
def rotate_with_offset(
    fp: Arithmetic,
    image: Array,
    *,
    radians: float,
    fillValue: float | list[float] = 0,
    center: float | list[float] = 0.5,
) -> Bounded:
    require_images(image, "image")
    _, height, width, depth = image.shape
    require(np.shape(center) in ((), (2,)), "attrs.center: must be a number or [x, y]")
    fill = np.full(depth, 255.0)
    if isinstance(fillValue, list):
        require(
            len(fillValue) == 3 and depth in (3, 4), "attrs.fillValue: a list is RGB for RGB(A)"
        )
        fill[:3] = fillValue
    else:
        fill[:] = fillValue
    sin, cos = (function(fp, name, radians) for name in ("sin", "cos"))
    center_x, center_y = np.multiply(center, (width, height))
    dx, dy = np.arange(width) - center_x, np.arange(height)[None, :, None] - center_y
    reach = np.abs(dx) + np.abs(dy)
    # Besides the sine's error: rounding the centre, a difference, a product and two sums.
    slack = reach * np.maximum(sin.error, cos.error)
    slack = slack + 5 * fp.u * (reach + abs(center_x) + abs(center_y))
    y = Coordinates(dx * sin.value + dy * cos.value + center_y, slack)
    x = Coordinates(dx * cos.value - dy * sin.value + center_x, slack)
    result = on_either_side(framed(fp, image, fill, "nearest"), y, x)
    if depth != 4:
        return result
    inside = (np.minimum(y.at, x.at) - slack > -0.5) & (y.at + slack < height - 0.5)
    inside &= x.at + slack < width - 0.5
    return result.leave_open("the opacity of the fill", ~inside[..., None] & (np.arange(4) == 3))


def _projections(height: int, width: int) -> Values:
    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        rng, identity = filler.rng, np.array([1, 0, 0, 0, 1, 0, 0, 0])
        shifts = np.array([0, 0, width, 0, 0, height, 0, 0])
        affine = np.array([1, 1, 1, 1, 1, 1, 0, 0])
        tilts = np.array([0, 0, 0, 0, 0, 0, 1 / width, 1 / height])
        kinds = [
            identity + np.where(shifts > 0, rng.integers(-2, 3, shape), 0),
            identity + rng.uniform(-2.5, 2.5, shape) * shifts,
            identity + rng.normal(0, 0.4, shape) * affine,
            rng.integers(-4, 5, shape) / 2 * affine,
            identity + rng.normal(0, 0.3, shape) * (affine + tilts),
            rng.integers(-2, 3, shape) / 2,  # the denominator passes through zero
        ]
        return np.choose(rng.integers(0, len(kinds), (shape[0], 1)), kinds)

    return values


def _transform_calls(draw: Draw) -> Call:
    shape = image_shape(draw, 1100 if draw.theme is Theme.LONG else 500)
    transforms = Tensor("float32", (draw.pick(1, shape[0]), 8), _projections(*shape[1:3]))
    size = [draw.integer(1, 7 if shape[0] * shape[3] < 100 else 2) for _ in range(2)]
    attrs = {
        "interpolation": draw.pick("nearest", "bilinear"),
        "fillMode": draw.pick("constant", "reflect", "wrap", "nearest"),
        "fillValue": draw.pick(*_FILLS),
        "outputShape": draw.pick(None, size),
    }
    return Call({"image": draw.tensor(shape), "transforms": transforms}, attrs)


def _transform_traits(case: Case) -> Iterator[str]:
    if len(case.inputs["image"]) > 1:
        yield "batch"
    if case.attrs["outputShape"] is not None:
        yield "outputShape"


def _folded(axis: Coordinates, size: int, mode: str) -> Coordinates:
    """Coordinates brought back into the image."""
    at = axis.at
    if mode == "reflect":
        at = np.mod(at, 2 * size)
        at = np.where(at >= size, 2 * size - 1 - at, at)
    elif mode == "wrap" and size > 1:
        # TensorFlow counts periods of size − 1, yet moves by size; TensorFlow.js follows it.
        periods = np.trunc(np.abs(at) / (size - 1))
        at = np.where(
            at < 0, at + size * (periods + 1), at - size * np.where(at > size - 1, periods, 0)
        )
    return Coordinates(np.clip(at, 0, size - 1), axis.slack)


@op(
    "Transform",
    _transform_calls,
    bound="as for resizing, with the coordinates' error inherited from the projection",
    fills=2,
    traits=_transform_traits,
)
def transform(
    fp: Arithmetic,
    image: Array,
    transforms: Indices,
    *,
    interpolation: Literal["nearest", "bilinear"] = "nearest",
    fillMode: Literal["constant", "reflect", "wrap", "nearest"] = "constant",
    fillValue: float = 0,
    outputShape: list[int] | None = None,
) -> Bounded:
    require_images(image, "image")
    batch, height, width, depth = image.shape
    size = [height, width] if outputShape is None else outputShape
    require_size(size, batch * depth, "outputShape")
    require(transforms.shape in ((1, 8), (batch, 8)), "inputs.transforms: must be [1 or batch, 8]")
    require(np.isfinite(transforms).all(), "inputs.transforms: must be finite")
    matrices = np.append(transforms, np.ones((len(transforms), 1)), axis=1).reshape(-1, 3, 3)
    rows, columns = np.indices(size)
    points = np.stack([columns, rows, np.ones(size)])
    xs, ys, ks = np.einsum("bij,jhw->ibhw", matrices, points)
    x_error, y_error, k_error = 4 * fp.u * np.einsum("bij,jhw->ibhw", np.abs(matrices), points)

    def projected(numerator: Array, error: Array, length: int) -> Coordinates:
        at = numerator / ks
        slack = (error + np.abs(at) * k_error) / np.maximum(np.abs(ks) - k_error, 0)
        folds = fillMode in ("reflect", "wrap") and (at - slack < 0) | (at + slack > length - 1)
        return Coordinates(at, slack + coordinate_error(fp) * (abs(at) + 2 * length * folds))

    inner = framed(fp, image, fillValue, interpolation)
    if fillMode != "constant":
        inner = pixels(fp, image, np.arange(batch), interpolation)

    def read(y: Coordinates, x: Coordinates) -> Bounded:
        if fillMode == "constant":
            return inner(y, x)
        return inner(_folded(y, height, fillMode), _folded(x, width, fillMode))

    result = on_either_side(read, projected(ys, y_error, height), projected(xs, x_error, width))
    at_infinity = (ks == 0) & _coarse(transforms[:, 6:]).all(axis=1).reshape(-1, 1, 1)
    filled = choose(at_infinity[..., None], fp.of(fillValue), result)
    return replace(filled, accepts=result.accepts)
