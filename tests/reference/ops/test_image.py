"""The bounds of the ops that resample images."""

import math

import numpy as np
import pytest
from judging import f32, i32, outcome

from kernelproof.core.errors import InvalidCall
from kernelproof.reference.registry import evaluate


def row(*values):
    return f32(values).reshape(1, 1, -1, 1)


def resized_in_float32(images, new, coordinate_type):
    for axis in (1, 2):
        old = images.shape[axis]
        at = (np.arange(new, dtype=np.float32) * np.float32(old / new)).astype(coordinate_type)
        before = at.astype(int)
        near, far = (images.take(np.minimum(before + step, old - 1), axis) for step in (0, 1))
        images = near + (far - near) * f32(at - before).reshape(-1, *[1] * (3 - axis))
    return images


@pytest.mark.parametrize(("coordinates", "result"), [(np.float32, "pass"), (np.float16, "value")])
def test_bilinear_bound_allows_float32_coordinates_and_no_less(coordinates, result):
    images = f32(np.random.default_rng(0).normal(size=(1, 224, 224, 1)))
    got = resized_in_float32(images, 300, coordinates)
    assert outcome("ResizeBilinear", {"images": images}, {"size": [300, 300]}, got) == result


@pytest.mark.parametrize(
    ("got", "result"),
    [
        ((1, np.nan, np.nan, np.nan), "pass"),
        ((np.nan, np.nan, np.nan, np.nan), "note"),  # 0·NaN
        ((1, 1, np.nan, np.nan), "value"),
    ],
)
def test_a_nan_with_some_weight_must_come_through(got, result):
    call = ("ResizeBilinear", {"images": row(1, np.nan)}, {"size": [1, 4]})
    assert outcome(*call, row(*got)) == result


@pytest.mark.parametrize(
    ("got", "result"),
    [((5, 5, 5, 7, 7, 7), "pass"), ((5, 5, 5, 5, 7, 7), "pass"), ((5, 5, 7, 7, 7, 7), "value")],
)
def test_nearest_pixel_may_differ_only_where_an_inexact_scale_meets_a_border(got, result):
    call = ("ResizeNearestNeighbor", {"images": row(5, 7)}, {"size": [1, 6]})
    assert outcome(*call, row(*got)) == result


def test_an_exact_half_between_aligned_corners_rounds_up():
    call = ("ResizeNearestNeighbor", {"images": row(5, 7)}, {"size": [1, 3], "alignCorners": True})
    assert outcome(*call, row(5, 7, 7)) == "pass"
    assert outcome(*call, row(5, 5, 7)) == "value"


@pytest.mark.parametrize("name", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_a_gradient_is_the_transpose_of_its_resize(name):
    rng, attrs = np.random.default_rng(0), {"size": [7, 2], "halfPixelCenters": True}
    images, dy = f32(rng.normal(size=(2, 3, 5, 2))), f32(rng.normal(size=(2, 7, 2, 2)))
    inputs = {"dy": dy, "images": images}
    (resized,), (back,) = (
        evaluate(name, {"images": images}, attrs),
        evaluate(f"{name}Grad", inputs, attrs),
    )
    assert (resized * dy).sum() == pytest.approx((images * back).sum(), rel=1e-5)
    assert outcome(f"{name}Grad", inputs, attrs, back * np.float32(1.0001)) == "value"


@pytest.mark.parametrize(
    ("got", "result"),
    [
        ((0, 1, 2, 3), "pass"),
        ((0, 1, 2, -9), "pass"),  # three thirds may come to more than one
        ((0, 1, -9, 3), "value"),
        ((0, 3, -9), "value"),
        ((0, 1.5, -9), "value"),  # two halves never do
        ((0, 1.5, 3), "pass"),
    ],
)
def test_a_crop_may_leave_the_image_only_by_rounding(got, result):
    inputs = {"image": row(0, 3), "boxes": f32([[0, 0, 1, 1]]), "boxInd": i32([0])}
    attrs = {"cropSize": [1, len(got)], "extrapolationValue": -9}
    assert outcome("CropAndResize", inputs, attrs, row(*got)) == result


def test_a_quarter_turn_about_the_middle_pixel_is_counter_clockwise():
    image = f32(np.arange(9).reshape(1, 3, 3, 1))
    call = ("RotateWithOffset", {"image": image}, {"radians": math.pi / 2, "center": 1 / 3})
    assert outcome(*call, np.rot90(image, 1, (1, 2))) == "pass"
    assert outcome(*call, np.rot90(image, -1, (1, 2))) == "value"


@pytest.mark.parametrize(
    ("shift", "got", "result"),
    [(0.5, (2, 3, 0), "pass"), (0.5, (1, 2, 3), "pass"), (0.51, (1, 2, 3), "value")],
)
def test_a_transform_takes_either_pixel_only_at_a_tie(shift, got, result):
    inputs = {"image": row(1, 2, 3), "transforms": f32([[1, 0, shift, 0, 1, 0, 0, 0]])}
    assert outcome("Transform", inputs, {}, row(*got)) == result


def test_a_box_for_a_missing_image_is_refused():
    inputs = {"image": row(1), "boxes": f32([[0, 0, 1, 1]]), "boxInd": i32([1])}
    with pytest.raises(InvalidCall, match="boxInd"):
        evaluate("CropAndResize", inputs, {"cropSize": [1, 1]})
