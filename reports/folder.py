"""The report folder: results.json, the case files and their scripts, and the reports."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ..core.case import CaseFile
from ..core.errors import UsageError
from ..core.formats.files import (
    file_name,
    json_lines,
    read_bytes,
    read_text,
    remove,
    require_writable,
    write_bytes,
    write_text,
)
from ..core.results import BackendInfo, Finding, Result, Run
from .html.render import render_html
from .scripts.graph_source import model_bytes
from .scripts.render import standalone_script
from .text.junit import render_junit
from .text.markdown import render_markdown

RESULTS = "results.json"
_VIEWS: dict[str, Callable[[Run, Path], str]] = {
    "junit.xml": render_junit,
    "summary.md": lambda run, out: render_markdown(run),
    "index.html": render_html,
}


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


def write_report(run: Run, out: Path, files: Mapping[str, bytes] = {}) -> Run:
    """Write the folder, and return the run with its findings pointing at their files.

    `files` is what `read_report` gathered, for a run that was made elsewhere.
    """
    check_writable(out)
    for name in _VIEWS:  # if a write fails, no old verdict may stand beside new results
        remove(out / name)

    def save(result: Result, finding: Finding, is_note: bool) -> Finding:
        if not finding.witness:
            return finding
        stem = _stem(result.backend, finding.witness)
        write_text(out / f"{stem}.json", json_lines(finding.witness.to_json()))
        info, model = run.backends.get(result.backend, BackendInfo(True)), None
        if data := files.get(finding.model or "") or model_bytes(finding.witness.case, info):
            write_bytes(out / (model := f"{stem}.onnx"), data)
        finding = replace(finding, case=f"{stem}.json", model=model)
        if finding.script and finding.script in files:
            suffix, text = Path(finding.script).suffix, files[finding.script].decode()
        elif is_note or not (made := standalone_script(run, result, finding)):
            return replace(finding, script=None)
        else:
            suffix, text = made
        write_text(out / f"{stem}{suffix}", text)
        return replace(finding, script=f"{stem}{suffix}")

    run = _map_findings(run, save)
    write_text(out / RESULTS, json_lines(run.to_json(), "results"))
    for name, render in _VIEWS.items():
        write_text(out / name, render(run, out))
    return run


def read_report(report: Path, files: dict[str, bytes]) -> Run:
    """Return the run with its case files. Their scripts and models are added to `files`."""
    run = Run.read(path := results_file(report))
    folder = path.parent.resolve()

    def inside(name: str | None) -> Path | None:
        """Return a file within the folder only, since the report may come from anyone."""
        if not name or not re.fullmatch(r"[\w./-]{1,240}", name):
            return None
        file = (folder / name).resolve()
        return file if file.is_relative_to(folder) and file.is_file() else None

    def load(result: Result, finding: Finding, is_note: bool) -> Finding:
        if not (case := inside(finding.case)):
            return replace(finding, case=None, script=None, model=None)
        script, model = inside(finding.script), inside(finding.model)
        if script and script.suffix in (".js", ".cjs", ".py"):
            files[str(script)] = read_text(script).encode()
        if model and model.suffix == ".onnx":
            files[str(model)] = read_bytes(model)
        kept = [str(path) if str(path) in files else None for path in (script, model)]
        return replace(finding, witness=CaseFile.read(case), script=kept[0], model=kept[1])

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
