"""A fused attention, which never holds all the scores, against its plain formula."""

import numpy as np
from hypothesis import given, settings

import kernelproof

SHAPES = {"q": "heads queries depth", "k": "heads keys depth", "v": "heads keys depth"}
BLOCK = 16


def attention(q, k, v):
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@np.errstate(all="ignore")
def fused_attention(q, k, v):
    """Take the keys a block at a time, and rescale the sums when the largest score rises."""
    dtype, (q, k, v) = q.dtype, (x.astype(np.float32) for x in (q, k, v))
    q = q * np.float32(1 / np.sqrt(q.shape[-1]))
    top = np.full((*q.shape[:-1], 1), -np.inf, np.float32)
    total, result = np.zeros_like(top), np.zeros_like(q)
    for start in range(0, k.shape[-2], BLOCK):
        scores = q @ k[:, start : start + BLOCK].mT
        new_top = np.maximum(top, scores.max(-1, keepdims=True))
        weights, rescale = np.exp(scores - new_top), np.exp(top - new_top)
        total = total * rescale + weights.sum(-1, keepdims=True)
        result = result * rescale + weights @ v[:, start : start + BLOCK]
        top = new_top
    return (result / total).astype(dtype)


def test_on_generated_cases():
    kernelproof.check_kernel(
        fused_attention, attention, shapes=SHAPES, dtypes=["float32", "float16"]
    )


def test_on_arrays_of_my_own():
    q, k, v = np.random.default_rng(0).standard_normal((3, 4, 128, 64), np.float32)
    kernelproof.assert_close(attention, {"q": q, "k": k, "v": v}, fused_attention(q, k, v))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(kernelproof.cases(attention, shapes=SHAPES))
def test_under_hypothesis(case):
    inputs, _ = case
    kernelproof.assert_close(attention, inputs, fused_attention(**inputs))
