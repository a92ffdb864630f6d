"""The steps of scaled dot-product attention, with bounds that admit an online softmax.

Tensors have the axes batch, head, token and feature.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Literal

import numpy as np

from ...core import DTYPES, Array
from ...core.numerics import NumericModel
from ..bounds import Arithmetic, Bounded, function, root
from ..bounds.arithmetic import finite_magnitude
from ..bounds.bounded import concatenated
from ..bounds.reducing import of_rows
from ..op import require, require_covered, require_shape
from ..ops.normalization import inverse_root
from ..ops.reduction import shifted_exponentials
from ..shared.window_bounds import averaging_error
from .common import in_dtype, narrowed

BOUND = "inherited from softmax(scale·Q·Kᵀ + mask)·V, the softmax in one pass or online"

NOT_FINITE = "attention to an infinity, or past a masked number that isn't finite"
_MOST_SCORES = 2**20  # at a time
_SCORES_PER_OUTPUT = 64  # so the limit on an output's elements also limits the time
_VANISHING = 2 * math.log(DTYPES["float32"].tiny)  # this far below the top, a score has no weight


def with_heads(name: str, x: Array, heads: int) -> Array:
    """Give a tensor of batch, token and feature an axis of heads."""
    fits = x.ndim == 3 and x.size and heads > 0 and not x.shape[2] % heads
    require_covered(
        fits, f"inputs.{name}: must have rank 3, elements, and {heads} heads of one size"
    )
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def split_heads(name: str, x: Bounded, heads: int) -> Bounded:
    return x.moved(lambda y: with_heads(name, y, heads))


def merged_heads(x: Bounded) -> Bounded:
    return x.moved(lambda y: y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1))


def joined(first: Bounded, second: Bounded, axis: int) -> Bounded:
    require_shape((both := concatenated([first, second], axis)).shape)
    return both


def require_past(k: Array, v: Array, past_key: Array | None, past_value: Array | None) -> None:
    require((past_key is None) == (past_value is None), "inputs: the past needs keys and values")
    if past_key is not None and past_value is not None:
        for past, new in ((past_key, k), (past_value, v)):
            shape = (*new.shape[:2], *past_key.shape[2:3], *new.shape[3:])
            require(
                past.ndim == 4 and past.shape == shape, "inputs: the past doesn't fit the heads"
            )


def with_past(
    fp: Arithmetic, k: Bounded, v: Bounded, past_key: Array | None, past_value: Array | None
) -> tuple[Bounded, Bounded]:
    """Return the keys and the values, each after those of earlier tokens."""
    require_past(k.value, v.value, past_key, past_value)
    if past_key is None or past_value is None:
        return k, v
    return joined(fp.of(past_key), k, 2), joined(fp.of(past_value), v, 2)


def up_to_itself(queries: int, keys: int, past: int) -> Array:
    """Return the causal mask."""
    return np.tri(queries, keys, past, dtype=bool)


def _for_each_head(x: Bounded, heads: int) -> Bounded:
    return x.moved(lambda y: y.repeat(heads // y.shape[1], 1))


def _size(x: Bounded) -> Array:
    return np.asarray(finite_magnitude(x.value) + x.error)


def scaled_scores(fp: Arithmetic, q: Bounded, k: Bounded, scale: float | None) -> Bounded:
    """Return scale·Q·Kᵀ. The scale may meet the product or a factor, or its root both factors."""
    require(q.value.ndim == k.value.ndim == 4, "inputs: queries and keys must have the same rank")
    require(q.value.size and k.value.size, "inputs: there must be queries and keys")
    batch, heads, queries, size = q.value.shape
    fits = k.value.shape[::3] == (batch, size) and not heads % k.value.shape[1]
    require(
        fits, "inputs: keys must have the queries' batch and size, and heads that divide theirs"
    )
    require(scale is None or 0 < scale < math.inf, "attrs.scale: must be positive")
    require_shape((batch, heads, queries, k.value.shape[2]))
    columns = _for_each_head(k, heads).moved(lambda y: y.swapaxes(2, 3))
    wide = in_dtype(fp, "float32")  # the dtype of an attribute
    factor = inverse_root(wide, float(size)) if scale is None else wide.of(scale)
    product = fp.sums(np.matmul, q, columns, terms=size)
    late = fp.mul(product, narrowed(fp, factor))
    if not fp.tracks_error:
        return late
    # Scaled early, each term carries two roots and two more roundings, or a factor's underflow.
    half = narrowed(fp, root(wide, "sqrt", factor))
    relative = ((1 + half.error / half.value) * (1 + fp.u)) ** 2 - 1
    left, right, gain = _size(q), _size(columns), max(float(factor.value), 1)
    totals = of_rows(np.add, left) + right.sum(2, keepdims=True)
    early = fp.scattered(relative * factor.value * (left @ right), size)
    early = early + gain * fp.underflow * (totals + size)
    largest = np.maximum(of_rows(np.maximum, left), right.max(2, keepdims=True))
    scores = late.widened(early).unjudged(~np.isfinite(early) | (gain * largest > fp.largest))
    return fp.of(scores)


def capped(fp: Arithmetic, scores: Bounded, softcap: float | None) -> Bounded:
    if not softcap:
        return scores
    require(0 < softcap < math.inf, "attrs.softcap: must not be negative")
    result = fp.mul(softcap, function(fp, "tanh", fp.div(scores, softcap)))
    return result.unjudged(np.isinf(scores.error))


@lru_cache(64)
def _rescaling_error(numerics: NumericModel, dtype: str) -> float:
    """Return the relative error of the factor by which an online softmax rescales its sums."""
    running = Arithmetic(replace(numerics, precision=None), dtype)
    return float(function(running, "exp", 0.0).error)


def softmax_weights(fp: Arithmetic, scores: Bounded, allowed: Array) -> Bounded:
    """Return the softmax over the allowed keys, or zeros for a query that has none.

    A weight is largest where its own exponential is at the top of its interval and all others are
    at the bottom. An online softmax (Milakov and Gimelshein, "Online normalizer calculation for
    softmax") rescales its sums up to n − 1 times, each at the cost of an exponential and a
    rounding. Its shifts add up to the single shift of one pass, and so do their errors.
    """
    count = scores.value.shape[-1]
    value = np.where(allowed, scores.value, -np.inf)
    top, blind = of_rows(np.maximum, value), ~of_rows(np.logical_or, allowed)
    powers = np.exp(value - top)
    weights = powers / of_rows(np.add, powers)
    if not fp.tracks_error:
        return fp.result(np.where(blind, 0.0, weights), 0.0)
    known = np.isfinite(value) & np.isfinite(scores.error)
    # With exp2, the score and the maximum are each multiplied by a rounded log₂e first.
    error = np.where(known, scores.error + 2 * fp.accumulator_u * np.abs(value), 0.0)
    _, highest = shifted_exponentials(fp, value + error, -1)
    drift = (1 + _rescaling_error(fp.numerics, fp.sum_dtype)) ** np.float64(count - 1)
    up = (highest.value + highest.error) * drift
    down = np.maximum(highest.value - highest.error, 0) * np.exp(-2 * (1 + fp.u) * error) / drift
    most = up / (up + np.maximum(of_rows(np.add, down) - down, 0))
    least = down / (down + np.maximum(of_rows(np.add, up) - up, 0))
    spread = np.maximum(most - weights, weights - least) + averaging_error(fp, 2 * count, most)
    spread = np.where(blind | np.isnan(top), 0.0, np.where(np.isnan(spread), np.inf, spread))
    overflows = np.isfinite(top) & (np.abs(top) * (1 + 4 * fp.u) > fp.largest)
    result = fp.result(np.where(blind, 0.0, weights), spread)
    result = result.unjudged(overflows | of_rows(np.logical_or, np.isinf(scores.errors)))
    strange = np.where(allowed, np.isinf(value), ~np.isfinite(scores.value))
    return result.leave_open(NOT_FINITE, of_rows(np.logical_or, strange))


def masked_scores(
    fp: Arithmetic, scores: Bounded, bias: Array | None, allowed: Array
) -> tuple[Bounded, Array]:
    """Add the bias to the scores, and return them with the keys that are left.

    A bias of −∞ takes its key out.
    """
    if bias is not None:
        kept = bias != -np.inf
        scores, allowed = fp.add(scores, np.where(kept, bias, bias.dtype.type(0))), allowed & kept
    return scores, np.broadcast_to(allowed, scores.value.shape)


def weighted_values(fp: Arithmetic, weights: Bounded, v: Bounded, kv_heads: int) -> Bounded:
    """Return weights·V. Online, the sum is rescaled after each term and divided at the end."""
    batch, heads, queries, keys = weights.value.shape
    fits = v.value.ndim == 4 and v.value.size and v.value.shape[:3] == (batch, kv_heads, keys)
    require(fits, "inputs: there must be a value for each key")
    require_shape((batch, heads, queries, v.value.shape[3]))
    v = _for_each_head(v, heads)
    total = fp.sums(np.matmul, replace(weights, open=()), v, terms=2 * keys)
    if not fp.tracks_error:
        return total
    undivided = _size(v).sum(2, keepdims=True) * (1 + fp.gamma(2 * keys))
    result = total.unjudged(undivided > fp.accumulator.largest)
    for part in weights.open:
        rows = np.atleast_1d(part.where).any(-1, keepdims=True)
        result = result.leave_open(part.reason, rows, may_raise=part.may_raise)
    if np.isfinite(v.value).all():
        return result
    skippable = (weights.value < fp.tiny) @ np.isnan(v.value)
    return result.leave_open(NOT_FINITE, skippable | np.isinf(v.value).any(2, keepdims=True))


def by_queries(
    compute: Callable[[Bounded, Array, Array | None], Sequence[Bounded]],
    q: Bounded,
    keys: int,
    allowed: Array,
    bias: Array | None,
) -> list[Bounded]:
    """Return what `compute` gives for queries and their rows of the masks, so many at a time.

    The scores grow as the square of a prompt's length, and their bound takes a score of copies.
    """
    require(q.value.ndim == 4 and q.value.size, "inputs: there must be queries")
    batch, heads, queries, _ = q.shape
    require_shape((batch, heads, queries, keys // _SCORES_PER_OUTPUT))
    step, parts = max(_MOST_SCORES // (batch * heads * keys or 1), 1), []
    for first in range(0, queries, step):
        rows = itemgetter(np.s_[..., first : first + step, :])
        own = rows(allowed) if allowed.shape[-2:-1] == (queries,) else allowed
        added = rows(bias) if bias is not None and bias.shape[-2:-1] == (queries,) else bias
        parts.append(compute(q.moved(rows), own, added))
    require_shape((batch, heads, queries, max(x.shape[3] for x in parts[0])))
    return [concatenated(each, 2) for each in zip(*parts, strict=True)]


def _with_sink(fp: Arithmetic, scores: Bounded, kept: Array, sink: Array) -> Bounded:
    """Return the weights of a softmax that has one more score in each head, which has no value."""
    column = np.broadcast_to(sink[:, None, None], (*scores.shape[:3], 1))
    longer = joined(scores, fp.of(column), 3), np.append(kept, np.ones(column.shape, bool), 3)
    return softmax_weights(fp, *longer).moved(lambda x: x[..., :-1])


def attended(
    fp: Arithmetic,
    q: Bounded,
    k: Bounded,
    v: Bounded,
    allowed: Array,
    *,
    bias: Array | None,
    scale: float | None,
    softcap: float | None = None,
    penalty: float = -math.inf,
    sink: Array | None = None,
    shows: Literal[0, 1, 2] = 0,
) -> list[Bounded]:
    """Return each query's attention to its allowed keys, with the heads merged.

    A masked key may be left out, or have `penalty` added to its score or put in its place.
    `shows` adds the scores (1) or the weights (2).
    """

    def compute(q: Bounded, allowed: Array, bias: Array | None) -> list[Bounded]:
        scores = capped(fp, scaled_scores(fp, q, k, scale), softcap)
        scores, kept = masked_scores(fp, scores, bias, allowed)
        weights = (
            softmax_weights(fp, scores, kept)
            if sink is None
            else _with_sink(fp, scores, kept, sink)
        )
        if fp.tracks_error:
            leaks = _leaks(scores, kept, penalty)
            weights = weights.leave_open("a mask that hides every key, or too weakly", leaks)
        y = weighted_values(fp, weights, v, k.shape[1])
        if shows == 1:
            return [y, scores.leave_open("the score of a masked key", ~kept)]
        return [y, weights] if shows else [y]

    y, *shown = by_queries(compute, q, k.shape[2], allowed, bias)
    return [merged_heads(y), *shown]


def _leaks(scores: Bounded, kept: Array, penalty: float) -> Array:
    """Return the queries for which a masked key may have weight, with its score so much lower."""
    top = np.max(scores.value - scores.error, -1, keepdims=True, where=kept, initial=-np.inf)
    hidden = np.max(scores.value + scores.error, -1, keepdims=True, where=~kept, initial=0.0)
    return np.asarray(~kept.all(-1, keepdims=True) & (hidden + penalty >= top + _VANISHING))
