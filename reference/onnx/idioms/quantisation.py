"""What quantisers write: levels round an op, and integer products that are scaled back."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....core import Array, dtype_of
from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from .convolutions import pooled, window
from .dtypes import QUANTISED
from .phrases import (
    calibrated,
    cast,
    clipped,
    dequantised,
    quantised,
    round_trip,
    some_levels,
    transposed,
)
from .products import gemm_attributes

_COMMON = {
    "arithmetic": "Add Add Mul Mul Sub Concat Concat Where Softmax Softmax Sigmoid LeakyRelu Relu "
    "Tanh AveragePool AveragePool GlobalAveragePool ReduceMean Abs Max Clip",
    "movement": "MaxPool MaxPool Resize Resize Gather Reshape Transpose Split Slice Squeeze "
    "Unsqueeze Flatten Expand Tile Pad ReduceMax ReduceMin ArgMax TopK DepthToSpace GatherElements",
}


def _activations(g: Builder, x: Array, levels: str) -> Value:
    """Return floats from a quantised input, or from one that is quantised on the spot."""
    return round_trip(g, g.fed(x), levels) if g.one_in(4) else dequantised(g, x, levels)


def _requantised(g: Builder, y: Value, levels: str) -> Value:
    y = g.either(lambda: g("Relu", y), lambda: clipped(g, y)) if g.one_in(5) else y
    if g.one_in(10):
        return y
    return round_trip(g, y, levels) if g.one_in(4) else quantised(g, y, levels)[0]


def _parameters(g: Builder, y: Value) -> list[Value]:
    """Return the scale and the zero point that `y` was dequantised with."""
    (node,) = (node for node in g.nodes if y.name in node.outputs)
    return [Value(g, name) for name in node.inputs.values()][1:]


def _weights(g: Builder, shape: list[int], axis: int, levels: str) -> Value:
    if g.one_in(10):
        return g.weight(shape)
    own = g.pick("int8", "int8", levels)
    return dequantised(g, g.random(shape), own, axis if g.one_in(3) else None, is_weight=True)


def _bias(g: Builder, x: Value, weights: Value, count: int) -> Value | None:
    if weights.name in g.constants or g.one_in(4):
        return g.weight([count]) if g.flag() else None
    scale = np.asarray(_parameters(g, x)[0].array * _parameters(g, weights)[0].array)
    steps = g.random([count], spread=2).astype(np.float64) / np.maximum(scale, 1e-4)
    zero = g.constant(np.zeros(scale.shape), "int32")
    return g("DequantizeLinear", g.constant(np.rint(steps), "int32"), scale, zero, axis=0)


@idiom("onnx.quantised-conv", QUANTISED, joins=False)
def quantised_conv(g: Builder) -> Value:
    levels, channels, filters, rank = some_levels(g), g.size(), g.size(), g.pick(1, 2, 2, 2)
    x, attrs = _activations(g, g.random([1, channels, *[4] * rank]), levels), window(g, rank)
    group = channels if filters == channels and g.one_in(3) else 1
    weights = _weights(g, [filters, channels // group, *attrs["kernel_shape"]], 0, levels)
    y = g("Conv", x, weights, _bias(g, x, weights, filters), group=group, **attrs)
    if g.one_in(4):
        y = pooled(g, round_trip(g, y, levels))
    return _requantised(g, y, levels)


@idiom("onnx.quantised-product", QUANTISED, joins=False, share=0.75)
def quantised_product(g: Builder) -> Value:
    levels, rows, depth, width = some_levels(g), g.size(), g.size(), g.size()
    if g.one_in(3):
        x = _activations(g, g.random([*g.sizes(g.pick(0, 1)), rows, depth]), levels)
        y = x @ _weights(g, [depth, width], 1, levels)
        return _requantised(g, y + g.weight([width]) if g.one_in(4) else y, levels)
    attrs = gemm_attributes(g)
    x = _activations(g, g.random([depth, rows] if attrs["transA"] else [rows, depth]), levels)
    shape, axis = ([width, depth], 0) if attrs["transB"] else ([depth, width], 1)
    weights = _weights(g, shape, axis, levels)
    return _requantised(g, g("Gemm", x, weights, _bias(g, x, weights, width), **attrs), levels)


def quantised_op(ops: list[str], g: Builder) -> list[Value]:
    """Draw an op between quantised tensors. One that only moves values often keeps the scale."""
    levels, fed = some_levels(g), list[Value]()

    def from_levels(x: Array) -> Value:
        if fed and g.one_in(4):
            return g.constant(x.ravel()[0] if x.size else 0)
        fed.append(_activations(g, x, levels))
        return fed[-1]

    results, keeps = g.drawn_call(g.pick(*ops), from_levels), g.flag()
    return [
        g("QuantizeLinear", y, *_parameters(g, fed[0])) if keeps else _requantised(g, y, levels)
        for y in results
        if dtype_of(y.array).is_float
    ] or results


for _kind, _ops in _COMMON.items():
    idiom(f"onnx.quantised-{_kind}", QUANTISED, joins=False)(partial(quantised_op, _ops.split()))


@idiom("onnx.quantised-select", QUANTISED, joins=False, share=0.3)
def quantised_select(g: Builder) -> Value:
    levels, shape = some_levels(g), g.sizes(g.pick(1, 2))
    x = dequantised(g, g.random(shape), levels)
    other = g.either(lambda: g.weight([]), lambda: dequantised(g, g.random(shape), levels))
    y = g("Where", g.input(shape, "bool"), *g.draw.permutation([x, other]))
    return g("QuantizeLinear", y, *_parameters(g, x)) if g.flag() else _requantised(g, y, levels)


@idiom("onnx.quantised-clamp", QUANTISED)
def quantised_clamp(g: Builder) -> Value:
    x, levels = g.data(), some_levels(g)
    y = g("Relu", x) if g.flag() else clipped(g, x)
    axis = g.some_axis(y) if g.one_in(4) else None
    scale, zero = calibrated(g, g.pick(y, y, x).array, levels, axis)
    attrs = {} if axis is None else {"axis": axis}
    q = g("QuantizeLinear", y, scale, zero, **attrs)
    return g("DequantizeLinear", q, scale, zero, **attrs) if g.one_in(3) else q


@idiom("onnx.requantising", QUANTISED)
def requantising(g: Builder) -> Value:
    """Draw one quantisation after another, with at most a rearrangement between them."""
    x, levels = g.data(2), some_levels(g)
    axis = g.some_axis(x) if g.one_in(4) else None
    y = dequantised(g, x.array, levels, axis) if g.flag() else round_trip(g, x, levels)
    forms: list[Callable[[Value], Value]] = [
        lambda y: round_trip(g, y, g.pick(levels, levels, some_levels(g))),
        lambda y: round_trip(g, y, levels),
        lambda y: round_trip(g, round_trip(g, y, levels), levels),
        lambda y: transposed(g, y),
        lambda y: g("Reshape", y, [-1, y.shape[-1]]),
        lambda y: g("Unsqueeze", y, [0]),
        lambda y: g("Slice", y, [0], [2], [g.some_axis(y)]),
    ]
    for _ in range(g.pick(1, 2, 2, 3)):
        y = g.pick(*forms)(y)
    return y if g.flag() else _requantised(g, y, levels)


@idiom("onnx.integer-matmul", ("float32",))
def integer_matmul(g: Builder) -> Value:
    x, width = g.data(1, 3), g.size()
    if g.one_in(3):
        levels, scale, zero = quantised(g, x, "uint8")
    else:
        levels, scale, zero = g.several(3, "DynamicQuantizeLinear", x)
    each, dtype = g.pick([], [], [width]), g.pick("int8", "uint8")
    weights = g.constant(g.rng.integers(0, 64, (x.shape[-1], width)), dtype)
    zeros = g.constant(g.rng.integers(0, 64, each), dtype)
    y = cast(g, g("MatMulInteger", levels, weights, zero, zeros), "float32")
    y = y * (scale * g.constant(g.rng.uniform(0.01, 0.05, each)))
    return y + g.tensor([width]) if g.flag() else y


@idiom("onnx.quantised-weights", QUANTISED, joins=False, share=0.3)
def quantised_weights(g: Builder) -> Value:
    """Draw a float product whose weights alone are quantised."""
    depth, width = g.pick(16, 32), g.size()
    x = g.input([*g.sizes(g.pick(1, 2)), depth])
    scales = g.constant(g.rng.uniform(0.02, 0.2, (width, depth // 16)))
    if g.flag():
        packed = g.constant(g.rng.integers(0, 256, (width, depth // 16, 8)), "uint8")
        y = g("com.microsoft.MatMulNBits", x, packed, scales, K=depth, N=width, block_size=16)
    elif g.flag():
        y = x @ dequantised(g, g.random([depth, width]), "int8", g.pick(None, 1), is_weight=True)
    else:
        levels = g.constant(g.rng.integers(-8, 8, (depth, width)), "int8")
        y = x @ g("DequantizeLinear", levels, scales.array.T.copy(), axis=0, block_size=16)
    return y + g.weight([width]) if g.flag() else y


def _moved(g: Builder, x: Value) -> Value:
    axis = g.some_axis(x)
    return g.either(
        lambda: g("Reshape", x, [-1, x.shape[-1]]),
        lambda: transposed(g, x),
        lambda: g("Unsqueeze", x, [0]),
        lambda: g("Slice", x, [0], [2], [axis]),
        lambda: g("Gather", x, [0, -1], axis=axis),
        lambda: g("MaxPool", x, kernel_shape=[1] * (x.rank - 2) or [1]),
    )


@idiom("onnx.signed-movement", QUANTISED, joins=False, share=0.3)
def signed_movement(g: Builder) -> Value:
    """Signed quantised values that are rearranged, as integers or as floats.

    A symmetric quantiser leaves the zero point out, and then only the dtype tells the sign.
    """
    values = g.random(g.sizes(g.pick(2, 3, 4)), spread=2)
    scale, zero = calibrated(g, values, "int8", is_weight=True)
    steps = np.rint(values.astype(np.float64) / scale).astype(np.int8)
    x = g.either(
        lambda: g.fed(steps),
        lambda: g.constant(steps, "int8"),
        lambda: g("QuantizeLinear", g.fed(values), scale, zero),
    )
    x = _moved(g, x) if g.one_in(3) else x
    y = _moved(g, g("DequantizeLinear", x, scale, zero if g.one_in(3) else None))
    return g.either(
        lambda: y,
        lambda: y + g.input(y.shape[-1:]),
        lambda: y * g.input(y.shape[-1:]),
        lambda: g("QuantizeLinear", y, scale, zero),
    )


@idiom("onnx.quantised-resampling", QUANTISED, joins=False, share=0.2)
def quantised_resampling(g: Builder) -> Value:
    """An op that mixes neighbours, between quantisers that mostly have one scale."""
    levels = some_levels(g)
    x = _activations(g, g.random([1, g.pick(1, 2), g.pick(2, 3, 4), g.pick(2, 4)]), levels)
    scales = np.array([1, 1, g.pick(1, 2, 0.5), g.pick(2, 3, 1.5)], np.float32)
    mapping = g.pick("half_pixel", "half_pixel", "align_corners", "asymmetric")
    resize = partial(g, "Resize", x, None, scales, coordinate_transformation_mode=mapping)
    y = g.either(
        *(partial(resize, mode=mode) for mode in ("linear", "linear", "cubic", "nearest")),
        lambda: g("AveragePool", x, kernel_shape=[2, 2]),
    )
    if g.one_in(4):
        return _requantised(g, y, levels)
    same = g("QuantizeLinear", y, *_parameters(g, x))
    return g("DequantizeLinear", same, *_parameters(g, x)) if g.one_in(3) else same
