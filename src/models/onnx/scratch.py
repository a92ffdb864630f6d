"""Temporary files of a model that is too large to keep in memory."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import onnx

from ...core import Array
from ...core.errors import UsageError
from ...core.mapping import evict, mapped
from .weights import bits_of, is_mapped, set_place, stored_bytes

_CHUNK = 3 * 2**22  # bytes; a whole number of elements of any width
_ALIGNMENT = 2**12
_COPIES = "weights.data"


class Scratch:
    """A folder that is made on first use, and removed with the model."""

    def __init__(self) -> None:
        self._offsets: dict[str, int] = {}  # in the file of copies, by the tensor's name
        self._files = 0

    @cached_property
    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="kernelproof-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def saved(self, model: onnx.ModelProto) -> str:
        """Write another form of the model, and return its path.

        Runtimes take external data only from a model's own folder, so its weights are copied once.
        """
        for tensor in filter(is_mapped, model.graph.initializer):
            if tensor.name not in self._offsets:
                with self._appending(_COPIES) as file:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    self._offsets[tensor.name] = file.tell()
                    file.writelines(chunk.data for chunk in _chunks(tensor))
            set_place(tensor, _COPIES, self._offsets[tensor.name])
        with self._appending(self._new_name("model-{}.onnx")) as file:
            file.write(model.SerializeToString())
        return file.name

    def unpacked(self, tensor: onnx.TensorProto) -> Array:
        """Return a mapped tensor whose elements share bytes, with a byte for each."""
        code = tensor.data_type
        with self._appending(self._new_name("unpacked-{}.data")) as file:
            for chunk in _chunks(tensor):
                part = onnx.TensorProto(data_type=code, raw_data=chunk.tobytes())
                part.dims.append(len(chunk) * 8 // bits_of(code))
                file.write(onnx.numpy_helper.to_array(part).tobytes())
        return mapped(file.name, 0, onnx.helper.tensor_dtype_to_np_dtype(code), tuple(tensor.dims))

    def _new_name(self, pattern: str) -> str:
        self._files += 1
        return pattern.format(self._files)

    @contextmanager
    def _appending(self, name: str) -> Iterator[BinaryIO]:
        try:
            with (self._folder / name).open("ab") as file:
                yield file
        except OSError as error:
            raise UsageError(
                f"cannot copy the weights to {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with room for them"
            ) from None


def _chunks(tensor: onnx.TensorProto) -> Iterator[Array]:
    stored = stored_bytes(tensor)
    for start in range(0, len(stored), _CHUNK):
        yield stored[start : start + _CHUNK]
        evict(stored)
