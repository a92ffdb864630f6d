"""LiteRT's own schema, and the names that kernelproof gives its numbers."""

import re
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...core import Array

FORMAT = "tflite"
VERSION = 3
LARGEST_OLD_CODE = 127  # that the first field for an op's code could hold
ENUMS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
}
DTYPE_FIELDS = ("output_type", "out_type")
# TfLitePadding, with which the options of MediaPipe's convolution begin. Its strides follow.
NATIVE_PADDINGS = ("UNKNOWN", "SAME", "VALID")
_ALIGNMENT = 16  # that the schema asks for a buffer, and its Python code doesn't give


def table(kind: str, /, **fields: Any) -> Any:
    """Return a new table of the schema, such as a "Tensor"."""
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


@cache
def names_in(enum: str) -> dict[int, str]:
    members = vars(getattr(schema, enum)).items()
    return {number: name for name, number in members if not name.startswith("_")}


def number_of(enum: str, name: str) -> int:
    return int(getattr(getattr(schema, enum), name))


def dtype_named(number: int) -> str:
    return names_in("TensorType").get(number, f"type {number}").lower()


@cache
def attribute_of(field: str) -> str:
    """Return a field's name in the schema's text, given that in its Python code."""
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", field)


def listed(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


class Buffer:
    """A table of bytes that packs them aligned, as kernels may assume."""

    def __init__(self, data: Array | None = None) -> None:
        self.data = b"" if data is None else data.tobytes()

    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        data = builder.CreateByteVector(self.data) if self.data else None
        schema.BufferStart(builder)
        if data:
            schema.BufferAddData(builder, data)
        return int(schema.BufferEnd(builder))


def unpacked(data: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(data, 0)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder(1024 + sum(len(each.data) + 64 for each in model.buffers))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
