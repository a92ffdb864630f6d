"""How well two models agree on one tensor, over all the samples."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from ....core import Array, Tensors, dtype_of
from ....reference.oracle.envelope import Spread
from .samples import Sample

TOP = (1, 5)
_VAST = 1e4
_AT_ONCE = 2**20  # elements


@dataclass
class Distance:
    """The relative RMS error, with the first tensor as the truth."""

    gap: float = 0.0  # both are Euclidean norms
    size: float = 0.0
    worst: float = 0.0  # of one sample
    elements: int = 0  # that are finite in the first

    def add(self, first: Array, second: Array) -> None:
        gap = size = 0.0
        for a, b in _parts(first, second):
            root = math.sqrt(a.size)
            gap = math.hypot(gap, Spread.between(a, b).rms * root)
            size = math.hypot(size, Spread.size_of(a).rms * root)
        self.gap, self.size = math.hypot(self.gap, gap), math.hypot(self.size, size)
        self.worst = max(self.worst, _relative(gap, size))
        self.elements += int(np.isfinite(first).sum()) if dtype_of(first).is_float else first.size

    @property
    def error(self) -> float:
        return _relative(self.gap, self.size)


def _parts(first: Array, second: Array, width: int = 1) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of both, so many at a time. A long prompt's logits are too many to widen."""
    a, b = (x.reshape(x.size // width, width) for x in (first, second))
    for start in range(0, len(a), step := max(_AT_ONCE // width, 1)):
        yield a[start : start + step], b[start : start + step]


def _mean_of(
    measure: Callable[[Array, Array], Array], first: Array, second: Array, width: int
) -> float:
    """Return the mean of a measure that is given rows in double precision, and has one for each."""
    wide = ((a.astype(np.float64), b.astype(np.float64)) for a, b in _parts(first, second, width))
    return float(np.concatenate(list(starmap(measure, wide))).mean())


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
        self._add_moments(first, second)
        ends = np.isinf(first)  # as a mask has, for which a narrower model may have its own largest
        self.lost_specials |= not (second[ends] * np.sign(first[ends]) >= _VAST).all()
        classes = next((size for size in first.shape[::-1] if size > 1), 1)
        for k in (k for k in TOP if k < classes):
            self._add_shared(
                sample, k, _mean_of(partial(_shared_at_top, k), first, second, classes)
            )
        if classes > 1 and (self.is_logits or classes in self.vocabulary):
            self.divergences.append(_mean_of(_divergence, first, second, classes))

    def _add_moments(self, first: Array, second: Array) -> None:
        finite = np.isfinite(first)
        mean = first.sum(where=finite, dtype=np.float64) / max(finite.sum(), 1)
        products = np.zeros((2, 2))
        for part in _parts(first, second):
            both = np.array([x[np.isfinite(part[0])] for x in part], np.float64)
            self.spread = math.hypot(self.spread, float(np.linalg.norm(both[0] - mean)))
            products += both @ both.T
        lengths = np.sqrt(products.diagonal()).prod()
        self.cosines.append(float(products[0, 1] / lengths if lengths else not products.any()))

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


def _divergence(first: Array, second: Array) -> Array:
    """Return the KL divergence of the second's softmax from the first's in each row, in nats."""

    def logarithms(logits: Array) -> Array:
        rows = logits - logits.max(-1, keepdims=True)
        return np.asarray(rows - np.log(np.exp(rows).sum(-1, keepdims=True)))

    p, q = logarithms(first), logarithms(second)
    terms = np.where(p > -np.inf, np.exp(p) * (p - q), 0)  # a class that is masked out adds nothing
    return np.asarray(np.nan_to_num(terms.sum(-1), nan=np.inf, posinf=np.inf).clip(0))


def _shared_at_top(k: int, a: Array, b: Array) -> Array:
    """Return the share of the k largest in each row of `b` that are among those of `a`."""
    chosen = np.argpartition(-b, k - 1, -1)[:, :k]
    cutoff = -np.partition(-a, k - 1, -1)[:, k - 1 : k]  # so that a tie is no disagreement
    kept = np.take_along_axis(a, chosen, -1) >= cutoff
    return np.asarray(np.mean(kept & ~np.isnan(np.take_along_axis(b, chosen, -1)), -1))
