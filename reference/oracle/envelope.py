"""How far each output of a model may lie from the reference's, and the test against that.

Worst-case bounds are useless after a few layers, so a tolerance comes from other runs.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...core import Array, Tensors, distance, dtype_name, dtype_of
from ...core.mismatch import Mismatch
from ...core.symptom import Symptom
from .judge import symptom_of
from .sampled import Sampled

VAGUE = 0.25  # an error of this share of an output's size is no evidence that it is right
_JUMP = 0.05  # an output that moves by this share of its largest element had a decision flip
_LAST_PLACES = 4  # that any float may be off by
_DENSE_SIZE = 16
_PLAINLY_RIGHT = 1e-5  # relative


@dataclass(frozen=True)
class Spread:
    """How far apart two tensors are: the root mean square of their difference, and its largest."""

    rms: float = 0.0
    peak: float = 0.0

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, gaps: Array) -> Self:
        if not 0 < (peak := float(gaps.max(initial=0))) < math.inf:
            return cls(peak, peak)
        return cls(peak * math.sqrt(np.square(gaps / peak).mean()), peak)

    @classmethod
    def between(cls, want: Array, have: Array) -> Self:
        return cls.of(gaps_between(want, have))

    @classmethod
    def size_of(cls, tensor: Array) -> Self:
        if dtype_of(tensor).is_string:
            return cls(1, 1)
        return cls.between(tensor, np.zeros_like(tensor))

    @classmethod
    def widest(cls, spreads: Iterable["Spread"]) -> Self:
        pairs = [(spread.rms, spread.peak) for spread in spreads] or [(0.0, 0.0)]
        return cls(*map(max, zip(*pairs, strict=True)))

    def times(self, factor: float, peak_factor: float | None = None) -> "Spread":
        return Spread(self.rms * factor, self.peak * (peak_factor or factor))

    def share_of(self, allowed: "Spread") -> float:
        return max(_ratio(self.rms, allowed.rms), _ratio(self.peak, allowed.peak))


@np.errstate(all="ignore")
def gaps_between(want: Array, have: Array) -> Array:
    """Return the elements' distances, which are 0 where NaN or infinity is expected.

    Not every numeric model has those, so the nodes' bounds judge them.
    """
    if not dtype_of(want).is_inexact:
        return distance(want, have)
    gaps = np.abs(have.astype(np.complex128 if dtype_of(want).is_complex else np.float64) - want)
    if np.isfinite(gaps).all():
        return np.asarray(gaps)
    return np.where(np.isfinite(want), np.where(np.isnan(gaps), np.inf, gaps), 0.0)


def _ratio(part: float, whole: float) -> float:
    return 0.0 if not part else part / whole if whole and part < math.inf else math.inf


@dataclass(frozen=True)
class Measured:
    """One output that was judged. Both figures are relative to its root mean square."""

    error: float
    allowed: float
    share: float  # of the tolerance, by whichever of its two parts comes nearer


@dataclass
class Comparison:
    mismatch: Mismatch | None = None
    wrong: str = ""  # the output that `mismatch` is of
    measured: dict[str, Measured] = field(default_factory=dict)
    inconclusive: list[str] = field(default_factory=list)
    judged: int = 0  # outputs

    @property
    def worst(self) -> Measured:
        return max(self.measured.values(), key=lambda m: m.share, default=Measured(0, 0, 0))

    def figures(self) -> dict[str, Any]:
        """Return the comparison's figures for `Result.details`."""
        data: dict[str, Any] = {"inconclusive": self.inconclusive} if self.inconclusive else {}
        if self.judged:
            data["worst"] = round(self.worst.share, 4)
        if self.measured:
            data |= {"error": self.worst.error, "allowed": self.worst.allowed}
        return data


