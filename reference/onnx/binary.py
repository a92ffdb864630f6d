"""Ops of several tensors, element by element, with broadcasting."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, Case, Shape, dtype_name, dtype_of
from ..bounds import Arithmetic, Bounded, choose, power
from ..drawing import Call, Draw, Filler, Palette, Tensor, Values, below, between, mapped, mostly
from ..op import BOOL, Kind, op, require_shape
from ..ops import binary as core
from ..ops.binary import broadcast_shapes, broadcast_traits, require_alike
from ..ops.reduction import averaged
from ..signature import Indices
from ..tiling import elementwise
from .common import Flag, draws_later_form, require_dtype, stepwise
from .dtypes import EVERY, FLOATS, INTEGERS, NUMBERS, WIDE, without

_broadcasting = partial(op, traits=broadcast_traits, tiling=elementwise)


def _pair(draw: Draw, second: Values | None = None) -> dict[str, Tensor]:
    left, right = broadcast_shapes(draw)
    return {"A": draw.tensor(left), "B": draw.tensor(right, second)}


def _binary(
    name: str,
    dtypes: tuple[str, ...],
    formula: core.Formula,
    second: Values | None = None,
    **details: Any,
) -> None:
    def reference(fp: Arithmetic, A: Array, B: Array) -> Any:
        require_alike(A, B)
        return formula(fp, A, B)

    def strategy(draw: Draw) -> Call:
        return Call(_pair(draw, second))

    _broadcasting(f"onnx.{name}", strategy, dtypes, **details)(reference)


def _exact(name: str, formula: np.ufunc, dtypes: tuple[str, ...], kind: Kind = Kind.OTHER) -> None:
    _binary(name, dtypes, lambda fp, a, b: formula(a, b), kind=kind | Kind.EXACT)


def _wrapping(formula: core.Formula) -> core.Formula:
    """Return the formula with results of 8 and 16 bits that wrap, as in ONNX's own reference.

    Wider integers stay open, since their overflow is undefined in the languages of kernels.
    """

    def wrapped(fp: Arithmetic, a: Array, b: Array) -> Any:
        result = formula(fp, a, b)
        return replace(result, open=()) if dtype_of(a).is_integer and a.itemsize <= 2 else result

    return wrapped


_arithmetic = partial(
    _binary,
    bound="one rounding",
    differs="Integers of 8 and 16 bits wrap, on which the specification is silent.",
    model_sized=4,
)
_arithmetic("Add", NUMBERS, _wrapping(core.add), kind=core.ARITHMETIC | Kind.ADDS)
_arithmetic("Sub", NUMBERS, _wrapping(core.subtract), kind=core.ARITHMETIC | Kind.ORDERED)
_arithmetic("Mul", NUMBERS, _wrapping(core.multiply), kind=core.ARITHMETIC)
_exact("Equal", np.equal, EVERY)
_exact("Greater", np.greater, NUMBERS, kind=Kind.SATURATES)
_exact("GreaterOrEqual", np.greater_equal, NUMBERS)
_exact("Less", np.less, NUMBERS, kind=Kind.SATURATES)
_exact("LessOrEqual", np.less_equal, NUMBERS)
_exact("And", np.logical_and, BOOL)
_exact("Or", np.logical_or, BOOL)
_exact("Xor", np.logical_xor, BOOL)
_exact("BitwiseAnd", np.bitwise_and, INTEGERS)
_exact("BitwiseOr", np.bitwise_or, INTEGERS)
_exact("BitwiseXor", np.bitwise_xor, INTEGERS)


def _divisors(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Fill divisors. One zero may fail a whole integer call, so only one palette has any."""
    values = filler.fill(dtype, shape)
    if dtype_of(values).is_float or filler.palette is Palette.SPECIAL:
        return values
    return np.where(values == 0, values.dtype.type(3), values)


