"""A call of one op as a `.tflite` file, with the constants that its setup gives it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core import Array, Case, Shape, dtype_name
from ...core.graph import CaseGraph, Node, types_of
from ...reference.tflite.layouts import RESULT, layouts
from ..source import CONSTANT, IN_MODEL
from .program import Runnable
from .writing import write_graph

OPS = layouts().keys()
# Words of a setup, each before the name of an operand.
FED = "fed:"  # it is an input, although most models hold it
IN_HALF = "in-float16:"  # the model holds it in float16, and dequantises it

Type = tuple[str, Shape]


def setups_of(op: str) -> list[list[str]]:
    """Return, for each operand of an op, the word that makes it a constant or an input."""
    layout = layouts()[op]
    held = {*layout.weights, *layout.parameters}
    ports = layout.operands or ["0", "1"]
    if layout.states:  # it has so many weights that every case would have some fed
        return [[FED + port for port in layout.weights], [CONSTANT + "x"]]
    if layout.name == "DENSIFY" or not ports[1:]:
        return []
    fed = [[FED + port] for port in ports if port in held]
    return [*fed, [CONSTANT + port for port in ports if port not in held]]


def unshaped_results(case: Case) -> list[Type]:
    """Return the types of a call's results, with no axes where its kernel will resize them."""
    layout, attrs, inputs = layouts()[case.op], case.attrs, case.inputs
    lead = next(x for port, x in inputs.items() if port not in ("condition", "indices"))
    result: Type = attrs.get(layout.result, layout.result) or dtype_name(lead), ()
    match layout.name:
        case "SPLIT" | "SPLIT_V":
            return [result] * (attrs.get("num_splits") or len(attrs["sizes"]))
        case "UNPACK":
            return [result] * lead.shape[attrs["axis"]]
        case "TOPK_V2":
            return [result, ("int32", ())]
        case "SELECT":  # these two keep the stated shape of a single element
            return [(result[0], lead.shape)]
        case "SELECT_V2":
            return [(result[0], np.broadcast_shapes(*(x.shape for x in inputs.values())))]
    return [result]


def held_inputs(case: Case) -> list[str]:
    """Return the inputs of a call that are constants in its file."""
    layout, setup = layouts()[case.op], case.setup
    if layout.name == "DENSIFY":
        return layout.weights
    if IN_MODEL in setup:
        return [port for port in case.inputs if CONSTANT + port in setup]
    usual = {port for port in layout.weights if FED + port not in setup}
    held = [port for port in case.inputs if CONSTANT + port in setup or port in usual]
    # The converter folds a call of constants alone.
    is_fed = len(held) < len(case.inputs) or any(FED + name in setup for name in layout.parameters)
    return held if is_fed else held[1:]


def write_call(case: Case, results: Sequence[Type]) -> Runnable:
    """Return the file of a call whose results have these types."""
    held, setup = held_inputs(case), case.setup
    constants, nodes = {port: case.inputs[port] for port in held}, []
    outputs = tuple(f"{RESULT}{place}" for place in range(len(results)))
    for port in (port for port in held if IN_HALF + port in setup):
        with np.errstate(all="ignore"):
            half = constants[port].astype(np.float16)
        if np.array_equal(half, constants[port]):  # shrinking may have changed it
            constants[f"{port}16"] = half
            nodes.append(Node("tflite.DEQUANTIZE", {"x": f"{port}16"}, (port,)))
            del constants[port]
    nodes.append(Node(case.op, {port: port for port in case.inputs}, outputs, case.attrs))
    types = types_of({**case.inputs, **constants}) | dict(zip(outputs, results, strict=True))
    fed = {word.removeprefix(FED) for word in setup if word.startswith(FED)}
    runnable = write_graph(CaseGraph(nodes, constants, outputs, types), fed)
    is_stateful = bool(layouts()[case.op].states)
    return replace(runnable, is_stateful=is_stateful, invocations=case.attrs.get("invocations", 1))


def call_file(case: Case, outputs: Sequence[Array]) -> bytes:
    return write_call(case, [(dtype_name(y), y.shape) for y in outputs]).data
