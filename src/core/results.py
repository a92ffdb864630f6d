"""Findings, results and whole runs, with the format of results.json."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from .case import CaseFile
from .errors import Exit, UsageError, naming
from .formats.files import read_json
from .formats.records import read_record, read_value, require_format
from .record import Failure, Record
from .settings.options import GENERATED, SUITES, Suite
from .symptom import Symptom

FORMAT = 1
WRONG_ANSWERS = ("value", "shape", "dtype")
KINDS = (
    *(*WRONG_ANSWERS, "error", "crash", "timeout", "memory"),
    *("leak", "state", "flaky", "contract", "missing", "slow"),
)
LOST = Symptom("lost")  # of a finding that only a baseline gives: the backend did more before
OF_THE_MODEL = Symptom("of the model")  # of a finding that the reference has too
_PRELIMINARY = {Suite.CONTRACT, Suite.WARMUP}  # passing these says nothing of ops or models


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    KNOWN = "known"
    MEASURED = "measured"  # two models differ, and no limit says whether that is too much
    MISSING = "missing"
    UNCOVERED = "uncovered"
    INCONCLUSIVE = "inconclusive"
    BLOCKED = "blocked"
    UNAVAILABLE = "unavailable"
    HARNESS_ERROR = "harness-error"

    @property
    def judged(self) -> bool:
        """Whether something ran and got a verdict."""
        return self in (Status.PASS, Status.FAIL, Status.KNOWN, Status.MEASURED)

    @property
    def lacks_verdict(self) -> bool:
        """Whether the backend was asked, and gave too little to judge."""
        return self in (Status.MISSING, Status.UNCOVERED, Status.INCONCLUSIVE)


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
class SourceLine:
    """The user's code from which a node of a model was exported."""

    module: str = ""
    file: str = ""
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        place = self.file and f"{self.file}:{self.line}" + (self.text and f": {self.text}")
        return " at ".join(filter(None, (self.module, place)))


