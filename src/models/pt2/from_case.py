"""A generated call or graph as the program that a backend compiles, and that a script shows."""

from collections.abc import Mapping
from typing import Any

from ...core import Array, Case, dtype_name
from ...reference.aten.schemas import schemas
from ..source import CONSTANT, IN_MODEL
from .in_place import with_writes
from .program import Input, Name, Program, Statement, TorchConstant
from .symbols import Size

OPS = schemas().keys()
STRIDED, CHANNELS_LAST = "strided", "channels-last"
_WEIGHTS = frozenset({"weight", "bias", "running_mean", "running_var"})
_NAMES = {"self": "x", "input": "x"}
_GIVE_LISTS = ("aten.split", "aten.chunk.", "aten.unbind.")


def statement_of(
    op: str, inputs: Mapping[str, str], attrs: Mapping[str, Any], outputs: tuple[str, ...]
) -> Statement:
    schema = schemas()[op]
    named = schema.joined({port: Name(name) for port, name in inputs.items()}, attrs)
    for each in schema.arguments:
        if each.kind in ("dtype", "format") and named[each.name]:
            named[each.name] = TorchConstant(named[each.name])
        if each.is_keyword and repr(named[each.name]) == repr(each.default):
            del named[each.name]
    gives_list = len(outputs) != 1 or schema.gives_one_result or op.startswith(_GIVE_LISTS)
    return Statement(
        op, named, outputs, len(schema.called_with(named)[0]), gives_list, *outputs[:1]
    )


def program_of(case: Case, results: int = 1, *, holds_weights: bool = False) -> Program:
    """Return the program of a case. A lone call has so many `results`.

    If it `holds_weights`, those of a call are constants, as a delegate needs them.
    """
    if graph := case.graph:
        nodes = [statement_of(n.op, n.inputs, n.attrs, n.outputs) for n in graph.nodes]
        inputs = {name: _input(x, case.setup) for name, x in case.inputs.items()}
        return with_writes(Program(nodes, graph.constants, graph.outputs, inputs), case)
    names = dict(zip(case.inputs, fed(case), strict=True))
    held = held_inputs(case) if holds_weights else set()
    outputs = tuple(
        f"y{place}" for place in range(1 if schemas()[case.op].gives_one_result else results)
    )
    return Program(
        [statement_of(case.op, names, case.attrs, outputs)],
        {names[port]: x for port, x in case.inputs.items() if port in held},
        outputs,
        {names[port]: _input(x, case.setup) for port, x in case.inputs.items() if port not in held},
    )


def fed(case: Case) -> dict[str, Array]:
    """Return a case's tensors by their names in its program, which are valid in Python."""
    return {_NAMES.get(n, f"x{n}" if n.isdigit() else n): x for n, x in case.inputs.items()}


def held_inputs(case: Case) -> set[str]:
    """Return the inputs of a call that a model would hold. One at least is left to be fed."""
    if IN_MODEL in case.setup:
        held = {port for port in case.inputs if CONSTANT + port in case.setup}
    else:
        held = set(_WEIGHTS.intersection(case.inputs))
    return held if held < case.inputs.keys() else set(list(case.inputs)[1:])


def _input(x: Array, setup: frozenset[str]) -> Input:
    order = (0, 2, 3, 1) if CHANNELS_LAST in setup and x.ndim == 4 else ()
    return Input(dtype_name(x), tuple(map(Size, x.shape)), order, STRIDED in setup, x)
