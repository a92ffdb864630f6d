"""The steps of a formula that compare, choose, round or cast. Near an edge they go either way."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core import DTYPES, Array, describe_dtype, distance
from ..bounds import Bounded
from .arithmetic import broadcast_floats
from .tracked import RULES, Tracked, as_floats, covers, tracked


def in_range(x: Tracked) -> Bounded:
    """Return `x`, unjudged where it may have overflowed."""
    return x.run.arithmetic(x.type_name).of(x.bounded)


def monotonic(step: Callable[..., Any], *operands: Tracked) -> Tracked:
    """Return a step that rounds nothing and never falls: it lies between its values at the ends."""
    parts = [in_range(x) for x in operands]
    value, error = np.asarray(step(*(part.value for part in parts))), np.zeros(())
    if not all(part.is_exact for part in parts):
        for sign, unknown in ((-1, -np.inf), (1, np.nan)):  # what has no bound may be NaN too
            ends = (np.where(np.isinf(p.error), unknown, p.value + sign * p.error) for p in parts)
            error = np.maximum(error, distance(value, np.asarray(step(*ends))))
    return Tracked.of(operands[0].run, Bounded(value, "", error), operands[0].type_name)


def _extreme(pick: np.ufunc, left: Any, right: Any) -> Tracked:
    _, (a, b) = broadcast_floats(left, right)
    a, b = (a, b) if b.origin.slack is None else (b, a)
    result = monotonic(pick, a, b)
    if a.origin.slack is not None and a.shape == result.shape:  # it magnifies no error
        deviation = a.error - a.origin.slack + b.error
        result.origin = replace(result.origin, slack=np.maximum(result.error - deviation, 0))
    if (spread := b.origin.spread if a.origin.spread is None else a.origin.spread) is not None:
        result.origin = replace(result.origin, spread=np.where(result.error, spread, 0.0))
    return result


def _skipping_nan(pick: np.ufunc, a: Any, b: Any) -> Tracked:
    return where(np.isnan(a), b, where(np.isnan(b), a, pick(a, b)))


@covers("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    for pick, limits in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for limit in limits:
            a = a if limit is None else pick(a, limit)
    return a


@covers("round", "around")
def rounded(a: Any, decimals: int = 0) -> Any:
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@covers("absolute", "fabs")
def absolute(operand: Any) -> Tracked:
    _, (x,) = as_floats(operand)
    return Tracked.of(x.run, replace(x.bounded, value=np.asarray(np.abs(x.value))), x.type_name)


def _truth(beside: Tracked, value: Any, doubt: Any) -> Tracked:
    """Return booleans, with an error of 1 where they may be either."""
    return Tracked.of(beside.run, Bounded(np.asarray(value), "", np.where(doubt, 1.0, 0)), "bool")


def _compared(compare: np.ufunc, left: Any, right: Any) -> Tracked:
    _, (a, b) = broadcast_floats(left, right)
    reach = in_range(a).error + in_range(b).error
    doubt = np.isinf(reach) | ((reach > 0) & (np.abs(a.value - b.value) <= reach))
    return _truth(a, compare(a.value, b.value), doubt)


def _classified(test: np.ufunc, x: Tracked) -> Tracked:
    return _truth(x, test(x.value), np.isinf(in_range(x).error))


@covers("where")
def where(condition: Any, x: Any, y: Any) -> Tracked:
    beside = next(part for part in (x, y, condition) if isinstance(part, Tracked))
    test = cast(tracked(beside, condition), bool)
    _, (_, then, otherwise) = broadcast_floats(test, x, y)
    value = np.where(test.value, then.value, otherwise.value)
    error = np.where(test.value, then.error, otherwise.error)
    if test.error.any():
        either = distance(then.value, otherwise.value) + np.maximum(then.error, otherwise.error)
        error = np.where(test.error, either, error)
    return Tracked.of(test.run, Bounded(value, "", error), then.type_name)


@covers("astype")
def cast(x: Tracked, dtype: Any, copy: bool = True) -> Tracked:
    target = describe_dtype(np.dtype(dtype))
    if target.name not in DTYPES or not (target.is_real or target.is_bool):
        x.run.refuse(f"a cast to {target.name}")
    if target.name == x.type_name:
        return Tracked(x.run, x.value.copy(), x.error.copy(), x.type_name, x.origin)
    if target.is_bool:
        return _compared(np.not_equal, x, 0)
    if target.is_integer:
        whole = monotonic(np.trunc, x) if x.is_float else x
        fits = (whole.value - whole.error >= target.lowest) | (not x.is_float)
        fits &= (whole.value + whole.error < float(target.largest + 1)) | (not x.is_float)
        result = Bounded(whole.value.astype(target.numpy), "", whole.error).unjudged(~fits)
        return Tracked.of(x.run, result, target.name)
    fp = x.run.arithmetic(target.name)
    if not x.is_float:
        return Tracked.of(x.run, fp.of(x.value.astype(np.float64)).widened(x.error), target.name)
    source, held = x.run.arithmetic(x.type_name), in_range(x)  # with its noise, in a noisy run
    held = replace(held, value=held.value.copy())
    if fp.u > source.u or fp.tiny > source.tiny:
        held = fp.result(held.value, held.error, held)
    return Tracked.of(x.run, held, target.name, slack=x.origin.slack, terms=x.origin.terms)


@covers("argmax")
def place_of_largest(a: Tracked, axis: int | None = None, keepdims: bool = False) -> Tracked:
    """Return the index of the largest element, unjudged at a tie."""
    held = in_range(a)
    floor = np.max(held.value - held.error, axis, keepdims=True)
    rivals: Array = np.sum(~(held.value + held.error < floor), axis, keepdims=keepdims)
    places = Bounded(np.asarray(np.argmax(a.value, axis, keepdims=keepdims)), "")
    return Tracked.of(a.run, places.unjudged(rivals > 1), "int64")


@covers("argmin")
def place_of_least(a: Tracked, axis: int | None = None, keepdims: bool = False) -> Tracked:
    return place_of_largest(-a, axis, keepdims)


_FAMILIES: dict[Callable[..., Tracked], tuple[np.ufunc, ...]] = {
    _extreme: (np.maximum, np.minimum),
    monotonic: (np.floor, np.ceil, np.rint, np.trunc, np.sign),
    _compared: (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    _classified: (np.isnan, np.isinf, np.isfinite),
}
RULES.update({f.__name__: partial(rule, f) for rule, funcs in _FAMILIES.items() for f in funcs})
RULES.update(fmax=partial(_skipping_nan, np.maximum), fmin=partial(_skipping_nan, np.minimum))
