"""The values of a kernel's inputs: what a network can produce, and indices."""

import math

import numpy as np

from ...core import DTYPES, Array, Shape, dtype_of
from ..drawing import Filler, Palette

# The largest activations reported in language models are a few thousand.
_LARGEST_ORDINARY, _LEAST_ORDINARY = 2.0**13, 2.0**-60
MEANS = (30, 100, -120, 1000)  # exp overflows from 89, and a square swallows the variance
_SCALES = (16, 40, 300)  # a square leaves float16's range from 256


def is_odd(x: Array) -> Array:
    """Return the elements that no network produces: NaN, infinity and the ends of the range."""
    if not dtype_of(x).is_float:
        return np.zeros(x.shape, bool)
    size = np.abs(x.astype(np.promote_types(x.dtype, np.float32), copy=False))
    return np.asarray(~(size <= _LARGEST_ORDINARY) | ((size > 0) & (size < _LEAST_ORDINARY)))


def without_odd(x: Array) -> Array:
    """Return the tensor with its own ordinary values in place of the odd ones, if it has any."""
    odd, plain = is_odd(x), x.copy()
    if odd.any() and not odd.all():
        plain[odd] = np.resize(x[~odd], odd.sum())
    return plain


def network_values(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Return values that a network can produce. Only the special palette gives odd ones."""
    rng, largest = filler.rng, DTYPES[dtype].largest
    if not DTYPES[dtype].is_float:
        return filler.fill(dtype, shape)
    is_plain = filler.palette is Palette.ONE_SIGN and rng.random() < 0.5  # or it gets a large mean
    if is_plain or filler.palette in (Palette.INTEGERS, Palette.SPECIAL, Palette.TIES):
        return filler.fill(dtype, shape)
    values = rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    if filler.palette is Palette.NORMAL:
        values *= rng.choice([0.3, 1, 1, 1, 4, 2.0**-6, 2.0**-11])  # where an epsilon counts
    elif filler.palette is Palette.EDGES:  # as after a ReLU, or in padding
        values *= rng.random(shape if rng.random() < 0.5 else shape[:-1] + (1,) * bool(shape)) < 0.6
    elif filler.palette is Palette.WIDE:  # rows of every scale, or a few outlying channels
        rows = np.exp2(rng.uniform(-10, 5, shape[:-1] + (1,) * bool(shape)))
        values *= rows if rng.random() < 0.5 else np.where(rng.random(shape[-1:]) < 0.1, 60, 1)
    elif filler.palette is Palette.ONE_SIGN:
        values += rng.choice(MEANS)
    elif (kind := rng.random()) < 0.7:  # one input that stays plain keeps a softmax unsaturated
        values = values + rng.choice(MEANS) if kind < 0.45 else values * rng.choice(_SCALES)
    return np.asarray(np.clip(values, -largest, largest))


def unit_normal(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Return values that neither vanish nor overflow, since a large size has only one case."""
    if not DTYPES[dtype].is_float:
        return filler.fill(dtype, shape)
    return filler.rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)


def edges_between(least: int, most: int) -> list[int]:
    """Return both ends, and the numbers at and beside each power of two, from the largest."""
    powers = [2**bit + step for bit in range(max(most, 1).bit_length()) for step in (-1, 1, 0)]
    return [n for n in dict.fromkeys((most, least, *powers[::-1])) if least <= n <= most]


def index_values(filler: Filler, shape: Shape, least: int, most: int) -> Array:
    """Return indices with both ends, repeats, runs that restart and the edges of powers of two."""
    rng, count = filler.rng, math.prod(shape)
    most = min(most, least + 2**62)
    anywhere = rng.integers(least, most, count, endpoint=True)
    edges = rng.choice(edges_between(least, most), count)
    ends = rng.choice([least, most], count)
    marked = np.where(rng.random(count) < 0.5, ends, edges)
    mixed = np.where(rng.random(count) < 0.5, marked, anywhere)
    if (pattern := rng.integers(6)) == 0:
        mixed = mixed[rng.integers(0, rng.choice([1, 2, 3]), count) % max(count, 1)]
    elif pattern == 1:  # as the positions of packed sequences
        places = np.arange(count)
        starts = np.maximum.accumulate(places * (rng.random(count) < max(3 / (count + 6), 0.01)))
        mixed = least + (places - starts) % (most - least + 1)
    return mixed.reshape(shape)
