"""Non-maximum suppression: choosing the best boxes that don't overlap too much."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import ULP, Arithmetic, Bounded, function
from ..drawing import Call, Draw, Filler, Palette, Tensor, Theme, Values
from ..op import op, require
from ..signature import Indices

_SIDES = np.array([[-1.0], [0.0], [1.0]])  # rows of an interval: least, true and greatest


def _limit(threshold: float) -> Array:
    """Return a threshold's greatest, true and least value, as it may be rounded to float32."""
    rounded = float(np.float32(threshold))
    return np.array([[max(threshold, rounded)], [rounded], [min(threshold, rounded)]])


@dataclass(frozen=True, eq=False)
class Rules:
    fp: Arithmetic
    boxes: Array
    scores: Array
    most: int
    iou_threshold: float
    score_threshold: float
    sigma: float = 0.0
    blur: Array | None = None  # how far the rounding of each box's corners may move an IoU


class _Contest:
    """The boxes still in the running: surely, truly and possibly, in three rows."""

    def __init__(self, rules: Rules) -> None:
        self.rules, fp = rules, rules.fp
        corners = rules.boxes.astype(np.float64).reshape(-1, 2, 2)
        self._starts, self._ends = corners.min(axis=1), corners.max(axis=1)
        self.areas = (self._ends - self._starts).prod(axis=1)
        self._least_score, self._most_overlap = map(
            _limit, (rules.score_threshold, rules.iou_threshold)
        )
        # An area has 3 roundings. The union, at least half of the two areas, gathers 12.
        self._iou_error = 16 * fp.u + fp.numerics.functions["div"].ulps * ULP
        self.scores = np.tile(rules.scores.astype(np.float64), (3, 1))
        self.running = self.scores > self._least_score

    def _overlaps(self, box: int) -> Array:
        sides = np.minimum(self._ends, self._ends[box]) - np.maximum(
            self._starts, self._starts[box]
        )
        shared = np.maximum(sides, 0).prod(axis=1)
        with np.errstate(all="ignore"):
            return np.where(shared > 0, shared / (self.areas + self.areas[box] - shared), 0.0)

    def take(self, box: int) -> None:
        fp, overlaps = self.rules.fp, self._overlaps(box)
        self.running[:, box] = False
        if not self.rules.sigma:
            blur = 0.0 if self.rules.blur is None else self.rules.blur + self.rules.blur[box]
            seen = overlaps - _SIDES * (overlaps * self._iou_error + blur)
            self.running &= seen <= self._most_overlap[::-1]
            return
        exponent = -0.5 * overlaps**2 / self.rules.sigma
        decay = function(fp, "exp", fp.result(exponent, 3 * self._iou_error * np.abs(exponent)))
        error = np.where(overlaps > 0, decay.error + 2 * fp.u * decay.value, 0.0)
        self.scores *= np.maximum(decay.value + _SIDES * error, 0)
        self.scores += _SIDES * np.where(overlaps > 0, fp.tiny, 0)
        self.running &= self.scores > self._least_score

    def contenders(self) -> Array:
        """The boxes that a correct backend may take next."""
        to_beat = self.scores[0].max(where=self.running[0], initial=-np.inf)
        return np.asarray(self.running[2] & (self.scores[2] >= to_beat))


def _replayed(rules: Rules, chosen: Array) -> Array | None:
    """The intervals of the scores of `chosen`, if a correct backend may choose them."""
    contest, scores = _Contest(rules), np.empty((3, chosen.size))
    for place, box in enumerate(chosen):
        if not (0 <= box < rules.scores.size and contest.contenders()[box]):
            return None
        scores[:, place] = contest.scores[:, box]
        contest.take(box)
    return scores if chosen.size == rules.most or not contest.running[0].any() else None


def suppressed(rules: Rules) -> tuple[Bounded, Bounded]:
    """The chosen boxes and their scores. `any_shape` tells whether another choice is right too."""
    count = rules.scores.size
    require(rules.scores.ndim == 1, "inputs.scores: must be a vector")
    require(rules.boxes.shape == (count, 4), "inputs.boxes: must have 4 numbers for each score")
    require(rules.most >= 0, "attrs.maxOutputSize: must not be negative")
    require(0 <= rules.iou_threshold <= 1, "attrs.iouThreshold: must be from 0 to 1")
    require(rules.sigma >= 0, "attrs.softNmsSigma: must not be negative")
    contest, close = _Contest(rules), False
    chosen: list[int] = []
    intervals = []
    while len(chosen) < rules.most:
        contenders = contest.contenders()
        close = close or contenders.sum() > 1 or bool((contenders & ~contest.running[0]).any())
        if not contest.running[1].any():
            break
        chosen.append(int(np.where(contest.running[1], contest.scores[1], -np.inf).argmax()))
        intervals.append(contest.scores[:, chosen[-1]].copy())
        contest.take(chosen[-1])
    low, value, high = np.reshape(intervals, (-1, 3)).T
    error = np.where(np.isfinite(value), np.maximum(high - value, value - low), 0.0)
    indices = Bounded(np.array(chosen, np.int32), "int32", any_shape=close)
    scores = Bounded(value, rules.fp.dtype, error, any_shape=close)
    areas = contest.areas[contest.areas != 0]
    measurable = ((areas > 2.0**-100) & (areas < 2.0**100)).all()
    # Decay raises a negative score, and implementations notice that at different times.
    if not measurable or (rules.sigma and (rules.scores < 0).any() and rules.score_threshold < 0):
        return replace(indices.unjudged(), any_shape=True), replace(
            scores.unjudged(), any_shape=True
        )
    return indices, scores


