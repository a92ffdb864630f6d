"""Normalising by given statistics, or by those of a layer, group, instance or neighbourhood."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np

from ...core import Array, Shape, peak
from ..bounds import Arithmetic, Bounded, choose, root
from ..bounds.arithmetic import finite_magnitude, merge_may_overflow
from ..bounds.reducing import of_rows
from ..drawing import Call, Draw, Tensor, Theme, mapped
from ..op import op, require, require_covered
from ..ops.normalization import batch_normalized, either, inverse_power, inverse_root
from ..ops.reduction import shape_and_axis
from ..shared.window_bounds import averaging_error
from ..shared.windows import reduce_windows, window
from ..signature import Axis, Later, Role
from .common import (
    OUTPUTS,
    Flag,
    axis_of,
    counted,
    draws_later_form,
    in_dtype,
    narrowed,
    outside_graphs,
    require_broadcasts,
    require_dtype,
    require_like,
    some_axes,
)
from .dtypes import FLOATS
from .reduction import l1_norm, l2_norm, outer_axis
from .window_calls import channels_first, channels_last

EPSILONS = (1e-5, 1e-5, 1e-12, 1e-3, 0.1)
STANDARDISED = "inherited from (x − mean)/√(variance + ε), the variance in two passes or in one"
BY_RMS = "inherited from x/√(mean x² + ε)"


def _per_channel(x: Array, **vectors: Array) -> list[Array]:
    """The vectors, shaped to broadcast along the channels."""
    channels = x.shape[1] if x.ndim > 1 else 1
    for name, vector in vectors.items():
        require_dtype(name, vector, *FLOATS)
        require(vector.shape == (channels,), f"inputs.{name}: must have shape [{channels}]")
    return [vector.reshape(channels, *[1] * (x.ndim - 2)) for vector in vectors.values()]


def _draw_image(draw: Draw, min_rank: int) -> Shape:
    batch, *rest = draw.shape(min_rank, 5, limit=4200, empty=False)
    return (0 if draw.theme is Theme.EMPTY and draw.flag() else batch, *rest)


def _batch_norm_calls(draw: Draw) -> Call:
    shape = _draw_image(draw, 2)
    vectors = dict.fromkeys(("scale", "B", "input_mean"), draw.tensor(shape[1:2]))
    vectors["input_var"] = draw.tensor(shape[1:2], mapped(np.abs))
    inputs, attrs = {"X": draw.tensor(shape), **vectors}, {"epsilon": draw.pick(*EPSILONS)}
    if all(shape) and draws_later_form(draw, 8):
        attrs |= {"training_mode": 1, "outputs": 3, "momentum": draw.pick(0.9, 0.5, 0.0)}
    return Call(inputs, attrs)


@op(
    "onnx.BatchNormalization",
    _batch_norm_calls,
    FLOATS,
    bound="inherited from (x − mean)·scale/√(variance + ε) + B, folded or not",
    differs=f"{OUTPUTS} Training is as from opset 14 on.",
    model_sized=6,
)
def batch_norm(
    fp: Arithmetic,
    X: Array,
    scale: Array,
    B: Array,
    input_mean: Array,
    input_var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    outputs: Later[Literal[1, 3]] = 1,
) -> list[Bounded]:
    require(X.ndim and epsilon >= 0, "inputs.X: must not be a scalar, nor epsilon negative")
    gain, shift, mean, variance = _per_channel(
        X, scale=scale, B=B, input_mean=input_mean, input_var=input_var
    )
    require((outputs == 3) == bool(training_mode), "attrs.training_mode: goes with three outputs")
    if not training_mode:
        result = batch_normalized(fp, X, mean, variance, shift, gain, epsilon)
        return [result.leave_open("a negative variance", variance < 0)]
    require(X.ndim > 1 and X.size and 0 <= momentum <= 1, "inputs.X: needs channels and elements")
    require_like(X, input_mean=input_mean, input_var=input_var)
    wide, by_channel = _stashing(fp), X.swapaxes(0, 1)
    rows = _stashed(wide, by_channel.reshape(X.shape[1], -1))
    normal, own_mean, _ = _standardised(wide, rows, epsilon)
    normal = normal.moved(lambda y: y.reshape(by_channel.shape).swapaxes(0, 1))
    own_variance, _ = _variance(wide, rows, own_mean, epsilon, wide.sub(rows, own_mean))

    def running(old: Array, own: Bounded) -> Bounded:
        kept = wide.mul(_stashed(wide, old), momentum)
        return narrowed(fp, wide.add(kept, wide.mul(own.moved(np.ravel), wide.sub(1.0, momentum))))

    statistics = running(input_mean, own_mean), running(input_var, own_variance)
    return [_affine(fp, normal, gain, shift), *statistics]


def _mean(fp: Arithmetic, terms: Bounded) -> Bounded:
    """Return the mean along the last axis, divided before the sum or after it."""
    count = terms.value.shape[-1]
    total = fp.sum(terms, -1, keepdims=True)
    size = finite_magnitude(terms.value) + terms.error
    rounding = averaging_error(fp, count, of_rows(np.add, size) / count)
    error = rounding + of_rows(np.add, terms.errors) / count
    return Bounded(total.value / count, fp.dtype, error).unjudged(np.isinf(total.error))


def _stashing(fp: Arithmetic) -> Arithmetic:
    """Return the arithmetic of the statistics. `stash_type` makes it float32, for float64 too."""
    return in_dtype(fp, "float32")


def _stashed(wide: Arithmetic, rows: Array | Bounded) -> Bounded:
    if isinstance(rows, Bounded):
        return replace(rows, dtype=wide.dtype)
    return wide.of(rows.astype(np.float64))


def _largest_to_square(fp: Arithmetic) -> float:
    return math.sqrt(fp.largest)


def _variance(
    fp: Arithmetic, x: Bounded, mean: Bounded, epsilon: float, centred: Bounded
) -> tuple[Bounded, Array]:
    """Return the variance of each row, and whether its squares are in range.

    The specification's text takes the variance of the differences. Its function bodies take
    E[x²] − E[x]², which cancels. That is right too, until it has lost half of the variance.
    """
    variance = _mean(fp, fp.mul(centred, centred))
    one_pass = fp.sub(_mean(fp, fp.mul(x, x)), fp.mul(mean, mean))
    in_range = np.isfinite(one_pass.error) & (
        of_rows(np.maximum, np.abs(x.value)) < _largest_to_square(fp)
    )
    count = x.shape[-1]
    in_range &= ~merge_may_overflow(fp, count * variance.value, count)
    lost = np.where(in_range, np.minimum(one_pass.error, (variance.value + epsilon) / 2), np.inf)
    return either(variance, replace(one_pass, error=lost)), in_range


def _standardised(
    fp: Arithmetic, rows: Array | Bounded, epsilon: float
) -> tuple[Bounded, Bounded, Bounded]:
    """Each row less its mean and over its deviation; the mean; and the inverse deviation."""
    x = _stashed(fp, rows)
    require(x.value.shape[-1], "inputs: there must be something to normalise over")
    require(epsilon >= 0, "attrs.epsilon: must not be negative")
    mean = _mean(fp, x)
    centred = fp.sub(x, mean)
    variance, in_range = _variance(fp, x, mean, epsilon, centred)
    total = fp.add(variance, epsilon)
    inverse = inverse_root(fp, total)
    # Folded into x·a + b, the two products are rounded before they cancel.
    folding = 2 * fp.u * (np.abs(x.value) + np.abs(mean.value)) / np.sqrt(variance.value + epsilon)
    result = fp.mul(centred, inverse).widened(
        folding if peak(folding) < np.inf else np.nan_to_num(folding)
    )
    if epsilon >= fp.underflow:
        # In two passes the variance is never negative, so the result is at least a number.
        most = (np.abs(centred.value) + centred.error + folding) * 2 / math.sqrt(epsilon)
        result = replace(result, error=np.where(in_range, np.fmin(result.error, most), np.inf))
    else:  # the epsilon is lost, so a row with no variance may be divided by zero
        result = result.unjudged(x.value.var(-1, keepdims=True) < fp.underflow)
    infinite = of_rows(np.logical_or, np.isinf(x.value))
    first, second, third = (
        part.leave_open("the statistics of an infinity", infinite)
        for part in (result, mean, inverse)
    )
    return first, second, third


def _affine(fp: Arithmetic, normal: Bounded, scale: Array, bias: Array | None) -> Bounded:
    scaled = fp.mul(narrowed(fp, normal), scale)
    result = scaled if bias is None else fp.add(scaled, bias)
    # Folded, the scale meets the inverse deviation first, and the bias is rounded once more.
    extreme = (np.abs(scale) > _largest_to_square(fp) * 2**8) | np.isinf(scale)
    extra = 0.0 if bias is None else fp.u * finite_magnitude(bias.astype(np.float64))
    return result.widened(extra).unjudged(extreme)


def _over_rms(wide: Arithmetic, rows: Array | Bounded, epsilon: float) -> Bounded:
    x = _stashed(wide, rows)
    require(x.value.shape[-1] and epsilon >= 0, "inputs: need elements, and epsilon at least 0")
    return wide.mul(x, inverse_root(wide, wide.add(_mean(wide, wide.mul(x, x)), epsilon)))


def layer_normalized(
    fp: Arithmetic, x: Bounded, scale: Array, bias: Array | None, epsilon: float
) -> Bounded:
    """Return the layer norm of an intermediate, along its last axis."""
    return _affine(fp, _standardised(_stashing(fp), fp.of(x), epsilon)[0], scale, bias)


def rms_normalized(fp: Arithmetic, x: Bounded, scale: Array, epsilon: float) -> Bounded:
    """Return the RMS norm of an intermediate, along its last axis."""
    return _affine(fp, _over_rms(_stashing(fp), fp.of(x), epsilon), scale, None)


def _layer_inputs(draw: Draw) -> tuple[Tensor, Tensor, dict[str, float]]:
    shape = draw.shape(1, limit=4200, empty=False)
    shape = tuple(sorted(shape)) if draw.theme is Theme.LONG else shape
    axis = draw.pick(-1, draw.axis(len(shape)))
    if draw.theme is Theme.EMPTY and axis % len(shape):
        shape = (0, *shape[1:])
    scale = draw.broadcastable(shape) if draw.one_in(6) else shape[axis:]
    return draw.tensor(shape), draw.tensor(scale), {"axis": axis, "epsilon": draw.pick(*EPSILONS)}


def _layer_calls(draw: Draw) -> Call:
    x, scale, attrs = _layer_inputs(draw)
    bias = {} if draw.one_in(4) else {"B": scale}
    return Call({"X": x, "Scale": scale, **bias}, attrs | {"outputs": draw.pick(1, 1, 1, 2, 3)})


def _rows(x: Array, axis: int) -> Array:
    axis = axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


_along_an_axis = partial(op, dtypes=FLOATS, traits=outer_axis)


@_along_an_axis(
    "onnx.LayerNormalization", _layer_calls, bound=STANDARDISED, differs=OUTPUTS, model_sized=12
)
def layer_norm(
    fp: Arithmetic,
    X: Array,
    Scale: Array,
    B: Array | None = None,
    *,
    axis: Axis = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: Literal[1, 2, 3] = 1,
) -> list[Bounded]:
    require_like(X, Scale=Scale, B=B)
    require_broadcasts("Scale", Scale, X.shape)
    require_broadcasts("B", B, X.shape)
    normal, *statistics = _standardised(_stashing(fp), _rows(X, axis), epsilon)
    reduced = (*X.shape[:axis], *[1] * len(X.shape[axis:]))
    result = _affine(fp, normal.moved(lambda y: y.reshape(X.shape)), Scale, B)
    return [result, *(part.moved(lambda y: y.reshape(reduced)) for part in statistics)][:outputs]


def rms_calls(draw: Draw) -> Call:
    x, scale, attrs = _layer_inputs(draw)
    return Call({"X": x, "scale": scale}, attrs)


@_along_an_axis("onnx.RMSNormalization", rms_calls, bound=BY_RMS, model_sized=12)
def rms_norm(
    fp: Arithmetic,
    X: Array,
    scale: Array,
    *,
    axis: Axis = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Bounded:
    require_like(X, scale=scale)
    require_broadcasts("scale", scale, X.shape)
    normal = _over_rms(_stashing(fp), _rows(X, axis), epsilon)
    return _affine(fp, normal.moved(lambda y: y.reshape(X.shape)), scale, None)


def _by_groups(fp: Arithmetic, x: Array, groups: int, epsilon: float) -> Bounded:
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    return _standardised(fp, rows, epsilon)[0].moved(lambda y: y.reshape(x.shape))


def _instance_calls(draw: Draw) -> Call:
    shape = _draw_image(draw, 3)
    vectors = dict.fromkeys(("scale", "B"), draw.tensor(shape[1:2]))
    return Call({"input": draw.tensor(shape), **vectors}, {"epsilon": draw.pick(*EPSILONS)})


@op("onnx.InstanceNormalization", _instance_calls, FLOATS, bound=STANDARDISED, model_sized=8)
def instance_norm(
    fp: Arithmetic, input: Array, scale: Array, B: Array, *, epsilon: float = 1e-5
) -> Bounded:
    require(input.ndim >= 3 and input.shape[1], "inputs.input: needs channels and a spatial axis")
    require_like(input, scale=scale, B=B)
    gain, shift = _per_channel(input, scale=scale, B=B)
    wide = fp if fp.dtype == "float32" else in_dtype(fp, fp.accumulator.name)
    return _affine(fp, _by_groups(wide, input, input.shape[1], epsilon), gain, shift)


def _group_calls(draw: Draw) -> Call:
    batch, channels, *rest = _draw_image(draw, 3)
    if draw.theme is Theme.MODEL:
        channels = -(-channels // 2)
    groups, each = draw.pick((channels, 1), (1, channels), (channels, 2), (2, channels), (3, 4))
    vectors = dict.fromkeys(("scale", "bias"), draw.tensor((groups * each,)))
    attrs = {"num_groups": groups, "epsilon": draw.pick(*EPSILONS)}
    return Call({"X": draw.tensor((batch, groups * each, *rest)), **vectors}, attrs)


@op("onnx.GroupNormalization", _group_calls, FLOATS, bound=STANDARDISED, model_sized=8)
def group_norm(
    fp: Arithmetic,
    X: Array,
    scale: Array,
    bias: Array,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: Literal[1] = 1,
) -> Bounded:
    require(X.ndim >= 3, "inputs.X: must have channels and a spatial axis")
    require(
        num_groups > 0 and not X.shape[1] % num_groups, "attrs.num_groups: must divide channels"
    )
    require_like(X, scale=scale, bias=bias)
    gain, shift = _per_channel(X, scale=scale, bias=bias)
    return _affine(fp, _by_groups(_stashing(fp), X, num_groups, epsilon), gain, shift)


def _mean_variance_calls(draw: Draw) -> Call:
    if draw.one_in(3):
        return Call({"X": draw.tensor(draw.sizes(4, limit=4200, empty=False))})
    shape = draw.shape(1, limit=4200, empty=False)
    return Call({"X": draw.tensor(shape)}, {"axes": some_axes(draw, len(shape))})


@outside_graphs(
    "onnx.MeanVarianceNormalization",
    _mean_variance_calls,
    differs="float32 only: ONNX's own checker refuses the other floats up to opset 28.",
    bound="inherited from (x − mean)/(√variance + 10⁻⁹), the variance in two passes or in one",
)
def mean_variance_norm(
    fp: Arithmetic,
    X: Array,
    *,
    axes: Annotated[list[int], Role.AXIS] = [0, 2, 3],  # noqa: B006 - it is never changed
) -> Bounded:
    require_covered(X.size and axes, "inputs.X: must have elements, and axes to normalise")
    along = tuple(counted("attrs.axes", axes, X.ndim))
    order = [*(axis for axis in range(X.ndim) if axis not in along), *along]
    turned = X.transpose(order)
    x = fp.of(turned.reshape(-1, math.prod(X.shape[axis] for axis in along)))
    centred = fp.sub(x, mean := _mean(fp, x))
    one_pass = fp.sub(_mean(fp, fp.mul(x, x)), fp.mul(mean, mean))
    variance = either(_mean(fp, fp.mul(centred, centred)), one_pass)
    result = fp.div(centred, fp.add(root(fp, "sqrt", variance), 1e-9))
    # The specification's own formula takes the root of a difference, which may round below zero.
    result = result.unjudged(~(variance.value > variance.error) & ~np.isnan(mean.value))
    infinite = of_rows(np.logical_or, np.isinf(x.value))
    result = result.leave_open("the statistics of an infinity", infinite)
    return result.moved(lambda y: y.reshape(turned.shape).transpose(np.argsort(order)))


def _lp_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=6000)
    return Call({"input": draw.tensor(shape)}, {"axis": axis, "p": draw.pick(2, 2, 1)})


@_along_an_axis("onnx.LpNormalization", _lp_calls, bound="inherited from x/‖x‖", model_sized=4)
def lp_norm(fp: Arithmetic, input: Array, *, axis: Axis = -1, p: Literal[1, 2] = 2) -> Bounded:
    norm = (l1_norm if p == 1 else l2_norm)(fp, input, (axis_of(axis, input.ndim),), True)
    return choose(norm.value == 0, fp.of(input), fp.div(input, norm))


def _response_calls(draw: Draw) -> Call:
    batch, channels, *rest = _draw_image(draw, 4) if not draw.one_in(8) else _draw_image(draw, 3)
    attrs = {
        "size": draw.pick(1, 3, 3, 5, 5, 5, 7, 2, 4),
        "alpha": draw.pick(1e-4, 1e-4, 1, 0.5, 3),
        "beta": draw.pick(0.75, 0.75, 0.5, 1, 0.3),
        "bias": draw.pick(1, 1, 2, 0.5),
    }
    return Call({"X": draw.tensor((batch, channels + draw.pick(0, 0, 4), *rest))}, attrs)


@op(
    "onnx.LRN",
    _response_calls,
    FLOATS,
    bound="inherited from x·(bias + alpha/size·Σx²)^−beta",
    traits=lambda case: [] if case.attrs["size"] % 2 else ["even-size"],
    model_sized=4,
)
def local_response(
    fp: Arithmetic,
    X: Array,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    size: int,
) -> Bounded:
    require(X.ndim >= 3 and all(X.shape[1:]), "inputs.X: must have channels and a spatial axis")
    require(min(size, alpha, beta, bias) > 0, "attrs: size, alpha, beta and bias must be positive")
    x = channels_last(X)
    band = [window(x.shape[-1], size, padding=((size - 1) // 2, size // 2))]

    def neighbours(a: Array, b: Array) -> Array:
        return reduce_windows(np.add, (a * b).reshape(-1, x.shape[-1], 1), band).reshape(x.shape)

    squares = fp.sums(neighbours, x, x, terms=size)
    norm = fp.add(fp.mul(fp.div(alpha, float(size)), squares), bias)
    return channels_first(fp.mul(x, inverse_power(fp, norm, beta)))
