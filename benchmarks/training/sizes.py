"""What a kernel's test costs at a model's sizes. Each row runs in a process of its own.

python benchmarks/training/sizes.py

The time leaves out the import of PyTorch, and the peak memory includes it.
"""

import resource
import subprocess
import sys
import time

import numpy as np
import torch
from tabulate import tabulate

import kernelproof
import kernelproof.torch

LOGITS, WEIGHT = {"x": "1024 32000"}, {"x": "tokens 4096", "weight": "4096 11008"}


def softmax(x):
    return torch.softmax(x, -1)


def numpy_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v):
    return torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v


def close(module, reference, dtype=torch.float32):
    x = torch.randn(1024, 32_000).to(dtype)
    return module.assert_close(reference, {"x": x}, softmax(x))


def at_4096_keys(dtype):
    return kernelproof.torch.check_kernel(
        torch.nn.functional.scaled_dot_product_attention,
        attention,
        shapes={"q": "1 h m d", "k": "1 h n d", "v": "1 h n d"},
        sizes={"n": [4096], "d": [64]},
        dtypes=dtype,
    )


def self_attention():
    q, k, v = torch.randn(3, 1, 4, 4096, 64).bfloat16()
    got = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return kernelproof.torch.assert_close(attention, (q, k, v), got)


check = kernelproof.torch.check_kernel
ROWS = {
    "Softmax over 1,024 × 32,000: `assert_close`": lambda: close(kernelproof.torch, softmax),
    "The same in bfloat16": lambda: close(kernelproof.torch, softmax, torch.bfloat16),
    "The same with a NumPy formula": lambda: close(kernelproof, numpy_softmax),
    "`check_kernel`, forward": lambda: check(softmax, softmax, shapes=LOGITS, backward=False),
    "`check_kernel`, with backward": lambda: check(softmax, softmax, shapes=LOGITS),
    "`check_kernel` with a NumPy formula": lambda: kernelproof.check_kernel(
        numpy_softmax, numpy_softmax, shapes=LOGITS
    ),
    "A 4096 × 11008 weight, forward": lambda: check(
        torch.mm, torch.mm, shapes=WEIGHT, backward=False
    ),
    "The same with backward": lambda: check(torch.mm, torch.mm, shapes=WEIGHT),
    "Attention at 4,096 keys with backward, bfloat16": lambda: at_4096_keys("bfloat16"),
    "The same in float16": lambda: at_4096_keys("float16"),
    "`assert_close` on 4 heads of 4,096 × 4,096, bfloat16": self_attention,
}

if __name__ == "__main__" and sys.argv[1:]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    start = time.process_time()
    print(ROWS[sys.argv[1]](), file=sys.stderr)
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
elif __name__ == "__main__":
    runs = ((name, subprocess.check_output([sys.executable, __file__, name])) for name in ROWS)
    table = [(name, *map(float, printed.split())) for name, printed in runs]
    print(tabulate(table, ["", "CPU seconds", "Peak MB"], "github", floatfmt=("", ".1f", ".0f")))
