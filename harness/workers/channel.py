"""Framing for the messages between the harness and a worker."""

import pickle
import struct
from types import SimpleNamespace
from typing import Any

LENGTH = struct.Struct("<Q")

# A reply is one of these tags and a value.
ITEM = "item"
DONE = "done"
RAISED = "raised"


def frame(message: Any) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def put_message(buffer: bytearray, message: Any) -> None:
    """As `buffer += frame(message)`, without two more copies of a model's weights."""
    start = len(buffer)
    buffer += bytes(LENGTH.size)
    try:
        pickle.dump(message, SimpleNamespace(write=buffer.__iadd__), pickle.HIGHEST_PROTOCOL)
    except BaseException:
        del buffer[start:]
        raise
    LENGTH.pack_into(buffer, start, len(buffer) - start - LENGTH.size)


def take_message(buffer: bytearray) -> Any:
    """Remove and return the first message in `buffer`; None if it hasn't all arrived."""
    if len(buffer) < LENGTH.size:
        return None
    end = LENGTH.size + LENGTH.unpack_from(buffer)[0]
    if len(buffer) < end:
        return None
    message = pickle.loads(buffer[LENGTH.size : end])
    del buffer[:end]
    return message
