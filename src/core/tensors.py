"""Tensors are NumPy arrays. This file gives their JSON form.

A string tensor is an object array of `str`. Bytes that aren't UTF-8 appear as lone surrogates
(Python's "surrogateescape"), so that ops which cut strings at any byte lose nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .dtypes import DTYPES, DType, dtype_name, dtype_of
from .errors import UsageError
from .formats.records import NON_FINITE, at_least, number_to_json, one_of, read_record, refuse, rule

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Tensors: TypeAlias = Mapping[str, Array]

MAX_RANK = 32
MAX_ELEMENTS = 2**28
_COPIED = 2**16  # elements, up to which comparing copies of their bytes is the quickest


def as_tensor(value: Any) -> Array:
    """Return `value` as an array, with any text in the form that string tensors have."""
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
    """Say whether two tensors are the same bit for bit."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype == object or a.size <= _COPIED:
        return bool(a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes())
    words = f"u{min(a.itemsize, 8)}"
    return a is b or np.array_equal(a.ravel().view(words), b.ravel().view(words))


# On a small array, NumPy's `any`, `all` and `max` cost four times as much as these three.


def any_of(mask: Any) -> bool:
    return bool(np.count_nonzero(mask) if getattr(mask, "ndim", 0) else mask)


def all_of(mask: Any) -> bool:
    return bool(np.count_nonzero(mask) == mask.size if getattr(mask, "ndim", 0) else mask)


def peak(sizes: Any) -> float:
    """Return the largest of some magnitudes: NaN if one is NaN, and 0 if there are none."""
    if not getattr(sizes, "ndim", 0):
        return float(sizes)
    if sizes.size > _COPIED:  # `argmax` would copy one that is transposed
        return float(sizes.max())
    return float(sizes.item(sizes.argmax())) if sizes.size else 0.0


def all_identical(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return all(identical(tensor, b[name]) for name, tensor in a.items())


@np.errstate(all="ignore")
def distance(a: Array, b: Array) -> Array:
    """Return how far apart each pair of elements is. NaN is infinitely far from all but NaN."""
    if dtype_of(a).is_complex or dtype_of(b).is_complex:
        return np.asarray(np.maximum(distance(a.real, b.real), distance(a.imag, b.imag)))
    gap = 1.0 if dtype_of(a).is_string else np.abs(a.astype(np.float64) - b.astype(np.float64))
    gap = np.where(gap > 0, gap, np.where(gap == 0, 1.0, np.inf))  # float64 merges large integers
    return np.where((a == b) | ((a != a) & (b != b)), 0.0, gap)


def tensor_to_json(array: Array) -> dict[str, Any]:
    flat = array.ravel()
    if dtype_of(flat).is_complex:
        flat = flat.view(flat.real.dtype)
    if dtype_of(flat).is_float:
        # Through str, for the shortest decimal that reads back as the same value.
        # That of a bfloat16 is cut to six digits, which is enough for its eight bits.
        values = [number_to_json(float(str(number))) for number in flat]
    else:
        values = flat.tolist()
    return {"dtype": dtype_name(array), "shape": list(array.shape), "values": values}


@dataclass(frozen=True)
class _Written:
    dtype: Annotated[str, one_of(*DTYPES)]
    shape: tuple[Annotated[int, at_least(0)], ...]
    values: Annotated[list[Any], rule("a flat list", lambda values: isinstance(values, list))]


def tensor_from_json(data: Any, path: str) -> Array:
    """Return the tensor that `data` describes. An error names `path`."""
    written = read_record(_Written, data, path)
    shape, values, is_complex = list(written.shape), written.values, written.dtype == "complex64"
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        limit = f"{MAX_RANK} axes and {MAX_ELEMENTS} elements"
        raise UsageError(f"{path}.shape: past the limit of {limit}")
    if len(values) != (count := (2 if is_complex else 1) * math.prod(shape)):
        raise UsageError(f"{path}.values: shape {shape} needs {count} values, not {len(values)}")
    element = DTYPES["float32" if is_complex else written.dtype]
    items = [_element(value, element, path, index) for index, value in enumerate(values)]
    array = np.array(items, dtype=element.numpy)
    return (array.view(np.complex64) if is_complex else array).reshape(shape)


StoredArray: TypeAlias = Annotated[Array, tensor_from_json]


def _element(value: Any, dtype: DType, path: str, index: int) -> Any:
    number = isinstance(value, int | float)
    if dtype.is_float:
        if isinstance(value, str) and value in NON_FINITE:
            return NON_FINITE[value]
        # The slack admits the shortest decimal of the largest value, which may lie above it.
        limit = dtype.largest * (1 + dtype.eps / 4)
        fits = number and (not abs(value) > limit or abs(value) == math.inf)
        wanted = f'a number that fits {dtype.name}, "nan", "inf" or "-inf"'
    elif dtype.is_string:
        fits, wanted = isinstance(value, str), "a string"
    else:
        fits = number and dtype.lowest <= value <= dtype.largest and value == int(value)
        whole = f"a whole number that fits {dtype.name}"
        wanted = "true, false, 1 or 0" if dtype.is_bool else whole
    if not fits:
        refuse(f"{path}.values[{index}]", wanted, value)
    return int(value) if dtype.is_integer else value
