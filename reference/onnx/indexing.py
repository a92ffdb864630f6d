"""Reading and writing at indices. The specification makes an index out of range an error."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Tensor, Values
from ..drawing.draw import MAX_RANK
from ..op import op, require, require_shape
from ..ops.indexing import flat_indices, index_shape, indices_below
from ..ops.reduction import multiplied, shape_and_axis
from ..ops.scatter import sum_rows, write_rows
from ..ops.shaping import with_size
from ..signature import Axis, Indices
from ..tiling import Tiling
from .common import axis_of, require_dtype, require_like, stepwise
from .dtypes import EVERY, draw_index_dtype

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]

_SCATTER_BOUND = "exact, or a sum or product of the updates that meet; without one, any of them"


def _signed(draw: Draw, values: Values, limits: int | Shape) -> Values:
    """Return indices, of which some are counted from the end in half of the calls."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        back = filler.rng.integers(0, 2, shape) * np.array(limits)
        return np.asarray(values(filler, dtype, shape) - back)

    return fill if draw.flag() else values


def _indices(draw: Draw, limits: int | Shape) -> Values:
    return _signed(draw, indices_below(limits), limits)


def _in_range(indices: Array, limits: int | Shape, *dtypes: str) -> Array:
    require_dtype("indices", indices, "int64", *dtypes)
    sizes = np.array(limits, np.int64)
    require(((indices >= -sizes) & (indices < sizes)).all(), "inputs.indices: out of range")
    return indices + np.where(indices < 0, sizes, 0)


def _gather_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=4200)
    shape = with_size(shape, axis, shape[axis] or 2)
    rest = math.prod(with_size(shape, axis, 1)) or 1
    own = index_shape(draw, 0, MAX_RANK - len(shape) + 1, 6000 // rest)
    indices = Tensor(draw_index_dtype(draw), own, _indices(draw, shape[axis]))
    return Call({"data": draw.tensor(shape), "indices": indices}, {"axis": axis})


def _gather_tiling(case: Case) -> Tiling:
    data, indices = case.inputs.values()
    at = range(data.ndim)[case.attrs["axis"]]
    shape = (*data.shape[:at], *indices.shape, *data.shape[at + 1 :])
    axes = {
        own + (indices.ndim - 1) * (own > at): {"data": own}
        for own in range(data.ndim)
        if own != at
    }
    return Tiling(shape, axes | {at + own: {"indices": own} for own in range(indices.ndim)})


@op("onnx.Gather", _gather_calls, EVERY, fills=2, tiling=_gather_tiling)
def gather(data: Array, indices: Indices, *, axis: Axis = 0) -> Any:
    axis = axis_of(axis, data.ndim)
    require_shape((*with_size(data.shape, axis, 1), *indices.shape), "inputs.indices")
    return data.take(_in_range(indices, data.shape[axis], "int32"), axis)


def _draw_elements(draw: Draw, *, distinct: bool = False) -> tuple[dict[str, Tensor], int]:
    shape, axis = shape_and_axis(draw, limit=4200)
    shape = with_size(shape, axis, size := shape[axis] or 2)
    own = tuple(draw.integer(min(n, 1), n) if draw.one_in(4) else n for n in shape)
    count = draw.pick(1, size, draw.integer(1, size), size if distinct else size + 2)

    def shuffled(filler: Filler, dtype: str, sizes: Shape) -> Array:
        order = filler.rng.random(with_size(sizes, axis, size)).argsort(axis)
        return order.take(range(count), axis)

    values = _signed(draw, shuffled if distinct else indices_below(size), size)
    indices = Tensor(draw_index_dtype(draw), with_size(own, axis, count), values)
    return {"data": draw.tensor(shape), "indices": indices}, axis


def _element_places(data: Array, indices: Array, axis: int) -> Array:
    """The flat place in `data` that each index names."""
    axis = axis_of(axis, data.ndim)
    require(indices.ndim == data.ndim, "inputs.indices: must have the rank of data")
    pairs = zip(with_size(indices.shape, axis, 0), data.shape, strict=True)
    require(all(own <= size for own, size in pairs), "inputs.indices: is larger than data")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = _in_range(indices, data.shape[axis], "int32")
    return flat_indices(np.stack(np.broadcast_arrays(*coordinates), -1), data.shape)


def _gather_elements_calls(draw: Draw) -> Call:
    inputs, axis = _draw_elements(draw)
    return Call(inputs, {"axis": axis})


@op("onnx.GatherElements", _gather_elements_calls, EVERY, fills=2)
def gather_elements(data: Array, indices: Indices, *, axis: Axis = 0) -> Any:
    return data.ravel()[_element_places(data, indices, axis)]


def _gather_nd_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=4200, empty=False)
    batch = draw.pick(0, draw.integer(0, len(shape) - 1))
    depth = draw.integer(1, len(shape) - batch)
    rest = math.prod((*shape[:batch], *shape[batch + depth :]))
    own = index_shape(
        draw, 0, min(MAX_RANK - len(shape) + depth, MAX_RANK - 1 - batch), 6000 // rest
    )
    values = _indices(draw, shape[batch : batch + depth])
    indices = Tensor("int64", (*shape[:batch], *own, depth), values)
    return Call({"data": draw.tensor(shape), "indices": indices}, {"batch_dims": batch})


