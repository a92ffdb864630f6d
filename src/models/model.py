"""What a reader returns, whatever the format: a program of registered ops, and its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..core.case import Case
from ..core.tensors import Array, Shape
from ..reference.registry import get_op
from .source import ModelSource

MAX_NODES = 100_000
MAX_WEIGHT_BYTES = 2**30  # once decoded
MAX_STEPS = 200_000  # nodes run, counting each pass of a loop


class Tensor(Protocol):
    """A NumPy array, or a machine's handle on one that is elsewhere."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


@dataclass(frozen=True)
class OpaqueCall:
    """A node that has no reference, as a model of its own that a runtime can load."""

    node: str
    op: str
    reason: str
    source: ModelSource
    inputs: Mapping[str, Any]  # a sequence is a list of arrays
    # Its outputs by NumPy, if the op has a definition. It raises ValueError for other forms.
    definition: "Callable[[OpaqueCall], Sequence[Any]] | None" = None
    alternative: bool = False  # where the definition leaves a choice, make the other one


@dataclass(frozen=True)
class RandomCall:
    """A random node as a model of its own, enlarged so that its distribution shows."""

    op: str
    source: ModelSource
    inputs: Mapping[str, Array]
    sample: Array  # of its first output, as the op's definition draws it


class NeedsBackend(Exception):
    """A run has met a node that only a backend can compute. The argument is its `OpaqueCall`."""


class Machine(ABC):
    """Whatever runs a model's ops: the reference, a device, or a backend that is being judged.

    It accepts NumPy arrays anywhere. A tensor is freed when the last reference to it goes.
    """

    node = ""  # on whose behalf it is being called

    def call(
        self,
        op: str,
        inputs: Mapping[str, Tensor],
        attrs: Mapping[str, Any],
        setup: frozenset[str] = frozenset(),
    ) -> Sequence[Tensor]:
        tensors: Any = inputs  # completing a case looks only at their names
        return self.run(get_op(op).complete(Case(op, tensors, attrs, setup)))

    @abstractmethod
    def run(self, case: Case) -> Sequence[Tensor]:
        """The outputs of a case that has every attribute."""

    def run_opaque(self, call: OpaqueCall) -> Sequence[Any]:
        """The outputs of a node that has no reference."""
        raise NeedsBackend(call)

    def observe(self, name: str, value: object) -> None:  # noqa: B027 - most machines don't listen
        """Hear what one of the model's wires holds."""

    def read(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        """The same elements in another shape. It needs no kernel."""
        return np.asarray(tensor).reshape(shape)


class Axis(StrEnum):
    """What a free axis of an input counts."""

    BATCH = auto()
    LENGTH = auto()  # of a sequence, or of anything unknown
    SIDE = auto()  # of a picture
    SAMPLES = auto()  # of audio
    PAST = auto()  # tokens in a decoder's cache
    TOTAL = auto()  # those and the new ones


class Content(Enum):
    """What an input holds, where not just any values will do."""

    MASK = auto()
    FULL_MASK = auto()  # the model can't take padding
    POSITIONS = auto()
    LENGTHS = auto()
    SAMPLE_RATE = auto()
    USES_CACHE = auto()
    FACTORS = auto()  # positive settings near 1, such as a speed


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None: any size, or any rank
    suggested: tuple[int | None, ...] | None = None  # what the file proposes for free sizes
    aliases: tuple[str, ...] = ()
    categories: int | None = None  # set if it holds indices, such as tokens
    channel_axis: int | None = None  # of a picture, if the graph says so
    axis_names: tuple[str, ...] = ()  # axes of one name have one size; "" is no name
    axes: tuple[Axis | None, ...] = ()
    content: Content | None = None


@dataclass(frozen=True)
class Wire:
    """A tensor between two nodes, outside any loop or branch."""

    name: str
    node: str  # that makes it
    op: str  # of that node, as the file names it
    sources: tuple[str, ...]  # the tensors that the node reads

    @property
    def op_type(self) -> str:
        """Its op without the family's prefix."""
        return self.op.rpartition(".")[2]

    @property
    def quantizes(self) -> bool:
        """Whether its node gives quantisation levels."""
        return self.op_type.startswith(
            ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")
        )

    @property
    def carries_values(self) -> bool:
        """Whether it depends on more than the shapes of its sources."""
        return self.op_type not in ("Shape", "Size")


Tensors: TypeAlias = Mapping[str, Array]
Steps: TypeAlias = Generator[str, None, dict[str, Array]]


class Model(ABC):
    """It is pickled for the worker of a backend that has no loader of its own."""

    family = "core"  # of the ops that it calls
    usual_runtime: str | None = None  # the backend on which to compare two, if it is installed
    # For a node with no reference: backends that load this format, by their runtime's module.
    second_opinions: Mapping[str, str] = {}
    # How many elements of its weights the file holds in each dtype of 16 bits or fewer.
    narrow_weights: Mapping[str, int] = {}
    label: str  # the file, for messages
    source: ModelSource
    inputs: Sequence[InputSpec]
    # The nodes that would draw random numbers. They read fixed ones here, and in `source`.
    pinned: Mapping[str, RandomCall] = {}
    unpinned: ModelSource | None = None  # the file as it is, if there are any

    @abstractmethod
    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        """Run it. Before each node, set `machine.node` and yield it. Returns outputs by name."""

    @abstractmethod
    def weights(self) -> Iterable[Array]:
        """The very arrays that `steps` passes to the machine, for a device to keep."""

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        """(node, op) for the nodes that a run may not reach."""
        return ()

    def node_names(self) -> Iterable[str]:
        """All that `steps` may yield, on any branch. A model with no branches may give none."""
        return ()

    def wiring(self) -> Sequence[Wire]:
        """The tensors that can be observed and exposed, each after its sources."""
        return ()

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> "Model":
        """The model with these wires as further outputs, of the given dtypes and ranks.

        With `alone` they are its only outputs, and the nodes that they don't need are gone.
        """
        raise NotImplementedError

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
