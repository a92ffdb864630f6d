"""New cases from old ones: with ordinary values, or with very long axes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..op import Op
from .moves import groups_of, swapped

VERY_LONG = 33_001  # past what 15 bits count, and odd, so that no tile divides it
TWO_TILES = 259  # along each of two axes
_MOST_ELEMENTS = 2**19
_ONES = 8

_DType = np.dtype[Any]
_Draw = Callable[[int, Shape, _DType], Array]  # from a place among the random numbers


@cache
def _random_numbers() -> tuple[Array, Array]:
    """Return normal and uniform numbers. Most stretched cases are invalid, and drawing is slow."""
    rng = np.random.default_rng(0)
    return rng.normal(0, 0.5, _MOST_ELEMENTS + 1), rng.random(_MOST_ELEMENTS + 1)


def _taken(numbers: Array, start: int, shape: Shape) -> Array:
    if (end := start + math.prod(shape)) <= numbers.size:
        return numbers[start:end].reshape(shape)
    return np.resize(np.roll(numbers, -start), shape)


@cache
def _normal_numbers(dtype: _DType) -> Array:
    return _random_numbers()[0].astype(dtype)  # which is slow for 16 bits


def _normal(start: int, shape: Shape, dtype: _DType) -> Array:
    return _taken(_normal_numbers(dtype), start, shape).copy()


def _uniform(start: int, shape: Shape) -> Array:
    return _taken(_random_numbers()[1], start, shape)


_ORDINARY: tuple[_Draw, ...] = (
    _normal,
    # In most functions' domains; and so near 1 that a product stays small.
    lambda start, shape, dtype: (0.05 + 0.9 * _uniform(start, shape)).astype(dtype),
    lambda start, shape, dtype: (1 + _uniform(start, shape) / max(shape)).astype(dtype),
)


def with_ordinary_values(op: Op, case: Case) -> Iterator[Case]:
    """Yield the case with values that neither overflow nor leave the op's domain, most likely."""
    yield from (_refilled(op, case, {}, draw) for draw in _ORDINARY)
    data = {name: x for name, x in case.inputs.items() if name not in op.index_inputs}
    # So few ones that a sum of them fits in 8 bits.
    if sparse := {
        name: (_uniform(0, x.shape) * x.size < _ONES).astype(x.dtype)
        for name, x in data.items()
        if dtype_of(x).is_integer and x.size > 1
    }:
        yield case.with_inputs(sparse)


def stretched(op: Op, case: Case, axis: int, size: int) -> Iterator[Case]:
    """Yield the ways to give an axis of the lead input this size. Some will be invalid."""
    name, lead = next((n, x) for n, x in case.inputs.items() if x is op.lead(case))
    attrs = {key: swapped(value, lead.shape[axis], size) for key, value in case.attrs.items()}
    groups = (group for group in groups_of(case, lead.shape[axis]) if (name, axis) in group)
    for places in sorted(groups, key=len):
        shapes = {
            each: tuple(size if (each, at) in places else n for at, n in enumerate(x.shape))
            for each, x in case.inputs.items()
        }
        if sum(map(math.prod, shapes.values())) <= _MOST_ELEMENTS:
            yield (longer := _refilled(op, case, shapes, _normal))
            if attrs != case.attrs:
                yield longer.with_attrs(attrs)


def _refilled(op: Op, case: Case, shapes: Mapping[str, Shape], draw: _Draw) -> Case:
    """Return the case with new float data. Indices, scalars and integers repeat their values."""
    start, inputs = 0, {}
    for name, x in case.inputs.items():
        shape = shapes.get(name, x.shape)
        is_data = dtype_of(x).is_float and x.size > 1 and name not in op.index_inputs
        inputs[name] = draw(start, shape, x.dtype) if is_data else np.resize(x, shape)
        start += inputs[name].size
    return case.with_inputs(inputs)
