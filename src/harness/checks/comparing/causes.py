"""Which nodes make the error, and what keeping them as in the original wins back.

Wherever both models have a tensor, a run can go on with either one's nodes. So each figure here
comes from a run of the reference on a mixture of the two.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ....core import Array, Tensors
from ....core.results import SourceLine
from ..models.trace.case import ModelCase
from .agreement import Distance
from .drift import ROUNDING, Pair

MOST_ELEMENTS = 2**28  # of a model's tensors, all of which a mixed run holds
_NAMED = 5
_LEAST_WIN = 0.05  # of the error that is left, for a node to be named
_MOST_LEFT = 0.75
_SATURATED = 0.2  # past this, errors no longer add up as squares
_VAST = 1e6
# The runs of the search: as many as take this many elements of weights and tensors.
_SEARCH_ELEMENTS, _FEWEST_RUNS, _MOST_RUNS = 2**31, 32, 64


@dataclass(frozen=True)
class Cause:
    node: str  # of the original
    op: str
    counterpart: str  # the node of the second model that gives the same tensor
    made: float  # the error in its own output, given the original's inputs
    alone: float  # in the models' outputs, if it is the only node that differs
    left: float  # in the outputs, with it and the causes before it kept as in the original
    source: SourceLine | None


@dataclass(frozen=True)
class Causes:
    error: float  # of the second model, on this sample
    made: Mapping[str, float]  # by the second model's tensor
    makers: int  # nodes that make any error
    named: Sequence[Cause]

    @property
    def is_spread(self) -> bool:
        """Whether keeping the costliest nodes leaves most of the error."""
        return all(cause.left > _MOST_LEFT * self.error for cause in self.named)


class _Group(NamedTuple):
    square: float  # of the error that these nodes make together
    nodes: Sequence[str]


class Mixer:
    """Runs two models on one sample, each tensor by the nodes of either."""

    def __init__(
        self,
        cases: Sequence[ModelCase],
        feeds: Sequence[Tensors],
        pairs: Sequence[Pair],
        outputs: Collection[str],
    ) -> None:
        self._cases, self._feeds, self._pairs, self._outputs = cases, feeds, pairs, outputs
        self._computing = [case.computing() for case in cases]
        self._made: dict[Pair, float] = {}
        self._pure: list[dict[Pair, Array]] = []  # the tensors of each model by itself
        self._runs = 0

    @np.errstate(all="ignore")
    def causes(self) -> Causes:
        self._pure = [self._run(0, (), measuring=True), self._run(1, ())]
        made = dict.fromkeys((pair.node for pair in self._pairs), 0.0)
        for pair, error in self._made.items():
            made[pair.node] = max(made[pair.node], error)
        makers = sorted((n for n in made if made[n] > ROUNDING), key=made.__getitem__, reverse=True)
        error = self._error(self._pure[1])
        costliest = self._costliest(_Group(error**2, makers), made) if makers and error else []
        nodes = [group.nodes[0] for group in costliest]
        left = [self._error(self._run(1, nodes[: count + 1])) for count in range(len(nodes))]
        count = _worth_keeping([error, *left])
        pairs, sources = {pair.node: pair for pair in self._pairs}, self._cases[0].model.sources
        named = [
            Cause(
                *(node, pairs[node].op, pairs[node].counterpart, made[node]),
                *(math.sqrt(group.square), after, sources.get(node)),
            )
            for node, group, after in zip(nodes[:count], costliest, left, strict=False)
        ]
        by_tensor = {pair.tensor: error for pair, error in self._made.items()}
        return Causes(error, by_tensor, len(makers), named)

    def _costliest(self, everything: _Group, made: Mapping[str, float]) -> list[_Group]:
        """Return the nodes that alone move the outputs most, by halving the likeliest group."""
        size = sum(x.size for x in (*self._cases[0].model.weights(), *self._pure[0].values()))
        budget = self._runs + min(max(_SEARCH_ELEMENTS // (size or 1), _FEWEST_RUNS), _MOST_RUNS)
        groups = [everything]
        while True:
            groups.sort(key=lambda group: -group.square / math.sqrt(len(group.nodes)))
            singles = [group for group in groups if not group.nodes[1:]][:_NAMED]
            least = singles[-1].square if len(singles) == _NAMED else -1
            whole = next((g for g in groups if g.nodes[1:] and g.square > least), None)
            if not whole or (singles and self._runs >= budget):
                return [group for group in singles if group.square]
            groups.remove(whole)
            groups += self._halves(whole, made)

    def _halves(self, whole: _Group, made: Mapping[str, float]) -> list[_Group]:
        """Split a group in two that make as much error, which soon leaves a coarse node alone."""
        sums = list(accumulate(made[node] ** 2 for node in whole.nodes))
        middle = max(sum(2 * each <= sums[-1] for each in sums), 1)
        first, rest = self._measured(whole.nodes[:middle]), whole.nodes[middle:]
        if not rest[1:] or whole.square > _SATURATED**2 or first.square >= whole.square:
            return [first, self._measured(rest)]
        return [first, _Group(whole.square - first.square, rest)]

    def _measured(self, nodes: Sequence[str]) -> _Group:
        return _Group(self._error(self._run(0, set(nodes))) ** 2, nodes)

    def _error(self, tensors: Mapping[Pair, Array]) -> float:
        outputs = (pair for pair in self._pairs if pair.names[0] in self._outputs)
        return max(_relative(self._pure[0][pair], tensors[pair]) for pair in outputs)

    def _run(
        self, model: int, swapped: Collection[str], *, measuring: bool = False
    ) -> dict[Pair, Array]:
        """Run the first model or the second, with the other's nodes in place of those `swapped`."""
        self._runs += 1
        values, tensors = [dict(feeds) for feeds in self._feeds], dict[Pair, Array]()
        is_pure = bool(self._pure)  # so far
        for pair in self._pairs:
            side = model != (pair.node in swapped)
            is_pure &= side == model
            x = self._pure[model][pair] if is_pure else self._tensor(side, pair, values)
            if measuring:
                self._made[pair] = _relative(x, self._tensor(1, pair, values))
            tensors[pair] = x
            for held, name, dtype in zip(values, pair.names, pair.dtypes, strict=True):
                held[name] = x.astype(dtype, copy=False)
        return tensors

    def _tensor(self, model: int, pair: Pair, values: Sequence[dict[str, Array]]) -> Array:
        return self._computing[model](pair.names[model], values[model])


def _worth_keeping(errors: Sequence[float]) -> int:
    """Return how many nodes to name, given the error before each is kept and after the last.

    Where one halves what is left, those after it are no more than the background. Where none wins
    anything, all are named, to show that.
    """
    least = accumulate(errors, min)  # errors may cancel, so keeping a node can make things worse
    shares = [after / before if before > ROUNDING else 1 for before, after in pairwise(least)]
    for most in (0.5, 1 - _LEAST_WIN):
        if winning := [place for place, share in enumerate(shares, 1) if share < most]:
            return winning[-1]
    return len(shares)


def _relative(first: Array, second: Array) -> float:
    (distance := Distance()).add(first, second)
    return min(distance.error, _VAST)
