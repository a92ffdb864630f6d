"""The rule under a fault, for a model: the point of failure is swept across load and warm-up."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ....backends.base import Backend
from ....core.mismatch import Mismatch
from ....core.profile import SWEEP
from ....core.results import Finding
from ....models.model import Model, Tensors
from ....models.source import ModelSource
from ...workers import model_tasks as tasks
from ...workers.model_tasks import LOAD, Event, Failed, Finished, Progress
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from ..sweep import Aftermath, Sweep, aftermath, cooled, leak_of, never_struck, when
from .phases import deadline_of
from .reference_run import ModelCase

_POINTS = 7
_POINTS_IN_A_BROWSER = 3


@dataclass(frozen=True)
class _Seen:
    """What the emulator has counted by the end of a phase, or by the first strike."""

    place: Progress
    calls: int
    struck: bool


@dataclass
class _Trial:
    outputs: dict[str, Tensors] = field(default_factory=dict)  # by phase
    calls: dict[str, int] = field(default_factory=dict)  # made by the end of each phase
    place: Progress = field(default_factory=lambda: Progress(LOAD))  # the last that it reached
    strike: Progress | None = None
    failed: Failed | None = None
    after: Aftermath | None = None  # None: it cost the worker


def _run(
    backend: Backend,
    model: Model | ModelSource,
    runs: Mapping[str, Tensors],
    fault: str,
    point: int,
) -> Iterator[Event | _Seen | Aftermath]:
    emulator, before = cooled(backend, fault if point >= 0 else None)
    place, struck = Progress(LOAD), False
    for event in tasks.exercise(backend, model, runs, 0, fault, point):
        tally = emulator.tally()
        if isinstance(event, Finished) or (tally.struck and not struck):
            struck = bool(tally.struck)
            where = Progress(place.phase, tally.node or place.node)
            yield _Seen(where, tally.calls.get(fault, 0), struck)
        place = event if isinstance(event, Progress) else place
        yield event
    gc.collect()  # an exception's frames hold tensors until then
    yield aftermath(backend, emulator, before)


def points_to_try(in_load: int, in_all: int) -> list[int]:
    """The most telling first: in mid warm-up, in mid load, then the edges and the quarters."""
    warm_up = [in_load + 1 + (in_all - in_load - 1) * part // 4 for part in (2, 0, 4, 1, 3)]
    points = [warm_up[0], (in_load + 1) // 2, *warm_up[1:3], 1, *warm_up[3:]]
    return [point for point in dict.fromkeys(points) if 1 <= point <= in_all]


class ModelSweep:
    """`runs` are by phase. The points lie in the load and the first of them."""

    def __init__(
        self, runner: Runner, case: ModelCase, runs: Mapping[str, Tensors], *, native: bool
    ) -> None:
        self._runner = runner
        self._case = case
        self._runs = runs
        self._native = native
        self._told: set[tuple[str, str]] = set()  # one finding of each kind for each fault

    def run(self, *, until_failure: bool = False) -> Sweep:
        sweep = Sweep()
        for fault, at in self._runner.faults.items():
            healthy = self._trial(fault, 0)
            if healthy.failed:
                self._runner.reset()
                sweep.findings.append(self._finding(healthy.failed.mismatch, healthy.place, ""))
                break
            in_load, in_all = healthy.calls[LOAD], healthy.calls[next(iter(self._runs))]
            most = _POINTS_IN_A_BROWSER if self._native else _POINTS
            points = points_to_try(in_load, in_all)[:most] if at == SWEEP else [at]
            if not points:
                sweep.remarks.append(never_struck(fault, 1))
            for point in points:
                if not self._try(sweep, healthy, fault, point) or (
                    until_failure and sweep.findings
                ):
                    break
        return sweep

    def _try(self, sweep: Sweep, healthy: _Trial, fault: str, point: int) -> bool:
        """False if the sweep should end, since each further point would cost a worker."""
        trial, condition = self._trial(fault, point), when(fault, point)
        if not trial.strike and not trial.failed:
            sweep.remarks.append(never_struck(fault, point))
            return True
        place = trial.strike or trial.place
        clear = trial.failed.mismatch if trial.failed and trial.failed.by_profile else None
        breaches = list(self._breaches(trial, healthy))
        fit = not breaches
        if fit and (problem := self._problem(self._trial(fault, -1), healthy)):
            breaches, fit = (
                [Mismatch("state", f"it does not work again afterwards: {problem}")],
                False,
            )
        after, usual = trial.after, healthy.after.leaked if healthy.after else 0
        if after and after.leaked > usual and not after.tally.hang:  # a pending read holds buffers
            breaches.append(leak_of(after.leaked, clear.message if clear else None))
        told = ", ".join(breach.kind for breach in breaches if breach.kind != "leak" or not clear)
        sweep.trials.append(
            {"fault": fault, "point": point, "phase": place.phase, "node": place.node}
            | {"outcome": told or (clear.message if clear else "the right answer")}
        )
        for mismatch in (*([clear] if clear and self._case.strict else ()), *breaches):
            if (fault, mismatch.kind) not in self._told:
                self._told.add((fault, mismatch.kind))
                # A hang is named where it stopped, which may be long after the fault.
                stopped = mismatch.kind in ("timeout", "crash") and not trial.after
                where = trial.place if stopped else place
                sweep.findings.append(self._finding(mismatch, where, condition))
        if not fit:
            self._runner.reset()
        return fit

    def _breaches(self, trial: _Trial, healthy: _Trial) -> Iterator[Mismatch]:
        if trial.after and trial.after.tally.hang:
            yield Mismatch("timeout", trial.after.tally.hang)
        if wrong := self._difference(trial, healthy):
            yield wrong
        if trial.failed and not trial.failed.by_profile:
            yield trial.failed.mismatch

    def _problem(self, trial: _Trial, healthy: _Trial) -> str | None:
        return next((breach.message for breach in self._breaches(trial, healthy)), None) or (
            trial.failed.mismatch.message if trial.failed else None
        )

    def _difference(self, trial: _Trial, healthy: _Trial) -> Mismatch | None:
        """From its own healthy answers, so that no other fault is put down to this one."""
        for phase, got in reversed(trial.outputs.items()):
            want = healthy.outputs[phase]
            if _is_zero(got) and not _is_zero(want):
                return Mismatch("value", "no error, but the outputs are all zeros")
            if wrong := self._case.envelope(self._runner.model).compare(got, want).mismatch:
                return Mismatch(wrong.kind, f"no error, but a {wrong.message}")
        return None

    def _finding(self, mismatch: Mismatch, place: Progress, condition: str) -> Finding:
        context = ", ".join(filter(None, (f"during {place.phase}", condition)))
        op = self._case.trace.op_of(place.node)
        return Finding(mismatch.kind, op, f"{context}: {mismatch.message}", place.node)

    def _trial(self, fault: str, point: int) -> _Trial:
        """Point 0 only counts. Point -1 runs on whatever the last trial left."""
        trial, case, runner = _Trial(), self._case, self._runner
        model = case.model.source if self._native else case.model
        timeout = deadline_of(runner, case, native=self._native)
        try:
            for event in runner.stream(_run, model, self._runs, fault, point, timeout=timeout):
                match event:
                    case Progress() if not trial.failed:
                        trial.place = event
                    case _Seen():
                        trial.calls[event.place.phase] = event.calls
                        trial.strike = trial.strike or (event.place if event.struck else None)
                    case Finished(outputs=outputs) if outputs is not None:
                        trial.outputs[event.phase] = outputs
                    case Failed():
                        trial.failed = event
                    case Aftermath():
                        trial.after = event
        except WorkerLost as lost:
            trial.failed = Failed(Mismatch(lost.kind, str(lost)))
        return trial


def _is_zero(outputs: Tensors) -> bool:
    return not any(x.any() for x in outputs.values() if x.dtype != object)
