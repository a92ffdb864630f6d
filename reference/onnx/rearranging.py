"""Ops that pick or place elements by a rule of their own, and compute nothing."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from ...core import Array, Shape
from ..bounds import Bounded
from ..drawing import Call, Draw, Filler, Tensor, below
from ..op import require, require_covered, require_shape
from ..ops.scatter import write_rows
from ..ops.shaping import with_size
from ..signature import Axis, Indices
from .common import (
    OUTPUTS,
    Flag,
    axis_of,
    counted,
    draw_flag,
    fixed,
    listed,
    outside_graphs,
    require_dtype,
    require_like,
    some_axes,
)
from .dtypes import EVERY, FLOATS, draw_index_dtype
from .window_calls import Sizes, per_axis


def _crop_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4, limit=600, empty=False)
    axes = some_axes(draw, len(shape)) if draw.flag() else None
    sizes = [max(shape[axis] + draw.integer(-3, 3), 1) for axis in axes or range(len(shape))]
    inputs = {"input_data": draw.tensor(shape), "shape": fixed(sizes, draw_index_dtype(draw))}
    return Call(inputs, {"axes": axes})


@outside_graphs("onnx.CenterCropPad", _crop_calls, EVERY, fills=2)
def center_crop_pad(input_data: Array, shape: Indices, *, axes: list[int] | None = None) -> Array:
    along = counted("attrs.axes", range(input_data.ndim) if axes is None else axes, input_data.ndim)
    sizes = listed("shape", shape, or_int32=True)
    require(len(sizes) == len(along) > 0, "inputs.shape: needs a size for each axis")
    asked = dict(enumerate(input_data.shape)) | dict(zip(along, sizes, strict=True))
    require_shape(full := list(asked.values()), "inputs.shape")
    result, common = np.zeros(full, input_data.dtype), np.minimum(full, input_data.shape)

    def middle(x: Array) -> Array:
        starts = (x.shape - common) // 2
        return x[tuple(map(slice, starts, starts + common))]

    middle(result)[...] = middle(input_data)
    return result


def _reverse_calls(draw: Draw) -> Call:
    shape, time = draw.shape(2, 5, limit=4200, empty=False), draw_flag(draw)
    lengths = Tensor("int64", (shape[1 - time],), below(shape[time] + 1, draw.pick(1, 1, 0)))
    inputs = {"input": draw.tensor(shape), "sequence_lens": lengths}
    return Call(inputs, {"time_axis": time, "batch_axis": 1 - time})


@outside_graphs("onnx.ReverseSequence", _reverse_calls, EVERY, fills=2)
def reverse_sequence(
    input: Array, sequence_lens: Indices, *, batch_axis: Flag = 1, time_axis: Flag = 0
) -> Array:
    require(input.ndim >= 2 and batch_axis != time_axis, "inputs.input: needs two distinct axes")
    x, lengths = (
        input.swapaxes(0, batch_axis),
        np.array(listed("sequence_lens", sequence_lens), int),
    )
    fits = len(lengths) == len(x) and ((lengths >= 0) & (lengths <= x.shape[1])).all()
    require(fits, "inputs.sequence_lens: needs a length that fits for each sequence")
    steps, ends = np.arange(x.shape[1]), lengths[:, None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return x[np.arange(len(x))[:, None], sources].swapaxes(0, batch_axis)


def _cache_update_calls(draw: Draw) -> Call:
    shape = draw.shape(2, 5, limit=4200, empty=False)
    axis = draw.pick(-2 if shape[2:] else 1, draw.integer(1, len(shape) - 1))
    room, mode = shape[axis], draw.pick("linear", "linear", "circular")
    new = draw.pick(1, draw.integer(1, room))
    inputs = {"past_cache": draw.tensor(shape), "update": draw.tensor(with_size(shape, axis, new))}
    if not draw.one_in(4):
        starts = below(room - new + 1 if mode == "linear" else 3 * room)
        inputs["write_indices"] = Tensor("int64", shape[:1], starts)
    return Call(inputs, {"axis": axis, "mode": mode})


@outside_graphs("onnx.TensorScatter", _cache_update_calls, EVERY, fills=2)
def tensor_scatter(
    past_cache: Array,
    update: Array,
    write_indices: Indices | None = None,
    *,
    axis: Axis = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    require_like(past_cache, update=update)
    require(axis := axis_of(axis, past_cache.ndim), "attrs.axis: must not be the batch's")
    room, new = past_cache.shape[axis], update.shape[axis]
    fits = with_size(update.shape, axis, room) == past_cache.shape and new <= room
    require(fits, "inputs.update: must have the cache's shape, with no more tokens")
    starts = [0] * len(update) if write_indices is None else listed("write_indices", write_indices)
    places = np.add.outer(np.array(starts, int), np.arange(new))
    fits = len(starts) == len(update) and min(starts, default=0) >= 0
    require(
        fits and (mode == "circular" or (places < room).all()), "inputs.write_indices: don't fit"
    )
    result = past_cache.copy()
    written = np.arange(len(update))[:, None], places % max(room, 1)
    np.moveaxis(result, axis, 1)[written] = np.moveaxis(update, axis, 1)
    return result


def _unique_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 3, limit=1100, empty=False)
    axis = draw.axis(len(shape)) if draw.flag() else None
    attrs = {"axis": axis, "sorted": draw_flag(draw), "outputs": draw.pick(1, 2, 3, 4, 4)}
    return Call({"X": draw.tensor(shape)}, attrs)


@outside_graphs("onnx.Unique", _unique_calls, EVERY, differs=OUTPUTS)
def unique(
    X: Array, *, axis: Axis | None = None, sorted: Flag = 1, outputs: Literal[1, 2, 3, 4] = 1
) -> list[Bounded]:
    require_covered(X.size and X.ndim, "inputs.X: must have elements and an axis")
    x, along = (X.ravel(), 0) if axis is None else (X, axis_of(axis, X.ndim))
    # Ranks order any dtype alike, and take 0 and −0 for one value.
    ranks = np.unique(Bounded.exact(x).value, return_inverse=True)[1].reshape(x.shape)
    rows = np.moveaxis(ranks, along, 0).reshape(x.shape[along], -1)
    # As big-endian bytes the rows sort in the same order, and far sooner than along an axis.
    keys = np.ascontiguousarray(rows, ">u4").view(f"S{4 * rows.shape[1]}")
    _, first, inverse, counts = np.unique(keys.ravel(), True, True, True)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    places = first[order], np.argsort(order)[inverse.ravel()], counts[order]
    results = [x.take(places[0], along), *(each.astype(np.int64) for each in places)][:outputs]
    has_nan = bool((X != X).any())
    return [
        replace(Bounded.exact(y).leave_open("whether NaN equals NaN", has_nan), any_shape=has_nan)
        for y in results
    ]


def _unpooled(pooled: Shape, taps: list[int], strides: list[int], pads: list[int]) -> Shape:
    rank = len(taps)
    spans = np.multiply(np.subtract(pooled[2:], 1), strides) + taps - pads[:rank] - pads[rank:]
    return (*pooled[:2], *spans.tolist())


def _unpool_calls(draw: Draw) -> Call:
    pooled = draw.shape(3, 5, limit=300, empty=False)
    taps = [draw.pick(2, 2, 3) for _ in pooled[2:]]
    strides = [draw.pick(size, size, 1) for size in taps]
    pads = [draw.pick(0, 0, size // 3) for size in taps] * 2
    shape, inputs = _unpooled(pooled, taps, strides, pads), {"X": draw.tensor(pooled)}
    if draw.one_in(3):
        inputs["output_shape"] = fixed(shape := (*shape[:-1], shape[-1] + draw.pick(0, 1)))

    def places(filler: Filler, dtype: str, sizes: Shape) -> Array:
        return filler.rng.permutation(math.prod(shape))[: math.prod(sizes)]

    inputs["I"] = Tensor("int64", pooled, places)
    return Call(inputs, {"kernel_shape": taps, "strides": strides, "pads": pads})


@outside_graphs("onnx.MaxUnpool", _unpool_calls, FLOATS, fills=2)
def max_unpool(
    X: Array,
    I: Indices,  # noqa: E741 - the specification's name
    output_shape: Indices | None = None,
    *,
    kernel_shape: list[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    require_dtype("I", I, "int64")
    rank, attrs = X.ndim - 2, {"kernel_shape": kernel_shape, "strides": strides, "pads": pads}
    require(rank >= 1 and X.size and I.shape == X.shape, "inputs: need one shape, with elements")
    steps = (per_axis(attrs, name, rank, 1) for name in ("kernel_shape", "strides"))
    shape = least = _unpooled(
        X.shape, next(steps), next(steps), per_axis(attrs, "pads", 2 * rank, 0)
    )
    if output_shape is not None:
        shape = tuple(listed("output_shape", output_shape))
        fits = len(shape) == X.ndim and shape[:2] == least[:2] and np.less_equal(least, shape).all()
        require_covered(fits, "inputs.output_shape: must hold what the windows cover")
    require_shape(shape)
    require(((I >= 0) & (math.prod(shape) > I)).all(), "inputs.I: out of range")
    written = write_rows(np.zeros(math.prod(shape), X.dtype), X.ravel(), I.ravel())
    return written.moved(lambda y: y.reshape(shape))
