"""The calls to OpenGL, through moderngl. A tensor is a texture, and a launch draws into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any, ClassVar

import numpy as np

from ...core import Array
from ...core.text import one_line
from ..base import Device
from ..device.dialect import Kernel, Scalar, module_source
from ..device.driver import STORAGE, DeviceError, Driver
from ..device.memory import ELEMENT_BYTES
from ..renderers import is_software

GL_VERSION = 330  # the desktop counterpart of WebGL 2

_VERSION = f"#version {GL_VERSION} core\n"
_PRELUDE = (files(__package__) / "prelude.glsl").read_text("utf-8")
VERTEX_SOURCE = _VERSION + (files(__package__) / "vertex.glsl").read_text("utf-8")
_ENTRY = Template((files(__package__) / "entry.glsl").read_text("utf-8"))
_SAMPLERS = {"float": "Floats", "int": "Ints"}


@dataclass(frozen=True)
class Program:
    name: str
    triangle: Any  # the vertex array, which holds the shaders
    parameters: Any
    output_width: Any


@dataclass(frozen=True)
class Connection:
    context: Any  # moderngl's
    was_reset: Callable[[], bool]


def texture_size(count: int, limit: int) -> tuple[int, int]:
    """Return a nearly square size, a power of two wide, so that shaders needn't divide."""
    width = 1 << min(count.bit_length() // 2, limit.bit_length() - 1)
    height = -(-count // width)
    # llvmpipe compiles a shader again for each texture whose height starts or stops being a
    # power of two, so none is.
    while height & (height - 1) == 0 and height < limit:
        height += 1
    return width, height


class OpenGLDriver(Driver):
    # llvmpipe silently ends a shader's loops after 65,535 iterations in all. A term may take a
    # few, where loops nest.
    terms_per_pass = 8192

    _current: ClassVar["OpenGLDriver | None"] = None

    def __init__(self, moderngl: Any, connect: Callable[[], Connection]) -> None:
        self._gl = moderngl
        self._connect = connect
        self._open()
        self._info = self._context.info
        self.max_texture_size: int = min(
            self._info["GL_MAX_TEXTURE_SIZE"], *self._info["GL_MAX_VIEWPORT_DIMS"]
        )
        self.half_floats = not self._renders_to("f4")
        self._formats = {"float": "f2" if self.half_floats else "f4", "int": "i4"}

    def _open(self) -> None:
        connection = self._connect()
        self._context: Any = connection.context
        self._was_reset = connection.was_reset
        self._programs: list[Program] = []
        # Bound between draws: releasing the bound framebuffer makes a later call fail.
        self._idle = self._context.simple_framebuffer((1, 1))
        self._idle.use()
        OpenGLDriver._current = self

    def _renders_to(self, dtype: str) -> bool:
        texture = self._context.texture((1, 1), 1, dtype=dtype)
        try:
            self._context.framebuffer([texture]).release()
        except self._gl.Error:
            return False
        finally:
            texture.release()
        return True

    def restart(self) -> None:
        self.close()
        try:
            self._open()
        except Exception as error:  # glcontext raises the base class
            message = f"OpenGL could not replace its lost context: {one_line(error)}"
            raise DeviceError(message) from error
        self.lost = False

    def drop_programs(self) -> None:
        self._make_current()
        while self._programs:
            triangle = self._programs.pop().triangle
            triangle.program.release()
            triangle.release()

    def describe(self) -> Device:
        renderer = self._info["GL_RENDERER"]
        return Device(
            renderer,
            {"moderngl": self._gl.__version__, "opengl": self._info["GL_VERSION"]},
            software=is_software(renderer),
            details={
                "vendor": self._info["GL_VENDOR"],
                "max_texture_size": self.max_texture_size,
                "max_buffer_bytes": self.max_texture_size**2 * ELEMENT_BYTES,
                "float_textures": "float16" if self.half_floats else "float32",
            },
        )

    def allocate(self, count: int, scalar: Scalar, values: Array | None = None) -> Any:
        self._make_current()
        width, height = texture_size(count, self.max_texture_size)
        action = (
            f"create a texture of {width}x{height} (the limit is {self.max_texture_size} a side)"
        )
        if height > self.max_texture_size:
            raise DeviceError(f"OpenGL could not {action}")
        dtype = self._formats[scalar]
        if values is not None:
            padding = np.zeros(width * height - count, dtype)
            with np.errstate(all="ignore"):
                values = np.concatenate([values, padding], dtype=dtype)
        try:
            texture = self._context.texture((width, height), 1, values, dtype=dtype)
        except self._gl.Error as error:
            raise self._failure(action, error) from error
        texture.filter = (self._gl.NEAREST, self._gl.NEAREST)
        try:
            self._check(action)
        except DeviceError:
            texture.release()
            raise
        return texture

    def free(self, handle: Any) -> None:
        self._make_current()
        handle.release()

    def texture_size(self, handle: Any) -> tuple[int, int]:
        return handle.width, handle.height

    def read(self, handle: Any, count: int, scalar: Scalar) -> Array:
        self._make_current()
        padded = np.empty(handle.width * handle.height, self._formats[scalar])
        try:
            handle.read_into(padded)
        except self._gl.Error as error:
            raise self._failure("read a texture", error) from error
        if self._was_reset():  # which need not set the error flag, and leaves the array unwritten
            self.lost = True
            raise DeviceError(
                "OpenGL could not read a texture: its context is lost, by a GPU reset"
            )
        self._check("read a texture")
        return padded[:count].astype(STORAGE[scalar], copy=False)

    def compile(self, kernel: Kernel, scalar: Scalar) -> Program:
        self._make_current()
        action = f"compile and link the shader {kernel.name}"
        try:
            shaders = self._context.program(VERTEX_SOURCE, fragment_source(kernel, scalar))
        except self._gl.Error as error:
            raise self._failure(action, error) from error
        for slot in range(len(kernel.tensors)):
            if f"tensor{slot}" in shaders:  # the linker drops a sampler that nothing reads
                shaders[f"tensor{slot}"].value = slot
        triangle = self._context.vertex_array(shaders, [])
        try:
            self._check(action)
        except DeviceError:
            triangle.release()
            shaders.release()
            raise
        program = Program(kernel.name, triangle, shaders["parameters"], shaders["output_width"])
        self._programs.append(program)
        return program

    def launch(
        self, program: Program, output: Any, count: int, inputs: Sequence[Any], parameters: bytes
    ) -> None:
        self._make_current()
        action = f"run the shader {program.name}"
        target = None
        try:
            target = self._context.framebuffer([output])
            target.use()
            for slot, texture in enumerate(inputs):
                texture.use(slot)
            # The linker also trims the array after the last word that the shader can read.
            program.parameters.write(parameters[: program.parameters.array_length * ELEMENT_BYTES])
            program.output_width.value = output.width
            program.triangle.render(self._gl.TRIANGLES, vertices=3)
        except self._gl.Error as error:
            raise self._failure(action, error) from error
        finally:
            self._idle.use()
            if target is not None:
                target.release()
        self._check(action)

    def close(self) -> None:
        if self._context:  # a failed restart leaves none
            self._make_current()
            self._context.release()
        self._context = OpenGLDriver._current = None

    def _make_current(self) -> None:
        """Make our context the current one, since another backend's may be."""
        if OpenGLDriver._current is not self:
            self._context.__enter__()
            OpenGLDriver._current = self

    def _check(self, action: str) -> None:
        """Raise DeviceError if OpenGL's error flag is set. Most failures show only there."""
        if (error := self._context.error) != "GL_NO_ERROR":
            raise self._failure(action, error)

    def _failure(self, action: str, cause: object) -> DeviceError:
        # OpenGL keeps a flag for each kind of error. One left set would fail the next call.
        for _ in range(8):
            if self._context.error == "GL_NO_ERROR":
                break
        self._idle.use()  # only a lost context fails this call
        self.lost = self._context.error != "GL_NO_ERROR" or self._was_reset()
        cause = "its context is lost" if self.lost else one_line(cause, 800)
        return DeviceError(f"OpenGL could not {action}: {cause}")


def fragment_source(kernel: Kernel, scalar: Scalar) -> str:
    tensors = "\n".join(
        f"uniform {_SAMPLERS[element]} tensor{slot};"
        for slot, element in enumerate(kernel.input_scalars(scalar))
    )
    result = kernel.output_scalar(scalar)
    entry = _ENTRY.substitute(tensors=tensors, result=result, call=kernel.call(scalar))
    return _VERSION + module_source(_PRELUDE, kernel.module, scalar) + entry
