"""A model's check, with what concerns the device: its limits, its precision and its faults."""

from dataclasses import replace
from functools import cached_property

from ....core.results import Finding, Result, Status, status_of
from ....models.inputs import zeros_like
from . import half
from .check import ModelCheck
from .needs import needs_of
from .phases import Exercise
from .sweep import ModelSweep
from .warmup import COLD, REAL, ZEROS

_SEE_WARMUP = "its nodes were judged with no fault; the faults struck in its warm-up"


class ProfiledCheck(ModelCheck):
    def both(self) -> tuple[Result, Result]:
        if not self._preflight("warmup", reported=False):
            self._warm_up()
        judged = self._with_device(super().judge(), cold=True)
        if self._runner.faults and judged.status.judged:
            message = "; ".join(filter(None, (judged.message, _SEE_WARMUP)))
            judged = replace(judged, message=message)
        return judged, self.warmup()

    def judge(self) -> Result:
        return self._with_faults(self._with_device(super().judge(), cold=True), cold=True)

    def warmup(self) -> Result:
        return self._with_faults(super().warmup(), cold=False)

    def quick(self) -> Result:
        row = self._with_overflow(super().quick(), cold=False)
        return self._with_faults(row, cold=False, until_failure=True)

    def _ran(self, row: Result, cold: bool) -> Exercise | None:
        """None if the backend couldn't even try."""
        if "inputs" not in row.details:
            return None
        return self._cold if cold else self._warm

    def _with_device(self, row: Result, *, cold: bool) -> Result:
        if not (ran := self._ran(row, cold)):
            return row
        row = self._with_overflow(row, cold=cold)
        needs = needs_of(
            self._runner,
            self._session.settings,
            self._case,
            ran,
            native=self._support.native,
            failed=row.status is not Status.PASS,
        )
        return replace(row, details={**row.details, "needs": needs})

    @cached_property
    def _overflow(self) -> Finding | None:
        return half.first_overflow(self._case.model, self._case.feeds)

    def _with_overflow(self, row: Result, *, cold: bool) -> Result:
        """An overflow is open to an op, but it fails a model whose answer it changes."""
        if not self._runner.model.storage or not (ran := self._ran(row, cold)):
            return row
        if end_to_end := row.details.get("end_to_end"):
            tolerance = f"{end_to_end['tolerance']}, {half.DESCRIPTION}"
            details = {**row.details, "end_to_end": end_to_end | {"tolerance": tolerance}}
            row = replace(row, details=details)
        if not (overflow := self._overflow):
            return row
        notes = tuple(note for note in row.notes if not half.follows_from_overflow(note))
        comparison = self._compare(ran.outputs(COLD if cold else REAL))
        if not (comparison and comparison.mismatch):
            return replace(row, notes=(overflow, *notes))
        effect = comparison.mismatch.message
        findings = (
            half.with_effect(overflow, effect),
            *(finding for finding in row.findings if not finding.message.endswith(effect)),
        )
        notes = tuple(note for note in notes if not note.message.endswith(effect))
        row = replace(row, status=status_of(findings), findings=findings, notes=notes)
        return self._session.baseline.excuse(row)

    def _with_faults(self, row: Result, *, cold: bool, until_failure: bool = False) -> Result:
        if not self._runner.faults or not (ran := self._ran(row, cold)):
            return row
        if ran.failure:
            remark = "no fault was injected, as it fails without one"
            return replace(row, message="; ".join(filter(None, (row.message, remark))))
        feeds = self._case.feeds
        runs = {COLD: feeds}
        if not cold:
            zeros = zeros_like(feeds)
            runs = {ZEROS: zeros if self._valid(zeros) else feeds, REAL: feeds}
        sweep = ModelSweep(self._runner, self._case, runs, native=self._support.native)
        return self._session.baseline.excuse(sweep.run(until_failure=until_failure).add_to(row))
