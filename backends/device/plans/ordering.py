"""Ops that compare elements with each other."""

import math

import numpy as np

from ..job import Job
from ..memory import Tensor
from .creation import range_of
from .indexing import gather
from .layout import axis_index
from .plan import plan


@plan("TopK")
def top_k(job: Job, x: Tensor, *, k: int, sorted: bool) -> list[Tensor]:
    *batch, count = x.shape
    if not 0 <= k <= count:
        raise ValueError(f"cannot take the largest {k} of {count} elements")
    places = range_of(job, start=0, stop=count if k else 0, step=1, dtype="int32")
    order = job.launch("copy", (*batch, places.size), x=places)
    span = width = 1
    while span < places.size:
        runs, merged = -(-count // span), min(2 * width, k)
        sizes = {"count": count, "span": span, "runs": runs, "width": width, "merged_width": merged}
        earlier, shape = order, (*batch, (runs + 1) // 2 * merged)
        order = job.launch("merge_runs", shape, x=x, order=order, **sizes)
        job.discard(earlier)
        span, width = 2 * span, merged
    return [gather(job, x, order, axis=-1, batchDims=len(batch)), order]


@plan("SearchSorted")
def search_sorted(job: Job, sortedSequence: Tensor, values: Tensor, *, side: str) -> Tensor:
    if sortedSequence.shape[:-1] != values.shape[:-1]:
        raise ValueError("the values need one row for each sequence")
    return job.launch(
        "search_sorted",
        values.shape,
        sequence=sortedSequence,
        value=values,
        count=sortedSequence.shape[-1],
        picks=values.shape[-1],
        right=side == "right",
    )


@plan("Unique", on_host=True)
def unique(job: Job, x: Tensor, *, axis: int) -> list[Tensor]:
    axis = axis_index(axis, x.rank)
    slices = np.moveaxis(job.download(x), axis, 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    # Sorting puts equal slices side by side, the earliest first.
    order = np.lexsort(rows.T) if rows.shape[1] else np.arange(len(rows))
    starts_group = np.ones(len(rows), bool)
    starts_group[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    earliest = np.empty_like(order)
    earliest[order] = order[starts_group][np.cumsum(starts_group) - 1]
    kept = np.sort(order[starts_group])
    numbers = np.searchsorted(kept, earliest).astype(np.int32)
    return [job.upload(np.moveaxis(slices[kept], 0, axis)), job.upload(numbers)]
