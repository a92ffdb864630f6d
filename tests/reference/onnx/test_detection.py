"""GridSample, RoiAlign and NonMaxSuppression, on answers that are right and wrong."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

NORMAL = np.random.default_rng(0).normal(size=(1, 2, 6, 8)).astype(np.float32)


def expectation(name, attrs, **inputs):
    op = get_op(f"onnx.{name}")
    tensors = {key: np.asarray(x, getattr(x, "dtype", np.float32)) for key, x in inputs.items()}
    return Expectation.of(op, op.complete(Case(op.name, tensors, attrs)))


def outcomes(expected, *answers):
    like = expected.outputs[0].rounded()
    verdicts = [expected.judge([np.array(x, like.dtype).reshape(like.shape)]) for x in answers]
    assert not any(verdict.unjudged for verdict in verdicts)
    return ["fail" if v.mismatch else "note" if v.notes else "pass" for v in verdicts]


@pytest.mark.parametrize(
    "expected",
    [
        expectation("GridSample", {}, X=NORMAL, grid=np.tanh(NORMAL).reshape(1, 6, 8, 2)),
        expectation(
            "GridSample",
            {"mode": "cubic", "padding_mode": "reflection"},
            X=NORMAL,
            grid=NORMAL.reshape(1, 6, 8, 2),
        ),
        expectation(
            "RoiAlign",
            {"output_height": 3, "output_width": 2},
            X=NORMAL,
            rois=[[0.3, 1.1, 6.9, 5.2]],
            batch_indices=np.array([0]),
        ),
    ],
)
def test_an_interpolation_admits_float32_and_catches_float16(expected):
    exact = expected.outputs[0].rounded()
    assert outcomes(expected, np.nextafter(exact, 0), exact.astype(np.float16)) == ["pass", "fail"]


@pytest.mark.parametrize(
    ("position", "verdicts"),
    [
        (0, ["fail", "pass", "fail"]),
        (1e-8, ["pass", "pass", "fail"]),
        (-0.1, ["pass", "fail", "fail"]),
    ],
)
def test_an_exact_half_goes_to_the_even_element_and_a_near_one_to_either(position, verdicts):
    expected = expectation(
        "GridSample", {"mode": "nearest"}, X=[[[0, 1, 2, 3]]], grid=[[[position]]]
    )
    assert outcomes(expected, 1, 2, 3) == verdicts


@pytest.mark.parametrize(("padding", "answer"), [("zeros", 0), ("border", 3), ("reflection", 2)])
def test_each_padding_has_its_own_answer(padding, answer):
    attrs = {"padding_mode": padding, "align_corners": 1}
    expected = expectation("GridSample", attrs, X=[[[1, 2, 3]]], grid=[[[6]]])
    assert outcomes(expected, 0, 2, 3) == ["pass" if x == answer else "fail" for x in (0, 2, 3)]


def test_a_regions_maximum_is_of_the_terms_or_with_a_note_of_the_samples():
    region = {"rois": [[0.5, 0, 1.5, 1]], "batch_indices": np.array([0])}
    expected = expectation("RoiAlign", {"mode": "max"}, X=[[[[2, 4]]]], **region)
    assert outcomes(expected, 2, 3, 4) == ["pass", "note", "fail"]


def test_suppression_takes_tied_boxes_in_any_order_but_classes_in_their_own():
    boxes = [[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]]
    limits = {"max_output_boxes_per_class": np.array(2), "iou_threshold": 0.5}
    expected = expectation(
        "NonMaxSuppression", {}, boxes=boxes, scores=[[[2, 2, 1], [1, 2, 3]]], **limits
    )
    first, tied, overlapping = ([[0, 0, a], [0, 0, b]] for a, b in ((0, 2), (1, 2), (0, 1)))
    second = [[0, 1, 2], [0, 1, 1]]
    answers = first + second, tied + second, overlapping + second, second + first
    assert outcomes(expected, *answers) == ["pass", "pass", "fail", "fail"]


@pytest.mark.parametrize(("centred", "verdicts"), [(0, ["pass", "fail"]), (1, ["fail", "pass"])])
def test_the_same_numbers_overlap_less_as_centres_and_sizes(centred, verdicts):
    boxes = [[[0, 0, 4, 4], [1, 0, 4, 4], [9, 9, 10, 10]]]  # an IoU of 0.75, or 0.6 if centred
    limits = {"max_output_boxes_per_class": np.array(2), "iou_threshold": 0.7}
    expected = expectation(
        "NonMaxSuppression",
        {"center_point_box": centred},
        boxes=boxes,
        scores=[[[3, 2, 1]]],
        **limits,
    )
    assert outcomes(expected, [[0, 0, 0], [0, 0, 2]], [[0, 0, 0], [0, 0, 1]]) == verdicts


def test_a_regions_bins_are_those_of_fast_rcnn():
    image = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    rois = np.float32([[0, 0.9, 1, 9, 5], [0, 20, 20, 22, 22]])
    attrs = {"pooled_shape": [2, 2], "spatial_scale": 0.5}
    judge = expectation("MaxRoiPool", attrs, X=image, rois=rois).judge
    want = np.float32([[[[12, 14], [17, 19]]], [[[0, 0], [0, 0]]]])
    assert judge([want]).mismatch is None
    want[0, 0, 0, 0] = 13
    assert judge([want]).mismatch
