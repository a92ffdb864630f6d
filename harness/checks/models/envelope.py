"""The end-to-end tolerance. It is empirical: worst-case bounds are useless after a few layers.

The reference runs again with noise added to every float, in proportion to the error that the
backend's numeric model allows there. The tolerance is a multiple of how far the outputs move.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ....core.case import Case
from ....core.dtypes import DTYPES, dtype_name, dtype_of
from ....core.mismatch import Mismatch
from ....core.numerics import NumericModel
from ....core.symptom import Symptom
from ....core.tensors import Array
from ....models.model import Machine, Tensor, Tensors
from ....reference.bounds.bounded import Bounded
from ....reference.oracle.judge import symptom_of
from ....reference.registry import get_op

RUNS = 3
# Most of the margin goes into the noise, so that a near tie that a backend may flip does flip.
GAIN = 8
MULTIPLE = 4
DESCRIPTION = (
    f"empirical: {MULTIPLE} times the spread of {RUNS} reference runs, "
    f"perturbed at {GAIN} times the backend's precision"
)
_ROUNDOFF = 2.0**-24
_FLOOR = 2.0**-20  # of an output's largest element
_JUMP = 0.05  # an output that moves by this share of its largest element had a decision flip
_SHAPE_SIZE = 8
_DENSE_SIZE = 16


class Perturbed(Machine):
    def __init__(self, numerics: NumericModel, rng: np.random.Generator) -> None:
        self._numerics = numerics
        self._rng = rng

    def run(self, case: Case) -> Sequence[Tensor]:
        op = get_op(case.op)
        outputs = op.expect_unvetted(case, self._numerics)
        with np.errstate(all="ignore"):
            return [self._with_noise(output, op.summed) for output in outputs]

    def _with_noise(self, output: Bounded, summed: bool) -> Array:
        result = output.rounded()
        if dtype_of(result).is_inexact and result.size and np.any(output.error):
            noise = self._rng.random(result.shape, np.float32) * (2 * GAIN) - GAIN
            result = np.asarray(result + _amplitude(output, result, summed) * noise, result.dtype)
        for part in output.open if dtype_of(result).is_real else ():
            result = np.where(part.where, np.abs(result) * 2 + 1, result)  # it may be anything
        return result


def _amplitude(output: Bounded, rounded: Array, summed: bool) -> Array:
    error = output.errors.astype(np.float32)
    largest = np.abs(rounded).max()
    if summed:
        # A sum's bound grows as n and its real error as √n, which this geometric mean does too.
        typical = np.sqrt(np.mean(np.square(np.abs(rounded)), dtype=np.float64))
        error = np.sqrt(error * np.float32(_ROUNDOFF * typical))
    elif rounded.size <= _SHAPE_SIZE and np.all(error <= 8 * _ROUNDOFF * np.abs(rounded)):
        return np.zeros_like(error)  # arithmetic on sizes, which a Cast or Floor is about to cut
    # What is exact in float32, such as the zeros of a ReLU, is exact on a backend too.
    error = np.where(output.value == rounded, 0, error)
    return np.where(np.isfinite(error), error, largest if np.isfinite(largest) else 0)


@dataclass
class Comparison:
    mismatch: Mismatch | None = None
    worst: float = 0.0  # the largest error, as a share of its tolerance
    inconclusive: list[str] = field(default_factory=list)
    judged: int = 0  # outputs


class Envelope:
    """The tolerance of each output, from the perturbed runs `others`; None if one didn't finish."""

    def __init__(self, outputs: Tensors, others: Sequence[Tensors | None]) -> None:
        self.outputs = outputs
        self.tolerances = {
            name: _tolerance(value, [other and other[name] for other in others])
            for name, value in outputs.items()
        }
        runs = [outputs, *others]
        # No flipped decision blanks these, as a lost context does.
        self._dense = {name for name in outputs if all(r and _is_dense(r[name]) for r in runs)}

    def compare(self, got: Tensors, against: Tensors | None = None) -> Comparison:
        """Compare with the reference's outputs, unless others are given."""
        comparison = Comparison()
        for name, want in (against or self.outputs).items():
            have, tolerance, problem = got[name], self.tolerances[name], None
            if have.dtype != want.dtype:
                problem = "dtype", f"{dtype_name(have)}, expected {dtype_name(want)}"
            elif tolerance is None and name in self._dense and _is_blank(have) != _is_blank(want):
                problem = "value", "it holds only zeros or values that aren't finite"
            elif tolerance is None:
                comparison.inconclusive.append(name)
                continue
            elif have.shape != want.shape:
                problem = "shape", f"{list(have.shape)}, expected {list(want.shape)}"
            elif have.size:
                share, told = _difference(have, want, tolerance)
                comparison.worst = max(comparison.worst, share)
                problem = ("value", told) if share > 1 else None
            comparison.judged += 1
            if problem and not comparison.mismatch:
                message = f"wrong {problem[0]} in the output {name}: {problem[1]}"
                comparison.mismatch = Mismatch(problem[0], message, _symptom(have, want))
        return comparison

    def tells_apart(self, first: Tensors, second: Tensors) -> bool:
        """Say whether no correct backend could give one and the same answer for both."""
        if (comparison := self.compare(first, second)).mismatch:
            return True
        pairs = ((first[n], second[n]) for n in comparison.inconclusive if n in self._dense)
        return any(a.shape == b.shape and np.isclose(a, b, _JUMP).mean() < 0.5 for a, b in pairs)


