"""Convolution and its transpose, over any number of spatial axes."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Theme
from ..op import Kind, op, require
from ..ops.convolution import BOUND
from ..shared.window_bounds import convolution, transposed_convolution
from ..shared.windows import Window, Windows
from .common import require_like
from .dtypes import FLOATS
from .window_calls import (
    AutoPad,
    Geometry,
    Sizes,
    channels_first,
    channels_last,
    draw_geometry,
    explicit_pads,
    per_axis,
    window_attrs,
    window_shrinks,
    window_traits,
    windows_of,
)


def taps_first(weights: Array) -> Array:
    """[filters, channels, *taps] as [*taps, channels, filters]."""
    return np.moveaxis(weights, (0, 1), (-1, -2))


def _draw_groups(draw: Draw, geometry: Geometry) -> tuple[int, int, int]:
    """Draw the number of groups, and the channels and filters of each."""
    match draw.pick("dense", "dense", "dense", "depthwise", "depthwise", "grouped"):
        case "depthwise":
            return geometry.channels, 1, draw.pick(1, 1, 2)
        case "grouped" if draw.theme is Theme.MODEL:
            groups = draw.pick(2, 4)
            return groups, -(-geometry.channels // groups), -(-geometry.filters // groups)
        case "grouped":
            return draw.pick(2, 3), geometry.channels, geometry.filters
    return 1, geometry.channels, geometry.filters


def draw_convolution(draw: Draw) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes of an image and its weights, and the attributes."""
    geometry = draw_geometry(draw)
    groups, channels, filters = _draw_groups(draw, geometry)
    stated = list(geometry.taps) if draw.flag() else None
    attrs = geometry.attrs | {"group": groups, "kernel_shape": stated}
    image = (geometry.batch, groups * channels, *geometry.sizes)
    return image, (groups * filters, channels, *geometry.taps), attrs


def _conv_calls(draw: Draw) -> Call:
    image, weights, attrs = draw_convolution(draw)
    bias = {"B": draw.tensor(weights[:1])} if draw.flag() else {}
    return Call({"X": draw.tensor(image), "W": draw.tensor(weights), **bias}, attrs)


def _require_weights(image: Shape, weights: Shape, attrs: Mapping[str, Any]) -> None:
    require(len(image) == len(weights) >= 3, "inputs: must have the same rank, 3 or more")
    require(all(weights), "inputs: the weights must not be empty")
    divides = attrs["group"] > 0 and not weights[0] % attrs["group"]
    require(divides, "attrs.group: must divide the weights' first axis")
    stated = attrs["kernel_shape"] in (None, list(weights[2:]))
    require(stated, "attrs.kernel_shape: must be that of the weights")


def convolution_windows(image: Shape, weights: Shape, attrs: Mapping[str, Any]) -> Windows:
    _require_weights(image, weights, attrs)
    fits = image[1] == weights[1] * attrs["group"]
    require(fits, f"inputs: the weights must take the image's {image[1]} channels")
    return windows_of(image, weights[2:], attrs)


def convolution_traits(case: Case) -> Iterator[str]:
    image, weights = (x.shape for name, x in case.inputs.items() if name in ("X", "W", "x", "w"))
    return window_traits(convolution_windows(image, weights, case.attrs))


def _require_bias(bias: Array | None, channels: int) -> None:
    require(bias is None or bias.shape == (channels,), f"inputs.B: must have shape [{channels}]")


_convolution = partial(
    op,
    dtypes=FLOATS,
    bound=BOUND,
    summed=True,
    shrinks=window_shrinks,
    kind=Kind.POLYNOMIAL | Kind.CONVOLUTION,
)


@_convolution("onnx.Conv", _conv_calls, traits=convolution_traits, model_sized=20)
def conv(
    fp: Arithmetic,
    X: Array,
    W: Array,
    B: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    require_like(X, W=W, B=B)
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, group=group)
    windows = convolution_windows(X.shape, W.shape, attrs)
    _require_bias(B, len(W))
    return channels_first(convolution(fp, channels_last(X), taps_first(W), windows, group, B))


