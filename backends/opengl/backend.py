"""The `opengl` backend: fragment shaders over textures, as WebGL computes, with no display."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...core.errors import Unavailable, unknown
from ...core.installing import install_advice
from ...core.numerics import GLSL, in_half_floats
from ...core.text import one_line
from ..device.backend import DeviceBackend
from ..device.driver import device_number, no_such_device
from . import egl
from .driver import GL_VERSION, Connection, OpenGLDriver


class OpenGL(DeviceBackend):
    name = "opengl"
    numeric_model = GLSL

    def __init__(self, device: str | int | None = None, **others: str) -> None:
        if others:
            raise unknown("opengl option", next(iter(others)), ["device"])
        super().__init__(open_driver(device_number(self.name, device) or 0))
        if self.driver.half_floats:
            self.numeric_model = in_half_floats(GLSL)


def open_driver(number: int = 0) -> OpenGLDriver:
    """Return a driver for a device, by its number among those that start. GPUs come first."""
    moderngl, names, failure = _load_moderngl(), list[str](), "EGL lists no device"
    try:
        connectors = list(_connectors(moderngl))
    except (OSError, RuntimeError) as error:
        connectors, failure = [], one_line(error)
    for connect in connectors:
        try:
            driver = OpenGLDriver(moderngl, connect)
        except Exception as error:  # glcontext raises the base class
            failure = one_line(error)
            continue
        if len(names) == number:
            return driver
        names.append(driver.describe().name)
        driver.close()
    if names:
        raise no_such_device("opengl", number, names)
    fix = install_advice("egl") if sys.platform == "linux" else "install the graphics card's driver"
    raise Unavailable(f"no OpenGL 3.3 context ({failure}); {fix}")


def _load_moderngl() -> Any:
    try:
        import moderngl
    except (ImportError, OSError) as error:
        raise Unavailable(
            f"moderngl does not load ({one_line(error)}); run: pip install moderngl "
            "(on Linux for ARM64 that needs a C++ compiler and libx11-dev)"
        ) from error
    return moderngl


def _connectors(moderngl: Any) -> Iterator[Callable[[], Connection]]:
    create = partial(moderngl.create_standalone_context, require=GL_VERSION)

    def connect(device: egl.Device) -> Connection:
        native = device.open()
        return Connection(create(context=native), native.was_reset)

    if sys.platform == "linux":
        for device in sorted(egl.devices(), key=lambda device: device.is_software):
            yield partial(connect, device)
    else:  # macOS and Windows have no EGL, and need none to draw without a window
        yield lambda: Connection(create(), lambda: False)
