"""The table of dtypes. Only this file asks NumPy what class a dtype is of, or for its limits."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class DType:
    """A dtype's class and range. The limits of a complex dtype are those of each part."""

    name: str
    is_float: bool = False
    is_complex: bool = False
    is_inexact: bool = False  # either of those
    is_integer: bool = False
    is_bool: bool = False
    is_string: bool = False
    lowest: float = 0  # an int for an integer dtype, as is `largest`
    largest: float = 1
    tiny: float = 0  # the smallest normal number
    eps: float = 0  # the distance from 1 to the next number

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name in _ML_DTYPES:
            import_module("ml_dtypes")  # which teaches NumPy the name, and is slow to import
        return np.dtype(object if self.is_string else self.name)

    @property
    def is_real(self) -> bool:
        return self.is_float or self.is_integer

    @property
    def holds_levels(self) -> bool:
        """Whether its values lie so far apart that a neighbour is another answer."""
        return self.is_integer or self.name in NARROW

    @property
    def is_numeric(self) -> bool:
        return self.is_real or self.is_complex or self.is_bool


def _float(name: str, eps: float, tiny: float, largest: float) -> DType:
    row = DType(name, is_float=True, is_inexact=True, eps=eps)
    return replace(row, lowest=-largest, largest=largest, tiny=tiny)


def _integer(name: str, lowest: int, largest: int) -> DType:
    return DType(name, is_integer=True, lowest=lowest, largest=largest)


_ML_DTYPES = {
    row.name: row
    for row in (
        _float("bfloat16", 2.0**-7, 2.0**-126, 2.0**128 - 2.0**120),
        _float("float8_e4m3fn", 2.0**-3, 2.0**-6, 448.0),
        _float("float8_e4m3fnuz", 2.0**-3, 2.0**-7, 240.0),
        _float("float8_e5m2", 2.0**-2, 2.0**-14, 57344.0),
        _float("float8_e5m2fnuz", 2.0**-2, 2.0**-15, 57344.0),
        replace(_float("float8_e8m0fnu", 1.0, 2.0**-127, 2.0**127), lowest=2.0**-127),
        _float("float6_e2m3fn", 2.0**-3, 1.0, 7.5),
        _float("float6_e3m2fn", 2.0**-2, 2.0**-2, 28.0),
        _float("float4_e2m1fn", 2.0**-1, 1.0, 6.0),
        _integer("int4", -8, 7),
        _integer("uint4", 0, 15),
        _integer("int2", -2, 1),
        _integer("uint2", 0, 3),
    )
}


@cache
def describe_dtype(dtype: np.dtype[Any]) -> DType:
    """Return a NumPy dtype's row. A wrong answer may have one that DTYPES lacks."""
    if dtype.kind in "USO":
        return DType("string", is_string=True)
    if dtype.name in _ML_DTYPES:
        return _ML_DTYPES[dtype.name]
    row = DType(dtype.name, is_bool=dtype.kind == "b")
    if dtype.kind in "iu":
        ends = np.iinfo(dtype)
        return replace(row, is_integer=True, lowest=int(ends.min), largest=int(ends.max))
    if dtype.kind not in "fc":
        return row
    limits, real = np.finfo(dtype), dtype.kind == "f"
    row = replace(row, is_inexact=True, is_float=real, is_complex=not real, eps=float(limits.eps))
    largest, tiny = float(limits.max), float(limits.smallest_normal)
    return replace(row, lowest=-largest, largest=largest, tiny=tiny)


def dtype_of(tensor: Any) -> DType:
    return describe_dtype(tensor.dtype)


def dtype_name(tensor: Any) -> str:
    return describe_dtype(tensor.dtype).name


_NUMPY_NAMES = (
    *("float16", "float32", "float64", "complex64", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "object"),
)
DTYPES = {row.name: row for row in (describe_dtype(np.dtype(name)) for name in _NUMPY_NAMES)}
DTYPES |= _ML_DTYPES
FLOAT8 = frozenset({"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"})
NOT_IN_NUMPY = frozenset(_ML_DTYPES)
# Those of 8 bits or fewer, in which quantised models store values and nothing computes.
NARROW = NOT_IN_NUMPY - {"bfloat16"}
# A backend gets cases of these, in ops that take others too, only if its `extra_dtypes` names them.
EXTRA_DTYPES = NOT_IN_NUMPY.union(
    {"complex64", "string", "float64", "int16", "uint16", "uint32", "uint64"}
)
