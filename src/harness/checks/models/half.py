"""A model on a device that stores float16: how far its outputs may move, and where it overflows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....core.case import Case
from ....core.numerics import NumericModel
from ....core.results import Finding
from ....core.tensors import Array
from ....models.model import Model, Tensor, Tensors
from ....reference.bounds.storage import OVERFLOW, TINY, exceeds_range
from ....reference.registry import get_op
from .observing import Observer
from .opaque import SecondOpinions
from .perturbing import Perturbed

DESCRIPTION = "and with every tensor rounded to float16: down, up and at random"
_STEPS = 2**11  # in a binade's worth of frexp's fraction


class StoredAsHalf(Perturbed):
    """The perturbed reference, with every tensor rounded to float16's precision.

    Truncation is biased, and adds up over layers as noise doesn't, so each run has a direction.
    The range stays that of float32: an overflow is an error to report, not one to tolerate.
    """

    def __init__(self, numerics: NumericModel, rng: np.random.Generator, run: int) -> None:
        super().__init__(replace(numerics, storage=None), rng)  # the rounding is done here
        self._direction = ("down", "up", "random")[run % 3]

    def compute(self, case: Case) -> Sequence[Tensor]:
        stored = case.with_inputs({name: self._stored(x) for name, x in case.inputs.items()})
        return [self._stored(np.asarray(output)) for output in super().compute(stored)]

    def _stored(self, x: Array) -> Array:
        if x.dtype != np.float32:
            return x
        with np.errstate(all="ignore"):
            fraction, exponent = np.frexp(np.abs(x))
            steps = fraction * _STEPS
            below = np.floor(steps)
            if self._direction == "down":
                steps = np.where(np.abs(x) < TINY, 0, below)
            elif self._direction == "up":
                steps = np.ceil(steps)
            else:
                steps = below + (self._rng.random(x.shape, np.float32) < steps - below)
            return np.asarray(np.copysign(np.ldexp(steps / _STEPS, exponent), x), np.float32)


class _Watcher(Observer):
    found: Finding | None = None

    @property
    def gives_up(self) -> bool:
        return self.found is not None

    def compute(self, case: Case) -> Sequence[Tensor]:
        outputs = [output.rounded() for output in get_op(case.op).values_of(case)]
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
