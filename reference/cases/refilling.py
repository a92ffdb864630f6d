"""New cases from old ones: with ordinary values, or with very long axes."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..op import Op
from .filling import seed_for
from .moves import groups_of, swapped

VERY_LONG = 33_001  # past what 15 bits count, and odd, so that no tile divides it
TWO_TILES = 259  # along each of two axes
_MOST_ELEMENTS = 2**19

_Draw = Callable[[np.random.Generator, Shape], Array]
_ORDINARY: tuple[_Draw, ...] = (
    lambda rng, shape: rng.normal(0, 0.5, shape),
    lambda rng, shape: rng.uniform(0.05, 0.95, shape),  # in most functions' domains
    lambda rng, shape: (
        1 + rng.uniform(0, 1 / max(shape, default=1), shape)
    ),  # a product stays small
)


def with_ordinary_values(op: Op, case: Case) -> Iterator[Case]:
    """Yield the case with values that neither overflow nor leave the op's domain, most likely."""
    return (_refilled(op, case, {}, draw) for draw in _ORDINARY)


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
        if sum(np.prod(shape, dtype=float) for shape in shapes.values()) <= _MOST_ELEMENTS:
            yield (longer := _refilled(op, case, shapes, _ORDINARY[0]))
            if attrs != case.attrs:
                yield longer.with_attrs(attrs)


def _refilled(op: Op, case: Case, shapes: Mapping[str, Shape], draw: _Draw) -> Case:
    """Return the case with new float data. Indices, scalars and integers repeat their values."""
    rng, inputs = np.random.default_rng(seed_for(op, "refilled")), {}
    for name, x in case.inputs.items():
        shape = shapes.get(name, x.shape)
        is_data = dtype_of(x).is_float and x.size > 1 and name not in op.index_inputs
        inputs[name] = draw(rng, shape).astype(x.dtype) if is_data else np.resize(x, shape)
    return case.with_inputs(inputs)
