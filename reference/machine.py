"""The one executor: it steps through generated graphs and models, on whatever runs their ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ..core import MAX_ELEMENTS, Array, Case, Shape
from ..core.errors import UsageError
from ..core.graph import Graph, Node
from .registry import get_op

MAX_STEPS = 200_000  # nodes run, counting each pass of a loop

N = TypeVar("N")
Values = MutableMapping[str, Any]


class Tensor(Protocol):
    """A NumPy array, or a machine's handle on one that is elsewhere."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class NeedsBackend(Exception):
    """A run has met a node that only a backend can compute. The argument is its `OpaqueCall`."""


class Machine(ABC):
    """Whatever runs ops: the reference, with or without noise, a device, or a backend on trial.

    It accepts NumPy arrays anywhere. A tensor is freed when the last reference to it goes.
    """

    node = ""  # the name of the one that is running
    _steps = _depth = 0

    @abstractmethod
    def run(self, case: Case) -> Sequence[Tensor]:
        """Return the outputs of a call that has every attribute."""

    def call(
        self,
        op: str,
        inputs: Mapping[str, Tensor],
        attrs: Mapping[str, Any],
        setup: frozenset[str] = frozenset(),
    ) -> Sequence[Tensor]:
        """Return the outputs of a call, with its attributes checked and filled in."""
        tensors: Any = inputs  # completing a case looks only at their names
        return self.run(get_op(op).complete(Case(op, tensors, attrs, setup)))

    def walk(
        self,
        schedule: Sequence[tuple[N, Sequence[str]]],
        values: Values,
        step: Callable[[N, Values], Iterable[str]],
    ) -> Generator[str, None, None]:
        """Run nodes in order, and yield each name before it runs, so that a hang has a place.

        `schedule` pairs each node with the tensors that nothing after it reads. `step` adds a
        node's outputs to `values`, and may walk the body of a loop or a branch.
        """
        self._steps = self._steps + 1 if self._depth else 0  # a loop's body may have no nodes
        self._depth += 1
        try:
            if self._steps > MAX_STEPS:
                raise UsageError(f"its loops ran past the limit of {MAX_STEPS:,} steps")
            for node, unread in schedule:
                self._steps += 1
                for self.node in step(node, values):
                    yield self.node
                for name in unread:
                    self.free(values, name)
        finally:
            self._depth -= 1

    def step(self, node: Node, values: Values) -> Iterable[str]:
        """Run a node that is one call of a registered op. Its name is that of its first output."""
        yield node.outputs[0]
        outputs = self.run(Case(node.op, node.operands(values), node.attrs))
        for name, output in zip(node.outputs, outputs, strict=True):
            values[name] = output
            self.observe(name, output)

    def run_graph(self, graph: Graph[Node], values: Values) -> list[Any]:
        """Return the outputs of a graph of such nodes. `values` has its inputs and constants."""
        for _ in self.walk(graph.schedule, values, self.step):
            pass
        return [values[name] for name in graph.outputs]

    def free(self, values: Values, name: str) -> None:
        values.pop(name, None)

    def run_opaque(self, call: Any) -> Sequence[Any]:
        """Return the outputs of a node that has no reference."""
        raise NeedsBackend(call)

    def observe(self, name: str, value: object) -> None:  # noqa: B027 - most machines don't listen
        """Take note of a tensor between two nodes."""

    def read(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Return the same elements in another shape, which needs no kernel."""
        return np.asarray(tensor).reshape(shape)


def reference_outputs(case: Case, limit: int = MAX_ELEMENTS) -> list[Array]:
    """Return what the reference gives for a complete call, in the op's output dtypes."""
    return [output.rounded() for output in get_op(case.op).values_of(case, limit)]
