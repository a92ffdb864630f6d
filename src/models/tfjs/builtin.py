"""Small TensorFlow.js models with seeded weights, so that the suites need no download."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..model import Model
from .builder import GraphBuilder

_FLOAT = np.dtype("float32")


class _Network(GraphBuilder):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._rng = np.random.default_rng(abs(seed))

    def weights(self, *shape: int, fan_in: int) -> Any:
        """He's initialisation, which keeps the signal's size through a deep network."""
        return self._rng.normal(0, math.sqrt(2 / fan_in), shape)

    def convolve(
        self, x: str, name: str, shape: tuple[int, ...], stride: int = 1, activation: str = "Relu6"
    ) -> str:
        """Add a convolution. A filter with one output per channel makes it depthwise."""
        depthwise = shape[3] == 1
        return self.add(
            "FusedDepthwiseConv2dNative" if depthwise else "_FusedConv2D",
            x,
            self.weights(*shape, fan_in=math.prod(shape[: 2 if depthwise else 3])),
            self.weights(shape[2 if depthwise else 3], fan_in=200),
            name=name,
            strides=[1, stride, stride, 1],
            dilations=[1, 1, 1, 1],
            padding="SAME",
            data_format="NHWC",
            fused_ops=["BiasAdd", activation] if activation else ["BiasAdd"],
            num_args=1,
        )

    def dense(self, x: str, name: str, inputs: int, outputs: int, activation: str = "") -> str:
        operands = self.weights(inputs, outputs, fan_in=inputs), self.weights(outputs, fan_in=200)
        fused = ["BiasAdd", activation] if activation else ["BiasAdd"]
        return self.add("_FusedMatMul", x, *operands, name=name, fused_ops=fused, num_args=1)


def _mobilenet(net: _Network) -> None:
    """MobileNetV1 at a quarter of its width, on 64×64 images."""
    channels = 8
    x = net.convolve(net.input("image", [1, 64, 64, 3]), "stem", (3, 3, 3, channels), 2)
    blocks = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5]
    for index, (width, stride) in enumerate([*blocks, (256, 2), (256, 1)], 1):
        x = net.convolve(x, f"block{index}/depthwise", (3, 3, channels, 1), stride)
        x = net.convolve(x, f"block{index}/pointwise", (1, 1, channels, width))
        channels = width
    features = net.add("Mean", x, [1, 2], name="pool")
    logits = net.dense(features, "classifier", channels, 10)
    net.add("Softmax", logits, name="probabilities")
    net.add("Identity", logits, name="logits")


def _detector(net: _Network) -> None:
    """A single-shot detector of three classes, which decodes one box for each of 16 cells."""
    x = net.convolve(net.input("image", [1, 16, 16, 3]), "stem", (3, 3, 3, 8), 2, "Relu")
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    x = net.add("MaxPool", x, name="pool", **window)
    offsets = net.add("Reshape", net.convolve(x, "box_head", (1, 1, 8, 4), 1, ""), [16, 4])
    logits = net.add("Reshape", net.convolve(x, "class_head", (1, 1, 8, 3), 1, ""), [16, 3])
    centres = (np.indices((4, 4)).reshape(2, 16).T + 0.5) / 4
    anchors = np.hstack([centres - 0.125, centres + 0.125])
    boxes = net.add("AddV2", net.add("Mul", offsets, 0.1), anchors, name="decode")
    net.add("Maximum", boxes, net.add("ZerosLike", boxes, name="origin"), name="boxes")
    best = net.add("ArgMax", logits, 1, name="best_class")
    mask = net.add("OneHot", best, 3, 1, 0, name="class_mask", T=np.dtype("int32"))
    kept = net.add("Mul", net.add("Sigmoid", logits), net.add("Cast", mask, DstT=_FLOAT))
    net.add("Sum", kept, [1], name="scores")
    net.add("Identity", best, name="classes")


def _attention(net: _Network) -> None:
    """A transformer's encoder block: 8 tokens of 16 features, in two heads."""
    tokens = net.input("tokens", [8, 16])
    query, key, value = (
        net.add(
            "Transpose", net.add("Reshape", net.dense(tokens, name, 16, 16), [8, 2, 8]), [1, 0, 2]
        )
        for name in ("query", "key", "value")
    )
    scores = net.add("Mul", net.add("BatchMatMulV2", query, key, adj_y=True), 8**-0.5)
    mixed = net.add("BatchMatMulV2", net.add("Softmax", scores, name="attention"), value)
    joined = net.add("Reshape", net.add("Transpose", mixed, [1, 0, 2]), [8, 16])
    x = net.add("AddV2", tokens, net.dense(joined, "project", 16, 16), name="residual")
    centred = net.add("Sub", x, net.add("Mean", x, [1], keep_dims=True))
    variance = net.add("Mean", net.add("Square", centred), [1], keep_dims=True)
    x = net.add("Mul", centred, net.add("Rsqrt", net.add("AddV2", variance, 1e-5)), name="norm")
    hidden = net.dense(x, "expand", 16, 32, "Relu")
    net.add("AddV2", x, net.dense(hidden, "contract", 32, 16), name="encoded")


BUILT_IN: dict[str, Callable[[_Network], None]] = {
    "mobilenet": _mobilenet,
    "detector": _detector,
    "attention": _attention,
}


def build(name: str, seed: int = 0) -> GraphBuilder:
    BUILT_IN[name](network := _Network(seed))
    return network


def built_in(label: str, seed: int) -> Model:
    return build(label.partition(":")[2], seed).model(label)
