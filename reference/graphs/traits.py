"""The traits of a graph: its ops, and each way in which a node differs from its plainest form."""

from collections import Counter
from collections.abc import Hashable, Iterator

from ...core import any_of, dtype_name, dtype_of
from ...core.graph import CaseGraph, Node
from ..cases.traits import DTYPE, choice_trait
from ..family import short_name
from ..op import Kind
from ..registry import get_op
from ..signature import REQUIRED
from .evaluation import Evaluation
from .idiom import lead_of


def outline(evaluation: Evaluation) -> set[str]:
    """Return the traits that coverage counts."""
    lead, ops = lead_of(evaluation.case), map(_name_of, evaluation.graph.nodes)
    dtype = [] if lead is None else [f"{DTYPE}={dtype_name(lead)}"]
    return {*ops, *dtype, *complications(evaluation)}


def _name_of(node: Node) -> str:
    return "loop" if node.loop else short_name(node.op)


def complications(evaluation: Evaluation) -> set[str]:
    """Return the traits of the whole, which shrinking may remove and never adds."""
    found, inputs = set(evaluation.case.setup), evaluation.case.inputs.values()
    if any(not x.size for x in inputs):
        found.add("empty")
    for node in evaluation.graph.nodes:
        if node.loop:
            found.add(f"{node.loop}-loop")
        elif node.guard and dtype_of(evaluation.values[node.guard]).is_bool:
            found.add("in-a-branch")
    return found


def graph_traits(evaluation: Evaluation) -> frozenset[str]:
    graph, found = evaluation.graph, outline(evaluation)
    readers = Counter(name for node in graph.nodes for name in node.reads)
    for node in graph.nodes:
        own = set(_node_traits(evaluation, node))
        if any(name in graph.outputs and readers[name] for name in node.outputs):
            own.add("exposed")
        if any(readers[name] > 1 for name in node.outputs):
            own.add("shared")
        found |= {f"{_name_of(node)}:{trait}" for trait in own}
    return frozenset(found)


def patterns(evaluation: Evaluation) -> set[tuple[Hashable, Hashable]]:
    """Return what an optimiser may match: each pair of linked ops, with the form that they have."""
    made: dict[str, tuple[str, Hashable]] = {}
    found: set[tuple[Hashable, Hashable]] = set()
    for node in evaluation.graph.nodes:
        indices = (node.inputs.get(port) for port in sorted(get_op(node.op).index_inputs))
        signs = tuple(any_of(evaluation.values[name] < 0) for name in indices if name)
        form = frozenset(_node_traits(evaluation, node)), signs
        for op, earlier in filter(None, map(made.get, node.inputs.values())):
            found.add(((op, node.op), (earlier, form)))
        made |= dict.fromkeys(node.outputs, (node.op, form))
    return found | {(None, trait) for trait in graph_traits(evaluation)}


def _node_traits(evaluation: Evaluation, node: Node) -> Iterator[str]:
    op, call, graph = get_op(node.op), evaluation.call(node), evaluation.graph
    for declared, value in op.signature.set_in(node.attrs):
        name = declared.name
        if declared.default is REQUIRED or value == declared.default:
            continue
        yield choice_trait(name, value) if declared.choices and isinstance(value, str) else name
    if node.loop:
        yield {1: "no-trips", 3: "one-trip"}.get(len(node.inputs), "several-trips")
        yield from ["fed-trips"] if node.guard in evaluation.case.inputs else ()
        yield from ["grows"] if Kind.MOVES in op.kind else ()
    yield from op.graph_traits(call) if op.graph_traits else ()
    if Kind.COMBINES in op.kind:
        result = evaluation.values[node.outputs[0]]
        made = [evaluation.values[x] for x in node.inputs.values() if x not in graph.constants]
        if made and any(x.ndim and x.shape != result.shape for x in made):
            yield "broadcasts"
    if Kind.ORDERED in op.kind:
        first, second = node.inputs.values()
        if first in graph.constants:
            yield "constant-first"
        elif second not in graph.constants and second in _sources(graph, first):
            yield "reversed"  # as in mean(x) - x
    if op.kind & (Kind.QUANTIZES | Kind.CALIBRATES | Kind.DEQUANTIZES) and op.traits:
        yield from op.traits(call)


def _sources(graph: CaseGraph, name: str) -> set[str]:
    return set[str]().union(*(node.reads for node in graph.giving([name]).nodes))
