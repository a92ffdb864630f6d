"""`kernelproof.check`."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from .core.errors import Exit, UsageError
from .core.results import Finding, Result, Run, Status
from .core.settings.options import Settings
from .harness.checks.models.subjects import check_everywhere, prepare
from .harness.session import Session
from .reports.folder import check_writable, write_report
from .reports.text.findings import describe_finding
from .reports.text.models import render_verdicts

if TYPE_CHECKING:
    from torch.export import ExportedProgram

PathLike = str | os.PathLike[str]


@contextmanager
def as_file(model: "PathLike | ExportedProgram", stem: str = "program") -> Iterator[str]:
    """Yield a model's path. A program of `torch.export` is saved for as long as that takes."""
    if isinstance(model, str | os.PathLike):
        yield os.fspath(model)
        return
    export = sys.modules.get("torch.export")
    if not export or not isinstance(model, export.ExportedProgram):
        raise UsageError(
            f"a {type(model).__name__} is no model; give a path, or a torch.export.export program"
        )
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        export.save(model, path := os.path.join(folder, f"{stem}.pt2"))
        yield path


def by_name(inputs: Mapping[str, Any] | PathLike | None) -> Mapping[str, Any]:
    return {"": os.fspath(inputs)} if isinstance(inputs, str | os.PathLike) else inputs or {}


@dataclass(frozen=True, repr=False)
class Report:
    run: Run

    @property
    def ok(self) -> bool:
        return self.run.exit_status is Exit.OK

    @property
    def findings(self) -> list[Finding]:
        return [finding for result in self.run.results for finding in result.findings]

    def __bool__(self) -> bool:
        return self.ok


class ModelReport(Report):
    """True if something ran and nothing new failed. It prints as the command's summary."""

    @property
    def results(self) -> tuple[Result, ...]:
        return self.run.results

    @property
    def passed(self) -> list[str]:
        """The backends on which the model passed every check."""
        others = {result.backend for result in self.results if result.status is not Status.PASS}
        return list(dict.fromkeys(r.backend for r in self.results if r.backend not in others))

    @property
    def avoid(self) -> list[str]:
        """The backends on which it failed, in a known way or a new one."""
        bad = (Status.FAIL, Status.KNOWN, Status.BLOCKED)
        return list(dict.fromkeys(r.backend for r in self.results if r.status in bad))

    def __repr__(self) -> str:
        found = [describe_finding(r, finding) for r in self.results for finding in r.findings]
        return "\n\n".join([*found, render_verdicts(self.run) or "No backend ran the model."])


def check(
    model: "PathLike | ExportedProgram",
    backends: Sequence[str] | str = (),
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | PathLike | None = None,
    warmup_budget: float | None = None,
    seed: int = 0,
    timeout: float = Settings.timeout,
    baseline: PathLike | None = None,
    tfjs: PathLike | None = None,
    ortweb: PathLike | None = None,
    profile: PathLike | None = None,
    out: PathLike | None = None,
) -> ModelReport:
    """Load, warm up and judge a model on each backend; by default on all that are available.

    `inputs` holds arrays, files or folders of samples, by name; a path alone is an .npz file or a
    folder of them. A report is written only if `out` is given. Bad input raises `UsageError`; a
    backend's failure is in the report.
    """
    named = (backends,) if isinstance(backends, str) else tuple(backends or ())
    paths = {"baseline": baseline, "tfjs": tfjs, "ortweb": ortweb, "profile": profile}
    limits = {"timeout": timeout, "warmup_budget": warmup_budget}
    settings = Settings.of(backends=named, seed=seed, **paths, **limits)
    with Session(settings, of_a_model=True) as session, as_file(model) as path:
        case = prepare(path, seed, shapes, by_name(inputs), takes_folders=True)
        if not isinstance(model, str | os.PathLike):
            case.subject = "program.pt2"  # without its temporary folder, which no baseline knows
        if out is not None:
            check_writable(Path(out))
        run = check_everywhere(session, case)
    if not run.complete:
        raise KeyboardInterrupt
    return ModelReport(run if out is None else write_report(run, Path(out)))
