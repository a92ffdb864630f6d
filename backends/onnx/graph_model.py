"""A generated graph as an ONNX model, at an opset that can express all of its nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ...core import DTYPES, Array, dtype_name
from ...core.errors import Unsupported
from ...core.graph import CaseGraph, Node
from ...models.onnx.setups import OPSET
from .loops import LoopWriter, body_of, is_loop
from .nodes import attribute, empty_model, input_ports, output_places
from .opsets import (
    OLDEST,
    REGISTERED,
    Attrs,
    Inputs,
    at_opset,
    default_of,
    exists_at,
    schema_at,
    schemas,
)

USUAL_OPSET = 17
_TRIMS_WINDOWS = 22
_CONTROLS_BFLOAT16 = 16  # the first opset whose If, Loop and Scan take it
FREE_BATCH, FREE_AXES, UNNAMED_AXES = "free-batch", "free-axes", "unnamed-axes"
CONSTANT_NODES, STATED_DEFAULTS = "constant-nodes", "stated-defaults"
OVERRIDDEN = "overridden-initializers"  # each input has an initializer, with other values


def graph_setups(newest: int) -> list[list[str]]:
    """Return the ways to write a model, in groups of which a graph gets at most one each."""
    opsets = [f"{OPSET}{opset}" for opset in range(OLDEST, newest + 1) if opset != USUAL_OPSET]
    return [
        opsets,
        [FREE_BATCH, FREE_BATCH, FREE_AXES, FREE_AXES, UNNAMED_AXES],
        [CONSTANT_NODES],
        [STATED_DEFAULTS],
    ]


def graph_model(graph: CaseGraph, setup: frozenset[str], newest: int) -> onnx.ModelProto:
    """Return a graph as an ONNX model, at the setup's opset or the first later one that fits."""
    asked = [word.removeprefix(OPSET) for word in setup if word.startswith(OPSET)]
    first = next((int(number) for number in asked if number.isdecimal()), USUAL_OPSET)
    whole = graph.whole or graph
    for opset in range(min(max(first, OLDEST), newest), newest + 1):
        calls = {}
        for node in whole.nodes:
            if not (call := _call_at(node, opset, whole)):
                break
            calls[node.outputs] = call
        else:
            return _Writer(graph, setup, opset, calls).model
    raise Unsupported(f"no opset up to {newest}, the last it loads, has these calls")


def _call_at(node: Node, opset: int, graph: CaseGraph) -> tuple[Inputs, Attrs] | None:
    if not exists_at(node.op, opset):
        return None
    if opset < _TRIMS_WINDOWS and _drops_a_window(node, graph):
        return None
    holds_bfloat16 = node.guard and any(graph.types[x][0] == "bfloat16" for x in node.outputs)
    if holds_bfloat16 and opset < _CONTROLS_BFLOAT16:
        return None
    stand_ins = {
        port: graph.constants[name] if name in graph.constants else _blank(*graph.types[name])
        for port, name in node.inputs.items()
    }
    if not (call := at_opset(node.op, opset, stand_ins, node.attrs)):
        return None
    if any(
        port not in call[0] and name not in graph.constants for port, name in node.inputs.items()
    ):
        return None  # there it is an attribute
    given = tuple((p, graph.types[node.inputs[p]][0] if p in node.inputs else "") for p in call[0])
    made = tuple(graph.types[name][0] for name in node.outputs)
    return call if _takes(node.op, opset, given, made) else None


def _drops_a_window(node: Node, graph: CaseGraph) -> bool:
    """Say whether a pool leaves out a last window, which ONNX counted in older opsets."""
    if not node.attrs.get("ceil_mode") or node.attrs["auto_pad"] != "NOTSET":
        return False
    sides, made = (np.array(graph.types[x][1][2:]) for x in (node.inputs["X"], node.outputs[0]))
    span = (np.array(node.attrs["kernel_shape"]) - 1) * (node.attrs["dilations"] or 1) + 1
    padded = sides + np.reshape(node.attrs["pads"] or [0, 0], (2, -1)).sum(0)
    return bool((np.ceil((padded - span) / (node.attrs["strides"] or 1)) + 1 > made).any())


