"""Layer normalisation of a sum: a residual connection, or a token's embeddings."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from ....core import Array, Shape
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Filler, Tensor, Theme, below
from ...op import op, require, require_covered, require_shape
from ...signature import Axis, Indices
from .. import normalization as standard
from ..common import OUTPUTS, require_dtype, require_like, stepwise
from ..dtypes import FLOATS, without
from ..reduction import outer_axis
from .common import FLOAT_OR_HALF, require_vectors

_SKIP_DTYPES = without(FLOATS, "float64")
_WITH_SUM = (
    "`outputs` is 2 if the node lists the sum. The statistics for training have no reference."
)


def _total(fp: Arithmetic, *terms: Array | None) -> Bounded:
    """Add up those that are given, in any order."""
    given = np.broadcast_arrays(*(term for term in terms if term is not None))
    return stepwise(fp).sum(np.stack(given), 0)


def _draw_tokens(draw: Draw) -> Shape:
    shape = draw.sizes(3, limit=4200, empty=False)
    return tuple(sorted(shape)) if draw.theme is Theme.LONG else shape


def _skip_calls(*optional: str) -> Callable[[Draw], Call]:
    def calls(draw: Draw) -> Call:
        shape = skip = _draw_tokens(draw)
        if draw.theme is Theme.EMPTY:
            shape = skip = (shape[0], 0, shape[2])
        elif draw.theme is Theme.LOW_RANK:
            shape = skip = shape[1:]
        elif draw.one_in(4):
            skip = draw.pick(shape[1:], (1, *shape[1:]))
        vectors = ["gamma", *(name for name in optional if not draw.one_in(3))]
        inputs = {"input": draw.tensor(shape), "skip": draw.tensor(skip)}
        attrs = {"epsilon": draw.pick(*standard.EPSILONS), "outputs": draw.pick(1, 2)}
        return Call(inputs | dict.fromkeys(vectors, draw.tensor(shape[-1:])), attrs)

    return calls


def _residual(fp: Arithmetic, x: Array, skip: Array, **vectors: Array | None) -> Bounded:
    require_like(x, skip=skip, **vectors)
    require_covered(x.ndim in (2, 3), "inputs.input: must have rank 2 or 3")
    shapes = (x.shape, x.shape[-2:], (1, *x.shape[-2:])[-x.ndim :])
    require(skip.shape in shapes, "inputs.skip: may broadcast only over the batch")
    require_vectors(x.shape[-1], **vectors)
    return _total(fp, x, skip, vectors["bias"])


_with_skip = partial(op, dtypes=_SKIP_DTYPES, differs=_WITH_SUM, model_sized=8)


@_with_skip(
    "com.microsoft.SkipLayerNormalization",
    _skip_calls("beta", "bias"),
    bound=f"{standard.STANDARDISED}, at x = input + skip + bias",
)
def skip_layer_norm(
    fp: Arithmetic,
    input: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    total = _residual(fp, input, skip, gamma=gamma, beta=beta, bias=bias)
    return [standard.layer_normalized(fp, total, gamma, beta, epsilon), total][:outputs]


@_with_skip(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    _skip_calls("bias"),
    bound=f"{standard.BY_RMS}, at x = input + skip + bias",
)
def skip_rms_norm(
    fp: Arithmetic,
    input: Array,
    skip: Array,
    gamma: Array,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    total = _residual(fp, input, skip, gamma=gamma, bias=bias)
    return [standard.rms_normalized(fp, total, gamma, epsilon), total][:outputs]


@op(
    "com.microsoft.SimplifiedLayerNormalization",
    standard.rms_calls,
    FLOATS,
    bound=standard.BY_RMS,
    differs="Its nodes are in the standard domain. It is onnx.RMSNormalization by an older name.",
    traits=outer_axis,
    model_sized=6,
)
def rms_norm(
    fp: Arithmetic,
    X: Array,
    scale: Array,
    *,
    axis: Axis = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Bounded:
    return standard.rms_norm(fp, X, scale, axis=axis, epsilon=epsilon)


def _padded_at_the_end(filler: Filler, dtype: str, shape: Shape) -> Array:
    return np.arange(shape[1]) < filler.rng.integers(0, shape[1] + 1, (shape[0], 1))


def _embedding_calls(draw: Draw) -> Call:
    batch, length, size = _draw_tokens(draw)
    words, places, tokens = draw.integer(1, 9), length + draw.integer(0, 2), (batch, length)
    inputs = dict.fromkeys(("gamma", "beta"), draw.tensor((size,))) | {
        "input_ids": Tensor("int32", tokens, below(words)),
        "word_embedding": draw.tensor((words, size)),
        "position_embedding": draw.tensor((places, size)),
    }
    if not draw.one_in(3):
        inputs["segment_ids"] = Tensor("int32", tokens, below(2))
        inputs["segment_embedding"] = draw.tensor((2, size))
    if draw.one_in(3):
        inputs["position_ids"] = Tensor("int32", (draw.pick(batch, 1), length), below(places))
    attrs = {"epsilon": draw.pick(*standard.EPSILONS), "outputs": draw.pick(2, 2, 3)}
    if not draw.one_in(4):
        inputs["mask"] = Tensor("int32", tokens, _padded_at_the_end)
        attrs |= {"mask_index_type": 1} if draw.flag() else {}
    elif draw.flag():
        attrs |= {"mask_index_type": 0, "outputs": 1}
    return Call(inputs, attrs)


def _looked_up(name: str, ids: Array, table: Array, tokens: Shape, size: int) -> Array:
    require_dtype(name, ids, "int32")
    require(ids.shape == tokens, f"inputs.{name}: must have shape {list(tokens)}")
    require(table.shape[1:] == (size,), f"inputs: each embedding must have {size} columns")
    require(((ids >= 0) & (ids < len(table))).all(), f"inputs.{name}: must name rows of its table")
    return np.asarray(table[ids])


def _mask_index(mask: Array | None, tokens: Shape) -> Bounded:
    """Return how many words each sequence has. The schema also calls it the first zero's place."""
    if mask is None:
        return Bounded.exact(np.zeros(tokens[0], np.int32)).leave_open("the index of no mask", True)
    require_dtype("mask", mask, "int32")
    fits = mask.shape == tokens and np.isin(mask, (0, 1)).all()
    require(fits, "inputs.mask: must have a 0 or a 1 for each token")
    words = Bounded.exact(mask.sum(1, dtype=np.int32))
    return words.leave_open("a word after the padding", (np.diff(mask) > 0).any(1))


