"""What a baseline may hold. It is committed, so it gets nothing of the user's machine or models."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from ..results import WRONG_ANSWERS, Finding, Result
from ..settings.backend_argument import without_secrets
from ..settings.options import Suite
from ..text import one_line

# A whole name, or the value of a backend's option.
_PATH_IN_NAME = re.compile(r"(?:^|(?<==))/(?:(?![,:][\w.-]+=).)*")
_INSTALLED_AT = re.compile(r'(?:(?<=")[^"]*|[^\s"]*)/site-packages/')
_QUOTED_FOLDER = re.compile(r"""(?<=["'])/[^"']*/""")
_FOLDER = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[/\\](?:[^\s"']*[/\\])+""")
# The messages of other kinds may end in what a worker printed.
_WITH_EXAMPLE = (*WRONG_ANSWERS, "error", "leak")


def portable(name: str) -> str:
    """Return the name of a backend or a subject with no secret or absolute path in it.

    A path below the current folder becomes relative, and any other keeps only its last part.
    """
    name = without_secrets(name) if ":" in name else name
    return _PATH_IN_NAME.sub(_without_root, name) if "/" in name else name


def _without_root(found: re.Match[str]) -> str:
    path, here = Path(found[0]), Path.cwd()
    if path.is_relative_to(here):
        return path.relative_to(here).as_posix()
    return f"{hashlib.sha256(os.fsencode(path.parent)).hexdigest()[:8]}/{path.name}"


def publishable(row: Result) -> Result:
    """Return the row under portable names, with only the witnesses that kernelproof generated."""

    def public(finding: Finding) -> Finding:
        witness = finding.witness
        of_an_op = row.suite == Suite.WARMUP and witness and witness.case.op == row.subject
        return finding if row.is_generated or of_an_op else replace(finding, witness=None)

    findings = tuple(map(public, row.findings))
    backend, subject = portable(row.backend), portable(row.subject)
    return replace(row, findings=findings, backend=backend, subject=subject)


def example_of(kind: str, message: str) -> str:
    """Return what an entry shows of a finding's message."""
    if kind not in _WITH_EXAMPLE:
        return ""
    for folder in (_INSTALLED_AT, _QUOTED_FOLDER, _FOLDER):
        message = folder.sub("", message)
    return one_line(message.encode(errors="replace").decode(), 160)