@cache
def _blank(dtype: str, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(np.zeros((), DTYPES[dtype].numpy), shape)


@cache
def _takes(
    op: str, opset: int, given: tuple[tuple[str, str], ...], outputs: tuple[str, ...]
) -> bool:
    """Say whether these dtypes meet the constraints that the op has at this opset."""
    schema, bound, by_port = schema_at(op, opset), dict[str, str](), dict(given)
    if schema.domain:
        return True
    inputs = tuple(by_port.get(port, "") for port in input_ports(op, by_port))
    for formals, dtypes in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for place, dtype in enumerate(dtypes):
            formal = formals[min(place, len(formals) - 1)]
            name = (
                f"tensor({onnx.TensorProto.DataType.Name(_code(dtype)).lower()})" if dtype else ""
            )
            if name and (
                name not in formal.types or bound.setdefault(formal.type_str, name) != name
            ):
                return False
    return True


@cache
def _code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(DTYPES[dtype].numpy))


@cache
def _declared(op: str, opset: int) -> list[tuple[str, defs.OpSchema.Attribute, Any]]:
    return [
        (name, each, default_of(each)) for name, each in schema_at(op, opset).attributes.items()
    ]


def _tensor(target: onnx.TensorProto, name: str, x: Array) -> None:
    target.name, target.data_type, target.raw_data = name, _code(dtype_name(x)), x.tobytes()
    target.dims.extend(x.shape)


