"""Writing or adding values at indices.

An index out of range is an invalid call here, not an open element: a kernel that trusts it writes
outside its buffer, and later cases would take the blame.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, integer_result
from ..drawing import Call, Draw, Filler, Tensor, Values, below
from ..drawing.draw import MAX_RANK
from ..op import ANY, op, require, require_shape
from ..signature import Indices
from .indexing import flat_indices, index_shape, indices_below, require_int32
from .shaping import ANY_OR_STRING, require_same_dtype


def sum_rows(fp: Arithmetic, rows: Array, targets: Array, count: int) -> Bounded:
    """Return `count` rows, each the sum of those that target it. Other targets are dropped."""
    kept = (targets >= 0) & (targets < count)
    rows, targets, width = rows[kept], targets[kept], math.prod(rows.shape[1:])
    places = (targets[:, None].astype(np.int64) * width + np.arange(width)).ravel()

    def total(terms: Array) -> Array:
        sums = np.zeros(count * width, terms.dtype)
        np.add.at(sums, places, terms.ravel())
        return sums.reshape(count, *rows.shape[1:])

    if dtype_of(rows).is_float:
        return fp.sums(total, rows, terms=total(np.ones(rows.shape)))
    return Bounded.exact(total(rows)) if rows.dtype == bool else integer_result(total, rows)


def write_rows(base: Array, rows: Array, targets: Array) -> Bounded:
    """Return `base` with `rows` written at `targets`. Where several meet, any may be the last."""
    result = base.copy()
    result[targets] = rows

    def one_of_the_writes(got: Sequence[Array]) -> Array:
        have = got[0].reshape(base.shape)[targets]
        matched = np.zeros(base.shape, bool)
        np.logical_or.at(matched, targets, (have == rows) | ((have != have) & (rows != rows)))
        return matched.reshape(got[0].shape)

    return Bounded.exact(result).accepting(one_of_the_writes)


def _coordinates(indices: Array) -> Array:
    """Return indices as coordinates. A vector of them stands for one coordinate each."""
    return indices if indices.ndim > 1 else indices.reshape(-1, 1)


def _targets(coordinates: Array, shape: Shape, name: str = "indices") -> Array:
    require_int32(coordinates, name)
    indexed = shape[: coordinates.shape[-1]]
    fits = 0 < coordinates.shape[-1] <= len(shape)
    require(fits, f"inputs.{name}: needs 1 to {len(shape)} coordinates for each index")
    require(((coordinates >= 0) & (coordinates < indexed)).all(), f"inputs.{name}: out of range")
    return flat_indices(coordinates, indexed).ravel()


def _scattered(indices: Array, updates: Array, shape: Shape) -> tuple[Array, Array, int]:
    """The updates as rows, their targets, and how many rows the output has."""
    require(indices.ndim, "inputs.indices: must not be a scalar")
    coordinates = _coordinates(indices)
    targets, depth = _targets(coordinates, shape), coordinates.shape[-1]
    wanted = (*coordinates.shape[:-1], *shape[depth:])
    require(updates.shape == wanted, f"inputs.updates: must have shape {list(wanted)}")
    require(all(shape) or not indices.size, "inputs.indices: must be empty when the output is")
    return updates.reshape(len(targets), *shape[depth:]), targets, math.prod(shape[:depth])


def _distinct(indexed: Shape, ordered: bool = False) -> Values:
    """Coordinates that repeat only once every place is taken."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        count = math.prod(shape) // len(indexed)
        places = np.resize(filler.rng.permutation(math.prod(indexed)), count)
        return np.stack(np.unravel_index(np.sort(places) if ordered else places, indexed), -1)

    return fill


