"""A baseline with the files beside it, and the gate that they make for a backend."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..case import Case, CaseFile
from ..errors import NewerFormat, UsageError
from ..formats.files import followed, read_text
from ..record import Failure, Record
from ..settings.options import GENERATED
from .entries import Known, digest_of
from .gate import Gate, Recorded
from .migration import from_format_2
from .record_file import StoredRow, read_rows, record_path
from .tables import parse_baseline
from .terms import Place, Terms

_NAMED_BY_DIGEST = re.compile(r".+-[\da-f]{8}")


@dataclass(frozen=True)
class Baseline:
    known: tuple[Known, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # ops, by backend
    terms: Mapping[Place, Terms] = field(default_factory=dict)  # wherever it has had a record
    rows: Mapping[tuple[Place, str, str], StoredRow] = field(default_factory=dict)
    path: Path | None = None
    flaw: str = ""  # why its record can't be read, and the fix

    @classmethod
    def read(cls, path: Path, *, witnesses: bool = True) -> Self:
        # Its other files lie beside the one that a link leads to.
        baseline = cls._parse(read_text(path), followed(path))
        return baseline.with_witnesses() if witnesses else baseline

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        """Read a baseline's text. Only its own errors raise, since an update rewrites the rest."""
        return cls._parse(text, path).with_witnesses()

    @classmethod
    def _parse(cls, text: str, path: Path) -> Self:
        contents = parse_baseline(text, path)
        rows, flaw = _read_record(record_path(path)) if contents.format > 1 else ((), "")
        if contents.format == 2:
            contents = from_format_2(contents, None if flaw else rows)
        by_key = {row.key: row for row in rows}
        return cls(contents.known, contents.covered, contents.terms, by_key, path, flaw)

    def with_witnesses(self, ops: Container[str] | None = None) -> Self:
        """Return the baseline with the witnesses of these ops, or of all, read from their files."""
        known = (
            _with_witness(form, self.path)
            if self.path and (ops is None or form.op in ops)
            else form
            for form in self.known
        )
        return replace(self, known=tuple(known))

    @property
    def backends(self) -> list[str]:
        """The backends that an update has run. One that was written by hand has none."""
        return sorted({*self.covered, *(place.backend for place in self.terms)})

    def entries_at(self, place: Place) -> list[Known]:
        own = (entry for entry in self.known if entry.backend == place.backend)
        return [entry for entry in own if entry.holds_on(software=place.software)]

    def current_rows(self, place: Place) -> dict[tuple[str, str], StoredRow]:
        """Return the rows of the record that were written with the entries as they are now."""
        entries = self.entries_at(place)
        return {
            (row.suite, row.subject): row
            for row in self.rows.values()
            if row.place == place
            and row.entries == digest_of(entry for entry in entries if entry.op == row.record.op)
        }

    def gate(self, place: Place, *, every_dtype: bool = True) -> Gate:
        rows = [row for row in self.rows.values() if row.place == place]
        entries = [_limited(entry, rows) for entry in self.entries_at(place)]
        witnessed = {entry.op for entry in entries if entry.kind != "missing" and not entry.suite}
        covered = self.covered.get(place.backend, frozenset(witnessed))
        recorded = {key: row.recorded for key, row in self.current_rows(place).items()}
        for row in rows:  # taking an op out of `covered` accepts its loss
            if row.suite in GENERATED and not row.unjudged and row.subject not in covered:
                recorded[row.suite, row.subject] = Recorded(False, Record(row.record.op))
        # A profile's limits may leave an op no case.
        expected = frozenset() if place.profile else covered
        return Gate(entries, recorded, expected, every_dtype=every_dtype)


def witness_folder(baseline: Path) -> str:
    return f"{baseline.stem}.witnesses"


def has_lost_witness(form: Known, is_valid: Callable[[Case], object]) -> bool:
    """Say whether the form names a witness that is missing, damaged or no valid case."""
    return bool(form.witness_file) and not (form.witness and is_valid(form.witness.case))


def _read_record(path: Path) -> tuple[tuple[StoredRow, ...], str]:
    fix = "restore it, or write it anew with --update-baseline"
    if not path.exists():
        return (), f"the record {path} is missing; {fix}"
    try:
        return read_rows(path), ""
    except NewerFormat as error:
        return (), str(error)
    except UsageError as error:
        return (), f"the record is damaged ({error}); {fix}"


def _with_witness(form: Known, baseline: Path) -> Known:
    if not form.witness_file:
        return form
    try:
        witness = CaseFile.read(path := baseline.parent / form.witness_file)
    except UsageError:
        return form
    is_ours = path.parent.name == witness_folder(baseline) and _NAMED_BY_DIGEST.fullmatch(path.stem)
    is_altered = is_ours and path.stem != witness.case.file_stem
    return replace(form, witness=witness) if witness.case.op == form.op and not is_altered else form


def _limited(entry: Known, rows: Iterable[StoredRow]) -> Known:
    """Return an entry that states no size of error with its op's largest on record, or 1."""
    if entry.symptom and not entry.symptom.unmeasured:
        return entry
    cases = (case for row in rows if row.record.op == entry.op for case in row.record.cases)
    errors = [case.symptom.error for case in cases if isinstance(case, Failure) and case.symptom]
    return replace(entry, assumed_error=max([1.0, *errors]), assumes_nan=not errors)