class _Writer:
    def __init__(
        self,
        graph: CaseGraph,
        setup: frozenset[str],
        opset: int,
        calls: Mapping[tuple[str, ...], tuple[Inputs, Attrs]],
    ) -> None:
        self._graph, self._setup, self._opset, self._calls = graph, setup, opset, calls
        self._held: dict[str, Array] = {}
        self.model = onnx.ModelProto()
        domains = frozenset(schemas()[node.op].domain for node in graph.nodes)
        self.model.CopyFrom(empty_model("graph", opset, domains))
        top, body = self.model.graph, onnx.GraphProto()
        loops = {node: body_of(node, graph) for node in graph.nodes if is_loop(node, graph)}
        inside = set().union(*loops.values())
        for guard, nodes in groupby((n for n in graph.nodes if n not in inside), self._condition):
            if guard:
                self._add_branches(body, guard, list(nodes))
                continue
            for node in nodes:
                if node in loops:
                    self._add_loop(body, node, loops[node])
                else:
                    self._add(body, [node])
        for name, x in self._held.items():
            if CONSTANT_NODES in setup:
                node = top.node.add(op_type="Constant", output=[name])
                _tensor(
                    node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR).t, name, x
                )
            else:
                _tensor(top.initializer.add(), name, x)
        top.node.extend(body.node)
        for name in sorted(graph.captured):
            self._declare(top.input.add(name=name), name, self._input_axes(name))
            if OVERRIDDEN in setup:
                top.initializer.append(
                    numpy_helper.from_array(_blank(*graph.types[name]) + True, name)
                )
        for name in graph.outputs:
            self._declare(top.output.add(name=name), name, self._output_axes(name))

    def _input_axes(self, name: str) -> Iterator[int | str | None]:
        for axis, size in enumerate(shape := self._graph.types[name][1]):
            is_batch = FREE_BATCH in self._setup and axis == 0 and len(shape) > 1
            free = f"n{size}" if is_batch or FREE_AXES in self._setup else size
            yield None if UNNAMED_AXES in self._setup else free

    def _output_axes(self, name: str) -> Iterator[int | None]:
        is_free = not self._setup.isdisjoint((FREE_BATCH, FREE_AXES, UNNAMED_AXES))
        return (None if is_free else size for size in self._graph.types[name][1])

    def _declare(
        self, port: onnx.ValueInfoProto, name: str, axes: Iterator[int | str | None]
    ) -> None:
        tensor = port.type.tensor_type
        tensor.elem_type = _code(self._graph.types[name][0])
        tensor.shape.SetInParent()  # a scalar has a shape too
        for size in axes:
            axis = tensor.shape.dim.add()
            if size is not None:
                setattr(axis, "dim_param" if isinstance(size, str) else "dim_value", size)

    def _source(self, node: Node, port: str) -> str:
        name = node.inputs.get(port, port and f"{node.outputs[0]}_{port}")
        if port and (name in self._graph.constants or port not in node.inputs):
            self._held[name] = self._calls[node.outputs][0][port]
        return name

    def _add(
        self, target: onnx.GraphProto, nodes: Iterable[Node], renamed: Mapping[str, str] = {}
    ) -> None:
        for node in nodes:
            (inputs, attrs), schema = self._calls[node.outputs], schemas()[node.op]
            sources = [self._source(node, port) for port in input_ports(node.op, inputs)]
            made = iter(renamed.get(name, name) for name in node.outputs)
            outputs = [
                next(made) if used else "" for used in output_places(node.op, len(node.outputs))
            ]
            sources = [renamed.get(name, name) for name in sources]
            written = target.node.add(
                op_type=schema.name, name=f"to_{outputs[0]}", input=sources, output=outputs
            )
            if schema.domain:
                written.domain = schema.domain
            for name, declared, default in _declared(node.op, self._opset):
                if (value := attrs.get(name)) is None:
                    continue
                is_default = (np.float32(value) if type(value) is float else value) == default
                if STATED_DEFAULTS in self._setup or not is_default:
                    written.attribute.append(attribute(declared, value))

    def _condition(self, node: Node) -> str:
        return node.guard if node.guard and self._graph.types[node.guard][0] == "bool" else ""

    def _hold(self, name: str, x: Array) -> str:
        self._held[name] = x
        return name

    def _add_loop(self, target: onnx.GraphProto, loop: Node, inside: Sequence[Node]) -> None:
        for name in sorted(loop.reads.intersection(self._graph.constants)):
            self._hold(name, self._graph.constants[name])

        def declare(port: onnx.ValueInfoProto, like: str) -> None:
            self._declare(port, like, self._output_axes(like))

        self._add(body := onnx.GraphProto(), inside)
        LoopWriter(loop, self._graph, self._hold, declare).write(target, body)

    def _add_branches(self, target: onnx.GraphProto, guard: str, nodes: Sequence[Node]) -> None:
        """Add an If that has the same nodes in both branches."""
        if guard in self._graph.constants:
            self._held[guard] = self._graph.constants[guard]
        others = (node.reads for node in self._graph.nodes if node not in nodes)
        made, needed = (
            [x for n in nodes for x in n.outputs],
            set(self._graph.outputs).union(*others),
        )
        outputs, branches = [name for name in made if name in needed], {}
        for side in ("then", "else"):
            branches[f"{side}_branch"] = branch = onnx.GraphProto(name=f"{side}_{outputs[0]}")
            self._add(branch, nodes, renamed := {name: f"{name}_{side}" for name in made})
            for name in outputs:
                self._declare(branch.output.add(name=renamed[name]), name, self._output_axes(name))
        target.node.append(helper.make_node("If", [guard], outputs, f"to_{outputs[0]}", **branches))


def graph_file(graph: CaseGraph, setup: frozenset[str], details: Mapping[str, Any]) -> bytes:
    """Return the .onnx file that a backend with these details is given for a graph."""
    newest = details.get("opset")
    newest = min(newest, REGISTERED) if isinstance(newest, int) else REGISTERED
    return bytes(graph_model(graph, setup, newest).SerializeToString())
