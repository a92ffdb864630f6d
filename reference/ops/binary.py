"""Ops of several tensors, element by element, with broadcasting."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, choose, integer_result, power
from ..bounds.functions import atan2
from ..drawing import Call, Draw, Tensor, Values, between, mapped, mostly
from ..op import ANY, BOOL, FLOAT, NUMERIC, Kind, op, require, require_shape
from ..signature import Indices
from .complex import COMPLEX, joined, parts

ARITHMETIC = Kind.COMBINES | Kind.POLYNOMIAL
RAISING = Kind.COMBINES | Kind.ORDERED | Kind.STEERED | Kind.POWER


def broadcast_shapes(draw: Draw) -> tuple[Shape, Shape]:
    shape = draw.shape()
    match draw.pick("same", "same", "left", "right", "right", "both", "both"):
        case "same":
            return shape, shape
        case "left":
            return draw.broadcastable(shape), shape
        case "right":
            return shape, draw.broadcastable(shape)
    return draw.broadcastable(shape), draw.broadcastable(shape)


def two_tensors(a: Values | None = None, b: Values | None = None) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        left, right = broadcast_shapes(draw)
        return Call({"a": draw.tensor(left, a), "b": draw.tensor(right, b)})

    return strategy


def broadcast_traits(case: Case) -> Iterator[str]:
    if len({array.shape for array in case.inputs.values()}) > 1:
        yield "broadcast"


def require_alike(*tensors: Array) -> None:
    require(len({x.dtype for x in tensors}) == 1, "inputs: must all have the same dtype")
    try:
        shapes = {x.shape for x in tensors}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        require(False, f"inputs: the shapes {[list(x.shape) for x in tensors]} don't broadcast")
    require_shape(shape)


Formula = Callable[[Arithmetic, Array, Array], Any]


def _binary(
    name: str,
    dtypes: tuple[str, ...],
    strategy: Callable[[Draw], Call] | None = None,
    **details: Any,
) -> Callable[[Formula], Formula]:
    def declare(formula: Formula) -> Formula:
        def reference(fp: Arithmetic, a: Array, b: Array) -> Any:
            require_alike(a, b)
            return formula(fp, a, b)

        calls, sized = strategy or two_tensors(), 0 if strategy else 2
        op(name, calls, dtypes, traits=broadcast_traits, model_sized=sized, **details)(reference)
        return formula

    return declare


def _exact(name: str, formula: np.ufunc, dtypes: tuple[str, ...], kind: Kind = Kind.OTHER) -> None:
    _binary(name, dtypes, kind=kind | Kind.EXACT)(lambda fp, a, b: formula(a, b))


_exact("Maximum", np.maximum, NUMERIC)
_exact("Minimum", np.minimum, NUMERIC)
_exact("Equal", np.equal, (*ANY, "string"))
_exact("NotEqual", np.not_equal, (*ANY, "string"))
_exact("Greater", np.greater, NUMERIC, kind=Kind.SATURATES)
_exact("GreaterEqual", np.greater_equal, NUMERIC)
_exact("Less", np.less, NUMERIC, kind=Kind.SATURATES)
_exact("LessEqual", np.less_equal, NUMERIC)
_exact("LogicalAnd", np.logical_and, BOOL)
_exact("LogicalOr", np.logical_or, BOOL)
_exact("LogicalXor", np.logical_xor, BOOL)
_binary("RealDiv", FLOAT, bound="the numeric model's division", kind=Kind.POLE)(Arithmetic.div)
_binary("Atan2", FLOAT, bound="the numeric model's, for this function")(atan2)


@_binary("Add", NUMERIC + COMPLEX, bound="one rounding", kind=ARITHMETIC)
def add(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if dtype_of(a).is_complex:
        return joined(*map(fp.add, parts(fp, a), parts(fp, b)))
    return fp.add(a, b) if dtype_of(a).is_float else integer_result(np.add, a, b)


@_binary("Sub", NUMERIC + COMPLEX, bound="one rounding", kind=ARITHMETIC | Kind.ORDERED)
def subtract(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if dtype_of(a).is_complex:
        return joined(*map(fp.sub, parts(fp, a), parts(fp, b)))
    return fp.sub(a, b) if dtype_of(a).is_float else integer_result(np.subtract, a, b)


def _complex_product(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    (p, q), (r, s) = parts(fp, a), parts(fp, b)
    product = joined(fp.sub(fp.mul(p, r), fp.mul(q, s)), fp.add(fp.mul(p, s), fp.mul(q, r)))
    # C recovers an infinity from the NaN that the plain formula gives.
    return product.leave_open("a complex product with an infinity", np.isinf(a) | np.isinf(b))


@_binary(
    "Multiply",
    NUMERIC + COMPLEX,
    bound="one rounding; two for a part of a complex number",
    kind=ARITHMETIC,
)
def multiply(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if dtype_of(a).is_complex:
        return _complex_product(fp, a, b)
    return fp.mul(a, b) if dtype_of(a).is_float else integer_result(np.multiply, a, b)


@_binary("SquaredDifference", NUMERIC, bound="inherited from a difference and a product")
def squared_difference(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if not dtype_of(a).is_float:
        return integer_result(lambda a, b: np.square(a - b), a, b)
    difference = fp.sub(a, b)
    return fp.mul(difference, difference)


_POWERS = two_tensors(mostly(mapped(np.abs)), mostly(between(-4, 6)))


@_binary("Pow", NUMERIC, _POWERS, bound="the numeric model's, for this function", kind=RAISING)
def raised(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if dtype_of(a).is_float:
        return power(fp, a, b)
    result = integer_result(np.power, a, np.maximum(b, 0))
    return result.leave_open("integer to a negative power", b < 0, may_raise=True)


def integer_division(formula: Callable[[Array, Array], Any], a: Array, b: Array) -> Bounded:
    """Divide integers. Division by zero and INT_MIN / -1, on which processors trap, are open."""
    result = integer_result(formula, a, np.where(b == 0, b.dtype.type(1), b))
    overflows = (a == dtype_of(a).lowest) & (b == -1)
    result = result.leave_open("integer overflow", overflows, may_raise=True)
    return result.leave_open("integer division by zero", b == 0, may_raise=True)


def _quotient_range(fp: Arithmetic, a: Array, b: Array) -> tuple[Bounded, Array, Array]:
    """a/b, and the least and greatest floor that the division's error allows."""
    quotient = fp.div(a, b)
    error = np.where(a == 0, 0.0, quotient.error)
    return quotient, np.floor(quotient.value - error), np.floor(quotient.value + error)


