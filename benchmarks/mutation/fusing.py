"""A correct backend that fuses and reorders all it may, on ONNX Runtime's unoptimised kernels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.dtypes import DTYPES, dtype_name
from kernelproof.core.graph import CaseGraph, Node
from kernelproof.core.tensors import Array
from kernelproof.reference.family import short_name

_NARROW = {"float16": 10, "bfloat16": 16}
_FLOAT32 = 1


class Fusing(OnnxRuntime):
    def __init__(self) -> None:
        super().__init__(optimize="off")
        self.rewrites: Counter[str] = Counter()

    def run_graph(self, graph: CaseGraph, inputs: Mapping[str, Array]) -> Sequence[Array]:
        wide = _widened(graph) if _can_widen(graph) else graph
        if len(graph.nodes) == 1 and wide.types == graph.types:  # it keeps its graph's opset
            return super().run_graph(graph, inputs)
        self.rewrites["float32 throughout"] += wide.types != graph.types
        rewritten = _Rewriter(wide, self.rewrites).graph()
        fed = {name: inputs[name].astype(wide.types[name][0]) for name in rewritten.captured}
        outputs = zip(graph.outputs, super().run_graph(rewritten, fed), strict=True)
        return [x.astype(DTYPES[graph.types[name][0]].numpy) for name, x in outputs]


def _can_widen(graph: CaseGraph) -> bool:
    return not any(
        n.attrs.get(key) for n in graph.nodes for key in ("value", "dtype", "output_dtype")
    )


def _widened(graph: CaseGraph) -> CaseGraph:
    """Return it with every 16-bit float in float32, which skips all their roundings."""
    nodes = [
        replace(node, attrs={**node.attrs, "to": _FLOAT32})
        if node.attrs.get("to") in _NARROW.values()
        else node
        for node in graph.nodes
    ]
    constants = {
        name: x.astype(np.float32) if dtype_name(x) in _NARROW else x
        for name, x in graph.constants.items()
    }
    types = {n: ("float32" if t in _NARROW else t, shape) for n, (t, shape) in graph.types.items()}
    return CaseGraph(nodes, constants, graph.outputs, types)


class _Rewriter:
    """Each rule takes a node whose operands are already rewritten, and returns its result."""

    def __init__(self, graph: CaseGraph, counts: Counter[str]) -> None:
        self._source, self._counts = graph, counts
        self._constants, self._types = dict(graph.constants), dict(graph.types)
        self._makers: dict[str, Node] = {}

    def _plain(self, node: Node) -> Node:
        """Drop an `output_dtype` that says nothing, since ONNX Runtime can't load float16's."""
        names = (node.inputs.get("x_scale", ""), node.outputs[0])
        if (
            short_name(node.op) == "DequantizeLinear"
            and len({self._types[n][0] for n in names}) == 1
        ):
            return replace(node, attrs={**node.attrs, "output_dtype": 0})
        return node

    def graph(self) -> CaseGraph:
        for node in self._source.nodes:
            node = replace(self._plain(node), guard="", loop="")
            rule = getattr(self, f"_{short_name(node.op).lower()}", None)
            is_float = DTYPES[self._types[node.outputs[0]][0]].is_float
            if result := (is_float or short_name(node.op) == "Cast") and rule and rule(node):
                node = Node("onnx.Identity", {"input": result}, node.outputs)
            self._makers.update(dict.fromkeys(node.outputs, node))
        nodes = list(dict.fromkeys(self._makers.values()))
        return CaseGraph(nodes, self._constants, (), self._types).giving(self._source.outputs)

    def _held(self, values: Any, like: str) -> str:
        name, x = f"k{len(self._types)}", np.asarray(values).astype(self._types[like][0])
        self._constants[name], self._types[name] = x, (dtype_name(x), x.shape)
        return name

    def _new(self, node: Node, kind: tuple[str, tuple[int, ...]]) -> str:
        self._types[name := f"n{len(self._types)}"] = kind
        self._makers[name] = replace(node, outputs=(name,))
        return name

    def _binary(self, op: str, a: str, b: str) -> str:
        shape = np.broadcast_shapes(self._types[a][1], self._types[b][1])
        return self._new(Node(f"onnx.{op}", {"A": a, "B": b}, ()), (self._types[a][0], shape))

    def _maker(self, name: str) -> Node | None:
        node = self._makers.get(name)
        return (
            self._maker(node.inputs["input"])
            if node and short_name(node.op) == "Identity"
            else node
        )

    def _with_constant(self, node: Node | None, op: str) -> tuple[str, Array] | None:
        """Return the other operand and the finite constant of a node of this op."""
        names = list(node.inputs.values()) if node and short_name(node.op) == op else []
        for other, name in zip(names, names[::-1], strict=True):
            if name in self._constants and np.isfinite(self._constants[name]).all():
                return other, self._constants[name]
        return None

    def _plus(self, x: str, term: Array) -> str:
        if earlier := self._with_constant(self._maker(x), "Add"):
            self._counts["sums regrouped"] += 1
            x, term = earlier[0], earlier[1] + term
        return self._binary("Add", x, self._held(term, x))

    def _times(self, x: str, factor: Array) -> str:
        maker = self._maker(x)
        if earlier := self._with_constant(maker, "Mul"):
            self._counts["factors merged"] += 1
            return self._times(earlier[0], earlier[1] * factor)
        if earlier := self._with_constant(maker, "Add"):
            self._counts["factors distributed"] += 1
            return self._plus(self._times(earlier[0], factor), earlier[1] * factor)
        if maker and (folded := self._into_weights(maker, factor)):
            self._counts["factors folded into weights"] += 1
            return self._new(folded, self._types[x])
        return self._binary("Mul", x, self._held(factor, x))

    def _into_weights(self, node: Node, factor: Array) -> Node | None:
        shape, fed = self._types[node.outputs[0]][1], next(iter(node.inputs.values()), "")
        weights = dict(list(node.inputs.items())[1:])
        if (
            factor.ndim > len(shape)
            or not weights
            or not set(weights.values()) <= self._constants.keys()
        ):
            return None
        full = factor.reshape((1,) * (len(shape) - factor.ndim) + factor.shape)
        if short_name(node.op) == "Conv" and full.size == full.shape[1] in (1, shape[1]):
            factors = {"W": full.reshape(-1, *[1] * (len(shape) - 1)), "B": full.ravel()}
        elif short_name(node.op) in ("MatMul", "Gemm") and factor.size == 1:
            factors = dict.fromkeys(weights, factor.reshape(()))
        else:
            return None
        scaled = {p: self._held(self._constants[x] * factors[p], fed) for p, x in weights.items()}
        return replace(node, inputs={**node.inputs, **scaled})

    def _add(self, node: Node) -> str | None:
        return (found := self._with_constant(node, "Add")) and self._plus(*found)

    def _mul(self, node: Node) -> str | None:
        return (found := self._with_constant(node, "Mul")) and self._times(*found)

    def _sub(self, node: Node) -> str | None:
        found = (
            self._with_constant(node, "Sub") if node.inputs["A"] not in self._constants else None
        )
        return found and self._plus(found[0], -found[1])

    def _div(self, node: Node) -> str | None:
        found = (
            self._with_constant(node, "Div") if node.inputs["A"] not in self._constants else None
        )
        self._counts["reciprocals"] += bool(found)
        return self._times(found[0], 1 / found[1]) if found and found[1].all() else None

    def _matmul(self, node: Node) -> str | None:
        """Take scalar factors out of a product, which then sums the levels of a quantised one."""
        inputs, factor = dict(node.inputs), None
        for port in ("A", "B") if short_name(node.op) == "MatMul" else ("X", "W"):
            if (found := self._with_constant(self._maker(inputs[port]), "Mul")) and not found[
                1
            ].ndim:
                inputs[port], factor = found[0], found[1] if factor is None else factor * found[1]
        if factor is None:
            return None
        self._counts["factors moved past a product"] += 1
        product = self._new(replace(node, inputs=inputs), self._types[node.outputs[0]])
        return self._binary("Mul", product, self._held(factor, product))

    def _conv(self, node: Node) -> str | None:
        return None if "B" in node.inputs else self._matmul(node)

    def _batchnormalization(self, node: Node) -> str | None:
        x, *others = node.inputs.values()
        if not set(others) <= self._constants.keys() or len(self._types[x][1]) < 2:
            return None
        self._counts["batch norms folded"] += 1
        along = (-1, *[1] * (len(self._types[x][1]) - 2))
        scale, bias, mean, variance = (self._constants[name].reshape(along) for name in others)
        factor = scale / np.sqrt(variance + np.float32(node.attrs["epsilon"]))
        return self._plus(self._times(x, factor), bias - mean * factor)

    def _sum(self, node: Node) -> str:
        self._counts["sums reversed"] += 1
        inputs = dict(zip(node.inputs, list(node.inputs.values())[::-1], strict=True))
        return self._new(replace(node, inputs=inputs), self._types[node.outputs[0]])

    def _cast(self, node: Node) -> str:
        """Keep casts apart, since ONNX Runtime merges them even with its optimiser off."""
        return self._new(node, self._types[node.outputs[0]])

    def _dequantizelinear(self, node: Node) -> str | None:
        levels, *parameters = node.inputs.values()
        result, kind = node.outputs[0], self._types[node.outputs[0]]
        if any(x not in self._constants or self._constants[x].ndim for x in parameters):
            return None
        scale, zero, *_ = *(self._constants[x].astype(kind[0]) for x in parameters), np.array(0)
        maker, ends = self._maker(levels), DTYPES[self._types[levels][0]]
        if (
            maker
            and short_name(maker.op) == "QuantizeLinear"
            and [*maker.inputs.values()][1:] == parameters
        ):
            self._counts["levels skipped"] += 1
            low, high = (
                self._held((end - zero) * scale, result) for end in (ends.lowest, ends.largest)
            )
            inputs = {"input": maker.inputs["x"], "min": low, "max": high}
            return self._new(Node("onnx.Clip", inputs, ()), kind) if kind[0] == "float32" else None
        if kind[0] != "float32":
            return None
        floats = self._new(Node("onnx.Cast", {"input": levels}, (), {"to": _FLOAT32}), kind)
        centred = self._binary("Sub", floats, self._held(zero, result))
        return self._binary("Mul", centred, self._held(scale, result))
