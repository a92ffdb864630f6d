"""NumPy's reductions, made quick for an array of many short rows."""

from typing import Any

import numpy as np

from ...core import Array

_SHORT_ROW, _MANY_ROWS = 8, 256


def reduced(ufunc: np.ufunc, x: Array, axis: Any, keepdims: bool = False, **more: Any) -> Any:
    """Return `ufunc.reduce` of an array.

    NumPy starts its loop anew for each row, at the cost of dozens of elements. So many short rows
    are turned into a few long ones.
    """
    is_last = isinstance(axis, int) and x.ndim > 1 and axis in (-1, x.ndim - 1)
    if not is_last or not 0 < x.shape[-1] <= min(_SHORT_ROW, x.size // _MANY_ROWS):
        return ufunc.reduce(x, axis, keepdims=keepdims, **more)
    result = ufunc.reduce(np.moveaxis(x, -1, 0).copy(), 0, **more)
    return result[..., None] if keepdims else result


def of_rows(ufunc: np.ufunc, x: Array) -> Any:
    """Reduce along the last axis, and keep it."""
    return reduced(ufunc, x, -1, keepdims=True)
