"""NonMaxSuppression: the core op's contest, for each image and class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Theme, Values
from ..op import op, require, require_covered, require_shape
from ..ops import suppression as core
from ..signature import Indices
from .common import Flag, draw_flag, fixed, require_dtype, single


def _corners(fp: Arithmetic, centred: Array) -> tuple[Array, Array]:
    """Return the corners of [x, y, width, height] boxes, and how far rounding may move an IoU.

    Corners that are off by e change a side s by the share 2e/s. If r is the sum of these shares
    over two boxes, their overlap moves by r and their union by 2r, each as a share of the union.
    So the IoU moves by 3r to first order, and by no more than 4r or 1.
    """
    centres, sides = np.split(centred.astype(np.float64), 2, axis=1)
    corners = np.hstack([centres - sides / 2, centres + sides / 2])
    inexact = (corners.astype(np.float32) != corners).reshape(-1, 2, 2).any(axis=1)
    # The far corner may be taken from the near one, which rounds twice.
    shares = np.where(inexact, 4 * fp.u * (np.abs(centres / sides) + 0.5), 0).sum(axis=1)
    return corners, np.where(shares < 1 / 16, 4 * shares, 1.0)


def _boxes(centred: int) -> Values:
    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        boxes = np.reshape(
            [core.box_values(filler, dtype, shape[1:]) for _ in range(shape[0])], shape
        )
        first, second = np.split(boxes, 2, axis=2)
        return np.dstack([(first + second) / 2, np.abs(second - first)]) if centred else boxes

    return fill


def _scores(filler: Filler, dtype: str, shape: Shape) -> Array:
    row = core.score_values(soft=False)
    return np.reshape([row(filler, dtype, shape[2:]) for _ in range(shape[0] * shape[1])], shape)


def _calls(draw: Draw) -> Call:
    (count,) = draw.sizes(1, limit=1100)
    count += 6 if draw.theme is Theme.HIGH_RANK else 0
    batch, classes, centred = draw.pick(1, 1, 2), draw.pick(1, 2, 3), draw_flag(draw)
    inputs = {
        "boxes": draw.tensor((batch, count, 4), _boxes(centred)),
        "scores": draw.tensor((batch, classes, count), _scores),
    }
    shape = draw.pick((), (1,))
    most = draw.pick(None, 0, 1, 2, 3, 3, 5, 5, 10, 10, 20, 2**63 - 1 if count < 70 else 20)
    for name, value, dtype in (
        ("max_output_boxes_per_class", most, "int64"),
        ("iou_threshold", draw.pick(None, 0.5, 0.5, 0.5, 0.3, 0.3, 0.1, 0.75, 0, 1), "float32"),
        ("score_threshold", draw.pick(None, None, 0, 0.1, 0.4, -1), "float32"),
    ):
        if value is not None:
            inputs[name] = fixed(np.full(shape, value), dtype)
    return Call(inputs, {"center_point_box": centred})


def _traits(case: Case) -> Iterator[str]:
    if not np.any(case.inputs.get("iou_threshold", 0)):
        yield "no-overlap-allowed"


def _scalar(name: str, tensor: Array | None, dtype: str, default: float) -> float:
    if tensor is None:
        return default
    require_dtype(name, tensor, dtype)
    return float(single(name, tensor))


@op(
    "onnx.NonMaxSuppression",
    _calls,
    bound="exact; any order of tied scores, and either side of a threshold within rounding",
    fills=2,
    stretches=False,
    traits=_traits,
)
def non_max_suppression(
    fp: Arithmetic,
    boxes: Indices,
    scores: Array,
    max_output_boxes_per_class: Indices | None = None,
    iou_threshold: Indices | None = None,
    score_threshold: Indices | None = None,
    *,
    center_point_box: Flag = 0,
) -> Bounded:
    require_covered(scores.ndim == 3, "inputs.scores: must have rank 3")
    batch, classes, count = scores.shape
    require_dtype("boxes", boxes, "float32")
    require(boxes.shape == (batch, count, 4), f"inputs.boxes: must have shape {[batch, count, 4]}")
    most = _scalar("max_output_boxes_per_class", max_output_boxes_per_class, "int64", 0)
    require(most >= 0, "inputs.max_output_boxes_per_class: must not be negative")
    overlap = _scalar("iou_threshold", iou_threshold, "float32", 0)
    require(0 <= overlap <= 1, "inputs.iou_threshold: must be from 0 to 1")
    # The text keeps a score that equals the threshold, and ONNX's reference drops it. A threshold
    # that only rounds to this one allows both.
    least = np.nextafter(_scalar("score_threshold", score_threshold, "float32", -np.inf), -np.inf)
    contests = {}
    for image, kind in np.ndindex(batch, classes):
        corners, blur = _corners(fp, boxes[image]) if center_point_box else (boxes[image], None)
        limits = int(min(most, count)), overlap, float(least)
        contests[image, kind] = core.Rules(fp, corners, scores[image, kind], *limits, blur=blur)
    chosen = {key: core.suppressed(rules)[0] for key, rules in contests.items()}
    rows = [(*key, box) for key, each in chosen.items() for box in each.value]
    require_shape((len(rows), 3))

    def accepts(got: Sequence[Array]) -> Array:
        keys = list(map(tuple, got[0][:, :2].tolist()))
        in_order = keys == sorted(keys) and contests.keys() >= set(keys)
        picks = (
            (rules, got[0][(got[0][:, :2] == key).all(1), 2]) for key, rules in contests.items()
        )
        return np.asarray(in_order and all(core.is_allowed(*pick) for pick in picks))

    close = any(each.any_shape for each in chosen.values())
    result = Bounded(np.array(rows, np.int64).reshape(-1, 3), "int64", any_shape=close)
    if not all(each.is_exact for each in chosen.values()):
        return result.unjudged()
    unranked = np.isnan(scores).any() or (score_threshold is None and np.isneginf(scores).any())
    if unranked or np.isnan(least) or (center_point_box and (boxes[..., 2:] < 0).any()):
        reason = "a score that has no rank, or a negative side"
        result = replace(result, any_shape=True).leave_open(reason, True)
    return result.accepting(accepts)
