"""A PyTorch function as the reference of a kernel, with the gradients that autograd gives it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import ClassVar, Self

import torch

from ..core import DTYPES, Array, Case
from ..core.arrays import as_array
from ..core.text import first_few
from ..reference.aten.evaluation import evaluate
from ..reference.bounds import Arithmetic, Bounded
from ..reference.drawing import Call
from ..reference.formulas.kernel_reference import KernelReference
from ..reference.formulas.running import name_of, with_parameters
from ..reference.formulas.tracked import NotCovered
from ..reference.op import FLOAT, Op
from ..reference.oracle.measured import from_own_error, nudged
from .function import Function, Traced

UPSTREAM = "upstream"  # the attribute that seeds the upstream gradients; 0 gives ones
_NUDGED_RUNS = 2
_MOST_STEPS, _FEWEST = 2700, 50  # of all the cases of a dtype; the cases that a long reference gets
_STEPS = 8  # of a usual reference, and as many for its gradient


@dataclass(frozen=True)
class TorchReference(KernelReference):
    function: Function = field(kw_only=True)
    uncovered: dict[str, None] = field(kw_only=True)  # what has made it fall back

    examples: ClassVar[int] = 90
    small_work: ClassVar[int] = 12_000_000
    large_work: ClassVar[int | None] = 10_000_000

    @classmethod
    def holding(cls, function: Function, uncovered: dict[str, None]) -> Self:
        def reference(fp: Arithmetic, /, *arrays: Array, upstream: int = 1) -> list[Bounded]:
            traced = function.traced(arrays, upstream)
            if (outputs := _derived(traced, fp)) is None:
                uncovered[traced.uncovered] = None
                outputs = traced.measured = traced.measured or _measured(function, traced)
            names = traced.parts.names(function.inputs)
            return [replace(x, name=name) for x, name in zip(outputs, names, strict=True)]

        inputs = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in function.inputs]
        seed = Parameter(UPSTREAM, Parameter.KEYWORD_ONLY, default=1)
        declared, dtypes = with_parameters(reference, [*inputs, seed]), (*FLOAT, *DTYPES)
        op = Op(name_of(function.function), declared, lambda draw: Call({}), dtypes, "traced")
        return cls(op, function=function, uncovered=uncovered)

    def work(self, case: Case, limit: int) -> int:
        return self.function.traced([*case.inputs.values()], case.attrs[UPSTREAM], limit).work

    def examples_like(self, case: Case) -> int:
        traced = self.function.traced([*case.inputs.values()], case.attrs[UPSTREAM])
        return min(max(_MOST_STEPS // (len(traced.program.steps) or 1), _FEWEST), self.examples)

    def least_work(self, case: Case) -> int:
        return _STEPS * (1 + self.function.backward) * case.size

    def plain(self, case: Case) -> Sequence[Array]:
        arrays = [*case.inputs.values()]
        parts = self.function.parts(arrays)
        return self.function.widely(arrays, case.attrs[UPSTREAM], parts, torch.float32)

    def on_rows(self, case: Case, take: Callable[[Array], Array]) -> Op:
        whole = self.function.upstream(
            self.function.parts([*case.inputs.values()]), case.attrs[UPSTREAM]
        )
        rows = [take(as_array(x)) for x in whole]
        part = self.holding(
            replace(self.function, fixed_upstream=lambda shapes: rows), self.uncovered
        )
        part.op.reference.__annotations__ = self.op.reference.__annotations__
        return replace(self.op, reference=part.op.reference)

    def remarks(self) -> Sequence[str]:
        causes = first_few(list(self.uncovered), 3)
        remark = "so it fell back to the reference's own error, against float64"
        return [f"no bound can be derived through {causes}, {remark}"] if causes else []


def _derived(traced: Traced, fp: Arithmetic) -> list[Bounded] | None:
    try:
        return None if traced.uncovered else evaluate(traced.program, fp, traced.arrays)
    except NotCovered as refusal:
        traced.uncovered = refusal.what
        return None


def _measured(function: Function, traced: Traced) -> list[Bounded]:
    """Return the results in float64, with tolerances from the reference's own error."""
    arrays = traced.arrays[: len(function.inputs)]
    runs = [
        function.widely([nudged(x, run) for x in arrays], traced.seed, traced.parts, torch.float64)
        for run in range(_NUDGED_RUNS + 1)
    ]
    own = map(as_array, traced.results)
    return [from_own_error(*each) for each in zip(own, *runs, strict=True)]