def is_allowed(rules: Rules, chosen: Array) -> Array:
    return np.asarray(_replayed(rules, chosen) is not None)


def box_values(filler: Filler, dtype: str, shape: Shape) -> Array:
    rng, count = filler.rng, shape[0]
    if filler.palette in (Palette.INTEGERS, Palette.TIES):  # touching, flat and equal boxes
        starts, sides = rng.integers(-2, 4, (count, 2)), rng.integers(0, 5, (count, 2))
        boxes = np.hstack([starts, starts + sides]).astype(float)
    else:  # clusters, as a detector gives them
        corners, spans = rng.random((3, 2)), rng.uniform(0.1, 0.6, (3, 2))
        boxes = np.hstack([corners, corners + spans])[rng.integers(0, 3, count)]
        boxes = (boxes + rng.normal(0, 0.05, shape)) * rng.choice([1, 1, 640, 1e-3])
    # Any two opposite corners name a box.
    orders = np.array([[0, 1, 2, 3], [2, 3, 0, 1], [2, 1, 0, 3], [0, 3, 2, 1]])
    return np.take_along_axis(boxes, orders[rng.integers(0, rng.choice([1, 4]), count)], axis=1)


def score_values(soft: bool) -> Values:
    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        if filler.palette is Palette.INTEGERS:  # distinct, and some equal to a threshold
            return (filler.rng.permutation(shape[0]) - (0 if soft else 1)) / 4
        if soft or filler.palette in (Palette.ONE_SIGN, Palette.WIDE):
            return np.asarray(filler.rng.random(shape))
        scores = filler.fill(dtype, shape)
        return np.where(np.abs(scores) < 2.0**-126, 0, scores)  # flushing one changes the shape

    return values


def _calls(**options: tuple[Any, ...]) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        (count,) = draw.sizes(1, limit=1100)
        count += 6 if draw.theme is Theme.HIGH_RANK else 0
        attrs = {name: draw.pick(*values) for name, values in options.items()} | {
            # The public op asks for no more boxes than there are.
            "maxOutputSize": min(count, draw.pick(0, 1, 2, 3, 5, 5, 10, 10, 10, 20)),
            "iouThreshold": draw.pick(0.5, 0.5, 0.5, 0.3, 0.3, 0.1, 0.75, 0, 1),
            "scoreThreshold": draw.pick(-np.inf, -np.inf, 0, 0.1, 0.5, -1),
        }
        scores = draw.tensor((count,), score_values(bool(attrs.get("softNmsSigma"))))
        return Call({"boxes": Tensor("float32", (count, 4), box_values), "scores": scores}, attrs)

    return strategy


def _traits(case: Case) -> Iterator[str]:
    if case.attrs.get("softNmsSigma"):
        yield "soft"
    if case.attrs["iouThreshold"] == 0:
        yield "no-overlap-allowed"


_DETAILS: dict[str, Any] = {
    "stretches": False,
    "bound": "exact; any order of tied scores, and either side of a threshold within rounding",
    "fills": 2,
    "traits": _traits,
}


@op("NonMaxSuppressionV3", _calls(), **_DETAILS)
def non_max_suppression(
    fp: Arithmetic,
    boxes: Indices,
    scores: Array,
    *,
    maxOutputSize: int,
    iouThreshold: float = 0.5,
    scoreThreshold: float = -np.inf,
) -> Bounded:
    rules = Rules(fp, boxes, scores, maxOutputSize, iouThreshold, scoreThreshold)
    return suppressed(rules)[0].accepting(lambda got: is_allowed(rules, got[0]))


@op("NonMaxSuppressionV4", _calls(padToMaxOutputSize=(False, True)), **_DETAILS)
def non_max_suppression_padded(
    fp: Arithmetic,
    boxes: Indices,
    scores: Array,
    *,
    maxOutputSize: int,
    iouThreshold: float = 0.5,
    scoreThreshold: float = -np.inf,
    padToMaxOutputSize: bool = False,
) -> list[Bounded]:
    rules = Rules(fp, boxes, scores, maxOutputSize, iouThreshold, scoreThreshold)
    indices = suppressed(rules)[0]
    valid = Bounded(np.asarray(indices.value.size, np.int32), "int32", indices.error)
    if padToMaxOutputSize:
        padded = np.pad(indices.value, (0, maxOutputSize - indices.value.size))
        indices = replace(indices, value=padded, any_shape=False)

    def accepts(got: Sequence[Array]) -> Array:
        listed, count = got[0], int(got[1])
        fits = 0 <= count <= listed.size if padToMaxOutputSize else count == listed.size
        return np.asarray(fits and not listed[count:].any() and is_allowed(rules, listed[:count]))

    return [indices.accepting(accepts), valid.accepting(accepts)]


@op("NonMaxSuppressionV5", _calls(softNmsSigma=(0, 0, 0.1, 0.5, 1)), **_DETAILS)
def non_max_suppression_with_scores(
    fp: Arithmetic,
    boxes: Indices,
    scores: Array,
    *,
    maxOutputSize: int,
    iouThreshold: float = 0.5,
    scoreThreshold: float = -np.inf,
    softNmsSigma: float = 0,
) -> list[Bounded]:
    rules = Rules(fp, boxes, scores, maxOutputSize, iouThreshold, scoreThreshold, softNmsSigma)
    indices, decayed = suppressed(rules)

    def accepts_scores(got: Sequence[Array]) -> Array:
        if (allowed := _replayed(rules, got[0])) is None:
            return np.asarray(False)
        return np.asarray((allowed[0] <= got[1]) & (got[1] <= allowed[2]))

    return [
        indices.accepting(lambda got: is_allowed(rules, got[0])),
        decayed.accepting(accepts_scores),
    ]
