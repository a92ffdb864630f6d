"""Lowering the ONNX ops that move or select elements."""

import math
from typing import Any

import numpy as np

from ...reference.machine import Tensor
from .lowering import Attrs, CoreOps, lowers, only_if


@lowers("Identity Dropout")
def _identity(ops: CoreOps, attrs: Attrs, x: Tensor, *settings: Tensor | None) -> list[Tensor]:
    """Pass the input on. Older exporters also list Dropout's mask, which is all true."""
    return [x, np.ones(x.shape, bool)] if attrs.get("outputs") == 2 else [x]


@lowers("Reshape")
def _reshape(ops: CoreOps, attrs: Attrs, x: Tensor, shape: Tensor) -> Tensor:
    sizes = ops.vector(shape)
    if not attrs["allowzero"]:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return ops.view(x, *sizes)


@lowers("Flatten")
def _flatten(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops.view(x, math.prod(x.shape[: attrs["axis"]]), math.prod(x.shape[attrs["axis"] :]))


@lowers("Squeeze")
def _squeeze(ops: CoreOps, attrs: Attrs, x: Tensor, axes: Tensor | None) -> Tensor:
    named = None if axes is None else tuple(ops.vector(axes))
    return ops.view(x, *np.broadcast_to(0, x.shape).squeeze(named).shape)


@lowers("Unsqueeze")
def _unsqueeze(ops: CoreOps, attrs: Attrs, x: Tensor, axes: Tensor) -> Tensor:
    return ops.view(x, *np.expand_dims(np.broadcast_to(0, x.shape), ops.vector(axes)).shape)


@lowers("Transpose")
def _transpose(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops.transpose(x, attrs["perm"] or range(len(x.shape))[::-1])


@lowers("Concat")
def _concat(ops: CoreOps, attrs: Attrs, *inputs: Tensor) -> Tensor:
    only_if(len({x.dtype for x in inputs}) == 1)
    return ops.concat(inputs, attrs["axis"] % len(inputs[0].shape))


@lowers("Split")
def _split(ops: CoreOps, attrs: Attrs, x: Tensor, split: Tensor | None) -> list[Tensor]:
    axis = attrs["axis"] % len(x.shape)
    if split is None:
        chunk = -(-x.shape[axis] // attrs["num_outputs"])
        sizes = [chunk] * (attrs["num_outputs"] - 1)
        sizes.append(x.shape[axis] - sum(sizes))
    else:
        sizes = ops.vector(split)
    return ops.all("SplitV", x, numOrSizeSplits=sizes, axis=axis)


@lowers("Slice")
def _slice(ops: CoreOps, attrs: Attrs, x: Tensor, *lists: Tensor | None) -> Tensor:
    starts, ends, axes, steps = ([] if part is None else ops.vector(part) for part in lists)
    taken = [range(size) for size in x.shape]
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = axes[index] if axes else index
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        taken[axis] = taken[axis][max(start, -x.shape[axis]) : end : steps[index] if steps else 1]
    sizes = [len(places) for places in taken]
    if not all(sizes):
        return np.zeros(sizes, x.dtype)
    begin = [places[0] for places in taken]
    strides = [places.step if len(places) > 1 else 1 for places in taken]
    if set(strides) == {1}:
        return ops("Slice", x, begin=begin, size=sizes)
    end = [
        places[-1] + (1 if step > 0 else -1) for places, step in zip(taken, strides, strict=True)
    ]
    to_the_front = sum(1 << axis for axis, place in enumerate(end) if place < 0)
    return ops("StridedSlice", x, begin=begin, end=end, strides=strides, endMask=to_the_front)


@lowers("Expand")
def _expand(ops: CoreOps, attrs: Attrs, x: Tensor, shape: Tensor) -> Tensor:
    return ops.broadcast(x, np.broadcast_shapes(x.shape, tuple(ops.vector(shape))))


@lowers("Tile")
def _tile(ops: CoreOps, attrs: Attrs, x: Tensor, repeats: Tensor) -> Tensor:
    return ops("Tile", x, reps=ops.vector(repeats))


@lowers("Where")
def _where(ops: CoreOps, attrs: Attrs, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    only_if(x.dtype == y.dtype)
    return ops.where(condition, x, y)


@lowers("Trilu")
def _trilu(ops: CoreOps, attrs: Attrs, x: Tensor, k: Tensor | None) -> Tensor:
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    diagonal = 0 if k is None else ops.scalar(k)
    kept = columns - rows >= diagonal if attrs["upper"] else columns - rows <= diagonal
    return ops("Select", ops.broadcast(kept, x.shape), x, ops("ZerosLike", x))


@lowers("Pad")
def _pad(
    ops: CoreOps, attrs: Attrs, x: Tensor, pads: Tensor, value: Tensor | None, axes: Tensor | None
) -> Tensor:
    pairs = np.zeros((len(x.shape), 2), np.int64)
    pairs[slice(None) if axes is None else ops.vector(axes)] = np.reshape(
        ops.vector(pads), (2, -1)
    ).T
    added, cut = np.maximum(pairs, 0), np.maximum(-pairs, 0)
    if cut.any():
        only_if((sizes := x.shape - cut.sum(1)).min() >= 0)
        x = ops("Slice", x, begin=cut[:, 0], size=sizes)
    if attrs["mode"] == "constant":
        fill = 0 if value is None else ops.scalar(value)
        only_if(value is None or value.dtype == x.dtype)
        return ops("PadV2", x, paddings=added, constantValue=fill)
    if attrs["mode"] == "reflect" and (added.max(1) < x.shape).all():
        return ops("MirrorPad", x, paddings=added, mode="reflect")
    for axis in np.flatnonzero(added.any(1)).tolist():
        places = np.pad(np.arange(x.shape[axis], dtype=np.int32), added[axis], attrs["mode"])
        x = ops("GatherV2", x, places, axis=axis)
    return x


def _from_the_front(ops: CoreOps, indices: Tensor, sizes: Any) -> Tensor:
    """Return indices counted from the front, since core ops leave a negative one open."""
    limits = np.maximum(sizes, 1).astype(np.int32)
    if ops.knows(indices):
        return np.asarray(ops.machine.read(indices) % limits)
    return ops("Mod", indices, np.asarray(limits))


@lowers("Gather")
def _gather(ops: CoreOps, attrs: Attrs, x: Tensor, indices: Tensor) -> Tensor:
    axis = attrs["axis"] % len(x.shape)
    return ops("GatherV2", x, _from_the_front(ops, indices, x.shape[axis]), axis=axis)


@lowers("GatherElements")
def _gather_elements(ops: CoreOps, attrs: Attrs, x: Tensor, indices: Tensor) -> Tensor:
    axis, last = attrs["axis"] % len(x.shape), len(x.shape) - 1
    sizes = (*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :])
    if sizes != x.shape:
        x = ops("Slice", x, begin=[0] * len(sizes), size=sizes)
    places = ops.move_axis(_from_the_front(ops, indices, x.shape[axis]), axis, -1)
    found = ops("GatherV2", ops.move_axis(x, axis, -1), places, axis=last, batchDims=last)
    return ops.move_axis(found, -1, axis)


@lowers("GatherND")
def _gather_nd(ops: CoreOps, attrs: Attrs, x: Tensor, indices: Tensor) -> Tensor:
    only_if(not attrs["batch_dims"])
    return ops("GatherNd", x, _from_the_front(ops, indices, x.shape[: indices.shape[-1]]))


@lowers("DepthToSpace")
def _depth_to_space(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    (batch, depth, height, width), side = x.shape, attrs["blocksize"]
    channels = depth // side**2
    if attrs["mode"] == "DCR":
        parts, order = (side, side, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (channels, side, side), (0, 1, 4, 2, 5, 3)
    blocks = ops.transpose(ops.view(x, batch, *parts, height, width), order)
    return ops.view(blocks, batch, channels, height * side, width * side)


@lowers("SpaceToDepth")
def _space_to_depth(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    (batch, channels, height, width), side = x.shape, attrs["blocksize"]
    rows, columns = height // side, width // side
    blocks = ops.view(x, batch, channels, rows, side, columns, side)
    order = (0, 1, 3, 5, 2, 4) if attrs.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return ops.view(ops.transpose(blocks, order), batch, channels * side**2, rows, columns)
