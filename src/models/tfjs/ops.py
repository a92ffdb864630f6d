"""TensorFlow.js's public ops, where they do more than call the kernel of their name.

Graphs and layers go through these, so a backend gets the calls that it would get in an app.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import DTYPES, Array, dtype_name
from ...reference.machine import Machine, Tensor
from ...reference.op import require
from ...reference.registry import get_op

_WIDENING = ("bool", "int32", "float32", "complex64")


def constant(value: Any, dtype: str = "float32") -> Array:
    return np.array(value, DTYPES[dtype].numpy)


class Ops:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def all(self, op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        """Call a kernel with its inputs in their declared order. None leaves one out."""
        names = [parameter.name for parameter in get_op(op).signature.inputs]
        names += map(str, range(len(inputs) - len(names)))
        given = {name: x for name, x in zip(names, inputs, strict=False) if x is not None}
        return list(self.machine.call(op, given, attrs))

    def __call__(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        return self.all(op, *inputs, **attrs)[0]

    def values(self, tensor: Tensor) -> Any:
        """Return a tensor's values as nested lists, for an attribute."""
        return self.machine.read(tensor).tolist()

    def vector(self, tensor: Tensor) -> list[Any]:
        return list(self.machine.read(tensor).ravel().tolist())

    def scalar(self, tensor: Tensor) -> Any:
        return self.machine.read(tensor).ravel()[:1].item()

    def view(self, x: Tensor, *shape: int) -> Tensor:
        known = math.prod(size for size in shape if size != -1)
        rest = math.prod(x.shape) // max(known, 1)
        return self.machine.view(x, tuple(rest if size == -1 else size for size in shape))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if dtype_name(x) == dtype else self("Cast", x, dtype=dtype)

    def accepted(self, op: str, x: Tensor) -> Tensor:
        """Return `x` in the narrowest dtype that holds it and that the kernel takes."""
        if dtype_name(x) not in _WIDENING:
            return x
        wider = _WIDENING[_WIDENING.index(dtype_name(x)) :]
        return self.cast(x, next((d for d in wider if d in get_op(op).dtypes), dtype_name(x)))

    def unary(self, op: str, x: Tensor, **attrs: Any) -> Tensor:
        return self(op, self.accepted(op, x), **attrs)

    def matched(self, *tensors: Tensor) -> list[Tensor]:
        if len(dtypes := set(map(dtype_name, tensors))) == 1:
            return list(tensors)
        return [self.cast(x, max(dtypes, key=_WIDENING.index)) for x in tensors]

    def binary(self, op: str, a: Tensor | float, b: Tensor | float) -> Tensor:
        a, b = self.matched(*(constant(x) if isinstance(x, int | float) else x for x in (a, b)))
        if op == "RealDiv" and dtype_name(a) == "int32":
            op = "FloorDiv"
        return self(op, self.accepted(op, a), self.accepted(op, b))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        require(
            np.broadcast_shapes(x.shape, tuple(shape)) == tuple(shape),
            f"{list(x.shape)} does not broadcast to {list(shape)}",
        )
        x = self.view(x, *[1] * (len(shape) - len(x.shape)), *x.shape)
        reps = [1 if have == want else want for have, want in zip(x.shape, shape, strict=True)]
        return self("Tile", x, reps=reps) if set(reps) - {1} else x

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
        return self("Select", *(self.broadcast(x, shape) for x in (condition, *self.matched(a, b))))

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self("Concat", *self.matched(*tensors), axis=axis) if tensors[1:] else tensors[0]

    def fused_matmul(
        self, a: Tensor, b: Tensor, bias: Tensor | None, slopes: Tensor | None = None, **attrs: Any
    ) -> Tensor:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (self.view(x, math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (a, b))
        product = self("_FusedMatMul", a, b, bias, slopes, **attrs)
        return self.view(product, *batch, *product.shape[-2:])

    def softmax(self, x: Tensor) -> Tensor:
        return self.unary("Softmax", x, dim=len(x.shape) - 1)

    def log_softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        shifted = self("Sub", x, self("Max", x, reductionIndices=axis, keepDims=True))
        total = self("Sum", self("Exp", shifted), axis=axis, keepDims=True)
        return self("Sub", shifted, self("Log", total))

    def batch_norm(self, x: Tensor, *statistics: Tensor | None, epsilon: float) -> Tensor:
        """Normalise `x`. `statistics` are the mean, variance, offset and scale."""
        padded = self.view(x, *[1] * (4 - len(x.shape)), *x.shape)
        result = self("FusedBatchNorm", padded, *statistics, varianceEpsilon=epsilon)
        return self.view(result, *x.shape)