@dataclass(frozen=True)
class Finding:
    """A fault, or in `Result.notes` a portability risk."""

    kind: str
    op: str | None
    message: str
    node: str | None = None
    case: str | None = None  # its case file, relative to the report folder
    traits: tuple[str, ...] = ()  # those that still matter once the case is shrunk
    count: int = 1  # how many of the row's cases it accounts for
    known: bool = False
    reason: str = ""  # from the baseline
    link: str = ""
    # What `case` holds.
    witness: Annotated[CaseFile | None, CaseFile.from_json] = field(default=None, compare=False)
    script: str | None = None  # shows the fault without kernelproof; lies beside `case`
    symptom: Symptom | None = None  # of all its cases together
    earlier: str = ""  # what the record has against it, though an entry covers it
    optimizers: tuple[str, ...] = ()  # the runtime's passes without which it goes away
    severity: str = ""  # "high", "medium" or "low", once it is in a run
    harmless: bool = False  # it is a node's, and leaves the model's outputs right: it fails no row
    model: str | None = None  # a graph's model file; lies beside `case`
    traceback: str = ""  # of the backend's exception
    models: tuple[str, ...] = ()  # those checked in the run that reach it
    source: SourceLine | None = None  # of its node

    @property
    def failure(self) -> Failure:
        return Failure(self.kind, self.symptom, frozenset(self.traits))

    def known_as(self, cause: Any) -> Self:
        """Return the finding as known, with the `reason` and `link` of its entry, if it has one."""
        return replace(self, known=True, reason=cause.reason, link=cause.link) if cause else self

    def to_json(self, *, witness: bool = False) -> dict[str, Any]:
        rare = (name for name in ("traceback", "models", "source") if not getattr(self, name))
        data = _to_json(self, "witness", *rare) | {
            "symptom": self.symptom and self.symptom.to_json()
        }
        data |= {"source": _to_json(self.source)} if self.source else {}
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
    fixed: Findings = ()  # baseline entries that no longer fail
    message: str = ""  # why, for a status that has no findings
    declined: Mapping[str, int] = field(default_factory=dict)  # cases, by the backend's reason
    skipped: int = 0  # cases not run, because they would crash or hang it again
    on_host: int = 0  # cases that it computed without its device
    elements: int = 0
    unjudged: int = 0  # elements for which no bound exists
    worst: float = 0.0  # the largest error that passed, as a share of its bound
    traits: tuple[str, ...] = ()  # exercised by the cases that were judged
    details: Mapping[str, Any] = field(default_factory=dict)  # particular to the suite
    unclaimed: tuple[str, ...] = ()  # those of `declined` that name a dtype which it never claimed
    record: Annotated[Record | None, Record.from_json] = None
    bare_status: Status | None = None  # before `charged_with`
    accepted: bool = False  # it has no verdict, and had none when the baseline was written
    caveat: str = ""  # why the baseline held it to less than usual
    breach: bool = False  # the caveat is a term of the baseline that isn't met, and fails the run
    least_rank: int = 0  # of its op's cases, each by its largest input
    out_of_time: bool = False  # the run's deadline came before it started

    @property
    def key(self) -> tuple[str, str, str]:
        return self.backend, self.suite, self.subject

    @property
    def own_status(self) -> Status:
        """The status that the row's own check gave it, before any baseline."""
        return self.bare_status or self.status

    @property
    def is_generated(self) -> bool:
        """Whether the row is of an op or an idiom, whose cases are generated and shrunk."""
        return self.suite in GENERATED

    @property
    def refusals(self) -> dict[str, int]:
        """The cases that the backend itself declined, by its reason."""
        return {why: count for why, count in self.declined.items() if why not in self.unclaimed}

    @property
    def faults(self) -> tuple[Finding, ...]:
        """The findings that count against the row, which leaves out harmless ones."""
        return tuple(finding for finding in self.findings if not finding.harmless)

    def charged_with(self, findings: Iterable[Finding]) -> Self:
        """Return the row with added findings, which its own check didn't make."""
        every, bare = (*self.findings, *findings), self.own_status
        status = status_of(every)
        if status is Status.KNOWN and not bare.judged:
            status = bare
        return replace(self, findings=every, status=status, bare_status=bare)

    def keeping(self, findings: Iterable[Finding]) -> Self:
        """Return the row with only these of its findings, which undoes `charged_with`."""
        kept, bare = tuple(findings), self.own_status
        has_new = not all(finding.known for finding in kept)
        status = status_of(kept) if has_new or bare.judged else bare
        return replace(self, findings=kept, status=status)

    def without_losses(self) -> Self:
        """Return the row without the findings that only its baseline gave it."""
        if (
            self.suite == Suite.OPS
            and not self.cases
            and any(f.kind == "missing" for f in self.findings)
        ):
            return replace(self, findings=(), status=Status.MISSING)
        own = [finding for finding in self.findings if finding.symptom != LOST]
        return self if len(own) == len(self.findings) else self.keeping(own)

    def to_json(self, *, witnesses: bool = False) -> dict[str, Any]:
        rare = ("least_rank", "breach", "out_of_time")
        return (
            _to_json(self, *(name for name in rare if not getattr(self, name)))
            | {"details": _plain(self.details), "worst": _plain(self.worst)}
            | {"record": self.record and self.record.to_json()}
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
    if harmful := [finding for finding in findings if not finding.harmless]:
        return Status.KNOWN if all(finding.known for finding in harmful) else Status.FAIL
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
    passes: tuple[str, ...] = ()  # of its optimiser, if it names them
    replay: tuple[str, ...] = ()  # the flags that select it from any folder
    default_examples: int = 0
    extra_dtypes: tuple[str, ...] = ()
    numerics: Mapping[str, Any] = field(default_factory=dict)  # its numeric model, as it is stored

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
        if statuses & {Status.FAIL, Status.BLOCKED} or any(row.breach for row in self.results):
            return Exit.FAILURES
        return Exit.OK if self.ran_something and not self.unanswered else Exit.UNAVAILABLE

    def by_backend(self, keep: Callable[[Result], object] = bool) -> dict[str, list[Result]]:
        """Return the rows that `keep` takes, for each backend that has any."""
        rows = list(filter(keep, self.results))
        names = dict.fromkeys(row.backend for row in rows)
        return {name: [row for row in rows if row.backend == name] for name in names}

    @property
    def ran_something(self) -> bool:
        if self.settings.get("shard"):  # its share may be empty; the merged run is what counts
            return not self.backends or any(info.available for info in self.backends.values())
        judged = {result.suite for result in self.results if result.status.judged}
        asked = set(self.settings.get("suites") or ()) or {result.suite for result in self.results}
        if asked == {Suite.CONTRACT} and not self.settings.get("suites"):
            return False
        return bool(judged - _PRELIMINARY) or (bool(judged) and asked <= _PRELIMINARY)

    @property
    def unanswered(self) -> list[Result]:
        """The rows without a verdict that were asked for by name, or are all that a backend ran."""
        ops = [row for row in self.results if row.is_generated and row.status != Status.MISSING]
        with_verdict = {row.backend for row in ops if row.status.judged}
        named = self.settings.get("ops") or ()
        models = (
            row
            for row in self.results
            if row.suite in (Suite.MODELS, Suite.COMPARE) and not row.accepted
        )
        return [row for row in models if row.status is Status.INCONCLUSIVE] + [
            row
            for row in ops
            if row.status.lacks_verdict and not self.settings.get("shard")
            if row.backend not in with_verdict
            or (row.subject in named and not row.accepted)
            or row.out_of_time
        ]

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
            for name in ("suites", "ops"):
                read_value(tuple[str, ...], run.settings.get(name) or (), f"settings.{name}")
        except UsageError as error:
            raise UsageError(f"{path}: damaged results file ({error}); run again") from None
        unlisted = (row.backend for row in run.results if row.backend not in run.backends)
        return replace(run, backends={**run.backends, **dict.fromkeys(unlisted, BackendInfo(True))})
