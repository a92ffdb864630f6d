"""A correct float32 backend in NumPy, independent of the reference.

Mutants break it on purpose, and variants change how it rounds. Both do so through the small
methods at the top of the class.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernelproof

Array = NDArray[Any]
F = np.float32

FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Softplus": lambda x: np.logaddexp(0, x),
}
DIRECT: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Multiply": lambda a, b: a * b,
    "Maximum": lambda a, b: np.maximum(a, b),
    "FloorDiv": lambda a, b: np.floor(a / b) if a.dtype == F else a // b,
    "Mod": lambda a, b: np.mod(a, b),
    "Equal": lambda a, b: a == b,
    "GreaterEqual": lambda a, b: a >= b,
    "Neg": lambda x: -x,
    "Abs": lambda x: np.abs(x),
    "Round": lambda x: np.round(x),
    "Floor": lambda x: np.floor(x),
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "LeakyRelu": lambda x, alpha: np.where(x > 0, x, x * F(alpha)),
    "Prelu": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "Cast": lambda x, dtype: x.astype(dtype),
    "ZerosLike": lambda x: np.zeros_like(x),
    "Select": lambda condition, t, e: np.where(condition, t, e),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Tile": lambda x, reps: np.tile(x, reps),
    "Reverse": lambda x, dims: np.flip(x, axes(dims, x)),
    "Concat": lambda axis, **parts: np.concatenate(list(parts.values()), axis),
    "MirrorPad": lambda x, paddings, mode: np.pad(x, paddings, mode) if x.ndim else x,
    "PadV2": lambda x, paddings, constantValue: np.pad(x, paddings, constant_values=constantValue),
    "ArgMax": lambda x, axis: x.argmax(axis).astype(np.int32),
    "All": lambda x, axis, keepDims: x.all(axes(axis, x), keepdims=keepDims),
    "Prod": lambda x, axis, keepDims: x.prod(axes(axis, x), x.dtype, keepdims=keepDims),
    "Max": lambda x, reductionIndices, keepDims: x.max(axes(reductionIndices, x), None, keepDims),
}


def axes(axis: Any, x: Array) -> tuple[int, ...]:
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, list) else [axis]
    return tuple(sorted(index % x.ndim for index in listed))


def pair(value: Any) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


class Plain(kernelproof.Backend):
    def total(self, terms: Array) -> Array:
        """The sum along the last axis."""
        return np.asarray(terms.sum(-1, dtype=terms.dtype))

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of products along the last axis."""
        return self.total(a * b)

    def divide(self, a: Array, b: Any) -> Array:
        return np.asarray(a / b, F)

    def function(self, name: str, x: Array) -> Array:
        return np.asarray(FUNCTIONS[name](x.astype(np.float64))).astype(F)

    def padding_before(self, total: int) -> int:
        return total // 2

    def ops(self) -> set[str]:
        return {*FUNCTIONS, *DIRECT, *(name for name in dir(self) if name[0].isupper())}

    def run(self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> list[Array]:
        if any(x.dtype.kind in "cO" for x in inputs.values()) or attrs.get("dtype") == "complex64":
            raise kernelproof.Unsupported("only float32, int32 and bool")
        if op in FUNCTIONS:
            return [self.function(op, inputs["x"])]
        return [np.asarray((DIRECT.get(op) or getattr(self, op))(**inputs, **attrs))]

    def RealDiv(self, a: Array, b: Array) -> Array:
        return self.divide(a, b)

    def Sum(self, x: Array, axis: Any, keepDims: bool) -> Array:
        summed = axes(axis, x)
        kept = [size for index, size in enumerate(x.shape) if index not in summed]
        rows = np.moveaxis(x, summed, range(-len(summed), 0))
        result = self.total(rows.reshape(*kept, math.prod(x.shape[index] for index in summed)))
        return np.expand_dims(result, summed) if keepDims else result

    def Mean(self, x: Array, axis: Any, keepDims: bool) -> Array:
        count = math.prod(x.shape[index] for index in axes(axis, x))
        return self.divide(self.Sum(x.astype(F), axis, keepDims), F(count))

    def Cumsum(self, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
        x = np.flip(x, axis) if reverse else x
        if exclusive and x.size:
            x = np.roll(x, 1, axis)
            np.moveaxis(x, axis, 0)[0] = 0
        sums = x.cumsum(axis, x.dtype)
        return np.flip(sums, axis) if reverse else sums

    def Softmax(self, logits: Array, dim: int) -> Array:
        powers = self.function("Exp", logits - logits.max(-1, keepdims=True, initial=-np.inf))
        return self.divide(powers, self.total(powers)[..., None])

    def GatherV2(self, x: Array, indices: Array, axis: int, batchDims: int) -> Array:
        if batchDims:
            raise kernelproof.Unsupported("batchDims")
        return np.asarray(x.take(indices, axis))

    def OneHot(self, indices: Array, depth: int, onValue: Any, offValue: Any, dtype: str) -> Array:
        return np.where(indices[..., None] == np.arange(depth), onValue, offValue).astype(dtype)

    def BatchMatMul(self, a: Array, b: Array, transposeA: bool, transposeB: bool) -> Array:
        a, b = a.swapaxes(-1, -2) if transposeA else a, b if transposeB else b.swapaxes(-1, -2)
        return self.dot(a[..., :, None, :], b[..., None, :, :])

    def _patches(self, x: Array, taps: Any, attrs: Mapping[str, Any], fill: Any) -> Array:
        """[batch, row, column, channel, tap]."""
        pad, places = attrs["pad"], []
        if pad not in ("same", "valid") or attrs.get("dataFormat") == "NCHW":
            raise kernelproof.Unsupported("only NHWC, with same or valid padding")
        steps = pair(attrs["strides"]), pair(attrs.get("dilations", 1))
        for size, count, stride, dilation in zip(x.shape[1:3], pair(taps), *steps, strict=True):
            span = (count - 1) * dilation + 1
            outputs = max(-(-(size if pad == "same" else size - span + 1) // stride), 0)
            before = self.padding_before(max((outputs - 1) * stride + span - size, 0))
            at = np.arange(outputs)[:, None] * stride + np.arange(count) * dilation - before
            places.append(np.where((at >= 0) & (at < size), at, size))
        padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=fill)
        seen = padded[:, places[0][:, None, :, None], places[1][None, :, None, :]]
        return seen.reshape(*seen.shape[:3], math.prod(pair(taps)), x.shape[3]).swapaxes(3, 4)

    def Conv2D(self, x: Array, filter: Array, **attrs: Any) -> Array:
        seen = self._patches(x, filter.shape[:2], attrs, 0)
        weights = filter.transpose(3, 2, 0, 1).reshape(filter.shape[3], -1)
        return self.dot(seen.reshape(*seen.shape[:3], 1, weights.shape[1]), weights)

    def DepthwiseConv2dNative(self, x: Array, filter: Array, **attrs: Any) -> Array:
        seen = self._patches(x, filter.shape[:2], attrs, 0)
        weights = filter.transpose(2, 3, 0, 1).reshape(*filter.shape[2:], -1)
        sums = self.dot(seen[..., None, :], weights)
        return sums.reshape(*seen.shape[:3], math.prod(filter.shape[2:]))

    def MaxPool(self, x: Array, filterSize: Any, **attrs: Any) -> Array:
        lowest = -np.inf if x.dtype == F else np.iinfo(x.dtype).min
        return np.asarray(self._patches(x, filterSize, attrs, lowest).max(-1))

    def AvgPool(self, x: Array, filterSize: Any, **attrs: Any) -> Array:
        counts = self._patches(np.ones_like(x), filterSize, attrs, 0).sum(-1)
        return self.divide(self.total(self._patches(x, filterSize, attrs, 0)), counts)

    def ResizeBilinear(
        self, images: Array, size: list[int], alignCorners: bool, halfPixelCenters: bool
    ) -> Array:
        x = images.astype(F)
        for axis, new in ((2, size[1]), (1, size[0])):
            old, half = x.shape[axis], F(halfPixelCenters) / 2
            scale = F(old - 1) / F(new - 1) if alignCorners and new > 1 else F(old) / F(new)
            at = np.clip((np.arange(new, dtype=F) + half) * scale - half, 0, old - 1)
            low = at.astype(int)
            left, right = x.take(low, axis), x.take(np.minimum(low + 1, old - 1), axis)
            x = left + (right - left) * (at - low.astype(F)).reshape(-1, *[1] * (3 - axis))
        return x
