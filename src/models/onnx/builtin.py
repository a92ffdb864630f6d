"""The built-in ONNX model: an image classifier with seeded weights."""

import math
from typing import Any

import numpy as np

from ..model import Model
from .builder import OnnxBuilder
from .parsing import parse

_WIDTH, _HEADS = 16, 2


class _Network(OnnxBuilder):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._rng = np.random.default_rng(abs(seed))

    def weights(self, *shape: int, fan_in: int) -> Any:
        return self._rng.normal(0, math.sqrt(2 / fan_in), shape)

    def affine(self) -> tuple[Any, Any]:
        return 1 + self.weights(_WIDTH, fan_in=200), self.weights(_WIDTH, fan_in=200)

    def convolve(self, x: str, name: str, depth: int, side: int, stride: int = 1) -> str:
        """Add a convolution and its batch normalisation. A depth of 1 makes it depthwise."""
        filters = self.weights(_WIDTH, depth, side, side, fan_in=depth * side**2)
        window = {"strides": [stride] * 2, "pads": [side // 2] * 4}
        x = self.add("Conv", x, filters, name=name, group=_WIDTH if depth == 1 else 1, **window)
        variance, mean = self.affine()
        return self.add(
            "BatchNormalization", x, *self.affine(), mean, variance, name=f"{name}/norm"
        )

    def dense(self, x: str, name: str, inputs: int = _WIDTH, outputs: int = _WIDTH) -> str:
        product = self.add("MatMul", x, self.weights(inputs, outputs, fan_in=inputs), name=name)
        return self.add("Add", product, self.weights(outputs, fan_in=200), name=f"{name}/bias")

    def encoder(self, tokens: str) -> str:
        x = self.add("LayerNormalization", tokens, *self.affine(), name="norm")
        query, key, value = (
            self.add(
                "Transpose", self.add("Reshape", self.dense(x, name), [0, 0, _HEADS, -1]), perm=perm
            )
            for name, perm in (
                ("query", [0, 2, 1, 3]),
                ("key", [0, 2, 3, 1]),
                ("value", [0, 2, 1, 3]),
            )
        )
        scores = self.add("Div", self.add("MatMul", query, key), math.sqrt(_WIDTH / _HEADS))
        mixed = self.add("MatMul", self.add("Softmax", scores, name="attention"), value)
        joined = self.add(
            "Reshape", self.add("Transpose", mixed, perm=[0, 2, 1, 3]), self.add("Shape", x)
        )
        x = self.add("Add", tokens, self.dense(joined, "project"), name="residual")
        hidden = self.dense(x, "expand", outputs=2 * _WIDTH)
        curve = self.add("Add", self.add("Erf", self.add("Div", hidden, math.sqrt(2))), 1.0)
        gelu = self.add("Mul", self.add("Mul", hidden, curve), 0.5, name="gelu")
        return self.add("Add", x, self.dense(gelu, "contract", inputs=2 * _WIDTH), name="encoded")


def classifier(seed: int = 0) -> OnnxBuilder:
    """ResNet's stem, a MobileNet block and a vision transformer's encoder, on 32×32 images.

    Runtimes fuse each of these patterns, so the run end to end tests their optimisers.
    """
    net = _Network(seed)
    x = net.add("Relu", net.convolve(net.input("image", ["batch", 3, 32, 32]), "stem", 3, 3, 2))
    x = net.add("MaxPool", x, name="pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    block = net.add("Clip", net.convolve(x, "depthwise", 1, 3), 0.0, 6.0)
    x = net.add("Add", x, net.convolve(block, "pointwise", _WIDTH, 1), name="skip")
    x = net.add("AveragePool", x, name="patches", kernel_shape=[2, 2], strides=[2, 2])
    tokens = net.add("Transpose", net.add("Reshape", x, [0, _WIDTH, -1]), perm=[0, 2, 1])
    features = net.add("ReduceMean", net.encoder(tokens), axes=[1], keepdims=0)
    head = net.weights(10, _WIDTH, fan_in=8 * _WIDTH), net.weights(10, fan_in=200)
    logits = net.add("Gemm", features, *head, name="logits", transB=1)
    net.output(logits, ["batch", 10])
    net.output(net.add("Softmax", logits, name="probabilities"), ["batch", 10])
    return net


def built_in(label: str, seed: int) -> Model:
    return parse(label, classifier(seed).proto().SerializeToString())
