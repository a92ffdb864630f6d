"""A runtime for the tiny family. With `fuse=wrongly`, its optimiser has a fault to find."""

import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import tiny_family  # noqa: F401  (kernelproof finds the family through this import)

import kernelproof

KERNELS = {
    "tiny.Dense": lambda x, weight: x @ weight,
    "tiny.Rectify": lambda x: np.maximum(x, 0),
    "tiny.Flip": lambda x: x.T.copy(),
}


class Tiny(kernelproof.Backend):
    name = "tiny"
    model_formats = frozenset({"tiny"})

    def __init__(self, fuse: str = "rightly") -> None:
        self._ceiling = 1 if fuse == "wrongly" else np.inf

    def ops(self) -> set[str]:
        return set(KERNELS)

    def run(self, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> list[Any]:
        return [KERNELS[op](**inputs)]

    def run_graph(self, graph: Any, inputs: Mapping[str, Any]) -> list[Any]:
        tensors, products = {**graph.constants, **inputs}, set()
        for node in graph.nodes:
            operands = {port: tensors[name] for port, name in node.inputs.items()}
            if node.op == "tiny.Rectify" and node.inputs["x"] in products:
                tensors[node.outputs[0]] = np.clip(operands["x"], 0, self._ceiling)
            else:
                tensors[node.outputs[0]] = KERNELS[node.op](**operands)
            if node.op == "tiny.Dense":
                products.add(node.outputs[0])
        return [tensors[name] for name in graph.outputs]

    def load_model(self, source: kernelproof.ModelSource) -> kernelproof.LoadedModel:
        return TinyModel(self, json.loads(source.data))


class TinyModel(kernelproof.LoadedModel):
    def __init__(self, backend: Tiny, file: dict[str, Any]) -> None:
        constants = {
            name: np.array(tensor["values"], tensor["dtype"]).reshape(tensor["shape"])
            for name, tensor in file["constants"].items()
        }
        nodes = [SimpleNamespace(**node) for node in file["nodes"]]
        self._backend = backend
        self._graph = SimpleNamespace(nodes=nodes, constants=constants, outputs=file["outputs"])

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self._backend.run_graph(self._graph, inputs)
