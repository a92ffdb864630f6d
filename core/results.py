"""Findings, results and whole runs, with the format of results.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from .case import CaseFile
from .errors import Exit, UsageError
from .files import read_json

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


def _known_keys(cls: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that a later release added are ignored."""
    return {f.name: data[f.name] for f in fields(cls) if f.name in data}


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

    def to_json(self, *, witness: bool = False) -> dict[str, Any]:
        data = _to_json(self, "witness")
        return data | {"witness": self.witness.to_json()} if witness and self.witness else data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        witness = CaseFile.from_json(data["witness"]) if data.get("witness") else None
        converted: dict[str, Any] = {"traits": tuple(data.get("traits", ())), "witness": witness}
        return cls(**_known_keys(cls, {"op": None, **data, **converted}))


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
        return _to_json(self) | {
            key: [finding.to_json(witness=witnesses) for finding in getattr(self, key)]
            for key in ("findings", "notes", "fixed")
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        converted: dict[str, Any] = {
            key: tuple(Finding.from_json(item) for item in data.get(key, ()))
            for key in ("findings", "notes", "fixed")
        } | {"status": Status(data["status"]), "traits": tuple(data.get("traits", ()))}
        return cls(**_known_keys(cls, data) | converted)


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
        return cls(**_known_keys(cls, {**data, "untested": tuple(data.get("untested", ()))}))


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
        return Exit.OK if any(status.judged for status in statuses) else Exit.UNAVAILABLE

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
            converted: dict[str, Any] = {
                "backends": {k: BackendInfo.from_json(v) for k, v in data["backends"].items()},
                "results": tuple(Result.from_json(item) for item in data["results"]),
            }
            return cls(**_known_keys(cls, data) | converted)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{path}: damaged results file ({error!r}); run again") from None
