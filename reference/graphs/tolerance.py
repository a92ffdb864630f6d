"""How far a correct backend's outputs may lie from the reference's, however it rewrites a graph.

A sound rewrite gives the exact result of slightly changed operands, with each node's own error on
top. So the reference runs again with that much noise, and the tolerance is a multiple of how far
each element moves. docs/graphs.md has the chance of a false alarm.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Case, CaseFile, distance, dtype_of, identical
from ...core.errors import InvalidCall
from ...core.mismatch import Mismatch
from ...core.numerics import LIBRARY, NumericModel
from ..bounds import Bounded
from ..bounds.arithmetic import finite_magnitude
from ..noise import GraphNoise
from ..oracle.expectation import Expectation
from ..oracle.judge import Verdict
from .evaluation import Evaluation
from .rounding import Rounding

MULTIPLE = 4  # of an element's largest move
_FIRST_PAIRS, _PAIRS = 2, 12  # of runs, the second of each with the opposite noise
_HASTY_PAIRS = 3  # while shrinking, whose result is judged again in full
_LAST_PLACES = 8  # that any inexact output may be off by
_GROSS = 100  # times the tolerance, past which further runs would change nothing
_VAGUE = 0.25  # a tolerance of this share of the usual element says nothing


class GraphExpectation:
    """What one graph should give. The runs with noise are made only if an answer needs them."""

    def __init__(
        self, evaluation: Evaluation, numerics: NumericModel, *, hasty: bool = False
    ) -> None:
        self._evaluation, self._numerics = evaluation, numerics
        self._is_hasty, self._most_pairs = hasty, _HASTY_PAIRS if hasty else _PAIRS
        self._moves: list[Array] = [np.zeros(x.shape) for x in evaluation.outputs]
        self._pairs, self._steady = 0, True

    @property
    def outputs(self) -> list[Bounded]:
        return [Bounded.exact(x) for x in self._evaluation.outputs]

    def judge(self, got: Sequence[Array]) -> Verdict:
        want = self._evaluation.outputs
        if len(got) == len(want) and all(map(self._is_near, want, got)):
            return Verdict(elements=sum(x.size for x in want), evidence=[True] * len(want))
        # More runs only widen the tolerance. A shrunk graph is expected to fail, so needs them.
        for pairs in (1, _FIRST_PAIRS, self._most_pairs)[self._is_hasty :]:
            self._run_until(pairs)
            verdict = (expectation := self._expectation()).judge(got)
            if not verdict.mismatch:
                break
            if pairs >= _FIRST_PAIRS and self._is_plainly_wrong(expectation, verdict, got):
                break
        if verdict.elements > 1 or self._steady:
            vague = list(map(_vague_elements, expectation.outputs))
            verdict.unjudged = sum(vague)
            verdict.evidence = [2 * count <= x.size for count, x in zip(vague, want, strict=True)]
        else:
            verdict.evidence = [not x.size for x in want]
        return replace(verdict, notes=set(), worst=0.0)

    def excuse_for(self, failure: Mismatch) -> None:
        """Return nothing: a valid graph leaves no element open."""

    def witness(self, got: Sequence[Array] | None, before: Sequence[Case] = ()) -> CaseFile:
        self._run_until(self._most_pairs if got else _FIRST_PAIRS)
        return self._expectation().witness(got, before)

    def _is_near(self, want: Array, have: Array) -> bool:
        if identical(want, have):
            return True
        alike = (want.shape, want.dtype) == (have.shape, have.dtype)
        return alike and bool((distance(want, have) <= self._least(want)).all())

    def _least(self, want: Array) -> Any:
        if not dtype_of(want).is_float or not want.size or self._rounding.is_exact:
            return 0.0
        size = finite_magnitude(want.astype(np.float64))
        # Noise that is rounded to a coarser float on the way may vanish, and that rounding may too.
        eps = max(_LAST_PLACES * dtype_of(want).eps, self._rounding.coarsest)
        return eps * (size + _usual(size)) + self._numerics.underflow(dtype_of(want))

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding(self._evaluation, self._numerics)

    @np.errstate(all="ignore")
    def _noisy_moves(self, sign: int, gain: int) -> list[Array] | None:
        """Return how far each output moves in one run with noise; None if it may be anything."""
        usual, graph = self._evaluation.values, self._evaluation.graph
        machine = GraphNoise(self._rounding.amplitudes(gain), usual, self._pairs, sign)
        leaves = {**self._evaluation.case.inputs, **graph.constants}
        with suppress(InvalidCall):
            got = machine.run_graph(graph, {n: machine.disturbed(n, x) for n, x in leaves.items()})
            return list(map(distance, self._evaluation.outputs, got))
        return None

    def _run_until(self, pairs: int) -> None:
        while self._pairs < pairs and self._steady and not self._rounding.is_exact:
            # A comparison that never flips never moves, so the multiple must come before it.
            steps = self._rounding.half_steps or self._rounding.fused_steps
            is_quantised = steps and self._pairs >= _FIRST_PAIRS
            for sign, gain in product((1, -1), (1, MULTIPLE) if is_quantised else (1,)):
                moved = self._noisy_moves(sign, gain)
                self._steady &= moved is not None
                for index, gaps in enumerate(moved or ()):
                    self._moves[index] = np.maximum(self._moves[index], gaps / gain)
            self._pairs += 1

    def _expectation(self) -> Expectation:
        outputs = []
        for want, moves in zip(self._evaluation.outputs, self._moves, strict=True):
            # A few runs are a poor sample of one element, so none gets less than the usual move.
            moves = np.maximum(moves, _usual(moves)) if dtype_of(want).is_float else moves
            error = MULTIPLE * moves + self._least(want) if self._steady else np.inf
            outputs.append(replace(Bounded.exact(want), error=error, any_shape=not self._steady))
        return Expectation(None, self._evaluation.case, self._numerics, outputs)

    def _is_plainly_wrong(self, held: Expectation, verdict: Verdict, got: Sequence[Array]) -> bool:
        assert verdict.mismatch
        if verdict.mismatch.kind != "value":
            return True
        pairs = zip(held.outputs, got, strict=True)
        gross = sum(
            (distance(want.value, have) > _GROSS * want.error).sum() for want, have in pairs
        )
        # A decision that has not yet flipped leaves its element no tolerance at all.
        return bool(gross > (max(8, verdict.elements // 2) if self._rounding.decides else 0))


def _usual(sizes: Array) -> float:
    """Return the median, which a mask's vast values don't move."""
    return float(np.sort(sizes, None)[(sizes.size - 1) // 2]) if sizes.size else 0.0


def _vague_elements(output: Bounded) -> int:
    size = np.abs(output.value.astype(np.float64))
    scale = np.maximum(size, size[np.isfinite(size)].mean() if np.isfinite(size).any() else 0)
    least = 4 * LIBRARY.underflow(DTYPES[output.dtype])
    return int((output.errors > _VAGUE * scale + least).sum())