def truncated_quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _divide(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    return fp.div(a, b) if dtype_of(a).is_float else core.integer_division(truncated_quotient, a, b)


_binary(
    "Div",
    NUMBERS,
    _divide,
    _divisors,
    bound="the numeric model's division",
    model_sized=4,
    kind=Kind.COMBINES | Kind.ORDERED | Kind.POLE,
)


def _mod_calls(draw: Draw) -> Call:
    inputs, is_float = _pair(draw, _divisors), draw.dtype in FLOATS
    return Call(
        inputs, {"fmod": int(not draws_later_form(draw)) if is_float else draw.pick(0, 0, 1)}
    )


@_broadcasting(
    "onnx.Mod",
    _mod_calls,
    NUMBERS,
    bound="exact, but for one rounding where a float's remainder takes the divisor's sign",
    kind=Kind.JUMPS | Kind.EXACT,
)
def mod(fp: Arithmetic, A: Array, B: Array, *, fmod: Flag = 0) -> Bounded:
    require_alike(A, B)
    if not dtype_of(A).is_float:
        return core.integer_division(np.fmod if fmod else np.mod, A, B)
    remainder = np.fmod(A, B)  # the specification asks for the exact one
    if fmod:
        return Bounded.exact(remainder)
    turns = (remainder != 0) & ((remainder < 0) != (B < 0))
    return choose(turns, fp.add(remainder, B), Bounded.exact(remainder))


_BASES = without(WIDE, "uint32", "uint64")


def _pow_calls(draw: Draw) -> Call:
    left, right = broadcast_shapes(draw)
    others = _BASES if draw.dtype in FLOATS else ("int64", "int32")
    dtype = draw.pick_dtype(*others) if draw.one_in(4) else draw.dtype
    exponent = Tensor(dtype, right, mostly(between(-4, 6)) if dtype in FLOATS else below(7))
    if draw.one_in(4):  # runtimes have fast paths for the usual constants
        constant = draw.pick(2, 3, *((0.5, -0.5, -1) if dtype in FLOATS else ()))
        exponent = Tensor(dtype, (), np.array(constant))
    return Call({"X": draw.tensor(left, mostly(mapped(np.abs))), "Y": exponent})


def _pow_traits(case: Case) -> Iterator[str]:
    yield from broadcast_traits(case)
    if case.inputs["X"].dtype != case.inputs["Y"].dtype:
        yield "mixed-dtypes"


@_broadcasting(
    "onnx.Pow",
    _pow_calls,
    _BASES,
    bound="the numeric model's, for this function",
    traits=_pow_traits,
    kind=core.RAISING,
)
def raised(fp: Arithmetic, X: Array, Y: Array) -> Bounded:
    require_dtype("Y", Y, *NUMBERS)
    require_alike(X, whole := Y.astype(X.dtype))
    if not dtype_of(X).is_float:
        result: Bounded = core.raised(fp, X, whole)
        return result.leave_open("integer to a fractional power", whole != Y)
    # C's pow and sqrt part at −∞, and runtimes take a root for a half.
    root_of_infinity = np.isneginf(X) & (np.abs(Y) == 0.5)
    return power(fp, X, Y).leave_open("the square root of −∞", root_of_infinity)


def _shift_calls(draw: Draw) -> Call:
    left, right = broadcast_shapes(draw)
    inputs = {
        "X": draw.tensor(left),
        "Y": draw.tensor(right, below(8 * DTYPES[draw.dtype].numpy.itemsize)),
    }
    return Call(inputs, {"direction": draw.pick("LEFT", "RIGHT")})


_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")


@op(
    "onnx.BitShift",
    _shift_calls,
    (*_UNSIGNED, *without(INTEGERS, *_UNSIGNED)),
    traits=broadcast_traits,
    graph_dtypes=_UNSIGNED,
)
def bit_shift(X: Array, Y: Array, *, direction: Literal["LEFT", "RIGHT"]) -> Bounded:
    require_alike(X, Y)
    result = Bounded.exact(X << Y if direction == "LEFT" else X >> Y)
    # Opset 28 defined that, and brought the signed dtypes.
    is_open = dtype_name(X) in _UNSIGNED and 8 * X.itemsize <= Y
    return result.leave_open("a shift by the whole width or more", is_open)


def _variadic_calls(draw: Draw) -> Call:
    shape, same = draw.shape(limit=2100), draw.flag()
    shapes = [
        shape if same or draw.flag() else draw.broadcastable(shape)
        for _ in range(draw.pick(1, 2, 2, 2, 3, 4, 9))
    ]
    return Call({str(index): draw.tensor(sizes) for index, sizes in enumerate(shapes)})


def _variadic(
    name: str, dtypes: tuple[str, ...], formula: Callable[[Arithmetic, Array], Any], **details: Any
) -> None:
    """Declare an op with any number of inputs. `formula` gets them stacked along a first axis."""

    def reference(fp: Arithmetic, *tensors: Array) -> Any:
        require_alike(*tensors)
        return formula(stepwise(fp), np.stack(np.broadcast_arrays(*tensors)))

    _broadcasting(f"onnx.{name}", _variadic_calls, dtypes, **details)(reference)


_EXTREME = Kind.EXACT | Kind.COMBINES
_variadic("Max", NUMBERS, lambda fp, stack: reduce(np.maximum, stack), kind=_EXTREME)
_variadic("Min", NUMBERS, lambda fp, stack: reduce(np.minimum, stack), kind=_EXTREME)
_variadic(
    "Sum",
    FLOATS,
    lambda fp, stack: fp.sum(stack, 0),
    bound="a sum of n terms",
    summed=True,
    kind=Kind.COMBINES | Kind.POLYNOMIAL,
)
_variadic(
    "Mean",
    FLOATS,
    lambda fp, stack: averaged(fp, stack, (0,), False),
    bound="a sum of n quotients",
    summed=True,
)


def _where_calls(draw: Draw) -> Call:
    shape, same = draw.shape(), draw.one_in(3)
    condition, x, y = (shape if same or draw.flag() else draw.broadcastable(shape) for _ in "cxy")
    return Call({"condition": Tensor("bool", condition), "X": draw.tensor(x), "Y": draw.tensor(y)})


@_broadcasting("onnx.Where", _where_calls, EVERY, model_sized=1, kind=Kind.COMBINES)
def where(condition: Indices, X: Array, Y: Array) -> Array:
    require_dtype("condition", condition, "bool")
    require_alike(X, Y)
    require_shape(np.broadcast_shapes(condition.shape, X.shape, Y.shape))
    return np.where(condition, X, Y)
