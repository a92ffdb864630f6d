"""An ONNX model, in `onnx.*` ops."""

import copy
import weakref
from collections.abc import Iterable, Mapping, Sequence, Set as AbstractSet
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ...core import Array, Tensors
from ...reference.machine import Machine, Tensor
from ..model import InputSpec, Model, Steps, Wire, finished
from ..source import ModelSource, flattened
from .execution import Execution
from .exposing import with_outputs
from .external import stored_chunks
from .lowered import LoweredModel
from .program import Program
from .scratch import Scratch


class OnnxModel(Model):
    family = "onnx"
    usual_runtime = "onnxruntime"
    computes_parts = True
    second_opinions = MappingProxyType(
        {
            "onnx.reference": "kernelproof.backends.onnx.evaluator:Evaluator",
            "onnxruntime": "onnxruntime",
            "openvino": "openvino:precision=f32",
        }
    )

    def __init__(
        self,
        label: str,
        source: ModelSource,
        inputs: Sequence[InputSpec],
        program: Program,
        scratch: Scratch,
    ) -> None:
        self.label, self.source, self.inputs = label, source, inputs
        self.program, self.sources, self._scratch = program, program.sources, scratch

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        results = yield from Execution(machine).run(self.program, feeds)
        return {
            name: flattened(value) if name in self.source.structured else machine.read(value)
            for name, value in zip(self.program.outputs, results, strict=True)
        }

    def compute(self, machine: Machine, name: str, values: dict[str, Any]) -> Array:
        part, constants = self.program.leading_to(name, values), self.program.constants
        read = {x: values[x] if x in values else constants[x] for x in part.captured}
        running = Execution(machine).run(part, read, top=False)
        for output, value in zip(part.outputs, finished(running) or (), strict=True):
            values.setdefault(output, value)
        return flattened(values[name]) if name in self.source.structured else values[name]

    def weights(self) -> Iterable[Array]:
        return [x for program in self.program.nested() for x in program.constants.values()]

    def stored_bytes(self) -> Iterable[bytes]:
        path = (self.unpinned or self.source).path
        return stored_chunks(Path(path)) if path else super().stored_bytes()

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
        proto = with_outputs(source := self.unpinned or self.source, wires, alone=alone)
        other.source = replace(self.source, outputs=other.program.outputs)
        if source.path:  # a loader that was given a file gets one again
            other.source = replace(other.source, path=self._scratch.saved(proto))
            weakref.finalize(other, Path(other.source.path).unlink, missing_ok=True)
        else:
            other.source = replace(other.source, data=proto.SerializeToString())
        return other

    def for_families(self, families: AbstractSet[str]) -> Model | None:
        if self.family in families:
            return self
        return LoweredModel(self, self.program) if LoweredModel.family in families else None