@_binary(
    "FloorDiv", NUMERIC, bound="the floor of any quotient that the numeric model's division allows"
)
def floor_div(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if not dtype_of(a).is_float:
        return integer_division(np.floor_divide, a, b)
    quotient, least, greatest = _quotient_range(fp, a, b)
    value = np.asarray(np.floor(quotient.value))
    # Past 2^23 a float is its own floor, and the division's error stays.
    error = np.where(np.abs(value) >= 1 / (4 * fp.u), quotient.error + 1, 0.0)
    return Bounded(
        value, fp.dtype, np.where(np.isfinite(value), error, 0), quotient.open
    ).accepting(lambda got: (least <= got[0]) & (got[0] <= greatest) & (got[0] == np.floor(got[0])))


@_binary(
    "Mod",
    NUMERIC,
    bound="inherited from a − b·floor(a/b); at a multiple of b, either side",
    kind=Kind.JUMPS,
)
def floor_mod(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    if not dtype_of(a).is_float:
        return integer_division(np.mod, a, b)
    quotient, least, greatest = _quotient_range(fp, a, b)
    value = np.asarray(np.mod(a.astype(np.float64), b))
    size = np.abs(b.astype(np.float64))
    # The product b·floor(a/b), at most |a| + |b|, is rounded; then so is the difference.
    error = np.where(
        np.isfinite(value), fp.u * (np.abs(a) + 2 * size) * (1 + fp.u) + fp.underflow, 0
    )
    # Where the floor is in doubt by more than one, so is every digit of the remainder.
    lost = np.isfinite(value) & ~((greatest - least <= 1) & (np.abs(a) + size <= fp.largest))
    result = Bounded(value, fp.dtype, error, quotient.open).unjudged(lost)
    # Only a division that isn't exact can land on the wrong side of a whole quotient.
    on_edge = (least < greatest) & ((value != 0) | (not fp.numerics.full_range))
    # A remainder within a rounding or an underflow of b may be reduced once more.
    on_edge |= size - np.abs(value) <= fp.u * size + fp.underflow
    other_side = np.where(2 * np.abs(value) > size, value - b, value + b)
    result = result.leave_open("the remainder by an infinity", np.isinf(b))
    return result.accepting(lambda got: on_edge & (np.abs(got[0] - other_side) <= error))


def _same_shape_calls(*names: str) -> Callable[[Draw], Call]:
    return lambda draw: Call(dict.fromkeys(names, draw.tensor(draw.shape())))


def require_same_shape(*tensors: Array) -> None:
    require(len({x.shape for x in tensors}) == 1, "inputs: must all have the same shape")
    require_alike(*tensors)


@op("BitwiseAnd", _same_shape_calls("a", "b"), ("int32",))
def bitwise_and(a: Array, b: Array) -> Any:
    require_same_shape(a, b)
    return a & b


@op("EluGrad", _same_shape_calls("dy", "y"), bound="inherited from a sum and a product")
def elu_grad(fp: Arithmetic, dy: Array, y: Array) -> Bounded:
    require_same_shape(dy, y)
    slope = choose(y >= 0, fp.of(dy), fp.mul(dy, fp.add(y, 1.0)))
    if not fp.numerics.full_range:  # GLSL and WGSL may reassociate, here into dy·y + dy
        slope = slope.leave_open("∞ − ∞ once a shader is reassociated", np.isinf(dy) & (y < 0))
    return slope.leave_open("the slope at NaN", y != y)


def _add_n_calls(draw: Draw) -> Call:
    tensor = draw.tensor(draw.shape(limit=2100))
    return Call({str(index): tensor for index in range(draw.pick(1, 2, 2, 3, 4, 5, 9, 18))})


@op("AddN", _add_n_calls, NUMERIC, bound="a sum of n terms", summed=True, kind=Kind.POLYNOMIAL)
def add_n(fp: Arithmetic, *tensors: Array) -> Bounded:
    require_same_shape(*tensors)
    if dtype_of(tensors[0]).is_float:
        return fp.sum(np.stack(tensors), axis=0)
    return integer_result(lambda x: x.sum(axis=0), np.stack(tensors))


def _prelu_calls(draw: Draw) -> Call:
    shape = draw.shape()
    slopes = draw.pick(shape, shape[-1:], draw.broadcastable(shape), draw.broadcastable(shape))
    return Call({"x": draw.tensor(shape), "alpha": draw.tensor(slopes)})


@op(
    "Prelu",
    _prelu_calls,
    bound="one product",
    traits=broadcast_traits,
    differs="TensorFlow lacks it. TensorFlow.js documents `x < 0 ? alpha * x : x`.",
)
def prelu(fp: Arithmetic, x: Array, alpha: Array) -> Bounded:
    require_alike(x, alpha)
    require(np.broadcast(x, alpha).shape == x.shape, "inputs.alpha: must broadcast to x's shape")
    result = choose(x < 0, fp.mul(alpha, x), fp.of(x))
    # Runtimes also compute max(x, 0) + alpha·min(x, 0), or branch on x > 0.
    return result.leave_open("an unused slope that isn't finite", ~np.isfinite(alpha) & (x >= 0))


def _select_calls(draw: Draw) -> Call:
    shape = draw.shape()  # tf.where broadcasts before it calls the kernel
    branch = draw.tensor(shape)
    return Call({"condition": Tensor("bool", shape), "t": branch, "e": branch})


@op("Select", _select_calls, ANY)
def select(condition: Indices, t: Array, e: Array) -> Array:
    require_same_shape(t, e)
    require(condition.dtype == bool, "inputs.condition.dtype: must be bool")
    require(condition.shape == t.shape, "inputs.condition: must have the shape of t and e")
    return np.where(condition, t, e)
