"""A run as one HTML page that works offline."""

from pathlib import Path

from ..core.results import Run, Status
from .findings import replay_command, witness_rows
from .summary import cell_text, findings_of, op_matrix, status_counts


def render_html(run: Run, out: Path) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=templates, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("index.html.jinja").render(
        run=run,
        statuses=list(Status),
        counts=status_counts(run),
        matrix=op_matrix(run),
        new=list(findings_of(run, known=False)),
        known=list(findings_of(run, known=True)),
        cell_text=cell_text,
        witness_rows=witness_rows,
        replay=lambda result, finding: replay_command(run, result.backend, out / finding.case),
    )
