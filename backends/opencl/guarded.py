"""Buffers for a user's OpenCL kernel that show a stray write, and an element never written."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import Array, Shape, dtype_of
from ...core.errors import MemoryFault, UsageError
from ...core.text import plural
from .. import oclgrind
from .discovery import load_pyopencl

_GUARD_BYTES = (2**12, 2**20)  # on each side: the buffer's own size, within these
# The lowest byte of each poison. With all other bits set, it is a quiet NaN in every float dtype.
# They differ, so that copying from past an input's end to past an output's shows.
_IN_INPUTS, _IN_OUTPUTS = 0xD3, 0xE5


@dataclass(frozen=True, eq=False)
class _Guarded:
    label: str
    buffer: Any  # what the kernel gets
    whole: Any
    before: Array  # the bits of the whole
    inside: slice
    shape: Shape
    dtype: np.dtype[Any]
    is_output: bool


class GuardedBuffers:
    """The buffers of one call. `read` raises MemoryFault if any was misused."""

    def __init__(self, queue: Any) -> None:
        self._cl, self._queue = load_pyopencl(), queue
        self._buffers: list[_Guarded] = []

    def input(self, array: Any) -> Any:
        """Return a buffer that holds the array, between NaNs. The kernel must not change it."""
        array = np.asarray(array)
        return self._allocate(array.shape, array.dtype, array)

    def output(self, shape: int | Shape, dtype: Any = "float32") -> Any:
        """Return a poisoned buffer, every element of which the kernel must write."""
        return self._allocate(np.broadcast_shapes(shape), np.dtype(dtype), None)

    def _allocate(self, shape: Shape, dtype: np.dtype[Any], values: Array | None) -> Any:
        cl, size, count = self._cl, dtype.itemsize, int(np.prod(shape))
        is_output, blank = values is None, np.zeros((), dtype)
        if not dtype_of(blank).is_numeric or size > 8:
            raise UsageError(f"a guarded buffer holds numbers of up to 8 bytes, not {dtype}")
        align = self._queue.device.mem_base_addr_align // 8
        guard = -(-int(np.clip(count * size, *_GUARD_BYTES)) // align) * align // size
        if oclgrind.is_running() and count:  # which sees, with its line, only what leaves a buffer
            guard = 0
        poison = np.full(size, _IN_OUTPUTS if is_output else _IN_INPUTS, np.uint8)
        poison[1:] = 0xFF if dtype_of(blank).is_inexact else poison[0]
        bits, inside = (
            np.tile(poison.view(f"u{size}"), count + 2 * guard),
            slice(guard, guard + count),
        )
        if values is not None:
            bits[inside] = np.ascontiguousarray(values).reshape(-1).view(bits.dtype)
        whole = cl.Buffer(self._queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bits)
        buffer = whole.get_sub_region(guard * size, max(count, 1) * size) if guard else whole
        number = sum(other.is_output == is_output for other in self._buffers)
        label = f"{'output' if is_output else 'input'} {number}"
        self._buffers.append(_Guarded(label, buffer, whole, bits, inside, shape, dtype, is_output))
        return buffer

    def read(self, buffer: Any) -> Array:
        """Return an output, once the queue has finished and every buffer has been inspected."""
        if not (wanted := next((each for each in self._buffers if each.buffer is buffer), None)):
            raise UsageError("read takes a buffer that this object's `output` returned")
        self._queue.finish()
        bits = {each: self._inspected(each) for each in self._buffers}[wanted][wanted.inside]
        # A narrow integer has no value to spare, so there the comparison must show it.
        can_tell = wanted.dtype.itemsize >= 4 or dtype_of(wanted).is_float
        unwritten = np.flatnonzero(bits == wanted.before[wanted.inside])
        if wanted.is_output and can_tell and unwritten.size:
            first = [int(i) for i in np.unravel_index(unwritten[0], wanted.shape)]
            raise MemoryFault(
                "part of an output was never written, or only added to: "
                f"{plural(unwritten.size, 'element')} of {wanted.label}, the first at {first}"
            )
        return bits.view(wanted.dtype).reshape(wanted.shape)

    def _inspected(self, each: _Guarded) -> Array:
        self._cl.enqueue_copy(self._queue, after := np.empty_like(each.before), each.whole)
        changed = np.flatnonzero(after != each.before) - each.inside.start
        count = each.inside.stop - each.inside.start
        if (stray := changed[(changed < 0) | (changed >= count)]).size:
            raise MemoryFault(
                f"a write out of bounds: at index {stray[0]} of {each.label}, which has "
                f"{plural(count, 'element')} ({stray.size} in all)"
            )
        if changed.size and not each.is_output:
            raise MemoryFault(f"a write to an input: at index {changed[0]} of {each.label}")
        return after
