"""Step 2: whether a backend can run a model at all, and by which means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernelproof.backends.base import ModelSupport
from kernelproof.core.results import Finding, Status
from kernelproof.harness.workers.model_tasks import Failed, support
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.source import ModelSource

from .trace.case import ModelCase
from .trace.inputs import on_backend
from .trace.opinions import OpaqueFailed, OpaqueMissing


@dataclass(frozen=True)
class Obstacle:
    """Why the backend can't even try."""

    status: Status
    message: str = ""  # of a missing kernel: its cause, if that isn't a plain refusal
    findings: tuple[Finding, ...] = ()
    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)  # nodes, by op


@dataclass(frozen=True)
class Preflight:
    case: ModelCase
    support: ModelSupport = ModelSupport()  # noqa: RUF009 - it is frozen
    obstacle: Obstacle | None = None

    @property
    def source(self) -> ModelSource | None:
        """The file that the runtime's own loader gets; None if the model runs op by op."""
        return self.case.model.source if self.support.native else None


def preflight(runner: Runner, case: ModelCase) -> Preflight:
    """Finish the trace where that needs this backend, and then ask the backend."""
    try:
        return ask_support(runner, on_backend(case, runner))
    except OpaqueFailed as error:
        return Preflight(case, obstacle=Obstacle(Status.INCONCLUSIVE, str(error)))
    except OpaqueMissing as error:
        cause, missing = "" if error.failed.declined else f" ({error})", {error.op: [error.node]}
        return Preflight(case, obstacle=Obstacle(Status.MISSING, cause, missing=missing))


def ask_support(runner: Runner, case: ModelCase) -> Preflight:
    """Return what the backend says that it can do for a traced model."""
    nodes = case.trace.nodes_by_op
    try:
        (asked,) = runner.stream(support, case.model.source.format, frozenset(nodes))
    except WorkerLost as lost:
        asked = Failed(lost.mismatch)
    if isinstance(asked, Failed):
        found = Finding(asked.mismatch.kind, None, f"during preflight: {asked.mismatch.message}")
        return Preflight(case, obstacle=Obstacle(Status.FAIL, findings=(found,)))
    if missing := {op: nodes[op] for op in sorted(asked.missing)}:
        return Preflight(case, asked, Obstacle(Status.MISSING, missing=missing))
    is_runnable = asked.native or asked.node_by_node
    return Preflight(case, asked, None if is_runnable else Obstacle(Status.UNCOVERED, asked.remark))
