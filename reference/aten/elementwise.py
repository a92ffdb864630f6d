"""ATen's ops on each element by itself, and their gradients."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core import DTYPES
from ..bounds import Bounded, function, root
from ..formulas.arithmetic import erf
from ..formulas.tracked import RULES, Tracked, as_floats, holds_floats, tracked
from .table import Form, Held, cover_all, covers, unrounded

_GELU_SCALE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715
_EXP_ROUNDINGS = 4


def _both(name: str, scalar_first: bool = False) -> str:
    return f"{name}.Tensor {name}.Scalar" + f" {name}.Scalar_Tensor" * scalar_first


def as_float(x: Any) -> Any:
    return as_floats(x)[1][0] if isinstance(x, Tracked) else x


def sigmoid(x: Any) -> Any:
    return RULES["expit"](x)


def _scaled(x: Any, alpha: float) -> Any:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * alpha


@covers(_both("div"), Form.POINTWISE)
def divide(a: Any, b: Any) -> Any:
    if isinstance(b, Tracked) and not b.is_float and b.error.any():
        # A count of ties, which rounding decides. It is at least 1 where it is used.
        a, count = as_float(tracked(b, a)), Tracked.exact(b.run, b.value)
        doubt = np.where(b.error, np.abs(a.value) + a.error, 0)
        return Tracked.of(b.run, (a / count).bounded.widened(doubt), a.type_name)
    return as_float(a) / as_float(b)


@covers("div.Tensor_mode div.Scalar_mode", Form.POINTWISE)
def divide_rounding(
    a: Any, b: Any, *, rounding_mode: str | None = None, held: Held = unrounded
) -> Any:
    if not rounding_mode:
        return divide(a, b)
    if holds_floats([a, b]):
        return (np.floor if rounding_mode == "floor" else np.trunc)(held(divide(a, b)))
    return a // b if rounding_mode == "floor" else (a - np.fmod(a, b)) // b


def _remainder(mode: str, a: Any, b: Any) -> Any:
    if not holds_floats([a, b]):
        return (np.remainder if mode == "floor" else np.fmod)(a, b)
    return a - divide_rounding(a, b, rounding_mode=mode) * b


@covers("exp", Form.POINTWISE)
def exp(x: Tracked) -> Any:
    """Return the exponential, which a kernel may take as exp2(c·a − c·b), or exp(a − logsumexp)."""
    if x.origin.spread is None or x.origin.spread.shape != x.shape:
        return np.exp(x)
    lost = _EXP_ROUNDINGS * x.run.arithmetic(x.type_name).u * x.origin.spread
    return np.exp(Tracked(x.run, x.value, x.error + lost, x.type_name))


@covers("rsqrt", Form.POINTWISE)
def rsqrt(x: Any) -> Tracked:
    fp, (held,) = as_floats(x)
    return Tracked.of(held.run, root(fp, "rsqrt", held.bounded), held.type_name)


@covers("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", Form.POINTWISE)
def power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent == 0:
        return np.ones(base.shape)
    return np.power(base, exponent)


def _softplus(x: Any) -> Tracked:
    fp, (held,) = as_floats(x)
    result: Bounded = function(fp, "softplus", held.bounded)
    return Tracked.of(held.run, result, held.type_name)


def _gelu_tanh(x: Any) -> Any:
    return np.tanh(_GELU_SCALE * (x + _GELU_CUBE * x**3))


@covers("gelu", Form.ROUNDS)
def gelu(x: Any, *, approximate: str = "none") -> Any:
    return 0.5 * x * (1 + (_gelu_tanh(x) if approximate == "tanh" else erf(x * math.sqrt(0.5))))


@covers("gelu_backward", Form.ROUNDS)
def gelu_backward(gradient: Any, x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        bent = _gelu_tanh(x)
        slope = _GELU_SCALE * (1 + 3 * _GELU_CUBE * x * x) * (1 - bent * bent)
        return gradient * (0.5 * (1 + bent) + 0.5 * x * slope)
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return gradient * (0.5 * (1 + erf(x * math.sqrt(0.5))) + x * density)


@covers("silu_backward", Form.ROUNDS)
def silu_backward(gradient: Any, x: Any) -> Any:
    gate = sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


@covers("elu", Form.ROUNDS)
def elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return np.where(x > 0, x * scale, np.expm1(np.minimum(x, 0) * input_scale) * (alpha * scale))


@covers("softplus", Form.ROUNDS)
def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return np.where(x * beta > threshold, x, _softplus(x * beta) / beta)


@covers("nan_to_num", Form.EXACT)
def nan_to_num(x: Tracked, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.is_float:
        return x
    largest = DTYPES[x.type_name].largest
    ends = (largest if posinf is None else posinf, -largest if neginf is None else neginf)
    return np.where(np.isnan(x), nan or 0.0, np.where(np.isinf(x), np.where(x > 0, *ends), x))


def _logical(combine: Callable[..., Any], *operands: Tracked) -> Any:
    return combine(*(x.astype(bool) for x in operands))


def _unless_whole(step: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: step(x) if x.is_float else x


_UNARY = (
    *(np.acos, np.acosh, np.asin, np.asinh, np.atan, np.atanh, np.cos, np.cosh, np.sin, np.sinh),
    *(np.tan, np.tanh, np.exp2, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt),
    np.reciprocal,
)
for _step in _UNARY:
    covers(_step.__name__.replace("arc", "a"), Form.POINTWISE)(lambda x, f=_step: f(as_float(x)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    covers(_both(_name), Form.POINTWISE)(getattr(operator, _name))
for _name in ("and", "or", "xor"):
    covers(_both(f"bitwise_{_name}", True), Form.EXACT)(getattr(np, f"bitwise_{_name}"))
    covers(f"logical_{_name}", Form.EXACT)(partial(_logical, getattr(np, f"logical_{_name}")))

cover_all(
    Form.POINTWISE,
    {
        _both("add"): lambda a, b, alpha=1: a + _scaled(b, alpha),
        _both("sub"): lambda a, b, alpha=1: a - _scaled(b, alpha),
        _both("rsub"): lambda a, b, alpha=1: b - _scaled(a, alpha),
        _both("mul"): operator.mul,
        _both("fmod"): partial(_remainder, "trunc"),
        _both("remainder", True): partial(_remainder, "floor"),
        "floor_divide floor_divide.Scalar": partial(divide_rounding, rounding_mode="floor"),
        "addcmul": lambda x, a, b, *, value=1: x + _scaled(a * b, value),
        "addcdiv": lambda x, a, b, *, value=1: x + _scaled(a / b, value),
        "atan2": lambda y, x: np.arctan2(as_float(y), as_float(x)),
        "erf": lambda x: erf(as_float(x)),
        "erfc": lambda x: 1 - erf(as_float(x)),
        "hypot": np.hypot,
        "sigmoid": sigmoid,
        "silu": lambda x: x * sigmoid(x),
        "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
        "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
        "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
    },
)
cover_all(
    Form.EXACT,
    {
        "neg": operator.neg,
        "abs": np.abs,
        "sign sgn": lambda x: np.where(np.isnan(x), 0, np.sign(x)) if x.type_name != "bool" else x,
        "ceil": _unless_whole(np.ceil),
        "floor": _unless_whole(np.floor),
        "round": _unless_whole(np.rint),
        "trunc": _unless_whole(np.trunc),
        "isnan": np.isnan,
        "isinf": np.isinf,
        "bitwise_not": np.invert,
        "logical_not": partial(_logical, np.logical_not),
        f"{_both('bitwise_left_shift', True)} {_both('__lshift__')}": np.left_shift,
        f"{_both('bitwise_right_shift', True)} {_both('__rshift__')}": np.right_shift,
        "maximum max.other": np.maximum,
        "minimum min.other": np.minimum,
        "fmax": np.fmax,
        "fmin": np.fmin,
        "relu": lambda x: np.maximum(x, 0),
        "clamp clamp.Tensor": lambda x, min=None, max=None: np.clip(x, min, max),
        "clamp_min clamp_min.Tensor": np.maximum,
        "clamp_max clamp_max.Tensor": np.minimum,
        "hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
        "where.self": np.where,
        _both("masked_fill"): lambda x, mask, value: np.where(mask, value, x),
        "threshold_backward": lambda gradient, x, limit: np.where(x <= limit, 0, gradient),
    },
)
