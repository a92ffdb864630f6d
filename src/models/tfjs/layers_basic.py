"""Dense, activation, merging, reshaping and normalising layers."""

from functools import reduce

from ...reference.machine import Tensor
from ...reference.op import require
from .layer import FUSED, Layer, activate, finish, kind, plain, project
from .ops import Ops


@kind("InputLayer Dropout SpatialDropout1D GaussianNoise GaussianDropout AlphaDropout")
def unchanged(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return x


@kind("Dense")
def dense(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    weights = layer.weight("kernel")
    require(weights.shape[1:] == (layer.get("units"),), "its weights disagree with its units")
    if (activation := plain(layer.get("activation", "linear"))) in FUSED:
        return project(ops, x, weights, layer.optional("bias", "use_bias"), activation=activation)
    return finish(ops, layer, project(ops, x, weights))


@kind("Embedding")
def embedding(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    rows = ops("GatherV2", layer.weight("embeddings"), ops.view(ops.cast(x, "int32"), -1))
    return ops.view(rows, *x.shape, rows.shape[-1])


@kind("Masking")
def masking(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    differs = ops.binary("NotEqual", x, layer.get("mask_value", 0))
    return ops.binary("Multiply", x, ops("Any", differs, axis=-1, keepDims=True))


@kind("Activation")
def activation(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return activate(ops, x, layer.get("activation"))


@kind("ReLU")
def relu(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    x, limit = ops("Relu", x), layer.get("max_value")
    return x if limit is None else ops("ClipByValue", x, clipValueMin=0, clipValueMax=limit)


@kind("LeakyReLU")
def leaky_relu(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("LeakyRelu", x, alpha=layer.get("alpha", 0.3))


@kind("PReLU")
def prelu(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("Prelu", x, layer.weight("alpha"))


@kind("ELU")
def elu(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("Elu", x)


@kind("ThresholdedReLU")
def thresholded_relu(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops.binary("Multiply", x, ops.binary("Greater", x, layer.get("theta", 1)))


@kind("Softmax")
def softmax(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    last = layer.get("axis", -1) in (-1, len(x.shape) - 1)
    require(last, "TensorFlow.js takes a softmax only along the last axis")
    return ops.softmax(x)


@kind("Rescaling")
def rescaling(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops.binary("Add", ops.binary("Multiply", x, layer.get("scale")), layer.get("offset", 0))


@kind("Flatten")
def flatten(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    if layer.channels_first and len(x.shape) > 2:
        x = ops("Transpose", x, perm=[0, *range(2, len(x.shape)), 1])
    return ops("Reshape", x, shape=[x.shape[0], -1])


@kind("Reshape")
def reshape(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    sizes = [-1 if size is None else size for size in layer.get("target_shape")]
    return ops("Reshape", x, shape=[x.shape[0], *sizes])


@kind("Permute")
def permute(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("Transpose", x, perm=[0, *layer.get("dims")])


@kind("RepeatVector")
def repeat(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return ops("Tile", ops.view(x, x.shape[0], 1, -1), reps=[1, layer.get("n"), 1])


@kind("Add Multiply Maximum Minimum Average")
def merge(ops: Ops, layer: Layer, *inputs: Tensor) -> Tensor:
    rank = max(len(x.shape) for x in inputs)
    aligned = (ops.view(x, x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:]) for x in inputs)
    op = "Add" if layer.kind == "Average" else layer.kind
    merged = reduce(lambda a, b: ops.binary(op, a, b), aligned)
    return ops.binary("Multiply", 1 / len(inputs), merged) if layer.kind == "Average" else merged


@kind("Concatenate")
def concatenate(ops: Ops, layer: Layer, *inputs: Tensor) -> Tensor:
    return ops.concat(inputs, layer.get("axis", -1) % len(inputs[0].shape))


@kind("Dot")
def dot(ops: Ops, layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    operands = []
    for x, axis in zip((a, b), layer.sizes("axes", 2), strict=True):
        if layer.get("normalize"):
            squares = ops("Sum", ops("Square", x), axis=axis, keepDims=True)
            x = ops("RealDiv", x, ops("Sqrt", ops.binary("Maximum", squares, 1e-7)))
        x = ops.view(x, *x.shape, 1) if len(x.shape) == 2 else x
        operands.append(x)
    first, second = (
        axis % len(x.shape) for x, axis in zip((a, b), layer.sizes("axes", 2), strict=True)
    )
    product = ops("BatchMatMul", *operands, transposeA=first == 1, transposeB=second == 2)
    kept = [size for size, x in zip(product.shape[1:], (a, b), strict=True) if len(x.shape) > 2]
    return ops.view(product, product.shape[0], *(kept or [1]))


def _along(ops: Ops, x: Tensor, axes: list[int], weights: Tensor | None) -> Tensor | None:
    """Weights that lie along these axes of `x`, shaped to broadcast."""
    if weights is None or axes == [len(x.shape) - 1]:
        return weights
    return ops.view(weights, *(size if axis in axes else 1 for axis, size in enumerate(x.shape)))


def _normalised(ops: Ops, layer: Layer, x: Tensor, *moments: Tensor | None) -> Tensor:
    affine = layer.optional("beta", "center"), layer.optional("gamma", "scale")
    statistics = (*moments, *(_along(ops, x, _axes(layer, x), each) for each in affine))
    if any(each is not None and len(each.shape) > 1 for each in statistics):
        # Kernels take a statistic for each channel or for each element.
        statistics = tuple(s if s is None else ops.broadcast(s, x.shape) for s in statistics)
    return ops.batch_norm(x, *statistics, epsilon=layer.get("epsilon", 1e-3))


def _axes(layer: Layer, x: Tensor) -> list[int]:
    axes = layer.get("axis", -1)
    return [axis % len(x.shape) for axis in (axes if isinstance(axes, list) else [axes])]


@kind("BatchNormalization")
def batch_normalization(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    moments = (layer.weight("moving_mean"), layer.weight("moving_variance"))
    return _normalised(ops, layer, x, *(_along(ops, x, _axes(layer, x), each) for each in moments))


@kind("LayerNormalization")
def layer_normalization(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    mean = ops("Mean", x, axis=_axes(layer, x), keepDims=True)
    variance = ops("Mean", ops("Square", ops("Sub", x, mean)), axis=_axes(layer, x), keepDims=True)
    return _normalised(ops, layer, x, mean, variance)
