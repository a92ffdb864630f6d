"""The rows that an update must not take in, since they show less than the baseline knows."""

from collections.abc import Sequence

from ..record import Failure, Record, State
from ..results import WRONG_ANSWERS, Result, Run, Status
from ..settings.options import Suite
from .audit import how_to_run_all_cases
from .baseline import Baseline
from .gate import Gate
from .terms import Place

Key = tuple[str, str, str]


def held_rows(old: Baseline, run: Run) -> dict[Key, str]:
    """Return, by key, why an update must leave a row's entries as they were."""
    held: dict[Key, str] = {}
    for name, info in run.backends.items():
        rows = [row for row in run.results if row.backend == name]
        examples = run.settings.get("examples") or info.default_examples
        held |= _held_of_backend(old, Place.of(name, info), rows, examples)
    return held


def _held_of_backend(
    old: Baseline, place: Place, rows: Sequence[Result], examples: int
) -> dict[Key, str]:
    gate, broken = old.gate(place), f"{place.backend} answered nothing; mend it and update again"
    ran = [row.record for row in rows if row.is_generated and row.record]
    if ran[1:] and not any(map(_has_answers, ran)):  # no fault of one op does that
        return {row.key: broken for row in rows}
    by_op = {
        row.subject: why
        for row in rows
        if row.is_generated
        and (why := _no_verdict(old, gate, row, rows) or _too_few(old, place, row, examples))
    }
    works = any(row.own_status.judged and row.suite != Suite.CONTRACT for row in rows)
    held = {}
    for row in rows:
        if (op := row.record.op if row.record else row.subject) in by_op:
            held[row.key] = by_op[op]
        elif not works and row.own_status.lacks_verdict and gate.had_verdict(row):
            held[row.key] = broken
    return held


def _no_verdict(old: Baseline, gate: Gate, row: Result, rows: Sequence[Result]) -> str:
    if not gate.had_verdict(row):
        return ""
    if row.own_status is Status.MISSING:  # beside others that it has, that is its own word
        is_lost = not any(other.is_generated and other.own_status.judged for other in rows)
    else:
        only_fails = row.record and not _has_answers(row.record) and _has_answers(gate.before(row))
        is_lost = row.own_status.lacks_verdict or bool(only_fails)
    fix = f"to accept that, take the op out of [covered] in {old.path} and update again"
    return f"{row.backend} gave no answers to judge; {fix}" if is_lost else ""


def _too_few(old: Baseline, place: Place, row: Result, examples: int) -> str:
    terms, stored = old.terms.get(place), old.rows.get((place, row.suite, row.subject))
    if not terms or not row.record or examples >= terms.examples:
        return ""
    was_covered = row.subject in old.covered.get(place.backend, ())
    is_short = row.record.size < stored.record.size if stored else was_covered
    fix = how_to_run_all_cases(terms, old)
    return f"{row.backend} ran fewer cases than are on record; {fix}" if is_short else ""


def _has_answers(record: Record) -> bool:
    """Say whether the backend returned outputs for some case, right or wrong."""
    return any(
        case.shows_as in (*WRONG_ANSWERS, "leak")
        if isinstance(case, Failure)
        else case is State.PASSED
        for case in record.cases
    )
