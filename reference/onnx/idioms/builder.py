"""How ONNX graphs are built, and the mutations that only they have."""

from typing import ClassVar

import numpy as np

from ....core import DTYPES, dtype_name, dtype_of
from ...graphs.builder import Builder, Value
from ...graphs.mutations import OF_OPERANDS, OF_STRUCTURE, is_data, one_of, ports_where
from ...op import require
from . import phrases


def narrow_the_indices(g: Builder) -> None:
    node = one_of(g, [node for node in g.own_nodes if node.op in ("onnx.Slice", "onnx.Gather")])
    for port, name in list(node.inputs.items())[1:]:
        narrow = g.constant(np.clip(g.values[name], -(2**31), 2**31 - 1), "int32")
        node = g.rewire(node, {port: narrow.name})


def ask_for_another_output(g: Builder) -> None:
    node = one_of(g, [node for node in g.own_nodes if "outputs" in node.attrs])
    outputs = (*node.outputs, *g.new_names(1))
    g.change(node, outputs=outputs, attrs={**node.attrs, "outputs": len(outputs)})
    g.outputs.append(outputs[-1])


def put_a_no_op_between(g: Builder) -> None:
    node, port, source = one_of(g, ports_where(g, lambda *at: is_data(*at) or g.one_in(4)))
    g.rewire(node, {port: phrases.no_op(g, Value(g, source)).name})


def change_a_dtype(g: Builder) -> None:
    """Have a run of nodes compute in another dtype, as mixed precision does."""
    dtype = g.draw.pick_dtype("float16", "float32", "float32", "float64", "int32", "int64")
    start = one_of(g, range(len(g.nodes)))
    run, later = g.nodes[start : start + g.pick(1, 1, 2, 9)], list(g.nodes)
    made = [name for node in run for name in node.outputs]
    own = g.values[made[0]].dtype
    require(DTYPES[dtype].numpy != own, "the dtype is the same")
    for node in run:
        later.remove(node)
        ports = [p for p, s in node.inputs.items() if s not in made and g.values[s].dtype == own]
        g.rewire(node, {port: _in_dtype(g, node.inputs[port], dtype).name for port in ports})
    for name in (name for name in made if g.values[name].dtype == own):
        back = phrases.cast(g, Value(g, name), dtype_name(g.values[name]))
        g.redirect(name, back.name, [n for n in g.nodes if n.outputs in [m.outputs for m in later]])


def _in_dtype(g: Builder, name: str, dtype: str) -> Value:
    if name in g.constants and not g.one_in(3):
        return g.constant(g.constants[name], dtype)
    return phrases.cast(g, Value(g, name), dtype)


def wrap_in_quantisation(g: Builder) -> None:
    node = one_of(g, [node for node in g.own_nodes if dtype_of(g.values[node.outputs[0]]).is_float])
    readers, levels, sources = [n for n in g.nodes if n is not node], phrases.some_levels(g), {}
    for place, (port, name) in enumerate(node.inputs.items()):
        x = Value(g, name)
        if x.is_float and is_data(node, port, name) and (not place or not g.one_in(6)):
            sources[port] = phrases.round_trip(g, x, levels, is_weight=place > 0).name
    g.rewire(node, sources)
    result = phrases.round_trip(g, Value(g, node.outputs[0]), levels)
    g.redirect(node.outputs[0], result.name, readers)


def put_in_a_branch(g: Builder) -> None:
    start, truth = one_of(g, range(len(g.nodes))), np.array(g.flag())
    guard = g.constant(truth, "bool") if g.one_in(3) else g.fed(truth)
    for node in g.nodes[start : start + g.pick(1, 1, 2, 99)]:
        g.change(node, guard=guard.name)


class OnnxBuilder(Builder):
    operators: ClassVar = {
        "+": "Add",
        "-": "Sub",
        "*": "Mul",
        "/": "Div",
        "@": "MatMul",
        "negative": "Neg",
    }
    similar_ops = (
        ("Add", "Sub", "Mul", "Div"),
        ("Max", "Min", "Sum", "Mean"),
        ("Relu", "Sigmoid", "Tanh", "Erf", "Sqrt", "Exp", "Abs", "Neg", "Reciprocal", "Softplus"),
        ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"),
        ("MaxPool", "AveragePool"),
        ("Softmax", "LogSoftmax"),
        ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"),
        ("And", "Or", "Xor"),
    )
    fixed_attributes = (
        *("outputs", "num_outputs", "saturate", "stash_type", "seed", "momentum", "training_mode"),
        *("storage_order", "accuracy_level"),
    )
    mutations: ClassVar = {
        **OF_OPERANDS,
        narrow_the_indices: 1,
        ask_for_another_output: 1,
        **OF_STRUCTURE,
        put_a_no_op_between: 5,
        change_a_dtype: 2,
        wrap_in_quantisation: 2,
        put_in_a_branch: 2,
    }

    def with_leading_axis(self, x: Value) -> Value:
        return self("Unsqueeze", x, [0])

    def consumed(self, x: Value) -> Value:
        if x.dtype == "bool":
            return self("Not", x)
        if self.flag():
            return self("Neg" if DTYPES[x.dtype].lowest < 0 else "Abs", x)
        return self.either(
            lambda: x + self.tensor(self.draw.broadcastable(x.shape), x.dtype),
            lambda: phrases.activation(self, x),
            lambda: phrases.transposed(self, x),
            lambda: self("Reshape", x, [-1]),
            lambda: phrases.cast(self, x, "float32"),
            lambda: phrases.no_op(self, x),
        )
