"""Subtly wrong backends: `--backend mutants.py:Mutant:fault=NAME`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from faults import (
    Fault,
    Values,
    correct_for,
    formula,
    half,
    on_attrs,
    on_inputs,
    on_output,
    overriding,
    right,
    when,
)
from plain import Array, F, Plain, axes, pair
from tuned_mutants import TUNED

import kernelproof


def unwritten_tail(width: int) -> Fault:
    def change(y: Array) -> Array:
        written = np.arange(y.size) < (y.size // width * width or y.size)
        return np.where(written.reshape(y.shape), y, np.zeros_like(y))

    return on_output(change)


def summing(kept: Callable[[int], slice]) -> Fault:
    return overriding(total=lambda self, t: Plain.total(self, t[..., kept(t.shape[-1])]))


def whole_vectors(width: int) -> Fault:
    return summing(lambda count: slice(count // width * width or count))


def scaled(error: float) -> Fault:
    return on_output(lambda y: y * F(1 + error) if y.dtype == F else y)


def rank(least: int, fault: Fault) -> Fault:
    return when(lambda x: x.ndim >= least, fault)


def overwriting(op: str, inputs: Values, attrs: Values) -> Array:
    inputs["x"][...] = output = right(op, inputs, attrs)
    return output


def softmax(x: Array, shift: Any, epsilon: float = 0) -> Array:
    powers = np.exp(x - shift)
    return np.asarray(powers / (powers.sum(-1, keepdims=True) + F(epsilon)))


def truncating(a: Array, b: Array) -> Array:
    return np.floor(a / b) if a.dtype == F else np.trunc(a / b)


def by_window_area(self: Plain, x: Array, filterSize: Any, **attrs: Any) -> Array:
    return np.asarray(self._patches(x, filterSize, attrs, 0).mean(-1))


def zero_padded(self: Plain, x: Array, filterSize: Any, **attrs: Any) -> Array:
    return np.asarray(self._patches(x, filterSize, attrs, 0).max(-1))


def multiplier_major(op: str, inputs: Values, attrs: Values) -> Array:
    y = right(op, inputs, attrs)
    return y.reshape(*y.shape[:3], *inputs["filter"].shape[2:]).swapaxes(3, 4).reshape(y.shape)


HALF_SUMS = overriding(total=lambda self, terms: half(Plain.total(self, terms)))
HALF_PRODUCTS = overriding(dot=lambda self, a, b: self.total(half(a * b)))
WRONG_SIDE = overriding(padding_before=lambda self, total: total - total // 2)
THROUGH_FLOAT = on_inputs(lambda x: x.astype(F).clip(max=2**31 - 128) if x.dtype == "i4" else x)
NO_NAN = on_inputs(lambda x: np.where(x != x, 0, x))
REVERSED = on_output(lambda y: y.ravel()[::-1].reshape(y.shape))
FIRST_BATCH = on_output(lambda y: np.broadcast_to(y[:1], y.shape) if y.ndim > 2 else y)

MUTANTS: dict[str, Fault] = {
    # A dropped tail after a vector width.
    "Add/tail-4": unwritten_tail(4),
    "Relu/tail-16": unwritten_tail(16),
    "Multiply/tail-64": unwritten_tail(64),
    "Exp/tail-256": unwritten_tail(256),
    "Transpose/tail-128": unwritten_tail(128),
    "Sum/tail-4": whole_vectors(4),
    "Sum/tail-256": whole_vectors(256),
    "Mean/tail-32": whole_vectors(32),
    "BatchMatMul/tail-8": whole_vectors(8),
    "BatchMatMul/tail-64": whole_vectors(64),
    "Conv2D/tail-16": whole_vectors(16),
    "Softmax/tail-32": whole_vectors(32),
    # Half-precision intermediates, and small errors of scale.
    "Add/half-inputs": on_inputs(half),
    "Sum/half-accumulator": HALF_SUMS,
    "AvgPool/half-accumulator": HALF_SUMS,
    "Softmax/half-denominator": HALF_SUMS,
    "BatchMatMul/half-products": HALF_PRODUCTS,
    "Conv2D/half-products": HALF_PRODUCTS,
    "DepthwiseConv2dNative/half-products": HALF_PRODUCTS,
    "BatchMatMul/half-when-long": when(lambda a: max(a.shape) >= 32, on_inputs(half)),
    "Tanh/half-output": on_output(half),
    "ResizeBilinear/half-output": on_output(half),
    "BatchMatMul/scale-2e-5": scaled(2e-5),
    "Exp/scale-3e-6": scaled(3e-6),
    "Sigmoid/scale-1e-5": scaled(1e-5),
    "Multiply/scale-3e-7": scaled(3e-7),
    "RealDiv/scale-1e-6": scaled(1e-6),
    # Padding.
    "Conv2D/padding-on-the-wrong-side": WRONG_SIDE,
    "DepthwiseConv2dNative/padding-on-the-wrong-side": WRONG_SIDE,
    "MaxPool/padding-on-the-wrong-side": WRONG_SIDE,
    "AvgPool/padding-on-the-wrong-side": WRONG_SIDE,
    "AvgPool/counts-the-padding": overriding(AvgPool=by_window_area),
    "MaxPool/pads-with-zero": overriding(MaxPool=zero_padded),
    "PadV2/sides-swapped": on_attrs(paddings=lambda pads: [pad[::-1] for pad in pads]),
    # Ties, rounding and signs.
    "Round/half-up": formula(lambda x: np.floor(x.astype(float) + 0.5)),
    "Round/half-away": formula(lambda x: np.trunc(x.astype(float) + np.copysign(0.5, x))),
    "GreaterEqual/strict": formula(lambda a, b: a > b),
    "Equal/with-tolerance": formula(lambda a, b: (a == b) | (np.abs(a * 1.0 - b) < 1e-7)),
    "FloorDiv/truncates-integers": formula(truncating),
    "Mod/sign-of-dividend": formula(lambda a, b: np.fmod(a, b)),
    "Floor/through-int32": formula(lambda x: np.where(np.isfinite(x), np.floor(x).astype("i4"), x)),
    "Cast/rounds": on_inputs(lambda x: np.round(x) if x.dtype == F else x),
    "Cast/bool-of-positive": formula(lambda x, dtype: x > 0 if dtype == "bool" else x),
    # Unstable formulas.
    "Softmax/no-shift": formula(lambda logits, dim: softmax(logits, 0)),
    "Softmax/shift-from-zero": formula(
        lambda logits, dim: softmax(logits, logits.max(-1, keepdims=True, initial=0))
    ),
    "Softmax/global-shift": formula(lambda logits, dim: softmax(logits, logits.max(initial=-1e38))),
    "Softmax/epsilon": formula(
        lambda logits, dim: softmax(logits, logits.max(-1, keepdims=True, initial=-np.inf), 1e-5)
    ),
    "Sigmoid/overflows": formula(lambda x: np.exp(x) / (1 + np.exp(x))),
    "Tanh/overflows": formula(lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)),
    "Softplus/overflows": formula(lambda x: np.log1p(np.exp(x))),
    "Sin/float32-range-reduction": on_inputs(lambda x: np.fmod(x, F(2 * np.pi))),
    "Log/clamps-small-inputs": on_inputs(lambda x: np.where(x > 0, np.maximum(x, 1e-12), x)),
    # An ignored or misread attribute.
    "LeakyRelu/fixed-alpha": on_attrs(alpha=0.2),
    "Cumsum/ignores-exclusive": on_attrs(exclusive=False),
    "Cumsum/ignores-reverse": on_attrs(reverse=False),
    "Mean/ignores-keepDims": on_attrs(keepDims=False),
    "Conv2D/ignores-dilation": on_attrs(dilations=1),
    "Conv2D/square-strides": on_attrs(strides=lambda strides: pair(strides)[0]),
    "DepthwiseConv2dNative/dilations-swapped": on_attrs(dilations=lambda d: pair(d)[::-1]),
    "DepthwiseConv2dNative/multiplier-major": multiplier_major,
    "MaxPool/square-window": on_attrs(filterSize=lambda size: pair(size)[0]),
    "ResizeBilinear/ignores-alignCorners": on_attrs(alignCorners=False),
    "ResizeBilinear/ignores-halfPixelCenters": on_attrs(halfPixelCenters=False),
    "PadV2/ignores-constant": on_attrs(constantValue=0),
    "MirrorPad/always-symmetric": on_attrs(mode="symmetric"),
    "OneHot/ignores-offValue": on_attrs(offValue=0),
    "Transpose/inverse-permutation": on_attrs(perm=lambda perm: np.argsort(perm).tolist()),
    "ArgMax/negative-axis-is-last": on_attrs(axis=lambda axis: max(axis, -1)),
    "Reverse/first-axis-only": on_attrs(dims=lambda d: d[:1] if isinstance(d, list) else d),
    # Only at high rank, or only for a long axis.
    "Sub/rank-5": rank(5, REVERSED),
    "Transpose/rank-6": rank(6, REVERSED),
    "Concat/rank-5": rank(5, REVERSED),
    "Tile/rank-6": rank(6, REVERSED),
    "Sum/rank-6": rank(6, REVERSED),
    "BatchMatMul/first-batch-at-rank-4": rank(4, FIRST_BATCH),
    "Conv2D/first-batch": FIRST_BATCH,
    "Sum/stops-at-2048": summing(lambda count: slice(2048)),
    "Sum/drops-one-of-thousands": summing(lambda count: slice(count - (count > 2000))),
    "Sum/stops-at-65535": summing(lambda count: slice(65535)),
    "BatchMatMul/stops-at-1024": summing(lambda count: slice(1024)),
    "Softmax/stops-at-1024": summing(lambda count: slice(1024)),
    "ArgMax/index-in-a-byte": on_output(lambda y: y % 256),
    "GatherV2/index-in-a-byte": lambda op, inputs, attrs: right(
        op, inputs | {"indices": inputs["indices"] % 256}, attrs
    ),
    # int32 through float.
    "Add/through-float": THROUGH_FLOAT,
    "Equal/through-float": THROUGH_FLOAT,
    "Max/through-float": THROUGH_FLOAT,
    "ArgMax/through-float": THROUGH_FLOAT,
    "Select/through-float": THROUGH_FLOAT,
    "Concat/through-float": THROUGH_FLOAT,
    "Sum/through-float": THROUGH_FLOAT,
    # Special values, empty tensors and memory.
    "Relu/drops-nan": NO_NAN,
    "Max/drops-nan": NO_NAN,
    "Maximum/drops-nan": formula(lambda a, b: np.fmax(a, b)),
    "Max/starts-at-zero": on_output(lambda y: np.maximum(y, 0)),
    "Max/starts-at-lowest-finite": on_output(lambda y: np.maximum(y, np.finfo(F).min * 1.0)),
    "ZerosLike/times-zero": formula(lambda x: x * 0),
    "Select/by-multiplying": formula(lambda condition, t, e: condition * t + ~condition * e),
    "All/empty-is-false": when(lambda x: not x.size, on_output(np.zeros_like)),
    "Prod/empty-is-zero": when(lambda x: not x.size, on_output(np.zeros_like)),
    "Prelu/alpha-by-flat-index": formula(
        lambda x, alpha: np.where(x < 0, x * np.resize(alpha, x.shape), x)
    ),
    "Mean/divides-by-one-axis": formula(
        lambda x, axis, keepDims: (
            Plain().Sum(x.astype(F), axis, keepDims)
            / F(max([x.shape[index] for index in axes(axis, x)], default=1))
        )
    ),
    "Abs/scalar-becomes-vector": on_output(np.atleast_1d),
    "Neg/overwrites-its-input": overwriting,
} | TUNED


class Mutant(kernelproof.Backend):
    def __init__(self, fault: str) -> None:
        self._op, self._fault = fault.partition("/")[0], MUTANTS[fault]
        correct = correct_for(self._op)
        self.numeric_model, self.extra_dtypes = correct.numeric_model, correct.extra_dtypes

    def ops(self) -> set[str]:
        return {self._op}

    def run(self, op, inputs, attrs):
        right(op, inputs, attrs)  # so that it declines what the plain backend does
        return [self._fault(op, dict(inputs), dict(attrs))]
