"""Average pooling of quantised images, with their channels first or last."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ....core import Array, Case
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw
from ...op import Kind, op, require
from ...signature import Indices
from ..common import Flag, draw_flag
from ..dtypes import BYTES
from ..pooling import global_average_pool, global_calls, mean_pool, pool_calls, pool_traits
from ..window_calls import AutoPad, Sizes, window_shrinks
from .levels import BOUND, NEEDS_ZERO_POINTS, STEP, dequantised, draw_range, requantised


def _calls(plain: Callable[[Draw], Call], *, optional: bool) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        call, last = plain(draw), draw_flag(draw)
        batch, channels, *sizes = shape = call.inputs["X"].shape
        inputs = {"X": draw.tensor((batch, *sizes, channels) if last else shape)}
        inputs |= draw_range(draw, "x") | draw_range(draw, "y", STEP / 2, optional=optional)
        return Call(inputs, {**call.attrs, "channels_last": last})

    return strategy


def _averaged(pool: Callable[[Array], Bounded], x: Bounded, channels_last: int) -> Bounded:
    """Return what `pool` makes of `x`. A mean carries the mean of its terms' errors."""
    require(x.value.ndim >= 3, "inputs.X: must have channels and a spatial axis")
    place = -1 if channels_last else 1
    x = x.moved(lambda image: np.moveaxis(image, place, 1))
    means = pool(x.value).widened(pool(x.errors).value)
    return means.moved(lambda image: np.moveaxis(image, 1, place))


def _with_channels_first(case: Case) -> Case:
    x = np.moveaxis(case.inputs["X"], -1 if case.attrs["channels_last"] else 1, 1)
    return case.with_inputs({"X": np.ascontiguousarray(x)}).with_attrs({"channels_last": 0})


def _shrinks(case: Case) -> Iterator[Case]:
    return (
        iter([_with_channels_first(case)]) if case.attrs["channels_last"] else window_shrinks(case)
    )


_pool = partial(
    op,
    dtypes=BYTES,
    bound=BOUND.format("a sum of n quotients"),
    model_sized=6,
    kind=Kind.REQUANTIZES,
)


@_pool(
    "com.microsoft.QLinearAveragePool",
    _calls(pool_calls(dilated=False, count_include_pad=(0, 1)), optional=True),
    differs=NEEDS_ZERO_POINTS,
    traits=lambda case: pool_traits(_with_channels_first(case)),
    shrinks=_shrinks,
)
def average(
    fp: Arithmetic,
    X: Array,
    x_scale: Indices,
    x_zero_point: Array,
    y_scale: Indices,
    y_zero_point: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    kernel_shape: list[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    pool = partial(
        mean_pool,
        fp,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    real = _averaged(pool, dequantised(fp, "x", X, x_scale, x_zero_point), channels_last)
    return requantised(fp, real, "y", X, y_scale, y_zero_point)


@_pool("com.microsoft.QLinearGlobalAveragePool", _calls(global_calls, optional=False))
def global_average(
    fp: Arithmetic,
    X: Array,
    x_scale: Indices,
    x_zero_point: Array,
    y_scale: Indices,
    y_zero_point: Array,
    *,
    channels_last: Flag = 0,
) -> Bounded:
    x = dequantised(fp, "x", X, x_scale, x_zero_point)
    real = _averaged(partial(global_average_pool, fp), x, channels_last)
    return requantised(fp, real, "y", X, y_scale, y_zero_point)
