"""Simpler graphs to try in place of one that fails, the boldest first."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np

from ...core import Array, Case, dtype_name, dtype_of, identical
from ..family import family_of
from ..op import Kind
from ..registry import get_op, is_kind
from ..signature import REQUIRED
from .draft import Draft
from .evaluation import Evaluation

Move = Callable[[Evaluation], Iterator[Case]]


def _draft(evaluation: Evaluation) -> Draft:
    return Draft(evaluation.case).resume(evaluation)


def earlier_outputs(evaluation: Evaluation) -> Iterator[Case]:
    outputs, nodes = evaluation.graph.outputs, evaluation.graph.nodes
    choices = [[name] for name in outputs] if outputs[1:] else []
    choices += [[other for other in outputs if other != name] for name in outputs if outputs[2:]]
    choices += [[node.outputs[0]] for node in nodes[1:]]
    for node in nodes:  # of several outputs, one moves up by a node
        if outputs[1:] and node.outputs[0] in outputs:
            sources = [x for x in node.inputs.values() if any(x in n.outputs for n in nodes)]
            rest = [name for name in outputs if name not in node.outputs]
            choices += [list(dict.fromkeys([*rest, source])) for source in sources]
    for chosen in choices:
        (draft := _draft(evaluation)).outputs = chosen
        yield draft.case()


def later_inputs(evaluation: Evaluation) -> Iterator[Case]:
    """Replace a node with its result, as a constant if it follows from constants."""
    graph = evaluation.graph
    fixed = set(graph.constants)
    for node in graph.nodes:
        fixed.update(node.outputs if node.reads <= fixed or is_kind(node.op, Kind.MEASURES) else ())
    for node in reversed(graph.nodes):
        if set(graph.outputs).isdisjoint(node.outputs):
            (draft := _draft(evaluation)).nodes.remove(node)
            for name in node.outputs:
                draft.set_leaf(name, evaluation.values[name], constant=name in fixed)
            yield draft.case()


def without_a_node(evaluation: Evaluation) -> Iterator[Case]:
    values = evaluation.values
    for node in evaluation.graph.nodes:
        for source in dict.fromkeys(node.inputs.values()):
            if values[source].dtype == values[node.outputs[0]].dtype or is_kind(
                node.op, Kind.CASTS
            ):
                (draft := _draft(evaluation)).redirect(node.outputs[0], source)
                yield draft.case()
        # A pair that undoes itself, as quantising and dequantising do, goes only together.
        for maker in (n for n in evaluation.graph.nodes if n.outputs[0] in node.reads and n.inputs):
            source = next(iter(maker.inputs.values()))
            if (
                values[source].dtype
                == values[node.outputs[0]].dtype
                != values[maker.outputs[0]].dtype
            ):
                (draft := _draft(evaluation)).redirect(node.outputs[0], source)
                yield draft.case()


def merged_twins(evaluation: Evaluation) -> Iterator[Case]:
    for first, second in combinations(evaluation.graph.nodes, 2):
        kept, twin = first.outputs[0], second.outputs[0]
        if first.op == second.op and identical(evaluation.values[kept], evaluation.values[twin]):
            (draft := _draft(evaluation)).redirect(twin, kept)
            yield draft.case()


def plainer_setup(evaluation: Evaluation) -> Iterator[Case]:
    case = evaluation.case
    yield from (case.with_setup(case.setup - {word}) for word in sorted(case.setup))
    guarded = [node for node in evaluation.graph.nodes if node.guard]
    for nodes in (guarded, guarded[:1], guarded[-1:]) if guarded else ():
        draft = _draft(evaluation)
        for node in nodes:
            draft.change(node, guard="", loop="")
        yield draft.case()


def plainer_nodes(evaluation: Evaluation) -> Iterator[Case]:
    for node in evaluation.graph.nodes:
        signature = get_op(node.op).signature
        defaults = {
            declared.name: declared.default
            for declared, value in signature.set_in(node.attrs)
            if declared.default is not REQUIRED and value != declared.default
        }
        singly = [{name: value} for name, value in defaults.items()] if len(defaults) > 1 else []
        changes: list[dict[str, Any]] = [
            {"attrs": {**node.attrs, **some}} for some in (defaults, *singly) if some
        ]
        for port in (p.name for p in signature.inputs if p.default is None or p.name.isdigit()):
            if port in node.inputs:
                changes.append({"inputs": {p: x for p, x in node.inputs.items() if p != port}})
        if signature.variadic and len(node.inputs) > 1 and not node.loop:
            sources = list(node.inputs.values())
            for kept in (sources[1:], sources[:-1]):
                changes.append({"inputs": {str(place): x for place, x in enumerate(kept)}})
        for fields in changes:
            (draft := _draft(evaluation)).change(node, **fields)
            yield draft.case()


def fewer_trips(evaluation: Evaluation) -> Iterator[Case]:
    for node in (node for node in evaluation.graph.nodes if node.loop):
        for trips in range(len(node.inputs) // 2):
            (draft := _draft(evaluation)).set_leaf(node.guard, np.array(trips))
            draft.change(node, inputs=dict(list(node.inputs.items())[: 1 + 2 * trips]))
            yield draft.case()


def _data(evaluation: Evaluation) -> dict[str, Array]:
    """Return the leaves that hold values, and not sizes or axes."""
    graph, names = evaluation.graph, set[str]()
    for node in graph.nodes:
        indices = get_op(node.op).index_inputs
        for port, source in node.inputs.items():
            x = evaluation.values[source]
            if port not in indices or dtype_name(x) != "int64" or x.ndim > 1:
                names.add(source)
    return {name: x for name, x in _draft(evaluation).leaves.items() if name in names}


def smaller_tensors(evaluation: Evaluation) -> Iterator[Case]:
    data = _data(evaluation)
    for size in sorted({size for x in data.values() for size in x.shape if size > 1})[::-1]:
        places = [
            (n, a - x.ndim) for n, x in data.items() for a, s in enumerate(x.shape) if s == size
        ]
        groups = [places, *([p for p in places if p[1] == axis] for _, axis in places)]
        groups += [[place] for place in places]
        groups += [[p for p in places if p != place] for place in places if len(places) < 7]
        for group in filter(None, dict.fromkeys(map(tuple, groups))):
            for new in sorted({1, 2, size // 2} - {size}):
                draft = _draft(evaluation)
                for name, axis in group:
                    draft.set_leaf(name, draft.values[name].take(range(new), axis))
                yield draft.case()
                sizes = {n: x for n, x in draft.leaves.items() if n not in data and size in x}
                for name, x in sizes.items():
                    draft.set_leaf(name, np.where(x == size, new, x))
                yield from [draft.case()] if sizes else ()


def fewer_axes(evaluation: Evaluation) -> Iterator[Case]:
    units = {name: x for name, x in _data(evaluation).items() if x.shape[:1] == (1,)}
    for names in dict.fromkeys([tuple(units), *((name,) for name in units)]):
        draft = _draft(evaluation)
        for name in names:
            draft.set_leaf(name, units[name][0, ...])
        yield draft.case()


def in_float32(evaluation: Evaluation) -> Iterator[Case]:
    data, codes = _data(evaluation), family_of(evaluation.case.op).dtype_codes
    for old in sorted(set(map(dtype_name, data.values())) - {"float32"}):
        draft = _draft(evaluation)
        for name in (name for name, x in data.items() if dtype_name(x) == old):
            draft.set_leaf(name, data[name].astype(np.float32))
        for node in [node for node in draft.nodes if node.attrs.get("to") == codes.get(old, -1)]:
            draft.change(node, attrs={**node.attrs, "to": codes["float32"]})
        yield draft.case()


def plainer_values(evaluation: Evaluation) -> Iterator[Case]:
    rough = {name: x for name, x in _data(evaluation).items() if is_rough(x)}
    for names in dict.fromkeys([tuple(rough), *((name,) for name in rough)]):
        draft = _draft(evaluation)
        for name in names:
            x = rough[name].astype(np.float64)
            whole = np.copysign(np.ceil(np.abs(x)), x)
            draft.set_leaf(name, np.asarray(whole).astype(rough[name].dtype))
        yield draft.case()


def is_rough(x: Array) -> bool:
    return dtype_of(x).is_float and bool((x != np.floor(x)).any())


TRAIT_MOVES: tuple[Move, ...] = (
    *(earlier_outputs, later_inputs, without_a_node, merged_twins),
    *(plainer_setup, fewer_trips, plainer_nodes, in_float32),
)
MOVES = (*TRAIT_MOVES, smaller_tensors, fewer_axes, plainer_values)
