"""The runs of one model on one backend that its checks share: warm, cold and altered."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ....backends.base import ModelSupport
from ....models.inputs import another, describe_shapes, zeros_like
from ....models.model import Model, Tensors
from ....models.source import ModelSource
from ...workers.model_tasks import Failed, host_nodes, support
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from .feeding import other_shapes
from .phases import Exercise, exercise
from .reference_run import ModelCase
from .warmup import COLD, REAL, RELOADS, SECOND, UNPINNED, ZEROS


class ModelRuns:
    def __init__(self, runner: Runner, case: ModelCase) -> None:
        self.warm: Exercise | None = None  # once `warm_up` has run
        self.reshaped: dict[str, ModelCase] = {}  # its runs at other shapes, by phase
        self.declined_shapes: list[str] = []  # why each of the others was left out
        self._runner = runner
        self.case = case
        self._first, runner.has_run_model = not runner.has_run_model, True

    @cached_property
    def preflight(self) -> ModelSupport | Failed:
        return self._ask(self.case.model.source.format)

    @property
    def support(self) -> ModelSupport:
        assert isinstance(self.preflight, ModelSupport)
        return self.preflight

    @property
    def source(self) -> ModelSource | None:
        """What the runtime's own loader gets; None if the model runs op by op."""
        return self.case.model.source if self.support.native else None

    def _ask(self, model_format: str) -> ModelSupport | Failed:
        ops = frozenset(self.case.trace.nodes_by_op)
        try:
            (answer,) = self._runner.stream(support, model_format, ops)
        except WorkerLost as lost:
            return Failed(lost.mismatch)
        return answer

    def loads(self, model_format: str) -> bool:
        return not isinstance(asked := self._ask(model_format), Failed) and asked.native

    @cached_property
    def host_nodes(self) -> Sequence[tuple[str, str]]:
        """The name and op of each node that the runtime's own loader leaves to the CPU."""
        if self.source and self._runner.description.falls_back and not self.cold.failure:
            with suppress(WorkerLost):
                (nodes,) = self._runner.stream(
                    host_nodes, self.source, timeout=10 * self._runner.timeout
                )
                return nodes
        return ()

    def may_decline(self, ran: Exercise) -> bool:
        tolerated = bool(ran.failed and ran.failed.by_profile and not self.case.strict)
        return ran.declined and (tolerated or not self.case.shipped)

    def warm_up(self, reloads: int = RELOADS, *, reshaping: bool = True) -> Exercise:
        if self.warm is None:
            feeds = self.case.feeds
            runs = {ZEROS: zeros_like(feeds), REAL: feeds, SECOND: another(feeds)}
            # A profile's limits are put to the shape that was asked for.
            if reshaping and not self._runner.description.emulated:
                others = other_shapes(self.case)
                self.reshaped = {f"the run at {describe_shapes(c.feeds)}": c for c in others}
            runs |= {phase: case.feeds for phase, case in self.reshaped.items()}
            self.warm = self._exercise(runs, reloads)
            while self.warm.failure and (phase := self.warm.place.phase) in runs:
                if phase in self.reshaped and self.warm.declined:  # we invented that shape
                    self.declined_shapes.append(self.warm.failure.message)
                    del runs[phase], self.reshaped[phase]
                elif phase in self.reshaped or self.case.takes(runs[phase]):
                    break
                else:
                    runs[phase] = feeds  # the model itself refuses those inputs
                self.warm = self._exercise(runs, reloads)
        return self.warm

    @cached_property
    def cold(self) -> Exercise:
        warm = self.warm
        if warm and warm.failure and warm.failure.kind == "timeout" and not warm.first(REAL):
            return Exercise(failure=warm.failure)  # it would only hang again
        return self._exercise({COLD: self.case.feeds})

    def _exercise(self, runs: dict[str, Tensors], reloads: int = 0) -> Exercise:
        is_used = self.warm or self._runner.history or self.case.opinions or not self._first
        if self.case.shipped and is_used:
            self._runner.reset()
        return exercise(self._runner, self.case, self.source, runs, reloads)

    def once(self, model: Model, **changes: Any) -> Exercise:
        """Run another form of the model on the same inputs, with these changes to its source."""
        source = replace(model.source, **changes) if self.support.native else None
        return exercise(self._runner, self.case, source, {COLD: self.case.feeds}, model=model)

    def unpinned(self) -> Exercise | None:
        """Run the file as it is, if the other runs have fixed numbers for its random ops."""
        if (source := self.case.model.unpinned) and self.support.native:
            return exercise(self._runner, self.case, source, {UNPINNED: self.case.feeds})
        return None
