"""A baseline: the known failures that a project lives with, and which failures each one covers."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from ..case import CaseFile
from ..errors import UsageError, naming
from ..formats.files import parse_toml, read_text
from ..formats.records import one_of, read_record, read_value, require_format
from ..mismatch import CHANGES_INPUT
from ..results import KINDS, Finding, Result, status_of

FORMAT = 1
OCCASIONAL = ("state", "flaky")  # one clean run doesn't show that these are fixed


def _read_witness(text: Any, path: str) -> CaseFile | None:
    if not read_value(str, text, path):
        return None
    try:
        return CaseFile.from_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: must be a case as JSON: {error}") from None


@dataclass(frozen=True)
class Known:
    """Failures of this kind, in cases that have all of these traits, are known."""

    backend: str
    op: str  # or the contract rule, or the subject of a finding that has no op
    kind: Annotated[str, one_of(*KINDS)]
    traits: frozenset[str] = frozenset()
    witness: Annotated[CaseFile | None, _read_witness] = None  # it is fixed when this passes
    reason: str = ""
    link: str = ""
    # An entry with no witness holds for one row of the results, and is fixed when that passes.
    suite: str = ""
    subject: str = ""  # where it isn't `op`

    def covers(self, kind: str, traits: Iterable[str]) -> bool:
        """Say whether a failure of its op is this known one. No other code decides that."""
        has = with_implied(traits)
        if kind == "value" and (CHANGES_INPUT in has) != (CHANGES_INPUT in self.traits):
            return False
        return self.shows_as(kind) and self.traits <= has

    def shows_as(self, kind: str) -> bool:
        """Say whether its fault may give a failure of this kind."""
        # Whether a stray write crashes, hangs or harms a later call depends on the heap.
        stray_write = self.kind == "crash" and self.witness is not None
        return kind == self.kind or (stray_write and kind in ("timeout", *OCCASIONAL))

    def belongs_to(self, result: Result) -> bool:
        """Say whether this row, and not a witness, tells when the entry is fixed."""
        row = (self.backend, self.suite or "contract", self.subject or self.op)
        return self.witness is None and row == (result.backend, result.suite, result.subject)

    def accounts_for(self, result: Result, finding: Finding) -> bool:
        return Baseline((self,)).entry_for(result, finding) is not None


def key_of(result: Result, finding: Finding) -> str:
    """Return the `op` under which a baseline files the finding."""
    return finding.op if finding.op and result.suite != "contract" else result.subject


def with_implied(traits: Iterable[str]) -> frozenset[str]:
    """Return the traits with those that they imply, as `rank>=5` does `rank>=4`."""
    return frozenset().union(*map(_implied_by, traits))


@cache
def _implied_by(trait: str) -> frozenset[str]:
    name, _, floor = trait.partition(">=")
    lower = range(int(floor) if floor.isdecimal() and len(floor) < 5 else 0)
    return frozenset({trait, *(f"{name}>={number}" for number in lower)})


def strongest(traits: frozenset[str]) -> tuple[str, ...]:
    """Return the traits sorted, without those that another implies."""
    return tuple(sorted(traits.difference(*(_implied_by(trait) - {trait} for trait in traits))))


@dataclass(frozen=True)
class Baseline:
    known: tuple[Known, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # ops, by backend

    def entries(self, row: Result, op: str) -> Iterator[Known]:
        """Yield the entries for `op` that hold in this row."""
        for entry in self.known:
            own = (entry.backend, entry.op) == (row.backend, op)
            if own and entry.suite in ("", row.suite) and entry.subject in ("", row.subject):
                yield entry

    def covering(self, row: Result, op: str, kind: str, traits: Iterable[str]) -> Iterator[Known]:
        return (entry for entry in self.entries(row, op) if entry.covers(kind, traits))

    def entry_for(self, row: Result, finding: Finding) -> Known | None:
        return next(self.covering(row, key_of(row, finding), finding.kind, finding.traits), None)

    def expects(self, row: Result) -> bool:
        """Say whether the row's backend had its op when the baseline was written."""
        witnessed = any(entry.kind != "missing" for entry in self.entries(row, row.subject))
        return witnessed or row.subject in self.covered.get(row.backend, ())

    def mark(self, result: Result) -> Result:
        """Return the row with its known findings marked, and its fixed entries listed.

        The ops suite does this as it runs, since it must replay each entry's witness.
        """
        if result.suite == "ops" or not result.status.judged:
            return result
        fixed = tuple(
            Finding(entry.kind, entry.op, "it no longer fails", traits=tuple(sorted(entry.traits)))
            for entry in self.known
            if entry.belongs_to(result)
            and entry.kind not in OCCASIONAL
            and (result.suite != "contract" or entry.traits <= set(result.traits))  # it was tried
            and not any(entry.accounts_for(result, finding) for finding in result.findings)
        )
        return replace(self.excuse(result), fixed=tuple(dict.fromkeys(result.fixed + fixed)))

    def excuse(self, row: Result) -> Result:
        """Return the row with each finding that an entry covers marked as known."""
        if not row.findings or not row.status.judged:
            return row
        findings = tuple(f if f.known else f.known_as(self.entry_for(row, f)) for f in row.findings)
        return replace(row, findings=findings, status=status_of(findings))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), path)

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        with naming(path):
            data = parse_toml(text)
            require_format(data, FORMAT, f"not a baseline; one starts with `format = {FORMAT}`")
            return read_record(cls, data)
