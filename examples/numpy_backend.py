"""A whole backend, in NumPy. Test it with:

kernelproof run --backend examples/numpy_backend.py:NumpyBackend
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import kernelproof


def softmax(logits: np.ndarray, dim: int) -> np.ndarray:
    powers = np.exp(logits - logits.max(dim, keepdims=True, initial=-np.inf))
    return powers / powers.sum(dim, keepdims=True)


# Parameters have the names of the op's inputs and attributes: see docs/ops.md.
KERNELS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Exp": lambda x: np.exp(x),
    "Relu": lambda x: np.maximum(x, 0),
    "Softmax": softmax,
    "Transpose": lambda x, perm: x.transpose(perm),
}


class NumpyBackend(kernelproof.Backend):
    name = "numpy"

    def ops(self) -> set[str]:
        return set(KERNELS)

    def device(self) -> kernelproof.Device:
        return kernelproof.Device("CPU", versions={"numpy": np.__version__})

    def run(self, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> list[Any]:
        if any(tensor.ndim > 5 for tensor in inputs.values()):
            raise kernelproof.Unsupported("rank above 5")  # uncovered, not failed
        return [KERNELS[op](**inputs, **attrs)]
