"""The dtype of a result, by PyTorch's rules of type promotion."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ....core import DTYPES, dtype_name

Named: TypeAlias = Mapping[str, Any]  # every argument of a call
Rule: TypeAlias = Callable[[Named], str]

INDEXING = frozenset({"condition", "mask", "index", "indices", "offsets"})  # which hold no data
_OPERANDS = ("self", "other", "exponent", "min", "max")  # the numbers that take part


def _category(dtype: str) -> int:
    return 2 if DTYPES[dtype].is_float else int(dtype != "bool")


def _promoted(first: str, second: str) -> str:
    if _category(first) != _category(second) or first == second:
        return max(first, second, key=_category)
    if DTYPES[first].is_float:
        return "float64" if "float64" in (first, second) else "float32"
    return np.promote_types(first, second).name


def data_of(named: Named) -> Iterator[Any]:
    """Yield the tensors that hold data, and the numbers that are operands."""
    for name, value in named.items():
        for item in value if isinstance(value, list) else [value]:
            is_number = name in _OPERANDS and isinstance(item, int | float)
            if is_number or (isinstance(item, np.ndarray) and name not in INDEXING):
                yield item


def of_number(number: float) -> str:
    return "bool" if type(number) is bool else "int64" if type(number) is int else "float32"


def _common(operands: Iterable[Any]) -> str:
    """Return the common dtype. Scalars, and after them numbers, count only if of a higher kind."""
    tiers: list[list[str]] = [[], [], []]
    for x in operands:
        is_tensor = isinstance(x, np.ndarray)
        tiers[int(not x.ndim) if is_tensor else 2].append(
            dtype_name(x) if is_tensor else of_number(x)
        )
    return max((reduce(_promoted, tier) for tier in tiers if tier), key=_category)


def common(named: Named) -> str:
    return _common(data_of(named))


def floating(named: Named) -> str:
    return dtype if DTYPES[dtype := common(named)].is_float else "float32"


def lead(named: Named) -> str:
    """Return the dtype that the call names, or else that of its first tensor."""
    return named.get("dtype") or dtype_name(next(data_of(named)))


def summed(named: Named) -> str:
    dtype = lead(named)
    return dtype if named.get("dtype") or DTYPES[dtype].is_float else "int64"


def of_values(named: Named) -> str:
    """Return the dtype of a new tensor: the one named, or else that of the numbers in it."""
    numbers = [named[name] for name in ("fill_value", "start", "end", "step") if name in named]
    return named["dtype"] or _common(numbers)


def or_float32(named: Named) -> str:
    return named["dtype"] or "float32"
