"""ATen's sums, statistics and extremes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..bounds.arithmetic import finite_magnitude
from ..formulas.decisions import in_range, monotonic
from ..formulas.tracked import Tracked
from .elementwise import as_float, exp
from .indexing import places_in, plus
from .table import Form, Held, cover_all, covers, unrounded

_CASCADE = 16


def axes_of(x: Any, dim: Any) -> tuple[int, ...] | None:
    """Return the axes to reduce. None or an empty list means all."""
    return None if dim is None or not x.ndim else tuple(np.atleast_1d(dim).tolist()) or None


def _over(reduce: Callable[..., Any], x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return reduce(x, axis=axes_of(x, dim), keepdims=keepdim)


def total(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if x.is_float:
        result = _over(np.sum, x, dim, keepdim)
        if (exponent := x.origin.exp_of) and not x.run.arithmetic(x.type_name).is_worst_case:
            # A kernel may take a softmax as exp(x − logsumexp), where their errors don't cancel.
            apart = _over(np.sum, np.nan_to_num(x.value * exponent.error), dim, keepdim)
            return Tracked(x.run, result.value, result.error + apart, x.type_name, result.origin)
        return result
    parts = (np.asarray(_over(np.sum, part, dim, keepdim)) for part in (x.value, x.error))
    return Tracked(x.run, next(parts).astype(np.int64), next(parts), "int64")


def loss_total(x: Any, held: Held) -> Any:
    """Return a sum of all elements, with its partial sums stored as in PyTorch's losses.

    Those add 16 numbers at each level of a tree, so a term meets 15 roundings for each level.
    """
    result = total(x)
    if held is unrounded or not x.is_float or x.size < 3:
        return result
    depth = min(x.size - 1, _CASCADE - 1) * math.ceil(math.log(x.size, _CASCADE))
    fp, magnitude = x.run.arithmetic(held.dtype), finite_magnitude(x.value).sum()
    lost = fp.scattered(depth * fp.u * magnitude, depth)
    return plus(result, lost if magnitude + lost <= fp.largest else np.inf)


@covers("sum sum.dim_IntList", Form.SUMS)
def summed_up(x: Tracked, dim: Any = None, keepdim: bool = False, *, held: Held = unrounded) -> Any:
    return loss_total(x, held) if _gives_a_number(x, dim, keepdim) else total(x, dim, keepdim)


@covers("mean mean.dim", Form.SUMS)
def mean(x: Tracked, dim: Any = None, keepdim: bool = False, *, held: Held = unrounded) -> Any:
    if held is unrounded or not _gives_a_number(x, dim, keepdim):
        return _over(np.mean, as_float(x), dim, keepdim)
    return held(loss_total(as_float(x), held)) / held(Tracked.exact(x.run, np.array(x.size)))


def _gives_a_number(x: Tracked, dim: Any, keepdim: bool) -> bool:
    return not keepdim and len(axes_of(x, dim) or x.shape) == x.ndim


@covers("var_mean.correction", Form.SUMS)
def variance_and_mean(
    x: Tracked, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Any, Any]:
    ddof = 1 if correction is None else correction
    return _over(partial(np.var, ddof=ddof), x, dim, keepdim), _over(np.mean, x, dim, keepdim)


def _variance(x: Tracked, *dim: Any, **options: Any) -> Any:
    return variance_and_mean(x, *dim, **options)[0]


def shifted(x: Tracked, dim: Any) -> tuple[Any, Any]:
    """Return `x` less its largest value, and that. Any shift near it gives the same softmax."""
    top = _over(partial(np.max, initial=-np.inf), x.value, dim, True)
    shift = Tracked.exact(x.run, np.where(np.isfinite(top), top, 0.0))
    shift.type_name = x.type_name
    return x - shift, shift


@covers("logsumexp", Form.SUMS)
def log_sum_exp(x: Tracked, dim: Any, keepdim: bool = False, *, held: Held = unrounded) -> Any:
    lowered, shift = shifted(as_float(x), dim)
    return held(np.log(held(total(held(exp(held(lowered))), dim, True)))) + shift


@covers("linalg_vector_norm", Form.SUMS)
def norm(x: Tracked, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    if math.isinf(ord):
        return _over(np.max if ord > 0 else np.min, np.abs(x), dim, keepdim)
    if ord in (0, 1):
        return total(np.abs(x) if ord else x != 0, dim, keepdim)
    root = total(np.abs(x) ** ord, dim, keepdim) ** (1 / ord)
    if math.log2(abs(ord)).is_integer():
        return root
    # The exponent is rounded, here and in a kernel. Each rounding moves y by y·|ln y|·u.
    size = np.where(np.isfinite(root.value) & (root.value > 0), root.value, 1)
    return plus(root, 2 * root.run.arithmetic(root.type_name).u * size * np.abs(np.log(size)))


def _extreme(pick: Callable[..., Any], x: Tracked, dim: Any = None, keepdim: bool = False) -> Any:
    return monotonic(lambda values: _over(pick, values, dim, keepdim), x)


def place_of_largest(x: Tracked, dim: int | None = None, keepdim: bool = False) -> Tracked:
    """Return the index of the first largest element, with no bound where rounding decides it."""
    held, axis = in_range(x) if x.is_float else x.bounded, dim if x.ndim else None
    places = np.asarray(np.argmax(held.value, axis, keepdims=keepdim))
    is_noisy = not x.run.arithmetic("float32").is_worst_case  # where equal values stay equal
    if held.is_exact and not is_noisy:
        return places_in(places, x, False)
    floor = np.max(held.value - held.error, axis, keepdims=True)
    rivals = ~(held.value + held.error < floor)
    is_inexact = is_noisy | np.any(rivals & (held.errors > 0), axis, keepdims=keepdim)
    return places_in(places, x, is_inexact & (np.sum(rivals, axis, keepdims=keepdim) > 1))


def _place_of_least(x: Any, *options: Any) -> Tracked:
    return place_of_largest(-x if x.is_float else ~x, *options)


def _truth(reduce: Callable[..., Any], x: Tracked, dim: Any = None, keepdim: bool = False) -> Any:
    flags = x.astype(bool)
    return flags if dim == [] else _over(reduce, flags, dim, keepdim)


cover_all(
    Form.SUMS,
    {
        "prod prod.dim_int": partial(_over, np.prod),
        "cumsum": lambda x, dim: np.cumsum(np.atleast_1d(x), dim),
        "cumprod": lambda x, dim: np.cumprod(np.atleast_1d(x), dim),
        "var.correction": _variance,
        "var.dim": lambda x, dim, unbiased=True, keepdim=False: _variance(
            x, dim, correction=int(unbiased), keepdim=keepdim
        ),
        "std.correction": lambda *given, **options: np.sqrt(_variance(*given, **options)),
    },
)
cover_all(
    Form.EXACT,
    {
        "amax max": partial(_extreme, np.max),
        "amin min": partial(_extreme, np.min),
        "argmax": place_of_largest,
        "argmin": _place_of_least,
        "max.dim": lambda *given: (_extreme(np.max, *given), place_of_largest(*given)),
        "min.dim": lambda *given: (_extreme(np.min, *given), _place_of_least(*given)),
        "any any.dim any.dims": partial(_truth, np.any),
        "all all.dim all.dims": partial(_truth, np.all),
    },
)
