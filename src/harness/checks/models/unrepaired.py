"""How much of a model's wrong output its faulty nodes explain."""

from collections.abc import Sequence
from typing import Any

from ....core.case import Case
from ....core.mismatch import FATAL
from ....core.tensors import Array
from ....models.model import OpaqueCall, Tensor
from ....reference.registry import get_op
from ...workers.runner import Runner
from .envelope import VAGUE, Spread
from .nodes import NodeJudge, as_offered
from .observing import Observer
from .opaque import SecondOpinions

_ERRATIC = 1.5  # two draws of one error lie √2 times its size apart


class Unrepaired(Observer):
    """The reference, but for the faulty nodes, whose wrong outputs go on to the next."""

    def __init__(self, runner: Runner, nodes: NodeJudge) -> None:
        super().__init__()
        self._runner = runner
        self._faulty = {node for node, found in nodes.findings.items() if found.kind not in FATAL}

    def compute(self, case: Case) -> Sequence[Tensor]:
        if self.node in self._faulty:
            (answer,) = self._runner.answers([as_offered(self._runner, case)])
            if answer.outputs:
                return answer.outputs
        return [output.rounded() for output in get_op(case.op).values_of(case)]

    def by_opinion(self, call: OpaqueCall, opinions: SecondOpinions) -> Sequence[Any]:
        return opinions.review(call).answer


def explains(want: Array, faulty: Array, have: Array, rounding: float) -> bool:
    """Say whether a wrong output is about as near to the run with faulty nodes as the truth is.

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
