"""A baseline: the known failures that a project lives with, as a TOML file."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .case import CaseFile
from .errors import UsageError
from .files import read_text
from .results import KINDS

FORMAT = 1


@dataclass(frozen=True)
class Known:
    """Failures of this kind, in cases that have all of these traits, are known."""

    backend: str
    op: str  # or the contract rule
    kind: str
    traits: frozenset[str] = frozenset()
    witness: CaseFile | None = None  # the entry is fixed when this passes
    reason: str = ""
    link: str = ""

    def covers(self, kind: str, traits: frozenset[str]) -> bool:
        return kind == self.kind and self.traits <= traits


@dataclass(frozen=True)
class Baseline:
    known: tuple[Known, ...] = ()
    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # ops, by backend

    def entries(self, backend: str, op: str) -> list[Known]:
        return [entry for entry in self.known if (entry.backend, entry.op) == (backend, op)]

    def expects(self, backend: str, op: str) -> bool:
        """Whether the backend had this op when the baseline was written."""
        return op in self.covered.get(backend, ()) or bool(self.entries(backend, op))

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
    for key in ("backend", "op", "kind", "witness", "reason", "link"):
        texts[key] = data.get(key, None if key in ("backend", "op", "kind") else "")
        if not isinstance(texts[key], str):
            raise UsageError(f"{where}.{key}: must be a string")
    if texts["kind"] not in KINDS:
        raise UsageError(f"{where}.kind: must be one of {', '.join(KINDS)}")
    try:
        witness = CaseFile.from_json(json.loads(text)) if (text := texts.pop("witness")) else None
    except ValueError as error:
        raise UsageError(f"{where}.witness: must be a case as JSON: {error}") from None
    return Known(**texts, traits=_names(data.get("traits", []), f"{where}.traits"), witness=witness)
