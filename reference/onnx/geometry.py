"""Ops on the geometry of images: grids, folding, deformed windows, and the determinant."""

import itertools
import math
from typing import Any

import numpy as np

from ...core import Array, Shape
from ..bounds import Arithmetic, Bounded
from ..bounds.arithmetic import finite_magnitude
from ..drawing import Call, Draw, between
from ..op import require, require_covered, require_shape
from ..shared.windows import Patches, Windows, output_sizes, overlap_add
from ..signature import Indices
from .common import Flag, draw_flag, fixed, listed, outside_graphs, require_like, stepwise
from .dtypes import FLOATS
from .window_calls import Sizes, channels_first, window_attrs, windows_of

_LARGEST_MATRIX = 8  # past it the bound of an elimination says nothing


def _grid_calls(draw: Draw) -> Call:
    batch, *sizes = draw.sizes(draw.pick(3, 3, 4), limit=1100, empty=False)
    # A lone pixel has no corners, and its coordinate is zero, so it says little.
    sizes = sizes if max(batch, *sizes) < 8 and draw.flag() else [max(size, 2) for size in sizes]
    theta = draw.tensor((batch, len(sizes), len(sizes) + 1))
    inputs = {"theta": theta, "size": fixed([batch, 3, *sizes])}
    return Call(inputs, {"align_corners": draw_flag(draw)})


@outside_graphs(
    "onnx.AffineGrid",
    _grid_calls,
    FLOATS,
    bound="a sum of products with coordinates, each of which may come from adding up n steps",
)
def affine_grid(fp: Arithmetic, theta: Array, size: Indices, *, align_corners: Flag = 0) -> Bounded:
    batch, channels, *sizes = listed("size", size)
    rank = len(sizes)
    require(
        rank in (2, 3) and min(batch, channels, *sizes) > 0, "inputs.size: must be that of an image"
    )
    require(theta.shape == (batch, rank, rank + 1), "inputs.theta: doesn't fit the size")
    require_shape((batch, *sizes, rank), "inputs.size")
    lines = [
        np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in sizes
    ]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    # A step of 2/n is off by a division's 5 roundings, and each of n additions by one.
    errors = np.broadcast_to(fp.u * np.array([*(n + 12 for n in sizes[::-1]), 0]), points.shape)
    grid = stepwise(fp).sums(
        lambda x, matrix: np.einsum("...j,nij->n...i", x, matrix),
        *(Bounded(points, fp.dtype, errors), theta),
        terms=rank + 1,
    )
    grid = grid.leave_open("the corners of one pixel", align_corners and 1 in sizes)
    return grid.leave_open("an infinite matrix", np.isinf(theta).any())


def _draw_windows(draw: Draw, rank: int) -> tuple[Shape, list[int], dict[str, Any]]:
    """Draw the sizes of an image, the taps of a window on it, and the attributes."""
    taps, strides = ([draw.pick(1, 2, 2, 3) for _ in range(rank)] for _ in "ts")
    dilations = [draw.pick(1, 1, 2) for _ in taps]
    extra = draw.sizes(rank, limit=40, empty=False)
    sizes = tuple((n - 1) * d + more for n, d, more in zip(taps, dilations, extra, strict=True))
    pads = [draw.pick(0, 0, 1) for _ in taps * 2]
    return sizes, taps, {"strides": strides, "dilations": dilations, "pads": pads}


def _windows(
    sizes: Shape, taps: list[int], dilations: Sizes, pads: Sizes, strides: Sizes
) -> Windows:
    return windows_of((1, 1, *sizes), taps, window_attrs("NOTSET", dilations, taps, pads, strides))


def _fold_calls(draw: Draw) -> Call:
    sizes, taps, attrs = _draw_windows(draw, draw.pick(2, 2, 3))
    columns = math.prod(output_sizes(_windows(sizes, taps, **attrs)))
    x = draw.tensor((draw.pick(1, 2), draw.pick(1, 2, 3) * math.prod(taps), columns))
    return Call({"input": x, "image_shape": fixed(sizes), "block_shape": fixed(taps)}, attrs)


