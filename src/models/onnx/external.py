"""The files in which a model is stored."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from ..files import file_beside
from .protos import skim, tensors_in

_CHUNK_BYTES = 2**24


def stored_chunks(path: Path) -> Iterator[bytes]:
    """Yield the contents of a model's file, and of each that it names."""
    locations = {
        entry.value
        for tensor in tensors_in(skim(path)[0])
        if tensor.data_location == onnx.TensorProto.EXTERNAL
        for entry in tensor.external_data
        if entry.key == "location"
    }
    for each in (path, *(file_beside(path, x, "its external data") for x in sorted(locations))):
        with each.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
