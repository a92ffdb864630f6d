"""The files in which a model keeps its external data."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from ..files import file_beside
from .protos import tensors_in

_CHUNK_BYTES = 2**24


def external_chunks(data: bytes, path: Path) -> Iterator[bytes]:
    """Yield the contents of each file that the model names. `data` was read from `path`."""
    locations = {
        entry.value
        for tensor in tensors_in(onnx.load_model_from_string(data))
        if tensor.data_location == onnx.TensorProto.EXTERNAL
        for entry in tensor.external_data
        if entry.key == "location"
    }
    for location in sorted(locations):
        with file_beside(path, location, "its external data").open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
