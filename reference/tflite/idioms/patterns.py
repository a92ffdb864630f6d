"""The graphs that LiteRT's converter writes, which its delegates fuse and lay out anew."""

import math
from typing import Any

import numpy as np

from ...graphs.builder import Value
from ...graphs.idiom import idiom
from ..declaring import FLOAT
from .builder import TfliteBuilder


def _combined(g: TfliteBuilder, x: Value) -> Value:
    shape = g.pick(x.shape[-1:], x.shape[-1:], (), x.shape, g.draw.broadcastable(x.shape))
    return g.commuting(g.pick("ADD", "ADD", "MUL", "MUL", "SUB"), x, g.tensor(shape))


@idiom("tflite.conv-epilogue", FLOAT, joins=False)
def conv_epilogue(g: TfliteBuilder) -> Value:
    y = g.convolved(g.image())
    for _ in range(g.pick(1, 2)):
        y = g.activated(y) if g.one_in(3) else _combined(g, y)
    return y


@idiom("tflite.conv-prologue", FLOAT, joins=False)
def conv_prologue(g: TfliteBuilder) -> Value:
    return g.convolved(_combined(g, g.image()))


@idiom("tflite.padded-window", FLOAT, joins=False)
def padded_window(g: TfliteBuilder) -> Value:
    margins = [[g.pick(0, 1, 1), g.pick(0, 1, 2)] for _ in range(2)]
    paddings = [[0, 0], *margins, [0, g.pick(0, 0, 0, 1)]]
    x = g.either(
        lambda: g("PAD", g.image(), paddings=paddings),
        lambda: g("PAD", g.image(), paddings=paddings),
        lambda: g("PADV2", g.image(), g.pick(0.0, -2.0), paddings=paddings),
        lambda: g("MIRROR_PAD", g.image(), paddings=paddings, mode=g.pick("REFLECT", "SYMMETRIC")),
    )
    pool = g.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
    return g(pool, x, **g.window(pool)) if g.flag() else g.convolved(x)


@idiom("tflite.residual-block", FLOAT, joins=False)
def residual_block(g: TfliteBuilder) -> Value:
    """Draw a separable convolution, whose skip connection is padded to its channels."""
    x, more = g.image(), g.pick(0, 1, 4)
    same: dict[str, Any] = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    y = g.convolved(x, "DEPTHWISE_CONV_2D", 3, **same)
    y = g.convolved(y, "CONV_2D", 1, x.shape[3] + more, **same)
    skip = g("PAD", x, paddings=[[0, 0]] * 3 + [[0, more]]) if more else x
    return g.activated(g.commuting("ADD", skip, y))


@idiom("tflite.squeeze-and-excite", FLOAT, joins=False, share=0.35)
def squeeze_and_excite(g: TfliteBuilder) -> Value:
    x = g.image()
    pooled = g.either(
        lambda: g("MEAN", x, axis=[1, 2], keep_dims=True),
        lambda: g("AVERAGE_POOL_2D", x, filter_height=x.shape[1], filter_width=x.shape[2]),
    )
    return x * g("LOGISTIC", g.convolved(pooled, "CONV_2D", 1, x.shape[3]))


@idiom("tflite.upsampling", FLOAT, joins=False, share=0.35)
def upsampling(g: TfliteBuilder) -> Value:
    x = g.image()
    batch, *size = x.shape[0], 2 * x.shape[1], 2 * x.shape[2]
    strided = {"stride_h": 2, "stride_w": 2, "padding": "SAME", "output_shape": [batch, *size, 3]}
    y = g.either(
        lambda: g("RESIZE_BILINEAR", x, size=size, half_pixel_centers=g.flag()),
        lambda: g("RESIZE_NEAREST_NEIGHBOR", x, size=size),
        lambda: g("TRANSPOSE_CONV", x, g.stored([3, 2, 2, x.shape[3]]), **strided),
        lambda: g("DEPTH_TO_SPACE", g.convolved(x, "CONV_2D", 1, 8), block_size=2),
    )
    return g("CONCATENATION", y, g.input(y.shape), axis=3) if g.flag() else _combined(g, y)


@idiom("tflite.detection-head", FLOAT, joins=False, share=0.35)
def detection_head(g: TfliteBuilder) -> Value:
    x, width = g.image(), g.pick(1, 2, 4)
    maps = (g.convolved(x, "CONV_2D", 1, width * g.pick(1, 2)) for _ in range(2))
    boxes = g(
        "CONCATENATION", *(g("RESHAPE", y, shape=[len(x.array), -1, width]) for y in maps), axis=1
    )
    return g(g.pick("LOGISTIC", "SOFTMAX"), boxes)


@idiom("tflite.dense", FLOAT)
def dense(g: TfliteBuilder) -> Value:
    def layer(x: Value) -> Value:
        bias = g.stored([width]) if g.flag() else None
        weights = g.stored([width, x.shape[-1]])
        return g("FULLY_CONNECTED", x, weights, bias, keep_num_dims=keeps, **g.activation())

    x, width, keeps = g.data(2, 4), g.size(), g.flag()
    return g.either(
        lambda: _combined(g, layer(x)),
        lambda: layer(x) + layer(g.input(x.shape)),
        lambda: g("GELU", layer(x), approximate=g.flag()) * layer(x),
        lambda: g("SOFTMAX", layer(_combined(g, x))),
    )


