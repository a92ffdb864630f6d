"""Causal attention with grouped heads and a cache, in which each sequence has its own length."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ....core import Array, Case
from ...bounds import Arithmetic, Bounded, choose
from ...drawing import Call, Draw, Tensor, Theme, between, mostly
from ...op import op, require, require_shape
from ...signature import Indices, Later
from .. import attention_steps as steps
from ..attention_calls import Sizes, draw_bias, draw_past, draw_scale, draw_sizes
from ..attention_shrinks import attention_shrinks
from ..common import (
    OUTPUTS,
    Flag,
    draw_flag,
    draws_later_form,
    fixed,
    require_dtype,
    require_like,
    single,
)
from ..rotary import rotary_embedding
from .common import FLOAT_OR_HALF, require_attention_bias, require_vectors
from .quantized_cache import Granularity, QuantizedCache, draw_quantized_cache

_PADDING = "a token past the end of its sequence"


def _group_query_calls(draw: Draw) -> Call:
    sizes, rotary = draw_sizes(draw, grouped=True, cross=False), draw.flag()
    # Runtimes take heads of whole vectors only, so few calls have others.
    step = 2 if draw.one_in(12) else 16 if rotary else 8
    size = -(-sizes.size // step) * step
    batch, new, past = sizes.batch, sizes.queries, sizes.past or 0
    spare = 0 if sizes.past is None or draw.theme is Theme.EMPTY else draw.pick(0, 0, new, new + 3)
    total, shortest = past + new, new if past else 1
    lengths = [total, *(draw.pick(total, draw.integer(shortest, total)) for _ in range(batch - 1))]
    cache = replace(
        sizes, size=size, value_size=size, past=None if sizes.past is None else past + spare
    )
    inputs: dict[str, Tensor] = draw_past(draw, cache)
    inputs["seqlens_k"] = fixed([length - 1 for length in lengths], "int32")
    inputs["total_sequence_length"] = fixed(total, "int32")
    heads = {"query": sizes.heads, "key": sizes.kv_heads, "value": sizes.kv_heads}
    for name, count in ({"query": sum(heads.values())} if draw.one_in(3) else heads).items():
        inputs[name] = draw.tensor((batch, new, count * size))
    attrs: dict[str, Any] = {"num_heads": sizes.heads, "kv_num_heads": sizes.kv_heads}
    if rotary:
        pairs, offset = draw.pick(size, size, step) // 2, draw.pick(0, 0, 2)
        angles = draw.tensor((total + spare + offset, pairs), mostly(between(-1, 1)))
        inputs |= {"cos_cache": angles, "sin_cache": angles}
        attrs |= {"do_rotary": 1, "rotary_interleaved": draw_flag(draw)}
        if offset:
            firsts = [length - new if past else 0 for length in lengths]
            inputs["position_ids"] = fixed(np.add.outer(firsts, np.arange(new)) + offset)
    if draw.one_in(5):
        shape = (draw.pick(batch, 1), draw.pick(sizes.heads, 1), new, total)
        inputs["attention_bias"] = draw_bias(draw, shape)
    if draw.one_in(3):
        attrs["local_window_size"] = draw.pick(1, 2, total // 2 + 1, total)
    if draw.one_in(4):
        attrs["softcap"] = draw.pick(0.0, 2.0, 50.0)
    attrs |= draw_scale(draw)
    if draws_later_form(draw, 2):
        _draw_variant(draw, inputs, attrs, cache)
    return Call(inputs, attrs)


def _draw_variant(
    draw: Draw, inputs: dict[str, Tensor], attrs: dict[str, Any], sizes: Sizes
) -> None:
    """Add one of the forms that few models have."""
    lengths = np.add(inputs["seqlens_k"].values, 1)  # type: ignore[arg-type]
    on_a_cache = {
        "padded": sizes.past,
        "sliding": sizes.past and lengths.max() > sizes.queries,
        "shared": "key" in inputs and (sizes.past or 0) >= lengths.max(),
        "quantised": sizes.past is not None,
    }
    forms = [form for form, fits in on_a_cache.items() if fits]
    if not forms or draw.one_in(4):
        forms = ["sink", "smooth", "both ways", "scores", "scores"]
    match draw.pick(*forms):
        case "sink":
            inputs["head_sink"] = draw.tensor((sizes.heads,), between(-2, 2))
        case "smooth":
            attrs["smooth_softmax"] = 1
        case "both ways":
            attrs |= {"causal": 0, "local_window_size": -1}
        case "scores":
            attrs |= {"qk_output": draw.pick(1, 2), "outputs": 4}
        case "padded":
            counts = np.array([draw.integer(1, sizes.queries) for _ in lengths])
            inputs["query_seqlens"] = fixed(counts, "int32")
            inputs["seqlens_k"] = fixed(
                np.maximum(lengths - sizes.queries, 0) + counts - 1, "int32"
            )
        case "sliding":
            window = draw.pick(1, 2, 4)
            inputs |= draw_past(draw, replace(sizes, past=window + draw.pick(0, 0, 2)))
            attrs |= {"sliding_window_cache": 1, "local_window_size": window}
        case "shared":
            inputs["key"] = inputs["value"] = draw.tensor((sizes.batch, 0, inputs["key"].shape[2]))
        case "quantised":
            draw_quantized_cache(draw, inputs, attrs)


def _group_query_traits(case: Case) -> Iterator[str]:
    total = case.inputs["total_sequence_length"].item()
    forms = {
        "packed": "key" not in case.inputs,
        "grouped": case.attrs["num_heads"] != case.attrs["kv_num_heads"],
        "padded": (case.inputs["seqlens_k"] + 1 < total).any(),
        "window": case.attrs["local_window_size"] > 0,
        "softcap": case.attrs["softcap"],
        "smooth": case.attrs.get("smooth_softmax") == 1,
        "no-new-keys": "key" in case.inputs and not case.inputs["key"].size,
    }
    yield from (form for form, present in forms.items() if present)


def _unpacked(
    query: Array, key: Array | None, value: Array | None, heads: int, kv_heads: int
) -> list[Array]:
    """Return the queries, keys and values, each with an axis of heads."""
    require((key is None) == (value is None), "inputs: key and value go together")
    require(min(heads, kv_heads) > 0, "attrs: there must be heads")
    if key is None or value is None:
        packed = steps.with_heads("query", query, heads + 2 * kv_heads)
        return np.split(packed, [heads, heads + kv_heads], 1)
    if key.shape == value.shape and key.shape[1:2] == (0,):  # it shares another layer's cache
        q = steps.with_heads("query", query, heads)
        require(
            key.shape == (len(q), 0, kv_heads * q.shape[3]), "inputs.key: doesn't fit the heads"
        )
        return [q, *[key.reshape(len(q), kv_heads, 0, q.shape[3])] * 2]
    fits = key.shape == value.shape and key.shape[:2] == query.shape[:2]
    require(fits, "inputs: there must be a key and a value, of one size, for each query")
    parts = (("query", query, heads), ("key", key, kv_heads), ("value", value, kv_heads))
    return [steps.with_heads(name, x, count) for name, x, count in parts]


def _extents(
    seqlens_k: Array,
    total_sequence_length: Array,
    query_seqlens: Array | None,
    batch: int,
    new: int,
) -> tuple[int, Array, Array]:
    """Return the longest length, each sequence's own, and where its new tokens start.

    A first prompt, which is as long as the longest, starts at 0 and is padded at its end.
    """
    require_dtype("seqlens_k", seqlens_k, "int32")
    require_dtype("total_sequence_length", total_sequence_length, "int32")
    require(seqlens_k.shape in ((batch,), (batch, 1)), "inputs.seqlens_k: needs one per sequence")
    total = int(single("total_sequence_length", total_sequence_length))
    lengths = seqlens_k.ravel().astype(np.int64) + 1
    starts = np.zeros_like(lengths) if total == new else lengths - new
    if query_seqlens is not None:
        require_dtype("query_seqlens", query_seqlens, "int32")
        fits = (
            query_seqlens.shape == (batch,)
            and 0 <= query_seqlens.min() <= query_seqlens.max() <= new
        )
        require(
            fits and total >= new, "inputs.query_seqlens: must count each sequence's new tokens"
        )
        starts = lengths - query_seqlens
    require(
        0 < lengths.min() <= lengths.max() <= total, "inputs.seqlens_k: must be below the total"
    )
    require(starts.min() >= 0, "inputs.seqlens_k: must count the new tokens too")
    return total, lengths, starts


def _evicted(lengths: Array, room: int, window: int) -> Array:
    """Return how many tokens a sliding cache has dropped. It drops all that it can at once."""
    step = room - window + 1
    return np.asarray(step * -(-np.maximum(lengths - room, 0) // step))


def _cached(
    fp: Arithmetic, past: Array | None, evicted: Array, new: Bounded, starts: Array, rows: int
) -> Bounded:
    """Return `rows` tokens, in which each sequence's new ones begin at its start.

    The past lacks the first that are `evicted`.
    """
    batch, heads, tokens, size = new.value.shape
    require_shape((batch, heads, rows, size))
    place, earlier = np.arange(rows)[:, None] - starts.reshape(-1, 1, 1, 1), np.zeros(())
    if past is not None and past.size:
        held = np.arange(rows)[:, None] - evicted.reshape(-1, 1, 1, 1)
        earlier = np.take_along_axis(past, held.clip(0, past.shape[2] - 1), 2).astype(np.float64)
        if not tokens:
            return Bounded(earlier, fp.dtype)
        earlier = np.where((held >= 0) & (place < 0), earlier, 0.0)
    moved = new.moved(lambda x: np.take_along_axis(x, place.clip(0, tokens - 1), 2))
    return choose((place >= 0) & (place < tokens), moved, Bounded(earlier, fp.dtype))


@np.errstate(all="ignore")
def _is_within(got: Array, want: Bounded) -> Array:
    return np.asarray((np.abs(got - want.value) <= want.error) & np.isfinite(want.error))


@op(
    "com.microsoft.GroupQueryAttention",
    _group_query_calls,
    FLOAT_OR_HALF,
    bound=f"{steps.BOUND}, and from the rotation",
    differs=f"{OUTPUTS} No norms, and no cache in float8.",
    summed=True,
    traits=_group_query_traits,
    shrinks=attention_shrinks,
    model_sized=8,
)
def group_query_attention(
    fp: Arithmetic,
    query: Array,
    seqlens_k: Indices,
    total_sequence_length: Indices,
    key: Array | None = None,
    value: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Indices | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    query_seqlens: Indices | None = None,
    k_scale: Indices | None = None,
    v_scale: Indices | None = None,
    *,
    do_rotary: Flag = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: Flag = 0,
    scale: float | None = None,
    softcap: float | None = None,
    outputs: Literal[3, 4] = 3,
    causal: Later[Flag] = 1,
    k_quant_type: Later[Granularity] = "NONE",
    kv_cache_bit_width: Later[Literal[0, 4, 8]] = 0,
    qk_output: Later[Literal[0, 1, 2]] = 0,
    sliding_window_cache: Later[Flag] = 0,
    smooth_softmax: Later[int] = -1,
    v_quant_type: Later[Granularity] = "NONE",
) -> list[Bounded]:
    require_like(query, key=key, value=value, attention_bias=attention_bias, head_sink=head_sink)
    require_vectors(num_heads, head_sink=head_sink)
    require(bool(qk_output) == (outputs == 4), "attrs.qk_output: goes with a fourth output")
    require(causal or (local_window_size < 0 and query_seqlens is None), "attrs.causal: must be 1")
    require(local_window_size == -1 or local_window_size > 0, "attrs.local_window_size: is empty")
    q, k, v = _unpacked(query, key, value, num_heads, kv_num_heads)
    pasts, quantized = [past_key, past_value], list[QuantizedCache]()
    parts = (("k_scale", k_scale, k_quant_type), ("v_scale", v_scale, v_quant_type))
    if kv_cache_bit_width or any(x is not None or kind != "NONE" for _, x, kind in parts):
        quantized = [
            QuantizedCache.of(*part, kv_cache_bit_width, past, k.shape)
            for part, past in zip(parts, pasts, strict=True)
        ]
        pasts = [each.past for each in quantized]
    else:
        require_like(query, past_key=past_key, past_value=past_value)
    steps.require_past(k, v, *pasts)
    batch, new = query.shape[:2]
    held = 0 if past_key is None else past_key.shape[2]
    total, lengths, starts = _extents(seqlens_k, total_sequence_length, query_seqlens, batch, new)
    rows, evicted = max(total, held), [np.zeros(batch, int)] * 2
    if not k.size:
        fits = total <= held and query_seqlens is None and not sliding_window_cache
        require(fits, "inputs: with no new keys, the past must hold all the tokens")
    elif sliding_window_cache:
        require(0 < local_window_size <= held, "inputs: the past must have room for the window")
        evicted = [_evicted(each, held, local_window_size) for each in (starts, lengths)]
    elif query_seqlens is None:
        fits = total <= held or total == held + new
        require(fits, "inputs: the past must have room for the new tokens, or end where they start")
    else:
        fits = past_key is not None and starts.max() <= min(held, rows - new)
        require(
            fits, "inputs: the past must hold the earlier tokens, with room for the padded ones"
        )
    positions = starts[:, None] + np.arange(new)
    rotated, ambiguous = [fp.of(q), fp.of(k)], False
    given = [cache is not None for cache in (cos_cache, sin_cache)]
    require(given == [bool(do_rotary)] * 2, "inputs: do_rotary goes with both of its caches")
    require(do_rotary or position_ids is None, "inputs.position_ids: needs do_rotary")
    if cos_cache is not None and sin_cache is not None:
        require(cos_cache.ndim == 2 and len(cos_cache) >= total, "inputs.cos_cache: is too short")
        ids = positions if position_ids is None else position_ids
        require(ids.shape == (batch, new), f"inputs.position_ids: must have shape {[batch, new]}")
        # In a first prompt a kernel may count on from the first position.
        ambiguous = (
            not starts.any()
            and (total == new or query_seqlens is not None)
            and bool((ids != ids[0, 0] + positions).any())
        )
        turning = {
            "interleaved": rotary_interleaved,
            "rotary_embedding_dim": 2 * cos_cache.shape[1],
        }
        rotated = [
            fp.of(rotary_embedding(fp, x, cos_cache, sin_cache, ids, **turning) if x.size else x)
            for x in (q, k)
        ]
    columns, places = np.arange(total), positions[:, None, :, None]
    allowed = columns <= (places if causal else lengths.reshape(-1, 1, 1, 1) - 1)
    if local_window_size > 0:
        allowed = allowed & (columns > places - local_window_size)
    require_attention_bias(attention_bias, (batch, num_heads, new, total))
    smooth = np.zeros(num_heads, query.dtype) if smooth_softmax == 1 else None
    sink = smooth if head_sink is None else head_sink

    def after_past(latest: Iterable[Bounded]) -> list[Bounded]:
        pairs = zip(pasts, latest, strict=True)
        return [_cached(fp, past, evicted[0], x, starts, rows) for past, x in pairs]

    def attend(caches: Iterable[Bounded]) -> list[Bounded]:
        keys, values = (cache.moved(lambda x: x[:, :, :total]) for cache in caches)
        return steps.attended(
            *(fp, rotated[0], keys, values, allowed),
            bias=attention_bias,
            scale=scale or None,
            softcap=softcap,
            sink=sink,
            shows=qk_output,
        )

    latest = [rotated[1], fp.of(v)]
    if quantized:
        caches = after_past(map(QuantizedCache.levels, quantized, [fp] * 2, latest))
        y, *shown = attend(map(QuantizedCache.values, quantized, [fp] * 2, caches))
        if any(cache.open for cache in caches):
            y, *shown = (x.leave_open(steps.NOT_FINITE, True) for x in (y, *shown))
        if k.size and not starts.any():  # on CUDA a first prompt reads them before they are stored
            y = y.accepting(lambda got: _is_within(got[0], attend(after_past(latest))[0]))
    else:
        y, *shown = attend(caches := after_past(latest))
    kept = np.arange(held if sliding_window_cache else rows)[:, None]
    kept = kept + evicted[1].reshape(-1, 1, 1, 1)
    if sliding_window_cache:
        caches = [
            x.moved(lambda x: np.take_along_axis(x, kept.clip(0, rows - 1), 2)) for x in caches
        ]
    caches = [x.leave_open(_PADDING, kept >= lengths.reshape(-1, 1, 1, 1)) for x in caches]
    caches = list(map(QuantizedCache.stored, quantized, caches, (1, 2))) or caches
    padding = (positions >= lengths[:, None])[..., None]
    results = [y.leave_open(_PADDING, padding), *caches]
    results += [x.leave_open(_PADDING, padding[:, None]) for x in shown]
    return [
        x.leave_open("a first prompt whose positions don't count up", ambiguous) for x in results
    ]
