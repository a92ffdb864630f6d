"""The addresses within the report. They name what they open, so that they outlast a rerun."""

import zlib
from pathlib import PurePosixPath
from urllib.parse import quote

from ...core.results import Finding, Result
from ...core.symptom import words_of


def address_of(result: Result, finding: Finding | None = None) -> str:
    parts = [result.suite, result.backend, result.subject]
    parts += [finding_key(result, finding)] if finding else []
    return "#/" + "/".join(quote(part, safe=":=", errors="backslashreplace") for part in parts)


def finding_key(result: Result, finding: Finding) -> str:
    """Return a finding's part of an address: its case's name, or else a checksum of what it is."""
    if finding.case and [other.case for other in result.findings].count(finding.case) == 1:
        return PurePosixPath(finding.case).stem.rpartition("-")[2]
    alike = [other for other in result.findings if _identity(other) == _identity(finding)]
    number = next(i for i, other in enumerate(alike) if other is finding)
    return f"{zlib.crc32(ascii((_identity(finding), number)).encode()):08x}"


def _identity(finding: Finding) -> tuple[object, ...]:
    words = finding.symptom.label if finding.symptom else words_of(finding.message)
    return finding.kind, finding.op, finding.node, finding.traits, words
