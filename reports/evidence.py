"""Where a finding's outputs are wrong, and by how much each element may differ."""

from dataclasses import dataclass

import numpy as np

from ..backends.onnx.numerics import WIDENING
from ..core.case import Case
from ..core.dtypes import dtype_of
from ..core.errors import UsageError
from ..core.numerics import LIBRARY, MODELS
from ..core.results import BackendInfo, Finding
from ..core.tensors import Array
from ..reference.bounds.bounded import Bounded, widen
from ..reference.registry import get_op


@dataclass(frozen=True)
class Output:
    expected: Array
    allowed: Array  # the distance from `expected`; infinite where any value will do
    got: Array | None

    @property
    def wrong(self) -> Array | None:
        """None unless the two can be compared element by element."""
        if self.got is None or not comparable(self.expected, self.got):
            return None
        return np.asarray(distance(self.expected, self.got) > self.allowed)


def comparable(a: Array, b: Array) -> bool:
    return a.shape == b.shape and (a.dtype == object) == (b.dtype == object)


def distance(a: Array, b: Array) -> Array:
    """Per element. NaN is at no distance from NaN, and infinitely far from the rest."""
    if not dtype_of(a).is_inexact and not dtype_of(b).is_inexact:
        return np.where(a == b, 0.0, 1.0 if a.dtype == object else np.maximum(_gap(a, b), 1))
    if dtype_of(a).is_complex:
        return np.asarray(np.maximum(distance(a.real, b.real), distance(a.imag, b.imag)))
    same = (a == b) | ((a != a) & (b != b))
    return np.where(same, 0.0, np.nan_to_num(_gap(a, b.real), nan=np.inf, posinf=np.inf))


def _gap(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(a.astype(np.float64) - b.astype(np.float64)))


def completed(case: Case) -> Case | None:
    """None for a case that this release's registry doesn't take, as one from elsewhere may be."""
    try:
        return get_op(case.op).complete(case)
    except UsageError:
        return None


def judged_outputs(finding: Finding, info: BackendInfo | None) -> list[Output]:
    """Empty if the finding's case can't be evaluated here."""
    if not finding.witness or not (case := completed(finding.witness.case)):
        return []
    model = (MODELS | {WIDENING.name: WIDENING}).get(info.numeric_model if info else "")
    try:
        expected = get_op(case.op).expect_unvetted(case, model or LIBRARY)
    except UsageError:
        return []
    got = finding.witness.got or ()
    outputs = [Output(want.rounded(), _allowed(want), None) for want in expected]
    if len(got) != len(expected):
        return outputs
    alike = all(comparable(want.value, have) for want, have in zip(expected, got, strict=True))
    for index, want in enumerate(expected):
        rounded, allowed = outputs[index].expected, outputs[index].allowed
        if want.accepts and alike:  # another right answer to a tie
            allowed = np.where(want.accepts(got) & (got[index] != rounded), np.inf, allowed)
        outputs[index] = Output(rounded, allowed, got[index])
    return outputs


def _allowed(want: Bounded) -> Array:
    allowed = want.errors.astype(np.float64)
    if dtype_of(want.value).is_inexact:  # the bound is around the true value, not the rounded one
        rounding = distance(want.value, widen(want.rounded()))
        allowed = np.where(allowed > 0, allowed + np.nan_to_num(rounding, posinf=0), 0)
    for part in want.open:
        allowed = np.where(part.where, np.inf, allowed)
    return np.asarray(allowed)
