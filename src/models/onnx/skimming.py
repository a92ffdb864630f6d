"""Reading an ONNX file without the large weights that it holds inline.

Protobuf can only parse a whole message, so this follows its wire format down to each initializer.
"""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ...core.errors import UsageError
from .weights import LEAST_MAPPED, MAX_INLINE_BYTES

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # the fields of a model, a graph and a tensor
_VARINT, _DELIMITED, _WIDTHS = 0, 2, {1: 8, 5: 4}  # wire types

Places = dict[int, tuple[int, int]]


def skimmed(file: BinaryIO, size: int) -> tuple[bytes, Places]:
    """Return a model's bytes less those weights, and each one's offset and length by its index."""
    if size > MAX_INLINE_BYTES:
        raise UsageError("past protobuf's limit of 2 GiB; save it with external data")
    places, count = Places(), 0

    def raw_data(length: int) -> bytes | None:
        if length < LEAST_MAPPED:
            return file.read(length)
        places[count] = file.tell(), length
        return None

    def initializer(length: int) -> bytes:
        nonlocal count
        is_small = length < LEAST_MAPPED
        tensor = file.read(length) if is_small else _message(file, length, _RAW_DATA, raw_data)
        count += 1
        return tensor

    def graph(length: int) -> bytes:
        return _message(file, length, _INITIALIZER, initializer)

    return _message(file, size, _GRAPH, graph), places


def _message(file: BinaryIO, size: int, field: int, read: Callable[[int], bytes | None]) -> bytes:
    """Return the next message, with one field as `read` gives it from its length."""
    parts, end = list[bytes](), file.tell() + size
    while file.tell() < end:
        number, kind = divmod(tag := _read_varint(file), 8)
        if kind == _VARINT:
            parts.append(bytes([*_varint(tag), *_varint(_read_varint(file))]))
            continue
        length = _read_varint(file) if kind == _DELIMITED else _WIDTHS.get(kind, size)
        if (stop := file.tell() + length) > end:
            raise DecodeError
        value = read(length) if (number, kind) == (field, _DELIMITED) else file.read(length)
        if value is not None:
            prefix = _varint(len(value)) if kind == _DELIMITED else ()
            parts += [bytes([*_varint(tag), *prefix]), value]
        file.seek(stop)
    return b"".join(parts)


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError


def _varint(number: int) -> Iterator[int]:
    while number >= 0x80:
        yield number & 0x7F | 0x80
        number >>= 7
    yield number
