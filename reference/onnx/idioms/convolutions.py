"""Convolutions and pools, with what comes before and after them."""

from typing import Any

import numpy as np

from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import FLOATS
from .dtypes import REALS
from .phrases import activation, batch_norm, cast, through_transpose


def picture(g: Builder, channels: int = 0) -> Value:
    """Return a channels-first tensor. Sixteen channels fill a block of a packed layout."""
    if g.carried:
        return g.data(3, 5)
    sides = [g.pick(3, 4, 4, 5) for _ in range(g.pick(1, 2, 2, 2, 2, 2, 3))]
    channels = channels or g.pick(1, 2, 3, 4, sides[-1], 8, 16)
    return g.input([g.pick(1, 1, 2), channels, *sides])


def window(g: Builder, rank: int, *, pools: bool = False) -> dict[str, Any]:
    kernel = [g.pick(2, 3, 3) if pools else g.pick(1, 2, 3, 3)] * rank
    attrs: dict[str, Any] = {"kernel_shape": kernel}
    if g.one_in(6):
        attrs["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    elif not g.one_in(4):
        attrs["pads"] = [g.pick(0, kernel[0] // 2) for _ in range(g.pick(1, 2))] * 2 * rank
        attrs["pads"] = attrs["pads"][: 2 * rank]
    if g.one_in(3):
        attrs["strides"] = [2] * rank
    if g.one_in(8) and "auto_pad" not in attrs:
        attrs["dilations"] = [2] * rank
    return attrs


def convolved(g: Builder, x: Value, filters: int = 0, *, same: bool = False) -> Value:
    channels, rank, side = x.shape[1], x.rank - 2, g.pick(1, 3)
    attrs = {"kernel_shape": [side] * rank, "pads": [side // 2] * 2 * rank}
    attrs = attrs if same else window(g, rank)
    filters = filters or g.pick(channels, channels, 1, 2, 4, x.shape[-1], 16)
    group = channels if filters == channels > 0 and g.one_in(3) else 1
    weights = g.weight([filters, channels // group, *attrs["kernel_shape"]])
    return g("Conv", x, weights, g.weight([filters]) if g.flag() else None, group=group, **attrs)


def pooled(g: Builder, x: Value) -> Value:
    attrs = window(g, x.rank - 2, pools=True) | {"ceil_mode": int(g.one_in(4))}
    if x.is_float and g.flag():
        return g("AveragePool", x, count_include_pad=int(g.flag()), **attrs)
    return g("MaxPool", x, **attrs)


def per_channel(g: Builder, x: Value) -> Value:
    return g.weight(g.pick((), (1,)) + x.shape[1:2] + (1,) * (x.rank - 2))


def _affine(g: Builder, x: Value) -> Value:
    return g.either(
        lambda: x + per_channel(g, x),
        lambda: x * per_channel(g, x),
        lambda: batch_norm(g, x),
        lambda: g.pick(x.__mul__, x.__truediv__, x.__sub__, x.__add__)(g.pick(2.0, 0.3, -1.5)),
    )


@idiom("onnx.conv-epilogue", FLOATS)
def conv_epilogue(g: Builder) -> Value:
    y = _affine(g, convolved(g, picture(g)))
    y = _affine(g, y) if g.one_in(3) else y
    return activation(g, y) if g.one_in(3) else y


@idiom("onnx.conv-activation", FLOATS, share=0.3)
def conv_activation(g: Builder) -> Value:
    y = activation(g, convolved(g, picture(g)))
    return g.either(lambda: y, lambda: y, lambda: activation(g, y), lambda: _affine(g, y))


@idiom("onnx.conv-prologue", FLOATS, share=0.2)
def conv_prologue(g: Builder) -> Value:
    x = _affine(g, picture(g))
    return pooled(g, x) if g.one_in(4) else convolved(g, x)


@idiom("onnx.conv-residual", FLOATS, share=0.3)
def conv_residual(g: Builder) -> Value:
    x = picture(g)
    y = convolved(g, x, x.shape[1], same=True)
    y = activation(g, y) if g.one_in(4) else y
    other = g.either(
        lambda: x, lambda: convolved(g, x, x.shape[1], same=True), lambda: g.input(y.shape)
    )
    total = g.commuting(g.pick("Add", "Add", "Add", "Sum"), y, other)
    return total if g.one_in(3) else activation(g, total)


@idiom("onnx.conv-blocks", FLOATS, joins=False)
def conv_blocks(g: Builder) -> Value:
    """Ops between convolutions, which a runtime keeps in its packed layout."""
    x = g.input([g.pick(1, 2), g.pick(3, 8, 16), 4, 4]) if g.flag() else None
    x = x or through_transpose(g, g.random([1, 16, 3, 3]), [0, 3, 1, 2])
    y = convolved(g, x, g.pick(16, 16, 16, 8, 12), same=True)
    mode = g.pick("asymmetric", "half_pixel", "align_corners")
    resize = {"mode": g.pick("nearest", "linear"), "coordinate_transformation_mode": mode}
    resize["nearest_mode"] = g.pick("floor", "floor", "round_prefer_floor", "ceil")
    scales = np.array([1, 1, g.pick(1, 2, 3), 2], np.float32)
    z = g.either(
        lambda: pooled(g, y),
        lambda: g("Concat", y, convolved(g, x, y.shape[1], same=True), axis=g.pick(1, 1, -3, 2)),
        lambda: g("Resize", y, None, scales, **resize),
        lambda: g("Transpose", y, perm=[0, 2, 3, 1]),
        lambda: y * g("Sigmoid", convolved(g, g("GlobalAveragePool", y), y.shape[1], same=True)),
        lambda: y + g(g.pick("GlobalAveragePool", "GlobalMaxPool"), y),
        lambda: y * g(g.pick("Sigmoid", "HardSigmoid"), y),
        lambda: batch_norm(g, g("Relu", y)),
    )
    return convolved(g, z, 2, same=True) if g.one_in(3) else z


@idiom("onnx.conv-transpose-epilogue", FLOATS, share=0.2)
def conv_transpose_epilogue(g: Builder) -> Value:
    x, filters = picture(g, g.pick(1, 2, 4)), g.pick(1, 2, 4)
    rank, group = x.rank - 2, g.pick(1, 1, x.shape[1] or 1)
    weights = g.weight([x.shape[1], filters, *[g.pick(1, 2)] * rank])
    bias = g.weight([filters * group]) if g.flag() else None
    y = g("ConvTranspose", x, weights, bias, group=group, strides=[g.pick(1, 2)] * rank)
    return activation(g, y) if g.one_in(3) else _affine(g, y)


@idiom("onnx.padded-window", (*FLOATS, "int8", "uint8"), share=0.75)
def padded_window(g: Builder) -> Value:
    x = picture(g, g.pick(1, 2))
    before, after = ([g.pick(0, 1, 1, 1, 2) for _ in x.shape[2:]] for _ in range(2))
    value = g.pick(None, None, None, 0, 0, 0, 1)
    if g.one_in(8):
        x = g("Pad", x, [*before, *after], value, list(range(2, x.rank)))
    else:
        mode = g.pick(*["constant"] * 10, "reflect", "edge")
        x = g("Pad", x, [0, 0, *before, 0, 0, *after], value, mode=mode)
    x = cast(g, x, g.dtype if g.flag() else "float32") if g.one_in(8) else x
    return convolved(g, x) if x.dtype == g.dtype and x.is_float and g.one_in(4) else pooled(g, x)


@idiom("onnx.space-and-depth", REALS, joins=False, share=0.3)
def space_and_depth(g: Builder) -> Value:
    """Pixel shuffles and their inverses, spelled out."""
    batch, channels, height, width = g.pick(1, 2), g.pick(1, 2), g.pick(1, 2, 3), g.pick(2, 3)
    if g.one_in(3):
        x = g.input([batch, 4 * channels, height, width])
        split, perm = g.pick(
            ([batch, channels, 2, 2, height, width], [0, 1, 4, 2, 5, 3]),
            ([batch, 2, 2, channels, height, width], [0, 3, 4, 1, 5, 2]),
        )
        moved = g("Transpose", g("Reshape", x, split), perm=perm)
        return g("Reshape", moved, [batch, channels, 2 * height, 2 * width])
    x = g.input([batch, channels, 2 * height, 2 * width])
    if g.one_in(3):
        blocks = g("Reshape", x, [batch, channels, height, 2, width, 2])
        moved = g("Transpose", blocks, perm=g.pick([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4]))
        return g("Reshape", moved, [batch, -1, height, width])
    corners, ends = [[0, 0], [0, 1], [1, 0], [1, 1]], g.pick([2**63 - 1] * 2, x.shape[2:])
    corners = g.draw.permutation(corners) if g.flag() else corners
    return g("Concat", *(g("Slice", x, at, ends, [2, 3], [2, 2]) for at in corners), axis=1)
