"""The bounds of attention and the other fused ops, on answers that are right and wrong."""

import numpy as np
import pytest

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.case import Case
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

RNG = np.random.default_rng(0)


def normal(*shape, deviation=1.0):
    return RNG.normal(0, deviation, shape).astype(np.float32)


def expectation_of(name, inputs, attrs):
    op = get_op(name)
    return Expectation.of(op, op.complete(Case(name, inputs, attrs)))


def online_attention(q, k, v, block, *, rescales=True):
    """Flash attention's recurrence, in the dtype of its inputs."""
    top = np.full((*q.shape[:-1], 1), -np.inf, q.dtype)
    total, result = np.zeros_like(top), np.zeros_like(q)
    for start in range(0, k.shape[2], block):
        scores = q @ k[:, :, start : start + block].swapaxes(2, 3) * q.shape[3] ** -0.5
        new_top = np.maximum(top, scores.max(3, keepdims=True))
        powers, factor = np.exp(scores - new_top), np.exp(top - new_top) if rescales else 1
        total = total * factor + powers.sum(3, keepdims=True)
        result = result * factor + powers @ v[:, :, start : start + block]
        top = new_top
    return result / total


@pytest.mark.parametrize("block", [1, 16])
@pytest.mark.parametrize("rising", [False, True])
def test_an_online_softmax_passes_unless_it_loses_a_step(block, rising):
    q, k, v = normal(1, 2, 8, 16), normal(1, 2, 256, 16), normal(1, 2, 256, 16)
    if rising:  # each key is a new maximum
        q, k = np.abs(q), np.sort(k, 2)
    judge = expectation_of("onnx.Attention", {"Q": q, "K": k, "V": v}, {}).judge
    verdict = judge([online_attention(q, k, v, block)])
    assert verdict.mismatch is None and verdict.unjudged < verdict.elements / 20
    assert judge([online_attention(q, k, v, block, rescales=False)]).mismatch
    assert judge([online_attention(q, k[:, :, :-1], v[:, :, :-1], block)]).mismatch
    halves = (x.astype(np.float16) for x in (q, k, v))
    assert judge([online_attention(*halves, block).astype(np.float32)]).mismatch


def test_a_query_with_no_key_gives_zeros_and_one_with_the_lowest_mask_is_judged():
    x, values = np.ones((1, 1, 2, 1), np.float32), np.float32([[[[3], [5]]]])
    mask = np.float32([[-np.inf, -np.inf], [np.finfo(np.float32).min, 0]])
    inputs = {"Q": x, "K": x, "V": values, "attn_mask": mask}
    judge = expectation_of("onnx.Attention", inputs, {}).judge
    for answer, right in (([0, 5], True), ([np.nan, 5], False), ([4, 5], False), ([0, 4], False)):
        assert (judge([np.float32(answer).reshape(x.shape)]).mismatch is None) == right


@pytest.mark.parametrize(("score", "is_open"), [(1.0, False), (20_000.0, True)])
def test_a_key_that_outweighs_the_filter_value_is_left_open(score, is_open):
    inputs = {
        "query": np.float32([[[1]]]),
        "key": np.float32([[[0], [score]]]),
        "value": np.float32([[[3], [5]]]),
        "key_padding_mask": np.int32([1]),
    }
    judge = expectation_of("com.microsoft.MultiHeadAttention", inputs, {"num_heads": 1}).judge
    assert judge([np.float32([[[3]]])]).mismatch is None
    assert (judge([np.float32([[[5]]])]).mismatch is None) == is_open


X, OTHER, VECTOR = normal(2, 48, 128), normal(2, 48, 128), normal(128, deviation=0.1)
LENGTHS, PAST, ANGLES = np.int32([48, 30]), normal(1, 2, 9, 32), normal(57, 16)
ONE_PERCENT = {"scale": 1.01 * 32**-0.5}
CACHES = {"cos_cache": np.cos(ANGLES), "sin_cache": np.sin(ANGLES)}
RESIDUAL = {"input": X, "skip": OTHER, "gamma": VECTOR, "bias": VECTOR}
IDS = RNG.integers(0, 48, (2, 48), np.int32)

# For each op a call, and changes to its inputs or attributes that a wrong kernel amounts to.
CALLS = {
    "Attention": (
        {"input": X, "weights": normal(128, 384, deviation=0.1), "bias": np.tile(VECTOR, 3)}
        | {"mask_index": LENGTHS},
        {"num_heads": 4},
        [ONE_PERCENT, {"bias": np.zeros(384, np.float32)}, {"mask_index": LENGTHS - 1}],
    ),
    "MultiHeadAttention": (
        {"query": X, "key": OTHER, "value": X, "key_padding_mask": LENGTHS},
        {"num_heads": 4},
        [ONE_PERCENT, {"key_padding_mask": np.int32([48, 48])}, {"unidirectional": 1}],
    ),
    "GroupQueryAttention": (
        {"query": normal(1, 48, 256), "past_key": PAST, "past_value": -PAST, **CACHES}
        | {"seqlens_k": np.int32([56]), "total_sequence_length": np.array(57, np.int32)},
        {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1},
        [ONE_PERCENT, {"local_window_size": 50}, {"rotary_interleaved": 1}, {"past_key": -PAST}],
    ),
    "RotaryEmbedding": (
        {"input": X, "position_ids": np.int64([3]), **CACHES},
        {},
        [{"position_ids": np.int64([0])}, {"interleaved": 1}],
    ),
    "SkipLayerNormalization": (RESIDUAL, {}, [{"bias": 0 * VECTOR}, {"epsilon": 1e-3}]),
    "SkipSimplifiedLayerNormalization": (RESIDUAL, {}, [{"bias": 0 * VECTOR}, {"epsilon": 1e-3}]),
    "SimplifiedLayerNormalization": ({"X": X, "scale": VECTOR}, {}, [{"epsilon": 1e-3}]),
    "EmbedLayerNormalization": (
        {"input_ids": IDS, "word_embedding": X[0], "position_embedding": X[1]}
        | {"gamma": VECTOR, "beta": VECTOR, "mask": np.ones_like(IDS)},
        {},
        [{"position_embedding": X[1, ::-1].copy()}, {"mask": 0 * IDS}, {"beta": 0 * VECTOR}],
    ),
    "Gelu": ({"X": X}, {}, [{"X": X * 1.0001}]),
    "BiasGelu": ({"A": X, "B": VECTOR}, {}, [{"B": VECTOR * 1.01}]),
    "FastGelu": ({"X": X, "bias": VECTOR}, {}, [{"bias": VECTOR * 1.01}]),
    "QuickGelu": ({"X": X}, {}, [{"alpha": 1.7}]),
    "FusedMatMul": ({"A": X, "B": OTHER}, {"transB": 1, "alpha": 0.3}, [{"alpha": 0.3003}]),
}


@pytest.mark.parametrize("name", CALLS)
def test_onnxruntimes_answer_passes_and_that_to_a_slightly_different_call_fails(name):
    inputs, attrs, changes = CALLS[name]
    expectation = expectation_of(f"com.microsoft.{name}", inputs, attrs)
    case, backend = expectation.case, OnnxRuntime()

    def verdict(change):
        tensors = {key: change.get(key, x) for key, x in case.inputs.items()}
        return expectation.judge(backend.run(case.op, tensors, case.attrs | change))

    right = verdict({})
    assert right.mismatch is None and not right.notes and right.unjudged < right.elements / 20
    for change in changes:
        assert verdict(change).mismatch, change.keys()
