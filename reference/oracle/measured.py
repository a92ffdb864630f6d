"""A tolerance from a reference's own error, for one that no bound can be derived through.

The reference runs in the kernel's dtypes, in float64, and in float64 on inputs moved by one
rounding. That last shows how far rounding can move a result where its own happens to be exact.
"""

import numpy as np

from ...core import Array, distance, dtype_name, dtype_of
from ...core.numerics import LIBRARY
from ..bounds import Bounded
from ..bounds.arithmetic import finite_magnitude
from ..bounds.noisy import Noise
from .own_error import MULTIPLE, NEAR

# A correct kernel's errors are taken to be Gaussian, with a deviation of at most MULTIPLE times the
# reference's. Their root mean square then has the limit of `typical.py`, and one element passes so
# many deviations with a chance of 1e-15. A short row gives a poor estimate, which the floor covers.
_PEAK = 8


def nudged(x: Array, run: int) -> Array:
    """Return floats in float64, each moved by up to one rounding. Run 0 moves none."""
    if not (row := dtype_of(x)).is_float or x.itemsize == 1:
        return x
    wide = x.astype(np.float64)
    return np.asarray(wide * (1 + row.eps / 2 * Noise(run).on(wide))) if run else wide


@np.errstate(all="ignore")
def from_own_error(own: Array, true: Array, *moved: Array) -> Bounded:
    """Return an output's true value with its tolerance."""
    runs, row = [own, *moved], dtype_of(own)
    if any(run.shape != true.shape for run in runs):
        return Bounded(true, row.name, np.inf, any_shape=True)
    errors = np.maximum.reduce([distance(run, true) for run in runs])
    if not row.is_inexact:
        return Bounded(true, dtype_name(own)).unjudged(errors > 0)
    size = finite_magnitude(true)
    # One rounding, or the share that needs no explaining in float32, whichever is larger.
    floor = max(row.eps / 2, NEAR * min(row.eps * 2**23, 1)) * (size + _along_rows(size))
    floor = floor + LIBRARY.underflow(row)
    deviation = np.maximum(
        MULTIPLE * np.maximum(errors, _along_rows(finite_magnitude(errors))), floor
    )
    return Bounded(
        true, row.name, _PEAK * deviation, slack=(_PEAK - 1) * finite_magnitude(deviation)
    )


def _along_rows(sizes: Array) -> Array:
    """Return the root mean square along the last axis."""
    squares = np.square(sizes).sum(-1 if sizes.ndim else None, keepdims=True)
    return np.asarray(np.sqrt(squares / max(sizes.shape[-1] if sizes.ndim else 1, 1)))
