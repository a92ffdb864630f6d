"""What a reader returns, whatever the format: a program of registered ops, and its files."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, TypeAlias, TypeVar

from ..core import Array, Shape, Tensors
from ..core.results import SourceLine
from ..reference.family import CORE
from ..reference.machine import Machine, Tensor
from ..reference.op import Kind
from .source import ModelSource

T = TypeVar("T")

MAX_NODES = 100_000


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
    example: Array | None = field(default=None, compare=False)  # that the file holds


@dataclass(frozen=True)
class Wire:
    """A tensor between two nodes, outside any loop or branch."""

    name: str
    node: str  # that makes it
    op: str  # of that node, as the file names it
    sources: tuple[str, ...]  # the tensors that the node reads
    kind: Kind  # of that op
    is_scaled: bool = False  # the tensor itself has a scale, by which its integers stand for reals


Steps: TypeAlias = Generator[str, None, dict[str, Array]]


class Model(ABC):
    """A model of any format. It is pickled for a backend that has no loader of its own."""

    family = CORE  # of the ops that it calls
    usual_runtime: str | None = None  # the backend on which to compare two, if it is installed
    # For a node with no reference: backends that load this format, by their runtime's module.
    second_opinions: Mapping[str, str] = {}
    # How many elements of its weights the file holds in each dtype of 16 bits or fewer.
    narrow_weights: Mapping[str, int] = {}
    sources: Mapping[str, SourceLine] = {}  # by node, where the file says
    computes_parts = False  # it defines `compute`
    label: str  # the file, for messages
    source: ModelSource
    inputs: Sequence[InputSpec]
    # The nodes that would draw random numbers. They read fixed ones here, and in `source`.
    pinned: Mapping[str, RandomCall] = {}
    unpinned: ModelSource | None = None  # the file as it is, if there are any

    @abstractmethod
    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        """Run the model with `Machine.walk`, and return its outputs by name."""

    @abstractmethod
    def weights(self) -> Iterable[Array]:
        """Return the very arrays that `steps` passes to the machine, for a device to keep."""

    def digest(self) -> str:
        """Return a checksum of the model's files."""
        checksum, size = zlib.crc32(self.source.description.encode()), 0
        for chunk in self.stored_bytes():
            checksum, size = zlib.crc32(chunk, checksum), size + len(chunk)
        return f"{checksum:08x}-{size}"

    def stored_bytes(self) -> Iterable[bytes]:
        return [self.source.data]

    def input_shapes(self, stated: Mapping[str, Shape], *, usual: bool) -> dict[str, Shape] | None:
        """Return every input's shape, or others than the `usual`, if the file has rules."""
        return None

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        """Return the name and op of the nodes that a run may not reach."""
        return ()

    def steering(self) -> tuple[AbstractSet[str], list[float]]:
        """Return the inputs whose values may decide a branch or a loop, and numbers they meet."""
        has_branches = any(True for _ in self.conditional_ops())
        return {spec.name for spec in self.inputs if has_branches}, []

    def node_names(self) -> Iterable[str]:
        """Return the names of the nodes on every branch. A model with no branches needs none."""
        return ()

    def wiring(self) -> Sequence[Wire]:
        """Return the tensors that can be observed and exposed, each after its sources."""
        return ()

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> "Model":
        """Return the model with these tensors as further outputs, of the given dtypes and ranks.

        With `alone` they are its only outputs, and the nodes that they don't need are gone.
        """
        raise NotImplementedError

    def compute(self, machine: Machine, name: str, values: dict[str, Any]) -> Array:
        """Return one tensor, by the nodes that lead to it from `values`, which gains theirs."""
        raise NotImplementedError

    def for_families(self, families: AbstractSet[str]) -> "Model | None":
        """Return the model in ops of one of these families, if it has such a form."""
        return self if self.family in families else None

    def evaluate(
        self, machine: Machine, feeds: Tensors, stop: Callable[[], bool] = lambda: False
    ) -> dict[str, Array] | None:
        """Run the model to its end, and return its outputs; None if `stop` said so first."""
        return finished(self.steps(machine, feeds), stop)


def finished(steps: Generator[str, None, T], stop: Callable[[], bool] = lambda: False) -> T | None:
    """Take all the steps of a run, and return its result; None if `stop` said so first."""
    try:
        while not stop():
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    return None
