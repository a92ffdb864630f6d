"""Lowering ONNX's convolutions, pools and resizing. Core ops take images channels-last."""

import math
from fractions import Fraction
from functools import partial

from ...core import dtype_of
from ...reference.machine import Tensor
from ...reference.onnx.window_calls import explicit_pads, per_axis, windows_of
from ...reference.shared.windows import Window, Windows, reads_padding, window
from .lowering import Attrs, CoreOps, lowers, only_if


def _image(ops: CoreOps, x: Tensor) -> Tensor:
    """Return the input channels-last. A signal becomes an image of one row."""
    x = ops.move_axis(x, 1, -1)
    return ops.view(x, x.shape[0], 1, *x.shape[1:]) if len(x.shape) == 3 else x


def _restored(ops: CoreOps, image: Tensor, like: Tensor) -> Tensor:
    if len(like.shape) == 3:
        image = ops.view(image, image.shape[0], *image.shape[2:])
    return ops.move_axis(image, -1, 1)


def _planar(windows: Windows) -> list[Window]:
    return [window(1, 1), *windows] if len(windows) == 1 else list(windows)


def _paddings(windows: Windows) -> list[list[int]]:
    """Return only the padding that the windows read, so that no size needs rounding up."""
    return [[0, 0], *([axis.before, axis.overhang] for axis in windows), [0, 0]]


def _pad(windows: Windows) -> str | list[list[int]]:
    return _paddings(windows) if reads_padding(windows) else "valid"


def _filters(ops: CoreOps, attrs: Attrs, weights: Tensor) -> Tensor:
    """Return filters with their spatial axes first. Constant ones are transposed already."""
    filters: Tensor | None = attrs["taps_first"]
    if filters is None:
        filters = ops.transpose(weights, [*range(2, len(weights.shape)), 1, 0])
    return ops.view(filters, 1, *filters.shape) if len(filters.shape) == 3 else filters


