"""The record beside a baseline: what each case did when the baseline was last updated."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from ..errors import naming
from ..formats.files import json_lines, read_json, write_text
from ..formats.records import read_record, require_format
from ..record import Record
from .gate import Recorded
from .privacy import portable
from .terms import Place

FORMAT = 1


@dataclass(frozen=True)
class StoredRow:
    backend: str
    suite: str
    subject: str
    software: bool = False
    profile: str = ""
    unjudged: bool = False
    entries: str = ""  # the digest of its op's entries
    record: Annotated[Record, Record.from_json] = field(default_factory=Record)

    @property
    def place(self) -> Place:
        return Place(self.backend, self.software, self.profile)

    @property
    def key(self) -> tuple[Place, str, str]:
        return self.place, self.suite, self.subject

    @property
    def recorded(self) -> Recorded:
        return Recorded(not self.unjudged, self.record)


@dataclass(frozen=True)
class _File:
    rows: tuple[StoredRow, ...]


def record_path(baseline: Path) -> Path:
    return baseline.with_name(f"{baseline.stem}.record.json")


def read_rows(path: Path) -> tuple[StoredRow, ...]:
    data = read_json(path)
    with naming(path):
        require_format(data, FORMAT, "not a record of cases")
        rows = read_record(_File, data).rows
    return tuple(replace(r, backend=portable(r.backend), subject=portable(r.subject)) for r in rows)


def write_rows(path: Path, rows: list[StoredRow]) -> None:
    """Write a line for each row, so that updates of different ops merge."""
    lines = (
        vars(row) | {"record": row.record.to_json(traits=False)}
        for row in sorted(rows, key=lambda row: row.key)
    )
    lean = [{key: value for key, value in line.items() if value} for line in lines]
    write_text(path, json_lines({"format": FORMAT, "rows": lean}, "rows"))
