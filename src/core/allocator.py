"""Settings of the C library's malloc. Where it isn't glibc's, they do nothing."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6  # from malloc.h


@cache
def _mallopt() -> Callable[[int, int], object]:
    with suppress(AttributeError, OSError, TypeError):  # the last on Windows
        return ctypes.CDLL(None).mallopt
    return lambda setting, value: None


def fill_new_memory(byte: int | None) -> None:
    """Have malloc fill each block that it hands out with this byte."""
    _mallopt()(_M_PERTURB, 0 if byte is None else byte ^ 0xFF)


def keep_freed_memory() -> None:
    """Have malloc reuse the blocks of large arrays, whose pages it would fault in anew."""
    _mallopt()(_M_MMAP_THRESHOLD, 2**25)
    _mallopt()(_M_TRIM_THRESHOLD, 2**27)
