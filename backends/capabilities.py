"""What a backend may offer beyond `ops` and `run`. Each brings further rules into force."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from ..core.tensors import Array


@runtime_checkable
class DeviceMemory(Protocol):
    """Whoever gets a tensor from `upload` or `execute` holds one reference, and releases it."""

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
        """Those that the runtime needs, and its backend lacks or only inherits as stubs."""

    def loaded_conflict(self) -> str | None:
        """The loaded packages that don't belong together, and the fix."""

    def installed_conflict(self) -> str | None:
        """The same for all that are installed, loaded or not."""