@idiom("tflite.normalisation", FLOAT)
def normalisation(g: TfliteBuilder) -> Value:
    """Draw a layer norm or an RMS norm, as the converter leaves each in parts."""
    x = g.data(2, 4)
    over = {"axis": g.pick([-1], [x.rank - 1], list(range(1, x.rank))), "keep_dims": True}
    if g.flag():
        mean = g("MEAN", x, **over)
        x, squares = x - mean, g("SQUARED_DIFFERENCE", x, mean)
    else:
        squares = g("SQUARE", x) if g.flag() else x * x
    y = x * g("RSQRT", g("MEAN", squares, **over) + g.pick(1e-3, 0.5))
    return _combined(g, y * g.weight(x.shape[-1:]))


@idiom("tflite.attention", FLOAT, joins=False, share=0.35)
def attention(g: TfliteBuilder) -> Value:
    shape = [g.pick(1, 1, 2), g.size(), g.pick(1, 2, 3), g.size()]
    query, key, value = (g("TRANSPOSE", g.input(shape), perm=[0, 2, 1, 3]) for _ in range(3))
    scores = g("BATCH_MATMUL", query * shape[3] ** -0.5, key, adj_y=True)
    scores = scores + g.tensor([1, 1, shape[1], shape[1]]) if g.flag() else scores
    return g("SOFTMAX", scores) @ value


def _moved(g: TfliteBuilder, x: Value) -> Value:
    axis, begin = g.some_axis(x), [g.draw.integer(0, size // 2) for size in x.shape]
    ends = {"end": list(x.shape), "strides": [g.pick(1, 1, 2) for _ in x.shape]}
    return g.either(
        lambda: g("RESHAPE", x, shape=g.pick(g.draw.permutation(x.shape), [1, x.array.size])),
        lambda: g("TRANSPOSE", x, perm=g.draw.permutation(range(x.rank))),
        lambda: g("SLICE", x, begin=begin, size=[-1] * x.rank),
        lambda: g("STRIDED_SLICE", x, begin=begin, **ends),
        lambda: g("CONCATENATION", x, g.pick(x, None) or g.tensor(x.shape), axis=axis),
        lambda: g("GATHER", x, g.constant([0, 0], "int32"), axis=axis),
        lambda: g(
            g.pick("SUM", "MEAN", "REDUCE_MAX"), x, axis=[axis], keep_dims=x.rank < 2 or g.flag()
        ),
    )


@idiom("tflite.layout-chain", FLOAT)
def layout_chain(g: TfliteBuilder) -> Value:
    x = _moved(g, g.data())
    for _ in range(g.pick(1, 2, 3)):
        x = g.pick(_moved, _moved, _combined)(g, x)
    return x


@idiom("tflite.split-and-join", FLOAT, share=0.35)
def split_and_join(g: TfliteBuilder) -> Value:
    """Draw a rotary embedding's exchange of halves."""
    x = g.data()
    x = g("CONCATENATION", x, g.input(x.shape), axis=(axis := g.some_axis(x)))
    first, second = g.several(2, "SPLIT", x, axis=axis, num_splits=2)
    return g("CONCATENATION", g("NEG", second), first, axis=axis) * g.tensor(x.shape) + x


@idiom("tflite.quantised-block", FLOAT, joins=False)
def quantised_block(g: TfliteBuilder) -> Value:
    """Draw layers in int8 with float ends, as the converter writes after calibration."""
    x = g("QUANTIZE", g.image(), dtype="int8", **g.new_range(4))
    if g.flag():
        x = g("PAD", x, paddings=[[0, 0], [1, 1], [0, 1], [0, 0]], **g.range_of(x))
    op = g.pick("CONV_2D", "DEPTHWISE_CONV_2D")
    shape = g.filter_for(op, x, g.pick(1, 3))
    channels, terms = (shape[0], shape[1:]) if op == "CONV_2D" else (shape[3], shape[1:3])
    weights = g.constant(g.rng.integers(-127, 128, shape), "int8")
    bias = g.constant(g.rng.integers(-900, 900, channels), "int32")
    scales = np.float32(g.rng.uniform(0.004, 0.01, g.pick(1, channels))).tolist()
    attrs = (
        g.window() | g.activation() | g.range_of(x, "x_") | g.new_range(math.prod(terms) ** 0.5 * 2)
    )
    y = g(op, x, weights, bias, filter_scale=scales, **attrs)
    both = g.range_of(y, "a_") | g.range_of(y, "b_") | g.new_range(8)
    y = g.either(
        lambda: y,
        lambda: g(g.pick("ADD", "MUL"), y, y, **both),
        lambda: g("MAX_POOL_2D", y, **g.window("MAX_POOL_2D"), **g.range_of(y)),
        lambda: g("MEAN", y, axis=[1, 2], **g.range_of(y, "x_"), **g.new_range(2)),
        lambda: g("LOGISTIC", y, **g.range_of(y, "x_"), y_scale=1 / 256, y_zero_point=-128),
    )
    return g.consumed(y)
