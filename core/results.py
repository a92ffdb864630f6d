"""Findings, results and whole runs, with the format of results.json."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias

from .case import CaseFile
from .errors import Exit, UsageError, naming
from .formats.files import read_json
from .formats.records import read_record, read_value, require_format
from .settings.options import SUITES

if TYPE_CHECKING:
    from .baseline.entries import Known

FORMAT = 1
WRONG_ANSWERS = ("value", "shape", "dtype")
KINDS = (
    *(*WRONG_ANSWERS, "error", "crash", "timeout"),
    *("leak", "state", "flaky", "contract", "missing", "slow"),
)


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    KNOWN = "known"
    MISSING = "missing"
    UNCOVERED = "uncovered"
    BLOCKED = "blocked"
    UNAVAILABLE = "unavailable"
    HARNESS_ERROR = "harness-error"

    @property
    def judged(self) -> bool:
        """Whether something ran and got a verdict."""
        return self in (Status.PASS, Status.FAIL, Status.KNOWN)


def _to_json(record: Any, *omitted: str) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in omitted}


def _plain(value: Any) -> Any:
    """Return `value` with the numbers that JSON lacks written as in a case file."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Finding:
    """A fault, or in `Result.notes` a portability risk."""

    kind: str
    op: str | None
    message: str
    node: str | None = None
    case: str | None = None  # its case file, relative to the report folder
    traits: tuple[str, ...] = ()  # those that still matter once the case is shrunk
    count: int = 1  # how many cases it accounts for
    known: bool = False
    reason: str = ""  # from the baseline
    link: str = ""
    # What `case` holds.
    witness: Annotated[CaseFile | None, CaseFile.from_json] = field(default=None, compare=False)
    script: str | None = None  # shows the fault without kernelproof; lies beside `case`

    def known_as(self, cause: "Known | Finding | None") -> Self:
        """Return it marked as known, with the reason of `cause`; unchanged if there is none."""
        return replace(self, known=True, reason=cause.reason, link=cause.link) if cause else self

    def to_json(self, *, witness: bool = False) -> dict[str, Any]:
        data = _to_json(self, "witness")
        return data | {"witness": self.witness.to_json()} if witness and self.witness else data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return read_record(cls, data, op=None)


Findings: TypeAlias = tuple[Annotated[Finding, partial(read_record, Finding, op=None)], ...]


@dataclass(frozen=True)
class Result:
    """The outcome for one subject on one backend."""

    suite: str
    backend: str
    subject: str
    status: Status
    cases: int = 0  # that the backend was given, without those used for shrinking
    findings: Findings = ()
    notes: Findings = ()
    fixed: Findings = ()  # baseline entries whose witness now passes
    message: str = ""  # why, for a status that has no findings
    declined: Mapping[str, int] = field(default_factory=dict)  # cases, by the backend's reason
    skipped: int = 0  # cases not run, because they would crash or hang it again
    on_host: int = 0  # cases that it computed without its device
    elements: int = 0
    unjudged: int = 0  # elements for which no bound exists
    worst: float = 0.0  # the largest error that passed, as a share of its bound
    traits: tuple[str, ...] = ()  # exercised by the cases that were judged
    details: Mapping[str, Any] = field(default_factory=dict)  # particular to the suite

    def to_json(self, *, witnesses: bool = False) -> dict[str, Any]:
        return (
            _to_json(self)
            | {"details": _plain(self.details), "worst": _plain(self.worst)}
            | {
                key: [finding.to_json(witness=witnesses) for finding in getattr(self, key)]
                for key in ("findings", "notes", "fixed")
            }
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return read_record(cls, data)


def in_order(results: Iterable[Result]) -> tuple[Result, ...]:
    """Sort the rows into an order that doesn't depend on how the work was spread."""
    ranks = {suite: rank for rank, suite in enumerate(SUITES)}
    return tuple(
        sorted(results, key=lambda r: (ranks.get(r.suite, len(ranks)), r.subject, r.backend))
    )


def status_of(findings: tuple[Finding, ...], *, judged: bool = True) -> Status:
    if findings:
        return Status.KNOWN if all(finding.known for finding in findings) else Status.FAIL
    return Status.PASS if judged else Status.UNCOVERED


@dataclass(frozen=True)
class BackendInfo:
    available: bool
    device: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""  # why it is unavailable, and the fix
    software: bool = False
    numeric_model: str = ""
    argument: str = ""  # what selects it after --backend
    untested: tuple[str, ...] = ()  # kernels that it has and the registry lacks
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def place(self) -> str:
        """The device, as a verdict names it."""
        return f"{self.device} (software)" if self.software else self.device

    def to_json(self) -> dict[str, Any]:
        return _to_json(self)


@dataclass(frozen=True)
class Run:
    seed: int = 0
    complete: bool = True
    backends: Mapping[str, BackendInfo] = field(default_factory=dict)
    results: tuple[Result, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)  # a seed reproduces within these
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that decide what ran

    @property
    def exit_status(self) -> Exit:
        statuses = {result.status for result in self.results}
        if Status.HARNESS_ERROR in statuses:
            return Exit.HARNESS
        if Status.UNAVAILABLE in statuses:
            return Exit.UNAVAILABLE
        if statuses & {Status.FAIL, Status.BLOCKED}:
            return Exit.FAILURES
        return Exit.OK if self._ran_something() else Exit.UNAVAILABLE

    def _ran_something(self) -> bool:
        if self.settings.get("shard"):  # its share may be empty; the merged run is what counts
            return not self.backends or any(info.available for info in self.backends.values())
        judged = {result.suite for result in self.results if result.status.judged}
        asked = self.settings.get("suites")
        # The contract is a gate. Passing it says nothing of the ops or models that were selected.
        return bool(judged - {"contract"}) or bool(
            judged and asked and all(suite == "contract" for suite in asked)
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **_to_json(self),
            "backends": {name: info.to_json() for name, info in self.backends.items()},
            "results": [result.to_json() for result in self.results],
        }

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        with naming(path):
            require_format(data, FORMAT, 'not a kernelproof results file (it has no "format")')
        try:
            read_value(tuple[Any, ...], data.get("results"), "results")
            read_value(Mapping[str, Any], data.get("backends"), "backends")
            run = read_record(cls, data)
            read_value(tuple[Any, ...], run.settings.get("suites") or (), "settings.suites")
        except UsageError as error:
            raise UsageError(f"{path}: damaged results file ({error}); run again") from None
        unlisted = (row.backend for row in run.results if row.backend not in run.backends)
        return replace(run, backends={**run.backends, **dict.fromkeys(unlisted, BackendInfo(True))})
