"""PyTorch's and Liger's own kernels, and the benchmark's, against plain references."""

import pytest
import subjects
import torch
from torch.nn import functional

from kernelproof import KernelFailure, Values
from kernelproof.torch import assert_close, check_call, check_kernel

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
interpreted = pytest.mark.parametrize("dtype", ["float32", "float16"])  # it has no bfloat16
NORM = {"x": "rows width", "weight": "width"}
HEADS = {"q": "b h m d", "k": "b h n d", "v": "b h n d"}
FAULTS = [(s, f) for s in subjects.SUBJECTS for f in (*s.forward_faults, *s.backward_faults)]


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


@every_dtype
def test_rms_norm(dtype):
    assert "each output" in check_kernel(rms_norm, subjects.rms_norm, shapes=NORM, dtypes=dtype)


@every_dtype
def test_attention(dtype):
    kernel = functional.scaled_dot_product_attention
    assert "each output" in check_kernel(kernel, subjects.attention, shapes=HEADS, dtypes=dtype)


def test_attention_may_store_its_gradients_after_each_tile_but_no_other_product():
    """With one key, the gradient of v sums the upstream gradient, whose first column cancels."""
    torch.manual_seed(0)
    q, k, v = (torch.ones(1, 1, length, 4, dtype=torch.bfloat16) for length in (4096, 1, 1))
    half = torch.randn(2048).bfloat16()
    upstream = torch.ones_like(q)
    upstream[..., 0] = torch.cat([half, -half])
    kernel = functional.scaled_dot_product_attention
    check_call(kernel, subjects.attention, (q, k, v), upstream=upstream)

    def in_small_tiles(q, k, v):
        return torch.cat([kernel(tile, k, v) for tile in q.split(4, -2)], -2)

    with pytest.raises(KernelFailure, match="gradient of v"):
        check_call(in_small_tiles, subjects.attention, (q, k, v), upstream=upstream)

    def in_tiles(a, b):
        return torch.cat([tile @ b for tile in a.split(256, -2)], -2)

    a, b, upstream = (torch.randn(rows, 16).bfloat16() for rows in (4096, 16, 4096))
    with pytest.raises(KernelFailure, match="gradient of b"):
        check_call(in_tiles, subjects.product, (a, b), upstream=upstream)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_causal_attention_against_a_softmax_written_out(dtype):
    def reference(q, k, v):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
        powers = (scores - scores.amax(-1, keepdim=True)).exp()
        return (powers / powers.sum(-1, keepdim=True) @ v.float()).to(q.dtype)

    def kernel(q, k, v, causal=True):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    options = {"shapes": dict.fromkeys("qkv", "1 h seq d"), "dtypes": dtype}
    assert "fell back" not in check_kernel(kernel, reference, **options)
    with pytest.raises(KernelFailure, match="wrong value"):
        check_kernel(lambda q, k, v: kernel(q, k, v, q.shape[2] < 100), reference, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_attention_at_4096_keys_gets_a_verdict(dtype):
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 1, length, 64).to(dtype) for length in (32, 4096, 4096))
    kernel = functional.scaled_dot_product_attention
    assert_close(subjects.attention, (q, k, v), kernel(q, k, v))
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close(subjects.attention, (q, k, v), kernel(q, k[:, :, 64:], v[:, :, 64:]))


@every_dtype
def test_cross_entropy(dtype):
    def reference(logits, labels):
        picked = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        return torch.where(labels < 0, 0, logits.logsumexp(-1) - picked).sum() / (labels >= 0).sum()

    shapes = {"logits": "rows vocab", "labels": "int64: rows"}
    values = {"labels": Values(0, "vocab", also=[-100])}
    kernel = functional.cross_entropy
    assert "each" in check_kernel(kernel, reference, shapes=shapes, values=values, dtypes=dtype)


def test_layer_norm_sums_its_gradients_in_bfloat16():
    shapes, layer = NORM | {"bias": "width"}, subjects.layer_norm
    check_kernel(layer, layer, shapes=shapes)
    with pytest.raises(KernelFailure, match=r"gradient of (bias|weight)"):
        check_kernel(layer, layer, shapes=shapes, dtypes=["bfloat16"])


@interpreted
def test_ligers_rms_norm(dtype, monkeypatch):
    import triton.language as tl
    from liger_kernel.ops import rms_norm as liger

    monkeypatch.setattr(liger, "rsqrt", lambda x: tl.rsqrt(x))  # libdevice's needs a GPU

    def kernel(x, weight):
        return liger.LigerRMSNormFunction.apply(x, weight, 1e-6)

    options = {"shapes": NORM, "sizes": {"rows": [1, 3]}, "dtypes": dtype}
    summary = check_kernel(kernel, subjects.rms_norm, **options)
    assert "up to 33,001" in summary and "refused an axis of 66,001" in summary


@interpreted
def test_ligers_rope(dtype):
    from liger_kernel.ops.rope import LigerRopeFunction

    def doubled(x):
        return torch.cat([x, x], -1).detach()

    def reference(q, k, cos, sin):
        def turned(x):
            a, b = x.chunk(2, -1)
            return x * doubled(cos) + torch.cat([-b, a], -1) * doubled(sin)

        return turned(q), turned(k)

    summary = check_kernel(
        lambda q, k, cos, sin: LigerRopeFunction.apply(q, k, doubled(cos), doubled(sin)),
        reference,
        shapes={"q": "b g*h t 2*d", "k": "b h t 2*d", "cos": "1 t d", "sin": "1 t d"},
        values={"cos": Values(-1, 1), "sin": Values(-1, 1)},
        sizes={"b": [1, 2], "t": [1, 3], "g": [1, 4], "h": [1, 3]},
        dtypes=dtype,
    )
    assert "each output" in summary


@pytest.mark.parametrize("subject", subjects.SUBJECTS, ids=lambda subject: subject.build.__name__)
def test_a_correct_training_kernel_passes(subject):
    options = {"shapes": subject.shapes, "values": subject.values, "seed": 1}
    dtypes = ["float32", "float16", "bfloat16"]
    summary = check_kernel(subject.build(), subject.reference, dtypes=dtypes, **options)
    assert summary.count("judged each output") == 3 and "fell back" not in summary


@pytest.mark.parametrize(("subject", "fault"), FAULTS, ids=[fault for _, fault in FAULTS])
def test_a_fault_is_caught(subject, fault):
    options = {"shapes": subject.shapes, "values": subject.values, "seed": 1}
    place = "the gradient of" if fault in subject.backward_faults else ""
    dtype = "bfloat16" if "16 bits" in fault else "float32"
    with pytest.raises(KernelFailure, match=f"wrong value in {place}"):
        check_kernel(subject.build(fault), subject.reference, dtypes=dtype, **options)
