"""What a run changes in a baseline's entries."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from ..case import Case, CaseFile
from ..mismatch import OCCASIONAL
from ..record import Failure
from ..results import Finding, Result, Run, Status
from ..symptom import GROWTH, Symptom
from .baseline import Baseline, has_lost_witness
from .causes import Found, by_cause
from .entries import Known, form_of, key_of, with_implied
from .gate import Gate
from .privacy import example_of
from .terms import Place

_MAX_WITNESS = 4096  # elements; more, unless they were shrunk, don't belong in a repository


class Revision:
    """The changes that a run makes to a baseline's entries: those kept, dropped and added.

    `widen` is for a further pass of a deep search, whose cases aren't those on record.
    """

    def __init__(
        self,
        old: Baseline,
        run: Run,
        widen: Callable[[Known], Known] | None,
        is_valid: Callable[[Case], object],
    ) -> None:
        self.kept: list[Known] = []
        self.added: list[Known] = []
        self.dropped: list[Known] = []
        self._unneeded: list[Known] = []  # of those kept: not shown fixed, and perhaps only hidden
        self._run, self._widen, self._is_valid = run, widen, is_valid
        self._numbers = count(len(old.known))
        # The ops suite's findings first: they are shrunk, so they cover those of other suites.
        rows = sorted(run.results, key=lambda row: not row.is_generated)
        ran = [row for row in rows if row.status is not Status.BLOCKED]
        self._found = [(row, finding) for row in ran for finding in row.faults]
        places = {name: Place.of(name, info) for name, info in run.backends.items()}
        gates = {name: old.gate(place) for name, place in places.items()}
        for form in old.known:
            place = places.get(form.backend)
            if place and form.holds_on(software=place.software):
                self._revisit(form, gates[form.backend])
            else:
                self.kept.append(form)
        self._add_new()

    def _revisit(self, form: Known, gate: Gate) -> None:
        own = (row for row in self._run.results if row.backend == form.backend)
        row = next((row for row in own if form.belongs_to(row)), None)
        if row:
            form = replace(form, example=example_of(form.kind, form.example))
        needing = [pair for pair in self._found if form.accounts_for(*pair)]
        if row and row.cases and has_lost_witness(form, self._is_valid):
            like = _own_findings(form, needing)
            form = replace(form, witness=_witness(*like[0]) if like else None, witness_file="")
        if needing:
            self.kept += self._refreshed(form, needing, bool(row and _has_improved(gate, row)))
        elif row and _is_fixed(form, row):
            self.dropped.append(form)
        else:
            self.kept.append(form)
            self._unneeded += [form] if row and not form.comes_and_goes else []

    def _refreshed(self, form: Known, needing: list[Found], improved: bool) -> Iterator[Known]:
        """Yield the form as this run saw it: a form for each symptom, if it had none."""
        info = self._run.backends[form.backend]
        form = form if form.device else replace(form, device=info.device, software=info.software)
        seen: dict[str, Symptom] = {}
        for _, finding in _own_findings(form, needing):
            if symptom := finding.symptom:
                label = "" if form.symptom else symptom.label
                seen[label] = symptom.joined(seen.get(label))
        if not seen:
            yield form
        for index, symptom in enumerate(seen.values()):
            symptom = symptom.for_any_case(form.kind)
            if not form.symptom:
                other = replace(form, witness=None, witness_file="") if index else form
                yield replace(other, symptom=symptom)
            elif form.symptom.unmeasured or (
                improved and symptom.error * GROWTH <= form.symptom.error
            ):
                size = replace(form.symptom, error=symptom.error, unmeasured=False)
                yield replace(form, symptom=replace(size, special=size.special or symptom.special))
            else:
                varies = form.symptom.varies or symptom.varies
                yield replace(form, symptom=replace(form.symptom, varies=varies))

    def _add_new(self) -> None:
        new: list[Found] = []
        for row, finding in self._found:
            if not self._is_covered(row, finding, new) and not self._widens_symptom(row, finding):
                new.append((row, finding))
        entries: dict[object, int] = {}
        for cause, members in by_cause(new):
            for row, finding in members:
                form = self._new_form(row, finding)
                # One op that fails in several ways under the same condition has one fault.
                fault = (
                    (row.backend, form.kind, cause)
                    if cause
                    else (form.backend, form.op, form.traits)
                )
                self._add(
                    replace(form, entry=entries.setdefault(fault, next(self._numbers))), finding
                )

    def _is_covered(self, row: Result, finding: Finding, new: Sequence[Found]) -> bool:
        software = self._run.backends[row.backend].software
        forms = [form for form in self.kept if form.holds_on(software=software)]
        forms += [form_of(*pair) for pair in new if pair[1].op == finding.op]
        if finding.known and finding.kind in OCCASIONAL:
            return True  # by a crash's entry, through traits that the finding doesn't keep
        return any(form.accounts_for(row, finding) for form in forms)

    def _widens_symptom(self, row: Result, finding: Finding) -> bool:
        """Widen the symptom of a form that differs from a finding only in the error's size."""
        new, software = form_of(row, finding), self._run.backends[row.backend].software
        for forms in (self.kept, self.dropped):
            for form in forms:
                if not (form.symptom and new.symptom and form.holds_on(software=software)):
                    continue
                if not _same_condition(form, new):
                    continue
                if forms is self.dropped or form in self._unneeded:
                    forms.remove(form)  # it comes back changed, with what people wrote of it
                    changed = replace(form, witness=_witness(row, finding), witness_file="")
                    self.kept.append(replace(changed, symptom=new.symptom))
                    return True
                if form.symptom.label == new.symptom.label:
                    symptom = form.symptom.joined(new.symptom).for_any_case(form.kind)
                    forms[forms.index(form)] = replace(form, symptom=symptom)
                    return True
        return False

    def _new_form(self, row: Result, finding: Finding) -> Known:
        info, form = self._run.backends[row.backend], form_of(row, finding)
        # The message of a model or a saved case may quote the user's data.
        example = example_of(finding.kind, finding.message) if row.is_generated else ""
        form = replace(form, device=info.device, software=info.software, example=example)
        form = replace(form, witness=None if form.suite else _witness(row, finding))
        if not form.witness and not form.suite and not row.is_generated:
            return replace(form, suite=row.suite, subject=row.subject)
        return self._widen(form) if self._widen and row.is_generated else form

    def _add(self, form: Known, finding: Finding) -> None:
        """Add a form. Of ops that fail alike in recorded cases, only the first has a witness."""
        alike = any(
            (other.entry, other.kind, other.traits, other.symptom)
            == (form.entry, form.kind, form.traits, form.symptom)
            for other in self.added
        )
        on_record = finding.count and not self._widen and form.kind in ("value", "error")
        self.added.append(replace(form, witness=None) if alike and on_record else form)


