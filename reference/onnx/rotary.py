"""Rotary position embedding."""

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded, choose
from ..drawing import Call, Draw, Tensor, below, between, mostly
from ..op import op, require
from ..signature import Indices
from .common import Flag, draw_flag, require_dtype, require_like
from .dtypes import FLOATS, without


def _rotary_calls(draw: Draw) -> Call:
    batch, heads, length, pairs = draw.sizes(4, limit=2100, empty=False)
    turned = draw.pick(pairs, pairs, draw.integer(1, pairs))
    attrs = {"interleaved": draw_flag(draw)}
    if turned < pairs or draw.flag():
        attrs["rotary_embedding_dim"] = 2 * turned
    shape: tuple[int, ...] = (batch, heads, length, 2 * pairs)
    if draw.flag():
        shape, attrs["num_heads"] = (batch, length, heads * 2 * pairs), heads
    looked_up = draw.flag()
    rows = (length + draw.integer(0, 3),) if looked_up else (batch, length)
    cache = draw.tensor((*rows, turned), mostly(between(-1, 1)))
    inputs = {"X": draw.tensor(shape), "cos_cache": cache, "sin_cache": cache}
    if looked_up:
        inputs["position_ids"] = Tensor("int64", (batch, length), below(rows[0]))
    return Call(inputs, attrs)


@op(
    "onnx.RotaryEmbedding",
    _rotary_calls,
    without(FLOATS, "float64"),
    bound="inherited from x·cos ± its partner·sin",
)
def rotary_embedding(
    fp: Arithmetic,
    X: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Indices | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Bounded:
    require_like(X, cos_cache=cos_cache, sin_cache=sin_cache)
    require(
        X.size and (X.ndim == 4 or (X.ndim == 3 and num_heads)),
        "inputs.X: needs rank 4, or 3 and num_heads",
    )
    x = X.swapaxes(1, 2) if X.ndim == 4 else X.reshape(*X.shape[:2], num_heads or 1, -1)
    require(num_heads in (None, 0, x.shape[2]), "attrs.num_heads: doesn't fit X")
    size = x.shape[-1]
    turned = rotary_embedding_dim or size
    require(
        0 < turned <= size and not turned % 2 + size % 2, "inputs.X: heads must hold whole pairs"
    )
    caches, half = [cos_cache, sin_cache], turned // 2
    require(cos_cache.shape == sin_cache.shape, "inputs.sin_cache: must have cos_cache's shape")
    if position_ids is not None:
        require_dtype("position_ids", position_ids, "int64")
        known = (
            cos_cache.ndim == 2 and ((position_ids >= 0) & (position_ids < len(cos_cache))).all()
        )
        require(known, "inputs.position_ids: must name rows of the caches")
        caches = [cache[position_ids] for cache in caches]
    require(
        caches[0].shape == (*x.shape[:2], half), "inputs.cos_cache: needs a value for each pair"
    )
    place = np.arange(size)
    pair, second = divmod(place, 2) if interleaved else divmod(place, half)[::-1]
    step = 1 if interleaved else half
    partner = np.where(place < turned, place + np.where(second, -step, step), place)
    cos, sin = (cache[:, :, None, pair % half] for cache in caches)
    rotated = fp.add(fp.mul(x, cos), fp.mul(x[..., partner], np.where(second, sin, -sin)))
    result = choose(place < turned, rotated, fp.of(x))
    return result.moved(lambda y: y.swapaxes(1, 2) if X.ndim == 4 else y.reshape(X.shape))
