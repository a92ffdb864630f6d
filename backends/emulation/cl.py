"""A weak or failing OpenCL device, under pyopencl."""

import weakref
from collections.abc import Callable
from typing import Any

from ...core.profile import INJECTIONS, Profile
from .emulator import PatchingEmulator

Real = Callable[..., Any]


class ClEmulator(PatchingEmulator):
    PARTS = ("memory_mb", *INJECTIONS)

    def __init__(self, profile: Profile, cl: Any) -> None:
        super().__init__(profile)
        self._cl = cl
        self._lost: list[Any] = []  # kept, so that no new context takes one's address
        for name in ("global_mem_size", "max_mem_alloc_size"):
            self._wrap_property(cl.Device, name, self._capped)
        self._replace(cl, "Buffer", self._buffer_class())
        self._wrap(cl.Context, "__init__", self._create_context)
        self._wrap(cl.Program, "build", self._build)
        self._wrap(cl.CommandQueue, "finish", self._on_queue)
        self._wrap(cl, "enqueue_copy", self._on_queue)
        for module in (cl, cl._cl):  # calling a kernel goes through the second
            self._wrap(module, "enqueue_nd_range_kernel", self._launch)

    def _capped(self, device: Any, size: int) -> int:
        return min(size, self.profile.memory_bytes or size)

    def _error(self, routine: str, status: str) -> Exception:
        cl = self._cl
        kind = cl.MemoryError if status.startswith("MEM") else cl.RuntimeError
        code = getattr(cl.status_code, status)
        error: Exception = kind(cl._cl._ErrorRecord(msg="", code=code, routine=routine))
        return error

    def _require_alive(self, context: Any, routine: str) -> None:
        """Raise what drivers answer for a lost device, for which OpenCL has no status."""
        if context in self._lost:
            raise self._error(routine, "OUT_OF_RESOURCES")

    def _create_context(self, real: Real, *args: Any, **kwargs: Any) -> None:
        self.used = True
        real(*args, **kwargs)

    def _buffer_class(self) -> type:
        emulator, real = self, self._cl.Buffer

        class Buffer(real):  # type: ignore[misc, valid-type]
            def __init__(self, context: Any, *args: Any, **kwargs: Any) -> None:
                emulator._require_alive(context, "create_buffer")
                super().__init__(context, *args, **kwargs)
                if emulator._strikes("fail_allocation", emulator._lacks_room(self.size)):
                    super().release()
                    raise emulator._error("create_buffer", "MEM_OBJECT_ALLOCATION_FAILURE")
                emulator._account(self.size)
                self._freed = weakref.finalize(self, emulator._account, -self.size)

            def release(self) -> None:
                self._freed()
                super().release()

        return Buffer

    def _account(self, size: int) -> None:
        self._live_bytes += size

    def _build(self, real: Real, *args: Any, **kwargs: Any) -> Any:
        if self._strikes("fail_link"):
            raise self._error("clBuildProgram", "BUILD_PROGRAM_FAILURE")
        return real(*args, **kwargs)

    def _launch(self, real: Real, queue: Any, *args: Any, **kwargs: Any) -> Any:
        if self._strikes("lose_context"):
            self._lost.append(queue.context)
        self._require_alive(queue.context, "clEnqueueNDRangeKernel")
        return real(queue, *args, **kwargs)

    def _on_queue(self, real: Real, queue: Any, *args: Any, **kwargs: Any) -> Any:
        self._require_alive(queue.context, real.__name__)
        return real(queue, *args, **kwargs)
