"""Running a call of an `onnx.*` op as a model of one node."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import onnx
from onnx import defs, helper, numpy_helper

from ...core.errors import Unsupported, UsageError
from ...core.numerics import LIBRARY
from ...core.tensors import Array, tensor_from_json
from ..base import Backend

OPSET = 23
_OLDEST_OPSET = 11
_KEPT_SESSIONS = 16

# Inputs that say how an op works, not what it works on. Models hold them as initializers, and
# compilers need them to know a shape.
_PARAMETERS = frozenset(
    {"axes", "axis", "shape", "starts", "ends", "steps", "pads", "repeats", "split", "K", "k"}
    | {"roi", "scales", "sizes", "depth", "ratio", "training_mode"}
)

# A runtime with no float16 arithmetic converts to float32, which is exact, and rounds the result
# once. So a sum of n terms is within gamma(n) at float32's roundoff, plus one rounding to float16.
WIDENING = replace(LIBRARY, name="library, float32 sums", accumulator="float32")

Session = Callable[[dict[str, Array]], Sequence[Array]]


@cache
def schemas() -> dict[str, defs.OpSchema]:
    """The standard ops at OPSET, by their names in the registry."""
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    present = (defs.get_schema(name, OPSET) for name in names if defs.has(name, OPSET))
    return {f"onnx.{schema.name}": schema for schema in present if not schema.deprecated}


def choice(option: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise UsageError(f"the option {option} must be {' or '.join(choices)}, not {value!r}")
    return value


def _output_count(op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> int:
    if op == "onnx.Split":
        return len(inputs["split"]) if "split" in inputs else int(attrs["num_outputs"])
    return int(attrs.get("outputs", schemas()[op].min_output))


def _attribute(declared: defs.OpSchema.Attribute, value: Any) -> onnx.AttributeProto:
    kind = declared.type.value  # type: ignore[attr-defined]
    if kind == onnx.AttributeProto.FLOAT:
        value = float(value)
    elif kind == onnx.AttributeProto.TENSOR:
        value = numpy_helper.from_array(tensor_from_json(value, declared.name))
    return helper.make_attribute(declared.name, value, attr_type=kind)


def one_node_model(
    op: str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any],
    constant: Sequence[str] = (),
) -> onnx.ModelProto:
    """The inputs named in `constant` become initializers. The outputs have no declared type."""
    schema = schemas()[op]
    names = list(inputs)
    if "0" not in inputs:
        names = [formal.name if formal.name in inputs else "" for formal in schema.inputs]
        while names and not names[-1]:
            names.pop()
    outputs = [f"output_{index}" for index in range(_output_count(op, inputs, attrs))]
    # Filled in place: onnx.helper would copy each part at every level.
    model = onnx.ModelProto()
    model.CopyFrom(_empty_model(op))
    graph = model.graph
    node = graph.node.add(op_type=schema.name, input=names, output=outputs, name="node")
    for name, declared in _declared_attributes(op).items():
        if attrs.get(name) is not None:
            node.attribute.append(_attribute(declared, attrs[name]))
    for name, x in inputs.items():
        if name not in constant:
            tensor = graph.input.add(name=name).type.tensor_type
            tensor.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
            tensor.shape.SetInParent()  # a scalar has a shape too
            for size in x.shape:
                tensor.shape.dim.add(dim_value=size)
    for name in outputs:
        graph.output.add(name=name)
    graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in constant)
    return model


@cache
def _declared_attributes(op: str) -> Mapping[str, defs.OpSchema.Attribute]:
    return schemas()[op].attributes


@cache
def _empty_model(op: str) -> onnx.ModelProto:
    schema = schemas()[op]
    # The oldest opset with this version of the op, which the most runtimes can load.
    opsets = [helper.make_opsetid("", max(schema.since_version, _OLDEST_OPSET))]
    ir_version = helper.find_min_ir_version_for(opsets)
    graph = helper.make_graph([], schema.name, [], [])
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


class OneNodeBackend(Backend):
    """A backend on a runtime that loads ONNX models. A subclass defines `prepare`.

    With `weights=constant` every input but the first is an initializer, as a model's weights are.
    That reaches the code that packs them, and costs a session for each case.
    """

    refusals: ClassVar[Sequence[str]] = ()  # parts of the messages with which it declines a call

    def __init__(self, weights: str = "fed") -> None:
        self.weights = choice("weights", weights, "fed", "constant")
        self._sessions: dict[Hashable, Session | Unsupported] = {}

    def prepare(self, model: onnx.ModelProto) -> Session:
        raise NotImplementedError

    def refusal(self, error: Exception) -> str | None:
        """The reason, if `error` is the runtime's way to say that it doesn't implement a call."""
        return next((words for words in self.refusals if words in str(error)), None)

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        later = list(inputs)[1:]
        constant = later if self.weights == "constant" else [n for n in later if n in _PARAMETERS]
        tensors = ((n, x.dtype, x.shape, n in constant and x.tobytes()) for n, x in inputs.items())
        key = (op, repr(attrs), *tensors)
        try:
            if key not in self._sessions:
                self._keep(key, self.prepare(one_node_model(op, inputs, attrs, constant)))
            if isinstance(session := self._sessions[key], Unsupported):
                raise Unsupported(*session.args)
            return session({name: x for name, x in inputs.items() if name not in constant})
        except Unsupported:
            raise
        except Exception as error:
            if (reason := self.refusal(error)) is None:
                raise
            if key not in self._sessions:
                self._keep(key, Unsupported(reason))
            raise Unsupported(reason) from None

    def _keep(self, key: Hashable, session: Session | Unsupported) -> None:
        if len(self._sessions) >= _KEPT_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        self._sessions[key] = session

    def close(self) -> None:
        self._sessions.clear()
