"""What the backends share that take ATen's ops and `.pt2` programs."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from functools import cache
from typing import Any

import torch

from ...core import Array, Case
from ...core.errors import Unsupported
from ...core.graph import CaseGraph
from ...models.pt2.execution import FORMAT
from ...models.pt2.from_case import CHANNELS_LAST, OPS, STRIDED, fed, program_of
from ...models.pt2.in_place import EARLY_VIEWS, IN_PLACE, WRITES_INPUTS
from ...models.pt2.program import Program, Statement
from ..base import Backend, LoadedModel
from .programs import Runnable, outputs_of, results_of, target_of
from .tensors import as_input


class LoadedProgram(LoadedModel):
    def __init__(self, program: Program, run: Runnable, device: Any = "cpu") -> None:
        self._program, self._run, self._device = program, run, device

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        return outputs_of(self._program, self._run, inputs, self._device)

    def dispose(self) -> None:
        del self._run


class AtenBackend(Backend):
    model_formats = frozenset({FORMAT})
    extra_dtypes: AbstractSet[str] = frozenset({"bfloat16", "float64"})
    graph_families = frozenset({"aten"})
    layouts: Sequence[str] = (STRIDED, CHANNELS_LAST)
    writes: Sequence[str] = (IN_PLACE, WRITES_INPUTS)
    holds_weights = False  # those of a lone call are constants
    setup: frozenset[str] = frozenset()

    def ops(self) -> AbstractSet[str]:
        return _installed_ops()

    def setups(self, op: str) -> Sequence[Sequence[str]]:
        # The results of these depend on the layout, or only some layouts have any.
        return () if op.startswith(("aten.as_strided.", "aten.view.")) else [self.layouts]

    def graph_setups(self) -> Sequence[Sequence[str]]:
        return [CHANNELS_LAST], self.writes, [EARLY_VIEWS]

    def set_up(self, words: frozenset[str]) -> None:
        # A saved case may come from a backend that has more ways than this one.
        self.setup = words - {STRIDED, WRITES_INPUTS}.difference(self.layouts, self.writes)

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        return self.run_case(Case(op, inputs, attrs, self.setup))

    def run_graph(self, graph: CaseGraph, inputs: Mapping[str, Array], /) -> Sequence[Array]:
        return self.run_case(Case("", inputs, {}, self.setup, graph))

    def run_case(self, case: Case) -> Sequence[Array]:
        raise NotImplementedError

    def program_of(self, case: Case) -> Program:
        """Return a case's program. A split is made once, eagerly, to count its results."""
        program = program_of(case, holds_weights=self.holds_weights)
        if case.graph:
            return program
        results = len(returns := overload_of(case.op)._schema.returns)
        if isinstance(returns[0].type, torch.ListType):
            values = {n: as_input(fed(case)[n], x) for n, x in program.inputs.items()}
            results = len(results_of(program.nodes[0], values))
        return program_of(case, results, holds_weights=self.holds_weights)


def overload_of(op: str) -> torch._ops.OpOverload:
    return target_of(Statement(op, {}, ()))


@cache
def _installed_ops() -> frozenset[str]:
    def is_installed(op: str) -> bool:
        try:
            return bool(overload_of(op))
        except Unsupported:
            return False

    return frozenset(filter(is_installed, OPS))
