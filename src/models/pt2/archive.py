"""The zip file of a program: its JSON, and the raw storage of its tensors."""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from ...core import DTYPES, Array
from ...core.errors import NewerFormat, UsageError
from ...core.mapping import evict, mapped

SCHEMA = 8  # its minor versions only add fields
MAX_UNPACKED = 2**29  # bytes of an entry that is read whole; PyTorch stores weights as they are
_AGAIN = "save it again with torch.export.save from PyTorch 2.13 or later"
_HEADER = struct.Struct("<26xHH")  # of an entry, up to the lengths of its name and its extra field
DTYPE_CODES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    10: "complex64",
    12: "bool",
    13: "bfloat16",
}


def dtype_named(code: int) -> str:
    if code not in DTYPE_CODES:
        raise UsageError(f"it has tensors of PyTorch's dtype number {code}, which isn't read")
    return DTYPE_CODES[code]


class Archive:
    def __init__(self, path: Path, file: ZipFile, *, verifies: bool) -> None:
        self._path, self._file, self._verifies = path, file, verifies
        # Its one folder has the name that the file was saved under. A Mac adds a second.
        marks = (name for name in file.namelist() if name.endswith("archive_format"))
        self._top = min(marks, key=len, default="").removesuffix("archive_format")

    def has(self, name: str) -> bool:
        return self._top + name in self._file.NameToInfo

    def read(self, name: str) -> bytes:
        if not self.has(name):
            raise UsageError(f"it lacks {name}; {_AGAIN}")
        if self._file.getinfo(self._top + name).file_size > MAX_UNPACKED:
            raise UsageError(f"its {name} is past the limit of {MAX_UNPACKED >> 20} MiB; {_AGAIN}")
        return self._file.read(self._top + name)

    def model(self) -> Any:
        if self.has("byteorder") and self.read("byteorder") != b"little":
            raise UsageError("it was saved on a big-endian machine; export it on another")
        model = json.loads(self.read("models/model.json"))
        major, minor = (model["schema_version"][part] for part in ("major", "minor"))
        if major > SCHEMA:
            raise NewerFormat(
                f"its schema {major}.{minor} is newer than {SCHEMA}, which this kernelproof "
                "reads; run `pip install --upgrade kernelproof`"
            )
        if major < SCHEMA:
            raise UsageError(f"its schema {major}.{minor} is older than {SCHEMA}; {_AGAIN}")
        return model

    def tensors(self, folder: str) -> dict[str, Array]:
        """Return the "weights" or the "constants", by their names in the module."""
        listed = json.loads(self.read(f"data/{folder}/model_{folder}_config.json"))["config"]
        found = {}
        for name, entry in listed.items():
            if entry["use_pickle"]:
                raise UsageError(
                    f"its {name} is a pickle, which could run code and is never loaded; export "
                    "plain tensors, as torchao's unwrap_tensor_subclass gives"
                )
            meta = entry["tensor_meta"]
            shape, strides = ([n["as_int"] for n in meta[part]] for part in ("sizes", "strides"))
            storage = self._storage(f"data/{folder}/{entry['path_name']}")
            layout = shape, strides, meta["storage_offset"]["as_int"]
            found[name] = tensor_in(storage, dtype_named(meta["dtype"]), *layout)
        return found

    def _storage(self, name: str) -> Array:
        entry = self._file.NameToInfo.get(self._top + name)
        if not entry or entry.compress_type != ZIP_STORED or not entry.file_size:
            return np.frombuffer(self.read(name), np.uint8)
        with self._path.open("rb") as file:
            file.seek(entry.header_offset)
            lengths = _HEADER.unpack(file.read(_HEADER.size))
        start = entry.header_offset + _HEADER.size + sum(lengths)
        storage = mapped(str(self._path), start, np.dtype(np.uint8), (entry.file_size,))
        if self._verifies and entry.CRC:  # PyTorch can be told to write none
            if zlib.crc32(storage.data) != entry.CRC:
                raise ValueError(f"{name} doesn't match its checksum")
            evict(storage)
        return storage


def tensor_in(
    storage: Array, dtype: str, shape: Sequence[int], strides: Sequence[int], offset: int
) -> Array:
    """Return a tensor from the bytes of its storage. Raises ValueError if it lies outside."""
    kind = DTYPES[dtype].numpy
    if min((*shape, *strides, offset)) < 0 or math.prod(shape) > max(storage.size, MAX_UNPACKED):
        raise ValueError("a tensor has impossible sizes")
    if not math.prod(shape):
        return np.zeros(shape, kind)
    steps = [stride * kind.itemsize for stride in strides]
    return np.asarray(np.ndarray(shape, kind, storage, offset * kind.itemsize, steps), order="C")
