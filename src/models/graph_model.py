"""The model of any format whose nodes are calls of registered ops, with no control flow."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core import Array, Case, Tensors
from ..core.errors import naming
from ..core.graph import CaseGraph
from ..reference.family import family_of, resolved
from ..reference.machine import Machine, Tensor
from ..reference.op import require
from ..reference.registry import get_op, kind_of
from .model import InputSpec, Model, Steps, Wire
from .source import ModelSource


class GraphModel(Model):
    """A model that is a plain graph. `data` is its file, and its format has its family's name."""

    def __init__(
        self, label: str, data: bytes, inputs: Sequence[InputSpec], graph: CaseGraph
    ) -> None:
        known, nodes = {*graph.constants, *(spec.name for spec in inputs)}, []
        with naming(label):
            for node in graph.nodes:
                require(node.reads <= known, f"{node.op} reads a tensor that no earlier node makes")
                known.update(node.outputs)
                # Defaults are filled in here, since a worker may not have the ops.
                call = get_op(node.op).complete(Case(node.op, node.inputs, node.attrs))  # type: ignore[arg-type]
                nodes.append(replace(node, attrs=call.attrs))
            is_made = graph.outputs and known.issuperset(graph.outputs)
            require(nodes and is_made, "no node makes its outputs")
        self.label, self.inputs, self.family = label, inputs, family_of(nodes[0].op).name
        self.source = ModelSource(self.family, "", data, graph.outputs)
        types: Any = {spec.name: (spec.dtype, spec.shape) for spec in inputs}
        self._graph = replace(graph, nodes=nodes, types=types).giving(graph.outputs)

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        values = {**self._graph.constants, **feeds}
        yield from machine.walk(self._graph.schedule, values, machine.step)
        return {name: machine.read(values[name]) for name in self._graph.outputs}

    def weights(self) -> Iterable[Array]:
        return self._graph.constants.values()

    def wiring(self) -> list[Wire]:
        return [
            Wire(name, node.outputs[0], node.op, tuple(sorted(node.reads)), kind_of(node.op))
            for node in self._graph.nodes
            for name in node.outputs
        ]

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        other, kept = copy.copy(self), () if alone else self._graph.outputs
        other._graph = graph = self._graph.giving(tuple(dict.fromkeys([*kept, *wires])))
        model_format = family_of(graph.nodes[0].op).model_format
        write = resolved(model_format.write) if model_format and model_format.write else None
        data = write(graph, setup=frozenset(), details={}) if write else self.source.data
        other.source = replace(self.source, data=data, outputs=graph.outputs)
        return other
