"""A few numbers that stand for a tensor, so that every tensor of a run can be kept."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from ....core.dtypes import dtype_of
from ....core.tensors import Array, Shape

BUCKETS = 1021  # a prime, so that a tensor's channels spread over all of them


@dataclass(frozen=True, eq=False)
class Sketch:
    """A small tensor as it is, or a large one folded up with random signs.

    Folding is linear, and keeps the relative distance of two tensors to about 1/√(2·BUCKETS), or
    2%, however few elements differ (Charikar, Chen and Farach-Colton's count sketch).
    """

    shape: Shape
    dtype: np.dtype[Any]
    values: Array

    @classmethod
    def of(cls, value: object, buckets: int = BUCKETS) -> Self | None:
        """Return None for what holds no real numbers."""
        if not isinstance(value, np.ndarray) or not (
            dtype_of(value).is_real or value.dtype == bool
        ):
            return None
        return cls(
            value.shape, value.dtype, value if value.size <= buckets else _folded(value, buckets)
        )


@np.errstate(all="ignore")
def _folded(array: Array, buckets: int) -> Array:
    rows = np.empty((-(-array.size // buckets), buckets))
    rows[-1] = 0
    rows.reshape(-1)[: array.size].reshape(array.shape)[...] = array
    vast = dtype_of(array).largest / 2 if dtype_of(array).is_float else np.inf
    if not -vast < array.min() <= array.max() < vast:  # a mask's value would drown all others
        rows = np.where(np.abs(rows) < vast, rows, 0)
    sums = (_signs(len(rows)) / len(rows)) @ rows  # so that no sum overflows
    return np.asarray(sums, np.float64 if array.dtype == np.float64 else np.float32)


@cache
def _signs(count: int) -> Array:
    return np.random.default_rng(count).choice(np.array([-1, 1], np.int8), count)
