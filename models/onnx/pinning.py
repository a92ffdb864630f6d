"""Replacing random ops with nodes that read fixed numbers, so that two runs can be compared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.tensors import Array
from .functions import every_graph

_TABLE = 16_381  # numbers for each node; a prime, so that no two rows of a tensor are alike
_DRAWING = ("RandomNormal", "RandomUniform")
RANDOM = (*_DRAWING, *(f"{op}Like" for op in _DRAWING), "Bernoulli", "Multinomial")
_CAST_LIKE = 15  # the opset that brought it


def pin(model: onnx.ModelProto, opset: int) -> dict[str, str]:
    """Rewrite the model. Return, for each new node's name, that of the node that it stands for."""
    stand_ins: dict[str, str] = {}
    for graph in reversed(list(every_graph(model.graph))):  # a copy must be of a finished body
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type in RANDOM and node.domain in ("", "ai.onnx"):
                pinner = _Pinner(node, np.random.default_rng(len(stand_ins)), opset)
                stand_ins |= {new.name: node.name or node.output[0] for new in pinner.nodes}
                del graph.node[index]
                for new in reversed(pinner.nodes):
                    graph.node.insert(index, new)
    return stand_ins


class _Pinner:
    """The nodes that stand for one random node."""

    def __init__(self, node: onnx.NodeProto, rng: np.random.Generator, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._output = node.output[0]
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        like = node.input[0] if node.input else ""
        floats = self._add("Cast", like, to=onnx.TensorProto.FLOAT) if like else ""
        dtype = attrs.get("dtype")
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
