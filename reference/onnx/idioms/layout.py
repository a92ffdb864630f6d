"""Chains of casts, reshapes, transposes and slices, and arithmetic on shapes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ....core import Array
from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import CODES, EVERY, FLOATS
from .dtypes import NUMBERS, REALS
from .phrases import cast, no_op, through_transpose, transposed

# Ops that an optimiser moves a Transpose through.
_THROUGH = {
    "reduction": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL2 ReduceProd ReduceLogSumExp "
    "ArgMax ArgMin Softmax LogSoftmax Hardmax CumSum TopK",
    "movement": "Pad Tile Slice Split Concat Gather Squeeze Unsqueeze Reshape Flatten Shape Expand",
    "arithmetic": "Add Mul Where PRelu Clip Max Pow Sum QuantizeLinear Resize Resize MaxPool",
}
_END = 2**63 - 1


@idiom("onnx.casts", EVERY, share=0.75)
def casts(g: Builder) -> Value:
    y = g.data(0)
    if not y.is_float and y.dtype != "bool" and g.flag():  # past what a narrower dtype holds
        wide = g.rng.integers(-(2**8), 2**8, y.shape) << g.pick(0, 8, 16, 32)
        y = g.fed((wide + g.pick(0, 1)).astype(y.array.dtype))
    for _ in range(g.pick(1, 1, 2)):
        y = cast(g, y, g.draw.pick_dtype("float32", "float16", "int32", "int64", "bool", *CODES))
        y = g.consumed(y) if g.one_in(6) else y
    return cast(g, y, g.draw.pick_dtype(g.dtype, "bool", "float32", g.draw.pick_dtype(*CODES)))


def _reshaped(g: Builder, x: Value) -> Value:
    sizes = g.draw.permutation(x.shape)
    cut = g.draw.integer(0, len(sizes))
    sizes = g.pick(sizes, [math.prod(sizes[:cut]), *sizes[cut:]], [*sizes[:cut], 1, *sizes[cut:]])
    if 0 in sizes:  # any shape with a zero in it will do
        sizes = g.draw.permutation(
            [0, *(g.pick(0, 0, 1, 2, 3) for _ in sizes[g.pick(1, 1, 1, 2) :])]
        )
        if sizes.count(0) > 1 or g.flag():
            return g("Reshape", x, sizes, allowzero=1)
        return g("Reshape", x, [size or -1 for size in sizes])
    if sizes and g.flag():
        sizes[g.draw.integer(0, len(sizes) - 1)] = -1
    copied = [0 if x.shape[a : a + 1] == (n,) and g.one_in(3) else n for a, n in enumerate(sizes)]
    return g("Reshape", x, copied, allowzero=int(copied == sizes and g.one_in(3)))


def _regrouped(g: Builder, x: Value) -> Value:
    units = [axis - g.pick(0, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    return g.either(
        *[lambda: _reshaped(g, x)] * 5,
        lambda: g("Unsqueeze", x, g.pick([0], [-1], [g.draw.integer(0, x.rank)], [-1, 0])),
        lambda: g("Squeeze", x, g.pick(units[:1], units) or None),
        lambda: g("Flatten", x, axis=g.draw.integer(0, x.rank)),
    )


@idiom("onnx.reshapes", REALS, share=0.3)
def reshapes(g: Builder) -> Value:
    y = g.data()
    for _ in range(g.pick(2, 2, 3)):
        y = _regrouped(g, y)
    return y


@idiom("onnx.empty-tensors", FLOATS, joins=False)
def empty_tensors(g: Builder) -> Value:
    """Draw ops on an empty tensor, as after a detector finds nothing or with an empty cache."""
    x = g.data(2)
    y = g.fed(x.array.take([], axis := g.some_axis(x)))
    if g.one_in(4):
        y = g.either(
            lambda: g("Concat", y, x, axis=axis),
            lambda: g("ReduceSum", y, [axis]),
            lambda: transposed(g, y),
            lambda: y @ g.weight([y.shape[-1], 2]) + g.weight([2]),
        )
    return _regrouped(g, _regrouped(g, y))


@idiom("onnx.transposes", NUMBERS)
def transposes(g: Builder) -> Value:
    y = transposed(g, g.data(2, 5))
    forms: list[Callable[[Value], Value]] = [
        lambda x: transposed(g, x),
        lambda x: _regrouped(g, x),
        lambda x: g.consumed(x),
        lambda x: x + g.tensor(g.draw.broadcastable(x.shape), x.dtype),
    ]
    for _ in range(g.pick(0, 1, 1, 2)):
        y = g.pick(*forms)(y)
    return transposed(g, y)


def transposed_op(ops: list[str], g: Builder) -> list[Value]:
    """Draw an op between a Transpose and its inverse, as converters from channels-last write."""
    perms: dict[int, list[int]] = {}

    def turned(x: Array) -> Value:
        perm = perms.setdefault(x.ndim, g.draw.permutation(range(x.ndim)))
        return through_transpose(g, x, perm) if x.ndim > 1 else g.fed(x)

    def back(y: Value) -> Value:
        if y.rank not in perms or g.one_in(4):
            return transposed(g, y) if g.flag() else y
        return g("Transpose", y, perm=np.argsort(perms[y.rank]).tolist())

    return [back(y) for y in g.drawn_call(g.pick(*ops), turned)]


for _kind, _ops in _THROUGH.items():
    idiom(f"onnx.transposed-{_kind}", REALS, joins=False)(partial(transposed_op, _ops.split()))


@idiom("onnx.shape-arithmetic", FLOATS, setup="free-axes")
def shape_arithmetic(g: Builder) -> Value:
    x = g.data(2)
    like = g.pick(x, x, x, None) or g.input(g.draw.permutation(x.shape))

    def size(axis: int) -> Value:
        axis -= g.pick(0, 0, x.rank)
        forms: list[Callable[[], Value]] = [
            *[lambda: g("Unsqueeze", g("Gather", g("Shape", like), np.array(axis)), [0])] * 3,
            lambda: g("Slice", g("Shape", like), [axis], [axis + 1 or _END]),
            lambda: g("Shape", like, start=axis, end=axis + 1 or None),
            lambda: g.constant([x.shape[axis]], "int64"),
        ]
        return g.either(*forms)

    kept = [size(axis) for axis in g.pick([0], [0, 1], [1, 0], [1])]
    rest = g.either(lambda: g.constant([-1], "int64"), lambda: size(x.rank - 1) * size(x.rank - 2))
    sizes = g("Concat", *kept, rest, axis=0)
    return g.either(
        *[lambda: g("Reshape", x, sizes, allowzero=int(g.one_in(4)))] * 4,
        lambda: g("Expand", g.tensor(g.draw.broadcastable(x.shape)), g("Shape", x)) + x,
        lambda: g("ConstantOfShape", g("Shape", cast(g, x, g.pick("int32", "float16")))),
        lambda: x / cast(g, g("Size", x), g.dtype),
        lambda: g("Shape", cast(g, _regrouped(g, x), "int64"), start=g.pick(0, 1, -1)),
    )


@idiom("onnx.unpacking", REALS)
def unpacking(g: Builder) -> list[Value]:
    """Gathers and slices that between them take a tensor apart."""
    x = g.data(1)
    axis, gathers, scalar = g.some_axis(x), g.pick(0, 1, 2), g.flag()
    size, parts = x.shape[axis], []
    for index in g.draw.permutation(range(min(size, 5))):
        index -= size if g.one_in(6) else 0
        if gathers > g.draw.integer(0, 1):
            parts.append(g("Gather", x, np.array(index if scalar else [index]), axis=axis))
        else:
            parts.append(g("Slice", x, [index], [index + 1 or _END], [axis]))
    return parts or [x]


@idiom("onnx.slices", REALS)
def slices(g: Builder) -> Value:
    def part(x: Value, axis: int) -> Value:
        size = x.shape[axis]
        start, stop = g.pick((0, size), (1, size), (0, size // 2 + 1), (size // 2, size))
        step = g.pick(1, 1, 2)
        if g.flag():
            limits = (g.constant(n, "int64") for n in (start, stop, step))
            places = g("Range", *(g.fed(n.array) if g.flag() else n for n in limits))
            return g("Gather", x, places, axis=axis)
        forms = [(start, stop, step), (start, _END, step), (-1, -_END, -1), (start - size, stop, 1)]
        begin, end, stride = g.pick(*forms)
        return g("Slice", x, [begin], [end], [axis], [stride])

    x = g.data(1)
    axis = g.some_axis(x)
    halves = [x.shape[axis] // 2, (x.shape[axis] + 1) // 2]
    return g.either(
        lambda: part(x, axis),
        lambda: part(part(x, axis), g.some_axis(x)),
        lambda: part(g("Concat", x, g.tensor(x.shape), axis=axis), axis),
        lambda: g("Concat", part(x, axis), part(x, axis), axis=axis),
        lambda: g("Concat", g("Concat", x, x, axis=axis), g.tensor(x.shape), axis=axis),
        lambda: g(
            "Concat", *g.draw.permutation(g.several(2, "Split", x, halves, axis=axis)), axis=axis
        ),
        lambda: part(g("Pad", x, [1] * 2 * x.rank), axis),
    )


def _rearranged(g: Builder, sizes: Array) -> Value:
    """Return a vector of sizes that is made from an input of another shape."""
    row = g.fed(sizes[None])
    return g.either(
        lambda: g("Reshape", row, [sizes.size], allowzero=1),
        lambda: g("Reshape", row, [-1]),
        lambda: g("Squeeze", row, [0]),
        lambda: cast(g, g.fed(np.clip(sizes, -(2**31), 2**31 - 1).astype(np.int32)), "int64"),
    )


@idiom("onnx.fed-shapes", REALS, joins=False, share=0.3)
def fed_shapes(g: Builder) -> Value:
    """Changes of shape whose sizes or axes are inputs of the graph, which no pass can know."""
    y = g.data()
    forms: list[Callable[[Value], Value]] = [
        *[lambda x: _reshaped(g, x)] * 3,
        lambda x: _regrouped(g, x),
        lambda x: g("Expand", x, [g.pick(1, 2), *(g.pick(1, size) for size in x.shape)]),
        lambda x: g("Expand", x, [g.pick(1, size) for size in x.shape]),
        lambda x: g("Tile", x, [g.pick(1, 2) for _ in x.shape]),
        lambda x: x + cast(g, g("ConstantOfShape", list(x.shape)), x.dtype),
        lambda x: no_op(g, x),
        lambda x: transposed(g, x),
    ]
    for _ in range(g.pick(2, 2, 3)):
        y = g.pick(*forms)(y)
    sizes = [name for name, x in g.constants.items() if x.dtype == np.int64 and x.ndim == 1]
    for name in g.draw.permutation(sizes)[: g.pick(1, 1, 9)]:
        g.set_leaf(name, g.constants[name], constant=False)
        if g.one_in(3):  # it is rearranged on its way, as data is
            readers = list(g.nodes)
            g.redirect(name, _rearranged(g, g.values[name]).name, readers)
    return y
