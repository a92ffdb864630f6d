"""Batch normalisation and local response normalisation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded, Operand, function, power, root
from ..bounds.arithmetic import finite_magnitude
from ..drawing import Call, Draw, Theme, mapped
from ..op import op, require, require_covered
from ..shared.windows import reduce_windows, window
from .binary import require_same_shape
from .fusion import require_operand
from .pooling_gradients import forward_pair
from .window_shrinks import with_derived


def either(first: Bounded, *others: Bounded) -> Bounded:
    """One value that a backend may compute by any of several formulas."""
    for other in others:
        apart = finite_magnitude(first.value - other.value)  # by rounding alone
        first = first.with_error(np.maximum(np.maximum(first.error, other.error), apart))
    return first


def inverse_root(fp: Arithmetic, x: Operand) -> Bounded:
    return either(root(fp, "rsqrt", x), fp.div(1.0, root(fp, "sqrt", x)))


def batch_normalized(
    fp: Arithmetic,
    x: Array,
    mean: Array,
    variance: Array,
    offset: Array | float,
    scale: Array | float,
    epsilon: float,
) -> Bounded:
    """(x − mean)·scale/√(variance + epsilon) + offset, as written or folded into x·a + b."""
    inverse = inverse_root(fp, fp.add(variance, epsilon))
    factor = fp.mul(scale, inverse)
    result = fp.add(fp.mul(fp.sub(x, mean), factor), offset)

    def size(values: Array | float) -> Array:
        return np.where(np.isfinite(values), np.abs(values), 0.0).astype(np.float64)

    # Folding rounds x·a, mean·a and b, which may be far larger than their sum. A runtime keeps
    # a and b in the tensor's dtype, however wide its accumulator.
    spread = size(x) + size(mean)
    folding = 3 * fp.u / (1 - 3 * fp.u) * (spread * size(factor.value) + size(offset))
    # The product of any two of the three factors may come first, and underflow or overflow.
    underflow = fp.underflow * (2 + size(scale) + size(inverse.value) + size(factor.value))
    reach = spread * np.maximum(size(scale), 1) * np.maximum(size(inverse.value), 1) + size(offset)
    result = result.widened(folding + underflow).unjudged(2 * reach > fp.largest)
    return result.leave_open("folding an infinite factor", np.isinf(factor.value))


def _batch_norm_calls(draw: Draw) -> Call:
    rank = draw.pick(1, 2, 2, 3, 4, 4, 4)  # of the user's tensor, which the public op makes 4-D
    shape = draw.sizes(rank, limit=4200)

    def some_axes() -> Shape:
        return tuple(size if draw.flag() else 1 for size in shape)

    kept = draw.integer(0, rank - 1)
    one_axis = tuple(size if axis == kept else 1 for axis, size in enumerate(shape))
    form = draw.pick("channels", "channels", "channels", "one", "whole", "axis", "mixed")
    shared = {"channels": shape[-1:], "one": draw.pick((), (1,)), "whole": shape, "axis": one_axis}
    inputs = {"x": draw.tensor((1,) * (4 - rank) + shape)}
    for name in ("mean", "variance", "offset", "scale"):
        if name in ("mean", "variance") or not draw.one_in(3):
            values = mapped(np.abs) if name == "variance" else None
            inputs[name] = draw.tensor(shared[form] if form in shared else some_axes(), values)
    return Call(inputs, {"varianceEpsilon": draw.pick(0.001, 0.001, 1e-5, 1e-8, 0.1, 1, 0)})


def _batch_norm_traits(case: Case) -> Iterator[str]:
    x, *statistics = case.inputs.values()
    if any(array.shape != x.shape[-1:] for array in statistics):
        yield "not-per-channel"


@op(
    "FusedBatchNorm",
    _batch_norm_calls,
    bound="inherited from (x − mean)·scale/√(variance + ε) + offset, folded or not",
    fills=3,
    traits=_batch_norm_traits,
    differs="The statistics broadcast against x, as in tf.nn.batch_normalization.",
    model_sized=6,
)
def fused_batch_norm(
    fp: Arithmetic,
    x: Array,
    mean: Array,
    variance: Array,
    offset: Array | None = None,
    scale: Array | None = None,
    *,
    varianceEpsilon: float = 0.001,
) -> Bounded:
    for name, array in {
        "mean": mean,
        "variance": variance,
        "offset": offset,
        "scale": scale,
    }.items():
        require_operand(name, array, x.shape)
        require(array is None or array.ndim == mean.ndim, f"inputs.{name}: must have mean's rank")
    require(varianceEpsilon >= 0, "attrs.varianceEpsilon: must not be negative")
    shift, gain = 0.0 if offset is None else offset, 1.0 if scale is None else scale
    result = batch_normalized(fp, x, mean, variance, shift, gain, varianceEpsilon)
    return result.leave_open("a negative variance", variance < 0)


def _across_channels(x: Array, radius: int) -> Array:
    """The sum over each channel's neighbours, up to `radius` away."""
    radius, channels = min(radius, x.shape[-1]), x.shape[-1]
    band = window(channels, 2 * radius + 1, padding=(radius, radius))
    return reduce_windows(np.add, x.reshape(-1, channels, 1), [band]).reshape(x.shape)


def inverse_power(fp: Arithmetic, base: Bounded, beta: float) -> Bounded:
    """base^−beta: by pow, by its reciprocal, by exp and log, or for a half by a root."""
    by_log = function(fp, "exp", fp.mul(function(fp, "log", base), -beta))
    forms = [fp.div(1.0, power(fp, base, beta)), by_log]
    return either(
        power(fp, base, -beta), *forms, *([inverse_root(fp, base)] if beta == 0.5 else [])
    )


