"""Writing a run into a baseline: its entries, their witnesses and the record."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import NewerFormat, UsageError
from ..formats.files import json_lines, require_writable, write_text
from ..record import Failure, Record, State
from ..results import Result, Run, Status
from .baseline import Baseline
from .entries import Known, digest_of, with_implied
from .file import BaselineFile
from .gate import Gate
from .record_file import Place, StoredRow, read_rows, record_path, write_rows
from .revision import Revision


@dataclass(frozen=True)
class Update:
    run: Run  # as it reads under the new baseline
    added: tuple[Known, ...]
    dropped: tuple[Known, ...]


def require_updatable(path: Path) -> None:
    """Raise UsageError if an update would fail, or overwrite what it can't read."""
    BaselineFile(path)
    require_writable(path.with_name(f".{path.name}.writable"))
    try:
        read_rows(record_path(path))
    except UsageError as error:
        if isinstance(error, NewerFormat):  # any other holds nothing that an update can't rewrite
            raise


def update_baseline(
    path: Path,
    run: Run,
    provisional: Sequence[Known] = (),
    widen: Callable[[Known], Known] | None = None,
) -> Update:
    """Make the baseline match the run. What didn't run is left alone.

    With `widen` it is a further pass of a deep search, which leaves the recorded cases as they
    are. `provisional` forms, from an earlier pass, give way to wider ones.
    """
    file = BaselineFile(path)
    old = file.baseline
    run = replace(run, results=tuple(row.without_losses() for row in run.results))
    revision = Revision(old, run, widen)
    added = [form for form in revision.added if not _has_wider(form, revision.added)]
    narrow = {identity(form) for form in provisional if _has_wider(form, added)}
    gone = revision.dropped + [form for form in revision.kept if identity(form) in narrow]
    kept = [form for form in revision.kept if identity(form) not in narrow]
    forms = [_filed(form, path) for form in kept + added]
    text = file.edited(forms, _covered_ops(old, run, further=bool(widen)))
    for form in forms:
        if form.witness and not _is_filed(form, old):
            write_text(path.parent / form.witness_file, json_lines(form.witness.to_json()))
    new = replace(old, known=tuple(forms))
    write_rows(record_path(path), list(_record(old, new, run, further=bool(widen))))
    write_text(path, text)
    for name in {form.witness_file for form in old.known} - {form.witness_file for form in forms}:
        if Path(name).parent.name == _witness_folder(path):  # any other is the user's own
            with suppress(OSError):
                (path.parent / name).unlink()
    gates = {name: Gate(new.entries_at(Place.of(name, i))) for name, i in run.backends.items()}
    results = tuple(_accepted(row, gates[row.backend]) for row in run.results)
    return Update(replace(run, results=results), tuple(added), tuple(gone))


def identity(form: Known) -> Hashable:
    """Return what tells a form from all others, before and after it is written."""
    return form.backend, form.op, form.kind, form.traits, form.subject, form.symptom


def _has_wider(form: Known, others: Sequence[Known]) -> bool:
    return any(
        (other.backend, other.op, other.kind) == (form.backend, form.op, form.kind)
        and not (other.suite or form.suite)
        and with_implied(other.traits) < with_implied(form.traits)
        and other.covers(Failure(form.kind, form.symptom, form.traits))
        and not (form.symptom and form.symptom.varies)
        for other in others
    )


def _witness_folder(path: Path) -> str:
    return f"{path.stem}.witnesses"


def _filed(form: Known, path: Path) -> Known:
    if form.witness_file or not form.witness:
        return form
    return replace(form, witness_file=f"{_witness_folder(path)}/{form.witness.case.file_stem}.json")


def _is_filed(form: Known, old: Baseline) -> bool:
    return any(other.witness_file == form.witness_file and other.witness for other in old.known)


def _covered_ops(old: Baseline, run: Run, *, further: bool) -> dict[str, set[str]]:
    covered = {backend: set(ops) for backend, ops in old.covered.items()}
    for row in run.results:
        if not row.is_generated or further:
            continue
        if row.status.judged:
            covered.setdefault(row.backend, set()).add(row.subject)
        elif (
            row.status.lacks_verdict
            and not Place.of(row.backend, run.backends[row.backend]).profile
        ):
            covered.get(row.backend, set()).discard(row.subject)
    return covered


def _record(old: Baseline, new: Baseline, run: Run, *, further: bool) -> Iterator[StoredRow]:
    """Yield the rows of the new record, each tied to the new entries unless it was stale."""
    rows = dict(old.rows)
    places = {row.place for row in rows.values()}
    current = {row.key for place in places for row in old.current_rows(place).values()}
    for result in () if further else run.results:
        if result.suite != "contract" and (result.status.judged or result.status.lacks_verdict):
            place = Place.of(result.backend, run.backends[result.backend])
            key, record = (place, result.suite, result.subject), result.record or Record()
            if earlier := rows.pop(key, None):
                record = _with_skipped_from(earlier.record, record)
            if result.status.judged or (result.is_generated and result.status != Status.MISSING):
                row = StoredRow(result.backend, *key[1:], place.software, place.profile)
                rows[key] = replace(row, unjudged=not result.status.judged, record=record)
                current.add(key)
    entries = {place: new.entries_at(place) for place in {row.place for row in rows.values()}}
    for key, row in rows.items():
        if row.suite == "warmup" and (row.place, "ops", row.subject) in rows:
            continue  # the gate would pass it over
        digest = digest_of(form for form in entries[row.place] if form.op == row.record.op)
        yield replace(row, entries=digest) if key in current else row


def _with_skipped_from(earlier: Record, record: Record) -> Record:
    """Return the record with the failures of the cases that were skipped for those failures."""
    blocks = {
        name: [
            before if now is State.SKIPPED and isinstance(before, Failure) else now
            for before, now in zip(earlier.block(name, len(block)), block, strict=True)
        ]
        for name, block in record.blocks.items()
    }
    return replace(record, blocks=blocks)


def _accepted(row: Result, gate: Gate) -> Result:
    findings = tuple(replace(finding, earlier="") for finding in row.findings)
    row = replace(row, findings=findings, fixed=(), caveat="", accepted=row.status.lacks_verdict)
    excused = gate.excuse(row)
    return excused.keeping(excused.findings) if excused.status.judged else excused
