"""Findings, results and whole runs, with the format of results.json."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from .case import CaseFile
from .errors import Exit, UsageError
from .formats.files import read_json
from .formats.records import checked_fields
from .settings.options import SUITES

FORMAT = 1
KINDS = (
    *("value", "shape", "dtype", "error", "crash", "timeout"),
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
    """JSON has no infinity, so such numbers are written as in a case file."""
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
    witness: CaseFile | None = field(default=None, compare=False)  # what `case` holds
    script: str | None = None  # shows the fault without kernelproof; lies beside `case`

    def to_json(self, *, witness: bool = False) -> dict[str, Any]:
        data = _to_json(self, "witness")
        return data | {"witness": self.witness.to_json()} if witness and self.witness else data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        given = checked_fields(cls, data, defaults={"op": None})
        given["witness"] = CaseFile.from_json(data["witness"]) if data.get("witness") else None
        return cls(**given)


@dataclass(frozen=True)
class Result:
    """The outcome for one subject on one backend."""

    suite: str
    backend: str
    subject: str
    status: Status
    cases: int = 0  # that the backend was given, without those used for shrinking
    findings: tuple[Finding, ...] = ()
    notes: tuple[Finding, ...] = ()
    fixed: tuple[Finding, ...] = ()  # baseline entries whose witness now passes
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
        given = checked_fields(cls, data)
        for key in ("findings", "notes", "fixed"):
            given[key] = tuple(map(Finding.from_json, given.get(key, ())))
        return cls(**given)


def in_order(results: Iterable[Result]) -> tuple[Result, ...]:
    """In an order that doesn't depend on how the work was spread."""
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

    def to_json(self) -> dict[str, Any]:
        return _to_json(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**checked_fields(cls, data))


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
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise UsageError(f'{path}: not a kernelproof results file (it has no "format")')
        if data["format"] > FORMAT:
            raise UsageError(
                f"{path}: format {data['format']} is newer than this release reads "
                f"({FORMAT}); upgrade kernelproof"
            )
        try:
            return cls._from_json(data)
        except UsageError as error:
            raise UsageError(f"{path}: damaged results file ({error}); run again") from None

    @classmethod
    def _from_json(cls, data: dict[str, Any]) -> Self:
        given = checked_fields(cls, data, required=("backends", "results"))
        backends = {name: BackendInfo.from_json(info) for name, info in given["backends"].items()}
        results = []
        for index, row in enumerate(given["results"]):
            try:
                results.append(Result.from_json(row))
            except UsageError as error:
                raise UsageError(f"results[{index}]: {error}") from None
            backends.setdefault(results[-1].backend, BackendInfo(available=True))
        if not isinstance(given.get("settings", {}).get("suites") or [], list):
            raise UsageError('"suites" must be a list')
        given.update(backends=backends, results=tuple(results))
        return cls(**given)
