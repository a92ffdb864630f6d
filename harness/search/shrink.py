"""Shrinking a failing case as concrete tensors, under a budget of backend calls."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.case import Case
from ...core.dtypes import dtype_name
from ...core.errors import InvalidCall
from ...reference.cases import moves, value_moves
from ...reference.cases.traits import DTYPE, choice_trait, is_choice
from ...reference.op import Op
from ...reference.signature import REQUIRED
from ..workers.runner import Runner
from .attempt import Outcome, Prepared, attempt

MOVES: tuple[Callable[[Op, Case], Iterator[Case]], ...] = (
    moves.single_element,
    value_moves.plain_values,
    moves.fewer_inputs,
    moves.own_moves,
    moves.slices,
    moves.fewer_axes,
    moves.simpler_attributes,
    moves.plainer_shapes,
    moves.commoner_dtype,
    value_moves.plainer_elements,
)


@dataclass
class Budget:
    calls: int = 500
    candidates: int = 4000  # most are invalid, and cost only the reference's refusal
    workers: int = 24  # tries that crash or hang
    timeout: float | None = None

    @property
    def spent(self) -> bool:
        return min(self.calls, self.candidates, self.workers) <= 0


class Shrinker:
    """`persists` says whether an outcome still shows what is being shrunk."""

    def __init__(
        self, runner: Runner, start: Outcome, persists: Callable[[Outcome], bool], budget: Budget
    ) -> None:
        self.best = start
        self._runner = runner
        self._op = start.prepared.op
        self._persists = persists
        self._budget = budget
        self._tried: set[int] = set()
        self._weight = self._weigh(start.prepared)

    def shrink(self) -> Outcome:
        progress = True
        while progress and not self._budget.spent:
            progress = False
            for move in MOVES:
                while any(self._improves(case) for case in self._candidates(move)):
                    progress = True
        return self.best

    def _candidates(self, move: Callable[[Op, Case], Iterator[Case]]) -> Iterator[Case]:
        for case in move(self._op, self.best.case):
            if self._budget.spent:
                return
            if (key := hash(_identity(case))) not in self._tried:
                self._tried.add(key)
                self._budget.candidates -= 1
                yield case

    def _improves(self, case: Case) -> bool:
        if not (prepared := vetted(self._op, case, self._runner)):
            return False
        # A new complication could lead to another fault, which would then hide this one.
        if not _complications(prepared) <= _complications(self.best.prepared):
            return False
        if (weight := self._weigh(prepared)) >= self._weight:
            return False
        if not self._persists(outcome := self._run(prepared)):
            return False
        self.best, self._weight = outcome, weight
        return True

    def _run(self, prepared: Prepared) -> Outcome:
        outcome = attempt(self._runner, prepared, timeout=self._budget.timeout)
        self._budget.calls -= 1
        self._budget.workers -= outcome.answer.fatal
        return outcome

    def _weigh(self, prepared: Prepared) -> tuple[float, ...]:
        op, case = self._op, prepared.case
        lead = op.lead(case)
        return (
            len(_complications(prepared)),
            case.size,
            sum(x.ndim + sum(x.shape) + 1 for x in case.inputs.values()),
            0 if lead is None else op.dtypes.index(dtype_name(lead)),
            sum(
                0 if case.attrs[name] == attr.default else 1 + _attribute_weight(case.attrs[name])
                for name, attr in op.signature.attrs.items()
            ),
            value_moves.value_weight(op, case),
        )

    def essential_traits(self) -> frozenset[str]:
        """The best case's traits, less each choice that makes no difference."""
        traits = set(self.best.traits)
        for trait, is_plain, alternatives in self._other_choices():
            tried = [outcome for forms in alternatives if (outcome := self._telling(forms))]
            persists = [self._persists(outcome) for outcome in tried if outcome.judged]
            # A plain choice that the rest of the call forces says nothing about the fault.
            if (persists and all(persists)) or (is_plain and not tried):
                traits.discard(trait)
        return frozenset(traits)

    def _telling(self, forms: Iterable[Case]) -> Outcome | None:
        """The first form in which the failure persists, or else the last one that could run."""
        needed, outcome = _complications(self.best.prepared), None
        for case in forms:
            if (other := vetted(self._op, case, self._runner)) and _complications(other) <= needed:
                if self._persists(outcome := self._run(other)):
                    break
                if _complications(other) != needed:
                    outcome = None  # it may pass for what it lacks, and not for the choice
        return outcome

    def _other_choices(self) -> Iterator[tuple[str, bool, list[Iterable[Case]]]]:
        """Each choice; whether it is the plainest; and for each other value, the case's forms."""
        op, case = self._op, self.best.case
        if (lead := op.lead(case)) is not None:
            dtypes = [dtype for dtype in op.dtypes if dtype != dtype_name(lead)]
            variants = (moves.in_dtype(op, case, dtype) for dtype in dtypes)
            yield f"{DTYPE}={dtype_name(lead)}", False, [[other] for other in variants if other]
        for name, attr in op.signature.attrs.items():
            if attr.choices:
                trait = next(t for t in self.best.traits if t.startswith(f"{name}="))
                values = [value for value in attr.choices if choice_trait(name, value) != trait]
                plainest = attr.choices[0] if attr.default is REQUIRED else attr.default
                forms: list[Iterable[Case]] = [moves.with_choice(case, name, v) for v in values]
                yield trait, trait == choice_trait(name, plainest), forms


def vetted(op: Op, case: Case, runner: Runner) -> Prepared | None:
    """The case ready to run, if the op accepts it."""
    try:
        prepared = Prepared(op, op.complete(case))
        prepared.vet(runner.model)
    except InvalidCall:
        return None
    return prepared


def _complications(prepared: Prepared) -> set[str]:
    return {trait for trait in prepared.traits if not is_choice(trait)}


def _identity(case: Case) -> Hashable:
    tensors = tuple((n, x.shape, x.dtype, x.tobytes()) for n, x in case.inputs.items())
    return tensors, repr(case.attrs)


def _attribute_weight(value: Any) -> float:
    if isinstance(value, list):
        return sum(1 + _attribute_weight(item) for item in value)
    if isinstance(value, int | float):
        return float(np.fmin(abs(value), 1e9)) + 2 * (value < 0) + 3 * isinstance(value, float)
    return 0
