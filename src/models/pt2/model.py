"""A program of `torch.export` as a model, in `aten.*` ops."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from ...core import Array, Shape, Tensors
from ...core.errors import UsageError
from ...reference.machine import Machine, Tensor
from ...reference.registry import kind_of
from ..model import InputSpec, Model, Steps, Wire
from ..source import ModelSource
from .calls import pure_op
from .execution import FORMAT, Execution
from .program import Input, Program
from .reading import read_program

_CHUNK = 2**24  # bytes


def read(path: Path) -> Model:
    return ExportedModel(path, read_program(path, verifies=True))


class ExportedModel(Model):
    family = "aten"
    usual_runtime = "torch"
    second_opinions = MappingProxyType({"eager PyTorch": "torch"})

    def __init__(self, path: Path, program: Program) -> None:
        self.label, self._program, self.sources = str(path), program, program.sources
        self.source = ModelSource(FORMAT, "", b"", program.outputs, path=str(path.absolute()))
        self.inputs = [self._spec(name, each) for name, each in program.inputs.items()]
        self.narrow_weights = {
            dtype: sum(x.size for x in self.weights() if x.dtype.name == dtype)
            for dtype in {x.dtype.name for x in self.weights() if x.itemsize < 4 and x.ndim > 1}
        }

    def _spec(self, name: str, given: Input) -> InputSpec:
        shape = tuple(None if size.symbol else size.usual for size in given.sizes)
        return InputSpec(name, given.dtype, shape, given.shape, example=given.example)

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        outputs = yield from Execution(machine, self._program).run(feeds)
        return dict(zip(self.source.outputs, outputs.values(), strict=True))

    def weights(self) -> Iterable[Array]:
        return self._program.constants.values()

    def stored_bytes(self) -> Iterable[bytes]:
        with open(self.source.path, "rb") as file:
            yield from iter(partial(file.read, _CHUNK), b"")

    def node_names(self) -> Iterable[str]:
        return [statement.node for statement in self._program.nodes]

    def wiring(self) -> Sequence[Wire]:
        program, wires = self._program, list[Wire]()
        writers: dict[str | None, tuple[str, ...]] = {}  # the latest, by base
        for statement in program.nodes:
            op, bases = pure_op(statement), map(program.bases.get, statement.reads)
            sources = tuple(sorted(statement.reads.union(*(writers.get(x, ()) for x in bases))))
            wires += [Wire(x, statement.node, op, sources, kind_of(op)) for x in statement.outputs]
            if statement.writes:
                writers[program.bases[statement.subject]] = statement.outputs
        return wires

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        other = copy.copy(self)
        outputs = tuple(dict.fromkeys([*(() if alone else self.source.outputs), *wires]))
        other.source = replace(self.source, outputs=outputs)
        other._program = self._program.giving(outputs)
        return other

    def input_shapes(self, stated: Mapping[str, Shape], *, usual: bool) -> dict[str, Shape]:
        inputs, symbols = self._program.inputs, dict[str, int]()
        for name, shape in stated.items():
            for size, given in zip(inputs[name].sizes, shape, strict=True):
                if size.symbol:
                    value, rest = divmod(given - size.shift, size.scale)
                    if rest or symbols.setdefault(size.symbol, value) != value:
                        raise self._misfit(name, shape, "doesn't go with its other free sizes")
                    if not self._allows(size.symbol, value):
                        raise self._misfit(name, shape, "is outside the range of a free size")
        for size in (size for each in inputs.values() for size in each.sizes if size.symbol):
            value = (size.usual - size.shift) // size.scale
            # Smaller first, since ExecuTorch takes the usual size as the largest if none is given.
            near = (n for n in (value - 1, value + 1) if n > 1 and self._allows(size.symbol, n))
            symbols.setdefault(size.symbol, value if usual else next(near, value))
        return {
            name: tuple(
                size.scale * symbols[size.symbol] + size.shift if size.symbol else size.usual
                for size in each.sizes
            )
            for name, each in inputs.items()
        }

    def _allows(self, symbol: str, value: int) -> bool:
        lowest, highest = self._program.ranges.get(symbol, (0, None))
        # PyTorch traces with sizes from 2 up, and takes smaller ones all the same.
        return (value >= lowest or lowest <= 2) and (highest is None or value <= highest)

    def _misfit(self, name: str, shape: Shape, why: str) -> UsageError:
        usual = list(self._program.inputs[name].shape)
        return UsageError(
            f"{self.label}: the shape {list(shape)} for the input {name!r} {why}; "
            f"it was exported with {usual}"
        )
