"""Reductions and scans along axes, and Softmax."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, choose, function, integer_result
from ..bounds.reducing import reduced
from ..drawing import Call, Draw, Filler, Palette, Theme, Values
from ..op import ANY, BOOL, NUMERIC, Kind, op, require
from ..signature import Axes, Axis


def normal_axes(axes: int | list[int] | None, rank: int, field: str = "axis") -> tuple[int, ...]:
    """Return `axes` counted from the front; None means all of them."""
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    require(all(-rank <= a < rank for a in listed), f"attrs.{field}: no such axis at rank {rank}")
    counted = tuple(axis % rank for axis in listed)
    require(len(set(counted)) == len(counted), f"attrs.{field}: names an axis twice")
    return counted


def shape_and_axis(draw: Draw, *, limit: int = 70_000, empty: bool = True) -> tuple[Shape, int]:
    """A shape and one axis, which is the long one if there is one."""
    shape = draw.shape(1, limit=limit if draw.theme is Theme.LONG else 6000, empty=empty)
    if draw.theme is Theme.MODEL and draw.flag():
        return shape, len(shape) - 1
    if draw.theme in (Theme.LONG, Theme.WIDTHS) and not draw.one_in(4):
        return shape, shape.index(max(shape))
    return shape, draw.axis(len(shape))


def shape_and_axes(draw: Draw) -> tuple[Shape, int | list[int] | None]:
    if draw.theme is Theme.LOW_RANK and draw.flag():
        return (), draw.pick(None, [])
    shape, axis = shape_and_axis(draw)
    rank = len(shape)
    others = [other for other in range(rank) if other != axis % rank]
    match draw.pick("one", "one", "listed", "several", "several", "several", "all", "none"):
        case "one":
            return shape, axis
        case "listed":
            return shape, [axis]
        case "several":
            more = [other for other in others if draw.flag()]
            return shape, draw.permutation([axis, *more]) if draw.flag() else sorted([axis, *more])
        case "none" if draw.flag():
            return shape, []
    return shape, None


def _reduction_calls(attr: str = "axis", values: Values | None = None) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        shape, axes = shape_and_axes(draw)
        return Call({"x": draw.tensor(shape, values)}, {attr: axes, "keepDims": draw.flag()})

    return strategy


def axis_traits(case: Case) -> Iterator[str]:
    """Whether the kernel has to gather the reduced axes from anywhere but the end."""
    rank = case.inputs["x"].ndim
    axes = normal_axes(case.attrs.get("axis", case.attrs.get("reductionIndices")), rank)
    if sorted(axes) != list(range(rank - len(axes), rank)):
        yield "outer-axis"


def near_one(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Factors whose product stays in range however many there are."""
    values, count = filler.fill(dtype, shape), math.prod(shape)
    if filler.palette is Palette.NORMAL and dtype_of(values).is_float:
        # exp's last bit varies with the CPU, so it is rounded off.
        return np.asarray(np.exp(values / max(count / 8, 1), dtype=np.float64), np.float32)
    if filler.palette in (Palette.INTEGERS, Palette.ONE_SIGN) and count > 6:
        signs = np.where(values < 0, -1, 1)
        return np.where(
            (filler.rng.random(shape) < 6 / count) & (values != 0),
            values,
            signs.astype(values.dtype),
        )
    return values


