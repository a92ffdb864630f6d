"""Shrinking a failing case as concrete tensors, under a budget of backend calls."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice

from ...core import Case
from ...core.results import WRONG_ANSWERS
from ...reference.cases.moves import bold_slices
from ...reference.cases.traits import is_model_sized
from .attempt import Attempt, Outcome
from .subject import Move, Subject

_AHEAD, _LOOKED_AT = 6, 200  # candidates in one module, and those among which they are sought


@dataclass
class Budget:
    calls: int = 500
    candidates: int = 4000  # most are invalid, and cost only the reference's refusal
    workers: int = 24  # tries that crash or hang
    stalls: int = 2  # tries that hang or fill the memory, unless that is the fault itself
    seconds: float = math.inf  # for each try
    elements: float = math.inf  # of all the cases tried
    modules: int = 4  # that a backend may have to compile; new values cost it nothing

    @property
    def spent(self) -> bool:
        return min(self.calls, self.candidates, self.workers, self.stalls, self.elements) <= 0


class Shrinker:
    """Simplifies a failing case for as long as `persists` says that it fails in the same way.

    Pass `like` if `persists` accepts only failures like that one. Other answers then skip the judge
    where they can.
    """

    def __init__(
        self,
        attempt: Attempt,
        start: Outcome,
        persists: Callable[[Outcome], bool],
        budget: Budget,
        like: Outcome | None = None,
    ) -> None:
        self.best = start
        self._like = like
        self._attempt = attempt
        self._persists = persists
        self._budget = budget
        self._tried: set[int] = set()
        self._compiles = start.compiled
        # Candidates go to a compiler several at once, unless the error of one would stop them all.
        self._joins = start.compiled and bool(
            start.mismatch and start.mismatch.kind in WRONG_ANSWERS
        )
        self._compiled = {_structure(start.case)}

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
            if (key := hash(_identity(case))) not in self._tried and self._affords(
                case, move, place
            ):
                self._tried.add(key)
                self._budget.candidates -= 1
                if self._improves(case):
                    return place
        return None

    def _affords(self, case: Case, move: Move, place: int) -> bool:
        """Say whether a candidate may be tried. A compiler gets it with the next ones, at once."""
        if not self._compiles or _structure(case) in self._compiled:
            return True
        if self._budget.modules <= 0 or not self.best.subject.simpler(case):
            return False
        self._budget.modules -= 1
        cases = [case]
        if self._joins:
            subject = self.best.subject
            later = subject.moves[subject.moves.index(move) + 1 :] if move in subject.moves else ()
            coming = chain(
                islice(subject.candidates(move), place, None), *map(subject.candidates, later)
            )
            new = (c for c in islice(coming, _LOOKED_AT) if _structure(c) not in self._compiled)
            cases = [
                simpler.case for simpler in islice(filter(None, map(subject.simpler, new)), _AHEAD)
            ]
            self._attempt(self.best.subject, cases)
        self._compiled.update(map(_structure, [case, *cases]))
        return True

    def _variant(self, case: Case) -> Subject | None:
        """Return the case if it is valid and adds no complication, which may hide this fault."""
        best = self.best.subject
        other = best.variant(case)
        return other if other and other.complications <= best.complications else None

    def _improves(self, case: Case) -> bool:
        if not (other := self.best.subject.simpler(case)):
            return False
        if persists := self._persists(outcome := self._run(other, self._like)):
            self.best = outcome
        return persists

    def _run(self, subject: Subject, like: Outcome | None = None) -> Outcome:
        outcome = self._attempt(subject, cap=self._budget.seconds, like=like)
        self._budget.calls -= 1
        self._budget.elements -= subject.case.size
        self._budget.workers -= outcome.answer.fatal
        self._budget.stalls -= outcome.answer.at_limit and not self.best.answer.at_limit
        return outcome

    def essential_traits(self) -> frozenset[str]:
        """Return the best case's traits, less each choice that makes no difference."""
        traits, most = set(self.best.traits), 2 if self._compiles else None
        if self._joins:
            most = None
            choices = (
                forms for *_, others in self.best.subject.other_choices() for forms in others
            )
            valid = (islice(filter(None, map(self._variant, forms)), 1) for forms in choices)
            self._attempt(self.best.subject, [other.case for other in chain.from_iterable(valid)])
        for trait, is_plain, alternatives in self.best.subject.other_choices():
            if self._budget.stalls <= 0:
                break
            tried = [
                outcome for forms in alternatives[:most] if (outcome := self._try_forms(forms))
            ]
            persists = [self._persists(outcome) for outcome in tried if outcome.judged]
            # A plain choice that the rest of the call forces says nothing about the fault.
            if (persists and all(persists)) or (is_plain and not tried):
                traits.discard(trait)
        return frozenset(traits)

    def _try_forms(self, forms: Iterable[Case]) -> Outcome | None:
        """Return the first form in which the failure persists, or else the last that could run."""
        outcome = None
        for other in islice(filter(None, map(self._variant, forms)), 1 if self._compiles else None):
            if self._persists(outcome := self._run(other)):
                break
            if other.complications != self.best.subject.complications:
                outcome = None  # it may pass for what it lacks, and not for the choice
        return outcome


def cut_down(attempt: Attempt, start: Outcome, persists: Callable[[Outcome], bool]) -> Outcome:
    """Shrink a model's large tensors coarsely, unless each try would cost a worker."""
    shrinker = Shrinker(attempt, start, persists, Budget(120, workers=6))
    return start if start.answer.fatal else shrinker.shrink([bold_slices])


def _structure(case: Case) -> Hashable:
    tensors = tuple((name, x.shape, x.dtype) for name, x in case.inputs.items())
    return tensors, repr(case.attrs), case.setup, case.graph and case.graph.identity


def _identity(case: Case) -> Hashable:
    return _structure(case), *(x.tobytes() for x in case.inputs.values())
