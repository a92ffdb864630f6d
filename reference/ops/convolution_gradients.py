"""The gradients of convolutions, for the input (a transposed convolution) and for the filter."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from ...core import Array, Case
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import op, require
from ..shared.window_bounds import filter_gradient, transposed_convolution
from ..shared.windows import Windows, output_sizes
from .convolution import (
    BOUND,
    as_grouped,
    convolution_windows,
    depthwise_shape,
    draw_format,
    filter_shape,
)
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
)
from .window_calls import EVERY_PAD, MODES, draw_geometry, window_traits
from .window_shrinks import image_shape, weights_shape, window_shrinks

Kind = Literal["2d", "3d", "depthwise"]


def _calls(kind: Kind, wanted: Literal["input", "filter"]) -> Callable[[Draw], Call]:
    """Draw calls, without the dilations or channels-first rounding that TensorFlow.js refuses."""

    def strategy(draw: Draw) -> Call:
        layout = draw_format(draw) if kind == "2d" else "NHWC"
        rank, pads = (3, MODES) if kind == "3d" else (2, EVERY_PAD)
        geometry = draw_geometry(draw, rank, pads, rounding=layout == "NHWC", data_format=layout)
        weights = depthwise_shape(draw, geometry) if kind == "depthwise" else filter_shape(geometry)
        result = geometry.result(math.prod(weights[-2:]) if kind == "depthwise" else weights[-1])
        dy, image = draw.tensor(in_format(result, layout)), in_format(geometry.image, layout)
        more = {"2d": ("dataFormat", "dimRoundingMode"), "depthwise": ("dimRoundingMode",)}
        attrs = geometry.pick("strides", "pad", *more.get(kind, ()))
        if wanted == "input":
            return Call({"dy": dy, "filter": draw.tensor(weights)}, attrs | {"inputShape": image})
        return Call({"x": draw.tensor(image), "dy": dy}, attrs | {"filterShape": weights})

    return strategy


def _traits(case: Case) -> Iterator[str]:
    windows = convolution_windows(image_shape(case), weights_shape(case), case.attrs)
    return window_traits(windows, case.attrs["pad"])


def _forward(
    kind: Kind, image: Sequence[int], weights: Sequence[int], dy: Array, attrs: dict[str, Any]
) -> Windows:
    """The windows of the convolution whose result has the shape of `dy`."""
    require(
        len(image) == dy.ndim and min(image) >= 0, "attrs.inputShape: must be the input's shape"
    )
    require(len(weights) == dy.ndim, "attrs.filterShape: must be the filter's shape")
    windows = convolution_windows(tuple(image), tuple(weights), attrs)
    channels = math.prod(weights[-2:]) if kind == "depthwise" else weights[-1]
    result = in_format((image[0], *output_sizes(windows), channels), attrs.get("dataFormat", ""))
    require(dy.shape == result, f"inputs.dy: must have the convolution's shape, {list(result)}")
    return windows


def _for_input(
    fp: Arithmetic, kind: Kind, dy: Array, weights: Array, image: list[int], **attrs: Any
) -> Bounded:
    require_rank(5 if kind == "3d" else 4, dy=dy, filter=weights)
    windows, layout = _forward(kind, image, weights.shape, dy, attrs), attrs.get("dataFormat", "")
    weights, groups = (as_grouped(weights), image[-1]) if kind == "depthwise" else (weights, 1)
    result = transposed_convolution(fp, channels_last(dy, layout), weights, windows, groups)
    return open_if_cropped(result, windows, attrs["pad"]).moved(
        lambda dx: from_channels_last(dx, layout)
    )


def _for_filter(
    fp: Arithmetic, kind: Kind, x: Array, dy: Array, weights: list[int], **attrs: Any
) -> Bounded:
    require_rank(5 if kind == "3d" else 4, x=x, dy=dy)
    windows, layout = _forward(kind, x.shape, weights, dy, attrs), attrs.get("dataFormat", "")
    groups = x.shape[-1] if kind == "depthwise" else 1
    result = filter_gradient(
        fp, channels_last(x, layout), channels_last(dy, layout), windows, groups
    )
    return open_if_cropped(result, windows, attrs["pad"]).moved(
        lambda gradient: gradient.reshape(weights)
    )


_convolution = partial(
    op, bound=BOUND, summed=True, fills=2, traits=_traits, shrinks=window_shrinks
)


@_convolution("Conv2DBackpropInput", _calls("2d", "input"), differs=OWN_PADDING, model_sized=8)
def conv2d_input(
    fp: Arithmetic,
    dy: Array,
    filter: Array,
    *,
    inputShape: list[int],
    strides: Sizes,
    pad: Pad,
    dataFormat: Format = "NHWC",
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs: dict[str, Any] = {"dataFormat": dataFormat, "dimRoundingMode": dimRoundingMode}
    return _for_input(fp, "2d", dy, filter, inputShape, strides=strides, pad=pad, **attrs)


@_convolution("Conv2DBackpropFilter", _calls("2d", "filter"), differs=OWN_PADDING, model_sized=4)
def conv2d_filter(
    fp: Arithmetic,
    x: Array,
    dy: Array,
    *,
    filterShape: list[int],
    strides: Sizes,
    pad: Pad,
    dataFormat: Format = "NHWC",
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs: dict[str, Any] = {"dataFormat": dataFormat, "dimRoundingMode": dimRoundingMode}
    return _for_filter(fp, "2d", x, dy, filterShape, strides=strides, pad=pad, **attrs)


@_convolution("Conv3DBackpropInputV2", _calls("3d", "input"))
def conv3d_input(
    fp: Arithmetic, dy: Array, filter: Array, *, inputShape: list[int], strides: Sizes, pad: PadMode
) -> Bounded:
    return _for_input(fp, "3d", dy, filter, inputShape, strides=strides, pad=pad)


@_convolution("Conv3DBackpropFilterV2", _calls("3d", "filter"))
def conv3d_filter(
    fp: Arithmetic, x: Array, dy: Array, *, filterShape: list[int], strides: Sizes, pad: PadMode
) -> Bounded:
    return _for_filter(fp, "3d", x, dy, filterShape, strides=strides, pad=pad)


_depthwise = partial(_convolution, differs=OWN_PADDING, model_sized=4)


@_depthwise("DepthwiseConv2dNativeBackpropInput", _calls("depthwise", "input"))
def depthwise_input(
    fp: Arithmetic,
    dy: Array,
    filter: Array,
    *,
    inputShape: list[int],
    strides: Sizes,
    pad: Pad,
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs: dict[str, Any] = {"dilations": dilations, "dimRoundingMode": dimRoundingMode}
    return _for_input(fp, "depthwise", dy, filter, inputShape, strides=strides, pad=pad, **attrs)


@_depthwise("DepthwiseConv2dNativeBackpropFilter", _calls("depthwise", "filter"))
def depthwise_filter(
    fp: Arithmetic,
    x: Array,
    dy: Array,
    *,
    filterShape: list[int],
    strides: Sizes,
    pad: Pad,
    dilations: Sizes = 1,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    attrs: dict[str, Any] = {"dilations": dilations, "dimRoundingMode": dimRoundingMode}
    return _for_filter(fp, "depthwise", x, dy, filterShape, strides=strides, pad=pad, **attrs)
