"""LiteRT's ops on each element."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core import Array, Case, dtype_of
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Tensor, Theme, below
from ..onnx import activations
from ..op import BOOL, Kind, require, require_shape
from ..ops.binary import (
    broadcast_shapes,
    broadcast_traits,
    integer_division,
    require_alike,
    require_same_shape,
    two_tensors,
)
from ..ops.unary import one_tensor
from ..signature import Indices
from .declaring import EVERY, FLOAT, LIMITS, NUMBERS, QUANTIZED, builtin, lowered
from .quantization import (
    DOUBLE_ROUNDING,
    Rescaling,
)

_WHOLE = ("float32", "int32")
_ARITHMETIC = (*QUANTIZED, "int32", "int64")
_SIGNED = ("float32", "int8", "int16")
_LINEAR = Rescaling(DOUBLE_ROUNDING)
_PRODUCT = Rescaling(DOUBLE_ROUNDING, terms=lambda call: 1)
_TABLE = Rescaling(by_table=True)

for _name in ("Ceil", "Floor", "Round", "Cos", "Sin", "Log", "Sqrt", "Rsqrt", "Square", "Pow"):
    lowered(_name.upper(), _name, _WHOLE if _name == "Pow" else FLOAT)
lowered("NEG", "Neg", NUMBERS)
lowered("SIGN", "Sign", _WHOLE)
lowered("ABS", "Abs", (*_SIGNED, "int32"), rescaling=_LINEAR)
lowered("RELU", "Relu", QUANTIZED, rescaling=_LINEAR)
lowered("RELU6", "Relu6", QUANTIZED, rescaling=_LINEAR)
lowered("LEAKY_RELU", "LeakyRelu", QUANTIZED, hints={"alpha": float}, rescaling=Rescaling())
lowered("PRELU", "Prelu", QUANTIZED[:3], rescaling=_LINEAR)
lowered("ELU", "Elu", _SIGNED[:2], rescaling=_TABLE)
lowered("EXP", "Exp", _SIGNED, rescaling=_TABLE)
lowered("LOGISTIC", "Sigmoid", QUANTIZED, rescaling=Rescaling(fixed=(1 / 256, -128), by_table=True))
lowered("TANH", "Tanh", QUANTIZED, rescaling=Rescaling(fixed=(1 / 128, 0), by_table=True))
lowered("HARD_SWISH", "onnx.HardSwish", QUANTIZED[:3], renamed={"X": "x"}, rescaling=Rescaling())


def _arithmetic_calls(draw: Draw) -> Call:
    """Draw operands that often differ in rank, since the converter leaves theirs as they were."""
    if draw.theme is Theme.MODEL or draw.flag():
        return two_tensors()(draw)
    shape = draw.shape(2, 4)
    shapes = draw.permutation([shape, shape[draw.integer(1, len(shape) - 1) :]])
    return Call(dict(zip("ab", map(draw.tensor, shapes), strict=True)))


def _rank_traits(case: Case) -> Iterator[str]:
    a, b = case.inputs.values()
    yield from broadcast_traits(case)
    if a.ndim != b.ndim and min(a.size, b.size) > 1:
        yield "a-has-more-axes" if a.ndim > b.ndim else "b-has-more-axes"


# A constant is compiled into a shader, so further values cost as much as another shape.
_arithmetic = partial(
    lowered, strategy=_arithmetic_calls, traits=_rank_traits, fills=1, activates=True
)
_arithmetic("ADD", "Add", _ARITHMETIC, rescaling=_LINEAR)
_arithmetic("SUB", "Sub", _ARITHMETIC, rescaling=_LINEAR)
_arithmetic("MUL", "Multiply", _ARITHMETIC, rescaling=_PRODUCT)
lowered("SQUARED_DIFFERENCE", "SquaredDifference", (*_WHOLE, "int8"), rescaling=_PRODUCT)
lowered(
    "ATAN2",  # which doesn't broadcast
    "Atan2",
    strategy=lambda draw: Call(dict.fromkeys("ab", draw.tensor(draw.shape()))),
    rule=lambda case: require_same_shape(*case.inputs.values()),
)
lowered("FLOOR_DIV", "FloorDiv", _WHOLE)
lowered("FLOOR_MOD", "Mod", NUMBERS)
lowered("ADD_N", "AddN", _WHOLE)
lowered("MAXIMUM", "Maximum", _ARITHMETIC)
lowered("MINIMUM", "Minimum", _ARITHMETIC)
for _name in ("Equal", "Not_Equal", "Greater", "Greater_Equal", "Less", "Less_Equal"):
    lowered(_name.upper(), _name.replace("_", ""), (*NUMBERS, "int8", "uint8"))
for _name in ("And", "Or", "Not"):
    lowered(f"LOGICAL_{_name.upper()}", f"Logical{_name}", BOOL)


def _clamp(name: str, low: float, high: float) -> None:
    @builtin(name, one_tensor(), QUANTIZED[:3], rescaling=_LINEAR, kind=Kind.SATURATES)
    def clamp(x: Array) -> Array:
        return np.asarray(np.clip(x, low, high))


_clamp("RELU_N1_TO_1", *LIMITS["RELU_N1_TO_1"])
_clamp("RELU_0_TO_1", 0, 1)


@builtin(
    "GELU",
    one_tensor(approximate=(False, True)),
    QUANTIZED,
    rescaling=_TABLE,
    bound="inherited from x/2·(1 + erf(x/√2)), or from the formula with tanh",
)
def gelu(fp: Arithmetic, x: Array, *, approximate: bool = False) -> Bounded:
    return activations.gelu_of(fp, x, "tanh" if approximate else "none")


@builtin(
    "DIV",
    two_tensors(),
    _WHOLE,
    activates=True,
    bound="the numeric model's division",
    kind=Kind.POLE | Kind.COMBINES | Kind.ORDERED,
    traits=broadcast_traits,
)
def divide(fp: Arithmetic, a: Array, b: Array) -> Bounded:
    require_alike(a, b)
    if dtype_of(a).is_float:
        return fp.div(a, b)
    return integer_division(lambda a, b: (a - np.fmod(a, b)) // b, a, b)


_INTEGERS = ("int32", "int8", "uint8", "int16")


@builtin("BITWISE_XOR", two_tensors(), _INTEGERS, traits=broadcast_traits)
def bitwise_xor(a: Array, b: Array) -> Array:
    require_alike(a, b)
    return np.asarray(a ^ b)


@builtin("RIGHT_SHIFT", two_tensors(b=below(8)), _INTEGERS, traits=broadcast_traits)
def right_shift(a: Array, b: Array) -> Array:
    require_alike(a, b)
    require(((b >= 0) & (b < 8 * a.itemsize)).all(), "inputs.b: must be less than a's bits")
    return np.asarray(a >> b)


def _select_calls(draw: Draw) -> Call:
    branch = draw.tensor(shape := draw.shape())
    condition = Tensor("bool", draw.pick(shape, shape, shape[:1], ()))
    return Call({"condition": condition, "a": branch, "b": branch})


@builtin("SELECT", _select_calls, EVERY, traits=broadcast_traits)
def select(condition: Indices, a: Array, b: Array) -> Array:
    require(a.shape == b.shape, "inputs.b: must have the shape of a")
    fits = condition.shape in (a.shape, a.shape[:1], ())
    require(fits, "inputs.condition: must be a scalar, or have a's shape or its first axis")
    rows = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
    return select_broadcasting(rows, a, b)


def _broadcast_select_calls(draw: Draw) -> Call:
    a, b = broadcast_shapes(draw)
    full = np.broadcast_shapes(a, b)
    condition = Tensor("bool", full if draw.flag() else draw.broadcastable(full))
    return Call({"condition": condition, "a": draw.tensor(a), "b": draw.tensor(b)})


@builtin("SELECT_V2", _broadcast_select_calls, EVERY, traits=broadcast_traits)
def select_broadcasting(condition: Indices, a: Array, b: Array) -> Array:
    require_alike(a, b)
    require(condition.dtype == bool, "inputs.condition.dtype: must be bool")
    require_shape(np.broadcast_shapes(condition.shape, a.shape, b.shape))
    return np.where(condition, a, b)
