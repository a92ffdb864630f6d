"""The few calls that a device's API has to serve. Everything above them is shared."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ...core import Array
from ...core.errors import UsageError
from ..base import Device
from .dialect import Kernel, Scalar

STORAGE: dict[Scalar, str] = {"float": "float32", "int": "int32"}


class DeviceError(RuntimeError):
    """The device refused or failed a call. The backend stays usable."""


def device_number(backend: str, option: str | int | None) -> int | None:
    """Return the number that a backend's `device` option gives."""
    if option is not None and not (str(option).isdecimal() and len(str(option)) < 10):
        raise UsageError(
            f"{backend}'s device is a number, as in {backend}:device=0, not {option!r}"
        )
    return None if option is None else int(option)


def no_such_device(backend: str, number: int, names: Sequence[str]) -> UsageError:
    listed = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
    return UsageError(f"{backend} has no device {number}; choose from {listed}")


class Driver(ABC):
    """A device API. Each method succeeds, or raises DeviceError and keeps nothing that it made."""

    # How many terms one element may loop over in one launch. Longer loops take several passes.
    terms_per_pass: int
    half_floats = False  # it stores float32 tensors as float16
    lost = False  # the last failure took the context, with every buffer and program

    @abstractmethod
    def describe(self) -> Device: ...

    @abstractmethod
    def allocate(self, count: int, scalar: Scalar, values: Array | None = None) -> Any:
        """A handle to room for `count` elements, at least one.

        `values`, if given, are all of them: flat, contiguous, and of the scalar's storage type.
        """

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Free a buffer. This never fails."""

    @abstractmethod
    def read(self, handle: Any, count: int, scalar: Scalar) -> Array:
        """The first `count` elements, once every launch so far has finished."""

    @abstractmethod
    def compile(self, kernel: Kernel, scalar: Scalar) -> Any:
        """A program for `launch`, with T as `scalar`. It lasts until `drop_programs`."""

    @abstractmethod
    def drop_programs(self) -> None: ...

    @abstractmethod
    def restart(self) -> None:
        """Replace a lost context. Its handles are gone, and must not be freed."""

    @abstractmethod
    def launch(
        self, program: Any, output: Any, count: int, inputs: Sequence[Any], parameters: bytes
    ) -> None:
        """Compute the first `count` elements of `output`."""

    @abstractmethod
    def close(self) -> None: ...

    def texture_size(self, handle: Any) -> tuple[int, int] | None:
        """The width and height of the handle's texture, where it is one."""
        return None
