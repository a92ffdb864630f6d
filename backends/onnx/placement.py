"""Which nodes ONNX Runtime leaves to the CPU, from its most verbose log."""

import re
from collections.abc import Iterable

import onnx

from .providers import CPU

_PLACED = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_NODE = re.compile(r"VerifyEachNode\w*\]  +(\w+) \((.*)\)$")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def on_host(log: Iterable[str], model: onnx.ModelProto) -> list[tuple[str, str]]:
    """Return the name and op of each node that runs on the CPU."""
    nodes, is_host = [], False
    for line in log:
        if placed := _PLACED.search(line):
            is_host = placed[2] == CPU
            if is_host and placed[1] == "All nodes":
                return [(node.name, node.op_type) for node in model.graph.node]
        elif is_host and (node := _NODE.search(_COLOURS.sub("", line).rstrip())):
            nodes.append((node[2], node[1]))
    return nodes
