"""A model's tensors: their sizes, their external data and their values."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ...core import BACKEND_DTYPES, MAX_RANK, Array, as_tensor
from ...core.errors import UsageError
from ..files import file_beside
from ..model import MAX_WEIGHT_BYTES


def onnx_dtype_name(code: int) -> str:
    """The name of a TensorProto.DataType, which need not be one of BACKEND_DTYPES."""
    if code not in helper.get_all_tensor_dtypes():
        return f"number {code}"
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


def is_foreign(code: int) -> bool:
    """Say whether no reference takes this TensorProto.DataType, as none takes float8 or int4."""
    return onnx_dtype_name(code) not in BACKEND_DTYPES


def _size(tensor: TensorProto) -> int:
    packed = re.match(r"(?:u?int|float)([24])(?!\d)", onnx_dtype_name(tensor.data_type))
    bits = (
        int(packed[1]) if packed else 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    )
    return -(-math.prod(tensor.dims) * bits // 8)


def check_sizes(tensors: Sequence[TensorProto]) -> None:
    """Refuse weights past the limit by their declared shapes, before anything is allocated."""
    for tensor in tensors:
        where = f"the tensor {tensor.name!r}"
        if len(tensor.dims) > MAX_RANK or min(tensor.dims, default=0) < 0:
            raise UsageError(f"{where} has the shape {tensor.dims!s:.60}, which none can have")
        if tensor.data_type not in helper.get_all_tensor_dtypes():
            dtype = onnx_dtype_name(tensor.data_type)
            raise UsageError(f"{where} has the dtype {dtype}; upgrade the package onnx")
    if sum(map(_size, tensors)) > MAX_WEIGHT_BYTES:
        raise UsageError(f"its weights are past the limit of {MAX_WEIGHT_BYTES // 2**20} MiB")


def load_external(tensors: Sequence[TensorProto], model: Path | None) -> None:
    """Bring external data into the tensors, once all of it is known to be there."""
    external = [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]
    places = [_place(tensor, model) for tensor in external]
    for tensor, (path, offset) in zip(external, places, strict=True):
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(_size(tensor))
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _place(tensor: TensorProto, model: Path | None) -> tuple[Path, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if model is None or not entries.get("location"):
        raise UsageError(f"the tensor {tensor.name!r} names no file for its data; export it again")
    path, needed = file_beside(model, entries["location"], "its external data"), _size(tensor)
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
    if offset < 0 or length != needed:
        raise UsageError(
            f"the tensor {tensor.name!r} needs {needed:,} bytes, and its external data is "
            f"{length:,} bytes at {offset:,}; export it again"
        )
    if (size := path.stat().st_size) < offset + length:
        raise UsageError(
            f"its external data {path} is truncated ({size:,} bytes, and the tensor "
            f"{tensor.name!r} ends at {offset + length:,}); download it again"
        )
    return path, offset


def values_of(tensor: TensorProto, name: str) -> Array:
    try:
        return np.require(as_tensor(numpy_helper.to_array(tensor)), requirements="A")
    except ValueError:
        raise UsageError(
            f"the data of the tensor {name!r} disagrees with its shape {list(tensor.dims)}; "
            "export it again"
        ) from None


def dense(sparse: SparseTensorProto) -> TensorProto:
    name, values = sparse.values.name, values_of(sparse.values, sparse.values.name)
    check_sizes([TensorProto(name=name, data_type=sparse.values.data_type, dims=sparse.dims)])
    array, places = np.zeros(tuple(sparse.dims), values.dtype), values_of(sparse.indices, name)
    array[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, array.shape)] = values
    return numpy_helper.from_array(array, name)


def narrow_weights(tensors: Iterable[TensorProto]) -> Counter[str]:
    """Count the elements of the tensors that hold numbers in 16 bits or fewer, by their dtype."""
    counts = Counter[str]()
    for tensor in tensors:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if dtype.itemsize <= 2 and dtype != np.bool_:
            counts[dtype.name] += math.prod(tensor.dims)
    return counts