def _row_places(data: Array, indices: Array, batch: int = 0) -> tuple[Array, Shape]:
    """The flat place of each tuple of indices among the axes that it spans, and their sizes."""
    require(0 <= batch < min(data.ndim, indices.ndim), "inputs: must have an axis past the batch")
    require(indices.shape[:batch] == data.shape[:batch], "inputs.indices: must have data's batch")
    depth = indices.shape[-1]
    require(1 <= depth <= data.ndim - batch, "inputs.indices: its last axis doesn't fit data")
    spanned = data.shape[batch : batch + depth]
    return flat_indices(_in_range(indices, spanned), spanned), spanned


@op("onnx.GatherND", _gather_nd_calls, EVERY, fills=2)
def gather_nd(data: Array, indices: Indices, *, batch_dims: int = 0) -> Any:
    places, spanned = _row_places(data, indices, batch_dims)
    batch, rest = data.shape[:batch_dims], data.shape[batch_dims + len(spanned) :]
    require_shape((*places.shape, *rest), "inputs.indices")
    entry = np.arange(math.prod(batch)).reshape(*batch, *[1] * (places.ndim - batch_dims), 1)[
        ..., 0
    ]
    return data.reshape(math.prod(batch), math.prod(spanned), *rest)[entry, places]


def _combined(fp: Arithmetic, base: Array, rows: Array, targets: Array, how: str) -> Bounded:
    """Return `base` with each of `rows` written or reduced into its target row."""
    if how == "none":
        return write_rows(base, rows, targets)
    require(base.dtype != bool, "attrs.reduction: must be 'none' for bool")
    every, places = np.concatenate([base, rows]), np.concatenate([np.arange(len(base)), targets])
    if how == "add":
        return sum_rows(stepwise(fp), every, places, len(base))
    step = {"mul": np.multiply, "max": np.maximum, "min": np.minimum}[how]

    def reduced(terms: Array) -> Array:
        result = terms[: len(base)].copy()
        step.at(result, targets, terms[len(base) :])
        return result

    if how != "mul":
        # The specification doesn't say what NaN does here. ONNX's own references differ: that of
        # ScatterElements drops an update that is NaN, and that of ScatterND keeps it.
        extremes = reduced(every)
        return Bounded.exact(extremes).leave_open(
            "NaN in a scatter's min or max", extremes != extremes
        )
    return multiplied(stepwise(fp), reduced, every, int(np.bincount(places).max(initial=0)))


def _draw_reduction(draw: Draw) -> str:
    return "none" if draw.dtype == "bool" else draw.pick("none", "none", "add", "mul", "max", "min")


def _scatter_elements_calls(draw: Draw) -> Call:
    reduction = _draw_reduction(draw)
    inputs, axis = _draw_elements(draw, distinct=reduction == "none")
    inputs["updates"] = draw.tensor(inputs["indices"].shape)
    return Call(inputs, {"axis": axis, "reduction": reduction})


def _scatter_traits(case: Case) -> Iterator[str]:
    data, indices = case.inputs["data"], case.inputs["indices"]
    if "axis" in case.attrs:
        places = _element_places(data, indices, case.attrs["axis"])
    else:
        places = _row_places(data, indices)[0]
    if len(np.unique(places)) < places.size:
        yield "repeated-index"


_SCATTER: dict[str, Any] = {"bound": _SCATTER_BOUND, "fills": 2, "traits": _scatter_traits}


@op("onnx.ScatterElements", _scatter_elements_calls, EVERY, **_SCATTER)
def scatter_elements(
    fp: Arithmetic,
    data: Array,
    indices: Indices,
    updates: Array,
    *,
    axis: Axis = 0,
    reduction: Reduction = "none",
) -> Bounded:
    require_like(data, updates=updates)
    require(updates.shape == indices.shape, "inputs.updates: must have the shape of indices")
    places = _element_places(data, indices, axis).ravel()
    result = _combined(fp, data.ravel(), updates.ravel(), places, reduction)
    return result.moved(lambda flat: flat.reshape(data.shape))


def _scatter_nd_calls(draw: Draw) -> Call:
    shape, reduction = draw.shape(1, limit=4200, empty=False), _draw_reduction(draw)
    depth = draw.integer(1, len(shape))
    spanned, rest = shape[:depth], shape[depth:]
    own = index_shape(draw, 0, min(MAX_RANK - len(rest), MAX_RANK - 1), 4200 // math.prod(rest))
    values = indices_below(spanned)
    if reduction == "none":
        own = own if math.prod(own) <= math.prod(spanned) else (math.prod(spanned),)

        def values(filler: Filler, dtype: str, sizes: Shape) -> Array:
            places = filler.rng.permutation(math.prod(spanned))[: math.prod(own)]
            return np.stack(np.unravel_index(places, spanned), -1).reshape(sizes)

    indices = Tensor("int64", (*own, depth), _signed(draw, values, spanned))
    inputs = {"data": draw.tensor(shape), "indices": indices, "updates": draw.tensor((*own, *rest))}
    return Call(inputs, {"reduction": reduction})


@op("onnx.ScatterND", _scatter_nd_calls, EVERY, **_SCATTER)
def scatter_nd(
    fp: Arithmetic, data: Array, indices: Indices, updates: Array, *, reduction: Reduction = "none"
) -> Bounded:
    require_like(data, updates=updates)
    places, spanned = _row_places(data, indices)
    rest = data.shape[len(spanned) :]
    wanted = (*places.shape, *rest)
    require(updates.shape == wanted, f"inputs.updates: must have shape {list(wanted)}")
    base, rows = data.reshape(math.prod(spanned), *rest), updates.reshape(places.size, *rest)
    result = _combined(fp, base, rows, places.ravel(), reduction)
    return result.moved(lambda by_row: by_row.reshape(data.shape))
