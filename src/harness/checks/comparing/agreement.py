"""How well two models agree on one tensor, over all the samples."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ....core import Array, Tensors, dtype_of
from ....reference.oracle.envelope import Spread, gaps_between

TOP = (1, 5)
_VAST = 1e4


@dataclass
class Distance:
    """The relative RMS error, with the first tensor as the truth."""

    gap: float = 0.0  # both are Euclidean norms
    size: float = 0.0
    worst: float = 0.0  # of one sample
    elements: int = 0  # that are finite in the first

    def add(self, first: Array, second: Array) -> None:
        root = math.sqrt(first.size)
        gap = Spread.of(gaps_between(first, second)).rms * root
        size = Spread.size_of(first).rms * root
        self.gap, self.size = math.hypot(self.gap, gap), math.hypot(self.size, size)
        self.worst = max(self.worst, _relative(gap, size))
        self.elements += int(np.isfinite(first).sum()) if dtype_of(first).is_float else first.size

    @property
    def error(self) -> float:
        return _relative(self.gap, self.size)


def _relative(gap: float, size: float) -> float:
    return gap / size if size else math.inf if gap else 0.0


class Sample(NamedTuple):
    """What the two models gave for one input."""

    number: int  # from 1
    feeds: Tensors  # of the first
    first: Array
    second: Array


@dataclass
class Agreement(Distance):
    spread: float = 0.0  # the norm of the first's distance from its mean, in each sample
    lost_specials: bool = False  # where the first is infinite, the second is no such number
    furthest: Sample = field(init=False, repr=False)
    cosines: list[float] = field(default_factory=list)
    shared: dict[int, list[float]] = field(default_factory=dict)  # by k: in each sample's top k

    @np.errstate(all="ignore")
    def add_sample(self, sample: Sample) -> None:
        first, second, worst = sample.first, sample.second, self.worst
        self.add(first, second)
        if self.worst > worst or not hasattr(self, "furthest"):
            self.furthest = sample
        if not first.size:
            return
        if not dtype_of(first).is_float:  # labels, which either are the same or are not
            self.shared.setdefault(1, []).append(float(np.mean(first == second)))
            return
        finite = np.isfinite(first)
        a, b = (x[finite].astype(np.float64) for x in (first, second))
        self.spread = math.hypot(self.spread, float(np.linalg.norm(a - a.mean()) if a.size else 0))
        ends = np.isinf(first)  # as a mask has, for which a narrower model may have its own largest
        self.lost_specials |= not (second[ends] * np.sign(first[ends]) >= _VAST).all()
        lengths = np.linalg.norm(a) * np.linalg.norm(b)
        self.cosines.append(float(a @ b / lengths) if lengths else float(np.array_equal(a, b)))
        classes = next((size for size in first.shape[::-1] if size > 1), 1)
        for k in (k for k in TOP if k < classes):
            self.shared.setdefault(k, []).append(_shared_at_top(first, second, classes, k))

    def figures(self) -> dict[str, float]:
        figures = {"error": self.error, "worst": self.worst}
        figures |= {"cosine": float(np.mean(self.cosines))} if self.cosines else {}
        return figures | {f"top{k}": float(np.mean(each)) for k, each in self.shared.items()}


def _shared_at_top(first: Array, second: Array, classes: int, k: int) -> float:
    """Return the share of the second's k largest in each row that are among the first's."""
    a, b = (x.reshape(-1, classes).astype(np.float64) for x in (first, second))
    chosen = np.argpartition(-b, k - 1, -1)[:, :k]
    cutoff = -np.partition(-a, k - 1, -1)[:, k - 1 : k]  # so that a tie is no disagreement
    kept = np.take_along_axis(a, chosen, -1) >= cutoff
    return float(np.mean(kept & ~np.isnan(np.take_along_axis(b, chosen, -1))))
