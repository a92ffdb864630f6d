"""Ops of one tensor, element by element."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, Case, dtype_of
from ..bounds import Arithmetic, Bounded, choose, function, integer_result
from ..drawing import Call, Draw, Values, between, mapped, mostly
from ..op import ANY, BOOL, NUMERIC, Kind, may_be_flushed, op, require


def one_tensor(values: Values | None = None, **attrs: tuple[Any, ...]) -> Callable[[Draw], Call]:
    """Calls with one input, `x`, and each attribute picked from its options."""
    return lambda draw: Call(
        {"x": draw.tensor(draw.shape(), values)},
        {name: draw.pick(*options) for name, options in attrs.items()},
    )


POSITIVE = mostly(mapped(np.abs))
UNIT_INTERVAL = mostly(between(-1, 1))


def _elementary(name: str, values: Values | None = None, kind: Kind = Kind.OTHER) -> None:
    def reference(fp: Arithmetic, x: Array) -> Bounded:
        return function(fp, name.lower(), x)

    bound = "the numeric model's, for this function"
    op(name, one_tensor(values), bound=bound, kind=kind, model_sized=1)(reference)


for _name in ("Exp", "Expm1", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Erf"):
    _elementary(_name)
_elementary("Softplus")
_elementary("Sigmoid", kind=Kind.SATURATES)
_elementary("Tanh", kind=Kind.SATURATES)
_elementary("Log", POSITIVE, Kind.POLE)
for _name in ("Log1p", "Sqrt", "Rsqrt"):
    _elementary(_name, POSITIVE)
for _name in ("Asin", "Acos", "Atanh"):
    _elementary(_name, UNIT_INTERVAL)
_elementary("Acosh", mostly(mapped(lambda x: 1 + np.abs(x))))


def _exact(name: str, formula: Callable[[Array], Any], *dtypes: str, **details: Any) -> None:
    def reference(x: Array) -> Any:
        return formula(x)

    op(name, one_tensor(), dtypes or ("float32",), model_sized=1, **details)(reference)


_exact("Ceil", np.ceil, kind=Kind.JUMPS)
_exact("Floor", np.floor, kind=Kind.JUMPS | Kind.SATURATES)
_exact(
    "Round", np.round, *NUMERIC, kind=Kind.JUMPS | Kind.SATURATES
)  # halves go to the even neighbour
_exact("IsNan", np.isnan)
_exact("IsInf", np.isinf)
_exact("IsFinite", np.isfinite)
_exact("LogicalNot", np.logical_not, *BOOL)


def _chosen_by_sign(x: Array, value: Any) -> Bounded:
    """Choose by sign. A processor that reads a subnormal as zero may still copy it unchanged."""
    result = Bounded.exact(value)
    if not dtype_of(x).is_float:
        return result
    return result.leave_open("subnormal flushed to zero", may_be_flushed(x))


_exact("Relu", lambda x: _chosen_by_sign(x, np.maximum(x, 0)), *NUMERIC, kind=Kind.SATURATES)
_exact("Relu6", lambda x: _chosen_by_sign(x, np.clip(x, 0, 6)), *NUMERIC, kind=Kind.SATURATES)


@op("Sign", one_tensor(), NUMERIC, kind=Kind.JUMPS | Kind.SATURATES)
def sign(x: Array) -> Bounded:
    # TensorFlow gives NaN; TensorFlow.js's own tests ask for 0.
    return _chosen_by_sign(x, np.sign(x)).leave_open("the sign of NaN", x != x)


@op("Abs", one_tensor(), NUMERIC)
def absolute(x: Array) -> Bounded:
    return Bounded.exact(np.abs(x)) if dtype_of(x).is_float else integer_result(np.abs, x)


@op("Neg", one_tensor(), NUMERIC)
def negative(x: Array) -> Bounded:
    return Bounded.exact(-x) if dtype_of(x).is_float else integer_result(np.negative, x)


@op("Square", one_tensor(), NUMERIC, bound="one rounding")
def square(fp: Arithmetic, x: Array) -> Bounded:
    return fp.mul(x, x) if dtype_of(x).is_float else integer_result(np.square, x)


@op("Reciprocal", one_tensor(), bound="the numeric model's division", kind=Kind.POLE)
def reciprocal(fp: Arithmetic, x: Array) -> Bounded:
    return fp.div(1.0, x)


@op("Elu", one_tensor(), bound="the numeric model's, for expm1")
def elu(fp: Arithmetic, x: Array) -> Bounded:
    return choose(x > 0, fp.of(x), function(fp, "expm1", x))


SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


@op("Selu", one_tensor(), bound="inherited from expm1 and two products")
def selu(fp: Arithmetic, x: Array) -> Bounded:
    return fp.mul(SELU_SCALE, choose(x > 0, fp.of(x), fp.mul(SELU_ALPHA, function(fp, "expm1", x))))


@op("LeakyRelu", one_tensor(alpha=(0.2, 0.01, 0.5, 0, 1, 3, -0.5)), bound="one product")
def leaky_relu(fp: Arithmetic, x: Array, *, alpha: float = 0.2) -> Bounded:
    return choose(x > 0, fp.of(x), fp.mul(alpha, x))


@op(
    "Step",
    one_tensor(alpha=(0, 0, 0.1, 2, -1)),
    bound="the rounding of alpha",
    differs="TensorFlow lacks it. TensorFlow.js documents `x > 0 ? 1 : alpha`, and keeps NaN.",
    kind=Kind.JUMPS,
)
def step(fp: Arithmetic, x: Array, *, alpha: float = 0) -> Bounded:
    return choose(x <= 0, fp.of(alpha), fp.of(np.where(x > 0, x.dtype.type(1), x)))


def _clip_calls(draw: Draw) -> Call:
    limits: tuple[float, ...] = (-100, -6, -2, -1, 0, 1, 3, 6, 255)
    if draw.dtype == "float32":
        limits += (-np.inf, -0.5, 0.1, 2.5, 1e30, np.inf)
    low, high = sorted(draw.permutation(limits)[:2])
    return Call({"x": draw.tensor(draw.shape())}, {"clipValueMin": low, "clipValueMax": high})


def _clip_traits(case: Case) -> Iterator[str]:
    # The public op answers this without the kernel. As a trait, shrinking never leads to it.
    if case.attrs["clipValueMin"] == case.attrs["clipValueMax"]:
        yield "equal-limits"


@op(
    "ClipByValue",
    _clip_calls,
    NUMERIC,
    bound="the rounding of the limits",
    traits=_clip_traits,
    kind=Kind.SATURATES,
)
def clip_by_value(fp: Arithmetic, x: Array, *, clipValueMin: float, clipValueMax: float) -> Bounded:
    require(clipValueMin <= clipValueMax, "attrs.clipValueMin: must not exceed clipValueMax")
    if not dtype_of(x).is_float:
        limits = np.array([clipValueMin, clipValueMax])
        require((limits == np.floor(limits)).all(), "attrs: the limits of integers must be whole")
        return Bounded.exact(np.clip(x.astype(float), clipValueMin, clipValueMax).astype(x.dtype))
    wide = fp.of(x)
    below_top = choose(wide.value >= clipValueMax, fp.of(clipValueMax), wide)
    return choose(wide.value <= clipValueMin, fp.of(clipValueMin), below_top)


def converted(fp: Arithmetic, x: Array, dtype: str) -> Bounded:
    """Return `x` in another dtype: floats truncate towards zero, and all but zero is true."""
    row, target = DTYPES[dtype], DTYPES[dtype].numpy
    if row.is_float and x.dtype != target:
        exact = x.astype(target) == x.astype(np.float64)
        rounded = Arithmetic(fp.numerics, dtype).result(x.astype(np.float64), 0.0)
        return choose(exact, Bounded.exact(x.astype(target)), rounded)
    if row.is_integer and not dtype_of(x).is_bool:
        whole = np.trunc(x.astype(np.float64)) if dtype_of(x).is_float else x
        fits = (whole >= row.lowest) & (whole < row.largest + 1)
        value = np.where(fits | (not dtype_of(x).is_float), whole, 0).astype(target)
        return Bounded.exact(value).leave_open("cast of an out-of-range value", ~fits)
    return Bounded.exact(x.astype(target))


_CASTS = (*ANY, "complex64")


@op(
    "Cast",
    one_tensor(dtype=_CASTS),
    _CASTS,
    bound="exact, but for one rounding to float32",
    fills=3,
    kind=Kind.CASTS | Kind.POLYNOMIAL,
)
def cast(
    fp: Arithmetic, x: Array, *, dtype: Literal["float32", "int32", "bool", "complex64"] = "float32"
) -> Bounded:
    if dtype_of(x).is_complex and dtype != "complex64":
        subnormal = (x.real != 0) & (np.abs(x.real) < fp.tiny)  # whatever the other part is
        return converted(fp, x.real, dtype).leave_open("subnormal flushed to zero", subnormal)
    if not dtype_of(x).is_complex and dtype == "complex64":
        real = converted(fp, x, "float32")
        return Bounded(real.value.astype(np.complex128), dtype, real.error)
    return converted(fp, x, dtype)
