"""The addresses within the report. They name what they open, so that they outlast a rerun."""

from pathlib import PurePosixPath
from urllib.parse import quote

from ...core.results import Finding, Result


def address_of(result: Result, finding: Finding | None = None) -> str:
    parts = [result.suite, result.backend, result.subject]
    parts += [finding_key(result, finding)] if finding else []
    return "#/" + "/".join(quote(part, safe=":=", errors="backslashreplace") for part in parts)


def finding_key(result: Result, finding: Finding) -> str:
    """Return a finding's part of an address: its case's name, or else its place in the row."""
    if finding.case and [other.case for other in result.findings].count(finding.case) == 1:
        return PurePosixPath(finding.case).stem.rpartition("-")[2]
    return str(next(i for i, other in enumerate(result.findings) if other is finding))