@op(
    "com.microsoft.EmbedLayerNormalization",
    _embedding_calls,
    FLOAT_OR_HALF,
    bound=f"{standard.STANDARDISED}, at the sum of the embeddings",
    differs=OUTPUTS,
    model_sized=4,
)
def embed_layer_norm(
    fp: Arithmetic,
    input_ids: Indices,
    word_embedding: Array,
    position_embedding: Array,
    gamma: Array,
    beta: Array,
    segment_ids: Indices | None = None,
    segment_embedding: Array | None = None,
    mask: Indices | None = None,
    position_ids: Indices | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] | None = None,
    outputs: Literal[1, 2, 3] = 2,
) -> list[Bounded]:
    require_like(word_embedding, position_embedding=position_embedding, gamma=gamma, beta=beta)
    require_like(word_embedding, segment_embedding=segment_embedding)
    require(input_ids.ndim == 2 and input_ids.size, "inputs.input_ids: must be a matrix")
    require((segment_ids is None) == (segment_embedding is None), "inputs: segments need both")
    require(outputs > 1 or mask_index_type == 0, "attrs.outputs: must include the mask's index")
    tokens, size = input_ids.shape, gamma.size
    require_vectors(size, gamma=gamma, beta=beta)
    require_shape((*tokens, size))
    places = np.arange(tokens[1], dtype=np.int32)[None] if position_ids is None else position_ids
    places = places.repeat(tokens[0], 0) if places.shape[:1] == (1,) else places
    terms = [
        _looked_up("input_ids", input_ids, word_embedding, tokens, size),
        _looked_up("position_ids", places, position_embedding, tokens, size),
    ]
    if segment_ids is not None and segment_embedding is not None:
        terms.append(_looked_up("segment_ids", segment_ids, segment_embedding, tokens, size))
    total = _total(fp, *terms)
    result = standard.layer_normalized(fp, total, gamma, beta, epsilon)
    # The schema names only words and positions, but the sum stands for the input of the norm.
    total = total.leave_open("whether the sum includes the segments", segment_ids is not None)
    return [result, _mask_index(mask, tokens), total][:outputs]
