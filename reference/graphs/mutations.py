"""Changes that bend any graph into a near miss. The reference refuses those that break it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core.dtypes import DTYPES, dtype_name, dtype_of
from ...core.graph import Node
from ...core.tensors import Array, Shape
from ..op import require
from ..registry import all_ops, get_op
from ..signature import REQUIRED
from . import phrases
from .builder import Builder, Value

T = TypeVar("T")
Mutation = Callable[[Builder], None]

MUTATIONS: dict[str, list[Mutation]] = {"core": [], "onnx": []}  # the likelier ones repeat

_KIN = (
    ("Add", "Sub", "Mul", "Div", "Multiply", "RealDiv"),
    ("Max", "Min", "Sum", "Mean", "Maximum", "Minimum"),
    ("Relu", "Sigmoid", "Tanh", "Erf", "Sqrt", "Exp", "Abs", "Neg", "Reciprocal", "Softplus"),
    ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"),
    ("MaxPool", "AveragePool", "AvgPool"),
    ("Softmax", "LogSoftmax"),
    ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"),
    ("And", "Or", "Xor"),
)
_PLACES = ("axes", "axis", "indices", "starts", "ends")
_UNBENT = {"outputs", "num_outputs", "saturate", "stash_type", "seed", "momentum", "training_mode"}
_UNBENT |= {"storage_order", "accuracy_level"}


def _mutation(weight: int, *families: str) -> Callable[[Mutation], Mutation]:
    def declare(mutation: Mutation) -> Mutation:
        for family in families or MUTATIONS:
            MUTATIONS[family] += [mutation] * weight
        return mutation

    return declare


def _one(g: Builder, options: Sequence[T]) -> T:
    require(options, "the mutation has no place")
    return options[g.draw.integer(0, len(options) - 1)]


def _ports(g: Builder, holds: Callable[[Node, str, str], object]) -> list[tuple[Node, str, str]]:
    """Return the inputs of nodes that `holds` takes, each as its node, its name and its tensor."""
    ports = ((node, port, source) for node in g.own_nodes for port, source in node.inputs.items())
    return [each for each in ports if holds(*each)]


def _is_data(node: Node, port: str, source: str) -> bool:
    return port not in get_op(node.op).index_inputs


def _inner_tensor(g: Builder) -> str:
    return _one(g, [name for node in g.own_nodes for name in node.outputs if name not in g.outputs])


def _replace_operand(g: Builder, node: Node, port: str, value: Array) -> None:
    """Change a leaf for this reader alone, or at times for all."""
    source = node.inputs[port]
    if not g.one_in(4):
        constant = source in g.constants
        source = g.set_leaf(g.new_name("c" if constant else "x"), value, constant=constant)
        g.rewire(node, {port: source})
    g.set_leaf(source, value)


@_mutation(3)
def swap_operands(g: Builder) -> None:
    node, port, source = _one(
        g, _ports(g, lambda n, p, s: n.inputs.keys() - {p} and _is_data(n, p, s))
    )
    other = _one(g, [name for name in node.inputs if name != port and _is_data(node, name, "")])
    require(source != node.inputs[other], "the operands are one tensor")
    g.rewire(node, {port: node.inputs[other], other: source})


@_mutation(11)
def broadcast_another_way(g: Builder) -> None:
    leaves = g.leaves
    node, port, source = _one(g, _ports(g, lambda *at: at[2] in leaves and _is_data(*at)))
    x, full = leaves[source], g.values[node.outputs[0]].shape
    shape = g.pick(*_other_shapes(g, x.shape, full))
    require(shape != x.shape and x.size, "the shape is the same")
    values = np.resize(x, shape)
    if values.size > x.size and dtype_of(x).is_float and g.flag():
        with np.errstate(over="ignore"):
            values = (values * g.rng.uniform(0.5, 2, shape)).astype(x.dtype)
    _replace_operand(g, node, port, values)


def _other_shapes(g: Builder, own: Shape, full: Shape) -> list[Shape]:
    along = g.draw.integer(0, max(len(full) - 1, 0))
    return [
        *((), (1,), (1,) * len(full), (1,) * (len(full) + 1)),
        *((1, *own), (*own, 1), own[1:], (1,) * (len(full) + 1 - len(own)) + own),
        *(full, (2, *full), g.draw.broadcastable(full)),
        full[along:][:1] + (1,) * len(full[along + 1 :]),
        tuple(g.pick(2, 3) if size == 1 else size for size in g.pick(own, full)),
        tuple(1 if axis == along else size for axis, size in enumerate(own)),
    ]


@_mutation(3)
def change_an_input_shape(g: Builder) -> None:
    x = g.inputs[name := _one(g, list(g.inputs))]
    axis = g.draw.integer(0, max(x.ndim - 1, 0))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shapes = [(1, *x.shape), (2, *x.shape), x.shape[1:], x.shape[-1:], (*before, 1, *after)]
    require((shape := g.pick(*shapes)) != x.shape, "the shape is the same")
    g.set_leaf(name, np.resize(x, shape))


@_mutation(1)
def empty_an_axis(g: Builder) -> None:
    x = g.inputs[name := _one(g, [name for name, x in g.inputs.items() if x.ndim])]
    size = x.shape[axis := g.draw.integer(0, x.ndim - 1)]
    if g.flag():
        g.set_leaf(name, x.take([], axis))
        return
    for name, leaf in g.leaves.items():
        if leaf.dtype == x.dtype:
            g.set_leaf(name, np.resize(leaf, [0 if n == size else n for n in leaf.shape]))


@_mutation(8)
def change_an_attribute(g: Builder) -> None:
    places = [(node, name) for node in g.own_nodes for name in node.attrs if name not in _UNBENT]
    node, name = _one(g, places)
    declared, value = get_op(node.op).signature.attrs[name], node.attrs[name]
    if name in ("to", "output_dtype", "dtype") and g.family == "onnx":
        others: Sequence[Any] = [phrases.CODES[g.draw.pick_dtype(*phrases.CODES)]]
    elif declared.choices and not isinstance(value, list):
        others = declared.choices
    elif isinstance(value, float):
        others = [0.5, 2.0, 1.0, 0.25] + ([0.0, -1.0] if name in ("alpha", "beta") else [])
    elif isinstance(value, list) and all(isinstance(item, int) for item in value):
        others = [_bent_integers(g, value), g.draw.permutation(value), sorted(value)]
        others = [*others, declared.default] if declared.default is not REQUIRED else others
    else:
        others = [value + 1, value - 1, 0, -1, -2] if isinstance(value, int) else []
    g.change(node, attrs={**node.attrs, name: _one(g, [x for x in others if x != value])})


def _bent_integers(g: Builder, values: list[int]) -> list[int]:
    at = _one(g, range(len(values)))
    old = values[at]
    new = g.pick(old + 1, old - 1, old - 1, 0, 1, -1, -2, -old, *values)
    return [*values[:at], min(new, 2**31 - 1) if abs(new) > 2**62 else new, *values[at + 1 :]]


@_mutation(8)
def change_a_constant(g: Builder) -> None:
    node, port, source = _one(g, _ports(g, lambda *at: at[2] in g.constants))
    x = g.constants[source]
    if dtype_of(x).is_bool:
        other: Any = ~x
    elif dtype_of(x).is_float:
        wide = x.astype(np.float64)
        first = np.arange(x.size).reshape(x.shape) == 0
        other = g.pick(*(wide * 2, wide * 1.02, -wide, wide + 1, wide / 2, wide + first))
        barely = wide + min(2**10 * dtype_of(x).eps, 0.25)
        other = g.pick(*[other] * 6, barely, *(np.full(x.shape, n) for n in (0, 1)))
    else:
        listed = x.ravel().tolist()
        other = g.pick(*[_bent_integers(g, listed)] * 3, listed[::-1])
        other = (
            np.array(other, object).clip(dtype_of(x).lowest, dtype_of(x).largest).reshape(x.shape)
        )
        if x.ndim == 1 and not _is_data(node, port, source) and g.one_in(4):
            other = g.pick(x[1:], np.append(x, g.pick(0, 1, -2)))
    with np.errstate(all="ignore"):
        other = np.array(other).astype(x.dtype)
    require(other.tobytes() != x.tobytes(), "the constant is the same")
    _replace_operand(g, node, port, other)


@_mutation(2)
def count_from_the_other_end(g: Builder) -> None:
    """Write an axis, or an index, as its negative twin or its positive one."""
    node = _one(g, g.own_nodes)
    shape = g.values[_one(g, list(node.inputs.values())[:1])].shape
    ports = [p for p, name in node.inputs.items() if name in g.constants and p in _PLACES]
    port = _one(g, ports + ["axis"] * isinstance(node.attrs.get("axis"), int))
    if port not in ports:
        axis = node.attrs["axis"]
        g.change(node, attrs={**node.attrs, "axis": axis + len(shape) * (1 if axis < 0 else -1)})
        return
    x = g.constants[node.inputs[port]]
    count = len(shape) if port.startswith("ax") else _one(g, shape)
    _replace_operand(g, node, port, np.where(x < 0, x + count, x - count).astype(x.dtype))


@_mutation(1, "onnx")
def narrow_the_indices(g: Builder) -> None:
    node = _one(g, [node for node in g.own_nodes if node.op_type in ("Slice", "Gather")])
    for port, name in list(node.inputs.items())[1:]:
        narrow = g.constant(np.clip(g.values[name], -(2**31), 2**31 - 1), "int32")
        node = g.rewire(node, {port: narrow.name})


@_mutation(1, "onnx")
def ask_for_another_output(g: Builder) -> None:
    node = _one(g, [node for node in g.own_nodes if "outputs" in node.attrs])
    outputs = (*node.outputs, *g.new_names(1))
    g.change(node, outputs=outputs, attrs={**node.attrs, "outputs": len(outputs)})
    g.outputs.append(outputs[-1])


@_mutation(2)
def change_the_values_fed(g: Builder) -> None:
    name = _one(g, [name for name, x in g.inputs.items() if dtype_of(x).is_float])
    wide = g.inputs[name].astype(np.float64)
    other = g.pick(-np.abs(wide) - 1, wide * 16, wide / 64, np.rint(wide) / 2)
    g.set_leaf(name, np.asarray(other).astype(g.inputs[name].dtype))


@_mutation(3)
def feed_a_constant(g: Builder) -> None:
    name = _one(g, list(g.constants))
    g.set_leaf(name, g.constants[name], constant=False)


@_mutation(1)
def fix_an_input(g: Builder) -> None:
    name = _one(g, list(g.inputs))
    g.set_leaf(name, g.inputs[name], constant=True)


@_mutation(2)
def drop_an_optional_input(g: Builder) -> None:
    def is_optional(node: Node, port: str, source: str) -> bool:
        return any(p.name == port and p.default is None for p in get_op(node.op).signature.inputs)

    node, port, _ = _one(g, _ports(g, is_optional))
    g.change(node, inputs={name: x for name, x in node.inputs.items() if name != port})


@_mutation(4)
def expose_an_intermediate(g: Builder) -> None:
    g.outputs.insert(g.pick(0, len(g.outputs)), _inner_tensor(g))


@_mutation(3)
def add_a_consumer(g: Builder) -> None:
    name = _one(g, list(g.constants)) if g.one_in(4) else _inner_tensor(g)
    g.outputs.append(phrases.glue(g, Value(g, name)).name)


@_mutation(2)
def repeat_a_node(g: Builder) -> None:
    node = _one(g, g.own_nodes)
    twins = g.add(Node(node.op, node.inputs, g.new_names(len(node.outputs)), node.attrs))
    g.outputs.append((phrases.glue(g, twins[0]) if g.flag() else twins[0]).name)


@_mutation(3)
def read_another_tensor(g: Builder) -> None:
    node, port, source = _one(g, _ports(g, _is_data))
    x, earlier = g.values[source], g.nodes[: g.nodes.index(node)]
    names = [*g.leaves, *(name for other in earlier for name in other.outputs)]
    alike = [n for n in names if (g.values[n].dtype, g.values[n].ndim) == (x.dtype, x.ndim)]
    if len(alike) < 2 or g.one_in(3):
        alike = [g.fed(g.random(x.shape, dtype_name(x), 2)).name]
    g.rewire(node, {port: _one(g, [name for name in alike if name != source])})


@_mutation(2)
def change_an_op(g: Builder) -> None:
    node, kin = _one(
        g, [(node, kin) for node in g.own_nodes for kin in _KIN if node.op_type in kin]
    )
    names = (node.op.removesuffix(node.op_type) + name for name in kin if name != node.op_type)
    known = all_ops()
    op = known[_one(g, [name for name in names if name in known])]
    ports = [parameter.name for parameter in op.signature.inputs] or list(node.inputs)
    inputs = dict(zip(ports, node.inputs.values(), strict=False))
    attrs = {name: value for name, value in node.attrs.items() if name in op.signature.attrs}
    g.change(node, op=op.name, inputs=inputs, attrs=attrs)


@_mutation(2)
def leave_a_node_out(g: Builder) -> None:
    node, _, source = _one(g, _ports(g, _is_data))
    g.redirect(node.outputs[0], source)


@_mutation(5, "onnx")
def put_a_no_op_between(g: Builder) -> None:
    node, port, source = _one(g, _ports(g, lambda *at: _is_data(*at) or g.one_in(4)))
    g.rewire(node, {port: phrases.no_op(g, Value(g, source)).name})


@_mutation(2, "onnx")
def change_a_dtype(g: Builder) -> None:
    """Have a run of nodes compute in another dtype, as mixed precision does."""
    dtype = g.draw.pick_dtype("float16", "float32", "float32", "float64", "int32", "int64")
    start = _one(g, range(len(g.nodes)))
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


@_mutation(2, "onnx")
def wrap_in_quantisation(g: Builder) -> None:
    node = _one(g, [node for node in g.own_nodes if dtype_of(g.values[node.outputs[0]]).is_float])
    readers, levels, sources = [n for n in g.nodes if n is not node], phrases.some_levels(g), {}
    for place, (port, name) in enumerate(node.inputs.items()):
        x = Value(g, name)
        if x.is_float and _is_data(node, port, name) and (not place or not g.one_in(6)):
            sources[port] = phrases.round_trip(g, x, levels, is_weight=place > 0).name
    g.rewire(node, sources)
    result = phrases.round_trip(g, Value(g, node.outputs[0]), levels)
    g.redirect(node.outputs[0], result.name, readers)


@_mutation(2, "onnx")
def put_in_a_branch(g: Builder) -> None:
    start, truth = _one(g, range(len(g.nodes))), np.array(g.flag())
    guard = g.constant(truth, "bool") if g.one_in(3) else g.fed(truth)
    for node in g.nodes[start : start + g.pick(1, 1, 2, 99)]:
        g.change(node, guard=guard.name)
