"""Ops of one or more tensors, element by element, with broadcasting."""

from typing import Any

import numpy as np

from ..dialect import kernels
from ..job import Job
from ..memory import Tensor
from .plan import plan


def elementwise(job: Job, kernel: str, **arguments: Any) -> Tensor:
    shapes = {value.shape for value in arguments.values() if isinstance(value, Tensor)}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return job.launch(kernel, shape, **arguments)


def _declare(op: str) -> None:
    plan(op)(lambda job, **arguments: elementwise(job, op, **arguments))


# A kernel with a capital letter is the whole op of that name.
for _name in kernels():
    if _name[0].isupper():
        _declare(_name)


@plan("Cast")
def cast(job: Job, x: Tensor, *, dtype: str) -> Tensor:
    return job.cast(x, dtype)


@plan("AddN")
def add_n(job: Job, total: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        earlier, total = total, elementwise(job, "Add", a=total, b=other)
        job.discard(earlier)
    return total
