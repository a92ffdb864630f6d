"""An ONNX model, in `onnx.*` ops."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet

from ...core.tensors import Array
from ..model import InputSpec, Machine, Model, Steps, Tensors
from ..source import ModelSource
from .lowered import LoweredModel
from .program import Execution, Program


class OnnxModel(Model):
    family = "onnx"

    def __init__(
        self, label: str, source: ModelSource, inputs: Sequence[InputSpec], program: Program
    ) -> None:
        self.label, self.source, self.inputs = label, source, inputs
        self.program = program

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        results = yield from Execution(machine).run(self.program, feeds)
        return dict(zip(self.program.outputs, map(machine.read, results), strict=True))

    def weights(self) -> Iterable[Array]:
        return [x for program in self.program.nested() for x in program.constants.values()]

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        _, *branches = self.program.nested()
        return [(s.node, s.call.op) for branch in branches for s in branch.steps if not s.branches]

    def for_families(self, families: AbstractSet[str]) -> Model | None:
        if self.family in families:
            return self
        return LoweredModel(self, self.program) if LoweredModel.family in families else None
