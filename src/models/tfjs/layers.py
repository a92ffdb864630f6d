"""A TensorFlow.js layers model: Sequential or functional, and either nested in the other."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core import Array, Tensors
from ...core.errors import UsageError
from ...reference.machine import Machine, Tensor, Values
from ..model import MAX_NODES, InputSpec, Model, Steps
from ..source import ModelSource
from . import layers_basic, layers_recurrent, layers_windows  # noqa: F401
from .layer import KINDS, Layer
from .nodes import Edge, Node
from .ops import Ops
from .schedule import needed_nodes, schedule

_CONTAINERS = ("Sequential", "Model", "Functional")
_WRAPPERS = ("Bidirectional", "TimeDistributed")
_KEEP_MASK = """Activation Add AlphaDropout Average BatchNormalization Bidirectional Dense Dropout
GRU GaussianDropout GaussianNoise LSTM LayerNormalization Maximum Minimum Multiply PReLU ReLU
SimpleRNN SpatialDropout1D TimeDistributed"""


class _Value(NamedTuple):
    tensor: Tensor
    mask: Tensor | None = None


class _Network:
    """A layers model as a graph of calls, since one layer may be called several times."""

    def __init__(self, entry: Any, weights: Mapping[str, Array]) -> None:
        config = entry["config"]
        entries = config if isinstance(config, list) else config["layers"]
        if len(entries) > MAX_NODES:
            raise UsageError(f"it has more layers than the limit of {MAX_NODES:,}")
        self._weights = weights
        self.parts: dict[str, Layer | _Network] = {}
        self.nodes: dict[str, Node] = {}
        self.inputs: list[Layer] = []
        self.outputs: list[Edge] = []
        if entry["class_name"] == "Sequential":
            self._chain(entries)
        else:
            self._connect(config)
        kept = [edge.node for edge in self.outputs]
        for name in kept:
            if name not in self.nodes:
                raise UsageError(f"its output {name!r} is not among its layers")
        self._frame = schedule(needed_nodes(self.nodes, kept), set(kept))

    def _part(self, entry: Any, name: str) -> "Layer | _Network":
        if entry["class_name"] in _CONTAINERS:
            return _Network(entry, self._weights)
        inner = entry
        while inner["class_name"] in _WRAPPERS:
            inner = inner["config"]["layer"]
        if inner["class_name"] not in KINDS:
            raise UsageError(
                f"unknown layer {inner['class_name']} (named {name!r}); "
                "convert the model with --output_format tfjs_graph_model"
            )
        prefix = f"{name}/"
        own = {k.removeprefix(prefix): w for k, w in self._weights.items() if k.startswith(prefix)}
        return Layer(entry["class_name"], name, entry["config"], own)

    def _add(self, name: str, part: "Layer | _Network", edges: Iterable[Edge] = ()) -> None:
        self.parts[name], self.nodes[name] = part, Node(name, "Layer", tuple(edges))

    def _chain(self, entries: list[Any]) -> None:
        parts = [self._part(entry, entry["config"]["name"]) for entry in entries]
        first = parts[0] if isinstance(parts[0], Layer) else parts[0].inputs[0]
        last = (
            first.name
            if first is parts[0] and first.kind == "InputLayer"
            else f"{first.name}_input"
        )
        self.inputs = [Layer("InputLayer", last, first.config, {})]
        self._add(last, self.inputs[0])
        for entry, part in zip(entries, parts, strict=True):
            if entry["class_name"] != "InputLayer":
                self._add(entry["config"]["name"], part, [Edge(last)])
                last = entry["config"]["name"]
        self.outputs = [Edge(last)]

    def _connect(self, config: Any) -> None:
        entries = {
            entry.get("name") or entry["config"]["name"]: entry for entry in config["layers"]
        }
        calls = {name: entry.get("inbound_nodes") or [[]] for name, entry in entries.items()}
        if any(isinstance(call, dict) for each in calls.values() for call in each):
            raise UsageError(
                "Keras 3 saved it, and TensorFlow.js reads Keras 2; export it with tf_keras"
            )
        results = list(_references(config["output_layers"]))
        used = {tuple(r[:2]) for r in (*results, *_references(list(calls.values())))}

        def edge(reference: Any) -> Edge:
            name, call, output = reference[:3]
            # Keras counts the making of a nested model as its first call.
            nested = name in entries and entries[name]["class_name"] in _CONTAINERS
            return Edge(_call_name(name, call - (nested and (name, 0) not in used)), output)

        for name, entry in entries.items():
            part = self._part(entry, name)
            for index, call in enumerate(calls[name]):
                self._add(_call_name(name, index), part, map(edge, _references(call)))
        sources = (self.parts[reference[0]] for reference in _references(config["input_layers"]))
        self.inputs = [part for part in sources if isinstance(part, Layer)]
        self.outputs = [edge(reference) for reference in results]

    def categories(self, name: str) -> int | None:
        """Return the number of rows of the smallest embedding that reads this input."""
        readers = (self.parts[n] for n, node in self.nodes.items() if name in node.sources)
        tables = (r for r in readers if isinstance(r, Layer) and r.kind == "Embedding")
        return min((table.get("input_dim") for table in tables), default=None)

    def run(self, ops: Ops, given: Sequence[_Value]) -> Generator[str, None, list[_Value]]:
        def step(node: Any, values: Values) -> Iterator[str]:
            part = self.parts[node.name]
            inputs = [values[edge.node][edge.output] for edge in node.inputs]
            if isinstance(part, _Network):
                values[node.name] = yield from part.run(ops, inputs)
            elif node.name not in values:
                yield node.name
                values[node.name] = _apply(ops, part, inputs)

        values = {layer.name: [value] for layer, value in zip(self.inputs, given, strict=True)}
        yield from ops.machine.walk(self._frame.schedule, values, step)
        return [values[edge.node][edge.output] for edge in self.outputs]


def _call_name(layer: str, index: int) -> str:
    return f"{layer} (call {index + 1})" if index else layer


def _references(nested: Any) -> Iterator[Any]:
    """Each [layer, call, output, …] within lists or dicts of any depth."""
    if isinstance(nested, list) and nested and isinstance(nested[0], str):
        yield nested
    else:
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from _references(item)


def _apply(ops: Ops, layer: Layer, inputs: list[_Value]) -> list[_Value]:
    x, mask = inputs[0]
    outputs = KINDS[layer.kind](ops, replace(layer, mask=mask), *(value.tensor for value in inputs))
    first, *rest = outputs if isinstance(outputs, list) else [outputs]
    if layer.kind == "Embedding" and layer.get("mask_zero"):
        mask = ops.binary("NotEqual", x, 0)
    elif layer.kind == "Masking":
        mask = ops("Any", ops.binary("NotEqual", x, layer.get("mask_value", 0)), axis=-1)
    elif layer.kind not in _KEEP_MASK.split() or len(first.shape) < len(x.shape):
        mask = None
    return [_Value(first, mask), *map(_Value, rest)]


class LayersModel(Model):
    def __init__(
        self, label: str, document: Any, weights: Mapping[str, Array], description: str, data: bytes
    ) -> None:
        entry = document["modelTopology"].get("model_config") or document["modelTopology"]
        if entry.get("class_name") not in _CONTAINERS:
            raise UsageError('its "modelTopology" is neither a graph nor a Keras model')
        self.label = label
        self._weights = weights
        self._network = _Network(entry, weights)
        self.inputs = [self._input(layer) for layer in self._network.inputs]
        names = [f"{node}:{output}" if output else node for node, output in self._network.outputs]
        unique = (f"{name} ({i})" if name in names[:i] else name for i, name in enumerate(names))
        self.source = ModelSource("tfjs-layers", description, data, tuple(unique))

    def _input(self, layer: Layer) -> InputSpec:
        if not (shape := layer.get("batch_input_shape") or layer.get("batch_shape")):
            raise UsageError(
                f"its first layer, {layer.name!r}, has no input shape; export it with one"
            )
        dtype = "int32" if str(layer.get("dtype")).startswith(("int", "uint")) else "float32"
        sizes = tuple(None if size is None else int(size) for size in shape)
        return InputSpec(layer.name, dtype, sizes, categories=self._network.categories(layer.name))

    def weights(self) -> Iterable[Array]:
        return self._weights.values()

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        given = [_Value(feeds[spec.name]) for spec in self.inputs]
        results = yield from self._network.run(Ops(machine), given)
        return {
            n: machine.read(r.tensor) for n, r in zip(self.source.outputs, results, strict=True)
        }
