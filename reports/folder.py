"""The report folder: results.json, the case files and index.html."""

import json
import re
from dataclasses import replace
from pathlib import Path

from ..core.case import CaseFile
from ..core.errors import UsageError
from ..core.files import write_text
from ..core.results import Finding, Result, Run
from .html import render_html

RESULTS = "results.json"


def check_writable(out: Path) -> None:
    """Refuse, before any work is done, a folder where the report can't or mustn't go."""
    if (out / RESULTS).exists():
        try:
            Run.read(out / RESULTS)
        except UsageError as error:
            raise UsageError(f"{error} (it is left as it is: pass another --out)") from None
    probe = out / ".writable"
    write_text(probe, "")
    probe.unlink(missing_ok=True)


def write_report(run: Run, out: Path) -> Run:
    """Returns the run with each finding's `case` pointing at its file."""
    check_writable(out)
    run = replace(run, results=tuple(_with_case_files(result, out) for result in run.results))
    write_text(out / RESULTS, json.dumps(run.to_json(), indent=1) + "\n")
    write_text(out / "index.html", render_html(run, out))
    return run


def _with_case_files(result: Result, out: Path) -> Result:
    def saved(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(
            replace(finding, case=_save(finding.witness, result.backend, out))
            if finding.witness
            else finding
            for finding in findings
        )

    return replace(result, findings=saved(result.findings), notes=saved(result.notes))


def _save(witness: CaseFile, backend: str, out: Path) -> str:
    name = f"cases/{_slug(backend)}/{_slug(witness.case.op)}-{witness.case.digest()[:8]}.json"
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in witness.to_json().items()]
    write_text(out / name, "{\n" + ",\n".join(lines) + "\n}\n")
    return name


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip(".")[-80:] or "_"
