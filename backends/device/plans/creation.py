"""Ops that make a tensor from constants: fills, sequences, one-hot rows and diagonals."""

import math
from collections.abc import Sequence

from ..job import Job
from ..memory import Tensor
from .plan import plan


@plan("Fill")
def fill(job: Job, *, shape: Sequence[int], value: float, dtype: str) -> Tensor:
    return job.launch("fill", shape, dtype, value=value)


@plan("ZerosLike")
def zeros_like(job: Job, x: Tensor) -> Tensor:
    return fill(job, shape=x.shape, value=0, dtype=x.dtype)


@plan("OnesLike")
def ones_like(job: Job, x: Tensor) -> Tensor:
    return fill(job, shape=x.shape, value=1, dtype=x.dtype)


@plan("Range")
def range_of(job: Job, *, start: float, stop: float, step: float, dtype: str) -> Tensor:
    if stop < start and step == 1:
        step = -1  # TensorFlow.js's rule, since 1 is its default
    count = max(math.ceil((stop - start) / step), 0)
    return job.launch("progression", [count], dtype, start=start, increment=step)


@plan("LinSpace")
def lin_space(job: Job, *, start: float, stop: float, num: int) -> Tensor:
    step = (stop - start) / (num - 1) if num > 1 else 0
    return job.launch("progression", [num], "float32", start=start, increment=step)


@plan("OneHot")
def one_hot(
    job: Job, indices: Tensor, *, depth: int, onValue: float, offValue: float, dtype: str
) -> Tensor:
    shape = (*indices.shape, depth)
    return job.launch(
        "one_hot", shape, dtype, indices=indices, depth=depth, on=onValue, off=offValue
    )


@plan("Diag")
def diag(job: Job, x: Tensor) -> Tensor:
    return job.launch("diagonal", x.shape * 2, x=x, count=x.size)


@plan("BroadcastArgs")
def broadcast_args(job: Job, s0: Tensor, s1: Tensor) -> Tensor:
    shape = [max(s0.size, s1.size)]
    return job.launch("broadcast_size", shape, a=s0, b=s1, a_rank=s0.size, b_rank=s1.size)
