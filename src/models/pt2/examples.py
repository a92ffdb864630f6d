"""A program's example inputs. They are a pickle, whose opcodes are read and never run."""

import io
import pickletools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zipfile import ZipFile

import numpy as np

from ...core import DTYPES, Array
from .archive import MAX_UNPACKED, Archive, tensor_in

_ENTRY = "data/sample_inputs/model.pt"
_MAX_PICKLE = 2**22  # bytes; the tensors lie beside it
_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
}


def example_tensors(archive: Archive) -> list[Array]:
    """Return the tensors among the examples, in order; none if they have another form."""
    if not archive.has(_ENTRY) or not (data := archive.read(_ENTRY)):
        return []
    with suppress(Exception), ZipFile(io.BytesIO(data)) as inner:  # seeded inputs serve then
        (pickled,) = (each for each in inner.infolist() if each.filename.endswith("data.pkl"))
        if (
            pickled.file_size > _MAX_PICKLE
            or sum(x.file_size for x in inner.filelist) > MAX_UNPACKED
        ):
            return []
        folder, found = pickled.filename.removesuffix("data.pkl"), []
        for (_, kind, key, *_), offset, shape, strides, *_ in _rebuilt(inner.read(pickled)):
            dtype = _STORAGES[kind.removeprefix("torch ").removesuffix("Storage")]
            storage = np.frombuffer(inner.read(f"{folder}data/{key}"), np.uint8)
            tensor = tensor_in(storage, dtype, shape, strides, offset)
            found.append(np.array(tensor, DTYPES[dtype].numpy))
        return found
    return []


def _rebuilt(pickled: bytes) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments with which PyTorch would rebuild each tensor."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(pickled):
        name, before = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        else:
            is_marked = pickletools.markobject in before
            start = (
                marks.pop() - before.index(pickletools.markobject)
                if is_marked
                else len(stack) - len(before)
            )
            taken, stack[start:] = tuple(stack[start:]), []
            if name == "REDUCE" and taken[0] == "torch._utils _rebuild_tensor_v2":
                yield taken[1]
            result = taken if "TUPLE" in name else taken[0] if name == "BINPERSID" else argument
            stack += [result] * len(opcode.stack_after)
