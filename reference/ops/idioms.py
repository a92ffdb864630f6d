"""Chains of core ops. One op's output stays on the device, in whatever layout it was left."""

from collections.abc import Callable
from typing import ClassVar

from ...core import DTYPES
from ..graphs.builder import Builder, Value
from ..graphs.idiom import idiom
from ..op import FLOAT, NUMERIC

Step = Callable[[Builder, Value], Value]


class CoreBuilder(Builder):
    operators: ClassVar = {
        "+": "Add",
        "-": "Sub",
        "*": "Multiply",
        "@": "BatchMatMul",
        "negative": "Neg",
    }
    similar_ops = (
        ("Add", "Sub", "Multiply", "RealDiv"),
        ("Max", "Min", "Sum", "Mean", "Maximum", "Minimum"),
        ("Relu", "Sigmoid", "Tanh", "Erf", "Sqrt", "Exp", "Abs", "Neg", "Reciprocal", "Softplus"),
        ("MaxPool", "AvgPool"),
        ("Softmax",),
        ("Less", "Greater", "Equal"),
    )

    def with_leading_axis(self, x: Value) -> Value:
        return self("ExpandDims", x)

    def consumed(self, x: Value) -> Value:
        signed = DTYPES[x.dtype].lowest < 0
        return self("LogicalNot" if x.dtype == "bool" else "Neg" if signed else "Abs", x)


def _elementwise(g: Builder, x: Value) -> Value:
    if g.flag():
        other = x if g.one_in(4) else g.tensor(g.draw.broadcastable(x.shape))
        return g.commuting(g.pick("Add", "Sub", "Multiply", "Maximum"), x, other)
    if g.one_in(4):
        return g("Select", g("Greater", x, 0), x, g.tensor(x.shape))
    return g(g.pick("Relu", "Neg", "Abs", *(("Sigmoid", "Tanh") if x.is_float else ())), x)


def _view(g: Builder, x: Value) -> Value:
    """Return the result of an op that a backend may do without copying."""
    begin = [g.draw.integer(0, size // 2) for size in x.shape]
    return g.either(
        lambda: g("Reshape", x, shape=g.pick(g.draw.permutation(x.shape), [x.array.size])),
        lambda: g("Transpose", x, perm=g.draw.permutation(range(x.rank))),
        lambda: g("Slice", x, begin=begin, size=[-1] * x.rank),
        lambda: g("Slice", x, begin=begin[:1] + [0] * (x.rank - 1), size=[-1] * x.rank),
        lambda: g("Reverse", x, dims=[g.some_axis(x) % max(x.rank, 1)]),
        lambda: g("ExpandDims", x, dim=g.draw.integer(0, x.rank)),
        lambda: g("Identity", x),
        lambda: g("Cast", x, dtype=x.dtype),
    )


def _copy(g: Builder, x: Value) -> Value:
    axis = g.some_axis(x) % max(x.rank, 1)
    return g.either(
        lambda: g("Concat", x, g.pick(x, None) or g.tensor(x.shape), axis=axis),
        lambda: g("PadV2", x, paddings=[[g.pick(0, 1), g.pick(0, 1)] for _ in x.shape]),
        lambda: g("Tile", x, reps=[1 + (a == axis) for a in range(x.rank)]),
        lambda: g("GatherV2", x, g.constant([0, 0], "int32"), axis=axis),
    )


def _reduction(g: Builder, x: Value) -> Value:
    axis, keeps = g.some_axis(x), g.flag()
    if g.one_in(3):
        return g("Max", x, reductionIndices=axis, keepDims=keeps)
    return g("Mean" if x.is_float and g.flag() else "Sum", x, axis=axis, keepDims=keeps)


def _chain(g: Builder, x: Value, *steps: Step) -> Value:
    for _ in range(g.pick(2, 3, 4)):
        x = g.pick(*steps)(g, x)
    return x


@idiom("elementwise-chain", NUMERIC)
def elementwise_chain(g: Builder) -> Value:
    return _chain(g, g.data(), _elementwise)


@idiom("view-chain", NUMERIC)
def view_chain(g: Builder) -> Value:
    return _chain(g, _view(g, _elementwise(g, g.data())), _view, _copy, _elementwise, _reduction)


@idiom("split-and-join", NUMERIC)
def split_and_join(g: Builder) -> Value:
    x = _elementwise(g, g.data())
    axis = g.some_axis(x) % x.rank
    sizes = [x.shape[axis] // 2, (x.shape[axis] + 1) // 2]
    first, second = g.several(2, "SplitV", x, numOrSizeSplits=sizes, axis=axis)
    return g("Concat", _elementwise(g, second), first, axis=axis)


@idiom("dense-block", FLOAT)
def dense_block(g: Builder) -> Value:
    x = _elementwise(g, g.data(2, 3))
    x = g("Transpose", x, perm=g.draw.permutation(range(x.rank))) if g.flag() else x
    y = x @ g.tensor([*x.shape[:-2], x.shape[-1], g.size()])
    y = y + g.weight(y.shape[-1:])
    return (
        g("Softmax", y, dim=y.rank - 1)
        if g.flag()
        else _chain(g, y, _view, _elementwise, _reduction)
    )


@idiom("conv-block", FLOAT, joins=False)
def conv_block(g: Builder) -> Value:
    x = _elementwise(g, g.input([g.pick(1, 2), g.pick(3, 4, 5), g.pick(3, 4, 6), g.size()]))
    for _ in range(g.pick(1, 2)):
        side, op = g.pick(1, 2, 3), g.pick("Conv2D", "Conv2D", "DepthwiseConv2dNative")
        filters = g.weight([side, side, x.shape[3], g.pick(1, 2, 4)])
        x = _elementwise(g, g(op, x, filters, strides=g.pick(1, 1, 2), pad="same"))
    return (
        g(g.pick("MaxPool", "AvgPool"), x, filterSize=2, strides=2, pad="same") if g.flag() else x
    )
