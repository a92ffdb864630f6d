"""RoiAlign: pooling bilinear samples in each bin of a region."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded, choose
from ..bounds.bounded import Caution, stacked
from ..drawing import Call, Draw, Filler, Palette, Tensor, Theme, Values, below
from ..op import op, require, require_covered, require_shape
from ..shared.resampling import Coordinates, coordinate_error, linear, taps
from ..signature import Indices
from .common import require_dtype, require_like
from .dtypes import FLOATS

_MOST_SAMPLES = 2**24  # of one region
_IN_A_BIN = (2, 4)  # of [channels, rows, samples, columns, samples]


@dataclass(frozen=True, eq=False)
class _Side:
    """One axis of a region. Its samples are counted from the start of `span`."""

    bins: int
    span: slice  # the elements that they may read
    samples: Coordinates
    inside: Array  # as in ONNX's reference, a sample more than a pixel outside counts as zero
    in_doubt: Array  # rounding may move a sample across that line, or change their number
    is_void: bool  # inside out, or without samples


def _side(
    fp: Arithmetic, ends: Array, scale: float, shifted: bool, bins: int, ratio: int, size: int
) -> _Side:
    start, end = ends * scale - (0.5 if shifted else 0)
    extent = end - start if shifted else max(end - start, 1)
    # One error for the ends and their difference, and one each for a bin's and a sample's share.
    slack = 3 * coordinate_error(fp) * (abs(start) + abs(end) + 1)
    count, recounted = ratio or math.ceil(extent / bins), False
    exact = bins.bit_count() == 1 and not np.any(np.append(ends * scale, scale) * 256 % 1)
    if not (ratio or exact):
        least = max(end - start - slack, 0 if shifted else 1)
        recounted = math.ceil(least / bins) != math.ceil(max(end - start + slack, least) / bins)
    total = bins * max(count, 1)
    require(total <= _MOST_SAMPLES, "inputs.rois: a region has too many samples")
    at = start + (np.arange(total) + 0.5) * extent / total
    beyond = np.maximum(-1 - at, at - size)
    first, last = np.clip([at.min() - slack - 1, at.max() + slack + 2], 0, size - 1).astype(int)
    samples = Coordinates(at - first, np.full(total, slack))
    in_doubt = recounted | (np.abs(beyond) <= slack)
    void = extent < 0 or count < 1
    return _Side(bins, slice(first, last + 1), samples, beyond <= 0, in_doubt, void)


def _largest_term(fp: Arithmetic, patch: Array, y: _Side, x: _Side) -> Bounded:
    """Return the largest of each sample's four weighted pixels. A weight's slope is at most 1."""
    (top, bottom, down), (left, right, across) = map(taps, (y.samples, x.samples), patch.shape[1:])
    corners = itertools.product(
        ((top, 1 - down), (bottom, down)), ((left, 1 - across), (right, across))
    )
    terms = [patch[:, row][..., column] * np.outer(v, h) for (row, v), (column, h) in corners]
    size = np.abs(patch).max(axis=(1, 2), keepdims=True)
    error = size * (y.samples.slack[0] + x.samples.slack[0] + 4 * fp.u) + fp.underflow
    result = Bounded(np.max(terms, 0), fp.dtype, np.where(np.isfinite(size), error, 0))
    return result.leave_open("interpolation beside an infinity or NaN", ~np.isfinite(size))


def _interpolated(fp: Arithmetic, patch: Array, y: _Side, x: _Side) -> Bounded:
    return linear(fp, patch, {1: y.samples, 2: x.samples})


def _pooled(
    fp: Arithmetic, image: Array, y: _Side, x: _Side, mode: str, sample: Callable[..., Bounded]
) -> Bounded:
    count = len(image) * y.inside.size * x.inside.size
    require(count <= _MOST_SAMPLES, "inputs.rois: a region has too many samples")
    samples = sample(fp, image[:, y.span, x.span].astype(np.float64), y, x)
    inside = np.outer(y.inside, x.inside)
    # A sample outside may be some pixel times zero.
    spoiled = False if inside.all() else ~np.isfinite(image).all(axis=(1, 2), keepdims=True)
    samples = choose(inside, samples, fp.of(0.0)).unjudged(y.in_doubt[:, None] | x.in_doubt)
    samples = samples.leave_open("interpolation beside an infinity or NaN", spoiled & ~inside)
    bins = samples.moved(lambda s: s.reshape(len(s), y.bins, -1, x.bins, s.shape[2] // x.bins))
    if mode == "avg":
        result = fp.div(fp.sum(bins, _IN_A_BIN), bins.value[0, 0, :, 0].size)
    else:
        result = bins.moved(lambda s: s.max(_IN_A_BIN))
        result = result.leave_open("the order of NaN", np.isnan(result.value))
    return result.leave_open(
        "a region that is inside out or has no samples", y.is_void or x.is_void
    )


def _regions(height: int, width: int, scale: float) -> Values:
    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        margin = filler.rng.choice([0, 0, 0.4])
        shares = np.sort(filler.rng.uniform(-margin, 1 + margin, (shape[0], 2, 2)), 1)
        corners = (shares * [width, height] / scale).reshape(shape)
        return np.rint(corners) if filler.palette in (Palette.INTEGERS, Palette.TIES) else corners

    return fill


def _calls(draw: Draw) -> Call:
    channels, height, width = draw.sizes(3, limit=1100, empty=False)
    batch, count = draw.integer(1, 3), 0 if draw.theme is Theme.EMPTY else draw.integer(1, 4)
    rows, columns = draw.pick(1, 2, 3, 4), draw.pick(1, 2, 2, 5)
    if draw.theme is Theme.MODEL:
        channels, height, width, count, rows, columns = draw.pick(32, 65), 25, 38, 12, 7, 7
    scale = draw.pick(1.0, 1.0, 0.25, 0.0625, 0.3)
    inputs = {
        "X": draw.tensor((batch, channels, height, width)),
        "rois": draw.tensor((count, 4), _regions(height, width, scale)),
        "batch_indices": Tensor("int64", (count,), below(batch)),
    }
    attrs = {
        "coordinate_transformation_mode": draw.pick("half_pixel", "output_half_pixel"),
        "mode": draw.pick("avg", "avg", "max"),
        "output_height": rows,
        "output_width": columns,
        "sampling_ratio": draw.pick(0, 0, 1, 2, 2, 3),
        "spatial_scale": scale,
    }
    return Call(inputs, attrs)


def _traits(case: Case) -> Iterator[str]:
    if not case.attrs["sampling_ratio"]:
        yield "adaptive"


@op(
    "onnx.RoiAlign",
    _calls,
    FLOATS,
    bound="inherited from bilinear samples at rounded coordinates, and their mean or maximum",
    traits=_traits,
    model_sized=3,
)
def roi_align(
    fp: Arithmetic,
    X: Array,
    rois: Array,
    batch_indices: Indices,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Bounded:
    require_covered(X.ndim == 4 and X.size, "inputs.X: must have rank 4 and not be empty")
    require_like(X, rois=rois)
    require_dtype("batch_indices", batch_indices, "int64")
    known = batch_indices.ndim == 1 and ((batch_indices >= 0) & (batch_indices < len(X))).all()
    require(known, "inputs.batch_indices: must be a vector of indices into X")
    require(rois.shape == (batch_indices.size, 4), "inputs.rois: needs 4 numbers for each index")
    require(min(output_height, output_width) > 0, "attrs: the output's sizes must be positive")
    require(sampling_ratio >= 0, "attrs.sampling_ratio: must not be negative")
    scale, shifted = (
        float(np.float32(spatial_scale)),
        coordinate_transformation_mode == "half_pixel",
    )
    corners = rois.astype(np.float64)
    require(scale > 0, "attrs.spatial_scale: must be positive")
    require((np.abs(corners) * scale < 2**14).all(), "inputs.rois: are far outside the image")
    require_shape(shape := (len(rois), X.shape[1], output_height, output_width))
    regions = [
        (
            X[index],
            _side(fp, roi[1::2], scale, shifted, output_height, sampling_ratio, X.shape[2]),
            _side(fp, roi[::2], scale, shifted, output_width, sampling_ratio, X.shape[3]),
        )
        for index, roi in zip(batch_indices, corners, strict=True)
    ]

    def pooled(sample: Callable[..., Bounded]) -> Bounded:
        parts = [_pooled(fp, image, y, x, mode, sample) for image, y, x in regions]
        return stacked(parts, shape[1:], fp.dtype)

    written = pooled(_interpolated)
    if mode == "avg":
        return written
    # The text pools interpolated samples, and the node test their largest terms. Either passes.
    tested = pooled(_largest_term)
    reason = "the maximum of samples, as in the text, and not of their terms"
    note = Caution(reason, np.where(tested.errors > 0, tested.errors, np.inf))
    tested = replace(tested, cautions=(note,))
    return tested.accepting(lambda got: np.abs(got[0] - written.value) <= written.error)
