"""Elementary functions, with the error that a numeric model allows in each."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from ...core import Array, peak
from ...core.numerics import APPROXIMATE, SHADER_FUNCTIONS_IN_HALF, Accuracy
from .arithmetic import ULP, Arithmetic, Operand, finite_magnitude
from .bounded import Bounded, Caution, choose
from .erf import erf

# Each is monotonic, or even and monotonic in |x|, or in _PERIODIC: `_carried` relies on it.
TRUE_VALUES: dict[str, Callable[[Array], Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": erf,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
}
_PERIODIC = ("sin", "cos")
_EXIST_FOR_ZERO = ("expm1", "log1p")  # their one purpose is to be accurate near 0
# In a dtype narrower than float32, ULP of that dtype: the OpenCL extension cl_khr_fp16, "Relative
# Error as ULPs". It allows most functions 2, and these more.
_NARROW_ULPS, _NARROW_ULPS_OF = 2, {"pow": 4, "erf": 4}
_IN_HALF = {*SHADER_FUNCTIONS_IN_HALF, "sqrt"}


def function(fp: Arithmetic, name: str, x: Operand) -> Bounded:
    """Apply an elementary function of TRUE_VALUES to `x`, with the numeric model's error."""
    x = fp.of(x)
    value = np.asarray(TRUE_VALUES[name](x.value))
    if not fp.tracks_error:
        return fp.result(value, 0.0)
    accuracy = fp.functions.get(name, fp.numerics.other_functions)
    if accuracy is None and name in _SHADER_BUILTINS:
        return _inheriting(value, _SHADER_BUILTINS[name](fp, x))
    carried = _carried(name, x, value)
    direct = _within(fp, accuracy or APPROXIMATE, value, carried, x, name=name)
    if name in _EXIST_FOR_ZERO:
        lost = np.where(np.abs(value) > 2 * fp.tiny, np.abs(value) / 2, np.inf) + carried
        direct = replace(direct, cautions=(Caution("all precision is lost near 0", lost),))
    if name == "log" and not fp.numerics.full_range:
        # GLSL, "Exponential Functions": log is undefined for x <= 0. WGSL may assume no infinity.
        return direct.leave_open("the logarithm of zero in a shader", np.abs(x.value) < fp.tiny)
    if (accuracy is None or fp.eps > ULP) and name in _COMPOSITES:
        # No specification has it, so a backend may approximate it or use the formula.
        composed = _COMPOSITES[name](fp, x)
        error = np.where(np.isfinite(composed.error), composed.error, 0.0)
        return replace(direct, error=np.maximum(direct.error, error), open=composed.open)
    return direct


def root(fp: Arithmetic, name: Literal["sqrt", "rsqrt"], x: Operand) -> Bounded:
    """A root as a step of a formula, where an absolute error would be scaled up without limit."""
    if name in fp.functions or not (accuracy := fp.numerics.other_functions):
        return function(fp, name, x)
    x = fp.of(x)
    value = np.asarray(TRUE_VALUES[name](x.value))
    # At 1, where its two parts are as large, that is the same error.
    relative = Accuracy(accuracy.ulps + accuracy.absolute / ULP)
    return _within(fp, relative, value, _carried(name, x, value), x)


def power(fp: Arithmetic, base: Operand, exponent: Operand) -> Bounded:
    base, exponent = fp.of(base), fp.of(exponent)
    value = np.asarray(np.power(base.value, exponent.value))
    if not fp.tracks_error:
        return fp.result(value, 0.0)
    if "pow" not in fp.functions:
        # Shaders inherit pow from exp2(y·log2 x), and define it for a positive base only.
        size = replace(base, value=np.asarray(np.abs(base.value)))
        formula = function(fp, "exp", fp.mul(exponent, function(fp, "log", size)))
        undefined = base.value <= 0
        undefined = undefined | np.isinf(base.value) | np.isinf(exponent.value)
        reason = "pow of a negative, zero or infinite number in a shader"
        return _inheriting(value, formula).leave_open(reason, undefined)
    carried: Any = 0.0
    if not (base.is_exact and exponent.is_exact):
        corners = [
            np.power(base.value + i * base.error, exponent.value + j * exponent.error)
            for i in (-1, 1)
            for j in (-1, 1)
        ]
        carried = _spread(corners, value)
    return _within(fp, fp.functions["pow"], value, carried, base, exponent, name="pow")


def atan2(fp: Arithmetic, y: Array, x: Array) -> Bounded:
    rise, run = fp.of(y), fp.of(x)
    accuracy = fp.functions.get("atan2", APPROXIMATE)
    angle = _within(fp, accuracy, np.arctan2(rise.value, run.value), 0.0, rise, run, name="atan2")
    if fp.numerics.full_range:
        return angle
    # WGSL promises an accuracy for an x that it may divide by, and a finite, normal y.
    largest = 1 / fp.tiny if fp.is_half_shader else 2.0**126
    usual = (abs(run.value) >= fp.tiny) & (abs(run.value) <= largest)
    usual = usual & (abs(rise.value) >= fp.tiny) & np.isfinite(rise.value)
    return angle.leave_open("atan2 outside the shader's range", ~usual)


