"""Filling free memory with junk, so that an output which is never written is always wrong."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ...core.allocator import fill_new_memory

JUNK = 0x7B  # 1.3e36 as float32
OTHER_JUNK = 0xF5  # -6.2e32
_CACHED_BYTES = 1032  # NumPy and glibc each keep freed blocks up to this size, and skip the filling
_CACHED_BLOCKS = 16


@contextmanager
def junk_in_new_memory(junk: int) -> Iterator[None]:
    fill_new_memory(junk)
    try:
        yield
    finally:
        fill_new_memory(None)


def soil_caches(junk: int, sizes: Iterable[int]) -> None:
    """Leave junk in the cached blocks of these sizes, in bytes."""
    soiled = [np.full(size, junk, np.uint8) for size in sizes if size <= _CACHED_BYTES]
    blocks = [block.copy() for block in soiled for _ in range(_CACHED_BLOCKS)]
    del blocks