def _draw_scatter(draw: Draw, min_rank: int) -> tuple[Shape, dict[str, Tensor]]:
    shape = draw.shape(1, empty=draw.flag())
    depth = draw.pick(draw.integer(1, len(shape)), len(shape), 1)
    most = min(MAX_RANK - len(shape) + depth, MAX_RANK - 1)
    own = index_shape(draw, 1, most, 4200 // (math.prod(shape[depth:]) or 1))
    values = draw.pick(indices_below(shape[:depth]), _distinct(shape[:depth]))
    if not all(shape):
        own, values = (0, *own[1:]), below(1)
    as_vector = min_rank == depth == len(own) == 1 and draw.flag()
    indices = Tensor("int32", own if as_vector else (*own, depth), values)
    return shape, {"indices": indices, "updates": draw.tensor((*own, *shape[depth:]))}


def _scatter_calls(draw: Draw) -> Call:
    shape, inputs = _draw_scatter(draw, 1)
    return Call(inputs, {"shape": list(shape)})


def _repeats(coordinates: Array) -> Iterator[str]:
    rows = coordinates.reshape(math.prod(coordinates.shape[:-1]), coordinates.shape[-1])
    if len(set(map(tuple, rows.tolist()))) < len(rows):
        yield "repeated-index"


def _scatter_traits(case: Case) -> Iterator[str]:
    return _repeats(_coordinates(case.inputs["indices"]))


def _scatter_shrinks(case: Case) -> Iterator[Case]:
    """Flatten the list of updates; drop or halve an axis of the output with all that it sizes."""
    tensor, coordinates = case.inputs.get("tensor"), _coordinates(case.inputs["indices"])
    shape = tuple(case.attrs["shape"]) if tensor is None else tensor.shape
    depth = coordinates.shape[-1]
    indices = coordinates.reshape(-1, depth)
    updates = case.inputs["updates"].reshape(len(indices), *shape[depth:])

    def rebuilt(indices: Array, updates: Array, cut: Any) -> Case:
        inputs = {"indices": indices, "updates": updates}
        if tensor is None:
            return Case(case.op, inputs, {"shape": list(np.broadcast_to(0, shape)[cut].shape)})
        return Case(case.op, {"tensor": tensor[cut], **inputs})

    yield rebuilt(indices, updates, ...)
    for axis, size in enumerate(shape):
        for part in (0, slice(size // 2 or 1), slice(size - 1 or 1)) if size else ():
            cut = (*[slice(None)] * axis, part, ...)
            if axis >= depth:
                yield rebuilt(indices, updates[cut[depth - 1 :]], cut)
            elif isinstance(part, slice):
                folded = indices.copy()
                folded[:, axis] %= part.stop
                yield rebuilt(folded, updates, cut)
            elif depth > 1:
                yield rebuilt(np.delete(indices, axis, 1), updates, cut)


_scatter = partial(op, dtypes=ANY, fills=2, traits=_scatter_traits, shrinks=_scatter_shrinks)


@_scatter(
    "ScatterNd",
    _scatter_calls,
    bound="a sum of the updates at each index",
    summed=True,
    differs=(
        "A vector of indices selects rows of an output of any rank, as in TensorFlow.js's own "
        "tests; TensorFlow wants a column."
    ),
)
def scatter_nd(fp: Arithmetic, indices: Indices, updates: Array, *, shape: list[int]) -> Bounded:
    require_shape(shape, "attrs.shape")
    rows, targets, count = _scattered(indices, updates, tuple(shape))
    return sum_rows(fp, rows, targets, count).moved(lambda sums: sums.reshape(shape))


def _update_calls(draw: Draw) -> Call:
    shape, inputs = _draw_scatter(draw, 2)
    return Call({"tensor": draw.tensor(shape), **inputs})


@_scatter("TensorScatterUpdate", _update_calls, bound="any of the updates at a repeated index")
def tensor_scatter_update(tensor: Array, indices: Indices, updates: Array) -> Bounded:
    require_same_dtype(tensor=tensor, updates=updates)
    rows, targets, count = _scattered(indices, updates, tensor.shape)
    result = write_rows(tensor.reshape(count, *rows.shape[1:]), rows, targets)
    return result.moved(lambda written: written.reshape(tensor.shape))


def _sparse_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 1) if draw.one_in(4) else draw.shape(1, empty=draw.flag())
    count = min(*index_shape(draw, 1, 1, 1100), math.prod(shape))
    own: Shape = (count, len(shape))
    if len(shape) == 1 and not draw.one_in(3):
        own = () if count and draw.one_in(3) else (count,)
    values = _distinct(shape, ordered=draw.flag()) if count else below(1)
    inputs = {
        "sparseIndices": Tensor("int32", own, indices_below(shape) if draw.one_in(12) else values),
        "sparseValues": draw.tensor(() if draw.one_in(3) or not own else (count,)),
        "defaultValue": draw.tensor(()),
    }
    return Call(inputs, {"outputShape": list(shape)})


def _sparse_shrinks(case: Case) -> Iterator[Case]:
    indices, shape = _coordinates(case.inputs["sparseIndices"]), case.attrs["outputShape"]
    for axis, size in enumerate(shape):
        folded = indices.copy()
        folded[:, axis] %= size // 2 or 1
        for rest, sizes in (np.delete(indices, axis, 1), []), (folded, [size // 2 or 1]):
            smaller = case.with_attrs({"outputShape": [*shape[:axis], *sizes, *shape[axis + 1 :]]})
            yield smaller.with_inputs({"sparseIndices": rest})


@op(
    "SparseToDense",
    _sparse_calls,
    ANY_OR_STRING,
    differs="A repeated index is left open: TensorFlow refuses it, and TensorFlow.js documents a "
    "sum but keeps the last value on a CPU.",
    fills=2,
    traits=lambda case: _repeats(_coordinates(case.inputs["sparseIndices"])),
    shrinks=_sparse_shrinks,
)
def sparse_to_dense(
    sparseIndices: Indices, sparseValues: Array, defaultValue: Array, *, outputShape: list[int]
) -> Bounded:
    require_shape(outputShape, "attrs.outputShape")
    require_same_dtype(sparseValues=sparseValues, defaultValue=defaultValue)
    require(defaultValue.ndim == 0, "inputs.defaultValue: must be a scalar")
    coordinates = _coordinates(sparseIndices)
    whole = coordinates.shape[1:] == (len(outputShape),)
    require(whole, "inputs.sparseIndices: needs a coordinate for each axis of outputShape")
    targets = _targets(coordinates, tuple(outputShape), "sparseIndices")
    require(sparseValues.shape in ((), targets.shape), "inputs.sparseValues: needs one per index")
    dense = np.full(outputShape, defaultValue)
    dense.reshape(-1)[targets] = sparseValues
    repeated = np.bincount(targets, minlength=dense.size).reshape(outputShape) > 1
    return Bounded.exact(dense).leave_open("repeated index", repeated, may_raise=True)
