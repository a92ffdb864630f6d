"""Resize: nearest, linear and cubic, under every coordinate transformation."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from ...core import Array, dtype_name, dtype_of
from ..bounds import Arithmetic, Bounded, choose
from ..op import Kind, op, require, require_shape
from ..shared.resampling import (
    Coordinates,
    along,
    coordinate_error,
    linear,
    nearest,
    round_half_up,
    scaled,
)
from ..signature import Indices
from .common import Flag, counted, listed, require_dtype
from .dtypes import BYTES, FLOATS
from .filtering import Kernel, cubic_kernel, filtered, triangle
from .resize_calls import (
    CROP,
    Policy,
    Rounding,
    Transformation,
    resize_calls,
    resize_shrinks,
    resize_traits,
)

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": round_half_up,
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    """One axis. `scale`·`size` is the length before it is made whole."""

    size: int
    scale: Fraction
    length: int
    in_doubt: bool = False  # float32 arithmetic may give another length


def _stretches(
    sizes: list[int], scales: Array | None, asked: Array | None, policy: str
) -> list[_Stretch]:
    require((scales is None) != (asked is None), "inputs: give one of scales and sizes")
    if scales is not None:
        require_dtype("scales", scales, "float32")
        valid = scales.shape == (len(sizes),) and (np.isfinite(scales) & (scales > 0)).all()
        require(valid, "inputs.scales: needs a positive number for each axis")
        require(policy == "stretch", "attrs.keep_aspect_ratio_policy: goes with sizes")
        return [
            _Stretch(
                n,
                Fraction(float(s)),
                int(s * np.float32(n)),
                int(s * np.float32(n)) != int(float(s) * n),
            )
            for n, s in zip(sizes, scales, strict=True)
        ]
    assert asked is not None
    lengths = listed("sizes", asked)
    fits = len(lengths) == len(sizes) and min(lengths) > 0
    require(fits, "inputs.sizes: needs a positive size for each axis")
    ratios = [Fraction(length, size) for length, size in zip(lengths, sizes, strict=True)]
    if policy == "stretch":
        return list(map(_Stretch, sizes, ratios, lengths))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    inexact = Fraction(float(np.float32(scale))) != scale
    return [
        _Stretch(
            n,
            scale,
            math.floor(scale * n + Fraction(1, 2)),
            inexact and (scale * n).denominator == 2,
        )
        for n in sizes
    ]


def _coordinates(
    fp: Arithmetic, axis: _Stretch, how: str, crop: tuple[float, float]
) -> Coordinates:
    places, step, last = (
        np.arange(axis.length, dtype=np.float64),
        float(1 / axis.scale),
        axis.size - 1,
    )
    gaps = axis.length - 1
    if how == CROP:
        start, end = crop
        share = places / gaps if gaps else places + 0.5
        at = (start + share * (end - start)) * last
        size = (abs(start) + share * (abs(start) + abs(end))) * last
        return Coordinates(at, 2 * coordinate_error(fp) * size)
    if how == "align_corners":
        return scaled(fp, places, last / gaps if gaps else 0.0)
    if how == "asymmetric":
        return scaled(fp, places, step)
    if how == "pytorch_half_pixel" and not gaps:
        return scaled(fp, places, 0.0)
    centred, width = scaled(fp, places + 0.5, step, -0.5), float(axis.scale * axis.size)
    if how != "half_pixel_symmetric" or (width == axis.length and not centred.slack.any()):
        return centred
    offset = axis.size / 2 * (1 - axis.length / width)
    return Coordinates(centred.at + offset, centred.slack + 2 * coordinate_error(fp) * axis.size)


@op(
    "onnx.Resize",
    resize_calls,
    (*FLOATS, *BYTES, "int32"),
    bound="from the rounding of coordinates and weights; on a knife edge, either element",
    differs="Integers are resized by 'nearest' or plain 'linear', and may round either way.",
    fills=2,
    traits=resize_traits,
    shrinks=resize_shrinks,
    model_sized=12,
    kind=Kind.STEERED,
)
def resize(
    fp: Arithmetic,
    X: Array,
    roi: Indices | None = None,
    scales: Indices | None = None,
    sizes: Indices | None = None,
    *,
    antialias: Flag = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Bounded:
    how, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    require(X.ndim and X.size, "inputs.X: must not be a scalar or empty")
    named = counted("attrs.axes", range(X.ndim) if axes is None else axes, X.ndim)
    # Opset 11 has no way to leave an input out but to make it empty.
    scales, sizes = (x if x is not None and x.size else None for x in (scales, sizes))
    stretches = _stretches([X.shape[axis] for axis in named], scales, sizes, policy)
    lengths = dict(enumerate(X.shape)) | {
        a: s.length for a, s in zip(named, stretches, strict=True)
    }
    require(min(lengths.values()) > 0, "inputs: the result must not be empty")
    require_shape(list(lengths.values()), most=2**24)
    crops = _crops(roi, len(named)) if how == CROP else [(0.0, 1.0)] * len(named)
    moving = {
        axis: (stretch, _coordinates(fp, stretch, how, crop))
        for axis, stretch, crop in zip(named, stretches, crops, strict=True)
        if stretch.scale != 1 or crop != (0, 1)
    }
    coordinates = {axis: at for axis, (_, at) in moving.items()}
    if mode == "nearest":
        require(not (antialias or exclude_outside), "attrs: 'nearest' has no filter to set")
        result = nearest(X, coordinates, _ROUNDINGS[nearest_mode])
    elif mode == "linear" and not antialias:
        require(not exclude_outside, "attrs.exclude_outside: goes with 'cubic' or antialias")
        result = _in_dtype_of(X, linear(fp, X, coordinates))
    else:
        require(dtype_of(X).is_float, "inputs.X.dtype: must be a float for this filter")
        kernel: Kernel = cubic_kernel(cubic_coeff_a) if mode == "cubic" else triangle
        widths = {a: max(float(1 / s.scale), 1) if antialias else 1 for a, (s, _) in moving.items()}
        result = filtered(fp, X, coordinates, kernel, widths, bool(exclude_outside))
    if mode != "nearest" and dtype_of(X).is_float:
        still = [axis for axis in range(X.ndim) if axis not in moving]
        result = _open_across(result, still, 2 if mode == "cubic" else 1)
    if how == CROP:
        result = _extrapolated(result, X, coordinates, extrapolation_value)
    return _open_where_unsettled(result, stretches, how, policy, scales is not None)


def _crops(roi: Array | None, count: int) -> list[tuple[float, float]]:
    valid = roi is not None and roi.shape == (2 * count,) and dtype_of(roi).is_float
    require(valid, "inputs.roi: needs a start and an end for each axis, as floats")
    assert roi is not None
    require((np.abs(roi) < 2**10).all(), "inputs.roi: is far outside the image")
    return list(zip(roi[:count].tolist(), roi[count:].tolist(), strict=True))


def _in_dtype_of(x: Array, result: Bounded) -> Bounded:
    if dtype_of(x).is_float:
        return result
    # Either neighbour of a value that is within the error.
    whole = Bounded(np.rint(result.value).astype(x.dtype), dtype_name(x), result.error + 1)
    return whole.leave_open("integer overflow", np.abs(result.value) + result.error >= 2**31)


def _open_across(result: Bounded, axes: list[int], reach: int) -> Bounded:
    """Leave open what a kernel may also interpolate along unchanged axes, with zero weights."""
    own = ~np.isfinite(result.value + result.error)
    for part in result.open:
        own = own | part.where
    near = own
    for axis in axes if own.any() else ():
        places = np.arange(own.shape[axis])[:, None] + np.arange(-reach, reach + 1)
        near = np.asarray(near.take(places, axis, mode="clip").any(axis + 1))
    # Beside another special value, an infinity may turn into NaN; a NaN stays one.
    return result.leave_open(
        "interpolation beside an infinity or NaN", near & ~np.isnan(result.value)
    )


def _extrapolated(result: Bounded, x: Array, axes: dict[int, Coordinates], value: float) -> Bounded:
    outside, on_edge = np.zeros((), bool), np.zeros((), bool)
    for axis, coordinates in axes.items():
        beyond = np.maximum(-coordinates.at, coordinates.at - (x.shape[axis] - 1))
        outside = outside | along(beyond > 0, axis, x.ndim)
        on_edge = on_edge | along(np.abs(beyond) < coordinates.slack, axis, x.ndim)
    filled = choose(outside, Bounded.exact(np.array(value).astype(x.dtype)), result)
    if accepts := result.accepts:
        filled = filled.accepting(lambda got: accepts(got) & ~outside)
    return filled.unjudged(on_edge)


def _open_where_unsettled(
    result: Bounded, stretches: list[_Stretch], how: str, policy: str, by_scales: bool
) -> Bounded:
    """Leave open the scales on which ONNX's text and node tests differ, and no test decides.

    The text takes the ratio of the whole lengths as the scale, and the tests the given one.
    """
    unsettled = any(
        axis.scale * axis.size != axis.length and (axis.length == axis.size or policy != "stretch")
        for axis in stretches
    )
    result = result.leave_open("a scale that gives a fractional length", unsettled)
    in_doubt = any(axis.in_doubt for axis in stretches) or (how == CROP and by_scales)
    return replace(result, any_shape=in_doubt)
