"""The parts of an ONNX model that a call of a registered op becomes."""

from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper

from ...core import tensor_from_json
from ...models.onnx import microsoft
from .opsets import newest_schema


@cache
def _formal_names(op: str) -> list[str]:
    return [formal.name for formal in newest_schema(op).inputs]


def input_ports(op: str, given: Collection[str]) -> list[str]:
    """Return the names of a call's inputs in a node's order, with "" for each that it skips."""
    names = [name if name in given else "" for name in _formal_names(op)]
    if "0" in given:
        names[-1:] = filter(str.isdigit, given)
    while names and not names[-1]:
        names.pop()
    return names


@cache
def output_places(op: str, count: int) -> list[bool]:
    """Return, for each place in a node's list of outputs, whether the reference fills it."""
    places = microsoft.PORTS[op].places[:count] if op in microsoft.PORTS else range(count)
    return [place in places for place in range(max(places, default=-1) + 1)]


def attribute(declared: defs.OpSchema.Attribute, value: Any) -> onnx.AttributeProto:
    """Return an attribute of a node. It may be shared, so a node must take a copy."""
    if isinstance(value, dict):
        return _attribute(declared, value)
    return _kept_attribute(declared, repr(value), tuple(value) if type(value) is list else value)


@lru_cache(4096)
def _kept_attribute(
    declared: defs.OpSchema.Attribute, text: str, value: Any
) -> onnx.AttributeProto:
    return _attribute(declared, value)  # `text` tells apart numbers that are equal, as 0 and −0


def _attribute(declared: defs.OpSchema.Attribute, value: Any) -> onnx.AttributeProto:
    kind = declared.type.value  # type: ignore[attr-defined]
    if kind == onnx.AttributeProto.FLOAT:
        value = float(value)
    elif kind == onnx.AttributeProto.TENSOR:
        value = numpy_helper.from_array(tensor_from_json(value, declared.name))
    return helper.make_attribute(declared.name, value, attr_type=kind)


@cache
def empty_model(name: str, opset: int, domains: frozenset[str]) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    opsets += [helper.make_opsetid(domain, microsoft.VERSION) for domain in domains if domain]
    graph = helper.make_graph([], name, [], [])
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
