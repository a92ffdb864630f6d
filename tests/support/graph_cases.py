"""Graphs written by hand, and optimisers with planted faults."""

import os

import numpy as np
import onnx
from onnx import numpy_helper

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.errors import Unsupported
from kernelproof.reference.drawing.draw import Draw, Theme
from kernelproof.reference.drawing.values import Filler, Palette
from kernelproof.reference.family import family_of, resolved
from kernelproof.reference.graphs.builder import Value
from kernelproof.reference.graphs.evaluation import evaluate


def graph_of(build, *inputs, dtype="float32", idiom="onnx.arithmetic"):
    """The evaluation of what `build(g, *inputs)` returns."""
    draw = Draw(lambda size, site: 0, dtype, Theme.SMALL)
    builder = resolved(family_of(idiom).builder)
    g = builder(idiom, draw, Filler(np.random.default_rng(0), Palette.NORMAL))
    built = build(g, *(g.fed(np.asarray(x).astype(dtype)) for x in inputs))
    g.outputs = [y.name for y in ([built] if isinstance(built, Value) else built)]
    return evaluate(g.case())


def pairs(model, first, second):
    makers = {node.output[0]: node for node in model.graph.node if node.op_type == first}
    readers = (node for node in model.graph.node if node.op_type == second)
    return [(makers[x], node) for node in readers for x in node.input[:1] if x in makers]


class Planted(OnnxRuntime):
    """Unoptimised, but for one rewrite."""

    def __init__(self):
        super().__init__(optimize="off")

    def prepare(self, model):
        self.rewrite(model)
        return super().prepare(model)


class TwoFaults(Planted):
    """One fusion of Gemm and Sum, which forgets both alpha and transB."""

    def rewrite(self, model):
        for gemm, _ in pairs(model, "Gemm", "Sum"):
            kept = [each for each in gemm.attribute if each.name not in ("alpha", "transB")]
            gemm.ClearField("attribute")
            gemm.attribute.extend(kept)


class HalfWeights(Planted):
    def rewrite(self, model):
        weights = {name for matmul, _ in pairs(model, "MatMul", "Add") for name in matmul.input}
        for tensor in model.graph.initializer:
            if tensor.name in weights and tensor.data_type == onnx.TensorProto.FLOAT:
                rounded = numpy_helper.to_array(tensor).astype("f2").astype("f4")
                tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))


class WrongAlone(Planted):
    def rewrite(self, model):
        for node in model.graph.node:
            node.op_type = "Abs" if node.op_type == "Relu" else node.op_type


class LacksItsOwnKernel(Planted):
    def rewrite(self, model):
        if pairs(model, "Relu", "Clip"):
            raise RuntimeError("Could not find an implementation for ReluClip")


class LacksRelu(Planted):
    def rewrite(self, model):
        if any(node.op_type == "Relu" for node in model.graph.node):
            raise RuntimeError("Could not find an implementation for Relu")


class RefusesGraphs(Planted):
    def rewrite(self, model):
        if len(model.graph.node) > 1:
            raise Unsupported("one node at a time")


class Crashes(Planted):
    def rewrite(self, model):
        if pairs(model, "Relu", "Clip"):
            os._exit(7)


class Unchanged(Planted):
    def rewrite(self, model):
        pass


class RunsOnce(Planted):
    """A counted loop tests its count after the first trip."""

    def rewrite(self, model):
        for place, node in reversed(list(enumerate(model.graph.node))):
            if node.op_type == "Loop" and node.input[0]:
                model.graph.initializer.append(numpy_helper.from_array(np.array(1), "once"))
                at_least = onnx.helper.make_node("Max", [node.input[0], "once"], ["trips"])
                node.input[0] = "trips"
                model.graph.node.insert(place, at_least)
