"""What the strategies of ATen's ops share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core import DTYPES, Shape
from ...drawing import Call, Draw, Tensor, below
from .declaring import EVERY

Strategy = Callable[[Draw], Call]


def is_float(draw: Draw) -> bool:
    return DTYPES[draw.dtype].is_float


def number(draw: Draw, *, promotes: bool = False, zero: bool = True) -> Any:
    """Draw a Python number that the dtype holds. One that `promotes` may be a float in any."""
    if is_float(draw) or (promotes and draw.one_in(4)):
        return draw.pick(
            2, 3 if draw.dtype == "uint8" else -3, 0.5, -1.25, 0.1, 1, 7.0, *[0] * zero
        )
    if draw.dtype == "bool":
        return draw.pick(True, not zero)
    return draw.pick(4, 2, 7, 1, *[0] * zero, *(-3, -2) * (draw.dtype != "uint8"))


def some_dtype(draw: Draw, among: Sequence[str] = EVERY) -> str:
    return draw.pick_dtype(*among)


def indices(shape: Sequence[int], limit: int, low: int = 0) -> Tensor:
    return Tensor("int64", tuple(shape), below(limit, low))


def distinct(shape: Shape, axis: int, limit: int) -> Tensor:
    """Return indices that don't repeat along an axis."""

    def fill(filler: Any, dtype: str, _: Shape) -> Any:
        full = (*shape[:axis], limit, *shape[axis + 1 :])
        return np.take(filler.rng.random(full).argsort(axis), range(shape[axis]), axis)

    return Tensor("int64", shape, fill)


def some_axes(draw: Draw, rank: int) -> list[int]:
    """Draw one axis or more, in any order, some counted from the end."""
    axes = draw.permutation(range(rank))[: draw.integer(1, rank)]
    return [axis - rank if draw.one_in(4) else axis for axis in axes]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if place == axis % len(shape) else n for place, n in enumerate(shape))


def one_tensor(
    attrs: Callable[[Draw, Shape], dict[str, Any]] = lambda draw, shape: {},
    min_rank: int = 0,
    max_rank: int = 5,
    *,
    empty: bool = True,
    values: Any = None,
    port: str = "self",
) -> Strategy:
    """Return the strategy of an op on one tensor, whose attributes follow from its shape."""

    def calls(draw: Draw) -> Call:
        shape = draw.shape(min_rank, max_rank, empty=empty)
        return Call(
            {port: draw.tensor(shape, values if is_float(draw) else None)}, attrs(draw, shape)
        )

    return calls
