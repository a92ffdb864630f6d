"""Writing a run into a baseline: its terms, its entries, their witnesses and the record."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..case import Case
from ..errors import NewerFormat, UsageError
from ..formats.files import json_lines, require_writable, write_text
from ..mismatch import FATAL
from ..processes import taking_turns
from ..record import Failure, Record, State
from ..results import Result, Run, Status
from ..settings.options import Suite
from .baseline import Baseline, witness_folder
from .entries import Known, digest_of, with_implied
from .file import BaselineFile
from .gate import Gate
from .holding import held_rows
from .privacy import portable, publishable
from .record_file import StoredRow, read_rows, record_path, write_rows
from .revision import Revision
from .terms import Place, Terms


@dataclass(frozen=True)
class Update:
    run: Run  # as it reads under the new baseline
    added: tuple[Known, ...] = ()
    dropped: tuple[Known, ...] = ()
    written: bool = False
    untried: tuple[Result, ...] = ()  # rows that skipped cases which aren't on record as fatal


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
    is_valid: Callable[[Case], object] = lambda case: True,
) -> Update:
    """Make the baseline match the run. What didn't run, or showed too little, is left alone.

    With `widen` it is a further pass of a deep search, which leaves the recorded cases as they
    are. `provisional` forms, from an earlier pass, give way to wider ones. A witness that isn't
    valid is replaced.
    """
    rows = [publishable(row.without_losses()) for row in run.results]
    backends = {portable(name): info for name, info in run.backends.items()}
    with taking_turns(path.with_name(f".{path.name}.lock")):
        file = BaselineFile(path)
        old, further = file.baseline, bool(widen)
        held = held_rows(old, replace(run, backends=backends, results=tuple(rows)))
        usable = tuple(row for row in rows if row.key not in held)
        taken, new, update = replace(run, backends=backends, results=usable), old, Update(run)
        if any(row.status.judged or row.status is Status.UNCOVERED for row in usable):
            revision = Revision(old, taken, widen, is_valid)
            kept, added, dropped = _without_narrower(revision, provisional)
            new = replace(old, known=tuple(_filed(form, path) for form in kept + added))
            if not further:
                new = replace(new, covered=_covered_ops(old, taken), terms=_terms(old, taken))
            record = _record(old, new, taken, further=further)
            new = replace(new, rows={row.key: row for row in record})
            _write(file, new)
            update = Update(run, tuple(added), tuple(dropped), written=True)
    places = {name: Place.of(name, info) for name, info in run.backends.items()}
    gates = {name: Gate(new.entries_at(place)) for name, place in places.items()}
    results, untried = [], []
    for row, filed in zip(run.results, rows, strict=True):
        if why := held.get(filed.key):
            row = replace(row, caveat=f"left as it was, since {why}")
        elif update.written:
            row = _accepted(row.without_losses(), gates[row.backend])
            stored = new.rows.get((places[row.backend], filed.suite, filed.subject))
            untried += [row] if stored and State.SKIPPED in stored.record.cases else []
        results.append(row)
    return replace(update, run=replace(run, results=tuple(results)), untried=tuple(untried))


def _write(file: BaselineFile, new: Baseline) -> None:
    old, path, text = file.baseline, file.path, file.edited(new)
    for form in new.known:
        if form.witness and not _is_filed(form, old):
            write_text(path.parent / form.witness_file, json_lines(form.witness.to_json()))
    write_rows(record_path(path), list(new.rows.values()))
    write_text(path, text)
    needed = {form.witness_file for form in new.known}
    for name in {form.witness_file for form in old.known} - needed:
        if Path(name).parent.name == witness_folder(path):  # any other is the user's own
            with suppress(OSError):
                (path.parent / name).unlink()


def identity(form: Known) -> Hashable:
    """Return what tells a form from all others, before and after it is written."""
    return form.backend, form.op, form.kind, form.traits, form.subject, form.symptom


def _without_narrower(
    revision: Revision, provisional: Sequence[Known]
) -> tuple[list[Known], list[Known], list[Known]]:
    """Return the forms kept, added and dropped, with wider new forms replacing narrower ones."""
    added = [form for form in revision.added if not _has_wider(form, revision.added)]
    narrow = {identity(form) for form in provisional if _has_wider(form, added)}
    dropped = revision.dropped + [form for form in revision.kept if identity(form) in narrow]
    return [form for form in revision.kept if identity(form) not in narrow], added, dropped


def _has_wider(form: Known, others: Sequence[Known]) -> bool:
    return any(
        (other.backend, other.op, other.kind) == (form.backend, form.op, form.kind)
        and not (other.suite or form.suite)
        and with_implied(other.traits) < with_implied(form.traits)
        and other.covers(Failure(form.kind, form.symptom, form.traits))
        and not (form.symptom and form.symptom.varies)
        for other in others
    )


def _filed(form: Known, path: Path) -> Known:
    if form.witness_file or not form.witness:
        return form
    return replace(form, witness_file=f"{witness_folder(path)}/{form.witness.case.file_stem}.json")


def _is_filed(form: Known, old: Baseline) -> bool:
    return any(other.witness_file == form.witness_file and other.witness for other in old.known)


def _covered_ops(old: Baseline, run: Run) -> dict[str, frozenset[str]]:
    covered = dict(old.covered)
    for row in (row for row in run.results if row.is_generated):
        if row.own_status.judged:
            covered[row.backend] = covered.get(row.backend, frozenset()) | {row.subject}
        elif row.own_status is Status.MISSING and row.backend in covered:
            covered[row.backend] -= {row.subject}
    return covered


def _terms(old: Baseline, run: Run) -> dict[Place, Terms]:
    """Return the terms with what each backend claims now. Its cases and suites only grow."""
    terms = dict(old.terms)
    for name, info in run.backends.items():
        judged = [row for row in run.results if row.backend == name and row.own_status.judged]
        if not judged:
            continue
        now = Terms.declared(name, info)
        was = terms.get(now.place, Terms(name))
        generated = any(row.is_generated for row in judged)
        examples = (run.settings.get("examples") or now.examples) if generated else 0
        suites = was.suites | {row.suite for row in judged}
        terms[now.place] = replace(now, examples=max(was.examples, examples), suites=suites)
    return terms


def _record(old: Baseline, new: Baseline, run: Run, *, further: bool) -> Iterator[StoredRow]:
    """Yield the rows of the new record, each tied to the new entries unless it was stale."""
    rows = dict(old.rows)
    places = {row.place for row in rows.values()}
    current = {row.key for place in places for row in old.current_rows(place).values()}
    for result in () if further else run.results:
        status = result.own_status
        if result.suite == Suite.CONTRACT or not (status.judged or status.lacks_verdict):
            continue
        if result.is_generated and status is Status.MISSING:
            continue  # the op may come back
        place = Place.of(result.backend, run.backends[result.backend])
        key, record = (place, result.suite, result.subject), result.record or Record()
        if earlier := rows.pop(key, None):
            record = _with_skipped_from(earlier.record, record)
        if status.judged or result.is_generated:
            row = StoredRow(result.backend, *key[1:], place.software, place.profile)
            rows[key] = replace(row, unjudged=not status.judged, record=record)
            current.add(key)
    entries = {place: new.entries_at(place) for place in {row.place for row in rows.values()}}
    for key, row in rows.items():
        if row.suite == Suite.WARMUP and (row.place, Suite.OPS, row.subject) in rows:
            continue  # the gate would pass it over
        digest = digest_of(form for form in entries[row.place] if form.op == row.record.op)
        yield replace(row, entries=digest) if key in current else row


def _with_skipped_from(earlier: Record, record: Record) -> Record:
    """Return the record, keeping the earlier crash or hang of each case that was skipped."""
    blocks = {
        name: [
            before
            if now is State.SKIPPED and isinstance(before, Failure) and before.kind in FATAL
            else now
            for before, now in zip(earlier.block(name, len(block)), block, strict=True)
        ]
        for name, block in record.blocks.items()
    }
    return replace(record, blocks=blocks)


def _accepted(row: Result, gate: Gate) -> Result:
    findings = tuple(replace(finding, earlier="") for finding in row.findings)
    row = replace(row, findings=findings, fixed=(), caveat="", breach=False)
    excused = gate.excuse(replace(row, accepted=row.own_status.lacks_verdict))
    return excused.keeping(excused.findings) if excused.status.judged else excused
