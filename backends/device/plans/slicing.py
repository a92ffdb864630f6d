"""Ops that take a part of a tensor, or all its parts."""

from collections.abc import Sequence
from itertools import accumulate

from ..job import Job
from ..memory import Tensor
from ..view import View, strides_of
from .layout import axis_index
from .plan import plan


def sliced(job: Job, x: Tensor, ranges: Sequence[range]) -> Tensor:
    """Return a slice of `x`. `ranges` has the indices to keep along each axis."""
    offset, strides = 0, []
    for places, size, stride in zip(ranges, x.shape, strides_of(x.shape), strict=True):
        if places and not (0 <= places[0] < size and 0 <= places[-1] < size):
            raise ValueError(f"the slice reaches outside a tensor of shape {list(x.shape)}")
        offset += places.start * stride
        strides.append(places.step * stride)
    return job.copy(View(x, tuple(map(len, ranges)), tuple(strides), offset))


def _part(job: Job, x: Tensor, axis: int, start: int, size: int) -> Tensor:
    ranges = [range(length) for length in x.shape]
    ranges[axis] = range(start, start + size)
    return sliced(job, x, ranges)


def _for_each_axis(given: int | Sequence[int] | None, rank: int, default: int) -> list[int]:
    leading = [] if given is None else [given] if isinstance(given, int) else list(given)
    return leading + [default] * (rank - len(leading))


@plan("Slice")
def slice_of(
    job: Job, x: Tensor, *, begin: int | Sequence[int], size: int | Sequence[int] | None
) -> Tensor:
    starts, sizes = _for_each_axis(begin, x.rank, 0), _for_each_axis(size, x.rank, -1)
    axes = zip(starts, sizes, x.shape, strict=True)
    return sliced(job, x, [range(start, end if n == -1 else start + n) for start, n, end in axes])


@plan("StridedSlice")
def strided_slice(
    job: Job,
    x: Tensor,
    *,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    beginMask: int,
    endMask: int,
    ellipsisMask: int,
    newAxisMask: int,
    shrinkAxisMask: int,
) -> Tensor:
    named_axes = sum(not (ellipsisMask | newAxisMask) >> entry & 1 for entry in range(len(begin)))
    ranges = [range(size) for size in x.shape]
    shape: list[int] = []
    axis = 0
    for entry, step in enumerate(strides or [1] * len(begin)):
        bit = 1 << entry
        if ellipsisMask & bit:
            shape += x.shape[axis : axis + x.rank - named_axes]
            axis += x.rank - named_axes
        elif newAxisMask & bit:
            shape.append(1)
        elif shrinkAxisMask & bit:
            place = ranges[axis][begin[entry]]
            ranges[axis] = range(place, place + 1)
            axis += 1
        else:
            start = None if beginMask & bit else begin[entry]
            ranges[axis] = ranges[axis][start : None if endMask & bit else end[entry] : step]
            shape.append(len(ranges[axis]))
            axis += 1
    return sliced(job, x, ranges).reshape(*shape, *x.shape[axis:])


@plan("Unpack")
def unpack(job: Job, value: Tensor, *, axis: int) -> list[Tensor]:
    axis = axis_index(axis, value.rank)
    shape = value.shape[:axis] + value.shape[axis + 1 :]
    return [_part(job, value, axis, k, 1).reshape(*shape) for k in range(value.shape[axis])]


@plan("SplitV")
def split(job: Job, x: Tensor, *, numOrSizeSplits: int | Sequence[int], axis: int) -> list[Tensor]:
    axis = axis_index(axis, x.rank)
    if isinstance(numOrSizeSplits, int):
        sizes = [x.shape[axis] // numOrSizeSplits] * numOrSizeSplits
    else:
        rest = x.shape[axis] - sum(size for size in numOrSizeSplits if size != -1)
        sizes = [rest if size == -1 else size for size in numOrSizeSplits]
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [_part(job, x, axis, end - size, size) for end, size in ends]
