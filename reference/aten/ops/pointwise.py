"""The ops on each element by itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ....core import DTYPES, Case, dtype_of
from ...drawing import Call, Draw, Tensor, between, mapped, mostly
from ...formulas.tracked import Tracked
from ...op import Kind, require
from ..elementwise import divide_rounding, elu, sigmoid, softplus
from ..indexing import plus
from ..layout import along
from ..schemas import NUMBER
from .declaring import EVERY, FLOATS, INTEGERS, NUMBERS, Meaning, declare_ops
from .drawing import Strategy, is_float, number, one_tensor, resized, some_dtype
from .promotion import Named, common, floating

_SELU = (1.6732632423543772, 1.0507009873554805)  # its alpha and its scale
_BITS = (*INTEGERS, "bool")
_SIGNED = tuple(dtype for dtype in NUMBERS if dtype != "uint8")
_TO_FLOAT, _IN_COMMON = Meaning(operands=floating), Meaning(operands=common)
_MAY_OVERFLOW = Meaning(operands=common, overflows=True)
_TO_BOOL = Meaning(operands=common, results=["bool"])
# -1 would make the lowest integer overflow, which ends the process.
_divisors = mapped(lambda x: x if dtype_of(x).is_float else np.where((x == 0) | (x == -1), 3, x))
_exponents = mapped(lambda x: x if dtype_of(x).is_float else x % 4)

for _names, _low, _high in (
    ("acos asin atanh", -1, 1),
    ("acosh", 1, 9),
    ("log log2 log10 log1p sqrt rsqrt", 0, 9),
    ("asinh atan cos cosh erf exp exp2 expm1 reciprocal sin sinh tan", -9, 9),
):
    _calls = one_tensor(values=mostly(between(_low, _high)))
    declare_ops(_names, _calls, (*FLOATS, "int64"), _TO_FLOAT)
declare_ops("tanh sigmoid", one_tensor(), (*FLOATS, "int64"), _TO_FLOAT, kind=Kind.SATURATES)
declare_ops("abs neg", one_tensor(), _SIGNED, _MAY_OVERFLOW, kind=Kind.EXACT)
declare_ops("relu", one_tensor(), NUMBERS, kind=Kind.EXACT | Kind.CLAMPS)
declare_ops("ceil floor round trunc sign", one_tensor(), _SIGNED, kind=Kind.EXACT | Kind.JUMPS)
declare_ops("isinf isnan logical_not", one_tensor(), EVERY, _TO_BOOL, kind=Kind.EXACT)
declare_ops("bitwise_not", one_tensor(), _BITS, kind=Kind.EXACT)
declare_ops("square", one_tensor(), NUMBERS, replace(_MAY_OVERFLOW, function=lambda x: x * x))


def _with(**options: tuple[Any, ...]) -> Strategy:
    return one_tensor(lambda draw, _: {name: draw.pick(*each) for name, each in options.items()})


def _gate(x: Any) -> Any:
    return np.clip(x + 3, 0, 6) / 6


declare_ops("silu", one_tensor(), FLOATS)
declare_ops("gelu", _with(approximate=("none", "tanh")), FLOATS, model_sized=2)
declare_ops("elu", _with(alpha=(1, 0.5, 2), scale=(1, 1, 1.5), input_scale=(1, 1, 0.5)), FLOATS)
declare_ops("leaky_relu", _with(negative_slope=(0.01, 0.2, 2, -0.5)), FLOATS)
declare_ops("softplus", _with(beta=(1, 2, 0.5), threshold=(20, 20, 2)), FLOATS)
declare_ops("hardtanh", _with(min_val=(-1, 0, -2.5), max_val=(1, 6, 0.5)), FLOATS, kind=Kind.EXACT)
declare_ops("relu6", one_tensor(), FLOATS, Meaning(lambda x: np.clip(x, 0, 6)), kind=Kind.EXACT)
declare_ops("hardsigmoid", one_tensor(), FLOATS, Meaning(_gate), kind=Kind.SATURATES)
declare_ops("hardswish", one_tensor(), FLOATS, Meaning(lambda x: x * np.clip(x + 3, 0, 6) / 6))
declare_ops("mish", one_tensor(), FLOATS, Meaning(lambda x: x * np.tanh(softplus(x))))
declare_ops("log_sigmoid", one_tensor(), FLOATS, Meaning(lambda x: -softplus(-x, 1, np.inf)))
declare_ops("selu", one_tensor(), FLOATS, Meaning(lambda x: elu(x, *_SELU)))
declare_ops(
    "nan_to_num",
    _with(nan=(None, 1.5), posinf=(None, 100.0), neginf=(None, -7.0)),
    FLOATS,
    kind=Kind.EXACT,
)


def _glu_calls(draw: Draw) -> Call:
    axis = draw.axis(len(shape := draw.shape(1, 4, empty=False, limit=3000)))
    return Call({"self": draw.tensor(resized(shape, axis, 2 * shape[axis]))}, {"dim": axis})


def _glu(x: Any, dim: int) -> Any:
    half, odd = divmod(x.shape[dim], 2)
    require(not odd, "inputs.self: must have an even size along dim")
    return x[along(x, dim, slice(half))] * sigmoid(x[along(x, dim, slice(half, None))])


def _prelu_calls(draw: Draw) -> Call:
    shape = draw.shape(2, 4, empty=False)
    return Call({"self": draw.tensor(shape), "weight": draw.tensor([draw.pick(1, shape[1])])})


def _prelu(x: Any, weight: Any) -> Any:
    require(weight.size in (1, *x.shape[1:2]), "inputs.weight: must have one value per channel")
    return np.where(x > 0, x, x * weight.reshape((-1, *[1] * (x.ndim - 2))[: x.ndim]))


declare_ops("glu", _glu_calls, FLOATS, Meaning(_glu))
declare_ops("prelu", _prelu_calls, FLOATS, Meaning(_prelu))


def _broadcasting(draw: Draw, *ports: str, mixed: bool = False, values: Any = None) -> Any:
    """Draw tensors that broadcast. The last gets `values`, and if `mixed` at times any dtype."""
    shape, whole = draw.shape(0, 5), draw.pick(0, 0, len(ports) - 1)
    shapes = [shape if at == whole else draw.broadcastable(shape) for at in range(len(ports))]
    dtypes = NUMBERS if mixed and draw.dtype != "bool" and draw.one_in(4) else (draw.dtype,)
    tensors = {port: draw.tensor(own) for port, own in zip(ports, shapes, strict=True)}
    return tensors | {ports[-1]: Tensor(some_dtype(draw, dtypes), shapes[-1], values)}


def _binary(
    form: str, more: Callable[[Draw], dict[str, Any]] = lambda draw: {}, **how: Any
) -> Strategy:
    """Return a strategy whose second operand is a "tensor", a "scalar", or "either"."""
    port, mixed = how.get("port", "other"), how.get("mixed", True)

    def calls(draw: Draw) -> Call:
        if form == "tensor" or (form == "either" and not draw.one_in(4)):
            tensors = _broadcasting(draw, "self", port, mixed=mixed, values=how.get("values"))
            return Call(tensors, more(draw))
        other = number(draw, promotes=mixed, zero=how.get("values") is not _divisors)
        name = NUMBER if form == "either" else port
        return Call({"self": draw.tensor(draw.shape(0, 5))}, {name: other, **more(draw)})

    return calls


def _alpha(draw: Draw) -> dict[str, Any]:
    return {"alpha": draw.pick(1, 1, 2, -0.5 if is_float(draw) else 3)}


def _rounding(draw: Draw) -> dict[str, Any]:
    return {"rounding_mode": draw.pick(None, "trunc", "floor", "trunc", "floor")}


def _of_quotient(named: Named) -> str:
    return common(named) if named["rounding_mode"] else floating(named)


def _rounded_quotient(a: Any, b: Any, rounding_mode: str | None = "floor") -> Any:
    quotient = divide_rounding(a, b, rounding_mode=rounding_mode)
    if rounding_mode != "floor" or not quotient.is_float:
        return quotient
    # With an infinity, Python's rule and the floor of the quotient differ, and PyTorch has both.
    is_open = np.isinf(a.value) | np.isinf(divisor := getattr(b, "value", b))
    # PyTorch takes the exact remainder off first, so a whole quotient is never one too low.
    is_whole = (np.fmod(a.value, divisor) == 0) & (a.error == 0) & (getattr(b, "error", 0) == 0)
    is_whole &= np.abs(whole := a.value / divisor) <= 256  # which every float holds
    value, error = np.where(is_whole, whole, quotient.value), np.where(is_whole, 0, quotient.error)
    return Tracked(quotient.run, value, np.where(is_open, np.inf, error), quotient.type_name)


def _require_divisible(case: Case) -> None:
    x, divisor = case.inputs["self"], case.inputs.get("other")
    divisor = (
        np.array(case.attrs.get("other", case.attrs.get(NUMBER))) if divisor is None else divisor
    )
    if dtype_of(x).is_integer and not dtype_of(divisor).is_float:
        overflows = (x == dtype_of(x).lowest) & (divisor == -1)
        require(
            not (overflows | (divisor == 0)).any(), "inputs: an integer division must be defined"
        )


_SUM = Kind.COMBINES | Kind.POLYNOMIAL
for _overload, _form in (("Tensor", "either"), ("Scalar", "scalar")):
    _strict = _overload.lower()
    declare_ops(
        f"add.{_overload} sub.{_overload}",
        _binary(_form, _alpha),
        NUMBERS,
        _MAY_OVERFLOW,
        kind=_SUM,
    )
    declare_ops(f"mul.{_overload}", _binary(_form), EVERY, _MAY_OVERFLOW, kind=_SUM)
    declare_ops(f"div.{_overload}", _binary(_form), NUMBERS, _TO_FLOAT, kind=Kind.COMBINES)
    _division = {"kind": Kind.COMBINES | Kind.JUMPS, "rule": _require_divisible}
    declare_ops(
        f"div.{_overload}_mode",
        _binary(_form, _rounding, values=_divisors),
        NUMBERS,
        Meaning(_rounded_quotient, operands=_of_quotient),
        **_division,
    )
    declare_ops(
        f"remainder.{_overload} fmod.{_overload}",
        _binary(_strict, values=_divisors),
        NUMBERS,
        _IN_COMMON,
        **_division,
    )
    _exact: dict[str, Any] = {"kind": Kind.EXACT | Kind.COMBINES}
    _compares = " ".join(f"{name}.{_overload}" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
    declare_ops(_compares, _binary(_strict), EVERY, _TO_BOOL, **_exact)
    _bitwise = " ".join(f"bitwise_{name}.{_overload}" for name in ("and", "or", "xor"))
    declare_ops(_bitwise, _binary(_strict, mixed=False), _BITS, _IN_COMMON, **_exact)
declare_ops(
    "floor_divide",
    _binary("either", values=_divisors),
    NUMBERS,
    Meaning(_rounded_quotient, operands=common),
    **_division,
)
declare_ops("rsub.Scalar", _binary("scalar", _alpha), NUMBERS, _MAY_OVERFLOW, kind=_SUM)
declare_ops("maximum minimum", _binary("tensor"), EVERY, _IN_COMMON, **_exact)
declare_ops("atan2", _binary("tensor"), FLOATS, _TO_FLOAT, kind=Kind.COMBINES)
declare_ops(
    "logical_and logical_or logical_xor",
    _binary("tensor"),
    EVERY,
    Meaning(results=["bool"]),
    **_exact,
)


def _power_calls(draw: Draw) -> Call:
    exponent = draw.pick(2, 3, 1, 0, 0.5, -0.5, 2.0, 1.5, *(-1, -2) * is_float(draw))
    return Call({"self": draw.tensor(draw.shape(0, 5), _bases(draw))}, {"exponent": exponent})


def _tensor_power_calls(draw: Draw) -> Call:
    tensors = _broadcasting(draw, "self", "exponent", values=_exponents)
    return Call(tensors | {"self": replace(tensors["self"], values=_bases(draw))})


def _bases(draw: Draw) -> Any:
    return mostly(between(0, 4)) if is_float(draw) else None


def _exponential_calls(draw: Draw) -> Call:
    base = draw.pick(2, 10, 0.5, 1, 2.0, -2)
    return Call({"exponent": draw.tensor(draw.shape(0, 5), _exponents)}, {"self": base})


_POWER = {"kind": Kind.POWER | Kind.STEERED}
declare_ops("pow.Tensor_Scalar", _power_calls, NUMBERS, _MAY_OVERFLOW)
declare_ops("pow.Tensor_Tensor", _tensor_power_calls, NUMBERS, _MAY_OVERFLOW, **_POWER)
declare_ops("pow.Scalar", _exponential_calls, _SIGNED, _MAY_OVERFLOW)


def _limits(draw: Draw, shape: Any, names: tuple[str, ...] = ()) -> dict[str, Any]:
    names = names or draw.pick(("min", "max"), ("min", "max"), ("min",), ("max",))
    return {name: number(draw, promotes=True) for name in names}


def _tensor_limits(draw: Draw) -> Call:
    return Call(_broadcasting(draw, "self", *draw.pick(("min", "max"), ("min",), ("max",))))


def _require_limit(case: Case) -> None:
    limits = (case.inputs.get(name, case.attrs.get(name)) for name in ("min", "max"))
    require(any(limit is not None for limit in limits), "inputs: need min or max")


_CLAMP = {"kind": Kind.EXACT | Kind.CLAMPS, "rule": _require_limit}
_CLIP = replace(_IN_COMMON, function=lambda x, low, high: _clipped(x, low, high))


def _clipped(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


declare_ops("clamp", one_tensor(_limits), NUMBERS, _CLIP, **_CLAMP)
declare_ops("clamp.Tensor", _tensor_limits, NUMBERS, _CLIP, **_CLAMP)
for _end in ("min", "max"):
    _calls = one_tensor(partial(_limits, names=(_end,)))
    declare_ops(f"clamp_{_end}", _calls, NUMBERS, _IN_COMMON, **_CLAMP)


def _choosing(mask: str, *ports: str, scalar: str = "") -> Strategy:
    def calls(draw: Draw) -> Call:
        tensors = _broadcasting(draw, *ports, mixed=len(ports) > 1)
        shape = np.broadcast_shapes(*(x.shape for x in tensors.values()))
        attrs = {scalar: number(draw, promotes=scalar != "value")} if scalar else {}
        if scalar and is_float(draw) and draw.one_in(4):
            attrs[scalar] = draw.pick(-np.inf, DTYPES[draw.dtype].lowest)  # as masks have
        return Call({mask: Tensor("bool", draw.broadcastable(shape)), **tensors}, attrs)

    return calls


declare_ops("where.self", _choosing("condition", "self", "other"), EVERY, _IN_COMMON, **_exact)
_WHERE = replace(_IN_COMMON, function=np.where)
for _scalar, _tensor in (("other", "self"), ("self", "other")):
    _calls = _choosing("condition", _tensor, scalar=_scalar)
    declare_ops(f"where.Scalar{_scalar.title()}", _calls, NUMBERS, _WHERE, **_exact)
declare_ops("masked_fill.Scalar", _choosing("mask", "self", scalar="value"), EVERY, **_exact)


def _addcmul_calls(draw: Draw) -> Call:
    return Call(_broadcasting(draw, "self", "tensor1", "tensor2"), {"value": number(draw)})


def _lerp_calls(draw: Draw) -> Call:
    return Call(_broadcasting(draw, "self", "end"), {"weight": draw.pick(0.25, 0.5, 0.9, 0, 1, 2)})


def _lerp(start: Any, end: Any, weight: float) -> Any:
    """Return the interpolation, which a kernel may take from either end."""
    forward, backward = start + (end - start) * weight, end - (end - start) * (1 - weight)
    return plus(forward, np.fmax(backward.error - forward.error, 0))


def _addcmul(x: Any, a: Any, b: Any, *, value: float) -> Any:
    """Return the sum, whose three factors a kernel may multiply in either order."""
    y, other = x + a * b * value, x + a * value * b
    if not y.is_float:
        return y
    is_apart = np.isfinite(y.value) != np.isfinite(other.value)
    return plus(y, np.where(is_apart, np.inf, np.fmax(other.error - y.error, 0)))


declare_ops(
    "addcmul", _addcmul_calls, NUMBERS, replace(_MAY_OVERFLOW, function=_addcmul), kind=_SUM
)
declare_ops("lerp.Scalar", _lerp_calls, FLOATS, Meaning(_lerp), kind=Kind.COMBINES)
