"""The `opengl` backend: fragment shaders over textures, as WebGL computes, with no display."""

import sys
from functools import partial
from typing import Any

from ...core.errors import Unavailable, UsageError
from ...core.installing import install_advice
from ...core.numerics import GLSL, in_half_floats
from ...core.text import one_line
from ..device.backend import DeviceBackend
from .driver import GL_VERSION, OpenGLDriver


class OpenGL(DeviceBackend):
    name = "opengl"
    numeric_model = GLSL

    def __init__(self, **options: str) -> None:
        if options:
            raise UsageError(f"opengl takes no options; remove {next(iter(options))!r}")
        super().__init__(open_driver())
        if self.driver.half_floats:
            self.numeric_model = in_half_floats(GLSL)


def open_driver() -> OpenGLDriver:
    try:
        import moderngl
    except (ImportError, OSError) as error:
        raise Unavailable(
            f"moderngl does not load ({one_line(error)}); run: pip install moderngl"
        ) from error
    # macOS and Windows have no EGL, and need none to draw without a window.
    settings: dict[str, Any] = {"backend": "egl"} if sys.platform == "linux" else {}
    connect = partial(moderngl.create_standalone_context, require=GL_VERSION, **settings)
    try:
        return OpenGLDriver(moderngl, connect)
    except Exception as error:  # glcontext raises the base class
        fix = install_advice("egl")
        raise Unavailable(
            f"no OpenGL 3.3 context ({one_line(error)}); "
            + (fix if settings else "install the graphics card's driver")
        ) from error
