"""Sums by group: segment sums and bin counts."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Tensor, Theme, below
from ..drawing.draw import WIDTHS
from ..op import NUMERIC, op, require, require_covered, require_shape
from ..signature import Indices
from .indexing import require_int32
from .scatter import sum_rows


def _segment_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=4200)
    if draw.theme in (Theme.LONG, Theme.WIDTHS) and not draw.one_in(3):
        shape = tuple(sorted(shape, reverse=True))
    count = draw.pick(1, 2, 2, 3, 4, 5, 9, 33 if max(shape[1:], default=1) < 17 else 3)
    # A negative id drops its row.
    ids = below(count, -2 if draw.one_in(4) else 0)
    if draw.theme is Theme.EMPTY and draw.one_in(4):
        count, ids = 0, below(0, -1)
    inputs = {"x": draw.tensor(shape), "segmentIds": Tensor("int32", shape[:1], ids)}
    return Call(inputs, {"numSegments": count})


def _segment_shrinks(case: Case) -> Iterator[Case]:
    ids = case.inputs["segmentIds"]
    for count in range(1, min(case.attrs["numSegments"], 3)):
        folded = case.with_inputs({"segmentIds": np.where(ids < 0, ids, ids % count)})
        yield folded.with_attrs({"numSegments": count})


@op(
    "UnsortedSegmentSum",
    _segment_calls,
    NUMERIC,
    bound="a sum of the segment's terms",
    summed=True,
    shrinks=_segment_shrinks,
)
def unsorted_segment_sum(
    fp: Arithmetic, x: Array, segmentIds: Indices, *, numSegments: int
) -> Bounded:
    require_int32(segmentIds, "segmentIds")
    require(x.ndim and segmentIds.shape == x.shape[:1], "inputs.segmentIds: needs one id per row")
    require((segmentIds < numSegments).all(), "inputs.segmentIds: must be below numSegments")
    require_shape([numSegments, *x.shape[1:]], "attrs.numSegments")
    return sum_rows(fp, x, segmentIds, numSegments)


def _draw_bins(draw: Draw, shape: Shape) -> Call:
    size = draw.pick(0, 1, 2, 3, 4, 5, 6, 8, draw.pick(*WIDTHS[:14]), 257 if len(shape) < 2 else 7)
    # A value past the last bin is ignored.
    x = Tensor("int32", shape, below(draw.pick(size, size, size + 3, size // 2)))
    return Call({"x": x, "weights": draw.tensor(shape if draw.flag() else (0,))}, {"size": size})


def _dense_calls(draw: Draw) -> Call:
    shape = draw.sizes(draw.pick(1, 2, 2), limit=4200)
    call = _draw_bins(draw, tuple(sorted(shape)) if draw.theme is Theme.LONG else shape)
    return Call(call.inputs, {**call.attrs, "binaryOutput": draw.one_in(3)})


def _bin_traits(case: Case) -> Iterator[str]:
    if case.inputs["weights"].size:
        yield "weighted"
    if (case.inputs["x"] >= case.attrs["size"]).any():
        yield "past-last-bin"


_bincount = partial(
    op, dtypes=NUMERIC, bound="a sum of the bin's weights", summed=True, fills=2, traits=_bin_traits
)


@_bincount("DenseBincount", _dense_calls)
def dense_bincount(
    fp: Arithmetic, x: Indices, weights: Array, *, size: int, binaryOutput: bool = False
) -> Bounded:
    require_int32(x, "x")
    require_covered(x.ndim in (1, 2), "inputs.x: must have rank 1 or 2")
    require((x >= 0).all(), "inputs.x: must not be negative")
    require(weights.shape in (x.shape, (0,)), "inputs.weights: must have x's shape, or shape [0]")
    require_shape(shape := (*x.shape[:-1], size), "attrs.size")
    rows = np.atleast_2d(x)
    bins = np.where(rows < size, rows + size * np.arange(len(rows))[:, None], -1).ravel()
    terms = weights.ravel() if weights.size and not binaryOutput else np.ones(x.size, weights.dtype)
    sums = sum_rows(fp, terms, bins, len(rows) * size).moved(lambda flat: flat.reshape(shape))
    return Bounded.exact((sums.value > 0).astype(weights.dtype)) if binaryOutput else sums


@_bincount("Bincount", lambda draw: _draw_bins(draw, draw.sizes(1, limit=4200)))
def bincount(fp: Arithmetic, x: Indices, weights: Array, *, size: int) -> Bounded:
    require_covered(x.ndim == 1, "inputs.x: must have rank 1")
    return dense_bincount(fp, x, weights, size=size)
