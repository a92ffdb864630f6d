"""The error function on arrays, which NumPy lacks."""

import math

import numpy as np

from ...core import Array

_STEPS = 256  # in a unit of the table
_LAST = 6  # from here on it is 1 in float64
_NODES = np.arange(_LAST * _STEPS + 1) / _STEPS
_VALUES = np.array([math.erf(node) for node in _NODES])
_SLOPES = 2 / math.sqrt(math.pi) * np.exp(-(_NODES**2))
_PIECE = 2**13  # elements, so that all the steps stay in the cache


def erf(x: Array) -> Array:
    """Return erf(x) to a few last places, by Taylor's series about the nearest node of a table."""
    flat = np.ravel(x)
    pieces = [_near_nodes(flat[at : at + _PIECE]) for at in range(0, max(flat.size, 1), _PIECE)]
    return np.concatenate(pieces).reshape(np.shape(x))


def _near_nodes(x: Array) -> Array:
    size = np.minimum(np.abs(x), _LAST)
    steps = np.rint(np.fmin(size, _LAST) * _STEPS)  # a NaN takes the last node, and stays in `d`
    index, a = steps.astype(np.intp), steps / _STEPS
    d, square = size - a, a * a
    # The terms are Hermite's polynomials. With |d| <= 2^-9 the next is below 2^-59 of the first.
    series = (square * (square - 3) + 0.75) * (2 / 15) - d * a * (
        square * (square - 5) + 3.75
    ) / 22.5
    series = (2 * square - 1) / 3 + d * (a * (1.5 - square) / 3 + d * series)
    series = 1 + d * (d * series - a)
    return np.asarray(np.copysign(_VALUES[index] + _SLOPES[index] * d * series, x))
