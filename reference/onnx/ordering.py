"""Ops that find elements. ONNX says which of several equal ones comes first, so ties are exact."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import Array, dtype_of
from ..bounds import Bounded
from ..drawing import Call, Draw
from ..op import Kind, may_be_flushed, op, require, require_shape
from ..ops.ordering import leading_elements
from ..ops.reduction import shape_and_axis
from ..ops.shaping import with_size
from ..signature import Axis, Indices
from .common import Flag, axis_of, draw_flag, fixed, listed
from .dtypes import EVERY, NUMBERS, without
from .reduction import outer_axis
from .unary import one_tensor


def _arg_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw)
    attrs = {"axis": axis, "keepdims": draw_flag(draw), "select_last_index": draw_flag(draw)}
    return Call({"data": draw.tensor(with_size(shape, axis, shape[axis] or 2))}, attrs)


def _position(name: str, pick: Callable[..., Any]) -> None:
    @op(f"onnx.{name}", _arg_calls, NUMBERS, traits=outer_axis, model_sized=4, kind=Kind.SATURATES)
    def reference(
        data: Array, *, axis: Axis = 0, keepdims: Flag = 1, select_last_index: Flag = 0
    ) -> Bounded:
        size, keep = data.shape[axis_of(axis, data.ndim)], bool(keepdims)
        require(size, "inputs.data: the axis must not be empty")
        first = pick(np.flip(data, axis) if select_last_index else data, axis, keepdims=keep)
        result = Bounded.exact(
            np.asarray(size - 1 - first if select_last_index else first, "int64")
        )
        return result.leave_open("the order of NaN", (data != data).any(axis, keepdims=keep))


_position("ArgMax", np.argmax)
_position("ArgMin", np.argmin)


def _top_k_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=6000)
    shape = with_size(shape, axis, size := shape[axis] or 2)
    k = min(draw.pick(1, 1, 2, 3, size, draw.integer(1, size)), size)
    attrs = {"axis": axis, "largest": draw_flag(draw), "sorted": draw.pick(1, 1, 0)}
    return Call({"X": draw.tensor(shape), "K": fixed([k])}, attrs)


@op(
    "onnx.TopK",
    _top_k_calls,
    without(NUMBERS, "bfloat16"),
    bound="exact, the lower index first; unsorted, in any order",
    traits=outer_axis,
    kind=Kind.SATURATES,
)
def top_k(
    X: Array, K: Indices, *, axis: Axis = -1, largest: Flag = 1, sorted: Flag = 1
) -> list[Bounded]:
    size = X.shape[axis_of(axis, X.ndim)]
    require(len(listed("K", K)) == 1 and 0 < K[0] <= size, f"inputs.K: must be one of 1 to {size}")
    rows = np.moveaxis(X, axis, -1)
    values, indices = leading_elements(rows, int(K[0]), bool(sorted), bool(largest))
    indices = replace(indices, value=indices.value.astype(np.int64), dtype="int64")

    def in_another_order(got: Sequence[Array]) -> Array:
        have, places = (np.moveaxis(output, axis, -1) for output in got)
        named = np.take_along_axis(rows, places.clip(0, size - 1), -1) == have
        right = (named & (np.sort(places) == np.sort(indices.value))).all(-1, keepdims=True)
        return np.moveaxis(np.asarray(right), -1, axis)

    accepts = None if sorted else in_another_order
    outputs = (replace(output, accepts=accepts) for output in (values, indices))
    return [output.moved(lambda y: np.moveaxis(y, -1, axis)) for output in outputs]


@op("onnx.NonZero", one_tensor("X"), EVERY)
def non_zero(X: Array) -> Bounded:
    require_shape((X.ndim, int(np.count_nonzero(X))))
    result = Bounded.exact(np.argwhere(X).T.astype(np.int64))
    if not dtype_of(X).is_float:
        return result
    return replace(result, any_shape=bool(may_be_flushed(X).any()))  # it may be read as zero
