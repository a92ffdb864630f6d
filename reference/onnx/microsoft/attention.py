"""Attention with a padding mask: with its own projection, or on projected tensors."""

from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from ....core import Array, Shape
from ....core.errors import InvalidCall
from ...bounds import Arithmetic, Bounded
from ...bounds.bounded import concatenated
from ...drawing import Call, Draw, Filler, Tensor, Theme, Values, below, mapped
from ...op import op, require, require_shape
from ...signature import Indices
from .. import attention_steps as steps
from ..attention_calls import Sizes, draw_bias, draw_past, draw_scale, draw_sizes, mostly_ones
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
from .common import FLOAT_OR_HALF, require_attention_bias, require_vectors


def _ends_then_starts(keys: int) -> Values:
    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        ends = filler.rng.integers(1, keys + 1, shape[0] // 2)
        return np.concatenate([ends, filler.rng.integers(0, ends)])

    return fill


def _draw_masking(
    draw: Draw, sizes: Sizes, mask: str, *, starts: bool
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Draw the inputs and attributes that the two ops share. `mask` is the name of that input."""
    batch, heads, queries, keys = sizes.scores
    masks = [
        Tensor("int32", (batch,), below(keys + 1, 1)),
        Tensor("int32", (batch, keys), mostly_ones),
        Tensor("int32", (batch, queries, keys), mostly_ones),
        Tensor("int32", (2 * batch,), _ends_then_starts(keys)),
    ]
    inputs = {} if draw.one_in(3) else {mask: masks[draw.integer(0, 3 if starts else 2)]}
    if draw.one_in(3):
        shape = (draw.pick(batch, 1), draw.pick(heads, 1), queries, keys)
        inputs["attention_bias"] = draw_bias(draw, shape)
    attrs = draw_scale(draw) | {"num_heads": heads}
    attrs["unidirectional"] = draw_flag(draw) if sizes.keys == queries else 0
    attrs["mask_filter_value"] = draw.pick(-10000.0, -3.4028234663852886e38)
    return inputs, attrs


def _unpadded(name: str, mask: Array | None, batch: int, queries: int, keys: int) -> Array:
    """Return which keys each query may see. A vector has the ends, and then perhaps the starts."""
    if mask is None:
        return np.ones((), bool)
    require_dtype(name, mask, "int32")
    if mask.shape == (3 * batch + 2,):  # the ends, and then offsets that only a GPU's kernel reads
        mask = mask[:batch]
    shapes = ((batch,), (2 * batch,), (batch, keys), (batch, 1), (batch, queries, keys))
    require(mask.shape in shapes, f"inputs.{name}: must have one of the shapes {shapes}")
    most = keys if mask.ndim == 1 else 1
    require(((mask >= 0) & (mask <= most)).all(), f"inputs.{name}: must be from 0 to {most}")
    if mask.ndim > 1:
        return np.asarray(mask.reshape(batch, 1, -1, mask.shape[-1]) > 0)
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    return np.asarray((np.arange(keys) < ends) & (np.arange(keys) >= (starts[0] if starts else 0)))


def _padded_attention(
    fp: Arithmetic,
    qkv: tuple[Bounded, Bounded, Bounded],
    mask: tuple[str, Array | None],
    bias: Array | None,
    unidirectional: int,
    scale: float | None,
    penalty: float,
    with_scores: bool = False,
) -> list[Bounded]:
    (batch, heads, queries, _), keys = qkv[0].value.shape, qkv[1].value.shape[2]
    require(qkv[1].value.shape[1] == heads, f"inputs: the keys must have {heads} heads")
    require(penalty < 0, "attrs.mask_filter_value: must be negative")
    require_attention_bias(bias, (batch, heads, queries, keys))
    causal = steps.up_to_itself(queries, keys, keys - queries if unidirectional else keys)
    allowed = causal & _unpadded(*mask, batch, queries, keys)
    shows: Literal[0, 1] = 1 if with_scores else 0
    return steps.attended(
        fp, *qkv, allowed, bias=bias, scale=scale or None, penalty=penalty, shows=shows
    )


def _projections(x: Bounded, widths: list[int], heads: int) -> list[Bounded]:
    """Cut the features into queries, keys and values."""
    ends = np.cumsum(widths)
    parts = (np.s_[..., end - width : end] for end, width in zip(ends, widths, strict=True))
    return [steps.split_heads("weights", x.moved(itemgetter(part)), heads) for part in parts]


def _attention_calls(draw: Draw) -> Call:
    sizes = draw_sizes(draw, grouped=False, cross=False)
    inputs, attrs = _draw_masking(draw, sizes, "mask_index", starts=True)
    widths = [sizes.heads * sizes.size] * 3
    if sizes.past is not None:
        inputs["past"] = draw.tensor((2, sizes.batch, sizes.heads, sizes.past, sizes.size))
        attrs["outputs"] = 2
    elif sizes.value_size != sizes.size:
        attrs["qkv_hidden_sizes"] = widths = [*widths[:2], sizes.heads * sizes.value_size]
    features, weights = draw.integer(1, 9), None
    if draw.theme is Theme.MODEL:  # weights as small as a model's, or one key would get it all
        features, weights = min(widths[0], 256), mapped(lambda w: w / 16)
    inputs["input"] = draw.tensor((sizes.batch, sizes.queries, features))
    inputs["weights"] = draw.tensor((features, sum(widths)), weights)
    if not draw.one_in(8):
        inputs["bias"] = draw.tensor((sum(widths),))
    return Call(inputs, attrs)


_attention = partial(op, dtypes=FLOAT_OR_HALF, summed=True, shrinks=attention_shrinks)


@_attention(
    "com.microsoft.Attention",
    _attention_calls,
    bound=f"{steps.BOUND}, and from the projection's sums",
    differs=f"{OUTPUTS} No rotary embedding, shared cache, or mask of rank 4.",
    model_sized=6,
)
def attention(
    fp: Arithmetic,
    input: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Indices | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float | None = None,
    unidirectional: Flag = 0,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    require_like(input, weights=weights, bias=bias, past=past, attention_bias=attention_bias)
    fits = input.ndim == 3 and input.size and weights.shape[:-1] == input.shape[2:]
    require(fits, "inputs: input must have rank 3 and elements, and weights a row for each feature")
    widths = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    fits = len(widths) == 3 and min(widths) > 0 and sum(widths) == weights.shape[1]
    require(fits, "inputs.weights: must have the columns of queries, keys and values")
    require_vectors(sum(widths), bias=bias)
    require_shape((*input.shape[:2], sum(widths)))
    projected = fp.of(fp.sums(np.matmul, input, weights, terms=len(weights), bias=bias))
    q, k, v = _projections(projected, widths, num_heads)
    if past is not None:
        require(past.shape[:1] == (2,) and outputs == 2, "inputs.past: needs 2 parts and outputs")
        k, v = steps.with_past(fp, k, v, past[0], past[1])
    mask = ("mask_index", mask_index)
    (y,) = _padded_attention(
        fp, (q, k, v), mask, attention_bias, unidirectional, scale, mask_filter_value
    )
    if outputs == 1:
        return [y]
    require(widths[1] == widths[2], "attrs.qkv_hidden_sizes: must be equal for a present")
    return [y, steps.joined(k.moved(lambda x: x[None]), v.moved(lambda x: x[None]), 0)]


def _multi_head_calls(draw: Draw) -> Call:
    sizes = draw_sizes(draw, grouped=False, cross=True)
    split = sizes.past is None and draw.one_in(4)
    if sizes.past is not None or split:
        sizes = replace(sizes, value_size=sizes.size)
    inputs, attrs = _draw_masking(draw, sizes, "key_padding_mask", starts=False)
    batch, heads = sizes.batch, sizes.heads
    inputs["query"] = draw.tensor((batch, sizes.queries, heads * sizes.size))
    for name, size in (("key", sizes.size), ("value", sizes.value_size)):
        shape = (heads, sizes.keys, size) if split else (sizes.keys, heads * size)
        inputs[name] = draw.tensor((batch, *shape))
    if not split and draw.flag():
        inputs["bias"] = draw.tensor((heads * (2 * sizes.size + sizes.value_size),))
    if sizes.past is not None or (not split and sizes.size == sizes.value_size and draw.one_in(4)):
        attrs["outputs"] = 3
    inputs |= draw_past(draw, sizes)
    if "outputs" in attrs and draws_later_form(draw, 3):
        attrs["outputs"] = draw.pick(3, 4)
        if sizes.past and sizes.keys == sizes.queries:
            rows = sizes.past + sizes.keys + draw.pick(0, 3)
            inputs |= draw_past(draw, replace(sizes, past=rows))
            inputs["past_sequence_length"] = fixed([sizes.past], "int32")
            if sizes.queries == 1 and draw.flag():
                inputs["cache_indirection"] = Tensor("int32", (1, batch, rows), below(batch))
    return Call(inputs, attrs)


def _earlier(buffer: Array | None, length: Array, beams: Array | None, new: int) -> Array:
    """Return the past that a buffer holds. With beams, each token is that of the beam named."""
    require_dtype("past_sequence_length", length, "int32")
    count = int(single("past_sequence_length", length))
    if buffer is None or buffer.ndim != 4 or not 0 <= count <= buffer.shape[2] - new:
        raise InvalidCall("inputs.past_sequence_length: the past must have room after so many")
    if beams is None:
        return buffer[:, :, :count]
    require_dtype("cache_indirection", beams, "int32")
    fits = beams.ndim == 3 and beams.size == len(buffer) * buffer.shape[2] and new == 1
    fits = fits and beams.shape[2] == buffer.shape[2]
    require(fits, "inputs.cache_indirection: needs one new token, and a beam for each of the past")
    named = beams[..., :count]
    require(
        ((named >= 0) & (named < beams.shape[1])).all(), "inputs.cache_indirection: no such beam"
    )
    rows = named + beams.shape[1] * np.arange(len(beams)).reshape(-1, 1, 1)
    return np.take_along_axis(buffer[:, :, :count], rows.reshape(len(buffer), 1, count, 1), 0)


def _written(fp: Arithmetic, buffer: Array, new: Bounded, start: int) -> Bounded:
    """Return a buffer with new tokens from `start` on. What lies after them is unspecified."""
    rest = fp.of(buffer[:, :, start + new.shape[2] :]).leave_open("a row past the last token", True)
    return concatenated([fp.of(buffer[:, :, :start]), new, rest], 2)


@_attention(
    "com.microsoft.MultiHeadAttention",
    _multi_head_calls,
    bound=steps.BOUND,
    differs=f"{OUTPUTS} No packed inputs.",
    model_sized=8,
)
def multi_head_attention(
    fp: Arithmetic,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    key_padding_mask: Indices | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Indices | None = None,
    cache_indirection: Indices | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float | None = None,
    unidirectional: Flag = 0,
    outputs: Literal[1, 3, 4] = 1,
) -> list[Bounded]:
    require_like(query, key=key, value=value, bias=bias, attention_bias=attention_bias)
    require_like(query, past_key=past_key, past_value=past_value)
    require(query.ndim == 3 and key.ndim == value.ndim in (3, 4), "inputs: a rank is wrong")
    require(past_key is None or outputs > 1, "attrs.outputs: a past needs a present")
    q, k, v = fp.of(query), fp.of(key), fp.of(value)
    if key.ndim == 4:
        plain = outputs == 1 and key.shape == value.shape
        require(plain, "inputs.key: at rank 4 it has value's shape, and no present")
    if bias is not None and key.ndim == 4:  # such keys and values have had their biases
        require_vectors(3 * query.shape[2], bias=bias)
        require(not bias[query.shape[2] :].any(), "inputs.bias: must be zero past the queries'")
        q = fp.of(fp.add(q, bias[: query.shape[2]]))
    elif bias is not None:
        widths = [x.shape[2] for x in (query, key, value)]
        require_vectors(sum(widths), bias=bias)
        shifts = np.split(bias, np.cumsum(widths[:2]))
        q, k, v = (fp.of(fp.add(x, shift)) for x, shift in zip((q, k, v), shifts, strict=True))
    q = steps.split_heads("query", q, num_heads)
    if key.ndim == 3:
        k, v = steps.split_heads("key", k, num_heads), steps.split_heads("value", v, num_heads)
    require(outputs == 1 or key.shape == value.shape, "inputs.value: a cache needs key's shape")
    aligned = not unidirectional or k.value.shape[2] == query.shape[1]
    require(aligned, "attrs.unidirectional: needs a new key for each query")
    pasts, new = [past_key, past_value], (k, v)
    if past_sequence_length is not None:
        require(k.shape == q.shape, "inputs.past_sequence_length: needs a new key for each query")
        pasts = [_earlier(x, past_sequence_length, cache_indirection, k.shape[2]) for x in pasts]
    else:
        require(cache_indirection is None, "inputs.cache_indirection: needs past_sequence_length")
    caches = k, v = steps.with_past(fp, k, v, *pasts)
    if past_sequence_length is not None and past_key is not None and past_value is not None:
        require(past_key.shape == past_value.shape, "inputs.past_value: needs past_key's shape")
        start = past_sequence_length.item()
        caches = _written(fp, past_key, new[0], start), _written(fp, past_value, new[1], start)
    mask = ("key_padding_mask", key_padding_mask)
    y, *scores = _padded_attention(
        fp, (q, k, v), mask, attention_bias, unidirectional, scale, mask_filter_value, outputs == 4
    )
    return [y, *caches, *scores][:outputs]
