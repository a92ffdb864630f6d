"""The report folder: results.json, the case files and their scripts, and the reports."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from ..core import CaseFile
from ..core.errors import UsageError
from ..core.formats.files import (
    encoded,
    file_name,
    json_lines,
    read_bytes,
    read_text,
    require_writable,
)
from ..core.processes import taking_turns
from ..core.results import BackendInfo, Finding, Result, Run
from ..reference.registry import model_formats
from .html.render import render_html
from .ledger import LEDGER, Ledger, Writer
from .scripts.finding import model_file
from .scripts.render import standalone_script
from .text.junit import render_junit
from .text.markdown import render_markdown

RESULTS, ARCHIVE = "results.json", "report.zip"
_VIEWS: dict[str, Callable[[Run, Path], str]] = {
    "junit.xml": render_junit,
    "summary.md": lambda run, out: render_markdown(run),
    "index.html": render_html,
}
_MARKS = {
    RESULTS: rb'\n "settings": ',  # which the results of a device page lack
    "junit.xml": rb'\A<\?xml[^>]*>\s*<testsuites name="kernelproof"',
    "summary.md": rb"\A## kernelproof: ",
    "index.html": rb'<p class="brand">kernelproof report</p>',
}
_CASES, _LOCK = "cases", ".kernelproof.lock"
_TEXTS = (".json", ".py", ".js", ".cjs")
_FILE = r"[\w./-]{1,240}"

_Files = dict[str, tuple[str, bytes]]  # a name and its content, by the field of Finding


def results_file(report: Path) -> Path:
    return report / RESULTS if report.is_dir() else report


def check_replaceable(out: Path) -> None:
    """Refuse a folder in which a report would replace files that no report wrote."""
    _ledger_of(out)


def check_writable(out: Path) -> None:
    """Refuse, before any work is done, a folder where the report can't or mustn't go."""
    check_replaceable(out)
    require_writable(out / f".kernelproof-{os.getpid()}")


def _ledger_of(out: Path) -> Ledger:
    earlier = Run()
    if os.path.exists(out / RESULTS):
        try:
            earlier = Run.read(out / RESULTS)
        except UsageError as error:
            raise UsageError(f"{error} (it is left as it is: pass another --out)") from None
    ledger = Ledger(out, Writer.REPORT, lambda: _recognised(out, earlier))
    # No file has the last name: it shows whether `cases` is a folder.
    ledger.require_free(dict.fromkeys([*_VIEWS, RESULTS, f"{_CASES}/{LEDGER}"]))
    return ledger


def _recognised(out: Path, earlier: Run) -> Iterator[str]:
    """Yield the files of a report that has no ledger, by their marks and by its results."""
    for name, mark in _MARKS.items():
        if (out / name).is_file() and re.search(mark, read_bytes(out / name)):
            yield name
    for result in earlier.results:
        for finding in (*result.findings, *result.notes):
            named = filter(None, (finding.case, finding.script, finding.model))
            yield from (name for name in named if re.fullmatch(_FILE, name))


def write_report(
    run: Run, out: Path, files: Mapping[str, bytes] = {}, *, archive: bool = False
) -> Run:
    """Write the folder, and return the run with its findings pointing at their files.

    `files` is what `read_report` gathered, for a run that was made elsewhere.
    """
    with taking_turns(out / _LOCK):  # or two runs would each list only their own files
        ledger = _ledger_of(out)
        ledger.remove(
            [*_VIEWS, ARCHIVE]
        )  # if a write fails, no old verdict may stand beside new results
        saved: dict[str, bytes] = {}

        def save(result: Result, finding: Finding, is_note: bool) -> Finding:
            if not finding.witness:
                return finding
            own = _files_of(run, result, finding, is_note, files)
            paths = _free_paths(ledger, file_name(result.backend), own)
            saved.update({paths[role]: content for role, (_, content) in own.items()})
            return replace(
                finding, case=paths["case"], script=paths.get("script"), model=paths.get("model")
            )

        run = _map_findings(run, save)
        saved[RESULTS] = encoded(json_lines(run.to_json(), "results"))
        ledger.write(saved)
        for name, render in _VIEWS.items():
            saved[name] = encoded(render(run, out))
            ledger.write({name: saved[name]})
        if archive:
            ledger.write({ARCHIVE: _archive_of(saved)})
    return run


def _archive_of(files: Mapping[str, bytes]) -> bytes:
    """Return the files as a zip for strangers to read, with `~` for the user's home folder."""
    home, packed = os.fsencode(Path.home()).rstrip(b"/") + b"/", io.BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            names_paths = home != b"/" and (name in _VIEWS or name.endswith(_TEXTS))
            archive.writestr(name, content.replace(home, b"~/") if names_paths else content)
    return packed.getvalue()


def _files_of(
    run: Run, result: Result, finding: Finding, is_note: bool, files: Mapping[str, bytes]
) -> _Files:
    assert finding.witness
    case, info = finding.witness.case, run.backends.get(result.backend, BackendInfo(True))
    own = {"case": (".json", encoded(json_lines(finding.witness.to_json())))}
    if finding.model and finding.model in files:
        own["model"] = Path(finding.model).suffix, files[finding.model]
    elif model := model_file(case, info, finding.witness.expected or ()):
        own["model"] = model[0].replace(".json", ".model.json"), model[1]  # not the case's name
    if finding.script and finding.script in files:
        own["script"] = Path(finding.script).suffix, files[finding.script]
    elif not is_note and (made := standalone_script(run, result, finding)):
        own["script"] = made[0], encoded(made[1])
    return {role: (case.file_stem + suffix, content) for role, (suffix, content) in own.items()}


def _free_paths(ledger: Ledger, folder: str, own: _Files) -> dict[str, str]:
    """Return where a finding's files go: in a second folder, if the user has edited one."""
    for number in count(1):
        place = f"{_CASES}/{folder}" + (f".{number}" if number > 1 else "")
        if not any(ledger.obstacle(f"{place}/{name}", content) for name, content in own.values()):
            break
    return {role: f"{place}/{name}" for role, (name, _) in own.items()}


def read_report(report: Path, files: dict[str, bytes]) -> Run:
    """Return the run with its case files. Their scripts and models are added to `files`."""
    run = Run.read(path := results_file(report))
    folder = path.parent.resolve()

    def inside(name: str | None) -> Path | None:
        """Return a file within the folder only, since the report may come from anyone."""
        if not name or not re.fullmatch(_FILE, name):
            return None
        file = (folder / name).resolve()
        return file if file.is_relative_to(folder) and file.is_file() else None

    def load(result: Result, finding: Finding, is_note: bool) -> Finding:
        if not (case := inside(finding.case)):
            return replace(finding, case=None, script=None, model=None)
        script, model = inside(finding.script), inside(finding.model)
        if script and script.suffix in (".js", ".cjs", ".py"):
            files[str(script)] = read_text(script).encode()
        if model and model.suffix in (each.suffix for each in model_formats() if each.write):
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
