"""Driving a model's phases in a worker, so that a hang or an error names its phase and node."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ....core.results import Finding
from ....models.model import Model, Tensors
from ....models.source import ModelSource
from ...workers import model_tasks
from ...workers.model_tasks import LOAD, Failed, Finished, Progress
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from .reference_run import ModelCase

# A runtime's own executor reports no progress, so its whole run gets a deadline for each so many.
CALLS_PER_DEADLINE = 100


@dataclass
class Exercise:
    """What became of loading a model and running it."""

    finished: list[Finished] = field(default_factory=list)
    failure: Finding | None = None
    failed_in: str = ""
    declined: bool = False
    by_profile: bool = False

    def first(self, phase: str) -> Finished | None:
        return next((event for event in self.finished if event.phase == phase), None)

    def outputs(self, phase: str) -> Tensors | None:
        return event.outputs if (event := self.first(phase)) else None


def deadline_of(runner: Runner, case: ModelCase, *, native: bool) -> float:
    deadlines = max(math.ceil(case.trace.calls / CALLS_PER_DEADLINE), 1) if native else 1
    return runner.timeout * deadlines


def _without_file(model: Model) -> Model:
    """Return the model without its file's bytes; op by op, the decoded weights are enough."""
    lean = copy.copy(model)
    lean.source = replace(model.source, data=b"")
    return lean


def exercise(
    runner: Runner,
    case: ModelCase,
    runs: Mapping[str, Tensors],
    *,
    native: bool,
    reloads: int = 0,
    source: ModelSource | None = None,
) -> Exercise:
    """Load the model and do each run. `source` replaces the model's own, for a native loader."""
    result, progress, failed = Exercise(), Progress(LOAD), None
    model = (source or case.model.source) if native else _without_file(case.model)
    timeout = deadline_of(runner, case, native=native)
    try:
        for event in runner.stream(model_tasks.exercise, model, runs, reloads, timeout=timeout):
            match event:
                case Progress():
                    progress = event
                case Finished():
                    result.finished.append(event)
                case Failed():
                    failed = event
    except WorkerLost as lost:
        failed = failed or Failed(lost.mismatch)
    if failed:
        runner.reset()  # whatever went wrong may have left the runtime unfit for the next check
        op = (failed.op or case.trace.op_of(progress.node)) if progress.node else None
        message = f"during {progress.phase}: {failed.mismatch.message}"
        result.failure = Finding(failed.mismatch.kind, op, message, progress.node)
        result.failed_in, result.declined = progress.phase, failed.declined
        result.by_profile = failed.by_profile
    return result
