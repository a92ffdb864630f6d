"""An entry as the file has it, to and from the forms that it holds."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from ..case import CaseFile
from ..errors import UsageError, naming
from ..formats.files import parse_toml
from ..formats.records import one_of, read_record, read_value, refuse, require_format
from ..results import KINDS
from ..symptom import Symptom
from .entries import Known
from .privacy import portable
from .terms import Place, Terms

FORMAT = 3
FORM_KEYS = ("op", "ops", "suite", "subject", "kind", "traits", "symptom", "witness")
# Within the baseline's folder, since an update deletes the witnesses of fixed entries.
_FILE = re.compile(r"(?:(?!\.\./)[^/\\\0]+/)+[^/\\\0]+\.json")


def _read_witness(text: Any, path: str) -> CaseFile | str:
    """Return the name of a case file, or the case itself as format 1 has it."""
    if not read_value(str, text, path).lstrip().startswith("{"):
        fits = not text or _FILE.fullmatch(text)
        return str(text) if fits else refuse(path, "a .json file in a folder beside it", text)
    try:
        return CaseFile.from_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: must be a case as JSON: {error}") from None


@dataclass(frozen=True, kw_only=True)
class _Form:
    op: str = ""
    ops: tuple[str, ...] = ()
    suite: str = ""
    subject: str = ""
    kind: Annotated[str, one_of(*KINDS)]
    traits: frozenset[str] = frozenset()
    symptom: Symptom | None = None
    witness: Annotated[CaseFile | str, _read_witness] = ""  # of its first op


@dataclass(frozen=True, kw_only=True)
class _Entry(_Form):
    backend: str
    device: str = ""
    software: bool = False
    occasional: bool = False
    reason: str = ""
    link: str = ""
    example: str = ""
    also: tuple[_Form, ...] = ()


@dataclass(frozen=True)
class _File:
    format: int
    known: tuple[_Entry, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)
    terms: tuple[Terms, ...] = ()


@dataclass(frozen=True)
class Contents:
    format: int
    known: tuple[Known, ...]  # the forms of all its entries
    covered: Mapping[str, frozenset[str]]
    terms: Mapping[Place, Terms]


def parse_baseline(text: str, place: object) -> Contents:
    with naming(place):
        data = parse_toml(text)
        require_format(data, FORMAT, f"not a baseline; one starts with `format = {FORMAT}`")
        file = read_record(_File, data)
        known = (form for index, entry in enumerate(file.known) for form in _forms(entry, index))
        covered = {portable(backend): ops for backend, ops in file.covered.items()}
        return Contents(file.format, tuple(known), covered, {t.place: t for t in file.terms})


def _forms(entry: _Entry, index: int) -> Iterator[Known]:
    names = ("device", "software", "occasional", "reason", "link", "example")
    shared: dict[str, Any] = {name: getattr(entry, name) for name in names} | {"entry": index}
    for form in (entry, *entry.also):
        if not (ops := [*filter(None, [form.op]), *form.ops]):
            raise UsageError(f"known[{index}].op: is missing; add it")
        first = Known(portable(entry.backend), portable(ops[0]), form.kind, form.traits, **shared)
        first = replace(
            first, suite=form.suite, subject=portable(form.subject), symptom=form.symptom
        )
        if isinstance(form.witness, str):
            yield replace(first, witness_file=form.witness)
        else:
            yield replace(first, witness=form.witness)
        yield from (replace(first, op=op) for op in ops[1:])


def table_of(forms: Sequence[Known]) -> dict[str, Any]:
    """Return the keys that an update writes for one entry. Ops that fail alike share a form."""
    alike: list[list[Known]] = []
    for form in sorted(forms, key=lambda form: not form.witness_file):
        twins = (ops for ops in alike if _look(ops[0]) == _look(form))
        if not form.witness_file and (ops := next(twins, None)):
            ops.append(form)
        else:
            alike.append([form])
    first, *others = map(_form_table, alike)
    own = next((form for form in forms if form.device), forms[0])
    table = {"backend": own.backend, "device": own.device, "software": own.software}
    table |= first | {"example": own.example, "also": others}
    return {key: value for key, value in table.items() if value or key in first}


def _look(form: Known) -> object:
    return form.suite, form.subject, form.kind, form.traits, form.symptom


def _form_table(forms: list[Known]) -> dict[str, Any]:
    form, ops = forms[0], [form.op for form in forms]
    table: dict[str, Any] = {"ops": ops} if len(ops) > 1 else {"op": form.op}
    table |= {key: getattr(form, key) for key in ("suite", "subject") if getattr(form, key)}
    table |= {"kind": form.kind, "traits": sorted(form.traits)}
    if form.symptom:
        table["symptom"] = form.symptom.to_json()
    return table | ({"witness": form.witness_file} if form.witness_file else {})
