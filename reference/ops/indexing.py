"""Reading a tensor at indices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Bounded
from ..drawing import Call, Draw, Filler, Palette, Tensor, Theme, Values
from ..drawing.draw import MAX_RANK
from ..op import ANY, op, require, require_shape
from ..signature import Axis, Indices
from .reduction import normal_axes, shape_and_axis
from .shaping import ANY_OR_STRING, with_size


def require_int32(indices: Array, name: str = "indices") -> None:
    require(indices.dtype == np.int32, f"inputs.{name}.dtype: must be int32")


def indices_below(limits: int | Shape, *, stray: bool = False) -> Values:
    """Indices for an axis, or for one axis in each place of their own last axis.

    With `stray`, one palette has an index just out of range, to show what a backend makes of it.
    """
    sizes = np.maximum(limits, 1)

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        indices = np.array(filler.rng.integers(0, sizes, shape))
        if filler.palette in (Palette.EDGES, Palette.TIES):
            return np.asarray(indices % 2 * (sizes - 1))  # the two ends, many times over
        if stray and filler.palette is Palette.SPECIAL and indices.size:
            indices.flat[-1] = filler.rng.choice([-1, np.ravel(sizes)[-1]])
        return indices

    return fill


def index_shape(draw: Draw, min_rank: int, max_rank: int, limit: int) -> Shape:
    """The shape of a set of indices, in the theme only at times, since the data is in it too."""
    if draw.theme in (Theme.EMPTY, Theme.LONG, Theme.WIDTHS) and draw.flag():
        return draw.shape(min_rank, min(max_rank, 2), limit=max(limit, 1))
    rank = min(max(draw.pick(0, 1, 1, 1, 2, 2, 3, 5), min_rank), max_rank)
    sizes = [draw.integer(1, 6 if rank < 3 else 3) for _ in range(rank)]
    while math.prod(sizes) > max(limit, 2):
        sizes[sizes.index(max(sizes))] -= 1
    return tuple(sizes)


def _open_where_outside(result: Array, outside: Array) -> Bounded:
    """Leave an index out of range open: TensorFlow refuses it on a CPU, and gives 0 on a GPU."""
    if not outside.any():
        return Bounded.exact(result)
    value = np.where(outside, "" if result.dtype == object else result.dtype.type(0), result)
    return Bounded.exact(value).leave_open("index out of range", outside, may_raise=True)


def _gather_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw)
    if draw.one_in(4) and len(shape) > 1 and max(shape) < 100:
        axis = draw.integer(1, len(shape) - 1)
    batch = draw.integer(0, axis % len(shape)) if not draw.one_in(3) else 0
    across = math.prod(with_size(shape, axis, 1)) or 1
    own = index_shape(draw, 0, MAX_RANK - len(shape) + 1, 6000 // across)
    if not shape[axis] and all(own):
        own = (0, *own[1:])
    indices = Tensor("int32", (*shape[:batch], *own), indices_below(shape[axis], stray=True))
    batch -= len(indices.shape) if own and batch and draw.one_in(4) else 0
    return Call({"x": draw.tensor(shape), "indices": indices}, {"axis": axis, "batchDims": batch})


def _gather_traits(case: Case) -> Iterator[str]:
    if case.attrs["batchDims"]:
        yield "batched"
    if (case.inputs["indices"] >= case.inputs["x"].shape[case.attrs["axis"]]).any():
        yield "index-out-of-range"


def _gather_shrinks(case: Case) -> Iterator[Case]:
    """Keep only the slices of x that are read."""
    used, renumbered = np.unique(case.inputs["indices"], return_inverse=True)
    x, axis = case.inputs["x"], case.attrs["axis"]
    if used.size and used[0] >= 0 and used[-1] < x.shape[axis]:
        indices = renumbered.reshape(case.inputs["indices"].shape).astype(np.int32)
        yield case.with_inputs({"x": x.take(used, axis), "indices": indices})


@op("GatherV2", _gather_calls, ANY, fills=2, traits=_gather_traits, shrinks=_gather_shrinks)
def gather(x: Array, indices: Indices, *, axis: Axis = 0, batchDims: int = 0) -> Bounded:
    require_int32(indices)
    (axis,) = normal_axes(axis, x.ndim)
    batch = batchDims + indices.ndim if batchDims < 0 else batchDims
    require(0 <= batch <= min(axis, indices.ndim), "attrs.batchDims: must not pass the axis")
    require(x.shape[:batch] == indices.shape[:batch], "inputs.indices: must have x's batch axes")
    require(x.shape[axis] or not indices.size, "inputs.x: the axis must not be empty")
    own, after = indices.shape[batch:], x.ndim - axis - 1
    require_shape((*x.shape[:axis], *own, *x.shape[axis + 1 :]))
    # Both get the output's axes: the batch, the rest before the axis, the indices' own, and after.
    places = indices.reshape(x.shape[:batch] + (1,) * (axis - batch) + own + (1,) * after)
    leading = np.indices(x.shape[:axis] + (1,) * len(own), sparse=True)[:axis]
    within = places.clip(0, x.shape[axis] - 1)
    subscripts: Any = (*leading, within.reshape(places.shape[: places.ndim - after]), ...)
    return _open_where_outside(x[subscripts], places != within)


def _gather_nd_calls(draw: Draw) -> Call:
    shape = draw.shape(1, empty=False)
    depth = 0 if draw.one_in(16) else draw.pick(draw.integer(1, len(shape)), len(shape), 1)
    most = min(MAX_RANK - len(shape) + depth, MAX_RANK - 1)
    own = index_shape(draw, 0, most, 6000 // math.prod(shape[depth:]))
    indices = Tensor("int32", (*own, depth), indices_below(shape[:depth], stray=True))
    return Call({"params": draw.tensor(shape), "indices": indices})


def _gather_nd_traits(case: Case) -> Iterator[str]:
    params, indices = case.inputs["params"], case.inputs["indices"]
    if (indices >= params.shape[: indices.shape[-1]]).any():
        yield "index-out-of-range"


def _gather_nd_shrinks(case: Case) -> Iterator[Case]:
    """Drop an indexed axis with its coordinate, or halve it and fold the indices into it."""
    params, indices = case.inputs["params"], case.inputs["indices"]
    depth = indices.shape[-1]
    for axis in range(depth):
        if depth > 1:
            yield case.with_inputs(
                {"params": params.take(0, axis), "indices": np.delete(indices, axis, -1)}
            )
        if half := params.shape[axis] // 2:
            folded = indices.copy()
            folded[..., axis] %= half
            yield case.with_inputs({"params": params.take(range(half), axis), "indices": folded})


@op(
    "GatherNd",
    _gather_nd_calls,
    ANY_OR_STRING,
    fills=2,
    traits=_gather_nd_traits,
    shrinks=_gather_nd_shrinks,
)
def gather_nd(params: Array, indices: Indices) -> Bounded:
    require_int32(indices)
    require(params.ndim and params.size, "inputs.params: must be neither a scalar nor empty")
    fits = indices.ndim and indices.shape[-1] <= params.ndim
    require(fits, "inputs.indices: its last size must be at most the rank of params")
    indexed, rest = params.shape[: indices.shape[-1]], params.shape[indices.shape[-1] :]
    require_shape((*indices.shape[:-1], *rest))
    within = indices.clip(0, np.array(indexed, np.int32) - 1)
    result = params.reshape(-1, *rest)[flat_indices(within, indexed), ...]
    outside = np.asarray((within != indices).any(-1))
    return _open_where_outside(result, outside.reshape(outside.shape + (1,) * len(rest)))


def flat_indices(coordinates: Array, shape: Shape) -> Array:
    """The row-major place in `shape` of each coordinate along the last axis."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.asarray(coordinates @ np.array(strides, np.int64))
