"""What `kernelproof compare` prints: the outputs' agreement, and the error along the graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...core.results import Result, Run, SourceLine, Status
from ...core.text import named_shapes, one_line, plural
from .terminal import table

_OUTPUTS, _STRETCHES, _ADDERS = 12, 12, 5  # rows
_BAR, _DECADES = 28, 7  # characters, for errors from 1e-7 to 1
_FIGURES = {"error": "relative RMS", "worst": "worst sample", "limit": "limit", "cosine": "cosine"}
_FIGURES |= {"kl": "KL", "top1": "top-1", "top5": "top-5"}
_FORMATS = {"limit": "g", "cosine": ".6f", "top1": ".1%", "top5": ".1%"}

Point = Mapping[str, Any]


def render_comparison(run: Run) -> str:
    return "\n\n".join(part for row in run.results for part in _parts(run, row) if part)


def _parts(run: Run, row: Result) -> Iterator[str]:
    details, place = row.details, run.backends[row.backend].place
    lines = [f"{row.subject}, on {row.backend}" + (f" ({place})" if place else "")]
    if "inputs" in details:
        lines.append(f"Inputs: {named_shapes(details['inputs'])}; {plural(row.cases, 'sample')}")
    yield "\n".join(one_line(line, 1200) for line in (*lines, row.message) if line)
    yield _outputs(details.get("outputs", []))
    if details.get("enters") and details["drift"][1:]:
        yield _along(details["drift"])
        yield _causes(details) if details.get("causes") else _adders(details["drift"])
    yield "\n".join(one_line(line, 1200) for line in _conclusion(row))


def _outputs(outputs: Sequence[Point]) -> str:
    ranked = sorted(outputs, key=lambda each: -float(each["error"]))
    caches, main = ([x for x in ranked if x.get("cache", False) is kind] for kind in (True, False))
    shown = main[:_OUTPUTS]
    if caches:
        shown.append({**caches[0], "name": f"the furthest of {plural(len(caches), 'cache')}"})
    keys = [key for key in _FIGURES if any(key in each for each in shown)]
    rows = [[each["name"], *(_figure(each, key) for key in keys)] for each in shown]
    rest = f"\n… and {len(main) - _OUTPUTS} closer ones" if main[_OUTPUTS:] else ""
    return table(rows, ["output", *(_FIGURES[key] for key in keys)]) + rest


def _figure(figures: Point, key: str) -> str:
    return format(float(figures[key]), _FORMATS.get(key, ".2g")) if key in figures else ""


def _along(points: Sequence[Point]) -> str:
    """Return the tensor that ends each of a few equal stretches of the graph."""
    ends = {math.ceil(len(points) * (part + 1) / _STRETCHES) - 1 for part in range(_STRETCHES)}
    shown = ((end + 1, points[end]) for end in sorted(ends))
    rows = ([n, _figure(p, "error"), _bar(float(p["error"])), p["node"]] for n, p in shown)
    title = f"Error along the graph, at some of the {plural(len(points), 'tensor')} that both have:"
    return f"{title}\n{table(rows, ['tensor', 'error', 'log scale', 'node'])}"


def _bar(error: float) -> str:
    decades = min(math.log10(error), 0) + _DECADES if error else 0
    return "#" * round(_BAR * decades / _DECADES)


def _adders(points: Sequence[Point]) -> str:
    most = sorted(points, key=lambda point: -float(point["added"]))[:_ADDERS]
    rows = [
        [_figure(point, "added"), _figure(point, "error"), point["op"], point["node"]]
        for point in most
        if point["added"]
    ]
    return f"The nodes that add most:\n{table(rows, ['adds', 'error', 'op', 'node'])}"


def _causes(details: Mapping[str, Any]) -> str:
    tried, causes = details["tried"], details["causes"]
    title = (
        f"{plural(tried['makers'], 'node')} can make an error, which in {tried['sample']} comes to "
        f"{float(tried['error']):.2g}. These cost most:"
    )
    keys, heads = ("made", "alone", "left"), ["makes", "costs alone", "left if kept", "op", "node"]
    rows = [[*(_figure(each, key) for key in keys), each["op"], each["node"]] for each in causes]
    lines = [one_line(title, 1200), table(rows, heads)]
    lines += [
        one_line(f"{x['node']}: {SourceLine(**x['source'])}", 1200) for x in causes if x["source"]
    ]
    if tried.get("spread"):
        lines.append("The error is spread over many nodes, so keeping a few wins back little.")
    return "\n".join(lines)


def _conclusion(row: Result) -> Iterator[str]:
    if (enters := row.details.get("enters")) and not row.details["drift"][1:]:
        yield "The models name no inner tensor alike, so the drift can't be placed."
    elif enters:
        yield f"The drift enters at {enters}{_from(row.details, enters)}."
    if amplifier := row.details.get("amplifier"):
        yield f"It grows most at {amplifier}, which only amplifies it."
    if row.cases > 1 and (outputs := row.details.get("outputs")):
        worst = max(outputs, key=lambda each: (not each.get("cache"), float(each["worst"])))
        if float(worst["worst"]) and "worst_sample" in worst:
            yield f"{worst['name']} is furthest off in {worst['worst_sample']}."
    yield from (f"Failed: {finding.message}" for finding in row.findings)
    if row.status in (Status.PASS, Status.MEASURED):
        outputs = row.details["outputs"]
        is_limited = any("limit" in each for each in outputs) or row.details.get("min_top1")
        error = max(float(each["worst"]) for each in outputs)
        covered = f"{plural(len(outputs), 'output')} on {plural(row.cases, 'sample')}"
        largest = f"the largest relative error of {covered} is {error:.2g}"
        if row.status is Status.MEASURED:
            yield f"Measured: the precisions differ, and {largest}. --max-error sets a limit."
        elif is_limited and {x.get("limit") for x in outputs} != {row.details["max_error"] or 0}:
            yield f"Passed: {covered}, within the limits."
        elif (limit := row.details.get("max_error")) is not None:
            yield f"Passed: {largest}, within {limit:g}."
        else:
            yield (
                f"Passed: {largest}, which is rounding."
                if error
                else f"Passed: identical in {covered}."
            )
    elif not row.findings:
        yield f"No verdict: {row.status}"


def _from(details: Mapping[str, Any], node: str) -> str:
    """Return the source line of a node of the drift, unless its causes have shown that."""
    source = next((p.get("source") for p in details["drift"] if p["node"] == node), None)
    return f", from {SourceLine(**source)}" if source and not details.get("causes") else ""
