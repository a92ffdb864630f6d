"""What `opencl` and `opengl` share: every op, on tensors that stay in a device's memory."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import Array, identical
from ...core.errors import InputChanged, Unsupported
from ..base import Backend, Device
from ..capabilities import Needs
from .dialect import Kernel, Scalar
from .driver import Driver
from .job import Job
from .memory import Memory, Tensor
from .plans import PLANS


@dataclass(frozen=True)
class Statistics:
    """A device's counts. Peaks are since `reset_peaks`, and bytes leave out padding."""

    programs_compiled: int
    live_buffers: int
    live_bytes: int
    peak_buffers: int
    peak_bytes: int
    largest_buffer_bytes: int
    largest_texture: tuple[int, int] | None  # None where the device has no textures

    @property
    def largest_texture_side(self) -> int | None:
        return max(self.largest_texture) if self.largest_texture else None


class DeviceBackend(Backend):
    """A backend of our own kernels. Whoever gets a tensor from it must release that."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._memory = Memory(driver)
        self._programs: dict[tuple[Kernel, Scalar], Any] = {}
        self._ran_on_host = False
        self._closed = False

    def ops(self) -> AbstractSet[str]:
        return PLANS.keys()

    def device(self) -> Device:
        return self.driver.describe()

    def upload(self, array: Array) -> Tensor:
        self._recover()
        return self._memory.upload(array)

    def download(self, tensor: Tensor) -> Array:
        self._recover()
        return self._memory.download(tensor)

    def retain(self, tensor: Tensor) -> None:
        self._memory.retain(tensor.buffer)

    def release(self, tensor: Tensor) -> None:
        self._memory.release(tensor.buffer)

    def execute(
        self, op: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any]
    ) -> list[Tensor]:
        """The op's outputs, on the device. One that moves no element aliases its input."""
        if op not in PLANS:
            raise Unsupported(f"{self.name} has no kernel for {op}")
        self._recover()
        for tensor in inputs.values():
            self._memory.require_intact(tensor.buffer)
        plan, job = PLANS[op], Job(self._memory, self._programs)
        self._ran_on_host = plan.on_host
        try:
            outputs = plan(job, inputs, attrs)
            for output in outputs:
                self.retain(output)
            return outputs
        finally:
            job.finish()

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        tensors: dict[str, Tensor] = {}
        outputs: list[Tensor] = []
        try:
            for name, array in inputs.items():
                tensors[name] = self.upload(array)
            outputs = self.execute(op, tensors, attrs)
            results = [self.download(output) for output in outputs]
            for name, array in inputs.items():
                if not identical(self.download(tensors[name]), self._as_stored(array)):
                    raise InputChanged(name)
            return results
        finally:
            for tensor in (*tensors.values(), *outputs):
                self.release(tensor)

    def _as_stored(self, array: Array) -> Array:
        if self.driver.half_floats and array.dtype == np.float32:
            with np.errstate(over="ignore"):
                return array.astype(np.float16).astype(np.float32)
        return array

    def _recover(self) -> None:
        if self.driver.lost:
            self._memory.abandon()
            self._programs.clear()
            self.driver.restart()

    def forget_programs(self) -> None:
        """Drop the compiled programs. Each is compiled again when it is next needed."""
        self._recover()
        self._programs.clear()
        self.driver.drop_programs()

    def reset_peaks(self) -> None:
        self._memory.reset_peaks()

    start_measuring = reset_peaks

    def measured_needs(self) -> Needs:
        memory = self._memory
        return Needs(memory.peak_bytes, memory.largest_buffer_bytes, memory.largest_texture)

    @classmethod
    def executes_as_it_runs(cls) -> bool:
        return cls.run is DeviceBackend.run

    def ran_on_host(self) -> bool:
        return self._ran_on_host

    def live_buffers(self) -> int:
        return len(self._memory.live)

    def statistics(self) -> Statistics:
        memory = self._memory
        return Statistics(
            programs_compiled=len(self._programs),
            live_buffers=len(memory.live),
            live_bytes=memory.live_bytes,
            peak_buffers=memory.peak_buffers,
            peak_bytes=memory.peak_bytes,
            largest_buffer_bytes=memory.largest_buffer_bytes,
            largest_texture=memory.largest_texture,
        )

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._memory.clear()
            self.driver.close()
