"""Arithmetic and the elementary functions of a formula.

A kernel needn't take the formula's steps. It may add in any order, move a factor or an addend into
a sum, multiply by a reciprocal, and take 1/(1 + exp) for a sigmoid.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded, function, power, root
from ..bounds.arithmetic import finite_magnitude
from ..bounds.functions import TRUE_VALUES, atan2
from ..op import require_shape
from .tracked import RULES, Addends, Tracked, as_floats, covers

_NUMPY_NAMES = {"sigmoid": "expit"} | {
    name: f"arc{name[1:]}" for name in TRUE_VALUES if name.startswith("a")
}
_MULTIPLIED_OUT = (1, 2, 3, 4)  # the powers that a kernel takes by products


def broadcast_floats(*operands: Any) -> tuple[Arithmetic, list[Tracked]]:
    fp, floats = as_floats(*operands)
    require_shape(np.broadcast_shapes(*(x.shape for x in floats)))
    return fp, floats


def _step(result: Bounded, a: Tracked, b: Tracked, absorbing: Any, **origin: Any) -> Tracked:
    """Return a result, unjudged where the step makes a NaN or has one that a kernel may skip.

    Such are ∞ − ∞, which another formula avoids, and NaN times a mask's zero.
    """
    if (is_nan := np.isnan(result.value)).any():
        passed_on = (np.isnan(a.value) & ~absorbing(b)) | (np.isnan(b.value) & ~absorbing(a))
        result = result.unjudged(is_nan & ~passed_on)
    return Tracked.of(a.run, result, a.type_name, **origin)


def _is_infinite(x: Tracked) -> Any:
    return np.isinf(x.value)


def _may_be_zero(x: Tracked) -> Any:
    return np.abs(x.value) <= x.error


def _slack(x: Tracked, result: Bounded) -> Array | None:
    return x.origin.slack if x.shape == result.value.shape else None


@covers("add")
def add(left: Any, right: Any) -> Tracked:
    fp, (a, b) = broadcast_floats(left, right)
    more_a, more_b = _inside_sum(fp, b, a), _inside_sum(fp, a, b)
    total = fp.add(a.bounded.widened(more_a), b.bounded.widened(more_b))
    first, second = _addends(a), _addends(b)
    addends = Addends(
        first.count + second.count,
        first.magnitude + second.magnitude,
        first.carried + second.carried + more_a + more_b,
    )
    if addends.count > 2:  # Higham, section 4.2, with each partial sum stored
        relative = np.expm1((addends.count - 1) * fp.u)
        any_order = addends.carried + relative * (addends.magnitude + addends.carried)
        total = replace(total, error=np.maximum(total.error, any_order))
    slack = _slack(a, total) if a.origin.slack is not None else _slack(b, total)
    logistic = (a.origin.exp_of if _is_one(b) else None) or (
        b.origin.exp_of if _is_one(a) else None
    )
    origin = {"addends": addends, "spread": addends.magnitude, "one_plus_exp_of": logistic}
    return _step(total, a, b, _is_infinite, slack=slack, **origin)


def _is_one(x: Tracked) -> bool:
    return not x.ndim and x.value == 1 and not x.error


def _addends(x: Tracked) -> Addends:
    return x.origin.addends or Addends(1, finite_magnitude(x.value), x.error)


def _inside_sum(fp: Arithmetic, total: Tracked, addend: Tracked) -> Any:
    """Return the further error if the reduction `total` starts from `addend`."""
    terms = total.origin.terms
    if not terms or np.broadcast_shapes(total.shape, addend.shape) != total.shape:
        return 0.0
    size = finite_magnitude(addend.value)
    if (exact := total.error == 0).any():  # a sum of integers, which stays exact with another
        size = size + np.where(exact, terms.magnitude(), 0.0)
        whole = (addend.value == np.floor(addend.value)) & (size <= 2 / fp.accumulator.eps)
        size = np.where(exact & whole & (addend.error == 0), 0.0, size)
    return np.where(size, fp.gamma(terms.count) * size, 0.0)


@covers("negative")
def negative(operand: Any) -> Tracked:
    _, (x,) = as_floats(operand)
    result = Tracked.of(x.run, replace(x.bounded, value=np.asarray(-x.value)), x.type_name)
    result.origin = replace(x.origin, exp_of=None, one_plus_exp_of=None)
    return result


@covers("subtract")
def subtract(left: Any, right: Any) -> Tracked:
    _, (a, b) = as_floats(left, right)
    return add(a, negative(b))


def _scalable(fp: Arithmetic, x: Tracked, factor: Tracked) -> Bounded:
    """Return `x` with the further error of moving a factor into its terms, in two halves."""
    if x.origin.spread is not None and factor.origin.spread is None:  # (a − b)² isn't expanded
        return x.bounded.widened(2 * fp.u * x.origin.spread)
    if not (terms := x.origin.terms):
        return x.bounded
    magnitude = terms.magnitude()
    inexact = np.where(x.error > 0, x.error, fp.gamma(terms.count) * magnitude)
    return replace(x.bounded, error=inexact + fp.scattered(2 * fp.u * magnitude, terms.count))


@covers("multiply")
def multiply(left: Any, right: Any) -> Tracked:
    fp, (a, b) = broadcast_floats(left, right)
    a, b = (a, b) if b.origin.slack is None else (b, a)
    product = fp.mul(_scalable(fp, a, b), _scalable(fp, b, a))
    slack = None if (own := _slack(a, product)) is None else own * np.abs(b.value)
    return _step(product, a, b, _may_be_zero, slack=slack)


@covers("divide")
def divide(left: Any, right: Any) -> Tracked:
    fp, (a, b) = broadcast_floats(left, right)
    quotient = fp.div(_scalable(fp, a, b), b.bounded)
    if fp.u > fp.ulp:  # the numeric model's figure admits a reciprocal only in wider dtypes
        quotient = fp.result(quotient.value, quotient.error, quotient)
    if exponent := b.origin.one_plus_exp_of:
        error = fp.mul(a.bounded, function(fp, "sigmoid", fp.neg(exponent))).error
        stepwise = np.where(np.isinf(quotient.error), 0.0, quotient.error)  # 1/∞ is near enough
        quotient = replace(quotient, error=np.maximum(stepwise, error))
    slack = None if (own := _slack(a, quotient)) is None else own / np.abs(b.value)
    return _step(quotient, a, b, _is_infinite, slack=slack)


def _elementary(name: str, operand: Any) -> Tracked:
    fp, (x,) = as_floats(operand)
    result = root(fp, "sqrt", x.bounded) if name == "sqrt" else function(fp, name, x.bounded)
    if name == "tan":  # it is monotonic only between its poles
        result = result.unjudged((np.abs(np.cos(x.value)) <= x.error) & (x.error > 0))
    exponent = Bounded(x.value.copy(), x.type_name, x.error.copy()) if name == "exp" else None
    return Tracked.of(x.run, result, x.type_name, exp_of=exponent)


RULES.update({_NUMPY_NAMES.get(name, name): partial(_elementary, name) for name in TRUE_VALUES})


@covers("power", "float_power")
def raised(left: Any, right: Any) -> Any:
    fp, (base, exponent) = broadcast_floats(left, right)
    fixed = float(exponent.value) if not isinstance(right, Tracked) and not exponent.ndim else 0
    if abs(fixed) in (0.5, *_MULTIPLIED_OUT):
        copies = [base] * int(abs(fixed))
        result = reduce(multiply, copies) if copies else _elementary("sqrt", base)
        return np.copy(result) if fixed > 0 else divide(1, result)
    return Tracked.of(base.run, power(fp, base.bounded, exponent.bounded), base.type_name)


@covers("arctan2")
def angle(rise: Any, run: Any) -> Tracked:
    fp, (y, x) = broadcast_floats(rise, run)
    # Its gradient is 1/r, and it jumps across the negative axis.
    moved = y.error + x.error
    carried = np.where(moved, moved / np.maximum(np.hypot(y.value, x.value) - moved, 0), 0.0)
    at_cut = (x.value < 0) & (y.error > 0) & _may_be_zero(y)
    result = atan2(fp, y.value, x.value).widened(carried).unjudged(at_cut)
    return Tracked.of(y.run, result, y.type_name)


def _log_of_sum(a: Any, b: Any) -> Tracked:
    gap = np.abs(subtract(a, b))
    return add(np.maximum(a, b), _elementary("softplus", negative(gap)))


_DERIVED: dict[str, Callable[..., Any]] = {
    "positive": np.copy,
    "square": lambda x: multiply(x, x),
    "reciprocal": lambda x: divide(1, x),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda x: raised(2, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "erfc": lambda x: 1 - _elementary("erf", x),
    "logaddexp": _log_of_sum,
}
RULES.update(_DERIVED)


def erf(x: Any) -> Any:
    """Return the error function of an array, in a formula or outside one. NumPy lacks it."""
    if isinstance(x, Tracked):
        return _elementary("erf", x)
    plain = np.asarray(x)
    return TRUE_VALUES["erf"](plain.astype(np.float64)).astype(np.result_type(plain, 1.0))
