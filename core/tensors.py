"""Tensors are NumPy arrays. This file gives their JSON form.

A string tensor is an object array of `str`. Bytes that aren't UTF-8 appear as lone surrogates
(Python's "surrogateescape"), so that ops which cut strings at any byte lose nothing.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .dtypes import DTYPES, DType, dtype_name, dtype_of
from .errors import UsageError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 32
MAX_ELEMENTS = 2**28

NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


def as_tensor(value: Any) -> Array:
    """`value` as an array, with any text in the form that string tensors have."""
    array = np.asarray(value)
    if not dtype_of(array).is_string:
        return array
    texts = [to_text(item) if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    return np.array(texts, dtype=object).reshape(array.shape)


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def identical(a: Array, b: Array) -> bool:
    """Whether two tensors are the same bit for bit."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return bool(a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes())


def number_to_json(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def tensor_to_json(array: Array) -> dict[str, Any]:
    flat = array.ravel()
    if dtype_of(flat).is_complex:
        flat = flat.view(flat.real.dtype)
    if dtype_of(flat).is_float:
        # Through str, for the shortest decimal that reads back as the same value.
        values = [number_to_json(float(str(number))) for number in flat]
    else:
        values = flat.tolist()
    return {"dtype": dtype_name(array), "shape": list(array.shape), "values": values}


def tensor_from_json(data: Any, field: str) -> Array:
    """The tensor that `data` describes. An error names `field`."""
    if not isinstance(data, dict):
        raise UsageError(f'{field}: must be an object with "dtype", "shape" and "values"')
    dtype, shape, values = data.get("dtype"), data.get("shape"), data.get("values")
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise UsageError(f"{field}.dtype: must be one of {', '.join(DTYPES)}, not {dtype!r}")
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        raise UsageError(f"{field}.shape: must be a list of whole numbers, none negative")
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise UsageError(
            f"{field}.shape: past the limit of {MAX_RANK} axes and {MAX_ELEMENTS} elements"
        )
    if not isinstance(values, list):
        raise UsageError(f"{field}.values: must be a flat list")
    parts = 2 if dtype == "complex64" else 1
    if len(values) != (count := parts * math.prod(shape)):
        raise UsageError(f"{field}.values: shape {shape} needs {count} values, not {len(values)}")
    element = DTYPES["float32" if parts == 2 else dtype]
    items = [_element(value, element, field, index) for index, value in enumerate(values)]
    array = np.array(items, dtype=element.numpy)
    return (array.view(np.complex64) if parts == 2 else array).reshape(shape)


def _element(value: Any, dtype: DType, field: str, index: int) -> Any:
    number = isinstance(value, int | float)
    if dtype.is_float:
        if isinstance(value, str) and value in NON_FINITE:
            return NON_FINITE[value]
        # The slack admits the shortest decimal of the largest value, which may lie above it.
        limit = dtype.largest * (1 + dtype.eps / 4)
        if number and (not abs(value) > limit or abs(value) == math.inf):
            return value
        wanted = f'a number that fits {dtype.name}, "nan", "inf" or "-inf"'
    elif dtype.is_integer:
        if number and dtype.lowest <= value <= dtype.largest and value == int(value):
            return int(value)
        wanted = f"a whole number that fits {dtype.name}"
    elif dtype.is_bool:
        if number and value in (0, 1):
            return value
        wanted = "true, false, 1 or 0"
    else:
        if isinstance(value, str):
            return value
        wanted = "a string"
    raise UsageError(f"{field}.values[{index}]: must be {wanted}, not {value!r:.40}")