def _transposed_calls(draw: Draw) -> Call:
    geometry = draw_geometry(draw)
    groups, channels, filters = _draw_groups(draw, geometry)
    attrs: dict[str, Any] = geometry.attrs | {"group": groups}
    rank = len(geometry.taps)
    strides, dilations = per_axis(attrs, "strides", rank, 1), per_axis(attrs, "dilations", rank, 1)
    taps, sizes = (
        list(geometry.taps),
        [-(-n // s) for n, s in zip(geometry.sizes, strides, strict=True)],
    )
    if attrs["auto_pad"].startswith("SAME"):
        taps = list(map(max, taps, strides))  # a shorter window would need negative padding
    elif draw.flag():
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    extra = per_axis(attrs, "output_padding", rank, 0)
    axes = zip(sizes, taps, strides, dilations, extra, strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 + more for n, k, s, d, more in axes]
    if attrs["pads"]:
        attrs["pads"] = [
            min(pad, (n - 1) // 2) for pad, n in zip(attrs["pads"], full * 2, strict=True)
        ]
    elif attrs["auto_pad"] != "VALID" and draw.one_in(3):
        most = map(min, full, taps)
        attrs["output_shape"] = [
            n - draw.integer(0, m - 1) for n, m in zip(full, most, strict=True)
        ]
    inputs = {
        "X": draw.tensor((geometry.batch, groups * channels, *sizes)),
        "W": draw.tensor((groups * channels, filters, *taps)),
    }
    if draw.flag():
        inputs["B"] = draw.tensor((groups * filters,))
    return Call(inputs, attrs | {"kernel_shape": taps if draw.flag() else None})


def _transposed_windows(image: Shape, weights: Shape, attrs: Mapping[str, Any]) -> Windows:
    """Return the windows of the convolution that takes the result back to the image's shape."""
    _require_weights(image, weights, attrs)
    require(image[1] == weights[0], f"inputs.W: must take the image's {image[1]} channels")
    require(all(image[1:]), "inputs: only the batch may be empty")
    rank, windows = len(image) - 2, []
    strides, dilations = per_axis(attrs, "strides", rank, 1), per_axis(attrs, "dilations", rank, 1)
    extra, asked = (
        per_axis(attrs, "output_padding", rank, 0),
        per_axis(attrs, "output_shape", rank, 1),
    )
    for axis, (before, after) in enumerate(explicit_pads(attrs, rank)):
        size, taps, stride, dilation = (
            image[2 + axis],
            weights[2 + axis],
            strides[axis],
            dilations[axis],
        )
        require(
            extra[axis] < max(stride, dilation), "attrs.output_padding: must be below the stride"
        )
        full = stride * (size - 1) + (taps - 1) * dilation + 1 + extra[axis]
        if attrs["output_shape"] or attrs["auto_pad"].startswith("SAME"):
            total = full - (asked[axis] if attrs["output_shape"] else size * stride)
            before = total // 2 if attrs["auto_pad"] == "SAME_UPPER" else total - total // 2
            after = total - before
            valid = before >= 0 and (after >= 0 or (attrs["output_shape"] and -after < stride))
            require(valid, "attrs: the output's shape would need negative padding")
        require(full > before + after, "attrs.pads: leave no output")
        windows.append(Window(full - before - after, taps, stride, dilation, before, after, size))
    return windows


def _transposed_traits(case: Case) -> Iterator[str]:
    image, weights = case.inputs["X"].shape, case.inputs["W"].shape
    yield from window_traits(_transposed_windows(image, weights, case.attrs))
    yield from (f"with-{n}" for n in ("output_padding", "output_shape") if any(case.attrs[n] or ()))


@_convolution("onnx.ConvTranspose", _transposed_calls, traits=_transposed_traits, model_sized=12)
def conv_transpose(
    fp: Arithmetic,
    X: Array,
    W: Array,
    B: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    require_like(X, W=W, B=B)
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, group=group)
    attrs |= {"output_padding": output_padding, "output_shape": output_shape}
    windows = _transposed_windows(X.shape, W.shape, attrs)
    _require_bias(B, W.shape[1] * group)
    result = transposed_convolution(fp, channels_last(X), taps_first(W), windows, group, B)
    return channels_first(result)
