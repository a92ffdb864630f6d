"""Reading, writing and summing at indices. An index out of range reads zero and writes nothing."""

import math
from collections.abc import Sequence

from ....core import Shape
from ....core.errors import Unsupported
from ..job import Job
from ..memory import Tensor
from ..view import broadcast
from .creation import fill
from .elementwise import elementwise
from .layout import axis_index
from .plan import plan
from .reduction import reduced

# Each element of a scatter's output looks at every index. Past this, that takes minutes on a CPU.
MAX_SCATTER_STEPS = 2**35


@plan("GatherV2")
def gather(job: Job, x: Tensor, indices: Tensor, *, axis: int, batchDims: int) -> Tensor:
    axis = axis_index(axis, x.rank)
    batch = batchDims + indices.rank if batchDims < 0 else batchDims
    if x.shape[:batch] != indices.shape[:batch]:
        raise ValueError(f"{list(x.shape)} and {list(indices.shape)} differ in their batch axes")
    return job.launch(
        "gather",
        (*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]),
        x=x,
        indices=indices,
        outer=math.prod(x.shape[batch:axis]),
        count=x.shape[axis],
        inner=math.prod(x.shape[axis + 1 :]),
        picks=math.prod(indices.shape[batch:]),
    )


def _rows_at(job: Job, coordinates: Tensor, shape: Sequence[int]) -> tuple[Tensor, Shape]:
    """Return `shape` with the indexed axes merged into one, and the coordinates on that axis."""
    rank = coordinates.shape[-1]
    places = job.launch(
        "flat_index", coordinates.shape[:-1], coordinates=coordinates, rank=rank, sizes=shape[:rank]
    )
    return places, (math.prod(shape[:rank]), *shape[rank:])


@plan("GatherNd")
def gather_nd(job: Job, params: Tensor, indices: Tensor) -> Tensor:
    places, rows = _rows_at(job, indices, params.shape)
    return gather(job, params.reshape(*rows), places, axis=0, batchDims=0)


def _as_coordinates(indices: Tensor) -> Tensor:
    return indices if indices.rank > 1 else indices.reshape(indices.size, 1)


def _require_tractable(elements: int, indices: int) -> None:
    if elements * indices > MAX_SCATTER_STEPS:
        raise Unsupported(f"scattering {indices} indices over {elements} elements is too slow")


def sum_by_target(
    job: Job, targets: Tensor, updates: Tensor, batch: int, count: int, width: int
) -> Tensor:
    """Sum the rows of `updates` by their target, into [batch, count, width]."""
    if updates.size != targets.size * width:
        raise ValueError(f"{targets.size} indices don't fit updates of shape {list(updates.shape)}")
    picks, shape = targets.size // max(batch, 1), (batch, count, width)
    _require_tractable(math.prod(shape), picks)
    terms = job.cast(updates, "int32") if updates.dtype == "bool" else updates
    sizes = {"count": count, "width": width, "picks": picks}
    total = job.accumulate("sum_by_target", shape, picks, targets=targets, updates=terms, **sizes)
    return job.cast(total, updates.dtype)


@plan("ScatterNd")
def scatter_nd(job: Job, indices: Tensor, updates: Tensor, *, shape: Sequence[int]) -> Tensor:
    targets, (count, *rest) = _rows_at(job, _as_coordinates(indices), shape)
    return sum_by_target(job, targets, updates, 1, count, math.prod(rest)).reshape(*shape)


@plan("TensorScatterUpdate")
def scatter_update(job: Job, tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    targets, (count, *rest) = _rows_at(job, _as_coordinates(indices), tensor.shape)
    width = math.prod(rest)
    if updates.size != targets.size * width:
        raise ValueError(f"{targets.size} indices don't fit updates of shape {list(updates.shape)}")
    _require_tractable(count, targets.size)
    sources = job.accumulate("last_with_target", [count], targets.size, "Maximum", targets=targets)
    return job.launch(
        "overwrite", tensor.shape, old=tensor, sources=sources, updates=updates, width=width
    )


@plan("SparseToDense")
def sparse_to_dense(
    job: Job,
    sparseIndices: Tensor,
    sparseValues: Tensor,
    defaultValue: Tensor,
    *,
    outputShape: Sequence[int],
) -> Tensor:
    indices = _as_coordinates(sparseIndices)
    dense = job.launch("copy", outputShape, x=defaultValue)
    return scatter_update(job, dense, indices, job.copy(broadcast(sparseValues, indices.shape[:1])))


@plan("UnsortedSegmentSum")
def segment_sum(job: Job, x: Tensor, segmentIds: Tensor, *, numSegments: int) -> Tensor:
    rest = x.shape[segmentIds.rank :]
    total = sum_by_target(job, segmentIds, x, 1, numSegments, math.prod(rest))
    return total.reshape(numSegments, *rest)


@plan("Bincount", "DenseBincount")
def bincount(
    job: Job, x: Tensor, weights: Tensor, *, size: int, binaryOutput: bool = False
) -> Tensor:
    if binaryOutput or not weights.size:
        weights = fill(job, shape=x.shape, value=1, dtype=weights.dtype)
    total = sum_by_target(job, x, weights, math.prod(x.shape[:-1]), size, 1)
    if binaryOutput:
        total = elementwise(job, "Sign", x=total)
    return total.reshape(*x.shape[:-1], size)


def _segment_count(job: Job, ids: Tensor) -> int:
    """Read the number of segments back from the device, since the output's shape needs it."""
    return int(job.download(reduced(job, "reduce_max", ids, None))) + 1 if ids.size else 0


@plan("SparseSegmentSum")
def sparse_segment_sum(job: Job, data: Tensor, indices: Tensor, segmentIds: Tensor) -> Tensor:
    rows = gather(job, data, indices, axis=0, batchDims=0)
    return segment_sum(job, rows, segmentIds, numSegments=_segment_count(job, segmentIds))


@plan("SparseSegmentMean")
def sparse_segment_mean(job: Job, data: Tensor, indices: Tensor, segmentIds: Tensor) -> Tensor:
    total = sparse_segment_sum(job, data, indices, segmentIds)
    ones = fill(job, shape=segmentIds.shape, value=1, dtype="int32")
    counts = segment_sum(job, ones, segmentIds, numSegments=total.shape[0])
    divisors = elementwise(job, "ClipByValue", x=counts, clipValueMin=1, clipValueMax=math.inf)
    return elementwise(
        job, "RealDiv", a=total, b=divisors.reshape(counts.size, *[1] * (data.rank - 1))
    )
