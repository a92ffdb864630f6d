"""Reductions and scans along axes, and Softmax."""

import math

from ..job import Job
from ..memory import Tensor
from .elementwise import elementwise
from .layout import Axes, around, axis_index, axis_indices, transposed
from .plan import plan

# Both are trees, so that no loop is long and a long axis is shared among many threads.
_REDUCTION_FAN_IN = 256
_SCAN_FAN_IN = 16


def reduced(job: Job, kernel: str, x: Tensor, axis: Axes, keep: bool = False) -> Tensor:
    axes = axis_indices(axis, x.rank)
    kept = [a for a in range(x.rank) if a not in axes]
    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a in kept]
    # The reduced axes gather where the last of them is.
    before = [a for a in kept if a < max(axes, default=0)]
    after = kept[len(before) :]
    outer, length, inner = (math.prod(x.shape[a] for a in part) for part in (before, axes, after))
    rows = transposed(job, x, [*before, *axes, *after])
    while length != 1:
        groups = max(-(-length // _REDUCTION_FAN_IN), 1)
        rows = job.launch(
            kernel, (outer, groups, inner), x=rows, count=length, groups=groups, inner=inner
        )
        length = groups
    return rows.reshape(*shape)


def _declare_reduction(op: str, kernel: str) -> None:
    @plan(op)
    def reduce(job: Job, x: Tensor, *, axis: Axes, keepDims: bool) -> Tensor:
        return reduced(job, kernel, x, axis, keepDims)


_declare_reduction("Sum", "reduce_sum")
_declare_reduction("Prod", "reduce_product")
_declare_reduction("Min", "reduce_min")
_declare_reduction("All", "reduce_all")
_declare_reduction("Any", "reduce_any")


@plan("Max")
def reduce_max(job: Job, x: Tensor, *, reductionIndices: Axes, keepDims: bool) -> Tensor:
    return reduced(job, "reduce_max", x, reductionIndices, keepDims)


@plan("Mean")
def reduce_mean(job: Job, x: Tensor, *, axis: Axes, keepDims: bool) -> Tensor:
    total = reduced(job, "reduce_sum", job.cast(x, "float32"), axis, keepDims)
    return elementwise(job, "divide_by", x=total, divisor=x.size // max(total.size, 1))


def _declare_position(op: str, kernel: str) -> None:
    @plan(op)
    def position(job: Job, x: Tensor, *, axis: int) -> Tensor:
        axis = axis_index(axis, x.rank)
        rows = around(x, axis)
        _, count, inner = rows.shape
        best = reduced(job, kernel, rows, 1, keep=True)
        places = elementwise(job, "place_if_best", x=rows, best=best, count=count, inner=inner)
        return reduced(job, "reduce_min", places, 1).reshape(*x.shape[:axis], *x.shape[axis + 1 :])


_declare_position("ArgMax", "reduce_max")
_declare_position("ArgMin", "reduce_min")


def _declare_scan(op: str, multiply: bool) -> None:
    @plan(op)
    def scan(job: Job, x: Tensor, *, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        _, count, inner = around(x, axis_index(axis, x.rank)).shape
        fixed = {"count": count, "inner": inner, "reverse": reverse, "multiply": multiply}
        spacing, skip = 1, int(exclusive)
        while spacing < count or skip:
            earlier = x
            x = job.launch(
                "scan", x.shape, x=x, terms=_SCAN_FAN_IN, spacing=spacing, skip=skip, **fixed
            )
            job.discard(earlier)
            spacing, skip = spacing * _SCAN_FAN_IN, 0
        return x


_declare_scan("Cumsum", multiply=False)
_declare_scan("Cumprod", multiply=True)


@plan("Softmax")
def softmax(job: Job, logits: Tensor, *, dim: int) -> Tensor:
    highest = reduced(job, "reduce_max", logits, dim, keep=True)
    weights = elementwise(job, "exp_of_difference", a=logits, b=highest)
    total = reduced(job, "reduce_sum", weights, dim, keep=True)
    return elementwise(job, "RealDiv", a=weights, b=total)
