"""The layers of networks, between which a runtime keeps a layout or fuses kernels."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...graphs.builder import Value
from ...graphs.idiom import idiom
from ...op import require
from .builder import AtenBuilder

_FLOATS = ("float32", "float16")


def _convolved(g: AtenBuilder, x: Value, *, keeps_shape: bool = False) -> Value:
    require(x.shape[1], "a convolution needs channels")
    groups, side = g.pick(1, 1, 1, x.shape[1]), g.pick(1, 1, 3)
    filters = x.shape[1] if keeps_shape else groups * g.pick(1, 2, 4)
    weight = g.weight([filters, x.shape[1] // groups, side, side])
    bias, step = g.weight([filters]) if g.flag() else None, 1 if keeps_shape else g.pick(1, 1, 2)
    return g("conv2d", x, weight, bias, stride=[step] * 2, padding=[side // 2] * 2, groups=groups)


def _normalised(g: AtenBuilder, x: Value) -> Value:
    scale, shift, mean = (g.weight(x.shape[1:2]) for _ in range(3))
    return g("batch_norm", x, scale, shift, mean, g.weight(x.shape[1:2], positive=True), eps=1e-5)


def _pooled(g: AtenBuilder, x: Value) -> Value:
    window = {
        "kernel_size": [g.pick(2, 3)] * 2,
        "stride": [g.pick(1, 2)] * 2,
        "padding": [g.pick(0, 1)] * 2,
    }
    return g.either(
        lambda: g(g.pick("max_pool2d", "avg_pool2d"), x, **window),
        lambda: g("adaptive_avg_pool2d", x, output_size=[1, 1]),
        lambda: g("upsample_bilinear2d.vec", x, align_corners=g.flag(), scale_factors=[2.0, 2.0]),
    )


def _linear(g: AtenBuilder, x: Value, width: int = 0) -> Value:
    width = width or g.size()
    return g("linear", x, g.weight([width, x.shape[-1]]), g.weight([width]) if g.flag() else None)


def _scanned(g: AtenBuilder, y: Value) -> Value:
    return g(
        g.pick("softmax.int", "softmax.int", "log_softmax.int", "cumsum"), y, dim=g.some_axis(y)
    )


def _rearranged(g: AtenBuilder, y: Value) -> Value:
    return g.either(
        *[lambda: g.viewed(y)] * 3,
        lambda: g("cat", y, g.tensor(y.shape), dim=g.some_axis(y)),
        lambda: g("constant_pad_nd", y, pad=[g.pick(0, 1, 2) for _ in range(g.pick(2, 4, 6))]),
    )


def _combined(g: AtenBuilder, y: Value) -> Value:
    other = g.tensor(g.draw.broadcastable(y.shape))
    return g.either(
        lambda: g.commuting(g.pick("add.Tensor", "mul.Tensor", "maximum"), y, other),
        lambda: y - other,
        lambda: g("prelu", y, g.weight(y.shape[1:2])),
        lambda: _linear(g, y),
        lambda: y @ g.tensor([y.shape[-1], g.size()]),
    )


def _after_an_image_op(then: Callable[[AtenBuilder, Value], Value], g: AtenBuilder) -> Value:
    """Draw an op that runtimes compute with the channels last, and then one that has axes."""
    x = g.data(4, 4)
    y = _pooled(g, x) if g.one_in(3) else _convolved(g, x)
    return then(g, g.activated(y) if g.one_in(4) else y)


for _name, _then in (
    ("scan", _scanned),
    ("reduction", AtenBuilder.reduced),
    ("move", _rearranged),
    ("operand", _combined),
):
    idiom(f"aten.image-then-{_name}", _FLOATS, share=0.35)(partial(_after_an_image_op, _then))


@idiom("aten.conv-block", _FLOATS, setup="in-place")
def conv_block(g: AtenBuilder) -> Value:
    x = g.data(4, 4)
    padded = g("constant_pad_nd", x, pad=[1, 1, 0, 1], value=g.pick(0, 0, 1)) if g.one_in(4) else x
    y = _convolved(g, padded, keeps_shape=True)
    y = _normalised(g, y) if g.flag() else y
    y = y + x if padded is x and g.flag() else y
    y = g.either(lambda: g.activated(y), lambda: g("clamp", y, min=g.pick(0, -1, None), max=6))
    return _pooled(g, y) if g.one_in(3) else y


@idiom("aten.feed-forward", (*_FLOATS, "bfloat16"))
def feed_forward(g: AtenBuilder) -> Value:
    x = g.data(2, 3)
    hidden = g.activated(_linear(g, x))
    hidden = hidden * _linear(g, x, hidden.shape[-1]) if g.one_in(3) else hidden
    return _linear(g, hidden, x.shape[-1]) + x if g.flag() else hidden


@idiom("aten.scaled-products", _FLOATS)
def scaled_products(g: AtenBuilder) -> Value:
    x, width = g.data(2, 3), g.size()
    right = g("t", g.tensor([width, x.shape[-1]])) if g.flag() else g.tensor([x.shape[-1], width])
    if x.rank == 2 and g.flag():
        factors = {"beta": g.pick(1, 1, 2), "alpha": g.pick(1, 1, 0.5)}
        return g.activated(g("addmm", g.tensor([width]), x, right, **factors))
    y = x @ right
    y = g.with_number(g.pick("mul", "div"), y, 2.0) if g.flag() else y
    return g("add.Tensor", y, g.tensor(g.draw.broadcastable(y.shape)), alpha=g.pick(1, 1, 2))


@idiom("aten.attention", ("float32",), joins=False, share=0.35)
def attention(g: AtenBuilder) -> Value:
    q, k, v = (g.input(shape) for shape in [(g.pick(1, 2), g.size(), g.size(), g.size())] * 3)
    scores, root = q @ g("transpose.int", k, dim0=-2, dim1=-1), math.sqrt(q.shape[-1])
    scores = (
        g.with_number("div", scores, root) if g.flag() else g.with_number("mul", scores, 1 / root)
    )
    later = g.constant(np.triu(np.ones(scores.shape[-2:]), 1), "bool")
    scores = g.either(
        lambda: scores,
        lambda: scores + g.tensor(g.draw.broadcastable(scores.shape)),
        lambda: g("masked_fill.Scalar", scores, later, value=g.pick(-math.inf, -1e4)),
    )
    return g("softmax.int", scores, dim=-1) @ v


@idiom("aten.normalisation", (*_FLOATS, "bfloat16"), share=0.35)
def normalisation(g: AtenBuilder) -> Value:
    x = g.data(2, 4)
    last = {"dim": [-1], "keepdim": True}
    if g.one_in(3):
        scale, shift = g.weight(x.shape[-1:]), g.weight(x.shape[-1:])
        return g("layer_norm", x + g.tensor(x.shape), scale, shift, normalized_shape=[x.shape[-1]])
    x = x - g("mean.dim", x, **last) if g.flag() else x
    variance = g("mean.dim", g("pow.Tensor_Scalar", x, exponent=2), **last)
    return x * g("rsqrt", g.with_number("add", variance, 1e-2)) * g.weight(x.shape[-1:])
