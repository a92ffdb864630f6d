"""Running a call of an `onnx.*` op as a model of one node."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set as AbstractSet
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ...core import Array
from ...core.errors import Unsupported, UsageError
from ...core.graph import CaseGraph
from ...core.numerics import LIBRARY, NumericModel, numeric_model
from ...models.onnx import microsoft
from ...models.onnx.setups import CONSTANT_WEIGHTS, OPSET, free_axes_in
from ...models.source import CONSTANT, IN_MODEL
from ..base import Backend
from ..capabilities import THREADED, THREADS
from .graph_model import graph_model, graph_setups
from .nodes import attribute, empty_model, input_ports, output_places
from .opsets import (
    OLDEST,
    REGISTERED,
    at_opset,
    exists_at,
    is_too_new_for,
    schema_at,
    schemas,
    usual_version,
    versions,
)

# Inputs that say how an op works, not what it works on. Models hold them as initializers, and
# compilers need them to know a shape.
_PARAMETERS = frozenset(
    {"axes", "axis", "shape", "starts", "ends", "steps", "pads", "repeats", "split", "K", "k"}
    | {"roi", "scales", "sizes", "depth", "ratio", "training_mode"}
    | {"dft_length", "frame_step", "frame_length"}
)

# A runtime with no float16 arithmetic converts to float32, which is exact, and rounds the result
# once. So a sum of n terms is within gamma(n) at float32's roundoff, plus one rounding to float16.
WIDENING = replace(LIBRARY, name="library, float32 sums", accumulator="float32")

_MOST_KEPT_BYTES = 2**22  # of the weights of a session that later calls may share

Session = Callable[[dict[str, Array]], Sequence[Array]]


def choice(option: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise UsageError(f"the option {option} must be {' or '.join(choices)}, not {value!r}")
    return value


def _output_count(op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> int:
    if op == "onnx.Split":
        sizes = inputs.get("split", attrs.get("split"))
        return int(attrs["num_outputs"]) if sizes is None else len(sizes)
    return int(attrs.get("outputs", schemas()[op].min_output))


def stated_types(model: onnx.ModelProto) -> dict[str, tuple[int, int]]:
    """Return the element type and rank of a one-node model's outputs, if ONNX can't infer them."""
    (node,) = model.graph.node
    if not (ports := microsoft.PORTS.get(microsoft.op_name(node.domain, node.op_type))):
        return {}
    types = {held.name: (held.data_type, len(held.dims)) for held in model.graph.initializer}
    for port in model.graph.input:
        types[port.name] = (port.type.tensor_type.elem_type, len(port.type.tensor_type.shape.dim))
    given = [name for name in node.input if name]
    ranks, stated = [types[name][1] for name in given], {}
    for port, output in zip(model.graph.output, ports.outputs, strict=False):
        like = next(name for name in output.like.split() or given if name in given)
        rank = output.rank(ranks) if callable(output.rank) else output.rank
        stated[port.name] = (types[like][0], rank)
    return stated


def one_node_model(
    op: str,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Any],
    constant: Sequence[str] = (),
    opset: int | None = None,
    setup: frozenset[str] = frozenset(),
) -> onnx.ModelProto:
    """Return a model of one node with untyped outputs. Inputs in `constant` are initializers."""
    schema, opset = schemas()[op], opset or usual_version(op, defs.onnx_opset_version())
    names, places = input_ports(op, inputs), output_places(op, _output_count(op, inputs, attrs))
    outputs = [f"output_{place}" if used else "" for place, used in enumerate(places)]
    # Filled in place: onnx.helper would copy each part at every level.
    model = onnx.ModelProto()
    model.CopyFrom(empty_model(schema.name, opset, frozenset([schema.domain])))
    graph = model.graph
    node = graph.node.add(op_type=schema.name, input=names, output=outputs, name="node")
    if schema.domain:
        node.domain = schema.domain
    for name, declared in _declared_attributes(op, opset).items():
        if attrs.get(name) is not None:
            node.attribute.append(attribute(declared, attrs[name]))
    for name, x in inputs.items():
        if name not in constant:
            tensor = graph.input.add(name=name).type.tensor_type
            tensor.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
            tensor.shape.SetInParent()  # a scalar has a shape too
            free = free_axes_in(setup, name, x.ndim)
            for axis, size in enumerate(x.shape):
                tensor.shape.dim.add(dim_value=None if axis in free else size)
    for name in filter(None, outputs):
        graph.output.add(name=name)
    graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in constant)
    if ports := microsoft.PORTS.get(op):
        for port, output in zip(graph.output, ports.outputs, strict=False):
            if not output.is_inferred:
                port.type.tensor_type.elem_type = stated_types(model)[port.name][0]
    return model


def doubling_model(size: int) -> onnx.ModelProto:
    """Return a model that adds two vectors, by which a device page tells that a backend works."""
    return one_node_model("onnx.Add", dict.fromkeys("AB", np.ones(size, np.float32)), {})


def smallest_model(opset: int | None = None) -> bytes:
    model = one_node_model("onnx.Relu", {"X": np.zeros(1, np.float32)}, {}, opset=opset)
    return bytes(model.SerializeToString())


@cache
def _declared_attributes(op: str, opset: int) -> Mapping[str, defs.OpSchema.Attribute]:
    return schema_at(op, opset).attributes


def _takes_its_dtypes(model: onnx.ModelProto, schema: defs.OpSchema) -> bool:
    # Inference passes over the types of an op that is a function.
    codes = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
    codes |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    first = onnx.TensorProto.DataType.Name(codes[model.graph.node[0].input[0]])
    if f"tensor({first.lower()})" not in schema.inputs[0].types:
        return False
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True


@lru_cache(256)
def _opsets_in(setup: frozenset[str], newest: int) -> list[int]:
    return [opset for opset in range(newest, OLDEST - 1, -1) if f"{OPSET}{opset}" in setup]


@lru_cache(256)
def _constants(
    names: tuple[str, ...], setup: frozenset[str], weights: str, needs_weights: bool
) -> Sequence[str]:
    """Return the inputs that are to be initializers. A model's node has those of the model."""
    held = {name for name in names if CONSTANT + name in setup}
    is_node = IN_MODEL in setup
    if needs_weights or CONSTANT_WEIGHTS in setup or (weights == "constant" and not is_node):
        held.update(names[1:])
    elif not is_node:
        held.update(_PARAMETERS.intersection(names[1:]))
    return tuple(name for name in names if name in held)