def summed(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    if dtype_of(x).is_float:
        return fp.sum(x, axes, keep)
    return integer_result(lambda x: x.sum(axes, keepdims=keep), x)


def multiplied(fp: Arithmetic, formula: Callable[[Array], Any], x: Array, terms: int) -> Bounded:
    if dtype_of(x).is_float:
        return fp.products(formula, x, terms)
    # A later zero hides an overflow from the result, but not from a backend that saturates.
    overflows = formula(np.maximum(np.abs(x.astype(np.float64)), 1)) > dtype_of(x).largest
    return integer_result(formula, x).leave_open("integer overflow", overflows)


def averaged(fp: Arithmetic, x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    """Return a mean. It may be divided before the sum or after, so each term has that error."""
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        return Bounded.exact(np.full(x.sum(axes, keepdims=keep).shape, np.nan, fp.dtype))
    total = fp.sum(x, axes, keep)
    return fp.sum(fp.div(x, float(count)), axes, keep).unjudged(np.isinf(total.error))


def extreme(pick: Callable[..., Any], x: Array, axes: tuple[int, ...], keep: bool) -> Bounded:
    """Reduce with np.max or np.min. Over no elements, TensorFlow gives the end of the range."""
    low, high = (-np.inf, np.inf)
    if not dtype_of(x).is_float:
        low, high = (False, True) if x.dtype == bool else (dtype_of(x).lowest, dtype_of(x).largest)
    result = Bounded.exact(pick(x, axes, keepdims=keep, initial=low if pick is np.max else high))
    no_elements = any(x.shape[axis] == 0 for axis in axes)
    return result.leave_open("the extreme of no elements", no_elements, may_raise=True)


_along_axes = partial(op, dtypes=NUMERIC, traits=axis_traits)


@_along_axes(
    "Sum",
    _reduction_calls(),
    bound="a sum of n terms",
    summed=True,
    model_sized=12,
    kind=Kind.COMBINES | Kind.POLYNOMIAL,
)
def reduce_sum(fp: Arithmetic, x: Array, *, axis: Axes = None, keepDims: bool = False) -> Bounded:
    return summed(fp, x, normal_axes(axis, x.ndim), keepDims)


@_along_axes(
    "Mean",
    _reduction_calls(),
    bound="a sum of n quotients",
    summed=True,
    differs="The mean of int32 is float32, as in TensorFlow.js's own tests; TensorFlow truncates.",
    model_sized=12,
)
def reduce_mean(fp: Arithmetic, x: Array, *, axis: Axes = None, keepDims: bool = False) -> Bounded:
    return averaged(fp, x, normal_axes(axis, x.ndim), keepDims)


@_along_axes("Prod", _reduction_calls(values=near_one), bound="a product of n terms", model_sized=4)
def reduce_prod(fp: Arithmetic, x: Array, *, axis: Axes = None, keepDims: bool = False) -> Bounded:
    axes = normal_axes(axis, x.ndim)
    terms = math.prod(x.shape[axis] for axis in axes)
    return multiplied(fp, lambda x: x.prod(axes, keepdims=keepDims), x, terms)


@_along_axes("Max", _reduction_calls("reductionIndices"), model_sized=8, kind=Kind.COMBINES)
def reduce_max(x: Array, *, reductionIndices: Axes = None, keepDims: bool = False) -> Bounded:
    return extreme(np.max, x, normal_axes(reductionIndices, x.ndim, "reductionIndices"), keepDims)


@_along_axes("Min", _reduction_calls(), model_sized=8, kind=Kind.COMBINES)
def reduce_min(x: Array, *, axis: Axes = None, keepDims: bool = False) -> Bounded:
    return extreme(np.min, x, normal_axes(axis, x.ndim), keepDims)


@op("All", _reduction_calls(), BOOL, traits=axis_traits)
def reduce_all(x: Array, *, axis: Axes = None, keepDims: bool = False) -> Any:
    return x.all(normal_axes(axis, x.ndim), keepdims=keepDims)


@op("Any", _reduction_calls(), BOOL, traits=axis_traits)
def reduce_any(x: Array, *, axis: Axes = None, keepDims: bool = False) -> Any:
    return x.any(normal_axes(axis, x.ndim), keepdims=keepDims)


def _arg_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw)
    sizes = list(shape)
    if not sizes[axis]:  # an empty axis has no extreme, so another one is emptied
        sizes[axis] = 2
        sizes.insert(len(sizes) if axis >= 0 else 0, 0)
    return Call({"x": draw.tensor(sizes)}, {"axis": axis})


def position(pick: Callable[..., Any], x: Array, axis: int) -> Bounded:
    """Reduce with np.argmax or np.argmin. Any index of the extreme value is right."""
    (axis,) = normal_axes(axis, x.ndim)
    require(x.shape[axis], "inputs.x: the axis must not be empty")
    first = np.asarray(pick(x, axis))

    def at(indices: Array) -> Array:
        within = np.clip(indices, 0, x.shape[axis] - 1)
        return np.take_along_axis(x, np.expand_dims(within, axis), axis).squeeze(axis)

    result = Bounded.exact(first.astype(np.int32)).accepting(
        lambda got: (got[0] >= 0) & (got[0] < x.shape[axis]) & (at(got[0]) == at(first))
    )
    return result.leave_open("the order of NaN", (x != x).any(axis))


_position = partial(
    op, strategy=_arg_calls, dtypes=ANY, traits=axis_traits, model_sized=6, kind=Kind.SATURATES
)


@_position("ArgMax", bound="any index of the maximum")
def arg_max(x: Array, *, axis: Axis = 0) -> Bounded:
    return position(np.argmax, x, axis)


@_position("ArgMin", bound="any index of the minimum")
def arg_min(x: Array, *, axis: Axis = 0) -> Bounded:
    return position(np.argmin, x, axis)


def _scan_calls(values: Values | None = None) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        shape, axis = shape_and_axis(draw, limit=6000)
        attrs = {"axis": axis, "exclusive": draw.flag(), "reverse": draw.flag()}
        return Call({"x": draw.tensor(shape, values)}, attrs)

    return strategy


def scan(step: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], step.identity), rows[:-1]])
    return np.moveaxis(step.accumulate(rows)[:: -1 if reverse else 1], 0, axis)


