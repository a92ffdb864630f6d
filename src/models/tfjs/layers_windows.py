"""Layers over images and volumes. Each is written for channels last."""

from collections.abc import Callable
from typing import Any

from ...reference.machine import Tensor
from ...reference.op import require
from .layer import FUSED, Layer, activate, finish, kind, plain
from .ops import Ops

_Apply = Callable[[Ops, Layer, Tensor], Tensor]


def _spatial(names: str) -> Callable[[_Apply], None]:
    def register(apply: _Apply) -> None:
        @kind(names)
        def in_any_layout(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
            x, rank = ops.cast(x, "float32"), len(x.shape)
            if not layer.channels_first:
                return apply(ops, layer, x)
            y = apply(ops, layer, ops("Transpose", x, perm=[0, *range(2, rank), 1]))
            back = [0, rank - 1, *range(1, rank - 1)]
            return ops("Transpose", y, perm=back) if len(y.shape) == rank else y

    return register


def _window(layer: Layer, rank: int, *, dilated: bool = True) -> dict[str, Any]:
    """Return a layer's window. In one dimension it lies over an image one pixel high."""
    flat = [1] if rank == 1 else []
    attrs = {"strides": flat + layer.sizes("strides", rank), "pad": layer.get("padding", "valid")}
    require(attrs["pad"] != "causal", "TensorFlow.js has no causal padding")
    return attrs | {"dilations": flat + layer.sizes("dilation_rate", rank)} if dilated else attrs


def _kernel(layer: Layer, axis: int = -1) -> Tensor:
    weights = layer.weight("kernel")
    require(weights.shape[axis] == layer.get("filters"), "its weights disagree with its filters")
    return weights


@_spatial("Conv1D")
def conv1d(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    weights = _kernel(layer)
    flat = ops.view(x, x.shape[0], 1, *x.shape[1:]), ops.view(weights, 1, *weights.shape)
    y = ops("Conv2D", *flat, **_window(layer, 1))
    return finish(ops, layer, ops.view(y, y.shape[0], *y.shape[2:]))


@_spatial("Conv2D")
def conv2d(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    activation, bias = plain(layer.get("activation", "linear")), layer.optional("bias", "use_bias")
    fused = activation if activation in FUSED else "linear"
    y = ops("FusedConv2D", x, _kernel(layer), bias, **_window(layer, 2), activation=fused)
    return y if activation in FUSED else activate(ops, y, activation)


@_spatial("Conv3D")
def conv3d(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return finish(ops, layer, ops("Conv3D", x, _kernel(layer), **_window(layer, 3)))


@_spatial("DepthwiseConv2D SeparableConv2D")
def depthwise(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    y = ops("DepthwiseConv2dNative", x, layer.weight("depthwise_kernel"), **_window(layer, 2))
    if layer.kind == "SeparableConv2D":
        y = ops("Conv2D", y, layer.weight("pointwise_kernel"), strides=1, pad="valid")
    return finish(ops, layer, y)


@_spatial("Conv2DTranspose Conv3DTranspose")
def transposed(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    weights, window = _kernel(layer, -2), _window(layer, len(x.shape) - 2, dilated=False)
    sizes = [
        size * stride + (max(taps - stride, 0) if window["pad"] == "valid" else 0)
        for size, stride, taps in zip(x.shape[1:], window["strides"], weights.shape, strict=False)
    ]
    op = "Conv2DBackpropInput" if len(sizes) == 2 else "Conv3DBackpropInputV2"
    shape = [x.shape[0], *sizes, weights.shape[-2]]
    return finish(ops, layer, ops(op, x, weights, inputShape=shape, **window))


@_spatial(" ".join(f"{how}Pooling{rank}D" for how in ("Max", "Average") for rank in (1, 2, 3)))
def pool(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    rank = len(x.shape) - 2
    sizes, flat = layer.sizes("pool_size", rank, 2), [1] if rank == 1 else []
    y = ops(
        ("MaxPool" if layer.kind.startswith("Max") else "AvgPool") + ("3D" if rank == 3 else ""),
        ops.view(x, *x.shape[:-1], *flat, x.shape[-1]),
        filterSize=sizes + flat,
        strides=layer.sizes("strides", rank, sizes) + flat,
        pad=layer.get("padding", "valid"),
    )
    return ops.view(y, *y.shape[: rank + 1], y.shape[-1])


@_spatial(" ".join(f"Global{how}Pooling{rank}D" for how in ("Max", "Average") for rank in (1, 2)))
def global_pool(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    axes = list(range(1, len(x.shape) - 1))
    return (
        ops("Max", x, reductionIndices=axes) if "Max" in layer.kind else ops("Mean", x, axis=axes)
    )


def _margins(layer: Layer, key: str) -> list[list[int]]:
    return [side if isinstance(side, list) else [side, side] for side in layer.sizes(key, 2)]


@_spatial("ZeroPadding2D")
def pad(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("PadV2", x, paddings=[[0, 0], *_margins(layer, "padding"), [0, 0]])


@_spatial("Cropping2D")
def crop(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    margins = [[0, 0], *_margins(layer, "cropping"), [0, 0]]
    sizes = [size - sum(margin) for size, margin in zip(x.shape, margins, strict=True)]
    return ops("Slice", x, begin=[margin[0] for margin in margins], size=sizes)


@_spatial("UpSampling2D")
def upsample(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    size = [n * factor for n, factor in zip(x.shape[1:3], layer.sizes("size", 2, 2), strict=True)]
    nearest = layer.get("interpolation", "nearest") == "nearest"
    return ops("ResizeNearestNeighbor" if nearest else "ResizeBilinear", x, size=size)
