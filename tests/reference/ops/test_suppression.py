"""Non-maximum suppression accepts every greedy choice, and nothing else."""

import numpy as np
import pytest
from judging import f32, i32, outcome

# The second box covers half of the first; the third touches neither.
BOXES = f32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]])


@pytest.mark.parametrize(
    ("scores", "threshold", "got", "result"),
    [
        ((3, 2, 1), 0.4, (0, 2), "pass"),
        ((3, 2, 1), 0.4, (2, 0), "value"),
        ((3, 2, 1), 0.4, (0, 1, 2), "shape"),
        ((3, 3, 1), 0.4, (1, 2), "pass"),  # the other of two tied boxes
        ((3, 3, 1), 0.4, (1, 0), "value"),
        ((3, 3, 1), 0.4, (0, 3), "value"),
        ((3, 2, 1), 0.5, (0, 1, 2), "pass"),
        ((3, 2, 1), 0.5, (0, 2), "unjudged"),  # the division may round up
        ((3, 2, 1), 0, (0,), "shape"),  # no rounding makes disjoint boxes overlap
    ],
)
def test_choices(scores, threshold, got, result):
    inputs = {"boxes": BOXES, "scores": f32(scores)}
    attrs = {"maxOutputSize": 3, "iouThreshold": threshold}
    assert outcome("NonMaxSuppressionV3", inputs, attrs, i32(got)) == result


@pytest.mark.parametrize(
    ("got", "valid", "result"),
    [
        ((0, 1, 2), 3, "pass"),
        ((0, 2, 0), 2, "pass"),
        ((0, 2, 1), 2, "value"),
        ((0, 0, 0), 1, "value"),
    ],
)
def test_padding_follows_the_backends_own_choice(got, valid, result):
    inputs = {"boxes": BOXES, "scores": f32([3, 2, 1])}
    attrs = {"maxOutputSize": 3, "padToMaxOutputSize": True}
    assert outcome("NonMaxSuppressionV4", inputs, attrs, i32(got), i32(valid)) == result


@pytest.mark.parametrize(("factor", "result"), [(1 + 2e-7, "pass"), (1 + 2e-5, "value")])
def test_soft_scores_are_bounded(factor, result):
    inputs = {"boxes": BOXES, "scores": f32([3, 2, 1])}
    attrs = {"maxOutputSize": 3, "iouThreshold": 1, "softNmsSigma": 0.5}
    scores = f32([3, 2 * np.exp(-0.25) * factor, 1])
    assert outcome("NonMaxSuppressionV5", inputs, attrs, i32([0, 1, 2]), scores) == result
