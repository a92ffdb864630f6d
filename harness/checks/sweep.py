"""The rule under a fault, for one call of an op.

A backend gives the right answer or a clear error, in time, leaks nothing, and works afterwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...backends.base import Backend
from ...backends.emulation.emulator import Emulator, Tally
from ...backends.emulation.loading import emulator_of
from ...core.case import Case
from ...core.errors import one_line
from ...core.mismatch import Mismatch
from ...core.profile import SWEEP
from ...core.results import Finding, Result, status_of
from ..search.attempt import Outcome, Prepared, attempt, conclude
from ..workers.op_tasks import Answer, answer
from ..workers.runner import Runner
from ..workers.worker import WorkerLost

_POINTS = (1, 2, 3, 4, 6, 9)  # tried in turn, until one is past the op's last call
_WHEN = {
    "fail_allocation": "with allocation {} failing",
    "fail_link": "with link {} failing",
    "lose_context": "with the context lost at launch {}",
}


@dataclass
class Sweep:
    """What became of a backend at each point of failure."""

    trials: list[dict[str, object]] = field(default_factory=list)  # in which the fault struck
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def add_to(self, row: Result) -> Result:
        findings = (*row.findings, *self.findings)
        return replace(
            row,
            status=status_of(findings) if self.findings else row.status,
            findings=findings,
            message="; ".join(filter(None, (row.message, *self.remarks))),
            details={**row.details, "faults": self.trials},
        )


@dataclass(frozen=True)
class Aftermath:
    tally: Tally
    leaked: int


def when(fault: str, point: int) -> str:
    return _WHEN[fault].format(point)


def never_struck(fault: str, point: int) -> str:
    return f"not tested {when(fault, point)}, as it makes no such call"


def leak_of(count: int, error: str | None) -> Mismatch:
    after = f" after the error `{one_line(error, 160)}`" if error else ""
    return Mismatch("leak", f"it leaks {count} buffer{'s' * (count > 1)}{after}")


def cooled(backend: Backend, fault: str | None) -> tuple[Emulator, int | None]:
    """In the worker: its emulator, ready for a trial, and how many buffers are live."""
    emulator = emulator_of(backend)
    assert emulator
    if fault:
        emulator.cool(programs=fault == "fail_link")
    return emulator, backend.live_buffers()


def aftermath(backend: Backend, emulator: Emulator, before: int | None) -> Aftermath:
    tally = emulator.tally()
    emulator.arm()
    after = backend.live_buffers()
    return Aftermath(tally, 0 if before is None or after is None else max(after - before, 0))


def _trial(
    backend: Backend, case: Case, fault: str, point: int
) -> Iterator[tuple[Answer, Aftermath]]:
    emulator, before = cooled(backend, fault)
    yield answer(backend, case, fault, point), aftermath(backend, emulator, before)


def telling(outcome: Outcome) -> tuple[bool, bool, int]:
    """Least for the best case to sweep: on the device, with an answer that isn't zeros, small."""
    outputs = outcome.answer.outputs or ()
    visible = any(x.dtype != object and np.any(x) for x in outputs) and not outcome.verdict.notes
    plain = not outcome.verdict.unjudged and not any(x.open for x in outcome.expected)
    return outcome.answer.on_host, not (visible and plain), abs(outcome.case.size - 16)


def sweep_case(runner: Runner, prepared: Prepared) -> Sweep:
    """`prepared` has passed with no fault."""
    sweep = Sweep()
    for fault, at in runner.faults.items():
        points: Sequence[int] = _POINTS if at == SWEEP else (at,)
        for point in points:
            found = _try_point(runner, prepared, fault, point)
            if found is None:
                sweep.remarks += [never_struck(fault, point)] * (point == points[0])
                break
            outcome, breaches = found
            kinds = [breach.kind for breach in breaches]
            told = outcome.answer.declined or "the right answer"
            sweep.trials.append(
                {"fault": fault, "point": point, "outcome": ", ".join(kinds) or told}
            )
            for breach in breaches:
                message = f"{when(fault, point)}: {breach.message}"
                finding = Finding(breach.kind, prepared.op.name, message, witness=outcome.witness())
                sweep.findings.append(finding)
            if breaches:
                if kinds != ["leak"]:
                    runner.reset()
                break
    return sweep


def _try_point(
    runner: Runner, prepared: Prepared, fault: str, point: int
) -> tuple[Outcome, list[Mismatch]] | None:
    """None if the fault never struck."""
    try:
        ((given, after),) = runner.stream(_trial, runner.as_sent(prepared.case), fault, point)
    except WorkerLost as lost:
        mismatch = Mismatch(lost.kind, str(lost))
        return conclude(prepared, runner.model, Answer(mismatch=mismatch, fatal=True)), [mismatch]
    if not after.tally.struck:
        return None
    outcome = conclude(prepared, runner.model, replace(given, leaked=0))
    breaches = [Mismatch("timeout", after.tally.hang)] if after.tally.hang else []
    if outcome.mismatch:
        silent = "no error, but a " * (given.outputs is not None)
        breaches.append(replace(outcome.mismatch, message=silent + outcome.mismatch.message))
    if breaches:
        return outcome, breaches
    again = attempt(runner, prepared)
    if problem := again.answer.declined or (again.mismatch and again.mismatch.message):
        breaches.append(Mismatch("state", f"it does not work again afterwards: {problem}"))
    if after.leaked:
        breaches.append(leak_of(after.leaked, given.declined))
    return outcome, breaches
