"""Normalisations, as exporters spell them out."""

from collections.abc import Callable

from ....core import Shape
from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import FLOATS
from .phrases import cast, last_axis
from .products import dense


def _epsilon(g: Builder) -> float:
    return g.pick(1e-5, 1e-3, 0.25)


def _axes(g: Builder, x: Value) -> list[int]:
    return g.pick(*[[last_axis(g, x)]] * 6, [g.some_axis(x)], list(range(-min(x.rank, 2), 0)))


def _squared(g: Builder, x: Value) -> Value:
    return x * x if g.one_in(8) else g("Pow", x, 2)


def _scaled(g: Builder, x: Value, shape: Shape) -> Value:
    return g("Mul", *g.draw.permutation([x, g.weight(shape)]))  # libraries differ in the order


def _widened(g: Builder, x: Value) -> tuple[Value, Callable[[Value], Value]]:
    """Return `x`, at times cast to float32, and a function that casts a result back."""
    if x.dtype != "float32" and g.flag():
        return cast(g, x, "float32"), lambda y: cast(g, y, g.dtype)
    return x, lambda y: y


def layer_norm(g: Builder, x: Value) -> Value:
    scale, bias = g.weight(x.shape[-1:]), g.weight(x.shape[-1:])
    return g("LayerNormalization", x, scale, bias, epsilon=_epsilon(g))


def spelled_out(g: Builder, x: Value, axes: list[int]) -> Value:
    x, back = _widened(g, x)
    mean = g("ReduceMean", x, axes)
    centred = x - mean
    variance = g("ReduceMean", _squared(g, x - mean if g.one_in(4) else centred), axes)
    y = back(centred / g("Sqrt", variance + _epsilon(g)))
    each = x.shape[-len(axes) :]
    return y if g.one_in(12) else _scaled(g, y, each) + g.weight(each)


@idiom("onnx.layer-norm", FLOATS, share=0.75)
def spelled_layer_norm(g: Builder) -> Value:
    x = g.data()
    return spelled_out(g, x, _axes(g, x))


@idiom("onnx.rms-norm", FLOATS)
def rms_norm(g: Builder) -> Value:
    x = g.data()
    x, back = _widened(g, x + g.input(x.shape) if g.one_in(4) else x)
    axes = _axes(g, x)
    root = g("Sqrt", g("ReduceMean", _squared(g, x), axes) + _epsilon(g))
    inverse = g.pick(None, None, None, lambda: g("Div", 1, root), lambda: g("Reciprocal", root))
    return _scaled(g, back(x * inverse() if inverse else x / root), x.shape[-len(axes) :])


@idiom("onnx.skip-layer-norm", FLOATS)
def skip_layer_norm(g: Builder) -> Value | list[Value]:
    x = g.data(2, 4) if g.one_in(5) else g.data(3, 3)
    y = dense(g, x, x.shape[-1]) if g.flag() else x
    total = y + g.input(x.shape)
    if g.one_in(4):
        scale, bias = g.weight(x.shape[-1:]), g.weight(x.shape[-1:])
        return g("com.microsoft.SkipLayerNormalization", y, g.input(x.shape), scale, bias)
    if g.one_in(6):
        scale = g.weight(x.shape[-1:])
        return g.several(3, "LayerNormalization", total, scale, scale, outputs=3)
    return layer_norm(g, total)


@idiom("onnx.other-norms", FLOATS, share=0.3)
def other_norms(g: Builder) -> Value:
    """Group, instance and L2 normalisation, and softmax."""
    x = g.data(2, 4)
    axis = g.some_axis(x)

    def grouped() -> Value:
        groups = g.pick(1, x.shape[1])
        rows = g("Reshape", x, [0, groups, -1])
        scale, bias = g.constant([1] * groups), g.constant([0] * groups)
        y = g("InstanceNormalization", rows, scale, bias, epsilon=_epsilon(g))
        each = x.shape[1:2] + (1,) * (x.rank - 2)
        return g("Reshape", y, x.shape if g.flag() else g("Shape", x)) * g.weight(each) + g.weight(
            each
        )

    def to_unit_length() -> Value:
        squares = g("ReduceSum", _squared(g, x), [axis])
        return x / g("Sqrt", g(g.pick("Add", "Max"), squares, _epsilon(g)))

    def softmax() -> Value:
        powers = g("Exp", x - g("ReduceMax", x, [axis]) if g.flag() else x)
        y = powers / g("ReduceSum", powers, [axis])
        return g("Log", y) if g.one_in(4) else y

    def by_its_norm() -> Value:
        return x / g("Clip", g("ReduceL2", x, [axis]), _epsilon(g))

    return g.either(grouped, to_unit_length, softmax, by_its_norm)
