"""Reductions and scans along axes, and the Softmax family."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, dtype_of
from ..bounds import Arithmetic, Bounded, choose, function, integer_result, root
from ..drawing import Call, Draw, Values
from ..op import Kind, op
from ..ops import reduction as core
from ..ops.matmul import contraction
from ..ops.normalization import either
from ..ops.unary import POSITIVE
from ..signature import Axis, Indices
from ..tiling import by_rows
from .binary import truncated_quotient
from .common import (
    Flag,
    axis_of,
    counted,
    draw_flag,
    either_end,
    fixed,
    listed,
    not_scalar,
    outside_graphs,
    require_dtype,
    single,
    stepwise,
)
from .dtypes import EVERY, FLOATS, WIDE, draw_index_dtype, without
from .shrinks import without_unit_axes

Reducer = Callable[[Arithmetic, Array, tuple[int, ...], bool], Bounded]

_FLOATS_ONLY = "Floats only: the specification doesn't say how to round an integer result."


def _reduced_axes(data: Array, axes: Array | None, noop: int) -> tuple[int, ...]:
    named = [] if axes is None else listed("axes", axes)
    return tuple(counted("inputs.axes", named, data.ndim) if named or noop else range(data.ndim))


def _reduction_traits(case: Case) -> Iterator[str]:
    data = case.inputs["data"]
    axes = _reduced_axes(data, case.inputs.get("axes"), case.attrs["noop_with_empty_axes"])
    if sorted(axes) != list(range(data.ndim - len(axes), data.ndim)):
        yield "outer-axis"


def _reduction(
    name: str, dtypes: tuple[str, ...], values: Values | None = None, **details: Any
) -> Callable[[Reducer], Reducer]:
    def strategy(draw: Draw) -> Call:
        shape, axes = core.shape_and_axes(draw)
        inputs = {"data": draw.tensor(shape, values)}
        if axes is not None:
            named = [axes] if isinstance(axes, int) else axes
            inputs["axes"] = fixed(either_end(draw, named, len(shape)))
        noop = draw.one_in(8 if axes else 3)
        return Call(inputs, {"keepdims": draw_flag(draw), "noop_with_empty_axes": int(noop)})

    def declare(reducer: Reducer) -> Reducer:
        @op(
            f"onnx.Reduce{name}",
            strategy,
            dtypes,
            traits=_reduction_traits,
            shrinks=without_unit_axes(),
            model_sized=10 if name in ("Sum", "Mean", "Max") else 4,
            **details,
        )
        def reference(
            fp: Arithmetic,
            data: Array,
            axes: Indices | None = None,
            *,
            keepdims: Flag = 1,
            noop_with_empty_axes: Flag = 0,
        ) -> Bounded:
            reduced = _reduced_axes(data, axes, noop_with_empty_axes)
            return reducer(fp, data, reduced, bool(keepdims))

        return reducer

    return declare


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@_reduction("Sum", WIDE, bound="a sum of n terms", summed=True, kind=Kind.POLYNOMIAL)
def _sum(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    total = contraction(fp, lambda x: x.sum(axes, keepdims=keep), x, terms=_count(x, axes))
    if x.dtype != np.int64:
        return total
    # float64 can't tell a sum just past int64's range from one just inside it.
    reach = np.abs(x.astype(np.float64)).sum(axes, keepdims=keep)
    return total.leave_open("integer overflow", reach >= 2.0**63)


@_reduction("SumSquare", WIDE, bound="a sum of n products", summed=True)
def sum_of_squares(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    terms = _count(x, axes)
    return contraction(fp, lambda a, b: (a * b).sum(axes, keepdims=keep), x, x, terms=terms)


@_reduction("L1", WIDE, bound="a sum of n terms", summed=True)
def l1_norm(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    if dtype_of(x).is_float:
        return fp.sum(np.abs(x), axes, keep)
    return integer_result(lambda x: np.abs(x).sum(axes, keepdims=keep), x)


@_reduction("L2", FLOATS, bound="inherited from √Σx²", differs=_FLOATS_ONLY)
def l2_norm(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    return root(fp, "sqrt", sum_of_squares(fp, x, axes, keep))


@_reduction(
    "Mean",
    WIDE,
    bound="a sum of n quotients; for integers, either neighbour",
    summed=True,
    kind=Kind.AVERAGES,
)
def _mean(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    count = _count(x, axes)
    if dtype_of(x).is_float:
        result = core.averaged(fp, x, axes, keep)
    else:
        total, divisor = _sum(fp, x, axes, keep), np.array(max(count, 1), x.dtype)
        result = replace(total, value=np.asarray(truncated_quotient(total.value, divisor)))
        other = result.value + np.sign(np.fmod(total.value, divisor))
        result = result.accepting(lambda got: got[0] == other)
    return result.leave_open("the mean of no elements", not count, may_raise=True)


@_reduction("Prod", WIDE, core.near_one, bound="a product of n terms")
def _product(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    return core.multiplied(fp, lambda x: x.prod(axes, keepdims=keep), x, _count(x, axes))


def _extreme(pick: Callable[..., Any]) -> Reducer:
    """Return a maximum or a minimum. ONNX defines that of no elements, so none is left open."""
    return lambda fp, x, axes, keep: replace(core.extreme(pick, x, axes, keep), open=())


_ORDERED = without(EVERY, "int16", "uint16")
_reduction("Max", _ORDERED, kind=Kind.EXACT)(_extreme(np.max))
_reduction("Min", _ORDERED, kind=Kind.EXACT)(_extreme(np.min))


@_reduction("LogSum", FLOATS, POSITIVE, bound="inherited from log Σx", differs=_FLOATS_ONLY)
def _log_sum(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    total = fp.sum(x, axes, keep)
    sign_in_doubt = (total.error > 0) & (np.abs(total.value) <= total.error)
    return function(fp, "log", total).unjudged(sign_in_doubt)


def _shifted_log_sum(fp: Arithmetic, x: Array, axes: Any) -> tuple[Bounded, Bounded, Array]:
    """x − max x, the log of the sum of its exponentials, and max x."""
    shifted, exponential = core.shifted_exponentials(fp, x, axes)
    logarithm = function(fp, "log", fp.sum(exponential, axes, keepdims=True))
    return shifted, logarithm, x.max(axes, keepdims=True, initial=-np.inf)


@_reduction(
    "LogSumExp",
    FLOATS,
    bound="inherited from max + log Σ exp(x − max), or from log Σ exp x where that is in range",
    differs=_FLOATS_ONLY,
)
def _log_sum_exp(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    _, logarithm, top = _shifted_log_sum(fp, x, axes)
    plain = function(fp, "log", fp.sum(function(fp, "exp", x), axes, keepdims=True))
    in_range = np.isfinite(plain.error) & (top > math.log(fp.tiny) / 2)
    result = either(
        fp.add(top, logarithm), replace(plain, error=np.where(in_range, plain.error, 0))
    )
    result = choose(np.isinf(top), fp.of(top), result)
    # ONNX's function body takes exp x itself, in float64.
    result = result.leave_open("exp beyond float64's range", np.isfinite(top) & (np.abs(top) > 700))
    return result if keep else result.moved(lambda y: y.squeeze(axes))


def _scan_calls(draw: Draw, values: Values | None = None) -> Call:
    shape, axis = core.shape_and_axis(draw, limit=6000)
    inputs = {"x": draw.tensor(shape, values), "axis": fixed(axis, draw_index_dtype(draw))}
    return Call(inputs, {"exclusive": draw_flag(draw), "reverse": draw_flag(draw)})


@op(
    "onnx.CumSum",
    _scan_calls,
    WIDE,
    nonstandard=not_scalar("axis"),
    bound="a sum of k terms at place k",
    summed=True,
    shrinks=without_unit_axes(),
    model_sized=4,
    kind=Kind.POLYNOMIAL,
)
def cumsum(
    fp: Arithmetic, x: Array, axis: Indices, *, exclusive: Flag = 0, reverse: Flag = 0
) -> Bounded:
    along = _scanned_axis(x, axis)
    return core.cumsum(fp, x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse))


@outside_graphs(
    "onnx.CumProd",
    partial(_scan_calls, values=core.near_one),
    WIDE,
    nonstandard=not_scalar("axis"),
    bound="a product of n terms",
    shrinks=without_unit_axes(),
)
def cumprod(
    fp: Arithmetic, x: Array, axis: Indices, *, exclusive: Flag = 0, reverse: Flag = 0
) -> Bounded:
    along = _scanned_axis(x, axis)
    return core.cumprod(
        stepwise(fp), x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse)
    )


def _scanned_axis(x: Array, axis: Array) -> int:
    require_dtype("axis", axis, "int64", "int32")
    return counted("inputs.axis", [int(single("axis", axis))], x.ndim)[0]


def _softmax_calls(draw: Draw) -> Call:
    shape, axis = core.shape_and_axis(draw, limit=6000)
    return Call({"input": draw.tensor(shape)}, {"axis": -1 if draw.one_in(4) else axis})


def outer_axis(case: Case) -> Iterator[str]:
    rank = next(iter(case.inputs.values())).ndim
    if case.attrs["axis"] % rank != rank - 1:
        yield "outer-axis"


_softmax = partial(op, strategy=_softmax_calls, dtypes=FLOATS, traits=outer_axis, tiling=by_rows)


@_softmax(
    "onnx.Softmax",
    bound="inherited from exp(x − max) / Σ exp(x − max)",
    model_sized=12,
    kind=Kind.SATURATES,
)
def softmax(fp: Arithmetic, input: Array, *, axis: Axis = -1) -> Bounded:
    return core.softmax_along(fp, input, axis_of(axis, input.ndim))


@_softmax("onnx.LogSoftmax", bound="inherited from x − max − log Σ exp(x − max)", model_sized=8)
def log_softmax(fp: Arithmetic, input: Array, *, axis: Axis = -1) -> Bounded:
    shifted, logarithm, top = _shifted_log_sum(fp, input, axis_of(axis, input.ndim))
    return fp.sub(shifted, logarithm).leave_open("softmax with an infinite maximum", np.isinf(top))


@_softmax("onnx.Hardmax", kind=Kind.JUMPS | Kind.SATURATES)
def hardmax(input: Array, *, axis: Axis = -1) -> Bounded:
    axis = axis_of(axis, input.ndim)
    marks = np.zeros_like(input)
    if input.size:
        np.put_along_axis(marks, input.argmax(axis, keepdims=True), 1, axis)
    unordered = np.isnan(input).any(axis, keepdims=True)
    return Bounded.exact(marks).leave_open("the order of NaN", unordered)
