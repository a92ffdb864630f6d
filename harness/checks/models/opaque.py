"""Nodes that have no reference. A backend computes each alone, and it counts as unjudged."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....core.text import one_line
from ....models.model import OpaqueCall
from ....models.source import ModelSource
from ...workers.model_tasks import Failed, run_once
from ...workers.runner import Runner
from ...workers.worker import WorkerLost


class OpaqueFailed(Exception):
    """The backend loads the model, but not this node alone, or not on these inputs."""


class OpaqueMissing(Exception):
    """The backend loads neither this node nor the model."""

    def __init__(self, call: OpaqueCall, failed: Failed) -> None:
        super().__init__(failed.mismatch.message)
        self.node, self.op, self.failed = call.node, call.op, failed


class BackendOracle:
    def __init__(self, runner: Runner, model: ModelSource) -> None:
        self._runner = runner
        self._model = model
        self._loads = False

    def __call__(self, call: OpaqueCall) -> Sequence[Any]:
        if not isinstance(answer := self._ask(call.source, call.inputs), Failed):
            return answer
        if not self._loads and isinstance(whole := self._ask(self._model, None), Failed):
            raise OpaqueMissing(call, whole)
        self._loads = True
        raise OpaqueFailed(
            f"the node {call.node!r} has no reference ({call.op}), and alone on the backend it "
            f"gives {one_line(answer.mismatch.message, 240)}; if it needs other inputs, "
            "give --shape or --input"
        )

    def _ask(self, source: ModelSource, inputs: Mapping[str, Any] | None) -> list[Any] | Failed:
        try:
            (answer,) = self._runner.stream(run_once, source, inputs)
        except WorkerLost as lost:
            return Failed(lost.mismatch)
        return answer
