"""The `opencl` backend: OpenCL C kernels on a GPU, or on the CPU through PoCL."""

from ...core.errors import Unavailable, unknown
from ...core.numerics import OPENCL
from ...core.text import one_line
from ..device.backend import DeviceBackend
from ..device.driver import device_number
from .discovery import choose_device, load_pyopencl
from .driver import OpenCLDriver


class OpenCL(DeviceBackend):
    name = "opencl"
    numeric_model = OPENCL

    def __init__(self, device: str | int | None = None, **others: str) -> None:
        if others:
            raise unknown("opencl option", next(iter(others)), ["device"])
        number = device_number(self.name, device)
        cl = load_pyopencl()
        chosen = choose_device(cl, number)
        try:
            driver = OpenCLDriver(cl, chosen)
        except cl.Error as error:
            raise Unavailable(
                f"OpenCL cannot use {chosen.name.strip()} ({one_line(error)}); "
                "choose another device with opencl:device=N"
            ) from error
        super().__init__(driver)
