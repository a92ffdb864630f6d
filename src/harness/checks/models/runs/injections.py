"""A model's load and warm-up, as the target of a profile's injected failures."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from kernelproof.core import Tensors
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.results import Finding
from kernelproof.harness.checks.sweep import InjectedRun
from kernelproof.harness.workers.injection_tasks import Aftermath, Counted, model_under
from kernelproof.harness.workers.model_tasks import LOAD, Failed
from kernelproof.harness.workers.runner import Runner
from kernelproof.models.source import ModelSource

from ..trace.case import ModelCase
from .phases import Exercise, finding_at, follow

_POINTS = 7
_POINTS_IF_SLOW = 3  # on a backend that compiles for each shape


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
    source: ModelSource | None
    strict: bool
    _healthy: Exercise = field(default_factory=Exercise)

    def points(self, injection: str) -> Sequence[int] | Finding:
        healthy = self._healthy = self._follow(injection, 0)  # which only counts
        if mismatch := healthy.lost or (healthy.failed.mismatch if healthy.failed else None):
            return finding_at(self.case, healthy.place, mismatch)
        calls = {each.place.phase: each.calls for each in healthy.others if type(each) is Counted}
        points = points_to_try(calls[LOAD], calls[next(iter(self.runs))])
        return points[: _POINTS_IF_SLOW if self.runner.compiles_per_shape else _POINTS]

    def run(self, injection: str | None = None, point: int = 0) -> InjectedRun:
        ran = self._follow(injection, point)
        failed, after = Failed(ran.lost) if ran.lost else ran.failed, _aftermath(ran)
        strikes = [each.place for each in ran.others if type(each) is Counted and each.struck]
        place = strikes[0] if strikes else ran.place
        clear = failed.mismatch.message if failed and failed.by_profile else None
        breaches = [Mismatch("timeout", after.hang)] if after.hang else []
        unclear = failed.mismatch if failed and not clear else None
        breaches += filter(None, (self._difference(ran), unclear))
        leaked = after.leaked if after.leaked > _aftermath(self._healthy).leaked else 0

        def finding(mismatch: Mismatch, condition: str) -> Finding:
            # A hang is named where it stopped, which may be long after the strike.
            where = ran.place if mismatch is ran.lost else place
            return finding_at(self.case, where, mismatch, condition)

        return InjectedRun(bool(strikes or failed), breaches, clear, leaked, finding, asdict(place))

    def _difference(self, ran: Exercise) -> Mismatch | None:
        """Compare a run with the backend's own healthy answers, to see only the injection."""
        for phase in reversed(list(self.runs)):
            if (got := ran.outputs(phase)) and (want := self._healthy.outputs(phase)):
                if _is_zero(got) and not _is_zero(want):
                    return Mismatch("value", "no error, but the outputs are all zeros")
                envelope = self.case.envelope(self.runner.model_numerics)
                if wrong := envelope.compare(got, want).mismatch:
                    return Mismatch(wrong.kind, f"no error, but a {wrong.message}")
        return None

    def _follow(self, injection: str | None, point: int) -> Exercise:
        return follow(self.runner, self.case, self.source, model_under, self.runs, injection, point)


def _aftermath(ran: Exercise) -> Aftermath:
    return next((each for each in ran.others if type(each) is Aftermath), Aftermath())


def _is_zero(outputs: Tensors) -> bool:
    return not any(x.any() for x in outputs.values() if x.dtype != object)
