"""Ops that rearrange, repeat, join or part tensors without looking at their values."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...core import Array, Case, Shape
from ..drawing import Call, Draw, Tensor
from ..drawing.draw import MAX_RANK
from ..op import ANY, Kind, op, require, require_shape
from ..signature import Axes, Axis, Indices, PerAxis
from .reduction import normal_axes, shape_and_axes, shape_and_axis

ANY_OR_STRING = (*ANY, "string")
EVERY = (*ANY_OR_STRING, "complex64")


def require_same_dtype(**tensors: Array) -> None:
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        require(tensor.dtype == tensors[first].dtype, f"inputs.{name}.dtype: must match {first}'s")


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def one_tensor_calls(draw: Draw) -> Call:
    return Call({"x": draw.tensor(draw.shape())})


@op("Identity", one_tensor_calls, EVERY, kind=Kind.MOVES)
def identity(x: Array) -> Array:
    return x


def _reshape_calls(draw: Draw) -> Call:
    factors = draw.shape()

    def regrouped() -> list[int]:
        sizes = [1] * draw.integer(0 if math.prod(factors) == 1 else 1, draw.pick(3, MAX_RANK))
        for factor in factors if sizes else ():
            sizes[draw.integer(0, len(sizes) - 1)] *= factor
        return sizes

    before, after = factors if draw.flag() else regrouped(), regrouped()
    if after and draw.flag():
        inferred = draw.integer(0, len(after) - 1)
        if all(with_size(tuple(after), inferred, 1)):
            after[inferred] = -1
    return Call({"x": draw.tensor(before)}, {"shape": after})


def _reshape_shrinks(case: Case) -> Iterator[Case]:
    """Yield the case with one size inferred, so that the shrinker can slice x."""
    shape = case.attrs["shape"]
    yield case.with_attrs({"shape": [-1]})
    for axis in range(len(shape)):
        yield case.with_attrs({"shape": [*shape[:axis], -1, *shape[axis + 1 :]]})
        yield case.with_attrs({"shape": [*shape[:axis], *shape[axis + 1 :]]})


@op("Reshape", _reshape_calls, EVERY, fills=2, shrinks=_reshape_shrinks, kind=Kind.MOVES)
def reshape(x: Array, *, shape: list[int]) -> Array:
    require(min(shape, default=0) >= -1, "attrs.shape: only -1 stands for an inferred size")
    return x.reshape(shape)


def _expand_calls(draw: Draw) -> Call:
    shape = draw.shape(0, MAX_RANK - 1)
    return Call({"input": draw.tensor(shape)}, {"dim": draw.axis(len(shape) + 1)})


@op("ExpandDims", _expand_calls, EVERY, fills=2, kind=Kind.MOVES)
def expand_dims(input: Array, *, dim: Axis = 0) -> Array:
    return np.expand_dims(input, normal_axes(dim, input.ndim + 1, "dim"))


def _transpose_calls(draw: Draw) -> Call:
    shape = draw.shape(2)
    axes = list(range(len(shape)))
    # Kernels special-case a matrix transpose and the moves between NHWC and NCHW.
    usual = ([*axes[:-2], axes[-1], axes[-2]], [0, *axes[2:], 1], [0, axes[-1], *axes[1:-1]])
    perm = draw.pick(axes[::-1], *usual) if draw.one_in(3) else draw.permutation(axes)
    return Call({"x": draw.tensor(shape)}, {"perm": perm})


def _transpose_shrinks(case: Case) -> Iterator[Case]:
    x, perm = case.inputs["x"], case.attrs["perm"]
    for axis in range(x.ndim if x.ndim > 2 else 0):
        if x.shape[axis]:
            rest = [other - (other > axis) for other in perm if other != axis]
            yield Case(case.op, {"x": x.take(0, axis)}, {"perm": rest})


@op(
    "Transpose",
    _transpose_calls,
    ANY,
    fills=2,
    shrinks=_transpose_shrinks,
    model_sized=12,
    kind=Kind.MOVES,
)
def transpose(x: Array, *, perm: list[int]) -> Array:
    require(sorted(perm) == list(range(x.ndim)), "attrs.perm: must name each axis of x once")
    return x.transpose(perm)


def _reverse_calls(draw: Draw) -> Call:
    shape, axes = shape_and_axes(draw)
    if math.prod(shape) > 20_000:
        shape = tuple(size if size > 3 else 1 for size in shape)
    if isinstance(axes, list) and draw.one_in(3):
        axes = [axis % len(shape) - len(shape) for axis in axes]
    return Call({"x": draw.tensor(shape)}, {"dims": axes})


@op("Reverse", _reverse_calls, ANY, fills=2)
def reverse(x: Array, *, dims: Axes = None) -> Array:
    return np.asarray(np.flip(x, normal_axes(dims, x.ndim, "dims")))


def _tile_calls(draw: Draw) -> Call:
    shape = draw.shape(limit=1100)
    reps = [draw.pick(1, 1, 2, 2, 3) for _ in shape]
    if shape and draw.one_in(3):
        reps[draw.integer(0, len(shape) - 1)] = draw.pick(0, 4, 5, 17, 64)
    while math.prod(shape) * math.prod(reps) > 8000:
        reps[reps.index(max(reps))] //= 2
    return Call({"x": draw.tensor(shape)}, {"reps": reps})


@op("Tile", _tile_calls, ANY_OR_STRING, fills=2)
def tile(x: Array, *, reps: PerAxis) -> Array:
    require(len(reps) == x.ndim, "attrs.reps: needs one entry for each axis of x")
    require_shape([(size or 1) * n for size, n in zip(x.shape, reps, strict=True)], "attrs.reps")
    return np.tile(x, reps)


def _how_many(draw: Draw) -> int:
    """Draw a number of tensors, at times more than the 8 to 32 that a shader can bind at once."""
    return draw.pick(2, 2, 2, 3, 3, 4, 5, draw.pick(8, 9, 17, 33))


def _concat_calls(draw: Draw) -> Call:
    count = _how_many(draw)
    shape = draw.shape(1, limit=9000 // count)
    axis = draw.axis(len(shape))
    # Even sizes line up with the texels of packed textures; empty parts get filtered out.
    sizes = draw.pick((shape[axis],), (1, 2, 3, 5), (1, 2, 3, 5), (2, 4, 8), (0, 0, 1, 2, 3))
    lengths = [draw.pick(*sizes) for _ in range(count)]
    if draw.flag():
        lengths[draw.integer(0, count - 1)] = shape[axis]
    parts = {str(i): draw.tensor(with_size(shape, axis, size)) for i, size in enumerate(lengths)}
    return Call(parts, {"axis": axis})


def _joining_traits(case: Case) -> Iterator[str]:
    if len(case.inputs) >= 8:
        yield "inputs>=8"
    if case.attrs["axis"]:
        yield "inner-axis"


@op("Concat", _concat_calls, EVERY, fills=2, traits=_joining_traits, kind=Kind.MOVES)
def concat(*tensors: Array, axis: Axis = 0) -> Array:
    require(len(tensors) > 1, "inputs: needs two or more; one alone is an Identity")
    require_same_dtype(**{str(index): tensor for index, tensor in enumerate(tensors)})
    require_shape([sum(x.size for x in tensors)])
    return np.concatenate(tensors, normal_axes(axis, tensors[0].ndim)[0])


def _pack_calls(draw: Draw) -> Call:
    count = 1 if draw.one_in(6) else _how_many(draw)
    shape = draw.shape(0, MAX_RANK - 1, limit=6000 // count)
    parts = {str(index): draw.tensor(shape) for index in range(count)}
    return Call(parts, {"axis": draw.axis(len(shape) + 1)})


@op("Pack", _pack_calls, EVERY, fills=2, traits=_joining_traits)
def pack(*tensors: Array, axis: Axis = 0) -> Array:
    require_same_dtype(**{str(index): tensor for index, tensor in enumerate(tensors)})
    require_shape([sum(x.size for x in tensors)])
    return np.stack(tensors, normal_axes(axis, tensors[0].ndim + 1)[0])


def _unpack_calls(draw: Draw) -> Call:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    if shape[axis] > 17:
        shape = with_size(shape, axis, draw.pick(2, 9, 17))
    return Call({"value": draw.tensor(shape)}, {"axis": axis})


@op("Unpack", _unpack_calls, ANY_OR_STRING, fills=2)
def unpack(value: Array, *, axis: Axis = 0) -> list[Array]:
    rows = np.moveaxis(value, normal_axes(axis, value.ndim), 0)
    return [rows[index, ...] for index in range(len(rows))]


def _split_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=6000)
    length = shape[axis]
    splits: int | list[int]
    if draw.one_in(3):
        splits = draw.pick(1, 2, 2, 3, 4, 7)
        shape = with_size(shape, axis, length * splits if length < 9 else length // splits * splits)
    else:
        cuts = sorted(draw.integer(0, length) for _ in range(draw.pick(0, 1, 1, 2, 2, 4)))
        splits = [stop - start for start, stop in pairwise([0, *cuts, length])]
        if not draw.one_in(3):
            splits = [size for size in splits if size] or [0]
        if len(splits) > 1 and draw.flag():
            splits[draw.integer(0, len(splits) - 1)] = -1
    return Call({"x": draw.tensor(shape)}, {"numOrSizeSplits": splits, "axis": axis})


def _split_shrinks(case: Case) -> Iterator[Case]:
    """Drop one part, or cut it down to one element, together with its share of x."""
    if isinstance(splits := case.attrs["numOrSizeSplits"], int):
        return
    x, axis = case.inputs["x"], case.attrs["axis"]
    sizes = split_sizes(x.shape[axis], splits)
    for index, size in enumerate(sizes):
        start = sum(sizes[:index])
        for kept in ([], [1]) if size > 1 else ([],):
            rest = np.delete(x, slice(start + sum(kept), start + size), axis)
            entry = [-1] if kept and splits[index] == -1 else kept
            fewer = [*splits[:index], *entry, *splits[index + 1 :]]
            yield case.with_inputs({"x": rest}).with_attrs({"numOrSizeSplits": fewer})


def split_sizes(length: int, splits: int | list[int]) -> list[int]:
    """The parts' sizes, from their number or from a list in which one may be -1."""
    field = "attrs.numOrSizeSplits"
    if isinstance(splits, int):
        require(0 < splits <= 2**16, f"{field}: must be from 1 to {2**16}")
        require(length % splits == 0, f"{field}: must divide the axis, of size {length}")
        return [length // splits] * splits
    require(splits and splits.count(-1) <= 1, f"{field}: needs sizes, at most one of them -1")
    require(splits != [-1], f"{field}: -1 needs other sizes beside it")
    sizes = [length - sum(splits) - 1 if size == -1 else size for size in splits]
    require(min(sizes) >= 0 and sum(sizes) == length, f"{field}: must add up to {length}")
    return sizes


@op("SplitV", _split_calls, ANY, fills=2, shrinks=_split_shrinks)
def split(x: Array, *, numOrSizeSplits: int | list[int], axis: Axis = 0) -> list[Array]:
    (axis,) = normal_axes(axis, x.ndim)
    return np.split(x, np.cumsum(split_sizes(x.shape[axis], numOrSizeSplits))[:-1], axis)


def _broadcast_calls(draw: Draw) -> Call:
    shape = draw.shape()
    pair = [draw.broadcastable(shape), draw.broadcastable(shape) if draw.flag() else shape]
    s0, s1 = (Tensor("int32", (len(s),), np.array(s)) for s in draw.permutation(pair))
    return Call({"s0": s0, "s1": s1})


@op("BroadcastArgs", _broadcast_calls, ("int32",), fills=1)
def broadcast_args(s0: Indices, s1: Indices) -> Array:
    require(s0.ndim == s1.ndim == 1, "inputs: s0 and s1 must have rank 1")
    require_same_dtype(s0=s0, s1=s1)
    return np.array(np.broadcast_shapes(tuple(s0), tuple(s1)), np.int32)
