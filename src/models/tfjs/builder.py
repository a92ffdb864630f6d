"""Writing a graph model in TensorFlow.js's format."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtype_name, dtype_of
from ..model import Model
from .reading import assemble

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "bool": "DT_BOOL"}


class GraphBuilder:
    """Builds a graph model. Methods return a node's name; unread nodes are the outputs."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.functions: list[dict[str, Any]] = []
        self.specs: list[dict[str, Any]] = []
        self.data = bytearray()

    def input(self, name: str, shape: list[int], dtype: str = "float32") -> str:
        dims = {"shape": {"dim": [{"size": str(size)} for size in shape]}}
        return self.add("Placeholder", name=name, dtype=np.dtype(dtype), shape=dims)

    def constant(self, values: Any) -> str:
        array = np.asarray(values)
        row = dtype_of(array)
        array = array.astype("float32" if row.is_float else "bool" if row.is_bool else "int32")
        name = self.add("Const", dtype=array.dtype)
        self.specs.append({"name": name, "shape": list(array.shape), "dtype": dtype_name(array)})
        self.data += array.tobytes()
        return name

    def add(self, op: str, *inputs: Any, name: str = "", **attrs: Any) -> str:
        """Add a node. An input that isn't a node's name becomes a constant."""
        edges = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = name or f"{op.lstrip('_')}_{len(self.nodes)}"
        encoded = {key: _attribute(value) for key, value in attrs.items()}
        self.nodes.append({"name": name, "op": op, "input": edges, "attr": encoded})
        return name

    def document(self) -> dict[str, Any]:
        topology = {"node": self.nodes, "library": {"function": self.functions}, "versions": {}}
        manifest = [{"paths": ["weights.bin"], "weights": self.specs}]
        return {"format": "graph-model", "modelTopology": topology, "weightsManifest": manifest}

    def model(self, label: str) -> Model:
        return assemble(label, self.document(), self.specs, bytes(self.data))

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weights.bin").write_bytes(self.data)
        (path := folder / "model.json").write_text(json.dumps(self.document()))
        return path


def _attribute(value: Any) -> dict[str, Any]:
    """Encode an attribute as model.json has it. A dict is taken to be encoded already."""
    match value:
        case dict():
            return value
        case list():
            items = [_attribute(item) for item in value]
            return {"list": {kind: [item[kind] for item in items] for kind in items[0]}}
        case bool():
            return {"b": value}
        case int():
            return {"i": str(value)}
        case float():
            return {"f": value}
        case str():
            return {"s": base64.b64encode(value.encode()).decode()}
    return {"type": _TYPES[value.name]}
