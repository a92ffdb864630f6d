"""Messages to and from the JavaScript side; wire.mjs is the other end.

A message is two little-endian 32-bit lengths, a JSON header, and the bytes of its tensors.
"""

import json
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import DTYPES, Array, dtype_name, to_bytes, to_text
from ...core.errors import Malformed, MalformedShape

LENGTHS = struct.Struct("<II")


def encode(message: Any) -> list[bytes | memoryview]:
    """Return the message in parts, so that a model's weights are not copied."""
    parts: list[memoryview] = []
    size = 0

    def as_json(array: Array) -> dict[str, Any]:
        nonlocal size
        tensor = {"dtype": dtype_name(array), "shape": array.shape}
        if array.dtype == object:
            return tensor | {"$strings": [list(to_bytes(text)) for text in array.flat]}
        parts.append(array.ravel().data)
        size += array.nbytes
        return tensor | {"$bytes": [size - array.nbytes, size]}

    try:
        header = json.dumps(message, default=as_json, allow_nan=False).encode()
    except ValueError:
        parts, size = [], 0
        header = json.dumps(_with_numbers_named(message), default=as_json).encode()
    return [LENGTHS.pack(len(header), size), header, *parts]


def _with_numbers_named(value: Any) -> Any:
    """Return `value` with objects in place of NaN and the infinities, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _with_numbers_named(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers_named(item) for item in value]
    is_special = isinstance(value, float) and not math.isfinite(value)
    return {"$number": json.dumps(value)} if is_special else value


def decode(read: Callable[[int], bytes]) -> dict[str, Any]:
    """Read one message. A tensor that breaks its own dtype or shape becomes a `Malformed`."""
    header, payload = map(read, LENGTHS.unpack(read(LENGTHS.size)))

    def revive(data: dict[str, Any]) -> Any:
        if "$strings" in data:
            texts = [None if t is None else to_text(bytes(t)) for t in data["$strings"]]
            return _converted(np.array(texts, dtype=object), data)
        if "$bytes" in data:
            start, end = data["$bytes"]
            return _converted(np.frombuffer(payload[start:end], data["stored"]), data)
        return data

    return dict(json.loads(header.decode(), object_hook=revive))


def well_formed(output: Array | Malformed) -> Array:
    if isinstance(output, Malformed):
        raise output
    return output


def _converted(values: Array, tensor: dict[str, Any]) -> Array | Malformed:
    """Convert values from whatever typed array held them, without hiding a wrong one."""
    dtype, shape = tensor["dtype"], tensor["shape"]
    if dtype not in DTYPES or not all(type(size) is int and size >= 0 for size in shape):
        return MalformedShape(f"an output has dtype {dtype} and shape {shape}")
    if tensor.get("stored") == dtype and values.size == math.prod(shape):
        return values.reshape(shape).copy()
    with np.errstate(all="ignore"):
        if dtype == "complex64":
            converted = values.astype(np.float32)[: values.size // 2 * 2].view(np.complex64)
        else:
            converted = values.astype(DTYPES[dtype].numpy)
    if converted.size != math.prod(shape):
        return MalformedShape(f"an output of shape {shape} holds {converted.size} values")
    if dtype == "string" and None in values:
        return Malformed("a string output has an element that is not a string")
    if dtype in ("int32", "bool") and (changed := converted != values).any():
        return Malformed(f"an output of dtype {dtype} holds the value {values[changed][0]}")
    return converted.reshape(shape)
