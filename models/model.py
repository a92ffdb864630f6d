"""What a reader returns, whatever the format: a program of registered ops, and its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..core.case import Case
from ..core.tensors import Array, Shape
from ..reference.registry import get_op
from .source import ModelSource

MAX_NODES = 100_000
MAX_WEIGHT_BYTES = 2**30  # once decoded


class Tensor(Protocol):
    """A NumPy array, or a machine's handle on one that is elsewhere."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class Machine(ABC):
    """Whatever runs a model's ops: the reference, a device, or a backend that is being judged.

    It accepts NumPy arrays anywhere. A tensor is freed when the last reference to it goes.
    """

    node = ""  # on whose behalf it is being called

    def call(
        self, op: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        tensors: Any = inputs  # completing a case looks only at their names
        return self.run(get_op(op).complete(Case(op, tensors, attrs)))

    @abstractmethod
    def run(self, case: Case) -> Sequence[Tensor]:
        """The outputs of a case that has every attribute."""

    def read(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        """The same elements in another shape. It needs no kernel."""
        return np.asarray(tensor).reshape(shape)


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None: any size, or any rank
    suggested: tuple[int | None, ...] | None = None  # what the file proposes for free sizes
    aliases: tuple[str, ...] = ()
    categories: int | None = None  # set if it holds indices, such as tokens


Tensors: TypeAlias = Mapping[str, Array]
Steps: TypeAlias = Generator[str, None, dict[str, Array]]


class Model(ABC):
    """It is pickled for the worker of a backend that has no loader of its own."""

    family = "core"  # of the ops that it calls
    label: str  # the file, for messages
    source: ModelSource
    inputs: Sequence[InputSpec]

    @abstractmethod
    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        """Run it. Before each node, set `machine.node` and yield it. Returns outputs by name."""

    @abstractmethod
    def weights(self) -> Iterable[Array]:
        """The very arrays that `steps` passes to the machine, for a device to keep."""

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        """(node, op) for the nodes that a run may not reach."""
        return ()

    def for_families(self, families: AbstractSet[str]) -> "Model | None":
        """The model in ops of one of these families, if it has such a form."""
        return self if self.family in families else None

    def evaluate(
        self, machine: Machine, feeds: Tensors, stop: Callable[[], bool] = lambda: False
    ) -> dict[str, Array] | None:
        """`steps` to their end. None if `stop` said so first."""
        steps = self.steps(machine, feeds)
        try:
            while not stop():
                next(steps)
        except StopIteration as finished:
            outputs: dict[str, Array] = finished.value
            return outputs
        return None
