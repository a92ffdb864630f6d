"""GridSample: reading a tensor of any rank at a point of its own for each output."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core import Array, Shape
from ..bounds import ULP, Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Palette, Tensor, Theme
from ..op import op, require, require_shape
from ..shared.resampling import Coordinates, among, coordinate_error
from .common import Flag, draw_flag, require_dtype
from .dtypes import FLOATS
from .filtering import Kernel, cubic_kernel, triangle

_KERNELS = {"linear": triangle, "cubic": cubic_kernel(-0.75)}
_MARGIN = 3  # this far outside, no filter reaches the tensor
_VAGUE = 0.25  # with more slack, a coordinate has more than two neighbours


@dataclass(frozen=True)
class _Axis:
    size: int
    padding: str
    aligned: bool

    @property
    def overhang(self) -> float:
        """The distance from the centres of the end elements to the border."""
        return 0.0 if self.aligned else 0.5

    def coordinates(self, fp: Arithmetic, grid: Array) -> Coordinates:
        """Return where normalised positions lie. Reflecting one rounds as often again."""
        at = (grid + 1) / 2 * (self.size - self.aligned) - self.overhang
        extent = (np.abs(grid) + 1) * self.size
        exact = (grid * 256 % 1 == 0) & (extent < 2**14)  # in float32, by any formula
        rounds = 2 if self.padding == "reflection" else 1
        slack = np.where(exact, 0.0, rounds * coordinate_error(fp) * (extent + 1) / 2)
        if self.padding != "reflection":
            near = np.clip(at, -_MARGIN, self.size + _MARGIN)
            at, slack = near, np.where(np.abs(at - near) > slack, 0.0, slack)
        return Coordinates(at, np.where(extent < 2.0**127, slack, np.inf))

    def beyond(self, at: Array) -> Array:
        """Return how far outside the border each coordinate lies."""
        return np.asarray(np.maximum(-at, at - (self.size - 1)) - self.overhang)

    def index(self, places: Array) -> Array:
        """Return the element that stands at each whole place; `size` for a zero."""
        if self.padding == "reflection":
            period = max(2 * (self.size - self.aligned), 1)
            places = places % period
            places = np.minimum(places, period - places - (not self.aligned))
        inside = np.clip(places, 0, self.size - 1)
        if self.padding == "zeros":
            inside = np.where(inside == places, inside, self.size)
        return inside.astype(np.intp)


def _read(padded: Array, indices: Sequence[Array]) -> Array:
    """Return [batch, points, channels] from a tensor with its channels last."""
    return np.asarray(padded[np.arange(len(padded))[:, None], *indices])


def _nearest(padded: Array, axes: Sequence[_Axis], points: Sequence[Coordinates]) -> list[Array]:
    """Return the elements at the rounded points, then the others that a knife edge allows."""
    options = []
    for axis, point in zip(axes, points, strict=True):
        # A half goes to the even place, which may be taken before reflection or after it.
        mirrored = (axis.beyond(point.at) > 0) & (axis.padding == "reflection")
        slack = point.slack + np.where(mirrored, ULP, 0)
        first, *others = (axis.index(np.rint(point.at + side * slack)) for side in (0, -1, 1))
        options.append([first, *(other for other in others if (other != first).any())])
    return [_read(padded, indices) for indices in itertools.product(*options)]


def _filtered(
    fp: Arithmetic,
    padded: Array,
    axes: Sequence[_Axis],
    points: Sequence[Coordinates],
    kernel: Kernel,
) -> Bounded:
    """Return sums of elements times a weight for each axis.

    Weights that are each off by d cost an element x the error |x|·(Π(|w| + d) − Π|w|). The sum
    rounds once for each term, and each axis 7 times more, as in `between_corners`. That is a share
    of M·ΠΣ|w|, where M is the largest element in reach.
    """
    taps = []
    for axis, point in zip(axes, points, strict=True):
        places = np.rint(point.at) + np.arange(-kernel.radius, kernel.radius + 1)[:, None, None]
        distances = np.abs(places - point.at)
        weights = kernel.weight(distances)
        doubt = kernel.slope * (point.slack + ULP) + kernel.roundoff * ULP / 2
        most = np.where(distances <= kernel.radius + point.slack, np.abs(weights) + doubt, 0)
        taps.append(list(zip(axis.index(places), weights, most, strict=True)))
    value, size, error, gain = np.zeros((4, *points[0].at.shape, padded.shape[-1]))
    weighs_nan = np.zeros(value.shape, bool)
    for corner in itertools.product(*taps):
        indices, *factors = zip(*corner, strict=True)
        weight, most = (np.prod(each, 0)[..., None] for each in factors)
        elements, doubt = np.where(most > 0, _read(padded, indices), 0), most - np.abs(weight)
        value += np.where(weight == 0, 0, weight * elements)
        error += np.abs(elements) * doubt
        size, gain = np.maximum(size, np.abs(elements)), gain + most
        weighs_nan |= np.isnan(elements) & (np.abs(weight) > doubt)
    count, special = (2 * kernel.radius) ** len(axes), ~np.isfinite(size)
    error += size * gain * (fp.gamma(count) + (7 * len(axes) + 1) * fp.u) + count * fp.underflow
    result = Bounded(value, fp.dtype, np.where(special | (size == 0), 0.0, error))
    result = result.unjudged(~special & (2 * size * gain > fp.largest))
    return result.leave_open("interpolation beside an infinity or NaN", special & ~weighs_nan)


def _grid(filler: Filler, dtype: str, shape: Shape) -> Array:
    if filler.palette in (Palette.INTEGERS, Palette.TIES):  # centres, borders and exact halves
        return filler.fill(dtype, shape) / 4
    if filler.palette in (Palette.SPECIAL, Palette.WIDE) and filler.rng.random() < 0.5:
        return filler.fill(dtype, shape)
    return np.asarray(filler.rng.uniform(-1, 1, shape) * filler.rng.choice([1, 1.2, 1.2, 4]))


def _calls(draw: Draw) -> Call:
    rank = draw.pick(3, 3, 4) if draw.theme is Theme.HIGH_RANK else draw.pick(2, 2, 2, 2, 2, 3, 1)
    batch, *points = draw.sizes(1 + rank, limit=260)
    channels, *sizes = draw.sizes(1 + rank, limit=1100, empty=False)
    if draw.theme is Theme.MODEL:
        batch, channels, *sizes = draw.pick((2, 32, 28, 28), (1, 3, 96, 129))
        points = list(draw.pick(sizes, [100, 4]))
    grid_dtype = draw.pick(*[draw.dtype] * 5, "float32")
    inputs = {
        "X": draw.tensor((batch, channels, *sizes)),
        "grid": Tensor(grid_dtype, (batch, *points, len(sizes)), _grid),
    }
    attrs = {
        "mode": draw.pick("linear", "nearest", "cubic"),
        "padding_mode": draw.pick("zeros", "border", "reflection"),
        "align_corners": draw_flag(draw),
    }
    return Call(inputs, attrs)


@op(
    "onnx.GridSample",
    _calls,
    FLOATS,
    bound="from the rounding of coordinates and weights; on a knife edge, either element",
    differs="Floats only: the specification doesn't say how a result is rounded to an integer.",
    model_sized=4,
)
def grid_sample(
    fp: Arithmetic,
    X: Array,
    grid: Array,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Bounded:
    require(X.ndim > 2 and all(X.shape[1:]), "inputs.X: must have channels and a spatial axis")
    require_dtype("grid", grid, *FLOATS)
    batch, channels, *sizes = X.shape
    fits = grid.ndim == X.ndim and (len(grid), grid.shape[-1]) == (batch, len(sizes))
    require(fits, f"inputs.grid: must have X's rank and batch, and end in {len(sizes)}")
    require_shape(shape := (batch, channels, *grid.shape[1:-1]))
    flat = grid.astype(np.float64).reshape(batch, math.prod(shape[2:]), len(sizes))
    special = ~np.isfinite(flat).all(-1, keepdims=True)
    flat = np.where(special, 0, flat)
    axes = [_Axis(size, padding_mode, bool(align_corners)) for size in sizes]
    points = [axis.coordinates(fp, flat[..., -1 - i]) for i, axis in enumerate(axes)]
    vague = np.any([point.slack >= _VAGUE for point in points], 0)
    points = [Coordinates(*np.where(vague, 0, [point.at, point.slack])) for point in points]
    padded = np.pad(
        np.moveaxis(X, 1, -1).astype(np.float64), [(0, 0), *[(0, 1)] * len(sizes), (0, 0)]
    )

    def laid_out(y: Array) -> Array:
        return y.swapaxes(1, 2).reshape(shape)

    if mode == "nearest":
        answers = _nearest(padded, axes, points)
        result = Bounded(answers[0], fp.dtype)
        result = result.accepting(lambda got: among(got[0], list(map(laid_out, answers))))
    else:
        result = _filtered(fp, padded, axes, points, _KERNELS[mode])
    if mode == "cubic" and padding_mode == "border":
        # ONNX's reference moves the point to the border. PyTorch, which the text cites, each tap.
        for axis, point in zip(axes, points, strict=True):
            beyond = axis.beyond(point.at)
            skirting = (beyond > -point.slack) & (beyond + axis.overhang < 1)
            result = result.leave_open("a cubic just outside the border", skirting[..., None])
    result = result.unjudged(vague[..., None])
    return result.leave_open("a position that isn't finite", special).moved(laid_out)
