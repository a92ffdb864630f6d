"""A Triton softmax with its backward pass. With no GPU it runs under Triton's interpreter."""

import os

import pytest
import torch

import kernelproof
import kernelproof.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def forward_kernel(x, y, row_stride, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    logits = tl.load(x + row * row_stride + columns, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(logits - tl.max(logits, 0))
    tl.store(y + row * width + columns, powers / tl.sum(powers, 0), inside)


@triton.jit
def backward_kernel(y, dy, dx, width, BLOCK: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    weights = tl.load(y + places, inside, 0).to(tl.float32)
    upstream = tl.load(dy + places, inside, 0).to(tl.float32)
    tl.store(dx + places, weights * (upstream - tl.sum(weights * upstream, 0)), inside)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        x = x if x.stride(1) == 1 else x.contiguous()
        (rows, width), y = x.shape, x.new_empty(x.shape)
        forward_kernel[(rows,)](x, y, x.stride(0), width, triton.next_power_of_2(width))
        context.save_for_backward(y)
        return y

    @classmethod
    def backward(cls, context, dy):
        (y,) = context.saved_tensors
        (rows, width), dx = y.shape, torch.empty_like(y)
        backward_kernel[(rows,)](y, cls.prepared(dy), dx, width, triton.next_power_of_2(width))
        return dx

    prepared = staticmethod(torch.Tensor.contiguous)


class Hasty(Softmax):
    """It takes the upstream gradient for contiguous, as it is in most tests."""

    prepared = staticmethod(lambda dy: dy)


def softmax(x):
    return torch.softmax(x, -1)


def check(kernel):
    return kernelproof.torch.check_kernel(
        kernel,
        softmax,
        shapes={"x": "rows width"},
        sizes={"rows": [1, 2, 5]},  # the interpreter takes milliseconds for each
        dtypes=["float32", "float16"],
        device=DEVICE,
    )


def test_the_kernel_is_right():
    check(Softmax.apply)


def test_a_fault_in_one_layout_is_named():
    with pytest.raises(kernelproof.KernelFailure, match="the upstream gradient is"):
        check(Hasty.apply)
