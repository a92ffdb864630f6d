"""Activations, as exporters spell them out."""

import math
from collections.abc import Callable

from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import FLOATS
from .dtypes import NUMBERS
from .phrases import clipped


def _biased(g: Builder) -> Value:
    x = g.data()
    return x + g.weight(x.shape[-1:]) if g.one_in(3) else x


def _halved(g: Builder, x: Value, gate: Value) -> Value:
    return g.either(lambda: x * 0.5 * gate, lambda: x * gate * 0.5, lambda: x * (gate * 0.5))


@idiom("onnx.gelu", FLOATS)
def gelu(g: Builder) -> Value:
    if g.one_in(5):
        x = g.data()
        return g("Gelu", x + g.weight(x.shape[-1:]), approximate=g.pick("none", "tanh"))
    x = _biased(g)
    scaled = x * math.sqrt(0.5) if g.one_in(5) else x / math.sqrt(2)
    return _halved(g, x, g("Erf", scaled) + 1)


@idiom("onnx.gelu-tanh", FLOATS, share=0.3)
def gelu_tanh(g: Builder) -> Value:
    x, factor = _biased(g), math.sqrt(2 / math.pi)
    if g.flag():
        inner = (x + g("Pow", x, 3) * 0.044715) * factor
    else:
        inner = x * factor * (x * 0.044715 * x + 1)
    return _halved(g, x, g("Tanh", inner) + 1)


@idiom("onnx.gates", FLOATS, share=0.3)
def gates(g: Builder) -> Value:
    """Swish, hard swish, mish, and leaky rectifiers."""
    x, slope = g.data(), g.pick(0.1, 0.25, 2.0)
    return g.either(
        lambda: x * g("Sigmoid", x),
        lambda: x * g("Sigmoid", x * g.pick(1.702, 2.0)),
        lambda: x / (g("Exp", g("Neg", x)) + 1),
        lambda: x * g("HardSigmoid", x, alpha=1 / 6, beta=0.5),
        lambda: x * g("Clip", x + 3, 0, 6) / 6,
        lambda: g("Min", g("Relu", x + 3), 6) * (1 / 6),
        lambda: (
            x * g("Tanh", g.either(lambda: g("Softplus", x), lambda: g("Log", g("Exp", x) + 1)))
        ),
        lambda: g.commuting("Max", x, x * slope),
        lambda: g("Where", g("Greater", x, 0), x, x * slope),
        lambda: g("Relu", x) - g("Relu", g("Neg", x)) * slope,
        lambda: x / (g("Abs", x) + 1),
    )


@idiom("onnx.clamps", NUMBERS, share=0.75)
def clamps(g: Builder) -> Value:
    y = g.data(0)
    forms: list[Callable[[Value], Value]] = [
        lambda x: clipped(g, g("Relu", x)),
        lambda x: clipped(g, g("Relu", x)),
        lambda x: g("Relu", clipped(g, x)),
        lambda x: clipped(g, clipped(g, x)),
        lambda x: g("Min", g("Max", x, g.pick(0, -1, 2)), g.pick(6, 1)),
        lambda x: g("Max", g("Min", x, g.pick(6, 1)), g.pick(0, -1, 2)),
    ]
    for _ in range(g.pick(1, 1, 1, 2)):
        y = g.pick(*forms)(y)
    return y
