"""The nodes of a GraphDef, from the JSON form of its protocol buffer."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core import to_text
from ...core.errors import UsageError

# TensorFlow.js narrows every dtype to one of its own. The numbers are those of types.proto.
_DTYPES = {
    **dict.fromkeys(("DT_FLOAT", "DT_DOUBLE", "DT_HALF", 1, 2, 19), "float32"),
    **dict.fromkeys(("DT_INT32", "DT_UINT8", "DT_INT8", "DT_INT64", 3, 4, 6, 9), "int32"),
    **dict.fromkeys(("DT_BOOL", 10), "bool"),
    **dict.fromkeys(("DT_STRING", 7), "string"),
    **dict.fromkeys(("DT_COMPLEX64", "DT_COMPLEX128", 8, 18), "complex64"),
}
# Inside a function an edge names the output that it takes. These come second.
_SECOND_OUTPUTS = {
    *(("TopKV2", "indices"), ("Unique", "idx"), ("UniqueV2", "idx"), ("ListDiff", "idx")),
    *(("NonMaxSuppressionV4", "valid_outputs"), ("NonMaxSuppressionV5", "selected_scores")),
    *(("MaxPoolWithArgmax", "argmax"), ("TensorListPopBack", "tensor")),
}


class Edge(NamedTuple):
    node: str
    output: int = 0


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[Edge, ...] = ()
    after: tuple[str, ...] = ()  # control dependencies
    attrs: Mapping[str, Any] | None = None

    def get(self, name: str, default: Any = None) -> Any:
        value = (self.attrs or {}).get(name)
        return default if value is None else value

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise UsageError(f"it lacks the attribute {name!r}")
        return value

    @property
    def sources(self) -> tuple[str, ...]:
        return (*(edge.node for edge in self.inputs), *self.after)


def parse_edge(text: str, ops: Mapping[str, str]) -> Edge:
    """Read "node", "node:1" or, in a function, "node:output:1". `ops` is by node."""
    name, *rest = text.split(":")
    second = len(rest) == 2 and (ops.get(name), rest[0]) in _SECOND_OUTPUTS
    return Edge(name, int(rest[-1]) + second if rest else 0)


def parse_nodes(entries: list[Any]) -> dict[str, Node]:
    ops = {entry["name"]: entry["op"] for entry in entries}
    nodes: dict[str, Node] = {}
    for entry in entries:
        if (name := entry["name"]) in nodes:
            raise UsageError(f"two nodes are named {name!r}")
        if not isinstance(name, str) or not isinstance(entry["op"], str):
            raise UsageError(f"the name and the op of the node {name!r} must be strings")
        edges = entry.get("input") or []
        nodes[name] = Node(
            name,
            entry["op"],
            tuple(parse_edge(edge, ops) for edge in edges if not edge.startswith("^")),
            tuple(edge[1:].partition(":")[0] for edge in edges if edge.startswith("^")),
            {key: _attribute(value) for key, value in (entry.get("attr") or {}).items()},
        )
    return nodes


def parse_shape(shape: Any) -> tuple[int | None, ...] | None:
    if shape is None or shape.get("unknownRank"):
        return None
    sizes = [int(axis.get("size", 0)) for axis in shape.get("dim", [])]
    return tuple(None if size < 0 else size for size in sizes)


def _attribute(value: Any) -> Any:
    for kind, content in value.items():
        if kind == "list":
            return [_scalar(key, item) for key, items in content.items() for item in items]
        return _scalar(kind, content)
    return None


def _scalar(kind: str, value: Any) -> Any:
    match kind:
        case "s":
            return to_text(bytes(value) if isinstance(value, list) else base64.b64decode(value))
        case "i":
            return int(value)
        case "f":
            return float(value)
        case "b":
            return bool(value)
        case "type":
            return _DTYPES.get(value, value)
        case "shape":
            return parse_shape(value)
        case "func":
            return value["name"]
    return None
