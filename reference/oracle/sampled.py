"""Outputs that are too large to keep from every run, such as a long prompt's logits.

The rows of such an output go in groups. One row of each is kept, and so is the group's sum with
random signs, in which an error in any other row still shows.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...core import Array, Shape, Tensors, dtype_of

MOST_WHOLE = 2**24  # elements, of all outputs together
_KEPT = 2**23
_FEWEST_ROWS = 256
_FEWEST_GROUPS = 8


class Sampled(np.ndarray[Any, Any]):
    """The kept rows of a tensor, and after them the sums."""

    whole: Shape
    axis: int
    stride: int

    def describe(self, place: Sequence[int]) -> str:
        """Return where an element lies in the whole tensor."""
        rows = _kept_rows(self.whole[self.axis], self.stride)
        told, (is_sum, group) = list(map(str, place)), divmod(place[self.axis], len(rows))
        span = f"{group * self.stride}:{min((group + 1) * self.stride, self.whole[self.axis])}"
        told[self.axis] = span if is_sum else str(rows[group])
        return f"{'a signed sum over ' * is_sum}[{', '.join(told)}]"


def sampled(outputs: Tensors, names: Collection[str]) -> dict[str, Array]:
    """Return the outputs, with the long ones among `names` sampled if those are too large."""
    named = {name: outputs[name] for name in names if name in outputs}
    if (size := sum(x.size for x in named.values())) <= MOST_WHOLE:
        return dict(outputs)
    stride = 2 ** math.ceil(math.log2(2 * size / _KEPT))
    return {**outputs, **{name: _sample_of(x, stride) for name, x in named.items()}}


@np.errstate(all="ignore")
def _sample_of(x: Array, stride: int) -> Array:
    axis = int(np.argmax(x.shape[:-1] or [0]))
    axis = axis if x.ndim and x.shape[axis] >= _FEWEST_ROWS else x.ndim - 1
    is_long = x.ndim and x.shape[axis] >= (_FEWEST_ROWS if axis < x.ndim - 1 else _KEPT // 8)
    if not is_long or not dtype_of(x).is_float:
        return x
    rows = np.moveaxis(x, axis, 0)
    stride = min(stride, len(rows) // _FEWEST_GROUPS)
    signs = np.random.default_rng(stride).choice([-1, 1], stride) / math.sqrt(stride)
    kept = rows[_kept_rows(len(rows), stride)]
    sums = np.zeros(kept.shape)
    for first, sign in enumerate(signs):
        part = rows[first::stride]
        sums[: len(part)] += sign * part
    result = np.moveaxis(np.concatenate([kept, sums.astype(x.dtype)]), 0, axis).copy().view(Sampled)
    result.whole, result.axis, result.stride = x.shape, axis, stride
    return result


def _kept_rows(count: int, stride: int) -> Array:
    """Return a row of each group, at varying places. The first and the last are among them."""
    starts = np.arange(0, count, stride)
    rows = starts + np.random.default_rng(0).integers(stride, size=len(starts))
    rows[0], rows[-1] = 0, count - 1
    return rows
