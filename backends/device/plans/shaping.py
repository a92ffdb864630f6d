"""Ops that rearrange, repeat or join tensors."""

import math
from collections.abc import Sequence

from ..job import Job
from ..memory import Tensor
from ..view import View, strides_of
from .layout import Axes, axis_index, axis_indices, transposed
from .plan import plan


@plan("Identity")
def identity(job: Job, x: Tensor) -> Tensor:
    return x.reshape(*x.shape)


@plan("Reshape")
def reshape(job: Job, x: Tensor, *, shape: Sequence[int]) -> Tensor:
    known = math.prod(size for size in shape if size != -1)
    return x.reshape(*(x.size // max(known, 1) if size == -1 else size for size in shape))


@plan("ExpandDims")
def expand_dims(job: Job, input: Tensor, *, dim: int) -> Tensor:
    axis = axis_index(dim, input.rank + 1)
    return input.reshape(*input.shape[:axis], 1, *input.shape[axis:])


@plan("Transpose")
def transpose(job: Job, x: Tensor, *, perm: Sequence[int]) -> Tensor:
    return transposed(job, x, perm)


@plan("Reverse")
def reverse(job: Job, x: Tensor, *, dims: Axes) -> Tensor:
    strides, offset = list(strides_of(x.shape)), 0
    for axis in axis_indices(dims, x.rank):
        offset += (x.shape[axis] - 1) * strides[axis]
        strides[axis] = -strides[axis]
    return job.copy(View(x, x.shape, tuple(strides), offset))


@plan("FlipLeftRight")
def flip_left_right(job: Job, image: Tensor) -> Tensor:
    return reverse(job, image, dims=2)


@plan("Tile")
def tile(job: Job, x: Tensor, *, reps: Sequence[int]) -> Tensor:
    pairs = list(zip(reps, x.shape, strict=True))
    shape = tuple(size for pair in pairs for size in pair)
    strides = tuple(step for stride in strides_of(x.shape) for step in (0, stride))
    return job.copy(View(x, shape, strides)).reshape(*map(math.prod, pairs))


@plan("Concat")
def concat(job: Job, *tensors: Tensor, axis: int) -> Tensor:
    # By halves, so that one kernel of two inputs serves any number.
    if len(tensors) == 1:
        return tensors[0]
    half = len(tensors) // 2
    a, b = concat(job, *tensors[:half], axis=axis), concat(job, *tensors[half:], axis=axis)
    axis = axis_index(axis, a.rank)
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    if (before, after) != (b.shape[:axis], b.shape[axis + 1 :]):
        raise ValueError(f"cannot join {list(a.shape)} and {list(b.shape)} along axis {axis}")
    shape = (*before, a.shape[axis] + b.shape[axis], *after)
    a_width, b_width = math.prod(a.shape[axis:]), math.prod(b.shape[axis:])
    joined = job.launch("join", shape, a=a, b=b, a_width=a_width, b_width=b_width)
    job.discard(a, b)
    return joined


@plan("Pack")
def pack(job: Job, *tensors: Tensor, axis: int) -> Tensor:
    return concat(job, *(expand_dims(job, x, dim=axis) for x in tensors), axis=axis)