def _own_findings(form: Known, needing: list[Found]) -> list[Found]:
    """Return the findings that have the form's traits. Other entries may cover the rest better."""
    same_kind = [pair for pair in needing if pair[1].kind == form.kind]
    return [pair for pair in same_kind if set(pair[1].traits) == form.traits] or same_kind


def _is_fixed(form: Known, row: Result) -> bool:
    """Say whether the gate saw the form's fault gone. One that is only hidden keeps its entry."""
    gone = {(finding.kind, finding.op, frozenset(finding.traits)) for finding in row.fixed}
    return not form.comes_and_goes and (form.kind, form.op, form.traits) in gone


def _has_improved(gate: Gate, row: Result) -> bool:
    """Say whether some recorded case now fails by an order of magnitude less."""
    return any(
        isinstance(before, Failure)
        and isinstance(now, Failure)
        and before.symptom
        and now.symptom
        and now.symptom.error * GROWTH < before.symptom.error
        for before, now in (row.record.beside(gate.before(row)) if row.record else ())
    )


def _same_condition(one: Known, other: Known) -> bool:
    where = [(form.backend, form.op, form.kind, form.suite, form.subject) for form in (one, other)]
    return where[0] == where[1] and with_implied(one.traits) == with_implied(other.traits)


def _witness(row: Result, finding: Finding) -> CaseFile | None:
    witness = finding.witness
    if not witness or witness.case.op != key_of(row, finding):
        return None
    if not row.is_generated and witness.case.size > _MAX_WITNESS:
        return None
    brief = sum(case.size for case in witness.before) <= _MAX_WITNESS
    return CaseFile(witness.case, before=witness.before if brief else ())
