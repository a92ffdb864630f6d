"""Cutting a large call into pieces, so that the reference's memory doesn't follow its size."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ..core import Case, Shape

# A bound takes about four arrays of float64 for each input, and a dozen for the output.
MOST_INPUT, MOST_OUTPUT = 2**24, 2**22

Place: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Tiling:
    """The axes along which the only output of a call can be computed a part at a time."""

    shape: Shape
    # For each such axis, the axis of each input that runs along it or broadcasts over it.
    axes: Mapping[int, Mapping[str, int]]
    counts: Mapping[int, str] = field(default_factory=dict)  # an attribute with that axis's size
    unpacks: int = 1  # how many times larger an input grows on its way


def elementwise(case: Case, *, before: int | None = None) -> Tiling:
    """Return the tiling of an op whose inputs broadcast: on all axes, or on those `before` one."""
    shape = np.broadcast_shapes(*(x.shape for x in case.inputs.values()))
    ranks = {name: len(shape) - x.ndim for name, x in case.inputs.items()}
    free = range(len(shape) if before is None else before % len(shape))
    return Tiling(shape, {a: {n: a - skip for n, skip in ranks.items() if a >= skip} for a in free})


def by_rows(case: Case) -> Tiling:
    """Return the tiling of an op that works on the axes from its attribute `axis` on."""
    return elementwise(case, before=case.attrs["axis"])


def tiling_of(case: Case, tiling: Callable[[Case], Tiling] | None) -> Tiling | None:
    """Return how a call is cut, if it is large. An invalid one stays whole, to be refused."""
    with suppress(ValueError, LookupError, ArithmeticError):
        found = tiling(case) if tiling else None
        if found and _cut(case, found) and _fits(case, found):
            return found
    return None


def _fits(case: Case, tiling: Tiling) -> bool:
    return all(
        case.inputs[name].shape[own] in (1, tiling.shape[axis])
        for axis, inputs in tiling.axes.items()
        for name, own in inputs.items()
    )


def _cut(case: Case, tiling: Tiling) -> tuple[int, int] | None:
    """Return the longest axis that makes what is too large smaller, and the number of parts."""
    axes = sorted((a for a in tiling.axes if tiling.shape[a] > 1), key=lambda a: -tiling.shape[a])
    for axis in axes:
        along = (x for n, own in tiling.axes[axis].items() if (x := case.inputs[n]).shape[own] > 1)
        if (size := tiling.unpacks * max((x.size for x in along), default=0)) > MOST_INPUT:
            return axis, -(-size // MOST_INPUT)
    size = math.prod(tiling.shape)
    return (axes[0], -(-size // MOST_OUTPUT)) if axes and size > MOST_OUTPUT else None


def pieces(case: Case, tiling: Tiling, place: Place = ()) -> Iterator[tuple[Place, Case]]:
    """Yield smaller calls, each with the place of its output in the whole one."""
    place = place or tuple(slice(0, size) for size in tiling.shape)
    if not (cut := _cut(case, tiling)):
        yield place, case
        return
    axis, size = cut[0], tiling.shape[cut[0]]
    count, first = min(cut[1], size), place[axis].start
    for start, stop in pairwise(size * index // count for index in range(count + 1)):
        inputs = {
            name: x[(*[slice(None)] * (own % x.ndim), slice(start, stop))]
            for name, own in tiling.axes[axis].items()
            if (x := case.inputs[name]).shape[own] > 1
        }
        attrs = {name: stop - start for each, name in tiling.counts.items() if each == axis}
        shape = (*tiling.shape[:axis], stop - start, *tiling.shape[axis + 1 :])
        within = (*place[:axis], slice(first + start, first + stop), *place[axis + 1 :])
        part = case.with_inputs(inputs).with_attrs(attrs)
        yield from pieces(part, replace(tiling, shape=shape), within)
