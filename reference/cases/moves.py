"""Ways to simplify a case's shapes and attributes. A move may be invalid; the reference tells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from ...core import DTYPES, NARROW, Array, Case, dtype_name
from ..op import Op
from ..signature import REQUIRED, Parameter, Role

Place = tuple[str, int]  # an input and one of its axes
_SMALL = 256  # elements; up to this every move is cheap


def plainer_setup(op: Op, case: Case) -> Iterator[Case]:
    yield from (case.with_setup(case.setup - {word}) for word in sorted(case.setup))


def single_element(op: Op, case: Case) -> Iterator[Case]:
    """Cut every input to one element: the boldest move, since each try may cost a worker."""
    corners = {name: x[(slice(1),) * x.ndim + (...,)] for name, x in case.inputs.items()}
    yield case.with_inputs(corners)


def fewer_inputs(op: Op, case: Case) -> Iterator[Case]:
    for parameter in op.signature.inputs:
        if parameter.default is not REQUIRED and parameter.name in case.inputs:
            yield replace(
                case, inputs={n: x for n, x in case.inputs.items() if n != parameter.name}
            )
    named = {name: x for name, x in case.inputs.items() if not name.isdigit()}
    listed = [x for name, x in case.inputs.items() if name.isdigit()]
    if len(listed) > 1:
        without_one = (listed[:index] + listed[index + 1 :] for index in range(len(listed)))
        for kept in (listed[:1], listed[:2], *without_one):
            yield replace(case, inputs=named | {str(index): x for index, x in enumerate(kept)})


def slices(op: Op, case: Case) -> Iterator[Case]:
    sizes = {size for x in case.inputs.values() for size in x.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        half = (size + 1) // 2
        windows = [(0, 1), (size - 1, size), (0, 2), (0, half), (size - half, size)]
        windows += [(0, size - size // 4), (0, size - 1), (1, size), (0, size - 2)]
        for places in groups_of(case, size):
            for start, stop in dict.fromkeys(windows):
                if 0 < stop - start < size:
                    cut = _cut(case, places, slice(start, stop))
                    yield cut
                    attrs = {n: swapped(v, size, stop - start) for n, v in case.attrs.items()}
                    if attrs != case.attrs:
                        yield cut.with_attrs(attrs)


def bold_slices(op: Op, case: Case) -> Iterator[Case]:
    """Yield the slices that take off a good part, since each try on a real tensor is costly."""

    def extent(of: Case) -> int:  # a product, so that halving any one input counts
        return math.prod(max(x.size, 1) for x in of.inputs.values())

    if case.size > _SMALL:
        yield from islice((c for c in slices(op, case) if extent(c) <= 0.8 * extent(case)), 400)


def groups_of(case: Case, size: int) -> list[tuple[Place, ...]]:
    """Return the sets of axes of this size that may have to shrink together."""
    places = [(n, a) for n, x in case.inputs.items() for a in range(x.ndim) if x.shape[a] == size]

    def from_end(place: Place) -> int:
        return place[1] - case.inputs[place[0]].ndim

    groups = [tuple(places)]
    groups += [tuple(p for p in places if from_end(p) == from_end(one)) for one in places]
    groups += [tuple(p for p in places if p[1] == one[1]) for one in places]
    groups += [(place,) for place in places]
    if len(places) <= 8:
        groups += [pair for pair in combinations(places, 2) if pair[0][0] != pair[1][0]]
    return list(dict.fromkeys(groups))


def _cut(case: Case, places: Sequence[Place], window: slice) -> Case:
    inputs = dict(case.inputs)
    for name, axis in places:
        inputs[name] = inputs[name][(slice(None),) * axis + (window,)]
    return case.with_inputs(inputs)


def swapped(value: Any, old: int, new: int) -> Any:
    if isinstance(value, list):
        return [swapped(item, old, new) for item in value]
    return new if type(value) is int and value == old else value


def fewer_axes(op: Op, case: Case) -> Iterator[Case]:
    """Drop an axis of size 1, from all the inputs that line up there or from one alone."""
    rank = max((x.ndim for x in case.inputs.values()), default=0)
    for back in range(rank, 0, -1):
        have = {n: x for n, x in case.inputs.items() if x.ndim >= back and x.shape[-back] == 1}
        for names in dict.fromkeys([tuple(have), *((name,) for name in have)]):
            thinner = case.with_inputs({name: have[name].squeeze(-back) for name in names})
            lead = op.lead(case)
            if lead is not None and any(have[name] is lead for name in names):
                attrs = {
                    parameter.name: _without_axis(parameter, value, lead.ndim - back, lead.ndim)
                    for parameter, value in op.signature.set_in(case.attrs)
                }
                yield thinner.with_attrs(attrs)
            yield thinner


def _without_axis(parameter: Parameter, value: Any, gone: int, rank: int) -> Any:
    def renumber(axis: int) -> int:
        return axis - (axis > gone) if axis >= 0 else axis + (axis + rank < gone)

    if parameter.role is Role.PER_AXIS and isinstance(value, list):
        return value[:gone] + value[gone + 1 :]
    if parameter.role is Role.AXIS and isinstance(value, list):
        return [renumber(axis) for axis in value if axis % rank != gone]
    return renumber(value) if parameter.role is Role.AXIS and isinstance(value, int) else value


def plainer_shapes(op: Op, case: Case) -> Iterator[Case]:
    """Grow out of being empty, scalar or broadcast, to learn whether that matters."""
    inputs = case.inputs
    filled = {n: _ones(x, [size or 1 for size in x.shape]) for n, x in inputs.items() if not x.size}
    if filled:
        yield case.with_inputs(filled)
        yield case.with_inputs(filled).with_attrs(
            {n: swapped(v, 0, 1) for n, v in case.attrs.items()}
        )
    if scalars := {name: x.reshape(1) for name, x in inputs.items() if not x.ndim}:
        yield case.with_inputs(scalars)
    try:
        full = np.broadcast_arrays(*inputs.values())
    except ValueError:
        return
    yield case.with_inputs({name: x.copy() for name, x in zip(inputs, full, strict=True)})


def _ones(like: Array, shape: Sequence[int]) -> Array:
    return np.full(shape, "a" if like.dtype == object else 1, like.dtype)


def simpler_attributes(op: Op, case: Case) -> Iterator[Case]:
    lead = op.lead(case)
    for parameter, value in op.signature.set_in(case.attrs):
        options = [] if parameter.default is REQUIRED else [parameter.default]
        options += parameter.choices
        if parameter.role is Role.AXIS and lead is not None and lead.ndim and value is not None:
            options += [np.mod(value, lead.ndim).astype(int).tolist(), lead.ndim - 1]
            if isinstance(value, list):
                options += [value[:index] + value[index + 1 :] for index in range(len(value))]
        for option in (*options, *_lowered(value)):
            yield case.with_attrs({parameter.name: option})


def with_choice(case: Case, name: str, value: Any) -> Iterator[Case]:
    """Yield the case with another value of an attribute, and with inputs laid out to suit it."""
    yield (changed := case.with_attrs({name: value}))
    if name.startswith("trans"):
        matrices = {n: x for n, x in case.inputs.items() if x.ndim >= 2}
        yield from (changed.with_inputs({n: x.swapaxes(-1, -2)}) for n, x in matrices.items())
    elif name == "dataFormat":
        move = (1, -1) if value.endswith("C") else (-1, 1)
        images = {n: x for n, x in case.inputs.items() if x.ndim >= 4 and n != "filter"}
        yield changed.with_inputs({n: np.moveaxis(x, *move) for n, x in images.items()})


def _lowered(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        yield from (_all(value, 0), _all(value, 1))
        for index, item in enumerate(value):
            yield from ([*value[:index], low, *value[index + 1 :]] for low in _lowered(item))
    elif type(value) is int:
        yield from dict.fromkeys(
            (0, 1, 2, abs(value), value // 2, value - (1 if value > 0 else -1))
        )
    elif type(value) is float:
        yield from (0, 1, 2, -1, 0.5)


def _all(value: Any, number: int) -> Any:
    if isinstance(value, list):
        return [_all(item, number) for item in value]
    return number if type(value) in (int, float) else value


def in_dtype(op: Op, case: Case, dtype: str) -> Case | None:
    """Return the case with its data in another dtype; None if the values have no form there."""
    lead = op.lead(case)
    if lead is None or dtype == "string" or lead.dtype == object:
        return None
    data = {
        n: x for n, x in case.inputs.items() if x.dtype == lead.dtype and n not in op.index_inputs
    }
    if dtype_name(lead) in NARROW:  # which NumPy doesn't all cast to each other
        data = {name: x.astype(np.float32) for name, x in data.items()}
    with np.errstate(all="ignore"):
        real = not DTYPES[dtype].is_complex
        return case.with_inputs(
            {n: (x.real if real else x).astype(DTYPES[dtype].numpy) for n, x in data.items()}
        )


def commoner_dtype(op: Op, case: Case) -> Iterator[Case]:
    if (lead := op.lead(case)) is not None:
        commoner = op.dtypes[: op.dtypes.index(dtype_name(lead))]
        yield from filter(None, (in_dtype(op, case, dtype) for dtype in commoner))


def own_moves(op: Op, case: Case) -> Iterator[Case]:
    yield from op.shrinks(case) if op.shrinks else ()
