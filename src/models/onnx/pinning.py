"""Replacing random ops with nodes that read fixed numbers, so that two runs can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core import Array
from ..model import RandomCall
from .alone import header_of
from .drawing import enlarged
from .functions import every_graph

_TABLE = 16_381  # numbers for each node; a prime, so that no two rows of a tensor are alike
_DRAWING = ("RandomNormal", "RandomUniform")
RANDOM = (*_DRAWING, *(f"{op}Like" for op in _DRAWING), "Bernoulli", "Multinomial")
_CAST_LIKE = 15  # the opset that brought it


@dataclass
class Pinned:
    stand_ins: dict[str, str] = field(default_factory=dict)  # the node that each new one stands for
    calls: dict[str, RandomCall] = field(default_factory=dict)  # by the name of such a node


def pin(model: onnx.ModelProto, opset: int) -> Pinned:
    """Rewrite the model's random nodes, and return what became of them."""
    pinned, graphs = Pinned(), list(every_graph(model.graph))
    zeros = set().union(*map(_zero_scalars, graphs))
    for graph in reversed(graphs):  # a copy must be of a finished body
        for index, node in reversed(list(enumerate(graph.node))):
            if node.domain in ("", "ai.onnx") and (node.op_type in RANDOM or _drops(node, zeros)):
                name, rng = (
                    node.name or node.output[0],
                    np.random.default_rng(len(pinned.stand_ins)),
                )
                pinner = _Pinner(node, rng, opset)
                pinned.stand_ins |= {new.name: name for new in pinner.nodes}
                pinned.calls[name] = enlarged(node, header_of(model))
                del graph.node[index]
                for new in reversed(pinner.nodes):
                    graph.node.insert(index, new)
    return pinned


def _drops(node: onnx.NodeProto, zeros: set[str]) -> bool:
    """Say whether a node is a Dropout that may be in training mode, with a ratio above zero."""
    return node.op_type == "Dropout" and any(node.input[2:]) and zeros.isdisjoint(node.input[1:])


def _zero_scalars(graph: onnx.GraphProto) -> set[str]:
    held = {tensor.name: tensor for tensor in graph.initializer}
    held |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    scalars = (name for name, tensor in held.items() if tensor.data_type and not tensor.dims)
    return {name for name in scalars if not numpy_helper.to_array(held[name])}


class _Pinner:
    """The nodes that stand for one random node."""

    def __init__(self, node: onnx.NodeProto, rng: np.random.Generator, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._output = node.output[0]
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        like = node.input[0] if node.input else ""
        floats = self._add("Cast", like, to=onnx.TensorProto.FLOAT) if like else ""
        dtype = attrs.get("dtype")
        if node.op_type == "Dropout":
            self._drop(node, rng, floats, opset)
            return
        if node.op_type == "Bernoulli":
            drawn = self._add("Less", self._table(rng.random, floats), floats)
        elif node.op_type == "Multinomial":  # the largest logit, once Gumbel's noise is added
            rows = self._add("Reshape", floats, _sizes([0, 1, -1]))
            logits = self._add("Tile", rows, _sizes([1, attrs.get("sample_size", 1), 1]))
            noisy = self._add("Add", logits, self._table(rng.gumbel, logits))
            drawn = self._add("ArgMax", noisy, axis=2, keepdims=0)
            dtype = dtype or onnx.TensorProto.INT32
        else:
            floats = floats or self._add("ConstantOfShape", _sizes(attrs["shape"]))
            if "Normal" in node.op_type:
                centre, scale = attrs.get("mean", 0), attrs.get("scale", 1)
                drawn = self._table(lambda size: rng.normal(centre, scale, size), floats)
            else:
                low, high = attrs.get("low", 0), attrs.get("high", 1)
                drawn = self._table(lambda size: rng.uniform(low, high, size), floats)
        if like and not dtype and opset >= _CAST_LIKE:
            self._add("CastLike", drawn, like)
        else:
            self._add("Cast", drawn, to=dtype or onnx.TensorProto.FLOAT)
        self.nodes[-1].output[0] = self._output

    def _drop(
        self, node: onnx.NodeProto, rng: np.random.Generator, floats: str, opset: int
    ) -> None:
        data, ratio, training = node.input
        share = self._add("Cast", ratio, to=onnx.TensorProto.FLOAT) if ratio else np.float32(0.5)
        share = self._add("Where", training, share, np.float32(0))
        kept = self._add("Not", self._add("Less", self._table(rng.random, floats), share))
        if any(node.output[1:]):
            self._add("Identity", kept)
            self.nodes[-1].output[0] = node.output[1]
        scaled = self._add("Div", floats, self._add("Sub", np.float32(1), share))
        dropped = self._add("Mul", scaled, self._add("Cast", kept, to=onnx.TensorProto.FLOAT))
        if opset >= _CAST_LIKE:
            self._add("CastLike", dropped, data)
        self.nodes[-1].output[0] = self._output

    def _table(self, draw: Callable[..., Any], like: str) -> str:
        """Add the nodes that repeat a table of drawn numbers to the shape of a tensor."""
        places = self._add("Range", np.int64(0), self._add("Size", like), np.int64(1))
        table = draw(size=_TABLE).astype(np.float32)
        flat = self._add("Gather", table, self._add("Mod", places, np.int64(_TABLE)))
        return self._add("Reshape", flat, self._add("Shape", like))

    def _add(self, op: str, *inputs: Any, **attrs: Any) -> str:
        sources = [
            x
            if isinstance(x, str)
            else self._add("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        name = f"{self._output}/pinned/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, sources, [name], name, **attrs))
        return name


def _sizes(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)
