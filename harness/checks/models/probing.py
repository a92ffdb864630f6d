"""Looking inside a whole run, by making one of its tensors an output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ....core.dtypes import describe_dtype
from ....core.mismatch import Mismatch
from ....models.model import Tensors
from .locating import first_wrong
from .observing import Observed
from .runs import ModelRuns
from .sketches import Sketch
from .warmup import COLD
from .yardstick import Floors, Yardstick, floors_of

# Ops whose output can be right although their input is not, and ops that only pass values on.
_HIDING = frozenset(
    {"Sigmoid", "HardSigmoid", "Softmax", "Tanh", "Clip", "ClipByValue", "Relu", "Relu6", "Sign"}
    | {"ArgMax", "ArgMin", "Hardmax", "TopK", "TopKV2", "Greater", "Less", "Round", "Floor"}
)
_PASSING = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ExpandDims", "Transpose", "Cast"}
    | {"Concat", "ConcatV2", "Slice", "StridedSlice", "ReduceMean"}
)


class Prober:
    """Holds the wires of a model to the same yardstick as its outputs, by their sketches."""

    def __init__(self, runs: ModelRuns, stepwise: Observed) -> None:
        self._runs, self._case = runs, runs.case
        self._wires = {wire.name: wire for wire in self._case.model.wiring()}
        self._stepwise = stepwise.wires
        traced = self._case.trace.sketches
        self._sketches = {name: traced[name] for name in traced if name in self._stepwise}

    def hidden_fault(self) -> tuple[str, Mismatch] | None:
        """Return a wrong wire behind an output that saturates or decides, and how it is wrong."""
        hidden = {w: name for name in self._case.trace.outputs for w in self._behind(name)}
        got = self._exposed(list(hidden)) if hidden else None
        for wire, output in hidden.items() if got else ():
            if got and (mismatch := self._mismatch(wire, got)):
                message = f"the output {output} hides it, but {mismatch.message}"
                return wire, replace(mismatch, message=message)
        return None

    def _behind(self, name: str, *, hidden: bool = False) -> Iterator[str]:
        op = wire.op.rpartition(".")[2] if (wire := self._wires.get(name)) else ""
        if wire and (op in _HIDING or (op in _PASSING and not hidden)):
            for source in filter(self._is_float, wire.sources) if op in _HIDING else wire.sources:
                yield from self._behind(source, hidden=op in _HIDING)
        elif hidden:
            yield name

    def _is_float(self, name: str) -> bool:
        return name in self._sketches and describe_dtype(self._sketches[name].dtype).is_float

    def is_right(self, wire: str, **changes: object) -> bool:
        got = self._exposed([wire], **changes)
        return bool(got and not self._mismatch(wire, got))

    def start_of(self, wrong: str) -> str | None:
        """Return the node where the fault in a wire starts; None if the backend shows no wires."""

        def is_wrong(wire: str) -> bool:
            got = self._exposed([wire]) if wire in self._sketches else None
            if wire in self._sketches and got is None:
                refused.append(wire)
            return bool(got and self._mismatch(wire, got))

        refused: list[str] = []
        if wrong not in self._wires:
            return None
        found = first_wrong(list(self._wires.values()), wrong, self._telling, is_wrong)
        return None if set(refused) & set(found.sources) else found.node

    def start_of_failure(self, failure: Mismatch) -> str | None:
        """Return the first node up to which the model, cut off there, fails in the same way."""

        def fails(wire: str) -> bool:
            if wire not in self._sketches:
                return False
            ran = self._runs.once(self._case.model.exposing(self._like([wire]), alone=True))
            return failure.like(ran.failed.mismatch if ran.failed else ran.lost)

        if wrong := next(filter(fails, self._case.trace.outputs), None):
            return first_wrong(list(self._wires.values()), wrong, set(self._sketches), fails).node
        return None

    @cached_property
    def _telling(self) -> set[str]:
        """The floats that depend on the inputs' values. A shape is right whatever went before."""
        carrying = set(self._case.feeds)
        for wire in self._wires.values():
            if not wire.op.endswith(("Shape", "Size")) and not carrying.isdisjoint(wire.sources):
                carrying.add(wire.name)
        return set(filter(self._is_float, carrying))

    def _like(self, wires: Sequence[str]) -> dict[str, Sketch]:
        return {name: self._sketches[name] for name in wires}

    def _exposed(self, wires: Sequence[str], **changes: object) -> Tensors | None:
        model = self._case.model.exposing(self._like(wires))
        return self._runs.once(model, **changes).outputs(COLD)

    def _mismatch(self, wire: str, got: Tensors) -> Mismatch | None:
        want, have = self._sketches[wire], Sketch.of(got[wire])
        if not have or have.dtype != want.dtype:
            return None  # a runtime may hold a tensor in a dtype of its own
        if have.shape != want.shape and self._stepwise[wire].shape == want.values.shape:
            shapes = f"{list(have.shape)}, expected {list(want.shape)}"
            return Mismatch("shape", f"the tensor {wire} has the shape {shapes}")
        yardstick = Yardstick({wire: want.values}, self._stepwise, lambda: self._floors)
        if not (found := yardstick.compare({wire: have.values})).mismatch:
            return None
        worst = found.worst
        error = f"a relative error of {worst.error:.2g}, where {worst.allowed:.2g} is allowed"
        return Mismatch("value", f"the tensor {wire} has {error}", found.mismatch.symptom)

    @cached_property
    def _floors(self) -> Floors:
        pairs = [(up.wires, down.wires) for up, down in self._case.jittered]
        return floors_of(self._case.trace.wires, pairs)
