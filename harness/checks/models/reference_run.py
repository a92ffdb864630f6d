"""A model with its inputs, and what the reference makes of them. Backends share one."""

import weakref
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....core.case import Case
from ....core.errors import UsageError
from ....core.numerics import NumericModel
from ....core.tensors import Array
from ....core.text import one_line
from ....models.model import Machine, Model, Tensor, Tensors
from ....reference.registry import get_op
from .envelope import RUNS, Envelope, Perturbed
from .half import StoredAsHalf

# What a graph that makes no sense raises, in a lowering or in the reference.
NONSENSE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
MAX_TENSOR_ELEMENTS = 2**26


@dataclass(frozen=True)
class Trace:
    """The reference's run."""

    outputs: Tensors
    nodes_by_op: dict[str, list[str]]  # on any branch
    calls: int
    peak_bytes: int  # of the weights and the tensors that are live together
    largest_bytes: int

    def op_of(self, node: str | None) -> str | None:
        return next((op for op, nodes in self.nodes_by_op.items() if node in nodes), None)


class _Reference(Machine):
    def __init__(self) -> None:
        self.needs: dict[str, dict[str, None]] = {}
        self.calls = self.live_bytes = self.peak_bytes = self.largest_bytes = 0

    def hold(self, array: Array) -> Array:
        self._count(array.nbytes)
        self.largest_bytes = max(self.largest_bytes, array.nbytes)
        weakref.finalize(array, self._count, -array.nbytes)
        return array

    def _count(self, size: int) -> None:
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def run(self, case: Case) -> Sequence[Tensor]:
        self.needs.setdefault(case.op, {})[self.node] = None
        self.calls += 1
        outputs = get_op(case.op).expect_unvetted(case, limit=MAX_TENSOR_ELEMENTS)
        return [self.hold(output.rounded()) for output in outputs]


@dataclass(eq=False)
class ModelCase:
    """A model with its inputs, and the reference's runs of it."""

    subject: str
    model: Model
    feeds: Tensors
    seed: int = 0
    # One that a user ships must run. For a built-in one a missing op is coverage, and a new
    # instance in a worker that is already up counts as cold.
    shipped: bool = True
    strict: bool = True  # a clear error under a profile fails it, as in `check` but not in `run`

    def __post_init__(self) -> None:
        self._envelopes: dict[NumericModel, Envelope] = {}
        self._forms: dict[frozenset[str], ModelCase | None] = {}

    def for_families(self, families: AbstractSet[str]) -> "ModelCase | None":
        if (key := frozenset(families)) not in self._forms:
            model = self.model.for_families(families)
            if model is self.model:
                return self
            self._forms[key] = replace(self, model=model) if model else None
        return self._forms[key]

    @cached_property
    def trace(self) -> Trace:
        """The reference's run. Raises UsageError if the model cannot run on these inputs."""
        machine = _Reference()
        for array in (*self.model.weights(), *self.feeds.values()):
            machine.hold(array)
        try:
            outputs = self.model.evaluate(machine, self.feeds)
        except (*NONSENSE, MemoryError) as error:
            cause = one_line(error, 240)
            given = ", ".join(f"{name} {list(x.shape)}" for name, x in self.feeds.items())
            raise UsageError(
                f"{self.model.label}: the node {machine.node!r} cannot run: {cause}; "
                f"check the model, and --shape (the inputs were {given or 'none'})"
            ) from None
        assert outputs is not None
        reached = {node for nodes in machine.needs.values() for node in nodes}
        for node, op in self.model.conditional_ops():
            if node not in reached:
                machine.needs.setdefault(op, {})[node] = None
        needs = {op: list(nodes) for op, nodes in machine.needs.items()}
        return Trace(outputs, needs, machine.calls, machine.peak_bytes, machine.largest_bytes)

    def reference(self, feeds: Tensors) -> Tensors | None:
        """Return the outputs for other inputs; None if the model doesn't take them."""
        return self._outputs(_Reference(), feeds)

    def takes(self, feeds: Tensors) -> bool:
        return feeds is self.feeds or self.reference(feeds) is not None

    def envelope(self, numerics: NumericModel) -> Envelope:
        if numerics not in self._envelopes:
            sources = (np.random.default_rng([abs(self.seed), run]) for run in range(RUNS))
            machines = (
                StoredAsHalf(numerics, rng, run) if numerics.storage else Perturbed(numerics, rng)
                for run, rng in enumerate(sources)
            )
            others = [self._outputs(machine, self.feeds) for machine in machines]
            self._envelopes[numerics] = Envelope(self.trace.outputs, others)
        return self._envelopes[numerics]

    def _outputs(self, machine: Machine, feeds: Tensors) -> Tensors | None:
        try:
            return self.model.evaluate(machine, feeds)
        except NONSENSE:
            return None
