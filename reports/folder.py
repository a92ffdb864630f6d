"""The report folder: results.json, the case files and their scripts, and the reports."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ..core.case import CaseFile
from ..core.errors import UsageError
from ..core.formats.files import file_name, json_lines, read_text, require_writable, write_text
from ..core.results import Finding, Result, Run
from .html.render import render_html
from .scripts.render import standalone_script
from .text.junit import render_junit
from .text.markdown import render_markdown

RESULTS = "results.json"


def results_file(report: Path) -> Path:
    return report / RESULTS if report.is_dir() else report


def check_writable(out: Path) -> None:
    """Refuse, before any work is done, a folder where the report can't or mustn't go."""
    if (out / RESULTS).exists():
        try:
            Run.read(out / RESULTS)
        except UsageError as error:
            raise UsageError(f"{error} (it is left as it is: pass another --out)") from None
    require_writable(out / ".writable")


def write_report(run: Run, out: Path, scripts: Mapping[str, str] = {}) -> Run:
    """Write the folder, and return the run with its findings pointing at their files.

    `scripts` is what `read_report` gathered, for a run that was made elsewhere.
    """
    check_writable(out)

    def save(result: Result, finding: Finding, is_note: bool) -> Finding:
        if not finding.witness:
            return finding
        stem = _stem(result.backend, finding.witness)
        write_text(out / f"{stem}.json", json_lines(finding.witness.to_json()))
        if finding.script and finding.script in scripts:
            script = (Path(finding.script).suffix, scripts[finding.script])
        elif is_note or not (made := standalone_script(run, result, finding)):
            return replace(finding, case=f"{stem}.json", script=None)
        else:
            script = made
        write_text(out / f"{stem}{script[0]}", script[1])
        return replace(finding, case=f"{stem}.json", script=f"{stem}{script[0]}")

    run = _map_findings(run, save)
    write_text(out / RESULTS, json_lines(run.to_json(), "results"))
    write_text(out / "junit.xml", render_junit(run, out))
    write_text(out / "summary.md", render_markdown(run))
    write_text(out / "index.html", render_html(run, out))
    return run


def read_report(report: Path, scripts: dict[str, str]) -> Run:
    """The run, with the case files that lie beside it. Their scripts are added to `scripts`."""
    run = Run.read(path := results_file(report))
    folder = path.parent.resolve()

    def inside(name: str | None) -> Path | None:
        """Return a file within the folder only, since the report may come from anyone."""
        if not name or not re.fullmatch(r"[\w./-]{1,240}", name):
            return None
        file = (folder / name).resolve()
        return file if file.is_relative_to(folder) and file.is_file() else None

    def load(result: Result, finding: Finding, is_note: bool) -> Finding:
        case, script = inside(finding.case), inside(finding.script)
        if not case:
            return replace(finding, case=None, script=None)
        if script and script.suffix in (".js", ".cjs", ".py"):
            scripts[str(script)] = read_text(script)
        name = str(script) if str(script) in scripts else None
        return replace(finding, witness=CaseFile.read(case), script=name)

    return _map_findings(run, load)


def _map_findings(run: Run, change: Callable[[Result, Finding, bool], Finding]) -> Run:
    results = (
        replace(
            result,
            findings=tuple(change(result, finding, False) for finding in result.findings),
            notes=tuple(change(result, note, True) for note in result.notes),
        )
        for result in run.results
    )
    return replace(run, results=tuple(results))


def _stem(backend: str, witness: CaseFile) -> str:
    return f"cases/{file_name(backend)}/{witness.case.file_stem}"
