"""Faults of tuned kernels, which show only at a model's size or in another precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from faults import Fault, Values, on_inputs, on_output, overriding, right
from plain import Array, F
from plain_onnx import PlainOnnx, Textbook, with_bits


def only(condition: Callable[..., Any], fault: Fault) -> Fault:
    """Only if the condition holds of the first two inputs."""

    def sometimes(op: str, inputs: Values, attrs: Values) -> Array:
        first, *others = inputs.values()
        holds = condition(first, others[0] if others else first)
        return (fault if holds else right)(op, inputs, attrs)

    return sometimes


def in_dtype(dtype: str, fault: Fault) -> Fault:
    return only(lambda x, _: x.dtype.name == dtype, fault)


def tiled(side: int) -> Callable[[Array, Array], bool]:
    return lambda a, b: min(a.ndim, b.ndim) > 1 and min(*a.shape[-2:], *b.shape[-2:]) >= side


def above(elements: int) -> Callable[[Array, Array], bool]:
    return lambda x, _: x.size > elements


def cut_to(bits: int) -> Fault:
    return on_inputs(lambda x: x if x.dtype.kind in "iub" else with_bits(x, bits))


def zeroing(place: Any) -> Callable[[Array], Array]:
    def change(x: Array) -> Array:
        x = x.copy()
        x[place] = 0
        return x

    return change


def without_tail(block: int) -> Fault:
    """The last axis of the output is computed in whole blocks only."""
    return on_output(lambda y: zeroing(np.s_[..., y.shape[-1] // block * block :])(y))


def in_weights(change: Callable[[Array], Array]) -> Fault:
    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        name = list(inputs)[1]
        return right(op, inputs | {name: change(inputs[name])}, attrs)

    return fault


def _last_share_lost(y: Array) -> Array:
    """Four threads each take the same whole number of blocks of 256."""
    return zeroing(np.s_[y.size // 1024 * 1024 :])(y.ravel()).reshape(y.shape)


def _index_wraps(y: Array) -> Array:
    return y.ravel()[np.arange(y.size) % 2**16].reshape(y.shape)


def _narrow_sums(op: str, inputs: Values, attrs: Values) -> Array:
    return Textbook().run(op, inputs, attrs)[0]


def _blocks_stored_narrow(self: PlainOnnx, a: Array, b: Array) -> Array:
    blocks = (a[..., k : k + 256] @ b[..., k : k + 256, :] for k in range(0, a.shape[-1], 256))
    return sum(with_bits(block, 11) for block in blocks)


def _saturating(self: PlainOnnx, A: Array, B: Array, **zeros: Array) -> Array:
    exact = PlainOnnx.MatMulInteger(self, A, B, **zeros)
    pair = A[..., :2].astype(float) @ B[..., :2, :].astype(float)
    return exact - pair + np.clip(pair, -(2**15), 2**15 - 1)


def _one_pass(self: PlainOnnx, x: Array, mean: Array, axes: tuple[int, ...]) -> Array:
    return self.mean(x * x, axes) - mean * mean


def _half_squares(self: PlainOnnx, x: Array, mean: Array, axes: tuple[int, ...]) -> Array:
    return self.mean(np.square((x - mean).astype(np.float16)).astype(x.dtype), axes)


def _first_lanes(self: PlainOnnx, x: Array, axes: tuple[int, ...]) -> Array:
    """One work group of 1,024 reads the row."""
    return PlainOnnx.total(self, x[..., :1024] if x.ndim - 1 in axes else x, axes)


def long_rows(length: int) -> Callable[[Array, Array], bool]:
    return lambda x, _: x.ndim > 1 and x.shape[-1] > length and x.size > 8 * length


def long_sum(length: int) -> Callable[[Array, Array], bool]:
    return lambda a, b: tiled(16)(a, b) and a.shape[-1] >= length


def wide_image(channels: int, side: int, axis: int = 1) -> Callable[[Array, Array], bool]:
    return lambda x, _: x.ndim == 4 and x.shape[axis] >= channels and x.shape[2] >= side


ZEROS = on_output(np.zeros_like)
SHARE_LOST, WRAPS = on_output(_last_share_lost), on_output(_index_wraps)
THROUGH_FLOAT32 = on_inputs(lambda x: x.astype(F))


def _truncating(op: str, inputs: Values, attrs: Values) -> Array:
    wide = right(op, {name: x.astype(np.float64) for name, x in inputs.items()}, attrs)
    return with_bits(wide, 8, np.trunc).astype(next(iter(inputs.values())).dtype)


TUNED: dict[str, Fault] = {
    # Fast paths.
    "BatchMatMul/zeros-from-tiles-of-64": only(tiled(64), ZEROS),
    "BatchMatMul/columns-past-the-last-tile": only(tiled(64), without_tail(16)),
    "BatchMatMul/index-of-16-bits": WRAPS,
    "onnx.MatMul/zeros-from-tiles-of-128": only(tiled(128), ZEROS),
    "onnx.MatMul/columns-past-the-last-tile": only(tiled(64), without_tail(8)),
    "onnx.MatMul/term-2048-dropped": only(long_sum(2049), in_weights(zeroing(np.s_[..., 2048, :]))),
    "onnx.MatMul/half-zeros-when-long": in_dtype("float16", only(long_sum(512), ZEROS)),
    "onnx.Gemm/last-thread-idle": only(tiled(64), SHARE_LOST),
    "onnx.MatMulInteger/pairs-saturate-when-packed": only(
        tiled(64), overriding(MatMulInteger=_saturating)
    ),
    "Conv2D/packed-channels-lose-the-last": only(
        lambda x, w: min(w.shape[2:]) >= 32, in_weights(zeroing(np.s_[:, :, -1]))
    ),
    "Conv2D/pointwise-skips-a-row": only(
        lambda x, w: w.shape[0] == 1 and min(w.shape[2:]) >= 32, on_output(zeroing(np.s_[:, -1]))
    ),
    "DepthwiseConv2dNative/edge-of-a-large-map": only(
        wide_image(32, 14, 3), on_output(zeroing(np.s_[:, :, -1]))
    ),
    "onnx.Conv/blocked-filters-lose-the-last": only(
        lambda x, w: min(w.shape[:2]) >= 32, on_output(zeroing(np.s_[:, -1]))
    ),
    "onnx.Conv/3x3-corner-dropped": only(
        lambda x, w: w.shape[2:] == (3, 3) and min(w.shape[:2]) >= 16,
        in_weights(zeroing(np.s_[..., 2, 2])),
    ),
    "onnx.Conv/depthwise-edge": only(
        lambda x, w: w.shape[1] == 1 and wide_image(16, 14)(x, w),
        on_output(zeroing(np.s_[..., -1])),
    ),
    "MaxPool/last-thread-idle": only(wide_image(32, 14, 3), SHARE_LOST),
    "AvgPool/edge-of-a-large-map": only(wide_image(16, 14, 3), on_output(zeroing(np.s_[:, -1]))),
    "onnx.MaxPool/last-thread-idle": only(wide_image(32, 14), SHARE_LOST),
    "onnx.AveragePool/edge-of-a-large-map": only(wide_image(32, 14), without_tail(4)),
    "onnx.GlobalAveragePool/last-channel": only(
        wide_image(64, 7), on_output(zeroing(np.s_[:, -1]))
    ),
    "ResizeBilinear/last-thread-idle": only(wide_image(16, 14, 3), SHARE_LOST),
    "Transpose/index-of-16-bits": WRAPS,
    "onnx.Transpose/tiles-lose-the-edge": only(above(30_000), without_tail(8)),
    "onnx.Add/index-of-16-bits": WRAPS,
    "Softmax/many-long-rows": only(long_rows(256), on_output(zeroing(np.s_[..., -1, :]))),
    "onnx.Softmax/one-work-group": only(long_rows(1024), overriding(total=_first_lanes)),
    "onnx.LayerNormalization/one-work-group": only(long_rows(1024), overriding(total=_first_lanes)),
    "Sum/last-thread-idle": only(above(70_000), on_inputs(_last_share_lost)),
    # Less precision than the tensor has, on the fast path alone.
    "BatchMatMul/tf32-when-long": only(long_sum(512), cut_to(11)),
    "Conv2D/half-weights-when-deep": only(
        lambda x, w: w[..., 0].size >= 512, in_weights(lambda w: with_bits(w, 11))
    ),
    "onnx.MatMul/tf32-when-long": only(long_sum(1024), cut_to(11)),
    "onnx.MatMul/blocks-stored-in-half": only(
        long_sum(512), overriding(product=_blocks_stored_narrow)
    ),
    "onnx.Gemm/bfloat16-when-tiled": only(tiled(64), cut_to(8)),
    "onnx.Conv/tf32-when-deep": only(lambda x, w: w[0].size >= 512, cut_to(11)),
    # Other dtypes.
    "onnx.MatMul/half-sums": in_dtype("float16", only(long_sum(256), _narrow_sums)),
    "onnx.MatMul/double-through-float": in_dtype("float64", THROUGH_FLOAT32),
    "onnx.Conv/double-through-float": in_dtype("float64", THROUGH_FLOAT32),
    "onnx.ReduceSum/bfloat16-sums": in_dtype("bfloat16", _narrow_sums),
    "onnx.ReduceSum/uint64-through-double": in_dtype(
        "uint64", on_inputs(lambda x: x.astype(float))
    ),
    "onnx.ReduceMean/half-sums": in_dtype("float16", _narrow_sums),
    "onnx.Add/bfloat16-truncates": in_dtype("bfloat16", _truncating),
    "onnx.Add/uint16-as-signed": in_dtype("uint16", on_output(lambda y: np.minimum(y, 2**15 - 1))),
    "onnx.Exp/double-through-float": in_dtype("float64", THROUGH_FLOAT32),
    "onnx.Tanh/double-to-40-bits": in_dtype("float64", on_output(lambda y: with_bits(y, 40))),
    "onnx.Sigmoid/half-as-bfloat16": in_dtype("float16", on_output(lambda y: with_bits(y, 8))),
    "onnx.Softmax/bfloat16-through-half": in_dtype("bfloat16", on_inputs(lambda x: x.astype("e"))),
    "onnx.Softmax/half-zeros-when-long": in_dtype("float16", only(long_rows(512), ZEROS)),
    "onnx.RMSNormalization/half-squares": in_dtype("float16", overriding(variance=_half_squares)),
    "onnx.LayerNormalization/one-pass": overriding(variance=_one_pass),
}
