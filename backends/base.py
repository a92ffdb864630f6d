"""The interface that a backend implements."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any

from ..core import Array
from ..core.numerics import LIBRARY, NumericModel
from ..models.source import ModelSource

INTERFACE_VERSION = 1


@dataclass(frozen=True)
class Device:
    """What a backend runs on. A verdict holds for this device and these versions."""

    name: str = "unspecified"
    versions: Mapping[str, str] = field(default_factory=dict)
    software: bool = False  # a GPU interface served by the CPU
    details: Mapping[str, Any] = field(default_factory=dict)  # limits and flags, as JSON values


@dataclass(frozen=True)
class ModelSupport:
    """What a backend can do for one model."""

    missing: frozenset[str] = frozenset()  # ops that the model needs and it lacks
    native: bool = False  # `load_model` takes it; otherwise it runs op by op
    outside_kernels: frozenset[str] = frozenset()  # ops that its own loader computes without one
    node_by_node: bool = True  # False: `run` can't take the registry's calls
    remark: str = ""  # why less is checked than usual


@dataclass(frozen=True)
class Usage:
    """The time and resources that a loaded model has used. None is unknown."""

    milliseconds: float | None = None  # of its last load or run, without the adapter's overhead
    compiles: int | None = None  # since it was loaded
    peak_buffers: int | None = None
    # Live buffers that the runtime's own model code still refers to. If those grow, the leak is
    # the same on any of its backends.
    referenced_buffers: int | None = None


class LoadedModel:
    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        """The outputs, in the order of `ModelSource.outputs`."""
        raise NotImplementedError

    def usage(self) -> Usage:
        return Usage()

    def dispose(self) -> None:
        """Release what loading and running took."""


class Backend:
    """Subclass this and define `ops` and `run`; the rest is optional.

    The class is built inside a worker process. Options after the backend's name
    (`opencl:device=1`) arrive as keyword arguments of `__init__`, as strings. Raise
    `Unavailable` there, with the fix, if the backend cannot start.
    """

    name: str = ""
    interface_version: int = INTERFACE_VERSION
    numeric_model: NumericModel | str = LIBRARY
    default_examples: int = 400  # cases per op; fewer suit a backend that compiles per shape
    default_graphs: int | None = None  # of which each idiom gets its share; by default, the same
    # "complex64" and "string": without them it is spared such cases of ops that take numbers too.
    extra_dtypes: AbstractSet[str] = frozenset()
    # Those that it mostly declines. They get only a few of an op's cases, if it has other dtypes.
    rare_dtypes: AbstractSet[str] = frozenset()
    # Of CPU time, after which a generated case has hung. A busy machine doesn't add CPU time.
    hung_after_cpu_seconds: float = 0
    model_formats: AbstractSet[str] = frozenset()  # that `load_model` takes

    def ops(self) -> AbstractSet[str]:
        """The names of the ops that it has kernels for."""
        raise NotImplementedError

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        """The op's outputs. `attrs` has every attribute. Raise `Unsupported` to decline."""
        raise NotImplementedError

    def device(self) -> Device:
        return Device()

    def ran_on_host(self) -> bool:
        """Whether the last `run` did its work on the host although the backend has a device."""
        return False

    def live_buffers(self) -> int | None:
        """Return the number of allocated buffers, if the backend can count them."""
        return None

    def model_support(self, model_format: str, ops: AbstractSet[str]) -> ModelSupport:
        """Say whether the backend can run a model of this format that needs these ops."""
        return ModelSupport(frozenset(ops) - set(self.ops()), model_format in self.model_formats)

    def load_model(self, source: ModelSource) -> LoadedModel:
        """Load a model with the runtime's own loader and default settings, as an app does."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what the backend holds."""
