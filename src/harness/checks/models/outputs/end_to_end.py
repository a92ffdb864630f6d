"""Judging a whole run against the reference's, and finding where it goes wrong."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf

from kernelproof.core import Tensors, all_identical
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.results import Finding
from kernelproof.core.text import first_few
from kernelproof.harness.search.passes import needed_passes, under_optimisation
from kernelproof.harness.workers.model_tasks import optimizers
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.source import EVERY_PASS
from kernelproof.reference.bounds.storage import OVERFLOW_REASONS
from kernelproof.reference.family import short_name
from kernelproof.reference.oracle.envelope import Comparison, Envelope
from kernelproof.reference.oracle.yardstick import Floors, Yardstick

from ..nodes.judge import EntryFor, judge_nodes, refusals
from ..nodes.report import NodeReport
from ..runs.phases import (
    COLD,
    Exercise,
)
from ..runs.runs import ModelRuns
from ..trace.observer import Observed
from .causes import Unrepaired, explains, first_overflow
from .inner_tensors import Prober, judge_in_place

_TIGHT = 1e-4  # a relative tolerance that no quantisation tie has widened
_TELLING = 0.05


@dataclass
class Evidence:
    """The findings, notes and comparison from which a model's row is written."""

    ran: Exercise
    comparison: Comparison | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    unjudged: str = ""  # why it is no pass, even with no findings

    def add_overflow(self, overflow: Finding | None) -> None:
        """Add an overflow as a note, or as a finding if it changes the model's answer."""
        if overflow and self.comparison and self.comparison.mismatch:
            message = f"{overflow.message}; end to end: {self.comparison.mismatch.message}"
            self.findings.insert(0, replace(overflow, message=message))
        elif overflow:
            self.notes.insert(0, overflow)


