"""The `opencl` backend: OpenCL C kernels on a GPU, or on the CPU through PoCL."""

from ...core.errors import Unavailable, UsageError, unknown
from ...core.numerics import OPENCL
from ...core.text import one_line
from ..device.backend import DeviceBackend
from .discovery import choose_device, load_pyopencl
from .driver import OpenCLDriver


class OpenCL(DeviceBackend):
    name = "opencl"
    numeric_model = OPENCL

    def __init__(self, device: str | int | None = None, **others: str) -> None:
        if others:
            raise unknown("opencl option", next(iter(others)), ["device"])
        if device is not None and not (str(device).isdecimal() and len(str(device)) < 10):
            raise UsageError(f"opencl's device is a number, as in opencl:device=0, not {device!r}")
        cl = load_pyopencl()
        chosen = choose_device(cl, None if device is None else int(device))
        try:
            driver = OpenCLDriver(cl, chosen)
        except cl.Error as error:
            raise Unavailable(
                f"OpenCL cannot use {chosen.name.strip()} ({one_line(error)}); "
                "choose another device with opencl:device=N"
            ) from error
        super().__init__(driver)
