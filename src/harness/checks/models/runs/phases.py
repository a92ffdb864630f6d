"""Driving a model's phases in a worker, so that a hang or an error names its phase and node."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.core import Tensors
from kernelproof.core.errors import Unavailable
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.processes import free_memory
from kernelproof.core.results import Finding
from kernelproof.harness.workers import model_tasks
from kernelproof.harness.workers.model_tasks import LOAD, Continued, Failed, Finished, Progress
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.model import Model
from kernelproof.models.source import ModelSource

from ..trace.case import ModelCase

RUN = "the run"  # and what sets it apart make the phase of one on other inputs
ZEROS = "the warm-up on zeros"
REAL = "the run after the warm-up"
SECOND = "the run on a second input"
COLD = "a run with no warm-up"
UNPINNED = "the run with its own random ops"
# A runtime's own executor reports no progress, so its whole run gets a deadline for each so many.
CALLS_PER_DEADLINE = 100
_BYTES_PER_DEADLINE = 2**28  # of its weights and tensors
_COPIES = 4  # of the weights that a runtime may hold: read, parsed, converted and packed
_START = Progress(LOAD)


@dataclass
class Exercise:
    """The outcome of loading a model and running it."""

    finished: list[Finished] = field(default_factory=list)
    place: Progress = _START  # the last that it reached
    failed: Failed | None = None
    lost: Mismatch | None = None  # how it cost the worker
    others: list[Any] = field(default_factory=list)  # events of a task that adds its own
    failure: Finding | None = None

    @property
    def declined(self) -> bool:
        return bool(self.failed and self.failed.declined)

    def first(self, phase: str) -> Finished | None:
        return next((event for event in self.finished if event.phase == phase), None)

    def outputs(self, phase: str) -> Tensors | None:
        return event.outputs if (event := self.first(phase)) else None


def follow(
    runner: Runner,
    case: ModelCase,
    source: ModelSource | None,
    task: Callable[..., Any],
    *args: Any,
    model: Model | None = None,
) -> Exercise:
    """Gather a task's events. It gets `source` for the runtime's own loader, or else the model."""
    ran, model = Exercise(), copy.copy(model or case.model)
    model.source = replace(model.source, data=b"")  # op by op, the decoded weights are enough
    counted = case.trace.run
    deadlines = max(math.ceil(counted.calls / CALLS_PER_DEADLINE), 1) if source else 1
    deadlines += counted.total_bytes // _BYTES_PER_DEADLINE
    runner.allow_memory(_COPIES * counted.peak_bytes)
    try:
        for event in runner.stream(
            task, source or model, *args, timeout=runner.timeout * deadlines
        ):
            match event:
                case Progress():
                    ran.place = event
                case Finished():
                    ran.finished.append(event)
                case Failed():
                    ran.failed = event
                case _:
                    ran.others.append(event)
    except WorkerLost as lost:
        ran.lost = lost.mismatch
        if 2 * counted.peak_bytes > (free := free_memory()):
            runner.last_loss = None  # no runtime is to blame for that
            raise Unavailable(
                f"the model holds {counted.peak_bytes / 2**30:.1f} GiB, and this machine has "
                f"{free / 2**30:.1f} free; check it on a larger one"
            ) from None
    return ran


def exercise(
    runner: Runner,
    case: ModelCase,
    source: ModelSource | None,
    runs: Mapping[str, Tensors | Continued],
    reloads: int = 0,
    model: Model | None = None,
) -> Exercise:
    """Load the case's model, or `model`, and do each run. A failure is a finding with its place."""
    ran = follow(runner, case, source, model_tasks.exercise, runs, reloads, model=model)
    if failed := ran.failed or (Failed(ran.lost) if ran.lost else None):
        runner.reset()  # whatever went wrong may have left the runtime unfit for the next check
        ran.failure = finding_at(case, ran.place, failed.mismatch, op=failed.op)
    return ran


def finding_at(
    case: ModelCase, place: Progress, mismatch: Mismatch, condition: str = "", op: str | None = None
) -> Finding:
    context = ", ".join(filter(None, (f"during {place.phase}", condition)))
    op = (op or case.trace.op_of(place.node)) if place.node else None
    message = f"{context}: {mismatch.message}"
    return Finding(
        mismatch.kind,
        op,
        message,
        place.node,
        symptom=mismatch.symptom,
        traceback=mismatch.traceback,
    )
