"""A `.tflite` file as a model, in `tflite.*` ops."""

import copy
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

from ...core import DTYPES, Array, Tensors
from ...core.errors import UsageError
from ...reference.machine import Machine, Tensor
from ...reference.op import Kind
from ...reference.registry import kind_of
from ...reference.tflite.layouts import layouts
from ..model import InputSpec, Model, Steps, Wire
from ..source import ModelSource
from .editing import rewritten
from .execution import Execution
from .program import Entry, Port, Program, Runnable
from .reading import read_program
from .schema import FORMAT

_CHANNELS = (1, 3, 4)
_LOOKUPS = {"tflite.GATHER": (0, 1), "tflite.EMBEDDING_LOOKUP": (1, 0)}  # table, indices
_CONVERSIONS = ("tflite.QUANTIZE", "tflite.DEQUANTIZE")

program_in = lru_cache(1)(read_program)  # a backend loads each model several times


def runnable_in(source: ModelSource) -> Runnable:
    """Return the file itself, or a form of it with other outputs if the source has those."""
    if source.description:
        part: Runnable = pickle.loads(source.data)  # one node, which the harness has just written
        return part
    program = program_in(source.data)
    is_whole = source.outputs == _outputs_of(program)
    return program.runnable if is_whole else rewritten(program.giving(source.outputs))


def _outputs_of(program: Program) -> tuple[str, ...]:
    return tuple(port.name for entry in program.entries for port in entry.outputs)


class TfliteModel(Model):
    family = "tflite"
    usual_runtime = "litert-cpu"

    def __init__(self, label: str, program: Program) -> None:
        self.label, self._program = label, program
        self.source = ModelSource(FORMAT, "", program.data, _outputs_of(program))
        self.inputs = [self._spec(each, port) for each in program.entries for port in each.inputs]
        narrow = Counter[str]()
        for x in (x for x in self.weights() if x.itemsize < 4 and x.ndim > 1):
            narrow[x.dtype.name] += x.size
        self.narrow_weights = narrow

    def _spec(self, entry: Entry, port: Port) -> InputSpec:
        graph = self._program.subgraphs[entry.subgraph]
        tensor = self._program.tensors[name := self._program.names[entry.subgraph][port.index]]
        if tensor.unknown or tensor.dtype not in DTYPES:
            raise UsageError(f"the input {port.name!r} has {tensor.unknown}, which can't be fed")
        shape = tuple(
            None if axis in tensor.free_axes else n for axis, n in enumerate(tensor.shape)
        )
        # The converter writes 1 for a free size, whatever it counts.
        suggested = tuple(None if size == 1 else size for size in tensor.shape)
        tables = (
            self._program.tensors[node.inputs[places[0]]].shape[node.options.get("axis", 0)]
            for node in graph.nodes
            if (places := _LOOKUPS.get(node.op)) and node.inputs[places[1] :][:1] == (name,)
        )
        is_picture = len(shape) == 4 and shape[3] in _CHANNELS
        spec = InputSpec(port.name, tensor.dtype, shape, suggested)
        return replace(
            spec, categories=min(tables, default=None), channel_axis=3 if is_picture else None
        )

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        return Execution(machine, self._program).run(feeds)

    def weights(self) -> Iterable[Array]:
        return [x for graph in self._program.subgraphs for x in graph.constants.values()]

    def node_names(self) -> Iterable[str]:
        program = self._program
        calls = product(range(1, program.runnable.invocations + 1), program.operators)
        return dict.fromkeys(program.name_in(*call) for call in calls)

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        operators = self._program.operators
        branching = (node for node in operators if node.op in ("tflite.IF", "tflite.WHILE"))
        branches = {number for node in branching for number in node.subgraphs}
        inner = (node for node in operators if node.place[0] in branches and node.op in layouts())
        return [(node.node, node.op) for node in inner]

    def wiring(self) -> Sequence[Wire]:
        """Return the tensors of the last invocation; none if there are several entry points."""
        program, (entry, *others) = self._program, self._program.entries
        if others or entry.subgraph:
            return ()
        graph = program.subgraphs[0]
        held, wires = set(graph.constants), []
        for node in graph.nodes:
            if node.reads <= held:  # a delegate folds these into weights, which it can't return
                held.update(node.outputs)
                continue
            sources = tuple(sorted(node.reads - held))
            kind = Kind.CASTS if node.op in _CONVERSIONS else kind_of(node.op)
            for name in (name for name in node.outputs if not program.tensors[name].unknown):
                is_scaled = bool(program.tensors[name].quantization)
                wires.append(Wire(name, node.node, node.op, sources, kind, is_scaled))
        return wires

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        other, kept = copy.copy(self), () if alone else self.source.outputs
        other.source = replace(self.source, outputs=tuple(dict.fromkeys([*kept, *wires])))
        other._program = self._program.giving(other.source.outputs)
        return other
