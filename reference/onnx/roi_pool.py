"""MaxRoiPool: the maximum in each bin of a region.

ONNX doesn't say where the bins lie. They are those of Fast R-CNN, as in Caffe and torchvision.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...core import Array, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Tensor, Values
from ..op import FLOAT, require, require_shape
from ..signature import Indices
from .common import outside_graphs, require_like


def _regions(image: Shape, scale: float) -> Values:
    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        limits = np.array(image[:1:-1]) + 2
        corners = np.sort(filler.rng.uniform(-2, limits, (shape[0], 2, 2)), 1).reshape(-1, 4)
        which = filler.rng.integers(image[0], size=shape[0])
        return np.column_stack([which, np.round(corners, 1) / scale])

    return fill


def _calls(draw: Draw) -> Call:
    image, scale = draw.shape(4, 4, limit=4200, empty=False), draw.pick(1.0, 1.0, 0.5, 0.0625)
    rois = Tensor(draw.dtype, (draw.integer(1, 4), 5), _regions(image, scale))
    attrs = {"pooled_shape": [draw.pick(1, 2, 3, 7) for _ in "hw"], "spatial_scale": scale}
    return Call({"X": draw.tensor(image), "rois": rois}, attrs)


def _bins(first: int, last: int, count: int) -> Iterator[tuple[slice, slice]]:
    """Yield each bin, and the same with the pixels that a rounded bin size may add.

    An edge that is a whole number may come out just beside it, unless the size is exact.
    """
    length = max(last - first + 1, 1)
    denominator = count // math.gcd(length, count)
    rounds = denominator.bit_count() > 1
    for index in range(count):
        start, start_rest = divmod(index * length, count)
        stop, stop_rest = divmod((index + 1) * length, count)
        own = start, stop + bool(stop_rest)
        wide = start - (rounds and index > 0 and not start_rest), stop + bool(stop_rest or rounds)
        narrow, wider = (slice(max(first + a, 0), max(first + b, 0)) for a, b in (own, wide))
        yield narrow, wider


@outside_graphs(
    "onnx.MaxRoiPool",
    _calls,
    FLOAT,
    bound="exact; where a bin's edge is a whole number, with the pixels beyond it or without",
)
def max_roi_pool(
    fp: Arithmetic, X: Array, rois: Indices, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Bounded:
    require_like(X, rois=rois)
    require(X.ndim == 4 and X.size and rois.shape[1:] == (5,), "inputs: need images and regions")
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "attrs.pooled_shape: needs two sizes")
    require(np.isin(rois[:, 0], range(len(X))).all(), "inputs.rois: must each name an image")
    scaled = (rois[:, 1:] * np.float32(spatial_scale)).astype(np.float64)
    fits = spatial_scale > 0 and (np.abs(scaled) < 2**16).all()
    require(fits, "inputs.rois: must lie within 65,536 pixels, at a positive scale")
    require_shape(shape := (len(rois), X.shape[1], *pooled_shape))
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int).tolist()  # as C's round
    choices, has_nan = np.zeros((4, *shape)), np.zeros(shape, bool)
    for index, (left, top, right, bottom) in enumerate(corners):
        rows, columns = _bins(top, bottom, shape[2]), _bins(left, right, shape[3])
        for (row, down), (column, across) in itertools.product(*map(enumerate, (rows, columns))):
            for choice, (ys, xs) in zip(choices, itertools.product(down, across), strict=True):
                pixels = X[int(rois[index, 0]), :, ys, xs]
                choice[index, :, row, column] = pixels.max((1, 2)) if pixels.size else 0
            has_nan[index, :, row, column] = np.isnan(choices[-1, index, :, row, column])
    least, most = choices.min(0), choices.max(0)
    result = Bounded(choices[0], fp.dtype)
    result = result.accepting(lambda got: (least <= got[0]) & (got[0] <= most))
    return result.leave_open("a bin with NaN", has_nan)
