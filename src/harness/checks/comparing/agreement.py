"""How well two models agree on one tensor, over all the samples."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ....core import Array, Tensors, dtype_of
from ....reference.oracle.envelope import Spread, gaps_between
from .samples import Sample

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


class Answers(NamedTuple):
    """What the two models gave for one sample."""

    sample: Sample
    first: Tensors
    second: Tensors


@dataclass
class Agreement(Distance):
    is_logits: bool = False  # by its name
    vocabulary: Container[int | None] = ()  # a last axis of such a size has logits too
    spread: float = 0.0  # the norm of the first's distance from its mean, in each sample
    lost_specials: bool = False  # where the first is infinite, the second is no such number
    furthest: Sample = field(init=False, repr=False)
    first: Array = field(init=False, repr=False)  # both for that sample
    second: Array = field(init=False, repr=False)
    most_reranked: str = ""  # the sample with the least top-1 agreement
    cosines: list[float] = field(default_factory=list)
    divergences: list[float] = field(default_factory=list)
    shared: dict[int, list[float]] = field(default_factory=dict)  # by k: in each sample's top k

    @np.errstate(all="ignore")
    def add_sample(self, sample: Sample, first: Array, second: Array) -> None:
        worst = self.worst
        self.add(first, second)
        if self.worst > worst or not hasattr(self, "furthest"):
            self.furthest, self.first, self.second = sample, first, second
        if not first.size:
            return
        if not dtype_of(first).is_float:  # labels, which either are the same or are not
            self._add_shared(sample, 1, float(np.mean(first == second)))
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
            self._add_shared(sample, k, _shared_at_top(first, second, classes, k))
        if classes > 1 and (self.is_logits or classes in self.vocabulary):
            self.divergences.append(_divergence(first, second, classes))

    def _add_shared(self, sample: Sample, k: int, share: float) -> None:
        earlier = self.shared.setdefault(k, [])
        if k == 1 and share < min(earlier, default=math.inf):
            self.most_reranked = sample.name
        earlier.append(share)

    def figures(self) -> dict[str, Any]:
        figures = {"error": self.error, "worst": self.worst, "worst_sample": self.furthest.name}
        figures |= {"kl": float(np.mean(self.divergences))} if self.divergences else {}
        figures |= {"cosine": float(np.mean(self.cosines))} if self.cosines else {}
        return figures | {f"top{k}": float(np.mean(each)) for k, each in self.shared.items()}


def _divergence(first: Array, second: Array, classes: int) -> float:
    """Return the mean KL divergence of the second's softmax from the first's, in nats."""

    def logarithms(logits: Array) -> Array:
        rows = logits.reshape(-1, classes).astype(np.float64)
        rows -= rows.max(-1, keepdims=True)
        return np.asarray(rows - np.log(np.exp(rows).sum(-1, keepdims=True)))

    p, q = logarithms(first), logarithms(second)
    terms = np.where(p > -np.inf, np.exp(p) * (p - q), 0)  # a class that is masked out adds nothing
    return max(float(np.nan_to_num(terms.sum(-1).mean(), nan=np.inf, posinf=np.inf)), 0.0)


def _shared_at_top(first: Array, second: Array, classes: int, k: int) -> float:
    """Return the share of the second's k largest in each row that are among the first's."""
    a, b = (x.reshape(-1, classes).astype(np.float64) for x in (first, second))
    chosen = np.argpartition(-b, k - 1, -1)[:, :k]
    cutoff = -np.partition(-a, k - 1, -1)[:, k - 1 : k]  # so that a tie is no disagreement
    kept = np.take_along_axis(a, chosen, -1) >= cutoff
    return float(np.mean(kept & ~np.isnan(np.take_along_axis(b, chosen, -1))))
