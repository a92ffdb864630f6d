"""Shrinking a failing case as concrete tensors, under a budget of backend calls."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from ...core import Case
from ...reference.cases.moves import bold_slices
from ...reference.cases.traits import is_model_sized
from .attempt import Attempt, Outcome
from .subject import Move, Subject


@dataclass
class Budget:
    calls: int = 500
    candidates: int = 4000  # most are invalid, and cost only the reference's refusal
    workers: int = 24  # tries that crash or hang
    seconds: float = math.inf  # for each try
    elements: float = math.inf  # of all the cases tried

    @property
    def spent(self) -> bool:
        return min(self.calls, self.candidates, self.workers, self.elements) <= 0


class Shrinker:
    """Simplifies a failing case for as long as `persists` says that it fails in the same way."""

    def __init__(
        self, attempt: Attempt, start: Outcome, persists: Callable[[Outcome], bool], budget: Budget
    ) -> None:
        self.best = start
        self._attempt = attempt
        self._persists = persists
        self._budget = budget
        self._tried: set[int] = set()

    def shrink(self, moves: Sequence[Move] = ()) -> Outcome:
        while is_model_sized(self.best.case) and not self._budget.spent:  # each try is costly
            if all(self._first_to_improve(move) is None for move in self.best.subject.bold_moves):
                break
        moves, idle = moves or self.best.subject.moves, 0
        for move in cycle(moves):
            if idle == len(moves) or self._budget.spent:
                break
            idle, place = idle + 1, 0
            # The candidates before a good one have just failed, so they wait for the next round.
            while (found := self._first_to_improve(move, place)) is not None:
                idle, place = 0, found
        return self.best

    def _first_to_improve(self, move: Move, start: int = 0) -> int | None:
        """Try a move's candidates from this one on, and return the place of the one it keeps."""
        for place, case in islice(enumerate(self.best.subject.candidates(move)), start, None):
            if self._budget.spent:
                break
            if (key := hash(_identity(case))) not in self._tried:
                self._tried.add(key)
                self._budget.candidates -= 1
                if self._improves(case):
                    return place
        return None

    def _variant(self, case: Case) -> Subject | None:
        """Return the case if it is valid and adds no complication, which may hide this fault."""
        best = self.best.subject
        other = best.variant(case)
        return other if other and other.complications <= best.complications else None

    def _improves(self, case: Case) -> bool:
        if not (other := self.best.subject.simpler(case)):
            return False
        if persists := self._persists(outcome := self._run(other)):
            self.best = outcome
        return persists

    def _run(self, subject: Subject) -> Outcome:
        outcome = self._attempt(subject, cap=self._budget.seconds)
        self._budget.calls -= 1
        self._budget.elements -= subject.case.size
        self._budget.workers -= outcome.answer.fatal
        return outcome

    def essential_traits(self) -> frozenset[str]:
        """Return the best case's traits, less each choice that makes no difference."""
        traits = set(self.best.traits)
        for trait, is_plain, alternatives in self.best.subject.other_choices():
            tried = [outcome for forms in alternatives if (outcome := self._try_forms(forms))]
            persists = [self._persists(outcome) for outcome in tried if outcome.judged]
            # A plain choice that the rest of the call forces says nothing about the fault.
            if (persists and all(persists)) or (is_plain and not tried):
                traits.discard(trait)
        return frozenset(traits)

    def _try_forms(self, forms: Iterable[Case]) -> Outcome | None:
        """Return the first form in which the failure persists, or else the last that could run."""
        outcome = None
        for other in filter(None, map(self._variant, forms)):
            if self._persists(outcome := self._run(other)):
                break
            if other.complications != self.best.subject.complications:
                outcome = None  # it may pass for what it lacks, and not for the choice
        return outcome


def cut_down(attempt: Attempt, start: Outcome, persists: Callable[[Outcome], bool]) -> Outcome:
    """Shrink a model's large tensors coarsely, unless each try would cost a worker."""
    shrinker = Shrinker(attempt, start, persists, Budget(120, workers=6))
    return start if start.answer.fatal else shrinker.shrink([bold_slices])


def _identity(case: Case) -> Hashable:
    tensors = tuple((n, x.shape, x.dtype, x.tobytes()) for n, x in case.inputs.items())
    return tensors, repr(case.attrs), case.setup, case.graph and case.graph.identity
