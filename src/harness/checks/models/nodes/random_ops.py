"""Judging a random node, which has no one answer, by the distribution of what it draws."""

import math

import numpy as np

from kernelproof.core import Array
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.symptom import Symptom
from kernelproof.models.model import RandomCall
from kernelproof.reference.bounds.typical import FALSE_ALARM

_GRAIN = 2.0**-7  # values this near count as one, so that a 16-bit draw matches a wider one


def mismatch_of_draw(call: RandomCall, drawn: Array) -> Mismatch | None:
    """Return how a draw differs from the sample that the op's definition gives.

    The test is Kolmogorov and Smirnov's. Two samples of n values from one distribution differ by
    more than t with a chance below e·exp(−n·t²) (Wei and Dudley, "Two-sample Dvoretzky-Kiefer-
    Wolfowitz inequalities").
    """
    if drawn.shape != call.sample.shape:
        shapes = f"{list(drawn.shape)}, expected {list(call.sample.shape)}"
        return Mismatch("shape", f"wrong shape of a draw: {shapes}")
    ours, theirs = (np.sort(x.astype(np.float64), None) for x in (call.sample, drawn))
    if not np.isfinite(theirs).all():
        return Mismatch("value", "it draws NaN or infinity", Symptom(error=1.0, special=True))
    gap = max(_ahead(ours, theirs), _ahead(theirs, ours))
    if gap <= (limit := math.sqrt((1 - math.log(FALSE_ALARM)) / ours.size)):
        return None
    message = (
        f"wrong distribution: mean {theirs.mean():.3g} and deviation {theirs.std():.3g}, expected "
        f"{ours.mean():.3g} and {ours.std():.3g} (they differ by {gap:.2g}, past {limit:.2g})"
    )
    return Mismatch("value", message, Symptom(error=round(gap, 2)))


def _ahead(first: Array, second: Array) -> float:
    """Return how far one sample's distribution function rises above another's."""
    below = np.searchsorted(second, first + _GRAIN * np.abs(first), "right")
    return float((np.searchsorted(first, first, "right") - below).max() / first.size)