def _symptom(have: Array, want: Array) -> Symptom:
    if (have.shape, have.dtype) != (want.shape, want.dtype):
        return Symptom()
    return symptom_of(want, have, np.asarray(have != want))


def _filled(x: Array) -> Array:
    return np.asarray(np.isfinite(x) & (x != 0))


def _is_dense(x: Array) -> bool:
    return dtype_of(x).is_float and x.size >= _DENSE_SIZE and bool(_filled(x).mean() > 0.5)


def _is_blank(x: Array) -> bool:
    return not _filled(x).any()


def _tolerance(value: Array, others: Sequence[object]) -> float | None:
    """Return one output's tolerance; None if the runs disagree on something discrete."""
    spread, finite = 0.0, None
    for other in others:
        if not isinstance(other, np.ndarray) or other.shape != value.shape:
            return None
        if not dtype_of(value).is_inexact:
            if not np.array_equal(other, value):
                return None
            continue
        finite = np.isfinite(value)
        if not np.array_equal(finite, np.isfinite(other)):
            return None
        spread = max(spread, float(np.abs(other[finite] - value[finite]).max(initial=0)))
    if finite is None:
        return 0.0
    largest = float(np.abs(value[finite]).max(initial=0))
    if spread > _JUMP * largest:
        return None
    return max(MULTIPLE * spread, _FLOOR * largest, DTYPES["float32"].tiny)


def _difference(have: Array, want: Array, tolerance: float) -> tuple[float, str]:
    shares = np.where(have == want, 0.0, np.inf)
    if tolerance:
        with np.errstate(all="ignore"):
            distance = np.abs(have.astype(np.result_type(have, np.float64)) - want) / tolerance
        # Not every numeric model has NaN and infinity; the nodes' bounds judge those.
        shares = np.where(np.isfinite(want), np.nan_to_num(distance, nan=np.inf), 0.0)
    place = np.unravel_index(int(shares.argmax()), shares.shape)
    bound = f" ± {tolerance:.2g} (an empirical tolerance)" if tolerance else ""
    told = (
        f"got {have[place]!s} at {list(map(int, place))}, expected {want[place]!s}{bound}, "
        f"in {int((shares > 1).sum())} of {have.size} elements"
    )
    return min(float(shares[place]), 1e9), told
