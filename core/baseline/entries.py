"""A baseline: the known failures that a project lives with, as a TOML file."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..case import CaseFile
from ..errors import UsageError
from ..formats.files import read_text
from ..results import KINDS, Finding, Result, status_of

FORMAT = 1
OCCASIONAL = ("state", "flaky")  # one clean run doesn't show that these are fixed


@dataclass(frozen=True)
class Known:
    """Failures of this kind, in cases that have all of these traits, are known."""

    backend: str
    op: str  # or the contract rule, or the subject of a finding that has no op
    kind: str
    traits: frozenset[str] = frozenset()
    witness: CaseFile | None = None  # the entry is fixed when this passes
    reason: str = ""
    link: str = ""
    # An entry with no witness holds for one row of the results, and is fixed when that passes.
    suite: str = ""
    subject: str = ""  # where it isn't `op`

    def covers(self, kind: str, traits: frozenset[str]) -> bool:
        return kind == self.kind and self.traits <= traits

    def accounts_for(self, result: Result, finding: Finding) -> bool:
        return (
            (self.backend, self.op) == (result.backend, key_of(result, finding))
            and self.suite in ("", result.suite)
            and self.subject in ("", result.subject)
            and self.covers(finding.kind, with_implied(finding.traits))
        )

    def belongs_to(self, result: Result) -> bool:
        """Whether this row, and not a witness, tells when the entry is fixed."""
        row = (self.backend, self.suite or "contract", self.subject or self.op)
        return self.witness is None and row == (result.backend, result.suite, result.subject)


def key_of(result: Result, finding: Finding) -> str:
    """The `op` under which a baseline files the finding."""
    return finding.op if finding.op and result.suite != "contract" else result.subject


def with_implied(traits: Iterable[str]) -> frozenset[str]:
    """A finding lists `rank>=5` alone, which implies `rank>=4`."""
    found = set(traits)
    for name, _, floor in (trait.partition(">=") for trait in tuple(found)):
        if floor.isdecimal() and len(floor) < 5:
            found.update(f"{name}>={lower}" for lower in range(int(floor)))
    return frozenset(found)


@dataclass(frozen=True)
class Baseline:
    known: tuple[Known, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # ops, by backend

    def entries(self, backend: str, op: str) -> list[Known]:
        return [e for e in self.known if (e.backend, e.op, e.subject) == (backend, op, "")]

    def expects(self, backend: str, op: str) -> bool:
        """Whether the backend had this op when the baseline was written."""
        witnessed = any(entry.kind != "missing" for entry in self.entries(backend, op))
        return witnessed or op in self.covered.get(backend, ())

    def mark(self, result: Result) -> Result:
        """The result with its known findings marked, and its fixed entries listed.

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

    def excuse(self, result: Result) -> Result:
        """The result with each finding that an entry accounts for marked as known."""

        def marked(finding: Finding) -> Finding:
            entry = next((e for e in self.known if e.accounts_for(result, finding)), None)
            if finding.known or entry is None:
                return finding
            return replace(finding, known=True, reason=entry.reason, link=entry.link)

        if not result.findings or not result.status.judged:
            return result
        findings = tuple(map(marked, result.findings))
        return replace(result, findings=findings, status=status_of(findings))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), path)

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        try:
            return cls._from_toml(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path}: a baseline is TOML, and this is not: {error}") from None
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    @classmethod
    def _from_toml(cls, data: dict[str, Any]) -> Self:
        if type(data.get("format")) is not int:
            raise UsageError(f"not a baseline; one starts with the line `format = {FORMAT}`")
        if data["format"] > FORMAT:
            raise UsageError(
                f"format {data['format']} is newer than this release reads ({FORMAT}); "
                "upgrade kernelproof"
            )
        entries, covered = data.get("known", []), data.get("covered", {})
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise UsageError("known: must be a list of [[known]] tables")
        if not isinstance(covered, dict):
            raise UsageError("covered: must be a table of op lists by backend")
        return cls(
            tuple(_entry(entry, f"known[{index}]") for index, entry in enumerate(entries)),
            {name: _names(ops, f"covered.{name}") for name, ops in covered.items()},
        )


def _names(value: Any, where: str) -> frozenset[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise UsageError(f"{where}: must be a list of strings")
    return frozenset(value)


def _entry(data: dict[str, Any], where: str) -> Known:
    texts: dict[str, Any] = {}
    for key in ("backend", "op", "kind", "witness", "reason", "link", "suite", "subject"):
        texts[key] = data.get(key, None if key in ("backend", "op", "kind") else "")
        if not isinstance(texts[key], str):
            raise UsageError(f"{where}.{key}: must be a string")
    if texts["kind"] not in KINDS:
        raise UsageError(f"{where}.kind: must be one of {', '.join(KINDS)}")
    try:
        witness = CaseFile.from_json(json.loads(text)) if (text := texts.pop("witness")) else None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}.witness: must be a case as JSON: {error}") from None
    return Known(**texts, traits=_names(data.get("traits", []), f"{where}.traits"), witness=witness)
