"""Drawing at random. No one answer is right, so a sample is judged on its properties."""

import math
from collections.abc import Sequence

import numpy as np

from ...core import Array, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Palette, Values
from ..op import op, require, require_shape
from .reduction import softmax_along

FALSE_ALARM = 1e-13  # for one case, in each of the two tests of frequencies


def _weights(normalized: bool) -> Values:
    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        logits = filler.fill(dtype, shape).astype(np.float64)
        logits = np.where(np.abs(logits) < 1e30, logits, 0)
        logits /= 4 if filler.palette is Palette.INTEGERS else 1
        impossible = filler.rng.random(shape) < filler.rng.choice([0, 0.4])
        logits[impossible & ~impossible.all(axis=1, keepdims=True)] = -np.inf
        if not normalized:
            return logits
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    return values


def _multinomial_calls(draw: Draw) -> Call:
    batch, classes = sorted(draw.sizes(2, limit=1100, empty=False))
    classes = max(classes, 2 if batch == 1 else 1)  # the public op wants two elements
    samples = min(draw.pick(0, 1, 3, 17, 1000, 4000, 4000, 4000), 200_000 // (batch * classes))
    normalized, seed = draw.flag(), draw.pick(1, 2, 42, 0.37, 0.9, 123_456)
    attrs = {"numSamples": samples, "seed": seed, "normalized": normalized}
    return Call({"logits": draw.tensor((batch, classes), _weights(normalized))}, attrs)


def _plausible(sample: Array, chances: Array, slack: Array) -> Array:
    """Say for each row whether independent draws with `chances` ± `slack` may give `sample`."""
    (batch, classes), draws = chances.shape, sample.shape[1]
    in_range = ((sample >= 0) & (sample < classes)).all(axis=1)
    cells = np.clip(sample, 0, classes - 1) + classes * np.arange(batch)[:, None]
    shares = np.bincount(cells.ravel(), minlength=chances.size).reshape(chances.shape) / draws
    # Chernoff: a class's share strays to f with a chance of at most exp(−n·KL(f ‖ p)).
    closest = np.clip(shares, chances - slack, chances + slack)
    divergence = sum(
        np.where(f > 0, f * np.log(f / p), 0)
        for f, p in ((shares, closest), (1 - shares, 1 - closest))
    )
    each = (draws * divergence <= math.log(2 * chances.size / FALSE_ALARM)).all(axis=1)
    # Dvoretzky, Kiefer and Wolfowitz: the cumulative shares stray by e with 2·exp(−2n·e²).
    drift = np.abs((shares - chances).cumsum(axis=1)) - slack
    together = (drift <= math.sqrt(math.log(2 * batch / FALSE_ALARM) / (2 * draws))).all(axis=1)
    return np.asarray(in_range & each & together)


@op(
    "Multinomial",
    _multinomial_calls,
    bound="classes in range and possible, at frequencies that chance explains but once in 10^12",
    differs="The result is int32. With `normalized`, which TensorFlow lacks, logits are chances.",
    fills=2,
)
def multinomial(
    fp: Arithmetic, logits: Array, *, numSamples: int, seed: float = 1, normalized: bool = False
) -> Bounded:
    require(
        logits.ndim == 2 and logits.size > 1, "inputs.logits: must be [batch, classes], 2 or more"
    )
    require_shape([len(logits), numSamples], "attrs.numSamples")
    require(seed, "attrs.seed: must not be zero, for which the public op picks another")
    require(np.isfinite(logits.max(axis=1)).all(), "inputs.logits: each row needs a finite maximum")
    weights = fp.of(logits) if normalized else softmax_along(fp, logits, 1)
    chances, possible = weights.value, logits > (0 if normalized else -np.inf)
    excess = np.abs(chances.sum(axis=1, keepdims=True) - 1)
    require(chances.min() >= 0 and excess.max() < 1e-4, "inputs.logits: each row must sum to 1")
    # A class's chance is the gap between two running sums, each of them rounded.
    summing = 2 * fp.gamma(logits.shape[1] + 1)
    slack = weights.errors.sum(axis=1, keepdims=True) + summing + excess
    # The value is one plausible sample: evenly spaced quantiles.
    quantiles = (np.arange(numSamples) + 0.5) / numSamples
    typical = [np.searchsorted(row, quantiles * row[-1]) for row in chances.cumsum(axis=1)]

    def accepts(got: Sequence[Array]) -> Array:
        allowed = np.take_along_axis(possible, np.clip(got[0], 0, logits.shape[1] - 1), axis=1)
        return np.asarray(allowed & _plausible(got[0], chances, slack)[:, None])

    return Bounded.exact(np.array(typical, np.int32)).accepting(accepts)
