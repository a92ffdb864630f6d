"""What LiteRT's idioms are written with."""

from typing import Any, ClassVar

import numpy as np

from ...graphs.builder import Builder, Value
from ..declaring import ACTIVATION, LIMITS
from ..layouts import LEVELS, RESULT, layouts

_QUANTIZED_PORTS = ("", "x_", "y_", "a_", "b_", "filter_", "alpha_")


class TfliteBuilder(Builder):
    operators: ClassVar = {"+": "ADD", "-": "SUB", "*": "MUL", "/": "DIV", "@": "BATCH_MATMUL"}
    similar_ops = (
        ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
        ("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH", "ABS", "ELU", "GELU"),
        ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"),
        ("MAX_POOL_2D", "AVERAGE_POOL_2D"),
        ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    )
    # A tensor has one quantisation, which each node around it states.
    fixed_attributes = (
        *("dtype", "sparse_dimensions", "block_map", "block_sizes"),
        *(port + name for port in _QUANTIZED_PORTS for name in ("scale", "zero_point")),
    )

    def with_leading_axis(self, x: Value) -> Value:
        return self("RESHAPE", x, shape=[1, *x.shape], **self.range_of(x))

    def consumed(self, x: Value) -> Value:
        if x.dtype in LEVELS:
            return self("DEQUANTIZE", x, **self.range_of(x, "x_"))
        return self("LOGICAL_NOT" if x.dtype == "bool" else self.pick("NEG", "ABS"), x)

    def range_of(self, x: Value, prefix: str = "") -> dict[str, Any]:
        """Return the attributes with a tensor's quantisation, as the node that made it says."""
        for node in (node for node in self.nodes if x.name in node.outputs):
            if x.dtype in LEVELS and (
                own := layouts()[node.op].quantization_of(RESULT, node.attrs)
            ):
                return {f"{prefix}scale": own.scales[0], f"{prefix}zero_point": own.zero_point}
        return {}

    def activation(self) -> dict[str, str]:
        return {ACTIVATION: self.pick("NONE", *LIMITS)}

    def activated(self, x: Value) -> Value:
        return self.either(
            lambda: self(self.pick("RELU", "RELU6", "HARD_SWISH", "LOGISTIC", "TANH"), x),
            lambda: self("PRELU", x, self.weight([1] * self.pick(0, x.rank - 2) + [x.shape[-1]])),
            lambda: self("LEAKY_RELU", x, alpha=0.25),
            lambda: x * self("LOGISTIC", x),
        )

    def image(self) -> Value:
        """Return a picture, whose channels at times fill the GPU's slices of four."""
        sides = self.pick(3, 4, 5, 6), self.pick(3, 4, 6)
        return self.input([self.pick(1, 1, 2), *sides, self.pick(1, 3, 4, 5, 8)])

    def stored(self, shape: list[int]) -> Value:
        """Return a weight, at times in float16 or sparse, as the converter's options hold it."""
        values, dtype = self.random(shape, spread=0.7), self.pick(*["float32"] * 3, "float16")
        if shape[1:] and self.one_in(8):
            sparse = self.constant(np.where(self.rng.random(shape) < 0.7, 0, values), dtype)
            layout = {"sparse_dimensions": [len(shape) - 1], "block_map": [], "block_sizes": []}
            weight = self("DENSIFY", sparse, **layout)
        else:
            weight = self.constant(values, dtype)
        unpacked = self("DEQUANTIZE", weight) if dtype == "float16" else weight
        self.glue |= {weight.name, unpacked.name}  # the converter makes no output of a weight
        return unpacked

    def window(self, op: str = "CONV_2D") -> dict[str, Any]:
        stride = self.pick(1, 1, 2)
        attrs = {"stride_h": stride, "stride_w": stride, "padding": self.pick("SAME", "VALID")}
        if op.endswith("POOL_2D"):
            attrs |= dict.fromkeys(("filter_height", "filter_width"), self.pick(2, 2, 3))
        return attrs

    def filter_for(self, op: str, x: Value, side: int, channels: int = 0) -> list[int]:
        if op == "DEPTHWISE_CONV_2D":
            return [1, side, side, x.shape[3] * self.pick(1, 1, 2)]
        return [channels or self.pick(1, 3, 4, 8), side, side, x.shape[3]]

    def convolved(
        self, x: Value, op: str = "", side: int = 0, channels: int = 0, **attrs: Any
    ) -> Value:
        op = op or self.pick("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D")
        shape = self.filter_for(op, x, side or self.pick(1, 2, 3), channels)
        bias = self.stored([shape[0 if op == "CONV_2D" else 3]])
        return self(op, x, self.stored(shape), bias, **self.window() | self.activation() | attrs)

    def new_range(self, spread: float) -> dict[str, Any]:
        """Return a result's quantisation, in which values of this size have room."""
        scale = float(np.float32(spread / self.pick(30, 50)))
        return {"y_scale": scale, "y_zero_point": self.pick(0, -7, 20)}
