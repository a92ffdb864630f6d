"""ONNX's own reference evaluator, which gives a second opinion on a node with no reference."""

from collections.abc import Set as AbstractSet
from functools import partial

import onnx
from onnx.reference import ReferenceEvaluator

from ...models.source import ModelSource
from ..base import Backend, Device, LoadedModel
from .models import LoadedOnnx, proto_of


class Evaluator(Backend):
    """Runs `onnx.reference`, which takes an op that it has no code for as its function body."""

    name = "onnx.reference"
    model_formats = frozenset({"onnx"})

    def ops(self) -> AbstractSet[str]:
        return frozenset()

    def load_model(self, source: ModelSource) -> LoadedModel:
        evaluator = ReferenceEvaluator(proto_of(source))
        return LoadedOnnx(lambda: partial(evaluator.run, None), lambda error: None)  # type: ignore[arg-type,return-value]

    def device(self) -> Device:
        return Device("NumPy", {"onnx": onnx.__version__})
