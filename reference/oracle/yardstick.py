"""The tolerance of a model's outputs, from the error that its nodes make one by one.

The node-by-node run is verified against the bounds. So its distance from the reference measures
how much this backend rounds on this model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...core import Array, Tensors, dtype_of
from ..noise import ROUNDING_GAIN
from .envelope import Comparison, Envelope, Spread

# Fused runs of real models lie within 4 times their nodes' error, as the manual measures.
MULTIPLE = 8
FLOOR_MULTIPLE = 4
BASIS = "an empirical tolerance, from the error of its own nodes"
DESCRIPTION = (
    f"empirical: {MULTIPLE} times the error of the backend's own nodes, run one by one, "
    "and at least what rounding and ties can do"
)
_PEAKS = 2  # the largest error varies more than the root mean square

Floors = Mapping[str, Spread | None]


class Yardstick:
    """A tolerance from a backend's own node errors. `floors` is slow, so it is called on demand."""

    def __init__(self, want: Tensors, stepwise: Tensors, floors: Callable[[], Floors]) -> None:
        tolerances = {name: _allowed(value, stepwise[name]) for name, value in want.items()}
        self._measured = Envelope(want, tolerances, BASIS, [stepwise], stepwise)
        self._floors = floors

    def compare(
        self, got: Tensors, against: Tensors | None = None, only: str | None = None
    ) -> Comparison:
        comparison = self._measured.compare(got, against, only)
        return self._floored.compare(got, against, only) if comparison.mismatch else comparison

    @cached_property
    def _floored(self) -> Envelope:
        floors = self._floors()
        tolerances = {
            name: own and (floor := floors.get(name)) and Spread.widest([own, floor])
            for name, own in self._measured.tolerances.items()
        }
        return replace(self._measured, tolerances=tolerances)


def _allowed(want: Array, stepwise: Array) -> Spread | None:
    if want.shape != stepwise.shape:
        return None
    spread = Spread.between(want, stepwise)
    return spread.times(MULTIPLE, _PEAKS * MULTIPLE) if spread.peak < np.inf else None


def floors_of(want: Tensors, pairs: Sequence[tuple[Tensors, Tensors]], factor: float = 1) -> Floors:
    """Return the least tolerance of each tensor, from pairs of runs with opposite noise."""
    return {
        name: _floor(value, [(up.get(name), down.get(name)) for up, down in pairs], factor)
        for name, value in want.items()
    }


@np.errstate(all="ignore")
def _floor(
    want: Array, pairs: Sequence[tuple[Array | None, Array | None]], factor: float
) -> Spread | None:
    spreads = []
    for up, down in pairs:
        if up is None or down is None or not up.shape == down.shape == want.shape:
            return None
        if not dtype_of(want).is_float:
            spreads += [Spread.between(want, up), Spread.between(want, down)]
            continue
        centre = want.astype(np.float64)
        rise, fall = up - centre, down - centre
        jumps, slope = (rise + fall) / np.sqrt(2), (rise - fall) / (2 * ROUNDING_GAIN)
        spreads += [Spread.between(centre, centre + part) for part in (jumps, slope)]
    if not spreads or (spread := Spread.widest(spreads)).peak == np.inf:
        return None
    # A few elements are a poor sample of their own error.
    multiple = factor * FLOOR_MULTIPLE * (1 + 4 / max(want.size, 1))
    return spread.times(multiple, _PEAKS * multiple)
