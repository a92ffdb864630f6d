"""Ops that compare elements with each other: TopK, Unique and SearchSorted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Bounded
from ..drawing import Call, Draw, Filler, Theme, Values, mapped
from ..op import NUMERIC, Kind, may_be_flushed, op, require
from ..signature import Axis
from .reduction import normal_axes, shape_and_axis
from .shaping import ANY_OR_STRING, require_same_dtype


def _doubts(x: Array) -> Iterator[tuple[str, Array]]:
    """The elements that backends may compare differently, and why."""
    if dtype_of(x).is_float:
        yield "the order of NaN", x != x
        yield "subnormal compared as zero", may_be_flushed(x)


def _top_k_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=70_000 if draw.one_in(4) else 4200)
    if draw.theme in (Theme.LONG, Theme.WIDTHS) and not draw.one_in(4):
        shape = tuple(sorted(shape))
    most = min(shape[-1], 1100)
    k = min(draw.pick(0, 1, 1, 2, 3, most, most, *[draw.integer(1, most)] * 4), most)
    return Call({"x": draw.tensor(shape)}, {"k": k, "sorted": not draw.one_in(3)})


def leading_elements(x: Array, k: int, ordered: bool, largest: bool = True) -> list[Bounded]:
    """The k largest or smallest along the last axis, and their indices.

    Any distinct indices of those values are right; unless `ordered`, in any order.
    """
    keys = x if not largest else -x if dtype_of(x).is_float else ~x
    first = np.argsort(keys, axis=-1, kind="stable")[..., :k]
    best = np.take_along_axis(x, first, -1)

    def right_rows(got: Sequence[Array]) -> Array:
        values, indices = got
        within = indices.clip(0, x.shape[-1] - 1)
        named = (within == indices) & (np.take_along_axis(x, within, -1) == values)
        leading = values == best if ordered else np.sort(values) == np.sort(best)
        distinct = np.diff(np.sort(indices)).all(-1, keepdims=True)
        return np.asarray(distinct & (named & leading).all(-1, keepdims=True))

    outputs = [Bounded.exact(part).accepting(right_rows) for part in (best, first.astype(np.int32))]
    for reason, where in _doubts(x):
        outputs = [output.leave_open(reason, where.any(-1, keepdims=True)) for output in outputs]
    return outputs


@op(
    "TopK",
    _top_k_calls,
    NUMERIC,
    bound="any distinct indices of the k largest",
    kind=Kind.SATURATES,
)
def top_k(x: Array, *, k: int = 1, sorted: bool = True) -> list[Bounded]:
    require(x.ndim, "inputs.x: must not be a scalar")
    require(0 <= k <= x.shape[-1], "attrs.k: must be from 0 to the size of the last axis")
    return leading_elements(x, k, sorted)


def _with_repeats(axis: int) -> Values:
    """Slices that recur along `axis`, and some that differ from another in one element."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        x, rng = filler.fill(dtype, shape), filler.rng
        if not x.size:
            return x
        pool = rng.integers(1, shape[axis], endpoint=True)
        repeated = x.take(rng.integers(0, pool, shape[axis]), axis)
        return np.where(rng.random(shape) < 1 / x.size, x, repeated)

    return fill


def _unique_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=2100)
    values = None if draw.one_in(4) else _with_repeats(axis)
    return Call({"x": draw.tensor(shape, values)}, {"axis": axis})


def first_occurrences(x: Array, axis: int) -> tuple[Array, Array]:
    """Where each distinct slice along `axis` first occurs, and which of them each slice is."""
    slices = np.moveaxis(x, axis, 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:])).tolist()
    numbers: dict[tuple[object, ...], int] = {}
    which = np.array([numbers.setdefault(tuple(row), len(numbers)) for row in rows], np.int32)
    return np.unique(which, return_index=True)[1], which


@op("Unique", _unique_calls, ANY_OR_STRING, fills=2)
def unique(x: Array, *, axis: Axis = 0) -> list[Bounded]:
    (axis,) = normal_axes(axis, x.ndim)
    first, which = first_occurrences(x, axis)
    outputs = [Bounded.exact(x.take(first, axis)), Bounded.exact(which)]
    for reason, where in _doubts(x):
        if where.any() and len(which) > 1:
            outputs = [replace(part.leave_open(reason, True), any_shape=True) for part in outputs]
    return outputs


def _search_calls(draw: Draw) -> Call:
    batch, length, count = draw.sizes(3, limit=12_000)
    if draw.theme in (Theme.LONG, Theme.WIDTHS) and draw.flag():
        batch, count, length = sorted((batch, count, length))
    if not length * count:
        batch, length, count = 0, length or 1, count or 1  # only the batch can be empty
    # The default sort orders -0 and 0 by the CPU's vector width.
    ascending = mapped(lambda x: np.sort(np.where(x == x, x, 0), kind="stable"))
    inputs = {
        "sortedSequence": draw.tensor((min(batch, 65), length), ascending),
        "values": draw.tensor((min(batch, 65), count)),
    }
    return Call(inputs, {"side": draw.pick("left", "right")})


def _search_traits(case: Case) -> Iterator[str]:
    if np.isin(case.inputs["values"], case.inputs["sortedSequence"]).any():
        yield "on-an-edge"


@op("SearchSorted", _search_calls, NUMERIC, traits=_search_traits)
def search_sorted(
    sortedSequence: Array, values: Array, *, side: Literal["left", "right"] = "left"
) -> Bounded:
    require_same_dtype(sortedSequence=sortedSequence, values=values)
    require(sortedSequence.ndim == values.ndim == 2, "inputs: both must have rank 2")
    require(len(sortedSequence) == len(values), "inputs.values: needs a row for each sequence")
    require(sortedSequence.shape[1] and values.shape[1], "inputs: rows must not be empty")
    ascends = (np.sort(sortedSequence) == sortedSequence).all()
    require(ascends, "inputs.sortedSequence: each row must ascend, with no NaN")
    rows = [np.searchsorted(*pair, side) for pair in zip(sortedSequence, values, strict=True)]
    result = Bounded.exact(np.array(rows, np.int32).reshape(values.shape))
    return result.leave_open("the order of NaN", values != values)
