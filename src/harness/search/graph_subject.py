"""A graph as the search sees it: its traits, its answer, and how it can be simplified."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from ...core import MAX_ELEMENTS, Case, dtype_name, identical
from ...core.errors import InvalidCall
from ...core.numerics import NumericModel
from ...reference.cases.traits import DTYPE
from ...reference.graphs import traits
from ...reference.graphs.draft import Draft
from ...reference.graphs.evaluation import Evaluation, evaluate
from ...reference.graphs.moves import MOVES, TRAIT_MOVES, Move, in_float32, is_rough
from ...reference.graphs.tolerance import GraphExpectation
from ...reference.registry import get_op
from .subject import OpSubject, Subject


class GraphSubject(Subject):
    moves, trait_moves = MOVES, TRAIT_MOVES

    def __init__(
        self, evaluation: Evaluation, numerics: NumericModel, *, hasty: bool = False
    ) -> None:
        self.evaluation, self.case, self.numerics = evaluation, evaluation.case, numerics
        self._hasty = hasty
        # The passes that the fault under study needs. Its simpler forms must need them too.
        self.passes: tuple[str, ...] | None = None
        self.tidied = False  # it has lost only nodes that a pass would have removed
        self.examined = False  # its own failure is known to be of the whole, and of those passes

    def variant(self, case: Case) -> "GraphSubject | None":
        with suppress(InvalidCall):
            other = GraphSubject(evaluate(case, self.evaluation.memo), self.numerics, hasty=True)
            other.passes, other.tidied = self.passes, other._is_tidier_than(self)
            first, *others = other.evaluation.graph.nodes
            return other if others or first.guard else None  # one node is for the ops suite
        return None

    def _is_tidier_than(self, other: "GraphSubject") -> bool:
        ours, theirs = self.evaluation, other.evaluation
        if len(ours.graph.nodes) >= len(theirs.graph.nodes):
            return False
        same_ends = ours.graph.outputs == theirs.graph.outputs
        same_ends &= self.case.inputs.keys() == other.case.inputs.keys()
        return same_ends and all(map(identical, ours.outputs, theirs.outputs))

    def under(self, numerics: NumericModel, setup: frozenset[str] | None = None) -> "GraphSubject":
        case = self.case.with_setup(setup) if setup else self.case
        return GraphSubject(
            Evaluation(case, self.evaluation.values, self.evaluation.memo), numerics
        )

    def in_full(self) -> "GraphSubject":
        """Return the graph with the slower, complete judgement that a finding needs."""
        other = self.under(self.numerics)
        other.passes = self.passes
        return other

    def blaming(self, passes: tuple[str, ...] | None) -> Self:
        other = copy.copy(self)
        other.passes, other.examined = passes, True
        return other

    @cached_property
    def expectation(self) -> GraphExpectation:
        return GraphExpectation(self.evaluation, self.numerics, hasty=self._hasty)

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits.graph_traits(self.evaluation)

    @cached_property
    def complications(self) -> set[str]:
        return traits.complications(self.evaluation)

    @cached_property
    def weight(self) -> tuple[float, ...]:
        graph = self.evaluation.graph
        leaves = [*self.case.inputs.values(), *graph.constants.values()]
        return (
            len(graph.nodes),
            len(graph.outputs),
            len(self.complications),
            sum(bool(node.guard) + len(node.inputs) for node in graph.nodes),
            sum(
                value != declared.default
                for node in graph.nodes
                for declared, value in get_op(node.op).signature.set_in(node.attrs)
            ),
            sum(dtype_name(x) != "float32" for x in leaves),
            self.case.size,
            sum(x.ndim + sum(x.shape) for x in leaves),
        )

    @cached_property
    def value_weight(self) -> float:
        leaves = (*self.case.inputs.values(), *self.evaluation.graph.constants.values())
        return sum(map(is_rough, leaves))

    def candidates(self, move: Move) -> Iterator[Case]:
        return move(self.evaluation)

    def plain_choices(self) -> dict[str, Any]:
        plain = {
            f"{node.outputs[0]} {declared.name}": declared.default
            for node in self.evaluation.graph.nodes
            for declared, value in get_op(node.op).signature.set_in(node.attrs)
            if value == declared.default
        }
        return {DTYPE: "float32", **plain} if f"{DTYPE}=float32" in self.traits else plain

    def with_choice(self, name: str, value: Any) -> Case | None:
        if name == DTYPE:
            is_same = f"{DTYPE}={value}" in self.traits
            return None if is_same else next(in_float32(self.evaluation), None)
        output, _, attr = name.rpartition(" ")
        for node in self.evaluation.graph.nodes:
            if node.outputs[0] == output and node.attrs.get(attr, value) != value:
                draft = Draft(self.case).resume(self.evaluation)
                draft.change(node, attrs={**node.attrs, attr: value})
                return draft.case()
        return None

    def other_choices(self) -> Iterator[tuple[str, bool, list[Iterable[Case]]]]:
        yield f"{DTYPE}=float32", True, []  # any other has stayed because float32 passes


def subject_of(case: Case, numerics: NumericModel, limit: int = MAX_ELEMENTS) -> Subject:
    """Return a call or a graph that no generator made as a subject. Raises UsageError."""
    if case.graph:
        return GraphSubject(evaluate(case), numerics)
    return OpSubject.checked(get_op(case.op), case, numerics, limit)


def subject_if_valid(case: Case, numerics: NumericModel) -> Subject | None:
    with suppress(InvalidCall):
        return subject_of(case, numerics)
    return None
