"""Axes, and the rearrangements that many plans start with."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from ..job import Job
from ..memory import Tensor
from ..view import View, strides_of

Axes: TypeAlias = int | Sequence[int] | None


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} at rank {rank}")
    return axis % rank


def axis_indices(axes: Axes, rank: int) -> list[int]:
    """Return the axes in ascending order. None means all of them."""
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return sorted({axis_index(axis, rank) for axis in listed})


def around(x: Tensor, axis: int) -> Tensor:
    """Return `x` at rank 3, with `axis` in the middle."""
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def transposed(job: Job, x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    strides = strides_of(x.shape)
    return job.copy(View(x, tuple(x.shape[a] for a in order), tuple(strides[a] for a in order)))


def require_shape(name: str, x: Tensor, shape: Sequence[int]) -> None:
    """Refuse a tensor of another shape, outside which a kernel would read."""
    if x.shape != tuple(shape):
        raise ValueError(f"{name} has the shape {list(x.shape)}, and needs {list(shape)}")
