"""From a program's statements to calls of registered ops, which write to nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core import dtype_name
from ...core.errors import UncoveredCall
from ...reference.aten.schemas import qualified, schemas
from .program import Statement

_SYNONYMS = {
    "_unsafe_view": "view",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__iand__": "bitwise_and",
    "__ior__": "bitwise_or",
    "__ixor__": "bitwise_xor",
    "__invert__": "bitwise_not",
    "true_divide": "div",
    "absolute": "abs",
    "broadcast_to": "expand",
}
_UNCHANGED = ("alias", "detach", "lift_fresh", "dropout", "feature_dropout")
_LIKE = {
    "view_as": ("view", "size"),
    "reshape_as": ("reshape", "shape"),
    "expand_as": ("expand", "size"),
}


def pure_op(statement: Statement) -> str:
    """Return the op that gives as a new tensor what a statement writes, or else its own."""
    if not statement.op.startswith("aten."):
        return statement.op
    name = statement.function
    name = name if name in _SYNONYMS else name.removesuffix("_")
    name = name if name in ("_to_copy", "index_copy") else name.removesuffix("_copy")
    return f"aten.{_SYNONYMS.get(name, name)}.{statement.op.rpartition('.')[2]}"


def keeps_its_values(statement: Statement, given: Mapping[str, Any]) -> bool:
    """Say whether a statement gives its first argument as it is, which needs no kernel."""
    if statement.op == "aten.to.dtype":
        return bool(given["dtype"] == dtype_name(given["self"]))
    return statement.op.startswith("aten.") and pure_op(statement).split(".")[1] in _UNCHANGED


def registered_call(
    statement: Statement, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the op, inputs and attributes for a statement's arguments. Raises UncoveredCall."""
    op, given = _in_usual_form(pure_op(statement), dict(given))
    if op not in schemas():
        raise UncoveredCall("no reference has this op")
    if given.get("memory_format") == "preserve_format":
        del given["memory_format"]
    return op, *schemas()[op].split(given, lambda x: isinstance(x, np.ndarray))


def _in_usual_form(op: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match op.split(".")[1:]:
        case ["to", _]:
            return qualified("_to_copy"), {name: x for name, x in given.items() if name != "copy"}
        case ["arange", "start"]:
            return qualified("arange.start_step"), given
        case ["zero", _]:
            return qualified("fill.Scalar"), given | {"value": 0}
        case ["fill", "Tensor"]:
            return qualified("copy"), {"self": given["self"], "src": given["value"]}
        case ["split", "sizes"]:
            given["split_sizes"] = given.pop("split_size")
            return qualified("split_with_sizes"), given
        case ["empty" | "empty_like" | "new_empty" as name, _]:  # the program has to fill it
            given.pop("memory_format", None)
            return qualified(name.replace("empty", "zeros")), given
        case [name, _] if name in _LIKE:
            name, argument = _LIKE[name]
            return qualified(name), {"self": given["self"], argument: list(given["other"].shape)}
    return op, given
