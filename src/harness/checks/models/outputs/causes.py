"""What explains a model's wrong output: a faulty node, an overflow, or the graph as a whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set as AbstractSet
from typing import Any

import numpy as np

from kernelproof.core import Array, Case, Tensors, describe_dtype
from kernelproof.core.mismatch import FATAL
from kernelproof.core.results import Finding
from kernelproof.harness.workers.runner import Runner
from kernelproof.models.model import Model, OpaqueCall, Wire
from kernelproof.reference.bounds.storage import OVERFLOW, exceeds_range
from kernelproof.reference.machine import Tensor, reference_outputs
from kernelproof.reference.oracle.envelope import VAGUE, Spread

from ..nodes.judge import as_offered
from ..nodes.report import NodeReport
from ..trace.observer import Observer, Sketch
from ..trace.opinions import SecondOpinions

_ERRATIC = 1.5  # two draws of one error lie √2 times its size apart
_GROWTH = 20  # from the error of an ill-conditioned node's inputs to that of its output
_LARGE = 1e-3


class Unrepaired(Observer):
    """Runs the reference, but passes on the backend's wrong outputs at the faulty nodes."""

    def __init__(self, runner: Runner, nodes: NodeReport) -> None:
        super().__init__()
        self._runner = runner
        self._faulty = {node for node, found in nodes.findings.items() if found.kind not in FATAL}

    def compute(self, case: Case) -> Sequence[Tensor]:
        if self.node in self._faulty:
            (answer,) = self._runner.answers([as_offered(self._runner, case)])
            if answer.outputs:
                return answer.outputs
        return reference_outputs(case)

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.review(call).answer


def explains(want: Array, faulty: Array, have: Array, rounding: float) -> bool:
    """Say whether the faulty nodes account for a wrong output of the whole model.

    `rounding` is the relative error that a correct run may have.
    """
    if (have.shape, have.dtype) != (faulty.shape, faulty.dtype):
        return False
    if faulty.shape != want.shape:
        return Spread.between(faulty, have).rms <= VAGUE * Spread.size_of(faulty).rms
    # Where the fault makes NaN or infinity, any value is explained.
    effect = Spread.between(faulty, want).rms
    return (
        Spread.between(faulty, have).rms <= _ERRATIC * effect + rounding * Spread.size_of(want).rms
    )


class _Watcher(Observer):
    found: Finding | None = None

    @property
    def gives_up(self) -> bool:
        return self.found is not None

    def compute(self, case: Case) -> Sequence[Tensor]:
        outputs = reference_outputs(case)
        named = {f"its input {name}": x for name, x in case.inputs.items()}
        for what, x in (*named.items(), *(("its output", output) for output in outputs)):
            if not self.found and exceeds_range(x):
                peak = np.abs(x[np.isfinite(x)]).max()
                message = f"the first node to overflow: {what} reaches {peak:.6g}, {OVERFLOW}"
                self.found = Finding("value", case.op, message, self.node)
        return outputs


def first_overflow(model: Model, feeds: Tensors, opinions: SecondOpinions | None) -> Finding | None:
    """Return the first node whose values in the reference are past float16's range, if any."""
    watcher = _Watcher()
    watcher.follow(model, feeds, opinions)
    return watcher.found


def ancestors(wires: Mapping[str, Wire], names: Iterable[str]) -> set[str]:
    """Return the tensors that the given ones depend on."""
    found: set[str] = set()
    waiting = [source for name in names for source in wires[name].sources]
    while waiting:
        if (name := waiting.pop()) in wires and name not in found:
            found.add(name)
            waiting += wires[name].sources
    return found


def first_wrong(
    wiring: Sequence[Wire], wrong: str, telling: AbstractSet[str], is_wrong: Callable[[str], bool]
) -> Wire:
    """Find by bisection a tensor up to `wrong` that is wrong though its node's inputs aren't.

    Each is asked about alone, since exposing a tensor can stop the fusion that it lies in. The
    search halves the `telling` wires: those whose being right speaks for all that comes before.
    """
    wires, right, cleared = {wire.name: wire for wire in wiring}, set[str](), set[str]()
    while True:
        earlier = ancestors(wires, [wrong]) - right
        halved = (earlier & telling) - cleared
        suspects = [name for name in wires if name in halved]
        suspects = suspects or [name for name in wires[wrong].sources if name in earlier]
        if not suspects:
            return wires[wrong]
        if is_wrong(probe := suspects[len(suspects) // 2]):
            wrong = probe
        else:
            right.add(probe)
            cleared |= ancestors(wires, [probe])


def before_fragile_nodes(
    wiring: Sequence[Wire], want: Mapping[str, Sketch], runs: Sequence[Mapping[str, Sketch]]
) -> list[str]:
    """Return the inputs of the nodes that turn rounding into a large error, as a sine can."""
    found: set[str] = set()
    for run in runs:
        errors = {name: _error(want[name], run[name]) for name in want if name in run}
        for wire in wiring:
            before = max((errors.get(source, 0) for source in wire.sources), default=0)
            if errors.get(wire.name, 0) > max(_LARGE, _GROWTH * before):
                found.update(source for source in wire.sources if errors.get(source))
    return [name for name in want if name in found and describe_dtype(want[name].dtype).is_float]


def _error(want: Sketch, have: Sketch) -> float:
    if want.shape != have.shape:
        return 1.0
    return Spread.between(want.values, have.values).rms / (Spread.size_of(want.values).rms or 1)
