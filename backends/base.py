"""The interface that a backend implements."""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any

from ..core.numerics import LIBRARY, NumericModel
from ..core.tensors import Array

INTERFACE_VERSION = 1


@dataclass(frozen=True)
class Device:
    """What a backend runs on. A verdict holds for this device and these versions."""

    name: str = "unspecified"
    versions: Mapping[str, str] = field(default_factory=dict)
    software: bool = False  # a GPU interface served by the CPU
    details: Mapping[str, Any] = field(default_factory=dict)  # limits and flags, as JSON values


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
        """How many buffers are allocated, if it can count them."""
        return None

    def close(self) -> None:
        """Release what the backend holds."""
