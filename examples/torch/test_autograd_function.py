"""A fused cross-entropy as an `autograd.Function`, held to PyTorch's, forward and backward."""

import pytest
import torch
from torch.nn import functional

import kernelproof
import kernelproof.torch

IGNORED = -100


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context, logits, labels):
        total, counts = logits.float().logsumexp(-1), labels != IGNORED
        picked = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        context.save_for_backward(logits, labels, total)
        return (torch.where(counts, total - picked, 0).sum() / counts.sum()).to(logits.dtype)

    @staticmethod
    def backward(context, upstream):
        logits, labels, total = context.saved_tensors
        counts = labels[:, None] != IGNORED
        chosen = torch.arange(logits.shape[1]) == labels[:, None]
        gradient = (logits - total[:, None]).exp() - chosen.float()
        return torch.where(counts, gradient * upstream / counts.sum(), 0).to(logits.dtype), None


class Forgetful(CrossEntropy):
    """It takes the loss for the end of the graph, so gradient accumulation would go wrong."""

    @staticmethod
    def backward(context, upstream):
        return CrossEntropy.backward(context, torch.ones_like(upstream))


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits, labels)


def check(kernel):
    return kernelproof.torch.check_kernel(
        kernel,
        cross_entropy,
        shapes={"logits": "rows vocab", "labels": "int64: rows"},
        values={"labels": kernelproof.Values(0, "vocab", also=[IGNORED])},
        dtypes=["float32", "bfloat16"],
    )


def test_the_kernel_is_right():
    check(CrossEntropy.apply)


def test_a_fault_in_the_backward_pass_is_named():
    with pytest.raises(kernelproof.KernelFailure, match="gradient of logits"):
        check(Forgetful.apply)
