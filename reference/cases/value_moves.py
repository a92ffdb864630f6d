"""Ways to make a case's values simpler."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import Array, Case, DType, all_of, dtype_of
from ..op import Op
from .traits import value_masks

_ONE_BY_ONE = 24  # up to this many elements, each is simplified by itself


def _counting(x: Array, start: int = 0) -> Array:
    """Return distinct small values, which have no trait and still show a wrong index."""
    numbers = (np.arange(x.size) + start).reshape(x.shape) % 31 + 1
    return np.asarray(numbers.astype(str) if x.dtype == object else numbers).astype(x.dtype)


def _data(op: Op, case: Case) -> dict[str, Array]:
    return {name: x for name, x in case.inputs.items() if name not in op.index_inputs}


def without_trait(op: Op, case: Case, trait: str) -> Iterator[Case]:
    """Yield the case with plain values in place of all those that have `trait`."""
    data = _data(op, case)
    masks = {name: value_masks(x).get(trait, np.False_) for name, x in data.items()}
    if not any(mask.any() for mask in masks.values()):
        return
    gentler: dict[str, Callable[[Array], Any]] = {"negative": np.abs, "fraction": _away_from_zero}
    for mend in (_counting, gentler.get(trait, np.ones_like)):
        with np.errstate(all="ignore"):
            mended = {
                name: np.where(masks[name], mend(x), x).astype(x.dtype)
                for name, x in data.items()
                if masks[name].any()
            }
        yield case.with_inputs(mended)


def _away_from_zero(x: Array) -> Any:
    return np.copysign(np.ceil(np.abs(x.real)), x.real)


def plain_values(op: Op, case: Case) -> Iterator[Case]:
    data = _data(op, case)
    staggered = {name: _counting(x, 2 * index) for index, (name, x) in enumerate(data.items())}
    yield case.with_inputs(staggered)
    for name, x in case.inputs.items():
        if name in op.index_inputs:
            yield case.with_inputs({name: np.zeros_like(x)})
        elif x.dtype != object:
            yield case.with_inputs({name: np.ones_like(x)})
        yield case.with_inputs({name: _counting(x)})
    for trait in dict.fromkeys(trait for x in data.values() for trait in value_masks(x)):
        yield from without_trait(op, case, trait)


def plainer_elements(op: Op, case: Case) -> Iterator[Case]:
    for name, x in case.inputs.items():
        flat = x.ravel()
        if flat.size > _ONE_BY_ONE:
            for parts in (2, 8):
                for span in np.array_split(np.arange(flat.size), parts):
                    yield case.with_inputs({name: _put(x, span, _counting(flat)[span])})
            continue
        for index, value in enumerate(flat.tolist()):
            for simpler in _simpler(value, dtype_of(x)):
                yield case.with_inputs({name: _put(x, index, simpler)})


def _put(x: Array, where: Any, values: Any) -> Array:
    changed = x.copy()
    with np.errstate(all="ignore"):
        changed.reshape(-1)[where] = values
    return changed


def _simpler(value: Any, dtype: DType) -> tuple[Any, ...]:
    if dtype.is_string:
        return ("a", value[: len(value) // 2], value[1:], value[:-1])
    if dtype.is_bool:
        return (True,)
    if dtype.is_complex:
        return (1, 1j, 1 + 1j, value.real)
    if dtype.is_integer:
        plain = (1, 2, 0, -1, 2**24 + 1, abs(value) // 2, value // 2)
        return tuple(n for n in plain if abs(n) <= max(abs(value), 2) and n >= dtype.lowest)
    rounded = (float(f"{value:.0e}"), float(f"{value:.2e}"), value / 1024, abs(value))
    return (1, 2, -1, 0, 0.5, -0.5, -2, 100, *rounded)


def value_weight(op: Op, case: Case) -> float:
    """Return how hard the values are to read."""
    total = 0.0
    for name, x in case.inputs.items():
        if x.dtype == object:
            total += sum(len(text) + (not text.isascii()) for text in x.flat)
        elif x.size > _ONE_BY_ONE:
            total += _weight(x, name in op.index_inputs)
        else:  # a move leaves most inputs as they were
            total += _kept_weight(x.tobytes(), x.dtype, name in op.index_inputs)
    return total


@lru_cache(256)
def _kept_weight(data: bytes, dtype: np.dtype[Any], is_index: bool) -> float:
    return _weight(np.frombuffer(data, dtype), is_index)


def _weight(x: Array, is_index: bool) -> float:
    parts = np.concatenate([x.real.ravel(), x.imag.ravel()]) if dtype_of(x).is_complex else x
    wide = parts.astype(np.float64)
    if not all_of(np.isfinite(wide)):
        wide = np.nan_to_num(wide, nan=1e60, posinf=1e60, neginf=-1e60)
    size = np.abs(wide)
    cost = np.where(size == 0, 0 if is_index else 1.5, np.abs(np.log2(size + (size == 0))) + 0.1)
    cost = cost + (wide < 0)
    for scale in (1, 4):
        cost = cost + np.where(size * scale != np.floor(size * scale), 2, 0)
    if dtype_of(x).is_float and x.size <= _ONE_BY_ONE:
        cost = cost + np.reshape([len(str(value)) / 2 for value in x.flat], x.shape)
    return float(cost.sum())
