"""An OpenCL softmax against its formula, in guarded buffers. Run it under Oclgrind too:

oclgrind --uninitialized --data-races pytest examples/kernels/test_softmax.py
"""

from pathlib import Path

import numpy as np
import pyopencl as cl

import kernelproof

GROUP = 16
QUEUE = cl.CommandQueue(cl.Context([kernelproof.opencl_device()]))
SOURCE = Path(__file__).with_name("softmax.cl").read_text()
KERNEL = cl.Program(QUEUE.context, SOURCE).build().softmax


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def my_softmax(x):
    rows, width = x.shape
    buffers = kernelproof.GuardedBuffers(QUEUE)
    y = buffers.output(x.shape, x.dtype)
    KERNEL(QUEUE, (rows * GROUP,), (GROUP,), buffers.input(x), y, np.int32(width))
    return buffers.read(y)


def test_softmax():
    kernelproof.check_kernel(
        my_softmax, softmax, shapes={"x": "rows width"}, numeric_model="opencl"
    )