class Judgement:
    """The outputs of one model at one shape. Its nodes are judged only if that is needed."""

    def __init__(self, runs: ModelRuns, entry_for: EntryFor, *, sharpens: bool = True) -> None:
        self._runner, self._runs, self._case = runs.runner, runs, runs.case
        self._judge_nodes = partial(judge_nodes, runs, entry_for=entry_for)
        self._is_the_optimiser = False
        self._telling = _TELLING if sharpens else inf  # past it, a tolerance is worth another walk
        self._compared: tuple[Tensors, Comparison] | None = None

    @cached_property
    def nodes(self) -> NodeReport:
        return self._judge_nodes(self._case)

    @cached_property
    def tolerance(self) -> Yardstick | Envelope:
        if not (stepwise := self.nodes.stepwise):
            return self._case.envelope(self._runner.model_numerics)
        return Yardstick(self._case.trace.outputs, stepwise.outputs, self._floors)

    def _floors(self) -> Floors:
        case, numerics = self._case, self._runner.model_numerics
        if numerics.storage or numerics.precision:  # its roundings aren't those of the dtypes
            return case.envelope(numerics).tolerances
        return case.floors(numerics)

    def compare(self, got: Tensors) -> Comparison:
        """Compare outputs with the reference's. If the tolerance is loose, look inside too."""
        if not self._compared or not all_identical(got, self._compared[0]):
            self._compared = got, self._sharpest(got)
        return self._compared[1]

    def _sharpest(self, got: Tensors) -> Comparison:
        comparison = self.tolerance.compare(got)
        if not self._prober or comparison.mismatch or not is_loose(comparison):
            return comparison
        sharper = self._prober.on_its_own_levels(got)
        if sharper and not sharper.mismatch and sharper.judged >= comparison.judged:
            comparison = sharper
        if is_loose(comparison, self._telling):
            sharper = self._prober.past_fragile_nodes(got, lambda c: self._judge_nodes(c).stepwise)
            if sharper and (sharper.mismatch or sharper.judged >= comparison.judged):
                comparison = sharper
        return comparison

    @cached_property
    def overflow(self) -> Finding | None:
        """The first node to leave the range of the device's storage, if that is narrow."""
        case, narrow = self._case, self._runner.model_numerics.storage
        return first_overflow(case.model, case.feeds, case.opinions) if narrow else None

    @cached_property
    def evidence(self) -> Evidence:
        nodes, cold = self.nodes, self._runs.cold
        comparison = self.compare(got) if (got := cold.outputs(COLD)) else None
        explained = OVERFLOW_REASONS if self.overflow else ()
        notes = [note for (_, reason), note in nodes.notes.items() if reason not in explained]
        agrees = bool(comparison and comparison.judged and not comparison.mismatch)
        seen = Evidence(cold, comparison, nodes.findings_if(outputs_agree=agrees), notes)
        by_node = [f for f in seen.findings if f.kind != "leak" and f.node not in nodes.near_misses]
        if cold.declined and nodes.declined and not self._runs.may_decline(cold):
            seen.findings += refusals(self._runner, nodes)
        elif cold.failure and not _follows_from(cold.failure, seen.findings):
            seen.findings += [] if self._runs.may_decline(cold) else [self._failure(cold)]
        if comparison and comparison.mismatch and by_node:
            if got and (beyond := self._beyond_its_nodes(got, comparison)):
                seen.findings.append(end_to_end(beyond))
            else:
                seen.remarks.append(f"end to end: {comparison.mismatch.message}")
        elif comparison and not by_node and not self.overflow:
            seen.findings += self._wrong_answers(comparison)
        if self._is_the_optimiser:
            seen.remarks.append("it passes with graph optimisation off")
        if self._runs.support.node_by_node and not nodes.stepwise:
            seen.remarks.append("some nodes were not reached")
        seen.add_overflow(self.overflow)
        if comparison and not any(not finding.harmless for finding in seen.findings):
            seen.findings += judge_in_place(self._runs, nodes, self._runner.model_numerics)
            seen.unjudged = self._shortfall(comparison)
        return seen

    def _shortfall(self, comparison: Comparison) -> str:
        """Return the first part that stands in the way of a pass."""
        nodes, on_host = self.nodes, self._runs.host_nodes
        host_ops = {op for _, op in on_host}  # a node with no reference may fall back even alone
        opaque_ops = {short_name(call.op) for call in nodes.opinions}
        if (nodes.declined or on_host) and not nodes.on_device and opaque_ops <= host_ops:
            return "the device ran none of its nodes, and left them all to the CPU"
        if unjudged := nodes.parts.unjudged:
            (call, reason), count = next(iter(unjudged.items())), len({c.node for c in unjudged})
            more = f" and {count - 1} more" if count > 1 else ""
            return f"the node {call.node}{more} could not be judged: {reason}"
        return unjudged_outputs(comparison)

    def _beyond_its_nodes(self, got: Tensors, comparison: Comparison) -> Mismatch | None:
        """Return how the outputs are wrong in a way that the faulty nodes don't explain."""
        faulty = self._case.observed(Unrepaired(self._runner, self.nodes), self._case.feeds)
        for name, want in self._case.trace.outputs.items():
            if not (found := self.tolerance.compare(got, only=name).mismatch):
                continue
            rounding = comparison.measured[name].allowed if name in comparison.measured else 0
            if not faulty or not explains(want, faulty.outputs[name], got[name], rounding):
                return replace(found, message=f"beyond what its nodes explain, {found.message}")
        return None

    @cached_property
    def _prober(self) -> Prober | None:
        stepwise: Observed | None = self.nodes.stepwise
        numerics = self._runner.model_numerics
        rounds_as_dtypes = not numerics.storage and not numerics.precision
        return Prober(self._runs, stepwise, numerics) if stepwise and rounds_as_dtypes else None

    def _wrong_answers(self, comparison: Comparison) -> Iterator[Finding]:
        """Yield the fault of a whole run whose nodes are right, with its place and its passes."""
        prober = self._prober
        if mismatch := comparison.mismatch:
            wire, is_right = comparison.wrong, self._gives_right_answers
        elif prober and (hidden := prober.hidden_fault(by_levels=is_loose(comparison))):
            wire, mismatch = hidden
            is_right = partial(prober.is_right, wire)
        else:
            return
        if not wire:
            yield end_to_end(mismatch)
            return
        node = prober.start_of(wire) if prober else None
        yield self._with_passes(replace(end_to_end(mismatch), node=node), is_right)

    def _failure(self, cold: Exercise) -> Finding:
        """Return the error or the crash of a whole run, with its place and its passes."""
        finding, failed = cold.failure, cold.failed.mismatch if cold.failed else cold.lost
        assert finding
        sound_nodes = self.nodes.stepwise and not self.nodes.findings and not cold.declined
        if not sound_nodes or not failed or finding.node:
            return finding
        if self._prober and finding.kind != "timeout":  # each try would take as long
            finding = replace(finding, node=self._prober.start_of_failure(failed))
        return self._with_passes(finding, self._gives_right_answers)

    def _gives_right_answers(self, **changes: object) -> bool:
        got: Tensors | None = self._runs.once(self._case.model, **changes).outputs(COLD)
        comparison = self.tolerance.compare(got) if got else None
        return bool(comparison and comparison.judged and not comparison.mismatch)

    def _with_passes(self, finding: Finding, is_right: Callable[..., bool]) -> Finding:
        """Return the finding with the optimiser's passes that cause it, if any do."""
        can_turn_off = self._runs.source and self._runner.description.turns_off_passes
        if not can_turn_off or not is_right(disabled=(EVERY_PASS,)):
            return finding
        self._is_the_optimiser = True
        names: Sequence[str] = ()
        if finding.kind != "timeout":  # each try would take as long
            with suppress(WorkerLost):
                (names,) = self._runner.stream(optimizers, self._runs.source)
        passes = needed_passes(names, lambda off: is_right(disabled=tuple(off)))
        message = under_optimisation(passes, finding.message)
        return replace(finding, message=message, optimizers=tuple(passes))


def end_to_end(mismatch: Mismatch) -> Finding:
    return Finding(mismatch.kind, None, f"end to end: {mismatch.message}", symptom=mismatch.symptom)


def unjudged_outputs(comparison: Comparison) -> str:
    names = first_few(comparison.inconclusive, 5)
    return names and f"inconclusive end to end, as rounding changes them: {names}"


def is_loose(comparison: Comparison, most: float = _TIGHT) -> bool:
    allowed = (figures.allowed for figures in comparison.measured.values())
    return bool(comparison.inconclusive) or max(allowed, default=0) > most


def _follows_from(failure: Finding, by_node: list[Finding]) -> bool:
    """Say whether a bad node explains an error, as a wrong shape makes a later node raise."""
    if failure.kind in ("error", "value"):
        return any(finding.kind != "leak" for finding in by_node)
    return any(finding.kind == failure.kind for finding in by_node)
