"""The sums, products and extremes of a formula."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core import Array, dtype_of
from ..bounds.arithmetic import finite_magnitude, merge_may_overflow
from ..op import require_shape
from .decisions import monotonic
from .tracked import RULES, Terms, Tracked, as_floats, covers, settled, tracked

_LARGE = 2**12  # elements, from which einsum should call BLAS


def summed(
    formula: Callable[..., Any],
    *operands: Any,
    terms: int | Array | None,
    convolution: bool = False,
) -> Tracked:
    """Return sums of products, as `Arithmetic.sums` does. Without `terms` they are counted."""
    fp, factors = as_floats(*operands)
    if terms is None:
        terms = int(np.max(formula(*(np.ones(x.shape) for x in factors)), initial=0))
    total = fp.sums(formula, *(x.bounded for x in factors), terms=terms, convolution=convolution)
    if not (finite := np.isfinite(total.value)).all():
        total = total.unjudged(~finite & ~_has_nan_term(formula, factors))
    magnitude = cache(lambda: np.asarray(formula(*(finite_magnitude(x.value) for x in factors))))
    origin = {"slack": total.slack, "terms": Terms(int(np.max(terms, initial=0)), magnitude)}
    return Tracked.of(factors[0].run, total, factors[0].type_name, **origin)


def _has_nan_term(formula: Callable[..., Any], factors: list[Tracked]) -> Any:
    """Return the sums with a NaN that no kernel skips, since no zero multiplies it."""
    nonzero = [1.0 * ~(np.abs(x.value) <= x.error) for x in factors]
    ordinary = [mask * ~np.isnan(x.value) for mask, x in zip(nonzero, factors, strict=True)]
    return formula(*nonzero) > formula(*ordinary)


def _count(x: Tracked, axis: Any) -> int:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return math.prod(x.shape[index] for index in axes)


def _in(dtype: Any, x: Tracked) -> Tracked:
    return as_floats(x if dtype is None else x.astype(dtype))[1][0]


@covers("sum")
def total(a: Tracked, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tracked:
    formula = partial(np.sum, axis=axis, keepdims=keepdims)
    return summed(formula, _in(dtype, a), terms=_count(a, axis))


def _divided(whole: Tracked, count: int) -> Any:
    """Return a sum over a count. One that float16 would make infinite is held in float32."""
    if count <= dtype_of(whole).largest:
        return whole / count
    return (whole.astype(np.float32) / count).astype(whole.dtype)


@covers("mean")
def mean(a: Tracked, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    return _divided(total(a, axis, dtype, keepdims), _count(a, axis))


@covers("var")
def variance(
    a: Tracked, axis: Any = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    centred = _in(dtype, a) - mean(a, axis, dtype, keepdims=True)
    squares = total(centred * centred, axis, keepdims=keepdims)
    count = _count(a, axis)
    return _divided(merged_in_range(squares, count), max(count - ddof, 0))


def merged_in_range(squares: Tracked, count: int) -> Tracked:
    """Return sums of squared deviations, with no bound where merging them may overflow."""
    fp = squares.run.arithmetic(squares.type_name)
    return _unjudged(squares, merge_may_overflow(fp, squares.value, count))


def _unjudged(x: Tracked, where: Array) -> Tracked:
    return Tracked.of(x.run, x.bounded.unjudged(where), x.type_name) if where.any() else x


@covers("std")
def deviation(
    a: Tracked, axis: Any = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    return np.sqrt(variance(a, axis, dtype, ddof, keepdims))


@covers("norm", "vector_norm")
def norm(x: Tracked, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None or (ord == 2 and (isinstance(axis, int) or x.ndim == 1)):
        return np.sqrt(total(x * x, axis, keepdims=keepdims))
    if ord not in (1, np.inf) or not (isinstance(axis, int) or x.ndim == 1):
        x.run.refuse(f"numpy.linalg.norm with ord={ord} on these axes")
    return (np.sum if ord == 1 else np.max)(np.abs(x), axis=axis, keepdims=keepdims)


@covers("cumsum")
def running_total(a: Tracked, axis: int | None = None, dtype: Any = None) -> Tracked:
    formula = partial(np.cumsum, axis=axis)
    return summed(formula, _in(dtype, a), terms=formula(np.ones(a.shape)))


def _multiplied(formula: Callable[[Array], Any], x: Tracked, terms: int) -> Tracked:
    fp = x.run.arithmetic(x.type_name)
    held = fp.of(x.bounded) if x.error.any() else x.bounded
    size = np.abs(held.value)
    carried = formula(size + held.error) - formula(size) if x.error.any() else 0.0
    result = fp.products(formula, held.value, terms).widened(carried * (1 + fp.gamma(terms)))
    return Tracked.of(x.run, result, x.type_name)


@covers("prod")
def product(a: Tracked, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tracked:
    formula = partial(np.prod, axis=axis, keepdims=keepdims)
    return _multiplied(formula, _in(dtype, a), _count(a, axis))


@covers("cumprod")
def running_product(a: Tracked, axis: int | None = None, dtype: Any = None) -> Tracked:
    return _multiplied(partial(np.cumprod, axis=axis), _in(dtype, a), _count(a, axis))


def _extreme(
    pick: Callable[..., Any],
    a: Tracked,
    axis: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Tracked:
    start = {} if initial is None else {"initial": initial}
    return monotonic(partial(pick, axis=axis, keepdims=keepdims, **start), a)


@covers("sort")
def in_order(a: Tracked, axis: int | None = -1) -> Tracked:
    return monotonic(partial(np.sort, axis=axis), a)


@covers("matmul")
def matmul(a: Any, b: Any) -> Tracked:
    left, right = np.shape(a), np.shape(b)
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise ValueError(f"@ can't multiply the shapes {list(left)} and {list(right)}")
    require_shape((*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]))
    return summed(np.matmul, a, b, terms=left[-1])


@covers("einsum")
def einsum(equation: str, *operands: Any, optimize: Any = False) -> Tracked:
    large = len(operands) > 1 and sum(map(np.size, operands)) > _LARGE

    def formula(*arrays: Array) -> Array:
        return np.array(np.einsum(equation, *arrays, optimize=large))  # never a view

    total = summed(formula, *operands, terms=None)
    if len(operands) < 3:
        return total
    # Taken in pairs, a partial product may overflow before a small factor brings it back.
    fp, factors = as_floats(*operands)
    reach = formula(*(np.maximum(finite_magnitude(x.value), 1) for x in factors))
    return _unjudged(total, reach > fp.largest)


@covers("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracked:
    return summed(partial(np.tensordot, axes=axes), a, b, terms=None)


def _sliding(slide: Callable[..., Any], a: Any, v: Any, mode: str) -> Tracked:
    return summed(partial(slide, mode=mode), a, v, terms=None)


@covers("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Tracked:
    return _sliding(np.convolve, a, v, mode)


@covers("correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Tracked:
    return _sliding(np.correlate, a, v, mode)


@covers("add.at")
def add_at(a: Tracked, indices: Any, b: Any) -> None:
    a[...] = added_at(a, settled(indices), tracked(a, b))


def added_at(start: Tracked, indices: Any, terms: Tracked) -> Tracked:
    """Return `start` with each term added at its index, in any order."""
    places = np.arange(start.size).reshape(start.shape)[indices]
    spread: Any = terms.moved(lambda x: np.broadcast_to(x, places.shape).ravel())
    places = places.ravel()
    counts = np.bincount(places, minlength=start.size).reshape(start.shape)

    def formula(x: Array) -> Array:
        return np.bincount(places, x, start.size).reshape(start.shape)

    if not start.value.any() and not start.error.any():
        return summed(formula, spread, terms=int(counts.max(initial=0)))
    # Atomic additions round the start with each term, so it is one of them.
    first: Any = start.moved(np.ravel)
    places = np.concatenate([np.arange(start.size), places])
    return summed(formula, np.concatenate([first, spread]), terms=counts)


def _along_first(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Return a ufunc's `reduce`, whose axis is 0 unless it is given."""
    return lambda a, axis=0, keepdims=False: rule(a, axis=axis, keepdims=keepdims)


for _pick in (np.max, np.min):
    RULES[_pick.__name__] = RULES[f"a{_pick.__name__}"] = partial(_extreme, _pick)
    RULES[f"{_pick.__name__}imum.reduce"] = _along_first(RULES[_pick.__name__])
for _product in (np.dot, np.vdot, np.inner, np.outer):
    RULES[_product.__name__] = partial(summed, _product, terms=None)
RULES["trace"] = lambda a: summed(np.trace, a, terms=None)
RULES["add.reduce"], RULES["multiply.reduce"] = _along_first(total), _along_first(product)
RULES["add.accumulate"] = lambda a, axis=0: running_total(a, axis)
