"""Attention, as exporters spell it out."""

import math

import numpy as np

from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import FLOATS
from .normalisations import layer_norm, spelled_out
from .phrases import cast
from .products import dense


def _embedded(g: Builder, batch: int, length: int, width: int) -> Value:
    tokens, segments = (g.fed(g.rng.integers(0, count, (batch, length))) for count in (5, 2))
    if g.one_in(4):
        places = g.constant([list(range(length))], "int64")
    else:
        counted = g("Range", np.array(0), g("Gather", g("Shape", tokens), np.array(1)), np.array(1))
        places = g("Expand", g("Unsqueeze", counted, [0]), g("Shape", tokens))
    words, positions, parts = (
        g("Gather", g.weight([count, width]), ids)
        for count, ids in ((5, tokens), (length + 1, places), (2, segments))
    )
    return words + positions + parts


@idiom(
    "onnx.encoder-layer", ("float32", "float16"), joins=False, setup="free-axes opset-12", share=0.3
)
def encoder_layer(g: Builder) -> Value:
    """BERT's embeddings and self-attention."""
    batch, length, heads, size = g.pick(1, 2), g.pick(2, 3), g.pick(1, 2), g.pick(2, 4)
    width, g.commutes = heads * size, False  # with so many nodes, hardly a graph would match
    x = _embedded(g, batch, length, width) if g.flag() else g.input([batch, length, width])
    x = layer_norm(g, x) if g.one_in(4) else spelled_out(g, x, [-1])
    query, key, value = (
        g("Transpose", g("Reshape", dense(g, x, width), [0, 0, heads, size]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    kept = np.arange(length) < g.rng.integers(1, length + 1, (batch, 1))
    mask = g.fed(kept.astype(np.int64))
    mask = cast(g, g("Unsqueeze", g("Unsqueeze", mask, [1]), [2]), g.dtype)
    scores = query @ key / math.sqrt(size) + g("Sub", 1, mask) * -10000
    mixed = g("Transpose", g("Softmax", scores, axis=g.pick(3, 3, -1)) @ value, perm=[0, 2, 1, 3])
    return dense(g, g("Reshape", mixed, [0, 0, width]), width) + x


@idiom("onnx.attention", FLOATS, share=0.3)
def attention(g: Builder) -> Value:
    query = g.data(3, 4)
    *lead, rows, size = query.shape
    length, swap = g.pick(rows, 3), [*range(len(lead)), query.rank - 1, query.rank - 2]
    key, value = g.input([*lead, length, size]), g.input([*lead, length, g.pick(size, 2)])
    if g.one_in(4):  # a cache
        key, value = (g("Concat", g.input(x.shape), x, axis=-2) for x in (key, value))
    key, factor = g("Transpose", key, perm=swap), max(size, 1) ** -0.5
    scores = g.either(
        lambda: query @ key * factor,
        lambda: query @ key / (1 / factor),
        lambda: (query * factor**0.5) @ (key * factor**0.5),
    )
    seen, hidden = np.tri(scores.shape[-2], scores.shape[-1]) > 0, g.pick(-10000, -np.inf)
    scores = g.either(
        lambda: scores,
        lambda: scores + g.constant(np.where(seen, 0, hidden)),
        lambda: scores + g.input(g.draw.broadcastable(scores.shape)),
        lambda: g("Where", seen, scores, hidden),
    )
    weights = g("Softmax", scores, axis=-1)
    return (g("Dropout", weights) if g.one_in(5) else weights) @ value


@idiom("onnx.rotary", FLOATS, joins=False, share=0.2)
def rotary(g: Builder) -> Value:
    length, half = g.pick(1, 3), g.pick(1, 2, 4)
    x = g.input([g.pick(1, 2), g.pick(1, 2), length, 2 * half])
    if g.flag():
        first, second = g.several(2, "Split", x, [half, half], axis=-1)
    else:
        first, second = g("Slice", x, [0], [half], [3]), g("Slice", x, [half], [2**63 - 1], [3])
    cos, sin = (g.tensor([1, 1, length, 2 * half]) for _ in range(2))
    return x * cos + g("Concat", g("Neg", second), first, axis=-1) * sin