@_along_axes(
    "Cumsum", _scan_calls(), bound="a sum of k terms at place k", summed=True, model_sized=4
)
def cumsum(
    fp: Arithmetic, x: Array, *, axis: Axis = 0, exclusive: bool = False, reverse: bool = False
) -> Bounded:
    normal_axes(axis, x.ndim)

    def running(x: Array) -> Array:
        return scan(np.add, x, axis, exclusive, reverse)

    if dtype_of(x).is_float:
        return fp.sums(running, x, terms=running(np.ones(x.shape)))
    return integer_result(running, x)


@_along_axes("Cumprod", _scan_calls(near_one), bound="a product of n terms")
def cumprod(
    fp: Arithmetic, x: Array, *, axis: Axis = 0, exclusive: bool = False, reverse: bool = False
) -> Bounded:
    normal_axes(axis, x.ndim)
    return multiplied(
        fp, lambda x: scan(np.multiply, x, axis, exclusive, reverse), x, x.shape[axis]
    )


def _softmax_calls(draw: Draw) -> Call:
    shape = draw.shape(1)
    if draw.theme is Theme.LONG:
        shape = tuple(sorted(shape))
    return Call({"logits": draw.tensor(shape)}, {"dim": len(shape) - 1})


def shifted_exponentials(fp: Arithmetic, x: Array, axis: int) -> tuple[Bounded, Bounded]:
    """x − max x and its exponential, the stable first steps of every softmax."""
    shifted = fp.sub(x, reduced(np.maximum, x, axis, keepdims=True, initial=-np.inf))
    # Far below zero the exponential underflows, whatever the subtraction lost or overflowed to.
    vanishes = shifted.value < 2 * math.log(fp.underflow)
    exponential = function(fp, "exp", choose(vanishes, fp.of(2 * math.log(fp.underflow)), shifted))
    return shifted, choose(vanishes, fp.result(0.0, 0.0), exponential)


def _least_share(fp: Arithmetic, terms: Bounded, axis: int) -> Array:
    """Return how small each term over their sum can come out, which a long sum's bound can't say.

    Rounded to nearest, a sum of n positive terms is at most (1 + n·u) times too large, for any n
    (Jeannerod and Rump, "Improved error bounds for inner products in floating-point arithmetic").
    """
    count, u = terms.value.shape[axis], fp.accumulator_u
    growth = 1 + count * u if fp.numerics.rounding == "nearest" else np.exp(count * u)
    most = reduced(np.add, terms.value + terms.error, axis, keepdims=True) * growth
    # Half of it, which leaves room for the division. Past 1/tiny a reciprocal may be flushed.
    least = (terms.value - terms.error) / most / 2
    return np.where((least > fp.tiny) & (most * fp.tiny < 1), least, 0.0)


def softmax_along(fp: Arithmetic, x: Array, axis: int) -> Bounded:
    _, exponential = shifted_exponentials(fp, x, axis)
    result = fp.div(exponential, fp.sum(exponential, axis, keepdims=True))
    result = replace(result, least=_least_share(fp, exponential, axis))
    no_finite_maximum = np.isinf(reduced(np.maximum, x, axis, keepdims=True, initial=-np.inf))
    return result.leave_open("softmax with an infinite maximum", no_finite_maximum)


def _softmax_traits(case: Case) -> Iterator[str]:
    # The public op counts from the front. As a trait, shrinking never leads to the other way.
    if case.attrs["dim"] < 0:
        yield "dim<0"


@op(
    "Softmax",
    _softmax_calls,
    bound="inherited from exp(x − max) / Σ exp(x − max)",
    traits=_softmax_traits,
    model_sized=12,
    kind=Kind.SATURATES,
)
def softmax(fp: Arithmetic, logits: Array, *, dim: Axis = -1) -> Bounded:
    last = logits.ndim - 1
    require(normal_axes(dim, logits.ndim, "dim") == (last,), "attrs.dim: must be the last axis")
    return softmax_along(fp, logits, last)
