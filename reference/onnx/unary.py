"""Ops of one tensor, element by element."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded, function
from ..drawing import Call, Draw, Values, mapped, mostly
from ..op import BOOL, Kind, op, require
from ..ops import unary as core
from ..signature import Indices
from ..tiling import elementwise
from .common import OUTPUTS, Flag, fixed, not_scalar, single
from .dtypes import (
    EVERY,
    FLOATS,
    INTEGERS,
    MOVABLE,
    NUMBERS,
    SIGNED,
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

    declare = op(f"onnx.{name}", one_tensor(operand, values), dtypes, tiling=elementwise, **details)
    declare(of_x if operand == "X" else of_input)


def _elementary(
    name: str, operand: str = "input", values: Values | None = None, **details: Any
) -> None:
    def formula(fp: Arithmetic, x: Array) -> Bounded:
        return function(fp, name.lower(), x)

    bound = "the numeric model's, for this function"
    _unary(name, operand, formula, FLOATS, values, bound=bound, model_sized=1, **details)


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
_elementary("Expm1", graph_dtypes=())
_elementary("Log1p", values=core.POSITIVE, graph_dtypes=())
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
_exact("Identity", "input", lambda x: x, (*EVERY, *MOVABLE), kind=Kind.MOVES)


@op("onnx.IsInf", one_tensor("X", detect_negative=(1, 0), detect_positive=(1, 0)), FLOATS)
def is_inf(X: Array, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Any:
    return np.isinf(X) & np.where(X < 0, bool(detect_negative), bool(detect_positive))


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
