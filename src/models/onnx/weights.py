"""A model's tensors: their sizes, their external data and their values."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ...core import MAX_RANK, Array, as_tensor
from ...core.errors import UsageError
from ...core.mapping import mapped
from ..files import file_beside

MAX_WEIGHT_BYTES = 2**36
MAX_INLINE_BYTES = 2**31 - 1  # protobuf's limit on a message
LEAST_MAPPED = 2**16  # bytes. A smaller weight may be a shape or an index, which ONNX's tools read


def onnx_dtype_name(code: int) -> str:
    """The name of a TensorProto.DataType, which need not be one of DTYPES."""
    if code not in helper.get_all_tensor_dtypes():
        return f"number {code}"
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


def bits_of(code: int) -> int:
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", onnx_dtype_name(code))
    return int(packed[1]) if packed else 8 * helper.tensor_dtype_to_np_dtype(code).itemsize


def _size(tensor: TensorProto) -> int:
    return -(-math.prod(tensor.dims) * bits_of(tensor.data_type) // 8)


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
        raise UsageError(f"its weights are past the limit of {MAX_WEIGHT_BYTES // 2**30} GiB")


def locate_external(
    tensors: Sequence[TensorProto], initializers: Sequence[TensorProto], model: Path | None
) -> None:
    """Check the external data. Large initializers keep theirs in its file, and the rest is read."""
    external = list(filter(is_mapped, tensors))
    places = [_place(tensor, model) for tensor in external]
    large = {id(x) for x in initializers if _size(x) >= LEAST_MAPPED}
    if sum(_size(x) for x in external if id(x) not in large) > MAX_INLINE_BYTES:
        raise UsageError("its constants are past the limit of 2 GiB; make them initializers")
    for tensor, (path, offset) in zip(external, places, strict=True):
        set_place(tensor, str(path.absolute()), offset)
        if id(tensor) not in large:
            with path.open("rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(_size(tensor))
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]


def locate_inline(tensor: TensorProto, model: Path, offset: int, length: int) -> None:
    """Have a tensor refer to its data, which lies in the model's own file."""
    if length != _size(tensor):
        raise _disagreement(tensor, tensor.name)
    set_place(tensor, str(model.absolute()), offset)


def set_place(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": _size(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


def is_mapped(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def stored_bytes(tensor: TensorProto) -> Array:
    """Return the bytes of a tensor whose place has been checked and set."""
    location, offset, length = (entry.value for entry in tensor.external_data)
    return mapped(location, int(offset), np.dtype(np.uint8), (int(length),))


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
        if is_mapped(tensor):
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            return stored_bytes(tensor).view(dtype).reshape(tuple(tensor.dims))
        return np.require(as_tensor(numpy_helper.to_array(tensor)), requirements="A")
    except ValueError:
        raise _disagreement(tensor, name) from None


def _disagreement(tensor: TensorProto, name: str) -> UsageError:
    shape = list(tensor.dims)
    return UsageError(
        f"the data of the tensor {name!r} disagrees with its shape {shape}; export it again"
    )


def dense(sparse: SparseTensorProto) -> TensorProto:
    name, values = sparse.values.name, values_of(sparse.values, sparse.values.name)
    check_sizes(
        [whole := TensorProto(name=name, data_type=sparse.values.data_type, dims=sparse.dims)]
    )
    if _size(whole) > MAX_INLINE_BYTES // 2:
        raise UsageError(f"the sparse tensor {name!r} is past the limit of 1 GiB; save it dense")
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