@outside_graphs(
    "onnx.Col2Im",
    _fold_calls,
    FLOATS,
    bound="a sum of a term for each tap",
    differs="Floats only.",
    summed=True,
)
def fold(
    fp: Arithmetic,
    input: Array,
    image_shape: Indices,
    block_shape: Indices,
    *,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    sizes, taps = tuple(listed("image_shape", image_shape)), listed("block_shape", block_shape)
    require(len(sizes) >= 2 and min(sizes) > 0, "inputs.image_shape: needs two axes or more")
    outputs = output_sizes(windows := _windows(sizes, taps, dilations, pads, strides))
    count = math.prod(taps)
    fits = input.size and input.shape[2:] == (math.prod(outputs),) and not input.shape[1] % count
    require(fits, "inputs.input: needs a column for each window, and a row for each tap")
    require_shape((len(input), input.shape[1] // count, *sizes), "inputs.image_shape")
    patches = Patches(np.zeros((1, *sizes, 1), bool), windows)

    def folded(x: Array) -> Any:
        parts = np.moveaxis(x.reshape(len(x), -1, count, *outputs), (1, 2), (-1, -2))
        return sum(overlap_add(parts[..., p.taps, :], p.cells, windows) for p in patches)

    return channels_first(stepwise(fp).sums(folded, input, terms=count))


def _deformed_calls(draw: Draw) -> Call:
    sizes, taps, attrs = _draw_windows(draw, 2)
    batch, groups, offset_groups = draw.pick(1, 2), draw.pick(1, 1, 2), draw.pick(1, 1, 2)
    channels, filters = 2 * draw.pick(1, 2, 3), groups * draw.pick(1, 2, 3)
    outputs, count = output_sizes(_windows(sizes, taps, **attrs)), offset_groups * math.prod(taps)
    inputs = {
        "X": draw.tensor((batch, channels, *sizes)),
        "W": draw.tensor((filters, channels // groups, *taps)),
        "offset": draw.tensor((batch, 2 * count, *outputs), between(-2, 2)),
    }
    inputs |= {"B": draw.tensor((filters,))} if draw.flag() else {}
    inputs |= {"mask": draw.tensor((batch, count, *outputs), between(0, 1))} if draw.flag() else {}
    return Call(inputs, attrs | {"group": groups, "offset_group": offset_groups})


def _interpolated(fp: Arithmetic, x: Array, places: Array) -> Bounded:
    """Return [batch, group, channel, point] of an image that is zero all around.

    `x` is [batch, group, channel, *sizes], and `places` [batch, group, axis, point]. A place is
    rounded twice, and along each axis the slope is at most twice the channel's largest element.
    """
    sizes, flat = np.array(x.shape[3:])[:, None], x.reshape(*x.shape[:3], -1).astype(np.float64)
    places = places.clip(-2, sizes + 1)
    value = np.zeros((*x.shape[:3], places.shape[-1]))
    for corner in itertools.product((0, 1), repeat=len(sizes)):
        cells = np.floor(places).astype(np.intp) + np.array(corner)[:, None]
        shares = ((1 - np.abs(places - cells)) * ((cells >= 0) & (cells < sizes))).prod(2)
        index = np.ravel_multi_index(tuple(np.moveaxis(cells, 2, 0)), x.shape[3:], mode="clip")
        value += shares[:, :, None] * np.take_along_axis(flat, index[:, :, None], 3)
    moved, roundings = 2 * fp.u * (np.abs(places) + 1).sum(2)[:, :, None], 2 ** len(sizes) + 6
    largest = finite_magnitude(flat).max(3, keepdims=True)
    error = largest * (2 * moved + roundings * fp.u) + roundings * fp.underflow
    return fp.of(Bounded(value, fp.dtype, error))


@outside_graphs(
    "onnx.DeformConv",
    _deformed_calls,
    FLOATS,
    bound="a sum of products with interpolated values, each at a rounded place",
    summed=True,
)
def deformed_convolution(
    fp: Arithmetic,
    X: Array,
    W: Array,
    offset: Array,
    B: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    offset_group: int = 1,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    require_like(X, W=W, offset=offset, B=B, mask=mask)
    require_covered(
        X.ndim == W.ndim >= 3 and X.size and W.size, "inputs: need one rank, and elements"
    )
    (batch, channels, *sizes), (filters, depth, *taps) = X.shape, W.shape
    fits = min(group, offset_group) > 0 and channels == group * depth
    require(fits and not filters % group + channels % offset_group, "attrs: the groups don't fit")
    require(kernel_shape in (None, taps), "attrs.kernel_shape: must be that of W")
    windows = _windows(tuple(sizes), taps, dilations, pads, strides)
    outputs, count = output_sizes(windows), math.prod(taps)
    each = (batch, offset_group * count, *outputs)
    require(offset.shape == (batch, each[1] * len(taps), *outputs), "inputs.offset: doesn't fit")
    require(mask is None or mask.shape == each, f"inputs.mask: must have shape {list(each)}")
    require(B is None or B.shape == (filters,), "inputs.B: needs one for each filter")
    require_shape((batch, max(filters, channels * count), *outputs))
    tap, output = (
        np.indices(taps).reshape(-1, count, 1),
        np.indices(outputs).reshape(len(taps), 1, -1),
    )
    usual = [
        o * w.stride + t * w.dilation - w.before
        for w, t, o in zip(windows, tap, output, strict=True)
    ]
    shifts = np.nan_to_num(offset.astype(np.float64)).reshape(
        batch, offset_group, count, len(taps), -1
    )
    places = (shifts.swapaxes(2, 3) + np.stack(usual)).reshape(batch, offset_group, len(taps), -1)
    seen = _interpolated(fp, X.reshape(batch, offset_group, -1, *sizes), places)
    seen = seen if mask is None else fp.mul(seen, mask.reshape(batch, offset_group, 1, -1))
    y = fp.sums(
        np.matmul,
        W.reshape(group, -1, depth * count),
        seen.moved(lambda x: x.reshape(batch, group, depth * count, -1)),
        terms=depth * count,
        bias=None if B is None else B.reshape(group, -1, 1),
    ).moved(lambda x: x.reshape(batch, filters, *outputs))
    is_special = not all(np.isfinite(x).all() for x in (X, W, offset))
    return y.leave_open("interpolation beside an infinity or NaN", is_special)


def _determinant_calls(draw: Draw) -> Call:
    side = draw.pick(1, 2, 2, 3, 3, 4, 5)
    return Call({"X": draw.tensor((*draw.shape(0, 3, limit=130, empty=False), side, side))})


@outside_graphs(
    "onnx.Det",
    _determinant_calls,
    FLOATS,
    bound="that of Gaussian elimination with partial pivoting, by rows or by columns",
    differs=f"Matrices of up to {_LARGEST_MATRIX} rows.",
)
def determinant(fp: Arithmetic, X: Array) -> Bounded:
    """Return the determinant of each matrix.

    Elimination factors A + E, with |E| ≤ gamma(n)·|L||U| (Higham, theorem 9.3). With pivoting, an
    element of |L||U| is below 2^n times its column's largest. So each column is off by a share
    s = gamma(n)·2^n·√n of its norm, and by Hadamard's inequality the determinant by (1 + s)^n − 1
    of the product of those norms.
    """
    require(X.ndim >= 2 and X.shape[-1] == X.shape[-2], "inputs.X: must be square matrices")
    require_covered(0 < (n := X.shape[-1]) <= _LARGEST_MATRIX, "inputs.X: has too many rows")
    is_finite = np.isfinite(X).all((-2, -1))
    x = np.where(np.isfinite(X), X, 0).astype(np.float64)
    share = (1 + stepwise(fp).gamma(n + 5) * 2**n * math.sqrt(n)) ** n - 1  # 5 for a division
    norms = np.stack([np.linalg.norm(x, axis=axis) for axis in (-2, -1)])
    result = fp.result(np.linalg.det(x), share * norms.prod(-1).max(0) + n * fp.underflow)
    # A product of some pivots may leave the range, though that of all doesn't.
    sizes = np.where(norms > 0, norms, 1)
    is_large = np.maximum(sizes, 1).prod(-1).max(0) * 2**n > fp.largest
    is_small = np.minimum(sizes, 1).prod(-1).min(0) * fp.eps < fp.tiny
    return result.unjudged(is_large | is_small).leave_open("an infinity or NaN", ~is_finite)
