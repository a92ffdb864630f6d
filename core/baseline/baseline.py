"""A baseline with the files beside it, and what it can and can't say of a backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..case import CaseFile
from ..errors import UsageError
from ..formats.files import followed, read_text
from ..record import Record
from ..results import Result, Status
from ..text import first_few
from .entries import Known, digest_of, key_of
from .gate import Gate
from .record_file import Place, StoredRow, read_rows, record_path
from .tables import FORMAT, parse_baseline

_FIX = "run with --update-baseline"
_ALONE = f"only the entries decide, so a known fault may spread unseen; {_FIX}"


@dataclass(frozen=True)
class Baseline:
    known: tuple[Known, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # ops, by backend
    rows: Mapping[tuple[Place, str, str], StoredRow] = field(default_factory=dict)
    path: Path | None = None
    flaw: str = ""  # why it has no record
    unread: tuple[str, ...] = ()  # witness files that are missing or damaged

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), followed(path))  # its other files lie beside that

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        """Raises UsageError for the baseline itself. It is still of use without its other files."""
        version, listed, covered = parse_baseline(text, path)
        known = tuple(_with_witness(form, path.parent) for form in listed)
        unread = dict.fromkeys(f.witness_file for f in known if f.witness_file and not f.witness)
        baseline = cls(known, covered, {}, path, unread=tuple(unread))
        if version < FORMAT:
            flaw = f"{path} has format {version}, with no symptoms and no record"
            return replace(baseline, flaw=f"{flaw}: a known fault may grow unseen; {_FIX}")
        if not (beside := record_path(path)).exists():
            return replace(baseline, flaw=f"the record {beside} is missing: {_ALONE}")
        try:
            return replace(baseline, rows={row.key: row for row in read_rows(beside)})
        except UsageError as error:
            return replace(baseline, flaw=f"the record is damaged ({error}): {_ALONE}")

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

    def gate(self, place: Place) -> Gate:
        entries = self.entries_at(place)
        recorded = {key: row.recorded for key, row in self.current_rows(place).items()}
        witnessed = {entry.op for entry in entries if entry.kind != "missing" and not entry.suite}
        # A profile's limits may leave an op no case.
        covered = () if place.profile else {*self.covered.get(place.backend, ()), *witnessed}
        return Gate(entries, recorded, frozenset(covered))

    def caveat(self, place: Place, gate: Gate, row: Result) -> str:
        """Say in one line why the row was held to less than an exact record, if it was."""
        if not self.path or not (row.findings or (row.record and row.status != Status.MISSING)):
            return ""
        new = {key_of(row, finding) for finding in row.faults if not finding.known}
        for entry in self.known:
            elsewhere = not entry.holds_on(software=place.software)
            if entry.backend == place.backend and entry.op in new and elsewhere:
                theirs, ours = ("software", "hardware") if entry.software else ("real", "software")
                return (
                    f"entries from the {theirs} device {entry.device} don't excuse this "
                    f"{ours} one; {_FIX} on it to give it its own"
                )
        if self.flaw:
            return self.flaw
        if self._is_stale(place, gate.before(row), row):
            return f"the record {record_path(self.path)} is stale for some ops: {_ALONE}"
        if self.unread:
            return f"cannot read the witness {first_few(self.unread, 1)}; restore it, or {_FIX}"
        return ""

    def _is_stale(self, place: Place, earlier: Record, row: Result) -> bool:
        if not row.is_generated or not row.record or not row.record.blocks:
            return False
        if not earlier.blocks:  # its entries were changed since, or it was never recorded
            stored = self.rows.get((place, row.suite, row.subject))
            listed = row.subject in self.covered.get(place.backend, ())
            return bool(stored.record.blocks) if stored else listed
        if (earlier.seed, earlier.size) == (row.record.seed, row.record.size):
            return earlier.blocks.keys() != row.record.blocks.keys()
        (then, old), (now, new) = (next(iter(r.blocks.items())) for r in (earlier, row.record))
        return len(old) == len(new) and then != now  # the first cases are the same on any seed


def _with_witness(form: Known, folder: Path) -> Known:
    if not form.witness_file:
        return form
    try:
        witness = CaseFile.read(folder / form.witness_file)
    except UsageError:
        return form
    return replace(form, witness=witness) if witness.case.op == form.op else form
