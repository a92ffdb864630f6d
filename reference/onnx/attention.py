"""Scaled dot-product attention."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ...core import DTYPES, Array, Case, Shape, dtype_name
from ..bounds import Arithmetic, Bounded, choose
from ..drawing import Call, Draw, Filler, Tensor, below
from ..op import op, require, require_covered
from ..signature import Indices, Later
from . import attention_steps as steps
from .attention_calls import draw_bias, draw_past, draw_scale, draw_sizes, mostly_ones
from .attention_shrinks import attention_shrinks
from .common import (
    OUTPUTS,
    Flag,
    draw_flag,
    draws_later_form,
    in_dtype,
    listed,
    narrowed,
    require_broadcasts,
    require_dtype,
    require_like,
)
from .dtypes import DATA_TYPES, FLOATS


def _zero_or_minus_infinity(filler: Filler, dtype: str, shape: Shape) -> Array:
    return np.where(mostly_ones(filler, "bool", shape), 0.0, -np.inf)


def _draw_mask(draw: Draw, scores: Shape) -> Tensor:
    batch, _, queries, keys = scores
    usual = (scores, scores[2:], (batch, 1, queries, keys), (batch, 1, 1, keys))
    shape = draw.pick(*usual, (*draw.broadcastable(scores[:3]), keys))
    hard = (Tensor("bool", shape, mostly_ones), draw.tensor(shape, _zero_or_minus_infinity))
    return hard[draw.one_in(3)] if draw.flag() else draw_bias(draw, shape)


def _attention_calls(draw: Draw) -> Call:
    sizes, flat = draw_sizes(draw, grouped=True, cross=True), draw.flag()

    def operand(heads: int, tokens: int, size: int) -> Tensor:
        return draw.tensor(
            (sizes.batch, *((tokens, heads * size) if flat else (heads, tokens, size)))
        )

    inputs = draw_past(draw, sizes) | {
        "Q": operand(sizes.heads, sizes.queries, sizes.size),
        "K": operand(sizes.kv_heads, sizes.keys, sizes.size),
        "V": operand(sizes.kv_heads, sizes.keys, sizes.value_size),
    }
    if draw.flag():
        inputs["attn_mask"] = _draw_mask(draw, sizes.scores)
    attrs: dict[str, Any] = draw_scale(draw) | {
        "is_causal": draw_flag(draw),
        "softcap": draw.pick(0.0, 0.0, 0.0, 2.0, 50.0),
        "outputs": draw.pick(1, 1, 4) if sizes.past is None else draw.pick(3, 3, 4),
    }
    if flat:
        attrs |= {"q_num_heads": sizes.heads, "kv_num_heads": sizes.kv_heads}
    if attrs["outputs"] == 4:
        attrs["qk_matmul_output_mode"] = draw.pick(0, 1, 2, 3)
    if draw.one_in(4):
        attrs["softmax_precision"] = draw.pick(1, 10, 11, 16)
    if attrs["outputs"] == 1 and draws_later_form(draw):
        inputs["nonpad_kv_seqlen"] = Tensor("int64", (sizes.batch,), below(sizes.keys + 1, 1))
    if draws_later_form(draw, 6):
        attrs["left_window_size"] = draw.pick(0, 1, 2, -1)
        attrs["right_window_size"] = -1 if attrs["is_causal"] else draw.pick(0, 1, 3)
    return Call(inputs, attrs)


def _attention_traits(case: Case) -> Iterator[str]:
    q, k, mask = case.inputs["Q"], case.inputs["K"], case.inputs.get("attn_mask")
    if q.shape[1 if q.ndim == 4 else 2] != k.shape[1 if q.ndim == 4 else 2]:
        yield "grouped"
    if case.attrs["softcap"]:
        yield "softcap"
    if max(case.attrs.get(f"{side}_window_size", -1) for side in ("left", "right")) >= 0:
        yield "window"
    if mask is not None and mask.dtype == bool:
        yield "boolean-mask"
    if mask is not None and mask.shape[-2:-1] != q.shape[-2:-1]:
        yield "mask-for-all-queries"


@op(
    "onnx.Attention",
    _attention_calls,
    FLOATS,
    bound=steps.BOUND,
    differs=f"{OUTPUTS} V has the dtype of Q.",
    summed=True,
    traits=_attention_traits,
    shrinks=attention_shrinks,
    model_sized=8,
)
def attention(
    fp: Arithmetic,
    Q: Array,
    K: Array,
    V: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Indices | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] | None = None,
    outputs: Literal[1, 3, 4] = 1,
    left_window_size: Later[int] = -1,
    right_window_size: Later[int] = -1,
) -> list[Bounded]:
    require_like(Q, K=K, V=V, past_key=past_key, past_value=past_value)
    require(Q.ndim == K.ndim == V.ndim in (3, 4), "inputs: Q, K and V must all have rank 3 or 4")
    q, k, v = fp.of(Q), fp.of(K), fp.of(V)
    if Q.ndim == 3:
        q = steps.split_heads("Q", q, q_num_heads or 0)
        k = steps.split_heads("K", k, kv_num_heads or 0)
        v = steps.split_heads("V", v, kv_num_heads or 0)
    heads, kv_heads, new = q.value.shape[1], *k.value.shape[1:3]
    fits = q_num_heads in (None, heads) and kv_num_heads in (None, kv_heads)
    require(fits and new, "inputs: must have keys, and the heads that the attributes state")
    k, v = steps.with_past(fp, k, v, past_key, past_value)
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    lengths, earlier = np.full((batch, 1, 1, 1), keys), np.array(keys - new)
    if nonpad_kv_seqlen is not None:
        counts = listed("nonpad_kv_seqlen", nonpad_kv_seqlen)
        fits = past_key is None and len(counts) == batch and 0 <= min(counts) <= max(counts) <= keys
        require(fits, "inputs.nonpad_kv_seqlen: must count the keys of each sequence, with no past")
        lengths = np.reshape(counts, lengths.shape)
        earlier = lengths - queries
    require(min(left_window_size, right_window_size) >= -1, "attrs: a window must not be negative")
    places, columns = earlier + np.arange(queries)[:, None], np.arange(keys)
    allowed, bias = columns < lengths, attn_mask
    if is_causal or right_window_size >= 0:
        allowed = allowed & (columns <= places + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed = allowed & (columns >= places - left_window_size)
    if attn_mask is not None:
        require_dtype("attn_mask", attn_mask, "bool", dtype_name(Q))
        # Opset 23 broadcasts a single column, and later ones pad a short mask.
        fits = attn_mask.ndim > 0 and lengths.max() <= attn_mask.shape[-1] <= keys
        require_covered(fits, f"inputs.attn_mask: must have {lengths.max()} columns")
        bias = np.pad(
            attn_mask, [*[(0, 0)] * (attn_mask.ndim - 1), (0, keys - attn_mask.shape[-1])]
        )
        require_broadcasts("attn_mask", bias, (batch, heads, queries, keys))
        if attn_mask.dtype == bool:
            allowed, bias = allowed & bias, None
    inner = _softmax_arithmetic(fp, softmax_precision)

    def compute(q: Bounded, allowed: Array, bias: Array | None) -> list[Bounded]:
        products = steps.scaled_scores(fp, q, k, scale)
        capped = steps.capped(fp, products, softcap)
        scores, allowed = steps.masked_scores(fp, capped, bias, allowed)
        weights = narrowed(fp, steps.softmax_weights(inner, narrowed(inner, scores), allowed))
        y = steps.weighted_values(fp, weights, v, kv_heads)
        if outputs < 4:
            return [y]
        masked = choose(allowed, scores, Bounded(np.array(-np.inf), fp.dtype))
        masked = masked.leave_open(
            steps.NOT_FINITE, ~allowed & ~np.isfinite(scores.value + scores.error)
        )
        return [y, (products, capped, masked, weights)[qk_matmul_output_mode]]

    y, *shown = steps.by_queries(compute, q, keys, allowed, bias)
    return [steps.merged_heads(y) if Q.ndim == 3 else y, k, v, *shown][:outputs]


def _softmax_arithmetic(fp: Arithmetic, precision: int | None) -> Arithmetic:
    """Return the named dtype's arithmetic, unless that dtype is at least as wide as the inputs'."""
    own, named = DTYPES[fp.dtype], DTYPES[DATA_TYPES[precision] if precision else fp.dtype]
    return fp if named.eps <= own.eps and named.largest >= own.largest else in_dtype(fp, named.name)