@lowers("Conv")
def _conv(ops: CoreOps, attrs: Attrs, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    windows, groups = _planar(windows_of(x.shape, weights.shape[2:], attrs)), attrs["group"]
    strides = [axis.stride for axis in windows]
    dilations = [axis.dilation if axis.taps > 1 else 1 for axis in windows]
    only_if(len(windows) <= 3 and 1 in (max(strides), max(dilations)))
    image, filters = _image(ops, x), _filters(ops, attrs, weights)
    convolve = partial(ops, strides=strides, dilations=dilations, pad=_pad(windows))
    if len(windows) == 2 and groups == 1:
        return _restored(ops, convolve("FusedConv2D", image, filters, bias), x)
    if len(windows) == 2 and weights.shape[1] == 1:
        filters = ops.view(filters, *filters.shape[:2], groups, -1)
        return _restored(ops, convolve("FusedDepthwiseConv2D", image, filters, bias), x)
    if len(windows) == 3:
        image = (
            ops("PadV2", image, paddings=_paddings(windows)) if reads_padding(windows) else image
        )
        convolve = partial(convolve, pad="valid")
    last = len(image.shape) - 1
    images, banks = (
        ops.all("SplitV", whole, numOrSizeSplits=groups, axis=last) if groups > 1 else [whole]
        for whole in (image, filters)
    )
    y = ops.concat(list(map(partial(convolve, f"Conv{len(windows)}D"), images, banks)), last)
    return _restored(ops, y if bias is None else ops("Add", y, bias), x)


@lowers("ConvTranspose")
def _conv_transpose(
    ops: CoreOps, attrs: Attrs, x: Tensor, weights: Tensor, bias: Tensor | None
) -> Tensor:
    rank = len(x.shape) - 2
    only_if(rank <= 2 and attrs["group"] == 1 and max(attrs["dilations"] or [1]) == 1)
    only_if(not attrs["output_shape"] and not attrs["auto_pad"].startswith("SAME"))
    strides, extra = per_axis(attrs, "strides", rank, 1), per_axis(attrs, "output_padding", rank, 0)
    axes = zip(
        x.shape[2:], weights.shape[2:], strides, extra, explicit_pads(attrs, rank), strict=True
    )
    windows = _planar(
        [
            window((size - 1) * stride + taps + more - sum(pair), taps, stride, 1, pair)
            for size, taps, stride, more, pair in axes
        ]
    )
    y = ops(
        "Conv2DBackpropInput",
        _image(ops, x),
        _filters(ops, attrs, weights),
        inputShape=[x.shape[0], *(axis.size for axis in windows), weights.shape[1]],
        strides=[axis.stride for axis in windows],
        pad=_pad(windows),
    )
    return _restored(ops, y if bias is None else ops("Add", y, bias), x)


def _pool(kernel: str, ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    windows = _planar(windows_of(x.shape, attrs["kernel_shape"], attrs))
    only_if(len(windows) == 2 and attrs.get("outputs", 1) == 1)
    only_if(all(axis.span == axis.taps for axis in windows))
    image, pad = _image(ops, x), _pad(windows)
    if attrs.get("count_include_pad") and reads_padding(windows):
        image, pad = ops("PadV2", image, paddings=pad), "valid"
    sizes, strides = [axis.taps for axis in windows], [axis.stride for axis in windows]
    return _restored(ops, ops(kernel, image, filterSize=sizes, strides=strides, pad=pad), x)


lowers("MaxPool")(partial(_pool, "MaxPool"))
lowers("AveragePool")(partial(_pool, "AvgPool"))


@lowers("GlobalAveragePool")
def _global_average(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("Mean", x, axis=list(range(2, len(x.shape))), keepDims=True)


@lowers("GlobalMaxPool")
def _global_max(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    return ops("Max", x, reductionIndices=list(range(2, len(x.shape))), keepDims=True)


@lowers("LRN")
def _lrn(ops: CoreOps, attrs: Attrs, x: Tensor) -> Tensor:
    only_if(attrs["size"] % 2)
    image = _image(ops, ops.view(x, *x.shape[:2], 1, math.prod(x.shape[2:])))
    shared = {"alpha": attrs["alpha"] / attrs["size"], "beta": attrs["beta"], "bias": attrs["bias"]}
    y = ops("LRN", image, depthRadius=attrs["size"] // 2, **shared)
    return ops.view(ops.move_axis(y, -1, 1), *x.shape)


# The kernel with its alignCorners and halfPixelCenters, by mode and coordinate transformation.
_RESIZING = {
    ("linear", "asymmetric"): ("ResizeBilinear", False, False),
    ("linear", "align_corners"): ("ResizeBilinear", True, False),
    ("linear", "half_pixel"): ("ResizeBilinear", False, True),
    ("floor", "asymmetric"): ("ResizeNearestNeighbor", False, False),
    ("round_prefer_ceil", "align_corners"): ("ResizeNearestNeighbor", True, False),
    ("round_prefer_ceil", "half_pixel"): ("ResizeNearestNeighbor", False, True),
}


@lowers("Resize")
def _resize(
    ops: CoreOps, attrs: Attrs, x: Tensor, roi: Tensor | None, *targets: Tensor | None
) -> Tensor:
    scales, sizes = ([] if part is None else ops.vector(part) for part in targets)
    only_if(len(x.shape) in (3, 4) and attrs["keep_aspect_ratio_policy"] == "stretch")
    shape: list[int | Fraction] = list(x.shape)
    for index, axis in enumerate(attrs["axes"] or range(len(shape))):
        shape[axis] = sizes[index] if sizes else Fraction(scales[index]) * shape[axis]
    only_if(all(size % 1 == 0 for size in shape) and tuple(shape[:2]) == x.shape[:2])
    mode = attrs["nearest_mode"] if attrs["mode"] == "nearest" else attrs["mode"]
    how = attrs["coordinate_transformation_mode"]
    if how == "half_pixel_symmetric" or (how == "pytorch_half_pixel" and min(shape[2:]) > 1):
        how = "half_pixel"
    if (mode, how) == ("round_prefer_floor", "half_pixel"):
        # ONNX's default. Enlarging by a whole factor meets no tie, so either rounding serves.
        only_if(all(new % old == 0 for new, old in zip(shape, x.shape, strict=True)))
        mode = "round_prefer_ceil"
    only_if((mode, how) in _RESIZING and not attrs["antialias"] and dtype_of(x).is_float)
    kernel, corners, centres = _RESIZING[mode, how]
    size = [1, *map(int, shape[2:])][-2:]
    y = ops(kernel, _image(ops, x), size=size, alignCorners=corners, halfPixelCenters=centres)
    return _restored(ops, y, x)
