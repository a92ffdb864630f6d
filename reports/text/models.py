"""How `kernelproof check` ends: which backends passed, on which device, and which to avoid."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabulate import tabulate

from ...core.results import Finding, Result, Run
from ...core.text import first_few, named_shapes, one_line, plural
from ..advice import advice_of, details_of
from ..summary import caveats
from .needs import injections_table, needs_table

_COLUMNS = ("backend", "load ms", "first run ms", "steady ms", "compiles", "peak buffers", "nodes")
_CAUSES = 3
_UNJUDGED = 8  # lines
_REST = (("unjudged", "unjudged"), ("not_taken", "not taken"), ("no_kernel", "need no kernel"))


def condensed(run: Run) -> Run:
    """Return the run with one finding for all the nodes that share a case file."""

    def grouped(findings: Sequence[Finding]) -> Iterator[Finding]:
        groups: dict[object, list[Finding]] = {}
        for index, finding in enumerate(findings):
            groups.setdefault((finding.kind, finding.case or index), []).append(finding)
        for first, *others in groups.values():
            more = f" and {plural(len(others), 'more node')}"
            yield replace(first, node=f"{first.node}{more}") if others else first

    rows = (replace(row, findings=tuple(grouped(row.findings))) for row in run.results)
    return replace(run, results=tuple(rows))


def render_verdicts(run: Run) -> str:
    measured = [_measurements(name, found) for name, found in run.by_backend().items()]
    measured = [cells for cells in measured if any(cells[1:])]
    table = tabulate(measured, [*_COLUMNS, "end to end"], disable_numparse=True) if measured else ""
    told = (r for r in run.results if r.message and r.status.judged and "missing" not in r.details)
    remarks = [f"{r.backend}: {r.message}" for r in told]
    remarks += [
        f"{r.backend}: low: {finding.node}: {finding.message}"
        for r in condensed(run).results
        for finding in r.findings
        if finding.harmless
    ]
    remarks += [
        f"{r.backend}: fell back to the CPU: {_by_op(r.details['host_nodes'])}"
        for r in run.results
        if r.details.get("host_nodes")
    ]
    remarks += [line for result in run.results for line in _unjudged(result)]
    remarks += [
        f"{r.backend}: note: {note.node or r.subject}: {note.message}"
        for r in run.results
        for note in r.notes
    ]
    verdicts = list(map(str, advice_of(run)))
    blocks = ([*_legend(run), *dict.fromkeys(remarks), *caveats(run)], verdicts)
    texts = ("\n".join(one_line(line, 1200) for line in block) for block in blocks)
    return "\n\n".join(filter(None, (table, needs_table(run), injections_table(run), *texts)))


def _measurements(name: str, results: Sequence[Result]) -> list[str]:
    details = details_of(results)
    times = details.get("times_ms", {})
    return [
        one_line(name),
        *(f"{times[key]:.0f}" if key in times else "" for key in ("load", "first_run", "steady")),
        *(str(details.get(key, "")) for key in ("compiles", "peak_buffers")),
        _nodes_right(details),
        _end_to_end(details.get("end_to_end", {})),
    ]


def _nodes_right(details: Mapping[str, Any]) -> str:
    nodes, counts = details.get("nodes", []), details.get("node_counts", {})
    parts = [f"{sum(node['ok'] for node in nodes)}/{len(nodes)} right"] if nodes else []
    return ", ".join(parts + [f"{counts[key]} {words}" for key, words in _REST if counts.get(key)])


def _end_to_end(figures: Mapping[str, Any]) -> str:
    if "error" in figures:
        return f"error {float(figures['error']):.2g}, tolerance {float(figures['allowed']):.2g}"
    return "inconclusive" if figures and "worst" not in figures else ""


def _by_op(nodes: Sequence[Mapping[str, str]]) -> str:
    names: dict[str, list[str]] = {}
    for node in nodes:
        names.setdefault(node["op"], []).append(node["name"] or "an unnamed node")
    return "; ".join(f"{op} ({first_few(own, 2)})" for op, own in names.items())


def _unjudged(result: Result) -> Iterator[str]:
    names: dict[tuple[str, str], list[str]] = {}
    for node in result.details.get("unjudged_nodes", ()):
        names.setdefault((node["op"], node["reason"]), []).append(node["name"])
    for (op, reason), nodes in list(names.items())[:_UNJUDGED]:
        yield f"{result.backend}: unjudged: {first_few(nodes, _CAUSES)} ({op}): {reason}"
    if len(names) > _UNJUDGED:
        yield f"{result.backend}: more unjudged nodes are in the report"


def _legend(run: Run) -> Iterator[str]:
    details = details_of(run.results)
    if inputs := details.get("inputs"):
        yield f"Inputs: {named_shapes(inputs)}"
    yield from (f"Also run at: {shapes}" for shapes in details.get("other_shapes", ()))
    yield from (f"Also run with: {change}" for change in details.get("other_paths", ()))
    if end_to_end := details.get("end_to_end"):
        yield f"End-to-end errors are relative RMS. The tolerance is {end_to_end['tolerance']}."
