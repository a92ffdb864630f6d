"""What a baseline of format 2 left unsaid, which its record tells."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..settings.options import GENERATED
from .entries import Known
from .record_file import StoredRow
from .tables import Contents
from .terms import Place, Terms

_ANY_ERROR = 1.0  # format 2 wrote this for every error above a ninth


def from_format_2(old: Contents, rows: Iterable[StoredRow] | None) -> Contents:
    """Return the contents as format 3 has them. `rows` is None if the record can't be read."""
    covered = dict(old.covered)
    # An update wrote `[covered]` and each `device`, and a record with them.
    updated = {*covered, *(form.backend for form in old.known if form.device)}
    terms = {} if rows is not None else {Place(n, False, ""): Terms(n) for n in sorted(updated)}
    for row in rows or ():
        terms[row.place] = _with_row(terms, row)
        if row.suite in GENERATED and not row.unjudged:
            covered[row.backend] = covered.get(row.backend, frozenset()) | {row.subject}
    known = tuple(map(_without_false_size, old.known))
    return replace(old, known=known, covered=covered, terms=terms | dict(old.terms))


def _with_row(terms: Mapping[Place, Terms], row: StoredRow) -> Terms:
    own = terms.get(row.place, Terms(*row.place))
    examples = max(own.examples, row.record.size if row.suite in GENERATED else 0)
    return replace(own, examples=examples, suites=own.suites | {row.suite})


def _without_false_size(form: Known) -> Known:
    if form.symptom and form.symptom.error == _ANY_ERROR:
        return replace(form, symptom=replace(form.symptom, unmeasured=True))
    return form
