"""The runs of one model on one backend that its checks share: warm, cold and unoptimised."""

from dataclasses import replace
from functools import cached_property

from ....backends.base import ModelSupport
from ....models.inputs import another, zeros_like
from ....models.model import Tensors
from ....models.source import UNOPTIMIZED, ModelSource
from ...workers.model_tasks import Failed, support
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from .envelope import Comparison
from .phases import Exercise, exercise
from .reference_run import ModelCase
from .warmup import COLD, REAL, RELOADS, SECOND, ZEROS


class ModelRuns:
    def __init__(self, runner: Runner, case: ModelCase) -> None:
        self.warm: Exercise | None = None  # once `warm_up` has run
        self._runner = runner
        self._case = case
        self._first, runner.has_run_model = not runner.has_run_model, True

    @cached_property
    def preflight(self) -> ModelSupport | Failed:
        return self._ask(self._case.model.source.format)

    @property
    def support(self) -> ModelSupport:
        assert isinstance(self.preflight, ModelSupport)
        return self.preflight

    @property
    def source(self) -> ModelSource | None:
        """What the runtime's own loader gets; None if the model runs op by op."""
        return self._case.model.source if self.support.native else None

    def _ask(self, model_format: str) -> ModelSupport | Failed:
        ops = frozenset(self._case.trace.nodes_by_op)
        try:
            (answer,) = self._runner.stream(support, model_format, ops)
        except WorkerLost as lost:
            return Failed(lost.mismatch)
        return answer

    def warm_up(self, reloads: int = RELOADS) -> Exercise:
        if self.warm is None:
            feeds = self._case.feeds
            runs = {ZEROS: zeros_like(feeds), REAL: feeds, SECOND: another(feeds)}
            self.warm = self._exercise(runs, reloads)
            while self.warm.failure and (phase := self.warm.place.phase) in runs:
                if self._case.takes(runs[phase]):
                    break
                runs[phase] = feeds  # the model itself refuses those inputs
                self.warm = self._exercise(runs, reloads)
        return self.warm

    @cached_property
    def cold(self) -> Exercise:
        warm = self.warm
        if warm and warm.failure and warm.failure.kind == "timeout" and not warm.first(REAL):
            return Exercise(failure=warm.failure)  # it would only hang again
        return self._exercise({COLD: self._case.feeds})

    def _exercise(self, runs: dict[str, Tensors], reloads: int = 0) -> Exercise:
        if self._case.shipped and (self.warm or self._runner.history or not self._first):
            self._runner.reset()
        return exercise(self._runner, self._case, self.source, runs, reloads)

    def compare(self, got: Tensors | None, against: Tensors | None = None) -> Comparison | None:
        if got is None:
            return None
        return self._case.envelope(self._runner.numerics).compare(got, against)

    def is_right_unoptimized(self) -> bool:
        """Say whether it is right end to end with graph optimisation off, if it can be run so."""
        case, source = self._case, self._case.model.source
        source = replace(source, format=source.format + UNOPTIMIZED)
        if isinstance(asked := self._ask(source.format), Failed) or not asked.native:
            return False
        self._runner.reset()
        ran = exercise(self._runner, case, source, {COLD: case.feeds})
        comparison = self.compare(ran.outputs(COLD))
        return bool(comparison and comparison.judged and not (comparison.mismatch or ran.failure))