def _within(
    fp: Arithmetic,
    accuracy: Accuracy,
    value: Array,
    carried: Any,
    x: Bounded,
    *others: Bounded,
    name: str = "",
) -> Bounded:
    size = finite_magnitude(x.value) if accuracy.ulps_per_x or accuracy.domain < math.inf else 0.0
    ulps = accuracy.ulps + accuracy.ulps_per_x * size
    relative = ulps * fp.ulp
    if fp.is_half_shader and name in _IN_HALF:
        relative = ulps * fp.eps
    elif fp.eps > ULP:
        relative = relative + _NARROW_ULPS_OF.get(name, _NARROW_ULPS) * fp.eps
    elif fp.u > ULP:
        relative = relative + fp.u  # the float32 result is stored in half floats
    result = fp.result(value, carried, x, *others, relative=relative)
    if accuracy.absolute:
        floor = accuracy.absolute * fp.ulp / ULP + (result.error if accuracy.additive else carried)
        result = result.with_error(np.fmax(result.error, floor))
    if accuracy.domain < math.inf:
        return result.leave_open("argument outside the accurate range", size > accuracy.domain)
    return result


def _carried(name: str, x: Bounded, value: Array) -> Any:
    """Return how far the function moves over the interval that its argument may lie in."""
    if x.is_exact:
        return 0.0
    if name in _PERIODIC:
        return x.error  # their slope is at most 1
    low, high = x.value - x.error, x.value + x.error
    if name == "sqrt":
        low = np.where(x.value >= 0, np.maximum(low, 0), low)  # rounding keeps a square's sign
    return _spread([TRUE_VALUES[name](low), TRUE_VALUES[name](high)], value)


def _spread(ends: list[Any], value: Array) -> Array:
    spread = np.asarray(reduce(np.maximum, (np.abs(end - value) for end in ends)))
    if peak(spread) >= 0:
        return spread
    return np.where(np.isnan(spread) & np.isfinite(value), np.inf, spread)


def _inheriting(value: Array, formula: Bounded) -> Bounded:
    """The true value with the formula's error. Where the formula breaks down, none exists."""
    agrees = np.isfinite(formula.value) & np.isfinite(value)
    same = (formula.value == value) | (np.isnan(formula.value) & np.isnan(value))
    drift = np.where(agrees, np.abs(np.abs(formula.value) - np.abs(value)), 0.0)
    return replace(formula, value=value, error=formula.error + drift).unjudged(~(agrees | same))


def _at_least(formula: Bounded, absolute: float) -> Bounded:
    return replace(formula, error=np.maximum(formula.error, absolute))


def _hyperbolic(fp: Arithmetic, x: Bounded, combine: Callable[..., Bounded]) -> Bounded:
    return fp.mul(combine(function(fp, "exp", x), function(fp, "exp", fp.neg(x))), 0.5)


def _log_of_root(fp: Arithmetic, x: Bounded, offset: float) -> Bounded:
    return function(fp, "log", fp.add(x, function(fp, "sqrt", fp.add(fp.mul(x, x), offset))))


def _arc(fp: Arithmetic, name: str, x: Bounded, absolute: float) -> Bounded:
    """atan2 of x and sqrt(1 − x²): the root's error moves the angle by no more than itself."""
    cosine = function(fp, "sqrt", fp.sub(1.0, fp.mul(x, x)))
    value = np.asarray(TRUE_VALUES[name](x.value))
    angle = _within(fp, fp.functions["atan2"], value, cosine.error + x.error, x, name="atan2")
    return _at_least(angle, 3.91e-3 if fp.is_half_shader else absolute)


def _sqrt(fp: Arithmetic, x: Bounded) -> Bounded:
    """1/inverseSqrt(x): the errors of the two steps add."""
    ulps = fp.functions["rsqrt"].ulps + fp.functions["div"].ulps
    value = np.asarray(np.sqrt(x.value))
    return _within(fp, Accuracy(ulps), value, _carried("sqrt", x, value), x, name="sqrt")


def _sigmoid(fp: Arithmetic, x: Bounded) -> Bounded:
    decay = function(fp, "exp", replace(x, value=np.asarray(-np.abs(x.value))))
    result = fp.div(choose(x.value < 0, decay, fp.of(1.0)), fp.add(1.0, decay))
    # As 1/(1 + exp(−x)) it is zero once the exponential overflows, a little past the normal range.
    return result.widened(np.where(decay.value - decay.error < 1 / fp.largest, decay.value, 0.0))


# The formulas that WGSL, "Floating Point Accuracy", has these built-in functions inherit from.
_SHADER_BUILTINS: dict[str, Callable[[Arithmetic, Bounded], Bounded]] = {
    "sqrt": _sqrt,
    "tan": lambda fp, x: fp.div(function(fp, "sin", x), function(fp, "cos", x)),
    "asin": lambda fp, x: _arc(fp, "asin", x, 6.81e-5),
    "acos": lambda fp, x: _arc(fp, "acos", x, 6.77e-5),
    "sinh": lambda fp, x: _hyperbolic(fp, x, fp.sub),
    "cosh": lambda fp, x: _hyperbolic(fp, x, fp.add),
    "tanh": lambda fp, x: _at_least(fp.div(function(fp, "sinh", x), function(fp, "cosh", x)), 1e-5),
    "asinh": lambda fp, x: _log_of_root(fp, x, 1.0),
    "acosh": lambda fp, x: _log_of_root(fp, x, -1.0),
    "atanh": lambda fp, x: fp.mul(function(fp, "log", fp.div(fp.add(1.0, x), fp.sub(1.0, x))), 0.5),
}

_COMPOSITES: dict[str, Callable[[Arithmetic, Bounded], Bounded]] = {
    "expm1": lambda fp, x: fp.sub(function(fp, "exp", x), 1.0),
    "log1p": lambda fp, x: function(fp, "log", fp.add(1.0, x)),
    "sigmoid": _sigmoid,
    "softplus": lambda fp, x: function(fp, "log", fp.add(function(fp, "exp", x), 1.0)),
}
