"""Tensors in a device's memory, with counted references."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Shape, dtype_name
from ...core.errors import Unsupported
from .dialect import Scalar
from .driver import STORAGE, DeviceError, Driver

SCALARS: dict[str, Scalar] = {"float32": "float", "int32": "int", "bool": "int"}
ELEMENT_BYTES = 4
# Kernels index with 32-bit integers, and some add two indices.
MAX_ELEMENTS = 2**30


@dataclass(eq=False, slots=True)
class Buffer:
    handle: Any  # None once it is lost with its context
    count: int
    size: int  # in bytes
    references: int = 1


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    """A row-major tensor on the device. It never changes, so tensors may share a buffer."""

    buffer: Buffer
    shape: Shape
    dtype: str  # "float32", "int32" or "bool"

    @property
    def size(self) -> int:
        return self.buffer.count

    @property
    def rank(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: int) -> "Tensor":
        """Return a view of the same buffer, which adds no reference to it."""
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return Tensor(self.buffer, shape, self.dtype)


def scalar_of(dtype: str) -> Scalar:
    if dtype not in SCALARS:
        raise Unsupported(f"the device holds float32, int32 and bool tensors, not {dtype}")
    return SCALARS[dtype]


class Memory:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.live: set[Buffer] = set()
        self.live_bytes = 0
        self.reset_peaks()

    def reset_peaks(self) -> None:
        self.peak_buffers = len(self.live)
        self.peak_bytes = self.live_bytes
        self.largest_buffer_bytes = 0
        self.largest_texture: tuple[int, int] | None = None

    def allocate(self, shape: Shape, dtype: str, values: Array | None = None) -> Tensor:
        count = math.prod(shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"a tensor cannot have the shape {list(shape)}")
        if count > MAX_ELEMENTS:
            raise DeviceError(f"a tensor of shape {list(shape)} exceeds {MAX_ELEMENTS} elements")
        handle = self.driver.allocate(max(count, 1), scalar_of(dtype), values)
        halved = self.driver.half_floats and dtype == "float32"
        buffer = Buffer(handle, count, count * (2 if halved else ELEMENT_BYTES))
        self.live.add(buffer)
        self.live_bytes += buffer.size
        self.peak_buffers = max(self.peak_buffers, len(self.live))
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        self.largest_buffer_bytes = max(self.largest_buffer_bytes, buffer.size)
        if size := self.driver.texture_size(handle):
            self.largest_texture = max(self.largest_texture or size, size, key=math.prod)
        return Tensor(buffer, shape, dtype)

    def upload(self, array: Array) -> Tensor:
        dtype = dtype_name(array)
        values = np.ascontiguousarray(array, STORAGE[scalar_of(dtype)]).reshape(-1)
        return self.allocate(array.shape, dtype, values if array.size else None)

    def download(self, tensor: Tensor) -> Array:
        self.require_intact(tensor.buffer)
        if not tensor.size:
            return np.empty(tensor.shape, DTYPES[tensor.dtype].numpy)
        values = self.driver.read(tensor.buffer.handle, tensor.size, SCALARS[tensor.dtype])
        return values.astype(DTYPES[tensor.dtype].numpy, copy=False).reshape(tensor.shape)

    def retain(self, buffer: Buffer) -> None:
        self.require_live(buffer)
        buffer.references += 1

    def release(self, buffer: Buffer) -> None:
        self.require_live(buffer)
        buffer.references -= 1
        if not buffer.references:
            self._free(buffer)

    def require_live(self, buffer: Buffer) -> None:
        if buffer not in self.live:
            raise ValueError("the tensor has been released, or belongs to another backend")

    def require_intact(self, buffer: Buffer) -> None:
        self.require_live(buffer)
        if buffer.handle is None:
            raise DeviceError("the tensor was lost with the device's context; upload it again")

    def abandon(self) -> None:
        """Give up a lost context. Its tensors can still be released, and nothing else."""
        for buffer in self.live:
            buffer.handle = None

    def clear(self) -> None:
        for buffer in list(self.live):
            self._free(buffer)

    def _free(self, buffer: Buffer) -> None:
        self.live.remove(buffer)
        self.live_bytes -= buffer.size
        if buffer.handle is not None:
            self.driver.free(buffer.handle)
