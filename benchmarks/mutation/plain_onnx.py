"""Correct backends in NumPy for `onnx.*` ops in every float dtype, independent of the reference."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from plain import Array, F

import kernelproof


def with_bits(x: Array, bits: int, rounding: Any = np.rint) -> Array:
    """Rounded to so many significant bits, with its range kept."""
    mantissa, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(rounding(mantissa * 2**bits), exponent - bits)).astype(x.dtype)


class PlainOnnx(kernelproof.Backend):
    """Computes a narrow float in float32, and rounds once."""

    numeric_model = replace(kernelproof.LIBRARY, name="float32 sums", accumulator="float32")
    extra_dtypes = frozenset({"bfloat16", "float64", "int16", "uint16", "uint32", "uint64"})

    def working(self, x: Array) -> Array:
        return x.astype(F) if x.dtype.name in ("float16", "bfloat16") else x

    def stashed(self, x: Array) -> Array:
        """For a normalisation's statistics."""
        return x if x.dtype == np.float64 else x.astype(F)

    def product(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def total(self, x: Array, axes: tuple[int, ...]) -> Array:
        return np.asarray(x.sum(axes, x.dtype, keepdims=True))

    def mean(self, x: Array, axes: tuple[int, ...]) -> Array:
        count = math.prod(x.shape[axis] for axis in axes)
        return np.asarray(self.total(x, axes) / np.float64(count)).astype(x.dtype)

    def variance(self, x: Array, mean: Array, axes: tuple[int, ...]) -> Array:
        return self.mean(np.square(x - mean), axes)

    def ops(self) -> set[str]:
        return {f"onnx.{name}" for name in dir(self) if name[0].isupper()}

    def run(self, op, inputs, attrs):
        dtype = np.int32 if op == "onnx.MatMulInteger" else next(iter(inputs.values())).dtype
        working = {name: self.working(x) for name, x in inputs.items()}
        result = getattr(self, op.removeprefix("onnx."))(**working, **attrs)
        return [np.asarray(result).astype(dtype)]

    def Add(self, A, B):
        return A + B

    def Exp(self, input):
        return np.exp(input)

    def Tanh(self, input):
        return np.tanh(input)

    def Sigmoid(self, X):
        return 1 / (1 + np.exp(-X))

    def Transpose(self, data, perm):
        return data.transpose(perm)

    def MatMul(self, A, B):
        return self.product(A, B)

    def Gemm(self, A, B, alpha, beta, transA, transB, C=0):
        number = A.dtype.type if A.dtype != np.float64 else F
        product = self.product(A.T if transA else A, B.T if transB else B)
        return number(alpha) * product + number(beta) * np.asarray(C, A.dtype)

    def MatMulInteger(self, A, B, a_zero_point=0, b_zero_point=0):
        return (A.astype(float) - a_zero_point) @ (B.astype(float) - b_zero_point)

    def _patches(self, x: Array, taps: Any, attrs: dict[str, Any], fill: float) -> Array:
        """[batch, channel, row, column, tap]."""
        if x.ndim != 4 or attrs["auto_pad"] != "NOTSET" or attrs.get("ceil_mode"):
            raise kernelproof.Unsupported("only two dimensions, with explicit pads")
        top, left, bottom, right = attrs["pads"] or [0] * 4
        padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
        (down, across), (dy, dx) = attrs["strides"] or [1, 1], attrs["dilations"] or [1, 1]
        spans = ((taps[0] - 1) * dy + 1, (taps[1] - 1) * dx + 1)
        seen = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
        seen = seen[:, :, ::down, ::across, ::dy, ::dx]
        return seen.reshape(*seen.shape[:4], math.prod(taps))

    def Conv(self, X, W, group, B=None, **attrs):
        seen = self._patches(X, W.shape[2:], attrs, 0)
        batch, _, rows, columns, _ = seen.shape
        weights = W.reshape(group, len(W) // group, -1)
        seen = seen.transpose(0, 1, 4, 2, 3).reshape(
            batch, group, weights.shape[-1], rows * columns
        )
        result = self.product(weights, seen).reshape(batch, len(W), rows, columns)
        return result if B is None else result + B[:, None, None]

    def MaxPool(self, X, kernel_shape, outputs, **attrs):
        if outputs > 1 or X.dtype.kind in "iu":
            raise kernelproof.Unsupported("only floats, and no indices")
        return self._patches(X, kernel_shape, attrs, -np.inf).max(-1)

    def AveragePool(self, X, kernel_shape, count_include_pad, **attrs):
        counts = self._patches(np.ones_like(X), kernel_shape, attrs, count_include_pad).sum(-1)
        return self.total(self._patches(X, kernel_shape, attrs, 0), (4,))[..., 0] / counts

    def GlobalAveragePool(self, X):
        return self.mean(X, tuple(range(2, X.ndim)))

    def _reduced(self, reduce, data, keepdims, noop_with_empty_axes, axes=()):
        named = tuple(int(axis) % data.ndim for axis in axes)
        named = named if named or noop_with_empty_axes else tuple(range(data.ndim))
        result = np.asarray(reduce(data, named))
        return result if keepdims else result.squeeze(named)

    def ReduceSum(self, **call):
        return self._reduced(self.total, **call)

    def ReduceMean(self, **call):
        if call["data"].dtype.kind in "iu":
            raise kernelproof.Unsupported("only floats")
        return self._reduced(self.mean, **call)

    def Softmax(self, input, axis):
        powers = np.exp(input - input.max(axis, keepdims=True, initial=-np.inf))
        return powers / self.total(powers, (axis % input.ndim,))

    def LayerNormalization(self, X, Scale, axis, epsilon, outputs, stash_type, B=0):
        if outputs > 1:
            raise kernelproof.Unsupported("only one output")
        x, axes = self.stashed(X), tuple(range(axis % X.ndim, X.ndim))
        mean = self.mean(x, axes)
        normal = (x - mean) / np.sqrt(self.variance(x, mean, axes) + F(epsilon))
        return normal.astype(X.dtype) * Scale + np.asarray(B, X.dtype)

    def RMSNormalization(self, X, scale, axis, epsilon, stash_type):
        x, axes = self.stashed(X), tuple(range(axis % X.ndim, X.ndim))
        squares = self.variance(x, np.zeros((), x.dtype), axes)
        return (x / np.sqrt(squares + F(epsilon))).astype(X.dtype) * scale


class Textbook(PlainOnnx):
    """Takes every step in the tensor's own dtype, and sums in it one term at a time."""

    numeric_model = "library"

    def working(self, x: Array) -> Array:
        return x

    def product(self, a: Array, b: Array) -> Array:
        if min(a.ndim, b.ndim) < 2 or not a.shape[-1]:
            return np.asarray(a @ b).astype(a.dtype)
        total = a[..., :1] * b[..., :1, :]
        for k in range(1, a.shape[-1]):
            total += a[..., k : k + 1] * b[..., k : k + 1, :]
        return total

    def total(self, x: Array, axes: tuple[int, ...]) -> Array:
        for axis in axes:
            running = x.cumsum(axis, x.dtype).take([-1], axis) if x.shape[axis] else None
            x = super().total(x, (axis,)) if running is None else running
        return x


class TensorCores(PlainOnnx):
    """Truncates float32 factors to TF32."""

    numeric_model = replace(kernelproof.TF32, accumulator="float32")

    def run(self, op, inputs, attrs):
        self._cuts = next(iter(inputs.values())).dtype == F
        return super().run(op, inputs, attrs)

    def product(self, a: Array, b: Array) -> Array:
        return super().product(*(with_bits(x, 11, np.trunc) if self._cuts else x for x in (a, b)))


class InBfloat16(PlainOnnx):
    """Holds float32 tensors in bfloat16."""

    numeric_model = "bfloat16"

    def run(self, op, inputs, attrs):
        def held(x: Array) -> Array:
            return with_bits(x, 8) if x.dtype == F else x

        return [held(y) for y in super().run(op, {n: held(x) for n, x in inputs.items()}, attrs)]
