"""The calls to OpenCL, through pyopencl."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from ...core import Array
from ...core.text import one_line
from .. import oclgrind
from ..base import Device
from ..device.dialect import Kernel, Scalar, kernels, module_source
from ..device.driver import STORAGE, DeviceError, Driver
from ..device.memory import ELEMENT_BYTES
from .discovery import is_gpu

_PRELUDE = (files(__package__) / "prelude.cl").read_text("utf-8")
_ENTRY = Template((files(__package__) / "entry.cl").read_text("utf-8"))
_GROUP_SIZE = 64
_POISON = 0xFF  # a NaN, or -1


@dataclass(frozen=True)
class Program:
    kernel: Any
    group_size: int


class OpenCLDriver(Driver):
    # No limit applies to loops, but a display driver's watchdog ends a launch that takes seconds.
    terms_per_pass = 2**20

    def __init__(self, cl: Any, device: Any) -> None:
        self._cl = cl
        self._device = device
        self._max_buffer_bytes = device.max_mem_alloc_size
        # A build costs the same for one kernel as for sixty, so a whole file is built at once.
        self._modules: dict[tuple[str, Scalar], Any] = {}
        self._connect()

    def _connect(self) -> None:
        self._context = self._cl.Context([self._device])
        self._queue = self._cl.CommandQueue(self._context)

    def restart(self) -> None:
        self.drop_programs()
        try:
            self._connect()
        except self._cl.Error as error:
            raise self._failure("replace its lost context", error) from error
        self.lost = False

    def drop_programs(self) -> None:
        self._modules.clear()

    def describe(self) -> Device:
        device = self._device
        return Device(
            device.name.strip(),
            {
                "pyopencl": self._cl.VERSION_TEXT,
                "platform": one_line(device.platform.version),
                "driver": device.driver_version.strip(),
            },
            software=not is_gpu(self._cl, device),
            details={
                "platform": device.platform.name,
                "max_buffer_bytes": self._max_buffer_bytes,
                "memory_bytes": device.global_mem_size,
                "compute_units": device.max_compute_units,
            },
        )

    def allocate(self, count: int, scalar: Scalar, values: Array | None = None) -> Any:
        size, flags = count * ELEMENT_BYTES, self._cl.mem_flags.READ_WRITE
        if values is None and oclgrind.is_running():  # which mistakes it for a released one
            values = np.full(size, _POISON, np.uint8)
        if values is not None:
            flags |= self._cl.mem_flags.COPY_HOST_PTR
        try:
            return self._cl.Buffer(self._context, flags, size, values)
        except self._cl.Error as error:
            limit = f"the device's largest is {self._max_buffer_bytes}"
            raise self._failure(f"allocate a buffer of {size} bytes ({limit})", error) from error

    def free(self, handle: Any) -> None:
        handle.release()

    def read(self, handle: Any, count: int, scalar: Scalar) -> Array:
        values = np.empty(count, STORAGE[scalar])
        try:
            self._cl.enqueue_copy(self._queue, values, handle)
        except self._cl.Error as error:
            raise self._failure("read a buffer", error) from error
        return values

    def compile(self, kernel: Kernel, scalar: Scalar) -> Program:
        cl, key = self._cl, (kernel.module, scalar)
        try:
            if key not in self._modules:
                with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                    self._modules[key] = cl.Program(self._context, program_source(*key)).build()
            entry = cl.Kernel(self._modules[key], f"run_{kernel.name}")
            most = entry.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device
            )
        except cl.Error as error:
            raise self._failure(f"compile the kernel {kernel.name}", error) from error
        return Program(entry, min(_GROUP_SIZE, most))

    def launch(
        self, program: Program, output: Any, count: int, inputs: Sequence[Any], parameters: bytes
    ) -> None:
        kernel, group, flags = program.kernel, program.group_size, self._cl.mem_flags
        try:
            # OpenCL keeps it until the launch has ended.
            block = self._cl.Buffer(
                self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, 0, parameters
            )
            for index, argument in enumerate((block, output, *inputs)):
                kernel.set_arg(index, argument)
            items = -(-count // group) * group
            self._cl.enqueue_nd_range_kernel(self._queue, kernel, (items,), (group,))
        except self._cl.Error as error:
            raise self._failure(f"launch the kernel {kernel.function_name}", error) from error

    def close(self) -> None:
        self.drop_programs()
        if not self.lost:
            self._queue.finish()

    def _failure(self, action: str, error: Exception) -> DeviceError:
        try:
            self._queue.finish()
        except self._cl.Error:  # no status says so, but only a lost context fails an empty call
            self.lost = True
        lost = "its context is lost: " if self.lost else ""
        return DeviceError(f"OpenCL could not {action}: {lost}{one_line(error, 800)}")


def program_source(module: str, scalar: Scalar) -> str:
    entries = [_entry(kernel, scalar) for kernel in kernels().values() if kernel.module == module]
    source = "\n".join([module_source(_PRELUDE, module, scalar), *entries])
    # Oclgrind would quote the wrong line.
    return source.replace("#line 1", "") if oclgrind.is_running() else source


def _entry(kernel: Kernel, scalar: Scalar) -> str:
    tensors = "".join(
        f", __global const {element} *tensor{slot}"
        for slot, element in enumerate(kernel.input_scalars(scalar))
    )
    result = kernel.output_scalar(scalar)
    return _ENTRY.substitute(
        name=kernel.name, result=result, tensors=tensors, call=kernel.call(scalar)
    )
