"""Pieces of ONNX graphs that idioms, mutations and glue share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core import DTYPES, Array
from ...graphs.builder import Builder, Value
from ..dtypes import CODES

_END = 2**63 - 1


def cast(g: Builder, x: Value, dtype: str) -> Value:
    return g("Cast", x, to=CODES[dtype])


def last_axis(g: Builder, x: Value) -> int:
    return g.pick(-1, x.rank - 1)


def transposed(g: Builder, x: Value) -> Value:
    """Return a tensor with its axes in any order, most often with the last two swapped."""
    axes = list(range(x.rank))
    swapped, last = axes[:-2] + axes[-2:][::-1], axes[:1] + axes[2:] + axes[1:2]
    return g("Transpose", x, perm=g.pick(swapped, swapped, last, None, g.draw.permutation(axes)))


def through_transpose(g: Builder, x: Array, perm: list[int], *, constant: bool = False) -> Value:
    """Return a tensor of these values, as the result of a Transpose."""
    stored = np.array(x.transpose(np.argsort(perm).tolist()), order="C")
    return g("Transpose", stored if constant else g.fed(stored), perm=perm)


def clipped(g: Builder, x: Value) -> Value:
    low, high = g.pick((0, 6), (0, 6), (-1, 1), (-2, 2), (1, 3), (-3, -1), (0, 1), (2, 1))
    return g("Clip", x, None if g.one_in(5) else low, None if g.one_in(5) else high)


def activation(g: Builder, x: Value) -> Value:
    if g.one_in(3) or not x.is_float:
        return g("Relu", x) if g.flag() else clipped(g, x)
    alpha = {"alpha": g.pick(0.25, 0.1, 2.0)} if g.flag() else {}
    op = g.pick(
        *("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign", "Gelu", "PRelu"),
        *("LeakyRelu", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "ThresholdedRelu"),
    )
    if op == "PRelu":
        return g(op, x, g.weight(g.draw.broadcastable(x.shape), x.dtype))
    takes_alpha = op in ("LeakyRelu", "HardSigmoid", "Elu", "Selu", "ThresholdedRelu")
    return g(op, x, **alpha if takes_alpha else {})


def batch_norm(g: Builder, x: Value) -> Value:
    scale, bias, mean = (g.weight(x.shape[1:2]) for _ in range(3))
    variance = g.weight(x.shape[1:2], positive=True)
    return g("BatchNormalization", x, scale, bias, mean, variance, epsilon=g.pick(1e-5, 0.25))


def no_op(g: Builder, x: Value) -> Value:
    """Return the same values, after nodes that an optimiser can remove."""
    axis, shape = g.some_axis(x), list(x.shape)
    forms: list[Callable[[], Value]] = [
        lambda: g("Identity", x),
        lambda: cast(g, x, x.dtype),
        lambda: g.either(
            lambda: g("Reshape", x, shape, allowzero=int(0 in shape)),
            lambda: g("Expand", x, g.pick(shape, [1] * x.rank, shape[-1:])),
            lambda: g("Transpose", x, perm=list(range(x.rank))),
            lambda: g("Squeeze", g("Unsqueeze", x, [0]), [0]),
        ),
    ]
    along_axis: list[Callable[[], Value]] = [
        lambda: g("Slice", x, [0], [g.pick(_END, shape[axis])], [axis], g.pick(None, [1])),
        lambda: g("Concat", x, axis=axis),
        lambda: g("Pad", x, [0] * 2 * x.rank),
        lambda: g("Tile", x, [1] * x.rank),
    ]
    if x.rank:
        forms.append(lambda: g.either(*along_axis))
    if x.dtype != "bool":
        forms.append(lambda: g.either(lambda: x + 0, lambda: x * 1, lambda: x - 0, lambda: x / 1))
    if x.is_float:
        forms.append(lambda: g("Dropout", x, *g.pick((), (0.0,), (0.5,))))
    return g.either(*forms)


def calibrated(
    g: Builder, x: Array, levels: str, axis: int | None = None, *, is_weight: bool = False
) -> tuple[Array, Array]:
    """Return a scale and a zero point for these values, as a quantiser would choose them."""
    ends, wide = DTYPES[levels], np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
    others = None if axis is None else tuple(a for a in range(x.ndim) if a != axis % x.ndim)
    low, high = wide.min(others, initial=0), wide.max(others, initial=0)
    if ends.lowest and (is_weight or g.flag()):
        # Weights keep to seven bits, without which x86 CPUs saturate. The ops suite tests that.
        scale = np.maximum(-low, high) / (ends.largest // 2 if is_weight else ends.largest)
        zero = np.zeros_like(scale)
    else:
        scale = (high - low) / (ends.largest - ends.lowest)
        zero = np.rint(ends.lowest - low / np.where(scale > 0, scale, 1))
    scale = np.where(scale > 0, scale, 1) * (1 if is_weight else g.pick(1, 1, 1.25, 0.7))
    return np.asarray(scale).astype(x.dtype), np.asarray(zero).astype(levels)


def some_levels(g: Builder) -> str:
    return g.draw.pick_dtype(*["uint8"] * 6, *["int8"] * 4, "uint16", "int16")


def quantised(g: Builder, x: Value, levels: str, *, is_weight: bool = False) -> list[Value]:
    """Return a tensor quantised, with its scale and its zero point."""
    scale, zero = calibrated(g, x.array, levels, is_weight=is_weight)
    parameters = [g.constant(scale, x.dtype), g.constant(zero, levels)]
    return [g("QuantizeLinear", x, *parameters), *parameters]


def round_trip(g: Builder, x: Value, levels: str, *, is_weight: bool = False) -> Value:
    return g("DequantizeLinear", *quantised(g, x, levels, is_weight=is_weight))


def dequantised(
    g: Builder, x: Array, levels: str, axis: int | None = None, *, is_weight: bool = False
) -> Value:
    """Return about these values, from an input or a weight that is already quantised."""
    scale, zero = calibrated(g, x, levels, axis, is_weight=is_weight)
    along = [-1 if axis is not None and a == axis % x.ndim else 1 for a in range(x.ndim)]
    steps = np.rint(x.astype(np.float64) / scale.astype(np.float64).reshape(along))
    ends = DTYPES[levels]
    stored = np.clip(np.nan_to_num(steps) + zero.reshape(along), ends.lowest, ends.largest)
    held = g.constant(stored, levels) if is_weight else g.fed(np.asarray(stored).astype(levels))
    attrs: dict[str, Any] = {} if axis is None else {"axis": axis}
    return g("DequantizeLinear", held, scale, zero, **attrs)
