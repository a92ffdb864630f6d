"""What a backend may offer beyond `Backend`. It declares each by defining all of its methods."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..core import Array, Case
from ..core.errors import Unsupported
from ..core.graph import CaseGraph
from ..core.numerics import NumericModel
from ..models.source import ModelSource

# Setups that several backends have.
ON_DEVICE = "on-device"  # the inputs are there already, as an earlier op's outputs are
THREADED, THREADS = "threaded", 4  # which splits the work, however few cores there are

Finished = Mapping[Case, Sequence[Array] | Unsupported]  # each call's outputs, or its refusal


@runtime_checkable
class DeviceMemory(Protocol):
    """Tensors on a device. Whoever gets one from `upload` or `execute` must release it."""

    def upload(self, array: Array, /) -> Any: ...
    def download(self, tensor: Any, /) -> Array: ...
    def retain(self, tensor: Any, /) -> None: ...
    def release(self, tensor: Any, /) -> None: ...
    def execute(
        self, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], /
    ) -> Sequence[Any]: ...


@runtime_checkable
class Packaged(Protocol):
    """An adapter for a runtime that comes as several packages."""

    def missing_methods(self) -> Sequence[str]:
        """Return the methods that the runtime needs, and its backend lacks or has as stubs."""

    def loaded_conflict(self) -> str | None:
        """Describe the loaded packages that don't belong together, and the fix."""

    def installed_conflict(self) -> str | None:
        """Describe the installed packages that don't belong together, loaded or not."""


@runtime_checkable
class InProject(Packaged, Protocol):
    """An adapter whose packages lie in a project, such as that of the current folder."""

    folder: Path


@runtime_checkable
class Restartable(Protocol):
    """An adapter whose runtime lives in another process, which is quicker to replace than it."""

    def restart_runtime(self) -> None:
        """Let the next call meet a runtime that has run nothing."""


@runtime_checkable
class CompilesAhead(Protocol):
    def compile_ahead(self, calls: Sequence[Case], /) -> None:
        """Compile these cases as one module, and run none of them."""


@runtime_checkable
class RunsAhead(Protocol):
    """An adapter for which many calls at once cost less, as one message or one model."""

    def run_ahead(self, calls: Sequence[Case], /) -> Finished | None:
        """Start on the next calls, and return any that it has finished. `run` gets the others.

        If it costs the worker, the calls run again without it, so that the right one is blamed.
        An adapter that sets `joins_graphs` gets the cases of graphs too.
        """


@runtime_checkable
class Forkable(Protocol):
    def survives_fork(self) -> bool:
        """Say whether the new backend has no thread or device that a fork of it would lack."""


@runtime_checkable
class OwnHeap(Protocol):
    """An adapter whose runtime has a heap of its own, which is quick to replace."""

    def renew_heap(self) -> None:
        """Let a stray read find the same bytes, whichever ops ran before."""


@runtime_checkable
class HasSetups(Protocol):
    """An adapter whose runtime has several paths to one answer, as with constant weights."""

    def setups(self, op: str, /) -> Sequence[Sequence[str]]:
        """Return groups of words. A case gets at most one of each, and they become its traits."""

    def set_up(self, words: frozenset[str], /) -> None:
        """Run the next calls in this way."""


@runtime_checkable
class RunsNodes(HasSetups, Protocol):
    """An adapter that runs a model's node as its runtime does in an app, from the node's setup."""

    def numerics_in_models(self) -> NumericModel:
        """Return the runtime's numeric model under the defaults that an app gets."""


@runtime_checkable
class Optimizing(Protocol):
    """An adapter that turns off the passes which the `disabled` of a model or a graph names."""

    def optimizers(self, model: ModelSource | Case | None, /) -> Sequence[str]:
        """Return the passes that may work on a model or a graph, the likeliest culprit first.

        Given None, return them all in the order in which they run.
        """


@runtime_checkable
class LogsPasses(Protocol):
    def fired_passes(self, case: Case, seen: AbstractSet[str], /) -> set[str]:
        """Return the passes that change a case's graph. Those already `seen` may be left out."""


@runtime_checkable
class FallsBack(Protocol):
    """An adapter whose runtime gives the CPU those of a model's nodes that its device lacks."""

    def host_nodes(self, source: ModelSource, /) -> Sequence[tuple[str, str]]:
        """Return the name and op of each node left to the CPU, once the model is optimised."""


@runtime_checkable
class RunsGraphs(Protocol):
    """An adapter whose runtime takes a whole graph. `DeviceMemory` serves for a chain of ops.

    It may define `graph_setups()`, which returns groups of words as `HasSetups.setups` does,
    and `graph_families`, if it runs graphs of only some of its families.
    """

    def run_graph(self, graph: CaseGraph, inputs: Mapping[str, Array], /) -> Sequence[Array]: ...


@dataclass(frozen=True)
class Needs:
    """How much of a device a piece of work took."""

    peak_bytes: int
    largest_buffer_bytes: int
    largest_texture: tuple[int, int] | None  # width and height, of the one with the most texels


@runtime_checkable
class Metered(Protocol):
    def start_measuring(self) -> None: ...
    def measured_needs(self) -> Needs: ...


@runtime_checkable
class HoldsModels(DeviceMemory, Protocol):
    """Device memory that can keep a model's tensors: they have `shape`, `dtype` and `reshape`."""

    @classmethod
    def executes_as_it_runs(cls) -> bool:
        """Say whether `execute` does the work of `run`, so that testing one tests the other."""

    def live_buffers(self) -> int: ...
    def statistics(self) -> Any: ...  # has `programs_compiled` and `peak_buffers`
