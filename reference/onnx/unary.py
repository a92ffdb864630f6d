"""Ops of one tensor, element by element, and casts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, dtype_name, dtype_of
from ..bounds import Arithmetic, Bounded, choose, function
from ..drawing import Call, Draw, Tensor, Values, mapped, mostly
from ..op import BOOL, Kind, op, require
from ..ops import unary as core
from ..signature import Indices
from .common import OUTPUTS, Flag, fixed, not_scalar, require_dtype, single
from .dtypes import (
    DATA_TYPES,
    EVERY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    DataType,
    draw_data_type,
    named_data_types,
)


def one_tensor(
    name: str, values: Values | None = None, **attrs: tuple[Any, ...]
) -> Callable[[Draw], Call]:
    """Calls with one input, and each attribute picked from its options."""
    return lambda draw: Call(
        {name: draw.tensor(draw.shape(), values)},
        {attr: draw.pick(*options) for attr, options in attrs.items()},
    )


def _unary(
    name: str,
    operand: str,
    formula: Callable[[Arithmetic, Array], Any],
    dtypes: tuple[str, ...] = FLOATS,
    values: Values | None = None,
    **details: Any,
) -> None:
    """Declare a unary op, whose operand the specification calls either `X` or `input`."""

    def of_x(fp: Arithmetic, X: Array) -> Any:
        return formula(fp, X)

    def of_input(fp: Arithmetic, input: Array) -> Any:
        return formula(fp, input)

    declare = op(f"onnx.{name}", one_tensor(operand, values), dtypes, **details)
    declare(of_x if operand == "X" else of_input)


def _elementary(
    name: str, operand: str = "input", values: Values | None = None, kind: Kind = Kind.OTHER
) -> None:
    def formula(fp: Arithmetic, x: Array) -> Bounded:
        return function(fp, name.lower(), x)

    bound = "the numeric model's, for this function"
    _unary(name, operand, formula, FLOATS, values, bound=bound, kind=kind, model_sized=1)


def _exact(
    name: str,
    operand: str,
    formula: Callable[[Array], Any],
    dtypes: tuple[str, ...] = FLOATS,
    kind: Kind = Kind.OTHER,
) -> None:
    _unary(name, operand, lambda fp, x: formula(x), dtypes, kind=kind | Kind.EXACT)


for _name in ("Exp", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Erf"):
    _elementary(_name)
for _name in ("Asin", "Acos", "Atanh"):
    _elementary(_name, values=core.UNIT_INTERVAL)
_elementary("Acosh", values=mostly(mapped(lambda x: 1 + np.abs(x))))
_elementary("Log", values=core.POSITIVE, kind=Kind.POLE)
_elementary("Sqrt", "X", core.POSITIVE)
_elementary("Sigmoid", "X", kind=Kind.SATURATES)
_elementary("Softplus", "X")
_elementary("Tanh", kind=Kind.SATURATES)

_exact("Abs", "X", core.absolute, NUMBERS)
_exact("Neg", "X", core.negative, SIGNED)
_exact("Sign", "input", core.sign, NUMBERS, kind=Kind.JUMPS | Kind.SATURATES)
_unary("Reciprocal", "X", core.reciprocal, bound="the numeric model's division", kind=Kind.POLE)
_exact("Ceil", "X", np.ceil, kind=Kind.JUMPS)
_exact("Floor", "X", np.floor, kind=Kind.JUMPS | Kind.SATURATES)
_exact("Round", "X", np.rint, kind=Kind.JUMPS | Kind.SATURATES)  # halves go to the even neighbour
_exact("IsNaN", "X", np.isnan)
_exact("Not", "X", np.invert, BOOL)
_exact("BitwiseNot", "X", np.invert, INTEGERS)
_exact("Identity", "input", lambda x: x, EVERY, kind=Kind.MOVES)


@op("onnx.IsInf", one_tensor("X", detect_negative=(1, 0), detect_positive=(1, 0)), FLOATS)
def is_inf(X: Array, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Any:
    return np.isinf(X) & np.where(X < 0, bool(detect_negative), bool(detect_positive))


def _converted(fp: Arithmetic, x: Array, dtype: str) -> Bounded:
    if dtype_of(x).is_integer and DTYPES[dtype].is_integer:
        return Bounded.exact(x.astype(dtype))  # the specification discards the high bits
    result = core.converted(fp, x, dtype)
    if not DTYPES[dtype].is_float or dtype == "float64":
        return result
    beyond = 2.0 ** math.ceil(math.log2(DTYPES[dtype].largest))
    # Out of range is infinity, which a bound around the true value wouldn't ask for.
    return choose(
        np.abs(result.value) >= beyond, Bounded.exact(x.astype(DTYPES[dtype].numpy)), result
    )


_CAST_BOUND = "exact, but for one rounding to a float"


def _cast_calls(draw: Draw) -> Call:
    return Call({"input": draw.tensor(draw.shape())}, {"to": draw_data_type(draw)})


_cast = partial(op, dtypes=EVERY, bound=_CAST_BOUND, fills=3)


@_cast(
    "onnx.Cast",
    _cast_calls,
    asked_dtypes=named_data_types,
    model_sized=1,
    kind=Kind.CASTS | Kind.POLYNOMIAL,
)
def cast(fp: Arithmetic, input: Array, *, to: DataType, saturate: int = 1) -> Bounded:
    return _converted(fp, input, DATA_TYPES[to])


def _cast_like_calls(draw: Draw) -> Call:
    target = Tensor(draw.pick_dtype(*EVERY), draw.pick((), (1,), (2,)))
    return Call({"input": draw.tensor(draw.shape()), "target_type": target})


@_cast(
    "onnx.CastLike",
    _cast_like_calls,
    traits=lambda case: [f"to-{dtype_name(case.inputs['target_type'])}"],
    kind=Kind.POLYNOMIAL,
)
def cast_like(fp: Arithmetic, input: Array, target_type: Indices, *, saturate: int = 1) -> Bounded:
    require_dtype("target_type", target_type, *EVERY)
    return _converted(fp, input, dtype_name(target_type))


def _dropout_calls(draw: Draw) -> Call:
    inputs = {"data": draw.tensor(draw.shape())}
    if draw.flag():
        inputs["ratio"] = fixed(ratio := draw.pick(0.5, 0.1, 0), "float32")
        if draw.flag():
            inputs["training_mode"] = fixed(not ratio and draw.flag(), "bool")
    return Call(inputs, {"outputs": draw.pick(1, 1, 2)})


@op(
    "onnx.Dropout",
    _dropout_calls,
    FLOATS,
    differs=f"Only calls that drop nothing. {OUTPUTS}",
    nonstandard=not_scalar("ratio", "training_mode"),
)
def dropout(
    data: Array,
    ratio: Indices | None = None,
    training_mode: Indices | None = None,
    *,
    seed: int | None = None,
    outputs: Literal[1, 2] = 1,
) -> list[Array]:
    share = 0.5 if ratio is None else single("ratio", ratio)
    require(0 <= share < 1, "inputs.ratio: must be from 0 up to 1")
    training = training_mode is not None and single("training_mode", training_mode)
    require(not (training and share), "inputs.training_mode: random dropout has no one answer")
    return [data, np.ones(data.shape, bool)][:outputs]
