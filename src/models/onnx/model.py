"""An ONNX model, in `onnx.*` ops."""

import copy
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence, Set as AbstractSet
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import MappingProxyType

from ...core import Array, Tensors
from ...reference.machine import Machine, Tensor
from ..model import InputSpec, Model, Steps, Wire
from ..source import ModelSource, flattened
from .execution import Execution
from .exposing import with_outputs
from .external import external_chunks
from .lowered import LoweredModel
from .program import Program


class OnnxModel(Model):
    family = "onnx"
    usual_runtime = "onnxruntime"
    second_opinions = MappingProxyType(
        {
            "onnx.reference": "kernelproof.backends.onnx.evaluator:Evaluator",
            "onnxruntime": "onnxruntime",
            "openvino": "openvino:precision=f32",
        }
    )

    def __init__(
        self, label: str, source: ModelSource, inputs: Sequence[InputSpec], program: Program
    ) -> None:
        self.label, self.source, self.inputs = label, source, inputs
        self.program = program

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        results = yield from Execution(machine).run(self.program, feeds)
        return {
            name: flattened(value) if name in self.source.structured else machine.read(value)
            for name, value in zip(self.program.outputs, results, strict=True)
        }

    def weights(self) -> Iterable[Array]:
        return [x for program in self.program.nested() for x in program.constants.values()]

    def stored_bytes(self) -> Iterable[bytes]:
        if not self.source.path:
            return super().stored_bytes()
        content = (path := Path(self.source.path)).read_bytes()
        return chain([content], external_chunks(content, path))

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        _, *branches = self.program.nested()
        steps = (step for branch in branches for step in branch.nodes)
        return [
            (step.node, step.call.op) for step in steps if not step.branches and not step.opaque
        ]

    def steering(self) -> tuple[AbstractSet[str], list[float]]:
        return self.program.steering()

    def node_names(self) -> Iterable[str]:
        return [step.node for program in self.program.nested() for step in program.nodes]

    def wiring(self) -> Sequence[Wire]:
        return self.program.wiring()

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        other = copy.copy(self)
        other.program = self.program.giving(
            tuple(dict.fromkeys([*(() if alone else self.program.outputs), *wires]))
        )
        data = with_outputs(self.unpinned or self.source, wires, alone=alone)
        other.source = replace(self.source, data=data, outputs=other.program.outputs)
        if self.source.path:  # a loader that was given a file gets one again
            with NamedTemporaryFile(suffix=".onnx", delete=False) as file:
                weakref.finalize(other, os.unlink, file.name)
                file.write(data)
            other.source = replace(other.source, data=b"", path=file.name)
        return other

    def for_families(self, families: AbstractSet[str]) -> Model | None:
        if self.family in families:
            return self
        return LoweredModel(self, self.program) if LoweredModel.family in families else None
