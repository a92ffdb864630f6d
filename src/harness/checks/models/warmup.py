"""What a model's warm-up shows: state that changes answers, slowness and leaks."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from ....core.numerics import NumericModel
from ....core.results import Finding
from ....core.symptom import Symptom
from ....core.tensors import all_identical
from ....core.text import plural
from ....models.inputs import another, zeros_like
from ....models.model import Tensors
from ...workers.model_tasks import DISPOSE, LOAD
from ...workers.op_tasks import growth
from .envelope import Comparison
from .phases import Exercise
from .reference_run import ModelCase

ZEROS = "the warm-up on zeros"
REAL = "the run after the warm-up"
SECOND = "the run on a second input"
COLD = "a run with no warm-up"
UNPINNED = "the run with its own random ops"
RELOADS = 2


def state_findings(
    case: ModelCase,
    numerics: NumericModel,
    warm: Exercise,
    cold: Exercise | None,
    compare: Callable[[Tensors, Tensors], Comparison],
) -> Iterator[Finding]:
    feeds = {ZEROS: zeros_like(case.feeds), REAL: case.feeds, SECOND: another(case.feeds)}
    real, unwarmed = warm.outputs(REAL), cold and cold.outputs(COLD)
    if real and unwarmed and not all_identical(real, unwarmed):
        if mismatch := compare(real, unwarmed).mismatch:
            message = f"the answer after a warm-up differs from the cold one: {mismatch.message}"
            yield Finding("state", None, message)
            return
    elif real and cold and cold.failure and not cold.declined:
        yield Finding("state", cold.failure.op, f"only {cold.failure.message}", cold.failure.node)
    for earlier, later in ((ZEROS, REAL), (REAL, SECOND), (ZEROS, SECOND)):
        first, second = warm.outputs(earlier), warm.outputs(later)
        if not (first and second and all_identical(first, second)):
            continue
        if unwarmed and all_identical(unwarmed, second) and earlier == ZEROS:
            return  # it gives that answer with no history too, which is for the models suite
        due = [case.reference(feeds[phase]) for phase in (earlier, later)]
        if due[0] and due[1] and case.envelope(numerics).tells_apart(due[0], due[1]):
            yield Finding("state", None, f"{later} returned the result of {earlier}")
            return


def slowness(warm: Exercise, budget: float | None) -> Iterator[Finding]:
    if budget and (first := warm.first(ZEROS)) and first.milliseconds > budget:
        message = f"{ZEROS} took {first.milliseconds:.0f} ms, over the budget of {budget:g} ms"
        yield Finding("slow", None, message)


def leaks(warm: Exercise) -> tuple[list[Finding], list[Finding]]:
    """Return the backend's own leaks, and as notes those of the model code above it."""
    findings, notes = [], []
    for phases, when in (((ZEROS, REAL, SECOND), "run"), ((DISPOSE,), "load and disposal")):
        events = [event for event in warm.finished if event.phase in phases]
        live = _steady_growth([event.live_buffers for event in events])
        above = _steady_growth([event.usage.referenced_buffers for event in events])
        if (lost := live - above) > 0:
            message = f"it leaks {plural(lost, 'buffer')} per {when}"
            findings.append(Finding("leak", None, message, symptom=Symptom(extent=lost)))
        if above:
            kept = f"{plural(above, 'buffer')} per {when}"
            notes.append(Finding("leak", None, f"the runtime keeps {kept}, on any backend"))
    return findings, notes


def _steady_growth(counts: list[int | None]) -> int:
    """Return the least growth between counts. What only the first time keeps is a cache."""
    steps = [growth(*pair) for pair in pairwise(counts)]
    return min(steps) if len(steps) > 1 else 0


def measurements(ran: Exercise) -> dict[str, Any]:
    """Return the times and counts that are known, for `Result.details`."""
    runs = [event for event in ran.finished if event.phase in (ZEROS, REAL, SECOND, COLD)]
    times = {"load": loaded.milliseconds} if (loaded := ran.first(LOAD)) else {}
    details: dict[str, Any] = {}
    if runs:
        times["first_run"] = runs[0].milliseconds
        details = {"compiles": runs[-1].usage.compiles, "peak_buffers": runs[-1].usage.peak_buffers}
    if runs[1:]:
        times["steady"] = min(event.milliseconds for event in runs[1:])
    details["times_ms"] = {name: round(value, 1) for name, value in times.items()} or None
    return {key: value for key, value in details.items() if value is not None}
