"""Padding, and the ops that move blocks between space and the batch or the depth."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from ..job import Job
from ..memory import Tensor
from .layout import transposed
from .plan import plan
from .slicing import sliced

Margins: TypeAlias = Sequence[Sequence[int]]


def _padded(job: Job, x: Tensor, margins: Margins, value: float = 0, mode: str = "") -> Tensor:
    axes = [
        (n, before, before + n + after) for n, (before, after) in zip(x.shape, margins, strict=True)
    ]
    skip = int(mode == "reflect")
    if mode and any(max(pair) > n - skip for n, pair in zip(x.shape, margins, strict=True)):
        raise ValueError(f"the paddings exceed what a tensor of shape {list(x.shape)} mirrors")
    return job.launch(
        "pad",
        [padded for _, _, padded in axes],
        x=x,
        rank=x.rank,
        axes=[number for axis in reversed(axes) for number in axis],
        value=value,
        mirror=bool(mode),
        skip=skip,
    )


@plan("PadV2")
def pad(job: Job, x: Tensor, *, paddings: Margins, constantValue: float) -> Tensor:
    return _padded(job, x, paddings, constantValue)


@plan("MirrorPad")
def mirror_pad(job: Job, x: Tensor, *, paddings: Margins, mode: str) -> Tensor:
    return _padded(job, x, paddings, mode=mode)


def _all_margins(spatial: Margins, rank: int) -> Margins:
    return [(0, 0), *spatial, *[(0, 0)] * (rank - 1 - len(spatial))]


@plan("SpaceToBatchND")
def space_to_batch(job: Job, x: Tensor, *, blockShape: Sequence[int], paddings: Margins) -> Tensor:
    x = _padded(job, x, _all_margins(paddings, x.rank))
    count, rest = len(blockShape), x.shape[len(blockShape) + 1 :]
    pairs = [(x.shape[axis] // block, block) for axis, block in enumerate(blockShape, start=1)]
    blocks = x.reshape(x.shape[0], *(size for pair in pairs for size in pair), math.prod(rest))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    batch = x.shape[0] * math.prod(blockShape)
    return transposed(job, blocks, order).reshape(batch, *(size for size, _ in pairs), *rest)


@plan("BatchToSpaceND")
def batch_to_space(job: Job, x: Tensor, *, blockShape: Sequence[int], crops: Margins) -> Tensor:
    count, batch = len(blockShape), x.shape[0] // math.prod(blockShape)
    spatial, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    blocks = x.reshape(*blockShape, batch, *spatial, math.prod(rest))
    order = [count, *(axis for k in range(count) for axis in (count + 1 + k, k)), 2 * count + 1]
    sizes = map(math.prod, zip(spatial, blockShape, strict=True))
    whole = transposed(job, blocks, order).reshape(batch, *sizes, *rest)
    margins = zip(whole.shape, _all_margins(crops, x.rank), strict=True)
    return sliced(job, whole, [range(before, size - after) for size, (before, after) in margins])


@plan("DepthToSpace")
def depth_to_space(job: Job, x: Tensor, *, blockSize: int, dataFormat: str) -> Tensor:
    batch, height, width, channels = (x.shape[dataFormat.index(axis)] for axis in "NHWC")
    depth, tall, wide = channels // blockSize**2, height * blockSize, width * blockSize
    if dataFormat == "NHWC":
        blocks = x.reshape(batch, height, width, blockSize, blockSize, depth)
        return transposed(job, blocks, (0, 1, 3, 2, 4, 5)).reshape(batch, tall, wide, depth)
    blocks = x.reshape(batch, blockSize, blockSize, depth, height, width)
    return transposed(job, blocks, (0, 3, 4, 1, 5, 2)).reshape(batch, depth, tall, wide)
