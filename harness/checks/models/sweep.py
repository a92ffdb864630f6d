"""A model's load and warm-up, as the target of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from ....core.mismatch import Mismatch
from ....core.results import Finding
from ....models.model import Tensors
from ...workers.injection_tasks import Aftermath, Counted, model_under
from ...workers.model_tasks import LOAD, Failed, Finished, Progress
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from ..sweep import InjectedRun
from .phases import deadline_of
from .reference_run import ModelCase

_POINTS = 7
_POINTS_IF_SLOW = 3  # on a backend that compiles for each shape


@dataclass
class _Events:
    """What the worker reported of one run."""

    outputs: dict[str, Tensors] = field(default_factory=dict)  # by phase
    calls: dict[str, int] = field(default_factory=dict)  # made by the end of each phase
    place: Progress = field(default_factory=lambda: Progress(LOAD))  # the last that it reached
    strike: Progress | None = None
    failed: Failed | None = None
    after: Aftermath | None = None  # None: it cost the worker


def points_to_try(in_load: int, in_all: int) -> list[int]:
    """Return the calls to fail, in turn: mid warm-up, mid load, the edges and the quarters."""
    warm_up = [in_load + 1 + (in_all - in_load - 1) * part // 4 for part in (2, 0, 4, 1, 3)]
    points = [warm_up[0], (in_load + 1) // 2, *warm_up[1:3], 1, *warm_up[3:]]
    return [point for point in dict.fromkeys(points) if 1 <= point <= in_all]


@dataclass
class ModelTarget:
    runner: Runner
    case: ModelCase
    runs: Mapping[str, Tensors]  # by phase. The points lie in the load and the first of them
    native: bool
    strict: bool
    _healthy: _Events = field(default_factory=_Events)

    def points(self, injection: str) -> Sequence[int] | Finding:
        healthy = self._healthy = self._events(injection, 0)  # which only counts
        if healthy.failed:
            return self._finding(healthy.failed.mismatch, healthy.place, "")
        points = points_to_try(healthy.calls[LOAD], healthy.calls[next(iter(self.runs))])
        return points[: _POINTS_IF_SLOW if self.runner.compiles_per_shape else _POINTS]

    def run(self, injection: str | None = None, point: int = 0) -> InjectedRun:
        events = self._events(injection, point)
        failed, after, place = events.failed, events.after, events.strike or events.place
        clear = failed.mismatch.message if failed and failed.by_profile else None
        breaches = [Mismatch("timeout", after.hang)] if after and after.hang else []
        unclear = failed.mismatch if failed and not clear else None
        breaches += filter(None, (self._difference(events), unclear))
        usual = self._healthy.after.leaked if self._healthy.after else 0
        leaked = after.leaked if after and after.leaked > usual else 0

        def finding(mismatch: Mismatch, condition: str) -> Finding:
            # A hang is named where it stopped, which may be long after the strike.
            stopped = mismatch.kind in ("timeout", "crash") and not after
            return self._finding(mismatch, events.place if stopped else place, condition)

        struck = bool(events.strike or failed)
        return InjectedRun(struck, breaches, clear, leaked, finding, asdict(place))

    def _difference(self, events: _Events) -> Mismatch | None:
        """Compare with its own healthy answers, so that no other fault is put down to this."""
        for phase, got in reversed(events.outputs.items()):
            want = self._healthy.outputs[phase]
            if _is_zero(got) and not _is_zero(want):
                return Mismatch("value", "no error, but the outputs are all zeros")
            if wrong := self.case.envelope(self.runner.numerics).compare(got, want).mismatch:
                return Mismatch(wrong.kind, f"no error, but a {wrong.message}")
        return None

    def _finding(self, mismatch: Mismatch, place: Progress, condition: str) -> Finding:
        context = ", ".join(filter(None, (f"during {place.phase}", condition)))
        op = self.case.trace.op_of(place.node)
        return Finding(mismatch.kind, op, f"{context}: {mismatch.message}", place.node)

    def _events(self, injection: str | None, point: int) -> _Events:
        events, model = _Events(), self.case.model.source if self.native else self.case.model
        task = (model_under, model, self.runs, injection, point)
        timeout = deadline_of(self.runner, self.case, native=self.native)
        try:
            for event in self.runner.stream(*task, timeout=timeout):
                match event:
                    case Progress() if not events.failed:
                        events.place = event
                    case Counted():
                        events.calls[event.place.phase] = event.calls
                        events.strike = events.strike or (event.place if event.struck else None)
                    case Finished(outputs=outputs) if outputs is not None:
                        events.outputs[event.phase] = outputs
                    case Failed():
                        events.failed = event
                    case Aftermath():
                        events.after = event
        except WorkerLost as lost:
            events.failed = Failed(lost.mismatch)
        return events


def _is_zero(outputs: Tensors) -> bool:
    return not any(x.any() for x in outputs.values() if x.dtype != object)
