"""The floats that an optimiser rounds to levels by design, to fuse a quantised product."""

from collections.abc import Iterator, Mapping

from ...core.graph import Graph, Node
from ...core.tensors import Array
from ..bounds.arithmetic import finite_magnitude

_PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
_ABSORBED = {"Relu", "Clip"}  # by the QuantizeLinear after them
_STEPS = 127  # from zero to the largest value


def steps_of_fusion(
    node: Node, graph: Graph[Node], values: Mapping[str, Array]
) -> Iterator[tuple[str, float]]:
    """Yield each input of the node that may be put on levels, with the step between those."""
    if node.op_type not in _PRODUCTS:
        return
    (first, data), (second, weights), *biases = node.inputs.items()
    makers = {each.outputs[0]: each for each in graph.nodes if each.op_type == "DequantizeLinear"}

    def step(name: str) -> float:
        if name in makers:
            return _largest(values[makers[name].inputs["x_scale"]])
        return _largest(values[name]) / _STEPS

    if data in makers and _is_requantised(node, graph):
        if weights in graph.constants:
            yield second, step(weights)
        yield from (
            (port, step(data) * step(weights)) for port, x in biases if x in graph.constants
        )
    if weights in makers and makers[weights].inputs["x"] in graph.constants:
        has_8_bits = data in makers and values[makers[data].inputs["x"]].itemsize == 1
        if not has_8_bits and "Conv" not in node.op_type:
            yield first, _largest(values[data]) / _STEPS


def _largest(x: Array) -> float:
    return float(finite_magnitude(x).max(initial=0))


def _is_requantised(node: Node, graph: Graph[Node]) -> bool:
    return any(
        reader.op_type == "QuantizeLinear"
        or (reader.op_type in _ABSORBED and _is_requantised(reader, graph))
        for reader in graph.nodes
        if node.outputs[0] in reader.reads
    )
