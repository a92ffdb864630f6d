"""Sparse tensors, as a matrix of indices with their values, and sums over chosen rows."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, integer_result
from ..drawing import Call, Draw, Filler, Tensor, Theme, Values, below
from ..op import ANY, NUMERIC, op, require, require_covered, require_shape
from ..signature import Indices

INT32_INDICES = "Indices and sizes are int32; TensorFlow's are int64."


def int32_tensor(values: Any) -> Tensor:
    array = np.asarray(values, np.int32)
    return Tensor("int32", array.shape, array)


def require_int32(name: str, tensor: Array, *ranks: int) -> None:
    require(tensor.dtype == np.int32, f"inputs.{name}.dtype: must be int32")
    allowed = " or ".join(map(str, ranks))
    require_covered(not ranks or tensor.ndim in ranks, f"inputs.{name}: must have rank {allowed}")


def _places(dense: Shape, ordered: bool) -> Values:
    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        places = filler.rng.integers(0, np.maximum(dense, 1), shape)
        return places[np.lexsort(places.T[::-1])] if ordered else places

    return values


def _require_places(name: str, places: Array, shape_name: str, dense: Array) -> None:
    require_int32(name, places, 2)
    require_int32(shape_name, dense, 1)
    require(dense.size and dense.min() >= 0, f"inputs.{shape_name}: must list sizes")
    require(places.shape[1] == dense.size, f"inputs.{name}: needs a column for each axis")
    require(((places >= 0) & (places < dense)).all(), f"inputs.{name}: lies outside {shape_name}")


def _entries(draw: Draw, dense: Shape) -> int:
    return draw.sizes(1, limit=1100)[0] * draw.pick(1, 1, 3) % 1100 if all(dense) else 0


def _fill_calls(draw: Draw) -> Call:
    dense = draw.shape(1, empty=draw.flag())
    count = _entries(draw, dense)
    return Call(
        {
            "indices": Tensor("int32", (count, len(dense)), _places(dense, draw.flag())),
            "values": draw.tensor((count,)),
            "denseShape": int32_tensor(dense),
            "defaultValue": draw.tensor(()),
        }
    )


@op("SparseFillEmptyRows", _fill_calls, ANY, differs=INT32_INDICES, fills=2)
def sparse_fill_empty_rows(
    indices: Indices, values: Array, denseShape: Indices, defaultValue: Array
) -> list[Array]:
    _require_places("indices", indices, "denseShape", denseShape)
    require(values.shape == indices.shape[:1], "inputs.values: must have one for each index")
    require(defaultValue.shape == (), "inputs.defaultValue: must be a scalar")
    require(defaultValue.dtype == values.dtype, "inputs.defaultValue: must have the values' dtype")
    require_shape([int(denseShape[0]) + values.size, denseShape.size])
    empty = np.bincount(indices[:, 0], minlength=denseShape[0]) == 0
    added = np.zeros((empty.sum(), denseShape.size), np.int32)
    added[:, 0] = np.flatnonzero(empty)
    places = np.concatenate([indices, added])
    order = np.argsort(places[:, 0], kind="stable")
    filled = np.concatenate([values, np.repeat(defaultValue, len(added))])
    return [places[order], filled[order], empty, np.argsort(order)[: values.size].astype(np.int32)]


def _reshape_calls(draw: Draw) -> Call:
    factors = list(draw.shape(1))
    if draw.theme is Theme.LONG:  # a dense size that float32, or even int32, can't count to
        factors += [draw.pick(4099, 70_001), draw.pick(3, 4099)]

    def regrouped() -> Shape:
        sizes = [1] * draw.rank(1)
        for factor in factors:
            axis = draw.integer(0, len(sizes) - 1)
            if sizes[axis] * factor < 2**31:
                sizes[axis] *= factor
            else:
                sizes.append(factor)
        return tuple(sizes)

    old, new = regrouped(), list(regrouped())
    if all(new) and draw.flag():
        new[draw.integer(0, len(new) - 1)] = -1
    places = Tensor("int32", (_entries(draw, old), len(old)), _places(old, draw.flag()))
    return Call(
        {"inputIndices": places, "inputShape": int32_tensor(old), "newShape": int32_tensor(new)}
    )


def _reshape_traits(case: Case) -> Iterator[str]:
    if math.prod(case.inputs["inputShape"].tolist()) >= 2**31:
        yield "dense-size-beyond-int32"


@op(
    "SparseReshape",
    _reshape_calls,
    ("int32",),
    differs=INT32_INDICES,
    fills=1,
    traits=_reshape_traits,
)
def sparse_reshape(inputIndices: Indices, inputShape: Indices, newShape: Indices) -> list[Array]:
    _require_places("inputIndices", inputIndices, "inputShape", inputShape)
    require_int32("newShape", newShape, 1)
    old, new = inputShape.tolist(), newShape.tolist()
    known = math.prod(size for size in new if size != -1)
    if new.count(-1) == 1 and known:
        new[new.index(-1)] = math.prod(old) // known
    fits = new and 0 <= min(new) <= max(new) < 2**31 and math.prod(new) == math.prod(old)
    require(fits, "inputs.newShape: must hold as many elements as inputShape")
    require_shape((len(inputIndices), len(new)))
    places = np.zeros((0, len(new)))
    if inputIndices.size:
        flat = np.ravel_multi_index(tuple(inputIndices.T), old)
        places = np.stack(np.unravel_index(flat, new), axis=1)
    return [places.astype(np.int32), np.array(new, np.int32)]


def _segment_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=1100, empty=draw.flag())
    count = draw.sizes(1, limit=4200 // max(math.prod(shape[1:]), 1))[0] if shape[0] else 0
    segments = below(draw.pick(1, 2, 3, 6, min(count, 40)))

    def ascending(filler: Filler, dtype: str, shape: Shape) -> Array:
        return np.sort(segments(filler, dtype, shape))

    indices = Tensor("int32", (count,), below(shape[0]))
    ids = Tensor("int32", (count,), ascending)
    return Call({"data": draw.tensor(shape), "indices": indices, "segmentIds": ids})


def _segment_traits(case: Case) -> Iterator[str]:
    if not np.bincount(case.inputs["segmentIds"]).all():
        yield "empty-segment"


def _segment_sizes(data: Array, indices: Array, ids: Array) -> Array:
    """Return the number of rows in each segment, shaped to broadcast against the result."""
    require(data.ndim, "inputs.data: must have at least one axis")
    require_int32("indices", indices, 1)
    require_int32("segmentIds", ids, 1)
    require(ids.size == indices.size, "inputs.segmentIds: must have one for each index")
    require(((indices >= 0) & (indices < len(data))).all(), "inputs.indices: names no row of data")
    require((np.diff(ids, prepend=0) >= 0).all(), "inputs.segmentIds: must ascend from 0 or more")
    require_shape([max(int(ids.max(initial=0)) + 1, ids.size), *data.shape[1:]])
    return np.bincount(ids).reshape(-1, *[1] * (data.ndim - 1))


def _by_segment(rows: Array, sizes: Array) -> Array:
    counts = sizes.ravel()
    totals = np.zeros((counts.size, *rows.shape[1:]), rows.dtype)
    totals[counts > 0] = np.add.reduceat(rows, (counts.cumsum() - counts)[counts > 0])
    return totals


_segment_sum = partial(op, strategy=_segment_calls, summed=True, traits=_segment_traits)


@_segment_sum("SparseSegmentSum", dtypes=NUMERIC, bound="a sum of n terms")
def sparse_segment_sum(
    fp: Arithmetic, data: Array, indices: Indices, segmentIds: Indices
) -> Bounded:
    sizes = _segment_sizes(data, indices, segmentIds)
    if not dtype_of(data).is_float:
        return integer_result(lambda rows: _by_segment(rows, sizes), data[indices])
    return fp.sums(lambda rows: _by_segment(rows, sizes), data[indices], terms=sizes)


@_segment_sum("SparseSegmentMean", bound="a sum of n quotients")
def sparse_segment_mean(
    fp: Arithmetic, data: Array, indices: Indices, segmentIds: Indices
) -> Bounded:
    total = sparse_segment_sum(fp, data, indices, segmentIds)
    sizes = _segment_sizes(data, indices, segmentIds)
    shares = fp.div(data[indices], sizes[segmentIds])
    mean = fp.sums(lambda rows: _by_segment(rows, sizes), shares, terms=sizes)
    return mean.unjudged(np.isinf(total.error))
