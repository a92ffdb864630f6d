"""Drawing and shrinking calls of Resize."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ...core import Case
from ..drawing import Call, Draw, Theme
from .common import either_end, fixed
from .dtypes import FLOATS

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

CROP = "tf_crop_and_resize"


def _draw_attrs(draw: Draw) -> dict[str, Any]:
    mode = draw.pick("nearest", "linear", *(("linear", "cubic") if draw.dtype in FLOATS else ()))
    transformation = draw.pick("half_pixel", "asymmetric", *get_args(Transformation))
    attrs: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transformation}
    if mode == "nearest":
        attrs["nearest_mode"] = draw.pick("floor", *get_args(Rounding))
    elif draw.dtype in FLOATS:
        attrs |= {"antialias": int(draw.one_in(3)), "exclude_outside": int(draw.one_in(3))}
        attrs["exclude_outside"] &= mode == "cubic" or attrs["antialias"]
        attrs["cubic_coeff_a"] = draw.pick(-0.75, -0.5) if mode == "cubic" else -0.75
    if transformation == CROP:
        attrs["extrapolation_value"] = draw.pick(0, 10)
    return attrs


def resize_calls(draw: Draw) -> Call:
    rank = {Theme.LOW_RANK: draw.pick(1, 2, 3), Theme.HIGH_RANK: 5}.get(draw.theme, 4)
    shape, attrs = draw.sizes(rank, limit=1100, empty=False), _draw_attrs(draw)
    if draw.theme is Theme.MODEL:
        shape = (1, draw.pick(3, 16, 32, 33), *[draw.pick(14, 15, 20, 28)] * 2)
    spatial = list(range(2 if rank > 2 else 0, rank))
    resized = [1, 2] if rank == 4 and draw.one_in(6) else spatial  # channels last, at times
    axes = list(range(rank))
    if draw.one_in(4):
        attrs["axes"] = either_end(draw, axes := draw.permutation(resized), rank)
    same = draw.pick(2, 2, 3, 0.5, 1.5) if draw.flag() else None
    factors = {a: same or draw.pick(1, 2, 4, 0.5, 0.25, 0.6, 0.75, 1.25, 1.7) for a in resized}
    scales = [factors[a] if a in factors and factors[a] * shape[a] >= 1.01 else 1 for a in axes]
    inputs = {"X": draw.tensor(shape)}
    if crops := attrs["coordinate_transformation_mode"] == CROP:
        starts = [draw.pick(0, 0.25, 0.4, -0.25) if axis in resized else 0 for axis in axes]
        ends = [draw.pick(1, 0.75, 0.6, 1.2) if axis in resized else 1 for axis in axes]
        inputs["roi"] = fixed(starts + ends, "float32")
    if not crops and draw.flag():
        return Call(inputs | {"scales": fixed(scales, "float32")}, attrs)
    sizes = [
        round(s * shape[a]) + (a in resized and draw.one_in(3))
        for a, s in zip(axes, scales, strict=True)
    ]
    if (
        "axes" in attrs
        and not crops
        and max(shape[a] for a in axes) <= 2 * min(shape[a] for a in axes)
    ):
        attrs["keep_aspect_ratio_policy"] = draw.pick(
            "not_larger", "not_smaller", *get_args(Policy)
        )
    return Call(inputs | {"sizes": fixed(sizes)}, attrs)


def resize_traits(case: Case) -> Iterator[str]:
    if "scales" in case.inputs and (case.inputs["scales"] % 1).any():
        yield "fractional-scale"
    if case.attrs["axes"] is not None:
        yield "with-axes"


def resize_shrinks(case: Case) -> Iterator[Case]:
    """Cut an axis of X together with its entry in `sizes`, or stop resizing it."""
    x, axes = case.inputs["X"], case.attrs["axes"]
    name = "sizes" if "sizes" in case.inputs else "scales"
    for index, axis in enumerate(range(x.ndim) if axes is None else axes):
        for kept in (1, 2, x.shape[axis] // 2):
            if 0 < kept <= x.shape[axis]:
                entries = case.inputs[name].copy()
                entries[index] = kept if name == "sizes" else 1
                yield case.with_inputs({"X": x.take(np.arange(kept), axis), name: entries})
