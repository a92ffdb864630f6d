"""The typical error of a sum, which says far more than the worst case once the sum is long.

The model is that of Higham and Mary, "A new approach to probabilistic rounding error analysis":
each rounding errs at random, uniformly within its bound. That holds only for varied terms of both
signs. Constant ones round alike, and the small ones of a one-signed sum are all lost.
"""

import math

import numpy as np

from ...core import Array

FEWEST_TERMS = 32  # below this the worst case is as sharp
FALSE_ALARM = 1e-12  # the chance that a correct result fails, in one case
_SAMPLE = 2048
_FEWEST_VALUES = 64


def looks_random(*factors: Array) -> bool:
    """Say whether every factor is varied, with no outliers, and some factor has a mean near 0."""
    balanced = False
    for factor in factors:
        # An odd step, or a sample might keep to one channel.
        sample = factor.flat[:: factor.size // _SAMPLE | 1]
        if sample.size < _FEWEST_VALUES or not np.isfinite(factor).all():
            return False
        rms = math.sqrt(np.square(sample).mean())
        repeats = np.unique_counts(sample).counts.max()
        if repeats > 3 + sample.size // 50 or not np.abs(factor).max() < 7 * rms:
            return False
        balanced |= abs(sample.mean()) < rms * (0.05 + 3 / math.sqrt(sample.size))
    return balanced


def deviation_to_nearest(u: float, terms: int, total: Array, magnitude: Array) -> Array:
    """Return the deviation of a sum that is rounded to nearest, in any order.

    No partial sum passes M, the larger of the positive and the negative terms' totals. So each of
    n additions has a variance of at most (u·M)²/3, and all the products together twice that.
    """
    return np.asarray(u * math.sqrt((terms + 2) / 3) * (magnitude + np.abs(total)) / 2)


def deviation_if_biased(relative: float, total: Array, squares: Array) -> Array:
    """Return a sum's deviation where the roundings may all go one way, as truncation's do.

    Their relative errors then add up, to `relative`. In an order that doesn't depend on the values,
    a partial sum has a mean square of at most S² + Σt².
    """
    return np.asarray(relative * np.sqrt(total * total + squares))


def deviation_of_cuts(step: float, factors: int, total: Array, squares: Array) -> Array:
    """Return a sum's deviation where its factors are cut to relative steps of `step`.

    Each factor loses at most half a step on average, with a variance of at most step²/12.
    """
    return np.asarray(step * (factors * np.abs(total) / 2 + np.sqrt(factors * squares / 12)))


def limit_of_score(count: int) -> float:
    """Return the RMS of error/deviation that so many correct elements exceed only by FALSE_ALARM.

    Laurent and Massart, "Adaptive estimation of a quadratic functional by model selection",
    lemma 1: P(χ² ≥ m + 2√(m·x) + 2x) ≤ exp(−x). A sum of uniform errors has lighter tails.
    """
    x = -math.log(FALSE_ALARM)
    return math.sqrt(1 + 2 * math.sqrt(x / count) + 2 * x / count)
