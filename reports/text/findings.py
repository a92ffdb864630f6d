"""A finding as text: what happened, to what, and what to do next."""

from collections.abc import Sequence
from pathlib import Path

from ...backends.catalog import BUILT_IN
from ...core import Array, CaseFile, dtype_name
from ...core.results import WRONG_ANSWERS, Finding, Result, Run
from ...core.text import first_few, one_line
from ..replaying import replay_command
from .graphs import node_lines

_SHOWN = 16  # elements


def show_tensor(array: Array) -> str:
    show = repr if array.dtype == object else str
    items = ", ".join(map(show, array.ravel()[:_SHOWN])) + (", …" if array.size > _SHOWN else "")
    return one_line(f"[{items}]  {dtype_name(array)} {list(array.shape)}")


def witness_rows(witness: CaseFile | None) -> list[tuple[str, str]]:
    if not witness:
        return []
    rows = [(name, show_tensor(array)) for name, array in witness.case.inputs.items()]
    if graph := witness.case.graph:
        rows += [(name, f"{show_tensor(x)}  constant") for name, x in graph.constants.items()]
        rows += [("" if place else "graph", line) for place, line in enumerate(node_lines(graph))]
    attrs = [f"{name}={value}" for name, value in witness.case.attrs.items() if value is not None]
    if attrs:
        rows.append(("attrs", " ".join(attrs)))
    rows += [("expected", show_tensor(array)) for array in witness.expected or ()]
    return rows + [("got", show_tensor(array)) for array in witness.got or ()]


def next_steps(
    run: Run, result: Result, finding: Finding, out: Path | None
) -> list[tuple[str, str]]:
    if not out or not finding.case:
        return []
    files = (("script", finding.script), ("model", finding.model))
    replay = replay_command(run, result.backend, out / finding.case)
    return [("replay", replay), *((label, str(out / name)) for label, name in files if name)]


def rating(result: Result, finding: Finding) -> str:
    models = [name for name in finding.models if name != result.subject]
    return finding.severity + (f", reached by {first_few(models, 3)}" if models else "")


def describe_finding(result: Result, finding: Finding, more: Sequence[tuple[str, str]] = ()) -> str:
    subject = f"{result.subject}  {finding.node}" if finding.node else result.subject
    kind = "" if finding.kind in WRONG_ANSWERS else f"{finding.kind}: "
    rows = [("severity", rating(result, finding))] if finding.severity else []
    rows += [("source", str(finding.source))] if finding.source else []
    rows += [("when", ", ".join(finding.traits))] if finding.traits else []
    rows += [("before", finding.earlier)] if finding.earlier else []
    rows += witness_rows(finding.witness)
    if result.backend.partition(":")[0] not in BUILT_IN:  # whose frames are not the user's to fix
        frames = finding.traceback.splitlines()
        rows += [("" if place else "raised", line) for place, line in enumerate(frames)]
    head = (
        f"{one_line(result.backend)}  {one_line(subject)}  {kind}{one_line(finding.message, 900)}"
    )
    return "\n".join([head, *as_rows([*rows, *more])])


def as_rows(rows: Sequence[tuple[str, str]]) -> list[str]:
    return [f"  {one_line(label):<9} {_printable(text)}" for label, text in rows]


def as_known(finding: Finding) -> str:
    """Return what the backend does now, and then what the baseline says of it."""
    noted = finding.reason and finding.reason != finding.message
    return one_line(finding.message, 120) + (f" (baseline: {finding.reason})" if noted else "")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def describe_result(result: Result) -> str:
    new = [describe_finding(result, finding) for finding in result.faults if not finding.known]
    return "\n".join(new) or one_line(f"{result.backend}: {result.status}: {result.message}", 2000)
