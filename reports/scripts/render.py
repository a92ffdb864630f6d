"""A finding as a script that shows the fault without kernelproof, for an upstream bug report.

Each script prints what it expected and what it got, and exits with 1 while the fault is there.
"""

from ...backends.catalog import parse_backend
from ...core import Case
from ...core.errors import UsageError
from ...core.results import BackendInfo, Finding, Result, Run
from ...core.settings.options import Settings
from ...core.text import one_line
from ...reference.family import family_of, resolved
from ...reference.graphs.evaluation import evaluate
from ...reference.registry import get_op
from ..text.graphs import node_lines
from .finding import Reproduction
from .python import python_script

_MAX_ELEMENTS = 100_000  # no bug report would take more; the case file serves then


def standalone_script(run: Run, result: Result, finding: Finding) -> tuple[str, str] | None:
    """Return the file's suffix and its text. None if the case or the backend is unknown here."""
    witness, info = finding.witness, run.backends.get(result.backend, BackendInfo(available=True))
    if not witness or sum(case.size for case in (*witness.before, witness.case)) > _MAX_ELEMENTS:
        return None
    if run.settings.get("profile"):  # a script would run on the device as it really is
        return None
    # A case that was recorded without its bounds, or that this release doesn't take, gets none.
    if not (outputs := list(zip(witness.expected or (), witness.allowed_errors(), strict=False))):
        return None
    try:
        calls = [_completed(case) for case in (*witness.before, witness.case)]
        spec = parse_backend(info.argument or result.backend, Settings())
    except UsageError:
        return None
    versions = ", ".join(f"{package} {version}" for package, version in info.versions.items())
    heading = (
        f"{witness.case.op} on {result.backend}: {finding.message}",
        f"Seen on {info.device}; {versions}",
    )
    listing = node_lines(witness.case.graph) if witness.case.graph else []
    lines = [one_line(line.rstrip("; "), 300) for line in (*heading, *listing)]
    of = Reproduction(finding, spec, info, run.settings, lines, calls, outputs)
    try:
        write = resolved(spec.entry.script or family_of(witness.case.op).script or python_script)
    except ImportError:  # a format's packages are installed only where the backend ran
        return None
    script: tuple[str, str] | None = write(of)
    return script


def _completed(case: Case) -> Case:
    return evaluate(case).case if case.graph else get_op(case.op).complete(case)
