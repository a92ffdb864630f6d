"""What a kernel's own test costs: `check_kernel` on a softmax, and `assert_close` on a product.

python benchmarks/check_kernel.py

The softmax is timed on its first call, imports and all. The products are each the best of 15.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from tabulate import tabulate

import kernelproof

SIDE = 512


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=15))


def main() -> None:
    start = time.perf_counter()
    kernelproof.check_kernel(softmax, softmax)
    print(f"check_kernel on a softmax: {time.perf_counter() - start:.2f} s")

    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    plain = best(partial(np.matmul, a.astype(np.float64), b.astype(np.float64)))
    rows = [("NumPy's float64 product", plain)]
    for label, op in (("onnx.MatMul", "onnx.MatMul"), ("a formula", lambda A, B: A @ B)):
        judge = partial(kernelproof.assert_close, op, {"A": a, "B": b}, a @ b)
        rows.append((f"assert_close, {label}", best(judge)))
    table = [(label, 1000 * seconds, seconds / plain) for label, seconds in rows]
    print(tabulate(table, [f"{SIDE} cubed", "ms", "ratio"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
