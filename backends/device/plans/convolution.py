"""Convolutions in two and three dimensions: plain, depthwise and fused, with their gradients.

A filter is [*taps, channels, n]: n filters in all, or n for each channel if it is depthwise.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..job import Job
from ..memory import Tensor
from .layout import require_shape, transposed
from .matmul import activated
from .plan import plan
from .windows import Windows, channels_last, in_format, is_channels_first, windows_over


def _geometry(
    image: Sequence[int], weights: Sequence[int], depthwise: bool, attrs: dict[str, Any]
) -> tuple[Windows, dict[str, Any]]:
    *taps, channels, group_filters = weights
    if channels != image[-1]:
        raise ValueError(f"the filter takes {channels} channels, and the image has {image[-1]}")
    windows = windows_over(image, taps, **attrs)
    return windows, windows.arguments() | {
        "depth": 1 if depthwise else channels,
        "group_filters": group_filters,
        "filters": group_filters * channels if depthwise else group_filters,
    }


def convolve(
    job: Job,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    preluActivationWeights: Tensor | None = None,
    *,
    depthwise: bool,
    activation: str = "linear",
    leakyreluAlpha: float = 0,
    **attrs: Any,
) -> Tensor:
    data_format, slopes = attrs["dataFormat"], preluActivationWeights
    x = channels_last(job, x, data_format)
    windows, sizes = _geometry(x.shape, filter.shape, depthwise, attrs)
    terms, filters = windows.tap_count * sizes["depth"], sizes["filters"]
    # With each filter's weights side by side, the inner loop reads both operands in order.
    weights = transposed(job, filter.reshape(terms, filters), (1, 0))
    y = job.accumulate("convolve", windows.result(filters), terms, x=x, weights=weights, **sizes)
    if slopes is not None and slopes.rank == 3 and is_channels_first(data_format):
        slopes = transposed(job, slopes, (1, 2, 0))
    return in_format(job, activated(job, y, bias, slopes, activation, leakyreluAlpha), data_format)


def input_gradient(
    job: Job, dy: Tensor, filter: Tensor, *, depthwise: bool, inputShape: list[int], **attrs: Any
) -> Tensor:
    data_format, image = attrs.get("dataFormat", "NHWC"), inputShape
    if is_channels_first(data_format):
        image = [image[0], *image[2:], image[1]]
    windows, sizes = _geometry(image, filter.shape, depthwise, attrs)
    dy = channels_last(job, dy, data_format)
    require_shape("dy", dy, windows.result(sizes["filters"]))
    terms = windows.tap_count * sizes["group_filters"]
    dx = job.accumulate("convolve_back", image, terms, dy=dy, weights=filter, **sizes)
    return in_format(job, dx, data_format)


def filter_gradient(
    job: Job, x: Tensor, dy: Tensor, *, depthwise: bool, filterShape: list[int], **attrs: Any
) -> Tensor:
    x, dy = (channels_last(job, tensor, attrs.get("dataFormat", "NHWC")) for tensor in (x, dy))
    windows, sizes = _geometry(x.shape, filterShape, depthwise, attrs)
    require_shape("dy", dy, windows.result(sizes["filters"]))
    return job.accumulate("convolve_for_weights", filterShape, windows.count, x=x, dy=dy, **sizes)


plan("Conv2D", "Conv3D", "FusedConv2D")(partial(convolve, depthwise=False))
plan("DepthwiseConv2dNative", "FusedDepthwiseConv2D")(partial(convolve, depthwise=True))
plan("Conv2DBackpropInput", "Conv3DBackpropInputV2")(partial(input_gradient, depthwise=False))
plan("DepthwiseConv2dNativeBackpropInput")(partial(input_gradient, depthwise=True))
plan("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")(partial(filter_gradient, depthwise=False))
plan("DepthwiseConv2dNativeBackpropFilter")(partial(filter_gradient, depthwise=True))
