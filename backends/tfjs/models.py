"""Whole models on TensorFlow.js, through its own loaders."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from typing import Any

import numpy as np

from ...core import Array
from ...models.source import ModelSource
from ..base import Backend, LoadedModel, ModelSupport, Usage
from ..js.wire import well_formed

# A graph model suppresses boxes in JavaScript, whatever kernels the backend has.
_OUTSIDE_KERNELS = frozenset(f"NonMaxSuppressionV{version}" for version in (3, 4, 5))
_OLD_KERNELS = "before release 3 its kernels had other interfaces, so it is judged end to end only"


class TfjsModels(Backend):
    model_formats = frozenset({"tfjs-graph", "tfjs-layers"})

    def call(self, command: str, **arguments: Any) -> Any:
        """Run a command of js/runtime.mjs."""
        raise NotImplementedError

    def model_support(self, model_format: str, ops: AbstractSet[str]) -> ModelSupport:
        if model_format not in self.model_formats:
            return super().model_support(model_format, ops)
        found = self.call("modelSupport", format=model_format, ops=sorted(ops - _OUTSIDE_KERNELS))
        if found["absent"] and not found["old"]:
            remark = f"{found['absent']}, so it ran kernel by kernel and its loader is untested"
            return ModelSupport(frozenset(ops) - set(self.ops()), remark=remark)
        return ModelSupport(
            frozenset(found["missing"]),
            native=not found["absent"],
            outside_kernels=_OUTSIDE_KERNELS,
            node_by_node=not found["old"],
            remark=found["absent"] or (_OLD_KERNELS if found["old"] else ""),
        )

    def load_model(self, source: ModelSource) -> LoadedModel:
        return _TfjsModel(self, source)


class _TfjsModel(LoadedModel):
    def __init__(self, backend: TfjsModels, source: ModelSource) -> None:
        self._backend = backend
        # Only tensors cross the wire, so the bytes go as whole words.
        words = np.frombuffer(source.data + bytes(-len(source.data) % 4), np.int32)
        self._usage = backend.call(
            "loadModel",
            format=source.format,
            description=source.description,
            words=words,
            size=len(source.data),
            outputs=source.outputs,
            dynamic=source.dynamic,
        )

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        self._usage = self._backend.call("runModel", inputs=list(inputs.items()))
        return [well_formed(output) for output in self._usage.pop("outputs")]

    def usage(self) -> Usage:
        keys = ("milliseconds", "compiles", "peakBuffers", "referenced")
        return Usage(*map(self._usage.get, keys))

    def dispose(self) -> None:
        self._usage = self._backend.call("disposeModel")
