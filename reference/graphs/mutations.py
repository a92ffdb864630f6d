"""Mutations that turn any graph into a near miss. The reference refuses invalid ones."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core import Array, Shape, dtype_name, dtype_of
from ...core.graph import Node
from ..op import require
from ..registry import get_op
from ..signature import REQUIRED
from .builder import Builder, Value

T = TypeVar("T")
Mutation = Callable[[Builder], None]

_PLACES = ("axes", "axis", "indices", "starts", "ends")


def one_of(g: Builder, options: Sequence[T]) -> T:
    require(options, "the mutation has no place")
    return options[g.draw.integer(0, len(options) - 1)]


def ports_where(
    g: Builder, holds: Callable[[Node, str, str], object]
) -> list[tuple[Node, str, str]]:
    """Return the inputs of nodes that `holds` takes, each as its node, its name and its tensor."""
    ports = ((node, port, source) for node in g.own_nodes for port, source in node.inputs.items())
    return [each for each in ports if holds(*each)]


def is_data(node: Node, port: str, source: str) -> bool:
    return port not in get_op(node.op).index_inputs


def _inner_tensor(g: Builder) -> str:
    return one_of(
        g, [name for node in g.own_nodes for name in node.outputs if name not in g.outputs]
    )


def _replace_operand(g: Builder, node: Node, port: str, value: Array) -> None:
    """Change an input or a constant for one node, or at times for all that read it."""
    source = node.inputs[port]
    if not g.one_in(4):
        constant = source in g.constants
        source = g.set_leaf(g.new_name("c" if constant else "x"), value, constant=constant)
        g.rewire(node, {port: source})
    g.set_leaf(source, value)


def swap_operands(g: Builder) -> None:
    node, port, source = one_of(
        g, ports_where(g, lambda n, p, s: n.inputs.keys() - {p} and is_data(n, p, s))
    )
    other = one_of(g, [name for name in node.inputs if name != port and is_data(node, name, "")])
    require(source != node.inputs[other], "the operands are one tensor")
    g.rewire(node, {port: node.inputs[other], other: source})


def broadcast_another_way(g: Builder) -> None:
    leaves = g.leaves
    node, port, source = one_of(g, ports_where(g, lambda *at: at[2] in leaves and is_data(*at)))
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


def change_an_input_shape(g: Builder) -> None:
    x = g.inputs[name := one_of(g, list(g.inputs))]
    axis = g.draw.integer(0, max(x.ndim - 1, 0))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shapes = [(1, *x.shape), (2, *x.shape), x.shape[1:], x.shape[-1:], (*before, 1, *after)]
    require((shape := g.pick(*shapes)) != x.shape, "the shape is the same")
    g.set_leaf(name, np.resize(x, shape))


def empty_an_axis(g: Builder) -> None:
    x = g.inputs[name := one_of(g, [name for name, x in g.inputs.items() if x.ndim])]
    size = x.shape[axis := g.draw.integer(0, x.ndim - 1)]
    if g.flag():
        g.set_leaf(name, x.take([], axis))
        return
    for name, leaf in g.leaves.items():
        if leaf.dtype == x.dtype:
            g.set_leaf(name, np.resize(leaf, [0 if n == size else n for n in leaf.shape]))


def change_an_attribute(g: Builder) -> None:
    places = [
        (node, name)
        for node in g.own_nodes
        for name in node.attrs
        if name not in g.fixed_attributes
    ]
    node, name = one_of(g, places)
    declared, value = get_op(node.op).signature.attrs[name], node.attrs[name]
    if name in ("to", "output_dtype", "dtype") and (codes := g.family.dtype_codes):
        others: Sequence[Any] = [codes[g.draw.pick_dtype(*codes)]]
    elif declared.choices and not isinstance(value, list):
        others = declared.choices
    elif isinstance(value, float):
        others = [0.5, 2.0, 1.0, 0.25] + ([0.0, -1.0] if name in ("alpha", "beta") else [])
    elif isinstance(value, list) and all(isinstance(item, int) for item in value):
        others = [_bent_integers(g, value), g.draw.permutation(value), sorted(value)]
        others = [*others, declared.default] if declared.default is not REQUIRED else others
    else:
        others = [value + 1, value - 1, 0, -1, -2] if isinstance(value, int) else []
    g.change(node, attrs={**node.attrs, name: one_of(g, [x for x in others if x != value])})


def _bent_integers(g: Builder, values: list[int]) -> list[int]:
    at = one_of(g, range(len(values)))
    old = values[at]
    new = g.pick(old + 1, old - 1, old - 1, 0, 1, -1, -2, -old, *values)
    return [*values[:at], min(new, 2**31 - 1) if abs(new) > 2**62 else new, *values[at + 1 :]]


def change_a_constant(g: Builder) -> None:
    node, port, source = one_of(g, ports_where(g, lambda *at: at[2] in g.constants))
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
        if x.ndim == 1 and not is_data(node, port, source) and g.one_in(4):
            other = g.pick(x[1:], np.append(x, g.pick(0, 1, -2)))
    with np.errstate(all="ignore"):
        other = np.array(other).astype(x.dtype)
    require(other.tobytes() != x.tobytes(), "the constant is the same")
    _replace_operand(g, node, port, other)


def count_from_the_other_end(g: Builder) -> None:
    """Write an axis, or an index, as its negative twin or its positive one."""
    node = one_of(g, g.own_nodes)
    shape = g.values[one_of(g, list(node.inputs.values())[:1])].shape
    ports = [p for p, name in node.inputs.items() if name in g.constants and p in _PLACES]
    port = one_of(g, ports + ["axis"] * isinstance(node.attrs.get("axis"), int))
    if port not in ports:
        axis = node.attrs["axis"]
        g.change(node, attrs={**node.attrs, "axis": axis + len(shape) * (1 if axis < 0 else -1)})
        return
    x = g.constants[node.inputs[port]]
    count = len(shape) if port.startswith("ax") else one_of(g, shape)
    _replace_operand(g, node, port, np.where(x < 0, x + count, x - count).astype(x.dtype))


def change_the_values_fed(g: Builder) -> None:
    name = one_of(g, [name for name, x in g.inputs.items() if dtype_of(x).is_float])
    wide = g.inputs[name].astype(np.float64)
    other = g.pick(-np.abs(wide) - 1, wide * 16, wide / 64, np.rint(wide) / 2)
    g.set_leaf(name, np.asarray(other).astype(g.inputs[name].dtype))


def feed_a_constant(g: Builder) -> None:
    name = one_of(g, list(g.constants))
    g.set_leaf(name, g.constants[name], constant=False)


def fix_an_input(g: Builder) -> None:
    name = one_of(g, list(g.inputs))
    g.set_leaf(name, g.inputs[name], constant=True)


def drop_an_optional_input(g: Builder) -> None:
    def is_optional(node: Node, port: str, source: str) -> bool:
        return any(p.name == port and p.default is None for p in get_op(node.op).signature.inputs)

    node, port, _ = one_of(g, ports_where(g, is_optional))
    g.change(node, inputs={name: x for name, x in node.inputs.items() if name != port})


def expose_an_intermediate(g: Builder) -> None:
    g.outputs.insert(g.pick(0, len(g.outputs)), _inner_tensor(g))


def add_a_consumer(g: Builder) -> None:
    name = one_of(g, list(g.constants)) if g.one_in(4) else _inner_tensor(g)
    g.outputs.append(g.consumed(Value(g, name)).name)


def repeat_a_node(g: Builder) -> None:
    node = one_of(g, g.own_nodes)
    twins = g.add(Node(node.op, node.inputs, g.new_names(len(node.outputs)), node.attrs))
    g.outputs.append((g.consumed(twins[0]) if g.flag() else twins[0]).name)


def read_another_tensor(g: Builder) -> None:
    node, port, source = one_of(g, ports_where(g, is_data))
    x, earlier = g.values[source], g.nodes[: g.nodes.index(node)]
    names = [*g.leaves, *(name for other in earlier for name in other.outputs)]
    alike = [n for n in names if (g.values[n].dtype, g.values[n].ndim) == (x.dtype, x.ndim)]
    if len(alike) < 2 or g.one_in(3):
        alike = [g.fed(g.random(x.shape, dtype_name(x), 2)).name]
    g.rewire(node, {port: one_of(g, [name for name in alike if name != source])})


def change_an_op(g: Builder) -> None:
    groups = [list(map(g.family.qualified, group)) for group in g.similar_ops]
    node, group = one_of(g, [(n, group) for n in g.own_nodes for group in groups if n.op in group])
    op = get_op(one_of(g, [name for name in group if name != node.op]))
    ports = [parameter.name for parameter in op.signature.inputs] or list(node.inputs)
    inputs = dict(zip(ports, node.inputs.values(), strict=False))
    attrs = {name: value for name, value in node.attrs.items() if name in op.signature.attrs}
    g.change(node, op=op.name, inputs=inputs, attrs=attrs)


def leave_a_node_out(g: Builder) -> None:
    node, _, source = one_of(g, ports_where(g, is_data))
    g.redirect(node.outputs[0], source)


# With their weights. Their order decides which graphs a seed gives, and so what baselines record.
OF_OPERANDS: dict[Mutation, int] = {
    swap_operands: 3,
    broadcast_another_way: 11,
    change_an_input_shape: 3,
    empty_an_axis: 1,
    change_an_attribute: 8,
    change_a_constant: 8,
    count_from_the_other_end: 2,
}
OF_STRUCTURE: dict[Mutation, int] = {
    change_the_values_fed: 2,
    feed_a_constant: 3,
    fix_an_input: 1,
    drop_an_optional_input: 2,
    expose_an_intermediate: 4,
    add_a_consumer: 3,
    repeat_a_node: 2,
    read_another_tensor: 3,
    change_an_op: 2,
    leave_a_node_out: 2,
}
