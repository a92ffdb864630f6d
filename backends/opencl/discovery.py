"""Finding an OpenCL device that works, or the command that installs one."""

import os
from typing import Any

from ...core.errors import Unavailable
from ...core.installing import install_advice
from ...core.processes import keep_a_writable_cache
from ...core.text import one_line
from ..device.driver import no_such_device
from ..renderers import is_software
from . import pocl


def load_pyopencl() -> Any:
    # PoCL otherwise compiles a kernel again for each new launch size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    keep_a_writable_cache()
    try:
        import pyopencl
    except (ImportError, OSError) as error:
        raise Unavailable(
            f"pyopencl does not load ({one_line(error)}); run: pip install 'pyopencl[pocl]'"
        ) from error
    return pyopencl


def choose_device(cl: Any, number: int | None) -> Any:
    """Return a device by number. GPUs come first, so the default, 0, is a GPU if there is one."""
    devices = sorted(_all_devices(cl), key=lambda device: not is_gpu(cl, device))
    if not devices:
        raise Unavailable(
            "no OpenCL driver has a device; run: pip install 'pyopencl[pocl]' "
            f"(or {install_advice('pocl')})"
        )
    if number is not None and number >= len(devices):
        raise no_such_device("opencl", number, [device.name.strip() for device in devices])
    device = devices[number or 0]
    if pocl.is_pocl_cpu(cl, device):
        pocl.prepare(cl, device)
    return device


def is_gpu(cl: Any, device: Any) -> bool:
    """Say whether a device is a GPU. Some software renderers claim that type."""
    return bool(device.type & cl.device_type.GPU) and not is_software(device.name)


def _all_devices(cl: Any) -> list[Any]:
    """Return every OpenCL device. With no platform or no device, OpenCL raises an error."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue
    return [device for device in devices if device.available and device.compiler_available]


def opencl_device(number: int | None = None) -> Any:
    """Return the pyopencl device that `opencl:device=number` runs on, ready to build kernels."""
    return choose_device(load_pyopencl(), number)