def _response_norm(fp: Arithmetic, x: Array, radius: int, bias: float, alpha: float) -> Bounded:
    require_covered(
        x.ndim == 4 and x.shape[-1], "inputs.x: must have rank 4 and at least one channel"
    )
    require(radius >= 0, "attrs.depthRadius: must not be negative")
    require(bias > 0 and alpha >= 0, "attrs: bias must be positive, and alpha not negative")
    terms = min(2 * radius + 1, x.shape[-1])
    squares = fp.sums(lambda a, b: _across_channels(a * b, radius), x, x, terms=terms)
    return fp.add(fp.mul(alpha, squares), bias)


def _response_attrs(draw: Draw) -> dict[str, Any]:
    return {
        "depthRadius": draw.pick(0, 1, 1, 2, 2, 3, 4, 5, 5, 9),
        "bias": draw.pick(1, 1, 2, 0.5, 0.01),
        "alpha": draw.pick(1, 1, 1, 0.5, 3, 0.1, 1e-4, 0),
        "beta": draw.pick(0.5, 0.5, 0.75, 0.75, 1, 1, 2, 0.3, 0),
    }


def _response_shape(draw: Draw) -> Shape:
    *image, channels = draw.sizes(4, limit=1100)
    if draw.theme in (Theme.WIDTHS, Theme.LONG) and draw.flag():
        *image, channels = sorted((*image, channels))
    if channels * math.prod(image) < 100:
        channels += draw.pick(0, 0, 3, 8)  # past the radius
    return (*image, channels or 1)


@op(
    "LRN",
    lambda draw: Call({"x": draw.tensor(_response_shape(draw))}, _response_attrs(draw)),
    bound="inherited from x·(bias + alpha·Σx²)^−beta, the power taken by pow or by exp and log",
    model_sized=4,
)
def local_response(
    fp: Arithmetic,
    x: Array,
    *,
    depthRadius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
) -> Bounded:
    return fp.mul(x, inverse_power(fp, _response_norm(fp, x, depthRadius, bias, alpha), beta))


def _response(x: Array, depthRadius: int, bias: float, alpha: float, beta: float) -> Array:
    """LRN's result, rounded: what its gradient is given as `y`."""
    wide = x.astype(np.float64)
    norm = bias + alpha * _across_channels(wide * wide, depthRadius)
    return np.asarray(wide * norm**-beta, x.dtype)


def _response_gradient_calls(draw: Draw) -> Call:
    shape, attrs = _response_shape(draw), _response_attrs(draw)
    x, y = forward_pair(draw.dtype, shape, shape, lambda x: _response(x, **attrs))
    return Call({"x": x, "y": y, "dy": draw.tensor(shape)}, attrs)


def _smaller_responses(case: Case) -> Iterator[Case]:
    for axis, size in enumerate(case.inputs["x"].shape):
        for part in np.s_[: size // 2, size // 2 :, 1:, :-1] if size > 1 else ():
            index = (slice(None),) * axis + (part,)
            yield case.with_inputs({name: x[index] for name, x in case.inputs.items()})
    for name in ("depthRadius", "bias", "alpha", "beta"):
        if case.attrs[name] not in (0, 1):
            yield case.with_attrs({name: 1})


def _with_response(case: Case) -> Case:
    return case.with_inputs({"y": _response(case.inputs["x"], **case.attrs)})


@op(
    "LRNGrad",
    _response_gradient_calls,
    bound="inherited from dy·norm^−beta − 2·alpha·beta·x·Σ dy·y/norm",
    shrinks=with_derived(_smaller_responses, "x", _with_response),
)
def local_response_gradient(
    fp: Arithmetic,
    x: Array,
    y: Array,
    dy: Array,
    *,
    depthRadius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
) -> Bounded:
    require_same_shape(x, y, dy)
    if not fp.tracks_error:  # the rule for y needs the bounds
        fp = Arithmetic(fp.numerics, fp.dtype)
    norm = _response_norm(fp, x, depthRadius, bias, alpha)
    scaling = inverse_power(fp, norm, beta)
    response = fp.mul(x, scaling)  # a backend may use y, or work it out again
    stray = np.abs(y - response.value) > response.error + fp.tiny
    require(not (stray & np.isfinite(y)).any(), "inputs.y: must be the LRN of x")
    require(
        (np.isfinite(y) | ~(np.abs(response.value) < fp.largest)).all(), "inputs.y: isn't finite"
    )
    # Each neighbour's term may be finished before the sum, which may include dy·norm^−beta.
    terms, slope = min(2 * depthRadius + 1, x.shape[-1]), fp.mul(fp.mul(-2 * alpha, beta), x)
    shares, direct = fp.div(fp.mul(dy, response), norm), fp.mul(dy, scaling)
    result = fp.sums(
        lambda a, b: a * _across_channels(b, depthRadius),
        slope,
        shares,
        terms=terms + 1,
        bias=direct,
    )
    # The factors of a term may be multiplied in any order, and underflow or overflow on the way.
    factors = (np.fmax(np.abs(f, dtype=np.float64), 1) for f in (dy, y, 1 / norm.value))
    reach = _across_channels(np.prod(list(factors), axis=0), depthRadius)
    reach = reach * np.fmax(np.abs(x), 1) * max(abs(2 * alpha * beta), 1)
    result = result.widened(5 * fp.tiny * reach).unjudged(~(reach < fp.largest))
    skippable = (dy == 0) & _across_channels(~np.isfinite(x), depthRadius).astype(bool)
    reason = "a zero gradient times a number that isn't finite"
    return result.leave_open(reason, _across_channels(skippable, depthRadius) > 0)
