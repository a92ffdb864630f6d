"""What a model's warm-up shows: state that changes answers, slowness and leaks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from kernelproof.core import Tensors, all_identical, dtype_of
from kernelproof.core.errors import UsageError, naming
from kernelproof.core.numerics import NumericModel
from kernelproof.core.results import Finding
from kernelproof.core.symptom import Symptom
from kernelproof.core.text import plural
from kernelproof.harness.workers.model_tasks import DISPOSE
from kernelproof.harness.workers.op_tasks import growth
from kernelproof.models.inputs import another, zeros_like
from kernelproof.reference.machine import NeedsBackend
from kernelproof.reference.oracle.envelope import Comparison, Envelope, Spread

from ..nodes.judge import EntryFor
from ..preflight import ask_support
from ..runs.phases import (
    COLD,
    REAL,
    RUN,
    SECOND,
    ZEROS,
    Exercise,
)
from ..runs.runs import ModelRuns
from ..trace.case import ModelCase
from ..trace.opinions import OpaqueFailed
from .end_to_end import Evidence, Judgement, is_loose, unjudged_outputs
from .stepping import add_stepping

_HIDING = 1e-3  # a relative tolerance


def warm_evidence(
    runs: ModelRuns, judgement: Judgement, cold: Exercise | None, budget: float | None
) -> Evidence:
    """Return what the warm runs show, beside the cold one if there is one."""
    warm, numerics = runs.warm_up(), runs.runner.model_numerics
    leaks, notes = _leaks(warm)
    findings = [warm.failure] if warm.failure and not runs.may_decline(warm) else []
    findings += _state_findings(runs.case, numerics, warm, cold, judgement)
    return Evidence(warm, None, [*findings, *_slowness(warm, budget), *leaks], notes)


def add_other_inputs(
    seen: Evidence, runs: ModelRuns, usual: Judgement, entry_for: EntryFor
) -> None:
    """Add what is wrong with the warm session's answers on zeros, and on all further inputs."""
    cases = {phase: case for phase, case in runs.others.items() if seen.ran.outputs(phase)}
    if zeros := _wrong_on_zeros(runs, seen.ran):
        cases[ZEROS] = zeros
    if not (cases or runs.steps or runs.samples) or not (first := usual.evidence).comparison:
        return
    if not all(finding.harmless for finding in first.findings):
        return  # it is wrong on the first inputs already
    judge = partial(_judge_further, seen, runs, first.comparison, entry_for)
    for phase, case in cases.items():
        judge(phase, case)
    # After a wrong one, the next would cost as much to say the same.
    steps = dict(runs.step_cases())
    if all(judge(*step) for step in steps.items()) and steps and runs.decoding:
        add_stepping(seen, next(iter(steps.values())), runs.decoding)
    for phase, feeds in runs.samples.items():
        if seen.ran.outputs(phase) and not judge(phase, replace(runs.case, feeds=feeds)):
            break


def _judge_further(
    seen: Evidence,
    runs: ModelRuns,
    first: Comparison,
    entry_for: EntryFor,
    phase: str,
    case: ModelCase,
) -> bool:
    """Add what is wrong with one more run of the warm session, and say whether nothing is."""
    got, at, before = seen.ran.outputs(phase), phase.removeprefix(f"{RUN} "), len(seen.findings)
    try:
        with naming(at.removeprefix("on ")):
            want = case.trace.outputs
    except (UsageError, OpaqueFailed, NeedsBackend) as error:
        if isinstance(error, UsageError) and phase in runs.samples:
            raise
        seen.unjudged = f"{at}: the reference can't run it"
        return False
    # One token takes kernels of its own, whose faults a loose tolerance would hide.
    needs_nodes = phase in runs.token_phases[-1:] and is_loose(first, _HIDING)
    if not got or (_is_as_close(got, want, first) and not needs_nodes):
        return True
    alone = ModelRuns(runs.runner, ask_support(runs.runner, case))
    judgement = Judgement(alone, entry_for, sharpens=phase not in runs.steps)
    if found := [finding for finding in judgement.evidence.findings if not finding.harmless]:
        seen.findings += [replace(each, message=f"{at}: {each.message}") for each in found]
    elif phase == ZEROS:
        pass  # a cold run is the same, and no verdict needs that answer to be judged
    elif mismatch := (comparison := judgement.compare(got)).mismatch:
        message = f"{at}, only after other inputs: {mismatch.message}"
        seen.findings.append(Finding("state", None, message))
    elif unjudged := judgement.evidence.unjudged or unjudged_outputs(comparison):
        seen.unjudged = f"{at}: {unjudged}"
    return len(seen.findings) == before


def _wrong_on_zeros(runs: ModelRuns, warm: Exercise) -> ModelCase | None:
    """Return the case on zeros, if the warm-up's answer is further off than rounding explains."""
    case, got = replace(runs.case, feeds=zeros_like(runs.case.feeds)), warm.outputs(ZEROS)
    with suppress(UsageError, OpaqueFailed, NeedsBackend):  # the model may refuse zeros
        want = case.trace.outputs
        is_defined = all(np.isfinite(x).all() for x in want.values() if dtype_of(x).is_inexact)
        if not got or not is_defined or not Envelope.roughly(want).compare(got).mismatch:
            return None
        return case if case.envelope(runs.runner.model_numerics).compare(got).mismatch else None
    return None


def _is_as_close(got: Tensors, want: Tensors, first: Comparison) -> bool:
    """Say whether an answer is within the relative tolerances that held at the first shape."""
    tolerances = {
        name: Spread.size_of(x).times(first.measured[name].allowed)
        if name in first.measured
        else None
        for name, x in want.items()
    }
    comparison = Envelope(want, tolerances, "").compare(got)
    return not comparison.mismatch and set(comparison.inconclusive) <= set(first.inconclusive)


def _state_findings(
    case: ModelCase,
    numerics: NumericModel,
    warm: Exercise,
    cold: Exercise | None,
    judgement: Judgement,
) -> Iterator[Finding]:
    feeds = {ZEROS: zeros_like(case.feeds), REAL: case.feeds, SECOND: another(case.feeds)}
    real, unwarmed = warm.outputs(REAL), cold and cold.outputs(COLD)
    if real and unwarmed and not all_identical(real, unwarmed):
        if mismatch := judgement.tolerance.compare(real, unwarmed).mismatch:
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


def _slowness(warm: Exercise, budget: float | None) -> Iterator[Finding]:
    if budget and (first := warm.first(ZEROS)) and first.milliseconds > budget:
        message = f"{ZEROS} took {first.milliseconds:.0f} ms, over the budget of {budget:g} ms"
        yield Finding("slow", None, message)


def _leaks(warm: Exercise) -> tuple[list[Finding], list[Finding]]:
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
