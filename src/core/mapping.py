"""Arrays that stay in their files, and take memory only while they are in use."""

import mmap
import os
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .tensors import Array, Shape

_SPARE_FILES = 256


class _MappedFile(mmap.mmap):
    path: str
    address: int


_FILES = WeakValueDictionary[tuple[str, int, int], _MappedFile]()


def mapped(path: str, offset: int, dtype: np.dtype[Any], shape: Shape) -> Array:
    """Return a part of a file as a read-only array. It must have elements."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if (held := _FILES.get(key := (path, status.st_mtime_ns, status.st_size))) is None:
            _allow_open_files(len(_FILES) + _SPARE_FILES)  # each map keeps its file open
            held = _FILES[key] = _MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
            held.path, held.address = path, np.frombuffer(held, np.uint8).ctypes.data
    return np.ndarray(shape, dtype, held, offset)


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def _file_of(x: object) -> _MappedFile | None:
    while isinstance(x, np.ndarray):
        x = x.base
    return x if isinstance(x, _MappedFile) else None


def evict(x: object) -> None:
    """Give back the memory of an array's file, if it is mapped. It is read again when needed."""
    if (file := _file_of(x)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        file.madvise(mmap.MADV_DONTNEED)


def place_of(x: Array) -> tuple[str, int, np.dtype[Any], Shape] | None:
    """Return the arguments by which `mapped` gives this array, if there are any."""
    if (file := _file_of(x)) is None or not x.flags.c_contiguous or not x.size:
        return None
    return file.path, x.ctypes.data - file.address, x.dtype, x.shape
