"""OpenGL contexts on a chosen device, through EGL. moderngl's own can't report a GPU reset."""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..device.driver import DeviceError

# From EGL 1.5 and its extensions EXT_device_enumeration and EXT_platform_device.
_NONE, _EXTENSIONS, _PLATFORM_DEVICE, _OPENGL_API = 0x3038, 0x3055, 0x313F, 0x30A2
_CONFIG = (0x3033, 0x1, 0x3040, 0x8)  # surfaces are pbuffers; the API is OpenGL
_CORE_3_3 = (0x3098, 3, 0x30FB, 3, 0x30FD, 0x1)
_LOSE_CONTEXT_ON_RESET = (0x31BD, 0x31BF)
_SOFTWARE = b"EGL_MESA_device_software"
_MOST_DEVICES = 64

_INTS, _HANDLES = POINTER(c_int), POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "eglQueryDevicesEXT": (c_uint, c_int, _HANDLES, _INTS),
    "eglQueryDeviceStringEXT": (c_char_p, c_void_p, c_int),
    "eglGetPlatformDisplayEXT": (c_void_p, c_uint, c_void_p, _INTS),
    "eglInitialize": (c_uint, c_void_p, _INTS, _INTS),
    "eglChooseConfig": (c_uint, c_void_p, _INTS, _HANDLES, c_int, _INTS),
    "eglBindAPI": (c_uint, c_uint),
    "eglCreateContext": (c_void_p, c_void_p, c_void_p, c_void_p, _INTS),
    "eglMakeCurrent": (c_uint, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglDestroyContext": (c_uint, c_void_p, c_void_p),
    "eglGetError": (c_int,),
    "glGetGraphicsResetStatusARB": (c_uint,),
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libEGL.so.1")
    library.eglGetProcAddress.restype, library.eglGetProcAddress.argtypes = c_void_p, [c_char_p]
    return library


def _address(name: str) -> int:
    return int(_library().eglGetProcAddress(name.encode()) or 0)


@cache
def _function(name: str) -> Any:
    if not (address := _address(name)):
        raise DeviceError(f"EGL lacks {name}")
    return CFUNCTYPE(*_SIGNATURES[name])(address)


def _attributes(*words: int) -> Any:
    return (c_int * (len(words) + 1))(*words, _NONE)


class Context:
    """A context that is current, in the form that moderngl takes in place of its own."""

    def __init__(self, display: int, config: c_void_p) -> None:
        create = _function("eglCreateContext")
        _function("eglBindAPI")(_OPENGL_API)
        robust = create(display, config, None, _attributes(*_CORE_3_3, *_LOSE_CONTEXT_ON_RESET))
        self.reports_resets = bool(robust)  # a driver that can't refuses the attribute
        self._display = display
        self._handle = robust or create(display, config, None, _attributes(*_CORE_3_3))
        if not self._handle:
            raise DeviceError(f"eglCreateContext failed with {_function('eglGetError')():#x}")
        self.__enter__()

    def was_reset(self) -> bool:
        """Say whether the GPU has been reset, after which every call does nothing."""
        return self.reports_resets and bool(_function("glGetGraphicsResetStatusARB")())

    def load_opengl_function(self, name: str) -> int:
        return _address(name)

    load = load_opengl_function  # as moderngl 5.12 names it

    def __enter__(self) -> None:
        _function("eglMakeCurrent")(self._display, None, None, self._handle)

    def __exit__(self, *exception: object) -> None:
        _function("eglMakeCurrent")(self._display, None, None, None)

    def release(self) -> None:
        self.__exit__()
        _function("eglDestroyContext")(self._display, self._handle)


@dataclass(frozen=True)
class Device:
    handle: int
    extensions: bytes

    @property
    def is_software(self) -> bool:
        return _SOFTWARE in self.extensions

    def open(self) -> Context:
        display = _function("eglGetPlatformDisplayEXT")(_PLATFORM_DEVICE, self.handle, None)
        config, found = c_void_p(), c_int()
        if _function("eglInitialize")(display, None, None):
            choose = _function("eglChooseConfig")
            choose(display, _attributes(*_CONFIG), byref(config), 1, byref(found))
        if not found.value:
            raise DeviceError(f"EGL can't draw on its device ({_function('eglGetError')():#x})")
        return Context(display, config)


def devices() -> Iterator[Device]:
    """Yield the devices that EGL lists, some of which may have no driver."""
    handles, count = (c_void_p * _MOST_DEVICES)(), c_int()
    _function("eglQueryDevicesEXT")(_MOST_DEVICES, handles, byref(count))
    for handle in filter(None, handles[: count.value]):
        yield Device(handle, _function("eglQueryDeviceStringEXT")(handle, _EXTENSIONS) or b"")