@dataclass(frozen=True)
class Envelope:
    """Each output's tolerance, from noisy reference runs; None where noise changes it entirely."""

    outputs: Tensors
    tolerances: Mapping[str, Spread | None]
    basis: str  # of the tolerances, in a few words
    others: Sequence[Tensors | None] = ()  # the runs that they come from
    verified: Tensors | None = None  # another answer that is known to be right

    @classmethod
    def of_runs(
        cls, outputs: Tensors, others: Sequence[Tensors | None], multiple: float, basis: str
    ) -> Self:
        """Return a multiple of how far the outputs move. A run that didn't finish is None."""
        tolerances = {
            name: _steady_spread(value, [other and other.get(name) for other in others], multiple)
            for name, value in outputs.items()
        }
        return cls(outputs, tolerances, basis, others)

    @classmethod
    def roughly(cls, outputs: Tensors) -> Self:
        """Return a tolerance that takes no further run, and that most right answers are within."""
        sizes = {name: Spread.size_of(x) for name, x in outputs.items()}
        return cls(outputs, {name: size.times(_PLAINLY_RIGHT) for name, size in sizes.items()}, "")

    def compare(
        self, got: Tensors, against: Tensors | None = None, only: str | None = None
    ) -> Comparison:
        """Compare with the reference's outputs, unless others are given; all, or `only` one."""
        comparison = Comparison()
        for name, want in (against or self.outputs).items():
            if only not in (None, name):
                continue
            have = got[name]
            measured, problem = self._judge(name, have, want)
            if (problem or not measured) and self.verified and not against:
                second = self._judge(name, have, self.verified[name])
                measured, problem = second if second[0] and not second[1] else (measured, problem)
            if not measured and not problem:
                comparison.inconclusive.append(name)
                continue
            comparison.judged += 1
            if measured:
                comparison.measured[name] = measured
            if problem and not comparison.mismatch:
                message = f"wrong {problem[0]} in the output {name}: {problem[1]}"
                comparison.mismatch = Mismatch(problem[0], message, _symptom(have, want))
                comparison.wrong = name
        return comparison

    def _judge(
        self, name: str, have: Array, want: Array
    ) -> tuple[Measured | None, tuple[str, str] | None]:
        """Return an output's figures, and its fault if any. With neither, it can't be judged."""
        tolerance = self.tolerances[name]
        if have.dtype != want.dtype:
            return None, ("dtype", f"{dtype_name(have)}, expected {dtype_name(want)}")
        if have.shape != want.shape:
            shapes = f"{list(have.shape)}, expected {list(want.shape)}"
            return None, None if tolerance is None else ("shape", shapes)
        if dtype_of(want).is_inexact and want.size and not np.isfinite(want).any():
            return Measured(0, 0, 0) if (have == want).all() else None, None
        gaps, size = gaps_between(want, have), Spread.size_of(want)
        error = Spread.of(gaps)
        if tolerance is None and self.verified and not error.peak:
            return Measured(0, 0, 0), None
        if tolerance:
            tolerance = Spread.widest([tolerance, last_places(want, gaps)])
            if (share := error.share_of(tolerance)) > 1:
                figures = _measured(error, tolerance.rms, size, share)
                return figures, ("value", self._told(have, want, gaps, tolerance, figures))
            if error.rms <= (telling := min(tolerance.rms, VAGUE * size.rms)):
                return _measured(error, telling, size, share), None
        if self._is_dense(name) and _is_blank(have) != _is_blank(want):
            return None, ("value", "it holds only zeros or values that aren't finite")
        return None, None

    def _told(self, have: Array, want: Array, gaps: Array, most: Spread, figures: Measured) -> str:
        place = np.unravel_index(int(gaps.argmax()), gaps.shape)
        index = list(map(int, place))
        at = want.describe(index) if isinstance(want, Sampled) else index
        told = f"got {have[place]!s} at {at}, expected {want[place]!s}"
        if not most.peak:
            return f"{told}, in {np.count_nonzero(gaps)} of {have.size} elements"
        if figures.error <= figures.allowed:
            return f"{told} ± {most.peak:.2g} ({self.basis})"
        error = f"relative error {figures.error:.2g}, where {figures.allowed:.2g} is allowed"
        return f"{error} ({self.basis}); {told}"

    def _is_dense(self, name: str) -> bool:
        """Say whether an output of zeros must be a fault, and can't come from a flipped tie."""
        return all(
            run and name in run and _is_dense(run[name]) for run in (self.outputs, *self.others)
        )

    def tells_apart(self, first: Tensors, second: Tensors) -> bool:
        """Say whether no correct backend could give one and the same answer for both."""
        if (comparison := self.compare(first, second)).mismatch:
            return True
        pairs = ((first[n], second[n]) for n in comparison.inconclusive if self._is_dense(n))
        return any(a.shape == b.shape and np.isclose(a, b, _JUMP).mean() < 0.5 for a, b in pairs)


def _measured(error: Spread, allowed: float, size: Spread, share: float) -> Measured:
    return Measured(error.rms / (size.rms or 1), allowed / (size.rms or 1), min(share, 1e9))


def last_places(want: Array, gaps: Array | None = None) -> Spread:
    """Return the least tolerance, of a few ULP. A mask's vast element adds none if it is right."""
    if not (row := dtype_of(want)).is_inexact or row.holds_levels:
        return Spread()
    counted = (
        want if gaps is None or not gaps.any() else np.where(gaps > 0, want, want.dtype.type(0))
    )
    least = Spread.size_of(counted).times(_LAST_PLACES * row.eps)
    return Spread.widest([least, Spread(row.tiny, row.tiny)])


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


def _steady_spread(value: Array, others: Sequence[object], multiple: float) -> Spread | None:
    """Return a multiple of how far one output moves; None if it does so by a jump."""
    spreads = []
    for other in others:
        if not isinstance(other, np.ndarray) or other.shape != value.shape:
            return None
        if dtype_of(value).is_inexact and not np.array_equal(
            np.isfinite(value), np.isfinite(other)
        ):
            return None
        spreads.append(Spread.between(value, other))
    spread, is_inexact = Spread.widest(spreads), dtype_of(value).is_inexact
    if spread.peak > (_JUMP * Spread.size_of(value).peak if is_inexact else 0):
        return None
    return spread.times(multiple)
