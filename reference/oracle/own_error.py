"""Judging an output by the reference's own error, where its worst-case bound says little.

The reference runs again with the errors that a correct kernel has, and the answer may lie twice as
far from the true value as the furthest of those runs. An answer that lies further is no evidence
of a pass. It is wrong only if not even the narrowest sums that its numeric model allows explain it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import count, islice, product
from typing import Self

import numpy as np

from ...core import Array, all_of, any_of, dtype_of
from ...core.numerics import LIBRARY
from ..bounds import Bounded
from ..bounds.noisy import Noise

NEAR = 2.0**-15  # an error of this share needs no explaining, in any dtype
_LOOSE = 8  # times what is near: a worst-case bound within this is sharp enough
_FIRST_RUNS, _RUNS = 3, 16
# Scores are errors in units of the runs' deviation. Their root mean square is near 1 if errors are
# independent, and varies from run to run if they aren't, so the limit follows the runs' own.
MULTIPLE = 2
# A Gaussian error passes this many deviations, estimated from 16 runs, with a chance of 3e-8. Real
# ones are bounded, and smaller than the bounds that the noise comes from.
_PEAK = 10
# An element beside a jump, as a saturated softmax is near a tie, may stay put in every run and yet
# move in a kernel. Louder runs show it: in 16 times the noise it moves far more than 16 times as
# far. A pair with opposite signs misses a jump within 2 deviations with a chance of 0.1, so 8 pairs
# do with one of 1e-8.
_LOUD, _LOUD_PAIRS, _JUMP = 16, 8, 8
_TELLING = 1 / 8  # a deviation within this share of an element's size says something of it
_BLANK_SHARE, _BLANK_COUNT = 1 / 16, 8  # rounding a 16-bit sum gives about 1 zero in 200
_SAMPLE = 1024

Run = Callable[[Noise], Array]  # gives the output, with NaN where it has none


class Reach(Enum):
    """How much the noisy runs may hold against an answer that its worst-case bound allows."""

    CONFIRMS = auto()  # nothing: a step in another order than the reference's may overflow
    FINDS_LOST = auto()  # only NaN and zeros: a short sum's bound is loose only if ill-conditioned
    FINDS_ERRORS = auto()


@dataclass(frozen=True)
class Examination:
    confirmed: Array  # the elements that are as near as a correct kernel's
    error: float = 0.0  # if it is too large: relative RMS, as is `explained`
    explained: float = 0.0
    wrong: Array | None = None


def is_sharp(want: Bounded, u: float) -> bool:
    """Say whether no element's bound is loose. `u` is the roundoff of the output's dtype."""
    is_exact = isinstance(want.error, float) and not want.error
    return is_exact or not any_of(want.error > _LOOSE * max(u, NEAR) * np.abs(want.value))


@dataclass(frozen=True)
class Nearness:
    """How near a float output is to the true value, whatever its bound."""

    size: Array
    gap: Array
    scale: Array  # against which an element's error counts
    share: float  # of that, which needs no explaining
    near: Array
    loose: Array  # the elements whose bound allows far more

    @classmethod
    def of(cls, want: Bounded, have: Array, u: float) -> Self:
        size, gap = np.abs(want.value), np.abs(have - want.value)
        share = max(u, NEAR)
        if all_of(near := np.asarray(gap <= share * size)):  # the usual end, with no median
            return cls(size, gap, size, share, near, np.asarray(False))
        scale = size + _usual(size)
        near, loose = gap <= share * scale, np.asarray(False)
        if not all_of(near):
            near = near | (have == want.rounded()) | (np.isnan(have) & np.isnan(want.value))
            near = near | (have == 0) & (size < LIBRARY.underflow(dtype_of(have)))  # flushed
            loose = (want.error > _LOOSE * share * scale) & np.isfinite(size)
        return cls(size, gap, scale, share, np.asarray(near), np.asarray(loose))


def examine(
    want: Bounded, have: Array, skipped: Array, found: Nearness, run: Run, reach: Reach
) -> Examination:
    """Examine a float output that lies within its bound."""
    size, gap, scale, share, near = found.size, found.gap, found.scale, found.share, found.near
    if not any_of((loose := found.loose & ~skipped) & ~near):
        return Examination(near)
    scale = np.where(scale > 0, scale, 1.0)
    overflows = np.isinf(have) & (np.sign(have) * want.value > dtype_of(have).largest / 2)
    loose = loose & ~overflows  # for the bound to judge
    gap = np.where(np.isnan(gap), np.inf, gap) / scale

    @cache
    def move(noise: Noise) -> Array:
        return np.asarray(np.abs(run(noise) - want.value) / scale, np.float32)

    def scored(among: Array, *, lenient: bool = False) -> _Scores:
        moves = (move(Noise(seed, lenient)) for seed in count())
        return _Scores.settled(gap, among, share / 2, moves)

    def certain(scores: _Scores) -> Array:
        return np.asarray(scores.telling & (scores.deviation < _TELLING * size / scale))

    loose = loose & ~_beside_a_pole(np.asarray(loose & ~np.isfinite(have)), run)
    usual = scored(loose)
    lost = np.asarray(certain(usual) & ~np.isfinite(have))  # which no rounding could make it
    if usual.excess > 1 and not lost.any():
        jumps, furthest = usual.own > _TELLING, _JUMP * _LOUD * usual.deviation
        for seed, gain in product(range(_LOUD_PAIRS), (_LOUD, -_LOUD)):
            jumps = jumps | (np.abs(run(Noise(seed, gain=gain)) - want.value) / scale > furthest)
        jumps = jumps & loose
        # What makes one element jump, such as a weight, is usually shared by its row.
        usual = scored(loose & ~(jumps.any(-1, keepdims=True) if jumps.ndim else jumps))
        lost = _blanked(want.value, have, certain(usual))
    if usual.excess <= 1:
        return Examination(near | usual.telling)
    if reach is Reach.CONFIRMS:
        return Examination(near)
    if not lost.any():
        if reach is Reach.FINDS_LOST:
            return Examination(near)
        lenient = scored(usual.counted, lenient=True)
        lost = lenient.counted & (gap > lenient.deviation) & (lenient.excess > MULTIPLE)
    norm = _rms(size[usual.counted]) or 1.0
    error, explained = (_rms((x * scale)[usual.counted]) / norm for x in (gap, usual.deviation))
    return Examination(near, error, explained, lost if lost.any() else None)


@dataclass(frozen=True)
class _Scores:
    counted: Array  # the elements for which every run has a value
    own: Array  # the runs' deviation in each element
    deviation: Array  # the same, but at least its row's median
    excess: float  # above 1, the answer is further off than the runs explain

    @classmethod
    def settled(cls, gap: Array, loose: Array, least: float, moves: Iterator[Array]) -> "_Scores":
        """Score the answer against a few runs, or against more if those leave it in doubt."""
        runs = list(islice(moves, _FIRST_RUNS))
        if not 1 < (scores := cls.of(gap, loose, least, runs)).excess < _PEAK**2:
            return scores
        return cls.of(gap, loose, least, [*runs, *islice(moves, _RUNS - _FIRST_RUNS)])

    @classmethod
    def of(cls, gap: Array, loose: Array, least: float, runs: list[Array]) -> "_Scores":
        own = np.sqrt(sum(np.square(run) for run in runs) / len(runs))
        if not (counted := np.asarray(loose & np.isfinite(own))).any():
            return cls(counted, own, own, 0.0)
        # A few runs are a poor sample of one element, so none gets less than its row's median.
        row = np.median(np.atleast_1d(np.where(counted, own, 0)), -1, keepdims=True)
        deviation = np.maximum(own, np.maximum(row, least)).reshape(own.shape)
        scores, unit = (gap / deviation)[counted], deviation[counted]
        furthest = max(1.0, *(_rms(run[counted] / unit) for run in runs))
        # A few elements are a poor sample too.
        limit = MULTIPLE * furthest * (1 + 2 / scores.size)
        return cls(counted, own, deviation, max(_rms(scores) / limit, float(scores.max()) / _PEAK))

    @property
    def telling(self) -> Array:
        return np.asarray(self.counted & (self.deviation < _TELLING))


def _beside_a_pole(among: Array, run: Run) -> Array:
    """Return those of some elements that rounding can make NaN or infinite, as in log(a − b).

    A few runs may all fall on the finite side. Of a pair with opposite signs and twice the noise,
    one passes a pole within a step's bound with a chance of 1/2, so 8 pairs miss it 1 time in 256,
    and then only one that a kernel needs its worst error to reach.
    """
    poles = np.zeros_like(among)
    for seed, gain in product(range(_LOUD_PAIRS), (MULTIPLE, -MULTIPLE)):
        if any_of(among & ~poles):
            poles = poles | (among & ~np.isfinite(run(Noise(seed, gain=gain))))
    return poles


def _blanked(value: Array, have: Array, certain: Array) -> Array:
    """Return the elements that are zero, if they are more than rounding could make so."""
    blank = certain & (have == 0) & (value != 0)
    return np.asarray(blank & (blank.sum() >= max(_BLANK_COUNT, _BLANK_SHARE * certain.sum())))


def _usual(sizes: Array) -> float:
    """Return the median of the finite sizes, beside which a small element's error is small."""
    sample = sizes.flat[:: sizes.size // _SAMPLE | 1]
    sample = np.sort(sample[sample < np.inf])
    return float(sample[(sample.size - 1) // 2]) if sample.size else 0.0


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
