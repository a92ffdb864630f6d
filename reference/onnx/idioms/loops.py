"""Other idioms in the body of a Loop or a Scan. `Node.loop` says how a graph holds one."""

import numpy as np

from ....core.graph import Node
from ...graphs.builder import Builder, Value
from ...graphs.idiom import another_idiom, idiom
from ...op import require
from .dtypes import REALS


def _body_result(g: Builder) -> Value:
    """Return the result of a few nodes or none, as most bodies hold little but their state."""
    return g.either(lambda: g.data(), lambda: g.consumed(g.data()), *[lambda: another_idiom(g)] * 2)


def _count(g: Builder, trips: int) -> Value:
    return g.either(
        lambda: g.constant(trips, "int64"),
        lambda: g.fed(np.array(trips)),
        lambda: g("Squeeze", g.fed(np.array([trips]))),
        lambda: g("Gather", g.fed(np.array([trips, 5])), np.array(0)),
    )


@idiom("onnx.loops", REALS, joins=False, setup="free-batch", share=0.5)
def loops(g: Builder) -> Value:
    """A loop of 0 to 3 trips, whose state gathers what its body computes."""
    result, form = _body_result(g), g.pick("for", "for", "while", "scan")
    require(result.array.size and result.dtype != "bool", "the body's result can't be gathered")
    body, trips = g.nodes[g.pick(0, 0, 1) :], g.pick(0, 0, 1, 2, 3)
    guard = g.constant(trips, "int64") if form == "scan" else _count(g, trips)
    for node in body:
        g.change(node, guard=guard.name)
    operands = [g.input(result.shape, result.dtype)]
    for _ in range(trips):
        operands += [result, g.tensor(result.shape, result.dtype)]
    op = g.pick("Sum" if result.is_float else "Max", "Min", *["Concat"] * bool(result.rank))
    inputs = {str(place): x.name for place, x in enumerate(operands)}
    attrs = {"axis": 0} if op == "Concat" else {}
    (state,) = g.add(Node(f"onnx.{op}", inputs, g.new_names(1), attrs, guard=guard.name, loop=form))
    return state + operands[0] if op != "Concat" and g.flag() else g.consumed(state)
