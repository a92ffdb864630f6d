"""Convolutions, pooling and image ops."""

from typing import Any

from ...reference.machine import Tensor
from ...reference.op import require
from .lower_math import fusion
from .lowering import direct, lowers
from .nodes import Node
from .ops import Ops

_CORNERS = {"alignCorners": "align_corners", "halfPixelCenters": "half_pixel_centers"}
direct("ResizeBilinear", "images size=[]", **_CORNERS)
direct("ResizeNearestNeighbor", "images size=[]", **_CORNERS)
direct(
    "CropAndResize",
    "image boxes boxInd cropSize=[]",
    method="method",
    extrapolationValue="extrapolation_value",
)
_SUPPRESSION = "boxes scores maxOutputSize= iouThreshold="
direct("NonMaxSuppressionV2", _SUPPRESSION, "NonMaxSuppressionV3")
direct("NonMaxSuppressionV3", f"{_SUPPRESSION} scoreThreshold=")
direct(
    "NonMaxSuppressionV4",
    f"{_SUPPRESSION} scoreThreshold=",
    padToMaxOutputSize="pad_to_max_output_size",
)
direct("NonMaxSuppressionV5", f"{_SUPPRESSION} scoreThreshold= softNmsSigma=")


def _channels_first(node: Node) -> bool:
    return bool(node.get("data_format", "").upper().startswith("NC"))


def _spatial(node: Node, name: str) -> Any:
    """An attribute that has an entry for every axis, without the batch's and the channels'."""
    sizes = node.get(name)
    return (sizes[2:] if _channels_first(node) else sizes[1:-1]) if sizes else 1


def _window(node: Node) -> dict[str, Any]:
    pad: Any = node["padding"].lower()
    if pad == "explicit":
        amounts = node["explicit_paddings"]
        pad = [amounts[index : index + 2] for index in range(0, len(amounts), 2)]
    return {"strides": _spatial(node, "strides"), "pad": pad}


def _convolution(node: Node) -> dict[str, Any]:
    layout = "NCHW" if _channels_first(node) else "NHWC"
    return _window(node) | {"dilations": _spatial(node, "dilations"), "dataFormat": layout}


def _require_channels_last(node: Node) -> None:
    require(not _channels_first(node), f"TensorFlow.js runs {node.op} only with channels last")


@lowers("Conv2D")
def conv2d(ops: Ops, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    return ops("Conv2D", x, weights, **_convolution(node))


@lowers("DepthwiseConv2dNative DepthwiseConv2d")
def depthwise(ops: Ops, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    return ops("DepthwiseConv2dNative", x, weights, **_convolution(node))


@lowers("_FusedConv2D", "FusedConv2D")
def fused_conv2d(ops: Ops, node: Node, x: Tensor, weights: Tensor, *extra: Tensor) -> Tensor:
    operands, attrs = fusion(node, extra)
    return ops("FusedConv2D", x, weights, *operands, **_convolution(node), **attrs)


@lowers("FusedDepthwiseConv2dNative", "FusedDepthwiseConv2D")
def fused_depthwise(ops: Ops, node: Node, x: Tensor, weights: Tensor, *extra: Tensor) -> Tensor:
    operands, attrs = fusion(node, extra)
    return ops("FusedDepthwiseConv2D", x, weights, *operands, **_convolution(node), **attrs)


@lowers("Conv2DBackpropInput")
def transposed(ops: Ops, node: Node, shape: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    _require_channels_last(node)
    return ops("Conv2DBackpropInput", x, weights, inputShape=ops.vector(shape), **_window(node))


@lowers("Conv3D")
def conv3d(ops: Ops, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    _require_channels_last(node)
    return ops("Conv3D", x, weights, **_window(node), dilations=_spatial(node, "dilations"))


@lowers("Dilation2D")
def dilation(ops: Ops, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    return ops("Dilation2D", x, weights, **_window(node), dilations=_spatial(node, "rates"))


def _pool(ops: Ops, node: Node, x: Tensor) -> list[Tensor]:
    _require_channels_last(node)
    attrs = _window(node) | {"filterSize": _spatial(node, "ksize")}
    if node.op == "MaxPoolWithArgmax":
        attrs["includeBatchInIndex"] = node.get("include_batch_in_index", False)
    return ops.all(node.op, x, **attrs)


for _name in ("AvgPool", "MaxPool", "AvgPool3D", "MaxPool3D", "MaxPoolWithArgmax"):
    lowers(_name)(_pool)


@lowers("ImageProjectiveTransformV3", "Transform")
def transform(
    ops: Ops, node: Node, images: Tensor, transforms: Tensor, shape: Tensor, fill: Tensor
) -> Tensor:
    return ops(
        "Transform",
        images,
        transforms,
        interpolation=node["interpolation"].lower(),
        fillMode=node.get("fill_mode", "constant").lower(),
        fillValue=ops.scalar(fill),
        outputShape=ops.vector(shape),
    )
