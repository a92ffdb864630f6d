"""Replacing calls of a model's own functions with their bodies."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

import onnx
from onnx import inliner

from ...core.errors import UsageError
from ..model import MAX_NODES

_MAX_EXPANDED_GIB = 1  # half of what protobuf can hold
_Key = tuple[str, str, str]


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield the nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from every_node(graph.node)


def every_graph(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then the subgraphs of its nodes."""
    yield graph
    for node in every_node(graph.node):
        yield from (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _called(nodes: Iterable[onnx.NodeProto]) -> list[_Key]:
    return [(node.domain, node.op_type, node.overload) for node in every_node(nodes)]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inline a model's functions, once it is known that they don't expand to a vast graph."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    bodies = {key: _called(function.node) for key, function in functions.items()}
    nodes: dict[_Key, int] = {}
    sizes: dict[_Key, int] = {}
    try:
        for key in filter(bodies.__contains__, TopologicalSorter(bodies).static_order()):
            nodes[key] = 1 + sum(nodes.get(call, 1) for call in bodies[key])
            sizes[key] = functions[key].ByteSize() + sum(sizes.get(c, 0) for c in bodies[key])
    except CycleError as error:
        name = error.args[1][0][1]
        raise UsageError(f"the function {name!r} calls itself; export it again") from None
    calls = _called(model.graph.node)
    if sum(nodes.get(call, 1) for call in calls) > MAX_NODES:
        raise UsageError(f"past the limit of {MAX_NODES:,} nodes")
    if sum(sizes.get(call, 0) for call in calls) > _MAX_EXPANDED_GIB * 2**30:
        raise UsageError(f"its functions expand past the limit of {_MAX_EXPANDED_GIB} GiB")
    if not functions:
        return model
    # The inliner leaves the model without the opsets that only its functions import.
    imported = {entry.domain for entry in model.opset_import}
    theirs = {entry.domain: entry for f in model.functions for entry in f.opset_import}
    model.opset_import.extend(entry for domain, entry in theirs.items() if domain not in imported)
    return inliner.inline_local_functions(model)
