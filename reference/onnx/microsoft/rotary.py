"""Rotary position embedding, which is ONNX's with its inputs in another form."""

from typing import Literal

import numpy as np

from ....core import Array
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Tensor, below, between, mostly
from ...op import op, require, require_covered
from ...signature import Indices
from .. import rotary as standard
from ..common import Flag, draw_flag
from .common import FLOAT_OR_HALF


def _rotary_calls(draw: Draw) -> Call:
    batch, heads, length, pairs = draw.sizes(4, limit=2100, empty=False)
    turned, spare = draw.pick(pairs, pairs, draw.integer(1, pairs)), draw.integer(0, 3)
    attrs = {"interleaved": draw_flag(draw)}
    if turned < pairs or draw.flag():
        attrs |= {"rotary_embedding_dim": 2 * turned, "num_heads": heads}
    if draw.one_in(4):
        attrs |= {"scale": 1, "is_packed_batching": 0}
    shape = draw.pick((batch, heads, length, 2 * pairs), (batch, length, heads * 2 * pairs))
    cache = draw.tensor((length + spare, turned), mostly(between(-1, 1)))
    ids, end = draw.pick(((1,), spare + 1), ((batch, length), length + spare))
    inputs = {"input": draw.tensor(shape), "position_ids": Tensor("int64", ids, below(end))}
    return Call(inputs | {"cos_cache": cache, "sin_cache": cache}, attrs)


@op(
    "com.microsoft.RotaryEmbedding",
    _rotary_calls,
    FLOAT_OR_HALF,
    bound="inherited from x·cos ± its partner·sin",
    differs="No packed batches, and no scale but 1.",
)
def rotary_embedding(
    fp: Arithmetic,
    input: Array,
    position_ids: Indices,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Literal[0] | None = None,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] | None = None,
) -> Bounded:
    require_covered(input.ndim in (3, 4), "inputs.input: must have rank 3 or 4")
    require(cos_cache.ndim == 2 and cos_cache.size, "inputs.cos_cache: must be a matrix")
    require(num_heads or not rotary_embedding_dim, "attrs.rotary_embedding_dim: needs num_heads")
    batch, length = len(input), input.shape[-2]
    require(length <= len(cos_cache), "inputs.cos_cache: needs a row for each token")
    if position_ids.shape == (1,):  # that of the first token
        position_ids = np.tile(
            position_ids + np.arange(length, dtype=position_ids.dtype), (batch, 1)
        )
    if input.ndim == 3:
        num_heads = num_heads or input.shape[2] // (2 * cos_cache.shape[1])
    return standard.rotary_embedding(
        fp,
        input,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
