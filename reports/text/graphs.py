"""A graph as lines of text, and which of a backend's passes the graphs reached."""

from collections.abc import Iterator
from contextlib import suppress

from ...core.errors import UsageError
from ...core.graph import CaseGraph, Node
from ...core.results import Run
from ...core.settings.options import Suite
from ...reference.family import short_name
from ...reference.registry import get_op


def node_lines(graph: CaseGraph) -> list[str]:
    return [
        *(_line(n) + _place(n, graph) for n in graph.nodes),
        f"return {', '.join(graph.outputs)}",
    ]


def _place(node: Node, graph: CaseGraph) -> str:
    if node.loop:
        return f"  (as a {node.loop} loop of {node.guard} trips, with two inputs for each)"
    if any(other.loop and other.guard == node.guard for other in graph.nodes):
        return "  (in the body of the loop)"
    return f"  (in both branches of an If on {node.guard})" if node.guard else ""


def _line(node: Node) -> str:
    defaults = {}
    with suppress(UsageError):  # a later release may have written it
        defaults = {name: each.default for name, each in get_op(node.op).signature.attrs.items()}
    attrs = (f"{name}={value}" for name, value in node.attrs.items() if value != defaults.get(name))
    first, *others = list(node.inputs.items()) or [("", "")]
    named = (
        source if port.isdigit() or len(port) < 2 else f"{port}={source}" for port, source in others
    )
    call = f"{short_name(node.op)}({', '.join(filter(None, [first[1], *named, *attrs]))})"
    return f"{', '.join(node.outputs)} = {call}"


def pass_coverage(run: Run) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each backend that names its passes, with those that fired and those that never did."""
    for name, info in run.backends.items():
        rows = [row for row in run.results if (row.backend, row.suite) == (name, Suite.GRAPHS)]
        listed = [row.details.get("fired") for row in rows]
        fired = {str(each) for names in listed if isinstance(names, list) for each in names}
        fired.update(each for row in rows for f in row.findings for each in f.optimizers)
        if info.passes and any(row.cases for row in rows):
            yield name, sorted(fired), sorted(set(info.passes) - fired)
