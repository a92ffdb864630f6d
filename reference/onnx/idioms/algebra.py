"""What an optimiser can simplify: no-ops, repeats, constants, and chains of arithmetic."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from ....core import Array, dtype_name
from ...graphs.builder import Builder, Value
from ...graphs.idiom import another_idiom, idiom
from ...graphs.mutations import change_a_constant, change_an_attribute
from ...registry import all_ops
from ..dtypes import FLOATS
from .dtypes import NUMBERS, REALS
from .phrases import cast, no_op

# A rounding can change their answer by any amount, or their calls are large.
_UNSTEADY = ("RNN", "GRU", "LSTM", "NonMaxSuppression", "RoiAlign", "STFT", "DFT", "GridSample")


# Idioms in which an optimiser moves an operand from one node to another.
_REWIRED = {
    "arithmetic": "arithmetic",
    "layers": "masks clamps gemm-epilogue transposed-gemm scaled-matmul conv-epilogue "
    "padded-window",
}


def any_op(g: Builder) -> str:
    return g.pick(*_steady_ops(g.dtype))


@cache
def _steady_ops(dtype: str) -> list[str]:
    ops = all_ops().values()
    names = (op.name for op in ops if op.name.startswith("onnx.") and op.is_in_graphs(dtype))
    return [name for name in names if not name.endswith(_UNSTEADY)]


@idiom("onnx.no-ops", (*NUMBERS, "bool"))
def no_ops(g: Builder) -> Value | list[Value]:
    y = g.data(0)
    if y.is_float and g.one_in(8):
        return g.several(2, "Dropout", g.consumed(y), outputs=2)
    for _ in range(g.pick(1, 1, 2, 3)):
        y = no_op(g, g.consumed(y) if g.one_in(3) else y)
    return g.consumed(y)


def among_no_ops(idioms: list[str], g: Builder) -> Value:
    """Draw an idiom whose operands come from no-ops, which one pass removes as another rewires."""
    y = another_idiom(g, *idioms)
    for node in g.own_nodes:
        fed = {port: name for port, name in node.inputs.items() if name in g.inputs}
        sources = {port: no_op(g, Value(g, name)).name for port, name in fed.items()}
        g.rewire(node, sources)
    return no_op(g, y) if g.flag() else y


for _kind, _idioms in _REWIRED.items():
    idiom(f"onnx.no-ops-in-{_kind}", REALS, joins=False, share=0.4)(
        partial(among_no_ops, _idioms.split())
    )


@idiom("onnx.arithmetic", REALS)
def arithmetic(g: Builder) -> Value:
    def other() -> Value:
        return g.tensor(g.draw.broadcastable(y.shape))

    forms: list[Callable[[Value], Value]] = [
        lambda x: g("Div", 1, x) * other(),
        lambda x: g("Div", 1, other()) * x,
        lambda x: x * other() * other(),
        lambda x: (x + other()) * other(),
        lambda x: x - other() + other(),
        lambda x: x / g.pick(2, 3, -2) * g.pick(2, 3),
        lambda x: x * g("Pow", other(), g.pick(-1, 2, 1)),
        lambda x: g("Sqrt", x * x),
        lambda x: g("Pow", g("Pow", x, 2), g.pick(0.5, 2)),
        lambda x: g.pick(x.__add__, x.__sub__)(g("Neg", other())),
        lambda x: g("Log", g("Exp", x)),
    ]
    y = g.data(0)
    for _ in range(g.pick(1, 1, 2)):
        y = g.pick(*forms)(y)
    return y


@idiom("onnx.masks", REALS)
def masks(g: Builder) -> Value | list[Value]:
    x = g.data(0)
    other = g.tensor(g.draw.broadcastable(x.shape))
    comparison = g.pick("Less", "Greater", "Equal", "LessOrEqual")
    mask = g(comparison, x, other) if g.flag() else g.tensor(g.draw.broadcastable(x.shape), "bool")
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        mask = g("Not", mask)
    forms: list[Callable[[], Value]] = [
        *[lambda: g("Where", mask, x, other)] * 3,
        lambda: g("Where", mask, x if g.one_in(3) else g.pick(0, 1), g("Where", mask, x, other)),
        lambda: x * cast(g, mask, g.dtype),
        lambda: g("Where", g(g.pick("And", "Or"), mask, g.tensor(x.shape, "bool")), other, x),
    ]
    return [g.either(*forms) for _ in range(g.pick(1, 1, 2))]


@idiom("onnx.reductions", REALS, share=0.3)
def reductions(g: Builder) -> Value:
    y, op = g.data(2), g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1")
    y = g.either(lambda: y, lambda: g("Abs", y), lambda: y * y, lambda: y * g.tensor(y.shape[-1:]))
    for _ in range(g.pick(1, 2, 2)):
        axes = g.pick([g.some_axis(y)], [-1], list(range(2, y.rank)) or None)
        y = g(op, y, axes, keepdims=int(g.flag()))
    return g.either(lambda: y, lambda: g("Unsqueeze", y, [-1]), lambda: y / 2)


@idiom("onnx.repeats", REALS, joins=False)
def repeats(g: Builder) -> list[Value]:
    """Any op twice, with equal constants, or with one small difference."""
    first = g.drawn_call(any_op(g))[0]
    earlier, node = g.nodes, g.nodes[-1]
    copies = {
        port: g.constant(g.values[name], dtype_name(g.values[name])).name
        for port, name in node.inputs.items()
        if name in g.constants
    }
    g.nodes = [
        replace(node, inputs={**node.inputs, **copies}, outputs=g.new_names(len(node.outputs)))
    ]
    if g.flag():
        g.pick(change_an_attribute, change_a_constant)(g)
    twin, g.nodes = g.nodes[0], earlier
    return [g.consumed(first), g.consumed(g.add(twin)[0])]


@idiom("onnx.constants", REALS, joins=False, share=0.3)
def constants(g: Builder) -> Value:
    """Any op on constants, whose result then meets an input."""
    if g.one_in(4):
        y = g("Unsqueeze", g.weight(g.sizes(g.pick(0, 1, 2))), g.pick([0], [-1], [-1, 0], [1, -1]))
    else:
        y = g.drawn_call(any_op(g), lambda x: g.constant(x, dtype_name(x)))[0]
    return g.commuting("And" if y.dtype == "bool" else "Add", y, g.input(y.shape[-1:], y.dtype))


@idiom("onnx.mixed-precision", FLOATS, joins=False, share=0.3)
def mixed_precision(g: Builder) -> list[Value]:
    """Any op between casts from and to another float."""
    outer = g.draw.pick_dtype(*(dtype for dtype in FLOATS[:3] if dtype != g.dtype))

    def converted(x: Array) -> Value:
        return cast(g, g.fed(g.constant(x, outer).array), dtype_name(x))

    results = [g.consumed(y) if g.one_in(3) else y for y in g.drawn_call(any_op(g), converted)]
    return [cast(g, y, g.pick(outer, outer, "int32", "bool")) for y in results]
