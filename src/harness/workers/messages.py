"""The messages between the harness and a worker: pickles, each followed by its large tensors."""

import copyreg
import io
import pickle
from collections.abc import Iterator
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ...core import Array, dtype_of
from ...core.mapping import mapped, place_of
from ...core.processes import read_bare, write_bare

_LARGE_BYTES = 2**15  # from here on, a pickle's three copies cost more than a write of its own


def send(connection: Connection, message: object) -> None:
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= _LARGE_BYTES:
            large.append(data)
        return data.nbytes < _LARGE_BYTES

    _Pickler(written := io.BytesIO(), 5, buffer_callback=stays_inside).dump(message)
    connection.send_bytes(written.getbuffer())
    for data in large:
        connection.send(data.nbytes)
        write_bare(connection, data)


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes(), buffers=_large_buffers(connection))


def _large_buffers(connection: Connection) -> Iterator[Array]:
    while True:
        buffer = np.empty(connection.recv(), np.uint8)
        read_bare(connection, buffer.data)
        yield buffer


def _reduce_array(x: Array) -> Any:
    """Pickle a plain array as its bytes. NumPy's own way costs more than a small kernel."""
    if x.base is not None and (place := place_of(x)):
        return mapped, place
    if not (code := _plain_code(x.dtype)) or not x.flags.c_contiguous:
        return x.__reduce_ex__(5)
    data = bytearray(x.tobytes()) if x.nbytes < _LARGE_BYTES else pickle.PickleBuffer(x.data)
    return np.ndarray, (x.shape, code, data)


@cache
def _plain_code(dtype: np.dtype[Any]) -> str:
    """Return NumPy's code for a dtype that has a buffer, which those of ml_dtypes lack."""
    return dtype.str if dtype_of(np.empty(0, dtype)).is_numeric and dtype.isbuiltin != 2 else ""


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduce_array}