class OneNodeBackend(Backend):
    """A backend on a runtime that loads ONNX models. A subclass defines `prepare`.

    With `weights=constant` every input but the first is an initializer, as a model's weights are.
    That reaches the code that packs them, and costs a session for each case. By default only some
    cases are run so, and with `weights=fed` none.
    """

    refusals: ClassVar[Sequence[str]] = ()  # parts of the messages with which it declines a call
    kept_sessions: ClassVar[int] = 16
    has_threads: ClassVar[bool] = False  # `prepare` heeds `threads`
    needs_weights: ClassVar[Sequence[str]] = ()  # ops that it takes only with constant weights
    preferred_opset: int | None = None  # for a runtime whose kernels lag behind the newest versions

    def __init__(self, weights: str = "both") -> None:
        self.weights = choice("weights", weights, "both", "fed", "constant")
        self._setup: frozenset[str] = frozenset()
        self.disabled: tuple[str, ...] = ()  # the passes that `prepare` is to turn off
        self._sessions: dict[Hashable, tuple[Session, list[str]] | Unsupported] = {}

    def prepare(self, model: onnx.ModelProto) -> Session:
        raise NotImplementedError

    def refusal(self, error: Exception) -> str | None:
        """The reason, if `error` is the runtime's way to say that it doesn't implement a call."""
        message = str(error)
        return next((words for words in self.refusals if words in message), None)

    @cached_property
    def newest_opset(self) -> int:
        """The newest opset at which the runtime loads a model, found by trying."""
        x = {"X": np.zeros(1, np.float32)}
        for opset in range(defs.onnx_opset_version(), OLDEST - 1, -1):
            with suppress(Exception):
                self.prepare(one_node_model("onnx.Relu", x, {}, opset=opset))
                return opset
        return REGISTERED  # it lacks that op

    def ops(self) -> AbstractSet[str]:
        return {op for op in schemas() if versions(op, self.newest_opset)}

    def setups(self, op: str) -> Sequence[Sequence[str]]:
        if op not in schemas():
            return ()
        usual = self._usual_versions(op)[0]
        weighted = self.weights == "both" and schemas()[op].max_input > 1
        return (
            [f"{OPSET}{opset}" for opset in versions(op, self.newest_opset) if opset != usual],
            [CONSTANT_WEIGHTS] if weighted else [],
            [THREADED] if self.has_threads else [],
        )

    def _usual_versions(self, op: str) -> list[int]:
        """Return the opsets to try for a call, unless its setup names one."""
        preferred = versions(op, self.preferred_opset)[-1:] if self.preferred_opset else ()
        return [*preferred, usual_version(op, self.newest_opset)]

    def numerics_in_models(self) -> NumericModel:
        return numeric_model(self.numeric_model)

    def set_up(self, words: frozenset[str]) -> None:
        self._setup, self.disabled = words, ()

    @property
    def details(self) -> dict[str, Any]:
        preferred = {"preferred_opset": self.preferred_opset} if self.preferred_opset else {}
        return {"weights": self.weights, "opset": self.newest_opset, **preferred}

    @property
    def threads(self) -> int:
        return THREADS if THREADED in self._setup else 1

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        key = self._key(op, inputs, attrs)
        try:
            if key not in self._sessions:
                if len(self._sessions) >= self.kept_sessions:
                    del self._sessions[next(iter(self._sessions))]
                model = self._model(op, inputs, attrs, self._constants(op, inputs))
                self._sessions[key] = self.prepare(model), [port.name for port in model.graph.input]
            if isinstance(kept := self._sessions[key], Unsupported):
                raise Unsupported(*kept.args)
            session, fed = kept
            return session({name: inputs[name] for name in fed})
        except Unsupported:
            raise
        except Exception as error:
            if (reason := self.refusal(error)) is None:
                raise
            self._sessions.setdefault(key, Unsupported(reason))
            raise Unsupported(reason) from None

    def _key(self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> Hashable:
        """Return what calls that can share a session have in common."""
        constant = self._constants(op, inputs)
        if sum(inputs[name].nbytes for name in constant) > _MOST_KEPT_BYTES:
            self._sessions.clear()  # a model's large weights would pile up
            return object()
        tensors = [(n, x.dtype, x.shape, n in constant and x.tobytes()) for n, x in inputs.items()]
        return op, repr(attrs), self._setup, tuple(tensors)

    def _constants(self, op: str, inputs: Iterable[str]) -> Sequence[str]:
        return _constants(tuple(inputs), self._setup, self.weights, op in self.needs_weights)

    def graph_setups(self) -> Sequence[Sequence[str]]:
        return graph_setups(min(self.newest_opset, REGISTERED))

    @cached_property
    def _graph_words(self) -> frozenset[str]:
        return frozenset().union(*self.graph_setups())

    def model_of(self, graph: CaseGraph, setup: frozenset[str]) -> onnx.ModelProto:
        return graph_model(graph, setup & self._graph_words, min(self.newest_opset, REGISTERED))

    def run_graph(self, graph: CaseGraph, inputs: Mapping[str, Array]) -> Sequence[Array]:
        model, self.disabled = self.model_of(graph, self._setup), graph.disabled
        try:
            return self.prepare(model)(dict(inputs))
        except Exception as error:
            # A runtime may lack the kernel of a node that it has made itself, which is a fault.
            doubtful = graph.nodes[1:] and OneNodeBackend.refusal(self, error)
            if doubtful or (reason := self.refusal(error)) is None:
                raise
            raise Unsupported(reason) from None

    def _model(
        self,
        op: str,
        inputs: Mapping[str, Array],
        attrs: Mapping[str, Any],
        constant: Sequence[str],
    ) -> onnx.ModelProto:
        """Return the call at the opset that is set up, or at the usual one if that can't say it."""
        asked = [n for n in _opsets_in(self._setup, self.newest_opset) if exists_at(op, n)]
        later = (opset for opset in versions(op, self.newest_opset) if opset > REGISTERED)
        for opset in (*asked, *self._usual_versions(op), *later):
            if is_too_new_for(op, opset, inputs, attrs):
                continue
            if call := at_opset(op, opset, inputs, attrs):
                held = [name for name in call[0] if name in constant or name not in inputs]
                model = one_node_model(op, *call, held, opset, self._setup)
                is_recent = opset >= schemas()[op].since_version
                if is_recent or _takes_its_dtypes(model, schema_at(op, opset)):
                    return model
        raise Unsupported(f"the call needs an opset after {self.newest_opset}, the last it loads")

    def close(self) -> None:
        self._sessions.clear()
