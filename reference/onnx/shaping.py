"""Ops that read a tensor's shape or rearrange all its elements."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...core import Array, Case
from ..drawing import Call, Draw
from ..drawing.draw import MAX_RANK
from ..op import Kind, op, require, require_covered, require_shape
from ..ops import shaping as core
from ..ops.binary import broadcast_shapes
from ..signature import Axis, Indices, Later
from ..tiling import Tiling
from .common import Flag, counted, draws_later_form, either_end, fixed, listed, some_axes
from .dtypes import EVERY, MOVABLE
from .shrinks import without_unit_axes
from .unary import one_tensor

_MOVED = (*EVERY, *MOVABLE)


def _shape_calls(draw: Draw) -> Call:
    shape = draw.shape(limit=600)
    start, end = (draw.integer(-len(shape) - 1, len(shape) + 1) for _ in range(2))
    attrs = {"start": draw.pick(0, start), "end": draw.pick(None, end)}
    return Call({"data": draw.tensor(shape)}, attrs)


@op("onnx.Shape", _shape_calls, EVERY, fills=2, kind=Kind.MEASURES)
def shape_of(data: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(data.shape[start:end], np.int64)


@op("onnx.Size", one_tensor("data"), EVERY, kind=Kind.MEASURES)
def size_of(data: Array) -> Array:
    return np.array(data.size, np.int64)


def _reshape_calls(draw: Draw) -> Call:
    before = draw.shape()
    after = [1] * draw.integer(0 if math.prod(before) == 1 else 1, draw.pick(3, MAX_RANK))
    for axis, factor in enumerate(before if after else ()):
        after[draw.pick(min(axis, len(after) - 1), draw.integer(0, len(after) - 1))] *= factor
    literal = 0 in after or draw.one_in(4)
    if not literal:
        kept = [size == old and draw.flag() for size, old in zip(after, before, strict=False)]
        after = [0 if axis < len(kept) and kept[axis] else size for axis, size in enumerate(after)]
    if after and all(before) and draw.flag():
        after[draw.integer(0, len(after) - 1)] = -1
    return Call({"data": draw.tensor(before), "shape": fixed(after)}, {"allowzero": int(literal)})


def _reshape_shrinks(case: Case) -> Iterator[Case]:
    """Yield the case with one size inferred, so that the shrinker can slice the data."""
    shape = case.inputs["shape"]
    for axis in range(len(shape)):
        yield case.with_inputs({"shape": np.delete(shape, axis)})
        inferred = np.where(np.arange(len(shape)) == axis, -1, np.minimum(np.abs(shape), 1))
        yield case.with_inputs({"shape": inferred, "data": case.inputs["data"].ravel()[:2]})


@op("onnx.Reshape", _reshape_calls, _MOVED, fills=2, shrinks=_reshape_shrinks, kind=Kind.MOVES)
def reshape(data: Array, shape: Indices, *, allowzero: Flag = 0) -> Array:
    sizes = listed("shape", shape)
    require(min(sizes, default=0) >= -1, "inputs.shape: a size must be −1 or more")
    if not allowzero:
        require(all(sizes[data.ndim :]), "inputs.shape: a 0 has no size to copy")
        sizes = [size or data.shape[axis] for axis, size in enumerate(sizes)]
    return data.reshape(sizes)


def _flatten_calls(draw: Draw) -> Call:
    shape = draw.shape()
    return Call({"input": draw.tensor(shape)}, {"axis": draw.integer(-len(shape), len(shape))})


@op("onnx.Flatten", _flatten_calls, _MOVED, fills=2, kind=Kind.MOVES)
def flatten(input: Array, *, axis: Axis = 1) -> Array:
    require(abs(axis) <= input.ndim, f"attrs.axis: no such axis at rank {input.ndim}")
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


def _squeeze_calls(draw: Draw) -> Call:
    shape = draw.shape(1)
    axes = some_axes(draw, len(shape))
    units = {axis % len(shape) for axis in axes}
    data = draw.tensor([1 if axis in units else size for axis, size in enumerate(shape)])
    return Call({"data": data} if draw.one_in(4) else {"data": data, "axes": fixed(axes)})


@op("onnx.Squeeze", _squeeze_calls, _MOVED, fills=2, shrinks=without_unit_axes(), kind=Kind.MOVES)
def squeeze(data: Array, axes: Indices | None = None) -> Array:
    if axes is None:
        return data.squeeze()
    require_covered(axes.size, "inputs.axes: must not be empty; leave it out to squeeze every axis")
    return data.squeeze(tuple(counted("inputs.axes", listed("axes", axes), data.ndim)))


def _unsqueeze_calls(draw: Draw) -> Call:
    shape = draw.shape(0, MAX_RANK - 1)
    added = draw.integer(1, min(3, MAX_RANK - len(shape)))
    rank = len(shape) + added
    axes = either_end(draw, draw.permutation(range(rank))[:added], rank)
    return Call({"data": draw.tensor(shape), "axes": fixed(axes)})


@op("onnx.Unsqueeze", _unsqueeze_calls, _MOVED, fills=2, kind=Kind.MOVES)
def unsqueeze(data: Array, axes: Indices) -> Array:
    added = listed("axes", axes.reshape(1) if not axes.ndim else axes)
    return np.expand_dims(data, counted("inputs.axes", added, data.ndim + len(added)))


def _transpose_calls(draw: Draw) -> Call:
    shape = draw.shape()
    perm = draw.permutation(range(len(shape))) if shape and not draw.one_in(5) else None
    return Call({"data": draw.tensor(shape)}, {"perm": perm})


def _transpose_tiling(case: Case) -> Tiling:
    data, order = case.inputs["data"], case.attrs["perm"]
    sources = enumerate(order or reversed(range(data.ndim)))
    return Tiling(data.transpose(order).shape, {axis: {"data": own} for axis, own in sources})


def _transpose_shrinks(case: Case) -> Iterator[Case]:
    data, perm = case.inputs["data"], case.attrs["perm"]
    for gone in (axis for axis in perm or () if data.shape[axis] == 1):
        rest = [axis - (axis > gone) for axis in perm if axis != gone]
        yield case.with_inputs({"data": data.squeeze(gone)}).with_attrs({"perm": rest or None})


@op(
    "onnx.Transpose",
    _transpose_calls,
    _MOVED,
    fills=2,
    shrinks=_transpose_shrinks,
    model_sized=12,
    tiling=_transpose_tiling,
    kind=Kind.MOVES,
)
def transpose(data: Array, *, perm: list[int] | None = None) -> Array:
    valid = perm is None or (perm and sorted(perm) == list(range(data.ndim)))
    require(valid, "attrs.perm: must name each axis once")
    return data.transpose(perm)


def _expand_calls(draw: Draw) -> Call:
    own, asked = broadcast_shapes(draw)
    own = draw.broadcastable(own) if own == asked else own
    return Call({"input": draw.tensor(own), "shape": fixed(asked)})


@op("onnx.Expand", _expand_calls, EVERY, fills=2, shrinks=without_unit_axes("shape"))
def expand(input: Array, shape: Indices) -> Array:
    require_shape(sizes := listed("shape", shape), "inputs.shape")
    require_shape(full := np.broadcast_shapes(input.shape, tuple(sizes)), "inputs.shape")
    return np.broadcast_to(input, full)


def _tile_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=1100)
    repeats: list[int] = []
    for _ in shape:
        times = 0 if draw.one_in(24) else draw.pick(1, 1, 2, 2, 3, 5)
        repeats.append(times if math.prod(shape) * math.prod(repeats) * times < 8000 else 1)
    return Call({"input": draw.tensor(shape), "repeats": fixed(repeats)})


@op("onnx.Tile", _tile_calls, EVERY, fills=2, shrinks=without_unit_axes("repeats"))
def tile(input: Array, repeats: Indices) -> Array:
    times = listed("repeats", repeats)
    require(len(times) == input.ndim, "inputs.repeats: needs an entry for each axis")
    require(min(times, default=0) >= 0, "inputs.repeats: must not be negative")
    require_shape([n * size for n, size in zip(times, input.shape, strict=True)], "inputs")
    return np.tile(input, times)


def _concat_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=2100)
    axis = draw.axis(len(shape))
    others = [draw.pick(shape[axis], 1, 2, 3, 0) for _ in range(draw.pick(0, 1, 1, 1, 2, 3, 8))]
    sizes = draw.permutation([shape[axis], *others])
    parts = {str(i): draw.tensor(core.with_size(shape, axis, n)) for i, n in enumerate(sizes)}
    return Call(parts, {"axis": axis})


@op("onnx.Concat", _concat_calls, EVERY, fills=2, kind=Kind.MOVES)
def concat(*tensors: Array, axis: Axis) -> Array:
    require(len({x.dtype for x in tensors}) == 1, "inputs: must all have the same dtype")
    require_shape([sum(x.size for x in tensors)])
    return np.concatenate(tensors, axis)


def _block_calls(draw: Draw, *, to_space: bool) -> Call:
    batch, depth, height, width = draw.sizes(4, limit=600)
    block = draw.pick(2, 2, 2, 3, 4, 1)
    if not to_space:
        image = draw.tensor((batch, depth, height * block, width * block))
        mode = "CRD" if draws_later_form(draw) else "DCR"
        return Call({"input": image}, {"blocksize": block, "mode": mode})
    image = draw.tensor((batch, depth * block**2, height, width))
    return Call({"input": image}, {"blocksize": block, "mode": draw.pick("DCR", "CRD")})


def _require_image(image: Array, block: int) -> None:
    require_covered(image.ndim == 4, "inputs.input: must have rank 4")
    require(block >= 1, "attrs.blocksize: must be positive")


@op("onnx.DepthToSpace", lambda draw: _block_calls(draw, to_space=True), EVERY, fills=2)
def depth_to_space(input: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    _require_image(input, blocksize)
    (n, c, h, w), b = input.shape, blocksize
    require(not c % b**2, "attrs.blocksize: its square must divide the channels")
    if mode == "DCR":
        woven = input.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        woven = input.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return woven.reshape(n, c // b**2, h * b, w * b)


@op("onnx.SpaceToDepth", lambda draw: _block_calls(draw, to_space=False), EVERY, fills=2)
def space_to_depth(
    input: Array, *, blocksize: int, mode: Later[Literal["DCR", "CRD"]] = "DCR"
) -> Array:
    _require_image(input, blocksize)
    (n, c, h, w), b = input.shape, blocksize
    require(not (h % b or w % b), "attrs.blocksize: must divide the height and the width")
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = input.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return blocks.reshape(n, c * b**2, h // b, w // b)
