"""Ops that cut a tensor, pad it or blank a part of it."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...core import DTYPES, Array, Case
from ..bounds import Bounded
from ..drawing import Call, Draw, Tensor, Theme
from ..op import Kind, op, require, require_covered, require_shape
from ..ops.reduction import shape_and_axis
from ..ops.shaping import with_size
from ..signature import Axis, Indices
from .common import (
    Flag,
    axis_of,
    counted,
    draw_flag,
    fixed,
    listed,
    not_scalar,
    require_dtype,
    require_like,
    single,
    some_axes,
)
from .dtypes import EVERY, draw_index_dtype, without
from .shrinks import without_unit_axes


def _draw_cut(draw: Draw, size: int, step: int, dtype: str) -> tuple[int, int]:
    """A start and an end, each from the front, from the back or far outside."""
    first = draw.integer(0, max(size - 1, 0))
    last = draw.integer(first, max(size - 1, 0))
    start, end = (first, last + 1) if step > 0 else (last, first - 1)
    if draw.one_in(12):
        start, end = end, start  # nothing
    near, far = (int(DTYPES[dtype].lowest), int(DTYPES[dtype].largest))[:: 1 if step > 0 else -1]
    beyond = size + 2 if step > 0 else -size - 2
    end = end if end >= 0 else far
    from_back = end - size if 0 <= end < size else beyond
    return draw.pick(start, start, start, start - size, near), draw.pick(end, end, from_back, far)


def _slice_calls(draw: Draw) -> Call:
    shape, dtype = draw.shape(1), draw_index_dtype(draw)
    named, stepped = not draw.one_in(4), draw.flag()
    axes = some_axes(draw, len(shape)) if named else list(range(len(shape)))
    steps = [draw.pick(1, 1, 2, 3, -1, -1, -2, 7) if stepped else 1 for _ in axes]
    cuts = [_draw_cut(draw, shape[a], s, dtype) for a, s in zip(axes, steps, strict=True)]
    starts, ends = zip(*cuts, strict=True)
    lists = {"starts": starts, "ends": ends, "axes": named and axes, "steps": stepped and steps}
    given = {name: fixed(values, dtype) for name, values in lists.items() if values}
    return Call({"data": draw.tensor(shape), **given})


def _clamped(size: int, start: int, end: int, step: int) -> Array:
    """The indices of one axis. Backwards, the specification clamps a start unlike NumPy."""
    start, end = (place + size if place < 0 else place for place in (start, end))
    if step > 0:
        return np.array(range(min(max(start, 0), size), min(max(end, 0), size), step), np.intp)
    return np.array(range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step), np.intp)


def _slice_traits(case: Case) -> Iterator[str]:
    if any((np.abs(case.inputs[name].astype(float)) > 2**30).any() for name in ("starts", "ends")):
        yield "extreme-bound"


@op(
    "onnx.Slice",
    _slice_calls,
    EVERY,
    fills=2,
    traits=_slice_traits,
    shrinks=without_unit_axes("starts", "ends", "steps"),
    kind=Kind.MOVES,
)
def slice_of(
    data: Array,
    starts: Indices,
    ends: Indices,
    axes: Indices | None = None,
    steps: Indices | None = None,
) -> Array:
    require_like(starts, ends=ends, axes=axes, steps=steps)
    firsts, lasts = listed("starts", starts, or_int32=True), listed("ends", ends, or_int32=True)
    named = range(data.ndim) if axes is None else listed("axes", axes, or_int32=True)
    strides = [1] * len(firsts) if steps is None else listed("steps", steps, or_int32=True)
    # Without axes, exporters also give fewer entries, which runtimes take for the first axes.
    named = named[: len(firsts)] if axes is None else named
    lengths = {len(firsts), len(lasts), len(named), len(strides)}
    require(
        len(lengths) == 1 and firsts, "inputs: starts, ends, axes and steps must be equally long"
    )
    require(all(strides), "inputs.steps: must not be zero")
    for axis, *cut in zip(
        counted("inputs.axes", named, data.ndim), firsts, lasts, strides, strict=True
    ):
        data = data.take(_clamped(data.shape[axis], *cut), axis)
    return data


def _split_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=6000)
    length, parts = shape[axis], draw.pick(1, 2, 2, 3, 3, 4, 7)
    if draw.flag():
        cuts = sorted(draw.integer(0, length) for _ in range(parts - 1))
        inputs = {"input": draw.tensor(shape), "split": fixed(np.diff([0, *cuts, length]))}
        return Call(inputs, {"axis": axis})
    chunk = max(-(-length // parts), 1)
    shorter = draw.integer(0, min(chunk, parts) - 1)
    whole = draw.tensor(with_size(shape, axis, chunk * parts - shorter))
    return Call({"input": whole}, {"axis": axis, "num_outputs": parts})


@op("onnx.Split", _split_calls, EVERY, fills=2)
def split(
    input: Array, split: Indices | None = None, *, axis: Axis = 0, num_outputs: int | None = None
) -> list[Array]:
    length = input.shape[axis_of(axis, input.ndim)]
    require((split is None) != (num_outputs is None), "inputs.split: give it or num_outputs")
    if split is not None:
        sizes = listed("split", split)
        valid = sizes and min(sizes) >= 0 and sum(sizes) == length
        require(valid, f"inputs.split: must be sizes that add up to {length}")
        return np.split(input, np.cumsum(sizes)[:-1], axis)
    parts = num_outputs or 0
    require(0 < parts <= max(length, 64), "attrs.num_outputs: must be from 1 to the axis's size")
    chunk = -(-length // parts)
    fits = not length or chunk * (parts - 1) < length
    require(fits, "attrs.num_outputs: leaves nothing for the last output")
    return np.split(input, chunk * np.arange(1, parts), axis)


def _pad_calls(draw: Draw) -> Call:
    mode = draw.pick("constant", "constant", "reflect", "edge", "wrap")
    shape = draw.shape(1, limit=1100, empty=mode == "constant")
    named, crops = draw.one_in(3), mode in ("constant", "edge") and draw.one_in(3)
    axes = some_axes(draw, len(shape)) if named else list(range(len(shape)))
    pairs, padded = [], draw.permutation(axes)[:3]
    for axis in axes:
        most = shape[axis] - 1 if mode == "reflect" else 5
        pair = [min(draw.pick(0, 1, 1, 2, 5), most if axis in padded else 0) for _ in range(2)]
        if crops and draw.flag():
            pair[draw.integer(0, 1)] = -draw.integer(0, max(shape[axis] - 1, 0))
        pairs.append(pair)
    inputs = {"data": draw.tensor(shape), "pads": fixed(np.transpose(pairs).ravel())}
    if mode == "constant" and draw.flag():
        inputs["constant_value"] = draw.tensor(())
    if named:
        inputs["axes"] = fixed(axes, draw_index_dtype(draw))
    return Call(inputs, {"mode": mode})


def _cropped(x: Array, cut: Array) -> Array:
    return x[tuple(slice(a, max(size - b, 0)) for (a, b), size in zip(cut, x.shape, strict=True))]


@op(
    "onnx.Pad",
    _pad_calls,
    EVERY,
    fills=2,
    shrinks=without_unit_axes("pads"),
    nonstandard=not_scalar("constant_value"),
    graph_traits=lambda case: ["pads<0"] if (case.inputs["pads"] < 0).any() else [],
)
def pad(
    data: Array,
    pads: Indices,
    constant_value: Array | None = None,
    axes: Indices | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Bounded:
    require_like(data, constant_value=constant_value)
    require(data.ndim, "inputs.data: must not be a scalar")
    named = range(data.ndim) if axes is None else listed("axes", axes, or_int32=True)
    require(len(listed("pads", pads)) == 2 * len(named), "inputs.pads: needs two for each axis")
    pairs = np.zeros((data.ndim, 2), np.int64)
    pairs[counted("inputs.axes", named, data.ndim)] = pads.reshape(2, -1).T
    added, cut = np.maximum(pairs, 0), np.maximum(-pairs, 0)
    require_shape((pairs.sum(1) + data.shape).tolist(), "inputs.pads")
    require_shape((added.sum(1) + data.shape).tolist(), "inputs.pads")
    if mode == "constant":
        value = 0 if constant_value is None else single("constant_value", constant_value)
        return Bounded.exact(_cropped(np.pad(data, added, constant_values=value), cut))
    kept = _cropped(data, cut)
    require(kept.size, f"inputs.data: must keep an element in mode {mode}")
    result = Bounded.exact(np.pad(kept, added, mode))
    both = mode != "edge" and (added.any(1) & cut.any(1)).any()
    twice = mode == "reflect" and (added.max(1) >= kept.shape).any()
    result = result.leave_open("the order of removing and padding", both, may_raise=True)
    return result.leave_open("a reflection longer than the axis", twice, may_raise=True)


def _trilu_calls(draw: Draw) -> Call:
    shape = draw.shape(2)
    inputs = {"input": draw.tensor(shape)}
    if not draw.one_in(4):
        reach = max(shape[-2:]) + 1
        far = draw.pick(2**31, -(2**40)) if draw.theme is Theme.LONG else 0
        inputs["k"] = fixed(draw.pick(far, 1, -1, draw.integer(-reach, reach)))
    return Call(inputs, {"upper": draw_flag(draw)})


@op("onnx.Trilu", _trilu_calls, EVERY, fills=2, nonstandard=not_scalar("k"))
def trilu(input: Array, k: Indices | None = None, *, upper: Flag = 1) -> Array:
    require_covered(input.ndim >= 2, "inputs.input: must have rank 2 or more")
    shift = np.array(0, np.int64) if k is None else single("k", k)
    require_dtype("k", shift, "int64")
    diagonal = np.arange(input.shape[-1]) - np.arange(input.shape[-2])[:, None]
    return np.where(diagonal >= shift if upper else diagonal <= shift, input, input.dtype.type(0))


def _compress_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=2100)
    flat = draw.one_in(3)
    length = int(np.prod(shape)) if flat else shape[axis]
    condition = Tensor("bool", (draw.pick(length, length, draw.integer(0, length)),))
    return Call(
        {"input": draw.tensor(shape), "condition": condition}, {"axis": None if flat else axis}
    )


@op("onnx.Compress", _compress_calls, EVERY, graph_dtypes=without(EVERY, "bfloat16"))
def compress(input: Array, condition: Indices, *, axis: Axis | None = None) -> Array:
    require_dtype("condition", condition, "bool")
    require(input.ndim and condition.ndim == 1, "inputs: needs a tensor and a vector")
    length = input.size if axis is None else input.shape[axis_of(axis, input.ndim)]
    require(len(condition) <= length, "inputs.condition: is longer than the axis")
    return np.compress(condition, input, axis)
