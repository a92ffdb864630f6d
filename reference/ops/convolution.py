"""Convolutions: plain, depthwise and fused, in two and three dimensions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Theme
from ..op import Kind, op, require, require_covered
from ..shared.window_bounds import convolution
from ..shared.windows import Windows, output_sizes, tap_counts
from .fusion import Activation, activated, fused, require_operand
from .window_attributes import (
    OWN_PADDING,
    Format,
    Pad,
    PadMode,
    Rounding,
    Sizes,
    channels_last,
    from_channels_last,
    in_format,
    open_if_cropped,
    require_rank,
    windows_of,
)
from .window_calls import EVERY_PAD, MODES, Geometry, draw_geometry, window_traits
from .window_shrinks import window_shrinks

BOUND = "a sum of n products; wider for a backend that declares fast convolution"
_ATTRS = ("strides", "pad", "dataFormat", "dilations", "dimRoundingMode")


def convolution_windows(image: Shape, weights: Shape, attrs: Mapping[str, Any]) -> Windows:
    """The windows of a filter of shape `weights` on an image of a shape in its data format."""
    data_format = attrs.get("dataFormat", "NHWC")
    channels, sizes = (image[1], image[2:]) if data_format == "NCHW" else (image[-1], image[1:-1])
    require_covered(min(weights) > 0, "inputs.filter: must not be empty")
    require(weights[-2] == channels, f"inputs.filter: must take the input's {channels} channels")
    windows = windows_of(
        sizes,
        weights[:-2],
        attrs["strides"],
        attrs["pad"],
        attrs.get("dilations", 1),
        attrs.get("dimRoundingMode"),
        data_format,
    )
    strided, dilated = max(w.stride for w in windows) > 1, max(w.dilation for w in windows) > 1
    require(not (strided and dilated), "attrs.dilations: must be 1 where there are strides")
    return windows


def as_grouped(weights: Array) -> Array:
    """A depthwise filter, [*taps, channels, multiplier], as one group for each channel."""
    return weights.reshape(*weights.shape[:-2], 1, math.prod(weights.shape[-2:]))


def filter_shape(geometry: Geometry) -> Shape:
    return (*tap_counts(geometry.windows), geometry.channels, geometry.filters)


def depthwise_shape(draw: Draw, geometry: Geometry) -> Shape:
    """Draw a depthwise filter's shape, mostly with the multiplier 1 that kernels tune for."""
    multiplier = 1 if draw.flag() else min(geometry.filters, max(600 // geometry.channels, 2), 9)
    multiplier = min(multiplier, 2) if draw.theme is Theme.MODEL else multiplier
    return (*filter_shape(geometry)[:-1], multiplier)


def draw_format(draw: Draw) -> str:
    return draw.pick("NHWC", "NHWC", "NHWC", "NCHW")


def _conv2d_call(draw: Draw, *, depthwise: bool, fuse: bool = False) -> Call:
    data_format = "NHWC" if depthwise else draw_format(draw)
    geometry = draw_geometry(draw, 2, EVERY_PAD, dilate="unstrided", data_format=data_format)
    weights = depthwise_shape(draw, geometry) if depthwise else filter_shape(geometry)
    inputs = {"x": in_format(geometry.image, data_format), "filter": weights}
    call = Call({name: draw.tensor(s) for name, s in inputs.items()}, geometry.pick(*_ATTRS))
    if not fuse:
        return call
    result = geometry.result(math.prod(weights[-2:]) if depthwise else weights[-1])
    # With channels first, the public op lets through only scalars and vectors.
    return fused(draw, call, result, *((4, 3) if data_format == "NHWC" else (1, 1)))


def _conv3d_calls(draw: Draw) -> Call:
    geometry = draw_geometry(draw, 3, MODES, dilate="unstrided")
    inputs = {"x": draw.tensor(geometry.image), "filter": draw.tensor(filter_shape(geometry))}
    return Call(inputs, geometry.pick("strides", "pad", "dilations"))


def _traits(case: Case) -> Iterator[str]:
    weights = case.inputs["filter"].shape
    windows = convolution_windows(case.inputs["x"].shape, weights, case.attrs)
    yield from window_traits(windows, case.attrs["pad"])
    outputs = math.prod(weights[-2:]) if "Depthwise" in case.op else weights[-1]
    for name in ("bias", "preluActivationWeights"):
        if name in case.inputs and case.inputs[name].shape != (outputs,):
            yield f"{name}-broadcast"


_convolution = partial(
    op, bound=BOUND, summed=True, fills=2, traits=_traits, shrinks=window_shrinks
)


def _attrs(*values: Any) -> dict[str, Any]:
    return dict(zip(_ATTRS, values, strict=True))


def _convolved(
    fp: Arithmetic,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    rank: int = 4,
    depthwise: bool = False,
    **attrs: Any,
) -> Bounded:
    """Return the convolution channels-last, whatever the format of `x`."""
    require_rank(rank, x=x, filter=weights)
    windows = convolution_windows(x.shape, weights.shape, attrs)
    x = channels_last(x, attrs["dataFormat"])
    weights, groups = (as_grouped(weights), x.shape[-1]) if depthwise else (weights, 1)
    require_operand("bias", bias, (len(x), *output_sizes(windows), weights.shape[-1]))
    sums = convolution(fp, x, weights, windows, groups, bias)
    if offset := fp.numerics.convolution_offset:
        # Adding c to a float and taking it away each round by at most c, and between the two c
        # is one more term of the sum, whose share of the rounding is less than c.
        sums = replace(sums, error=sums.error + 3 * offset)
    return open_if_cropped(sums, windows, attrs["pad"])


_conv2d = partial(_convolution, differs=OWN_PADDING)


@_conv2d(
    "Conv2D", lambda draw: _conv2d_call(draw, depthwise=False), model_sized=16, kind=Kind.POLYNOMIAL
)
def conv2d(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    *,
    strides: Sizes,
    pad: Pad,
    dataFormat: Format = "NHWC",
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs = _attrs(strides, pad, dataFormat, dilations, dimRoundingMode)
    result = _convolved(fp, x, filter, **attrs)
    return result.moved(lambda y: from_channels_last(y, dataFormat))


@_conv2d("FusedConv2D", lambda draw: _conv2d_call(draw, depthwise=False, fuse=True), model_sized=10)
def fused_conv2d(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    bias: Array | None = None,
    preluActivationWeights: Array | None = None,
    *,
    strides: Sizes,
    pad: Pad,
    dataFormat: Format = "NHWC",
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
    activation: Activation = "linear",
    leakyreluAlpha: float = 0.2,
) -> Bounded:
    slopes = preluActivationWeights
    if dataFormat == "NCHW":
        require(bias is None or bias.ndim <= 1, "inputs.bias: must be a scalar or a vector in NCHW")
        slopes = slopes.transpose(1, 2, 0) if slopes is not None and slopes.ndim == 3 else slopes
    ranks = slopes is None or slopes.ndim in (0, 1, 3)
    require_covered(ranks, "inputs.preluActivationWeights: must have rank 0, 1 or 3")
    attrs = _attrs(strides, pad, dataFormat, dilations, dimRoundingMode)
    summed = _convolved(fp, x, filter, bias, **attrs)
    result = activated(fp, summed, activation, slopes, leakyreluAlpha)
    return result.moved(lambda y: from_channels_last(y, dataFormat))


@_conv2d("DepthwiseConv2dNative", lambda draw: _conv2d_call(draw, depthwise=True), model_sized=10)
def depthwise_conv2d(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    *,
    strides: Sizes,
    pad: Pad,
    dataFormat: Literal["NHWC"] = "NHWC",
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs = _attrs(strides, pad, dataFormat, dilations, dimRoundingMode)
    return _convolved(fp, x, filter, depthwise=True, **attrs)


@_conv2d(
    "FusedDepthwiseConv2D",
    lambda draw: _conv2d_call(draw, depthwise=True, fuse=True),
    model_sized=6,
)
def fused_depthwise_conv2d(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    bias: Array | None = None,
    preluActivationWeights: Array | None = None,
    *,
    strides: Sizes,
    pad: Pad,
    dataFormat: Literal["NHWC"] = "NHWC",
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
    activation: Activation = "linear",
    leakyreluAlpha: float = 0.2,
) -> Bounded:
    attrs = _attrs(strides, pad, dataFormat, dilations, dimRoundingMode)
    summed = _convolved(fp, x, filter, bias, depthwise=True, **attrs)
    return activated(fp, summed, activation, preluActivationWeights, leakyreluAlpha)


@_convolution("Conv3D", _conv3d_calls)
def conv3d(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    *,
    strides: Sizes,
    pad: PadMode,
    dataFormat: Literal["NDHWC"] = "NDHWC",
    dilations: Sizes = 1,
) -> Bounded:
    return _convolved(
        fp, x, filter, rank=5, strides=strides, pad=pad, dataFormat=dataFormat, dilations=dilations
    )
