"""LiteRT's quantised arithmetic: an op computes on the reals that its integers stand for.

The specification gives their meaning, and says that kernels needn't be bit-exact. So a result may
be any level that the roundings of LiteRT's fixed-point arithmetic can reach from the true one.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core import DTYPES, Array, dtype_name
from ..bounds import Arithmetic, Bounded
from ..bounds.storage import OVERFLOW
from ..drawing import Call, Draw, Tensor, below, mapped
from ..op import require, require_covered
from .layouts import RESULT, Layout, Quantization

# In steps of the result, beyond the half step of rounding to the nearest level.
# MultiplyByQuantizedMultiplier rounds a product, and then its shift by one bit or more. The first
# rounding is half a unit of a number that is then at least halved.
DOUBLE_ROUNDING = 1 / 4
# A function in fixed point, or a multiplier of 8 bits on 255 steps, may give either neighbour.
EITHER_NEIGHBOUR = 1 / 2
_MULTIPLIER_ERROR = 2.0**-15  # relative: the kernels for int16 keep 16 bits of a multiplier
_TABLE_STEP = 128  # between the 513 entries with which a kernel interpolates a function of int16
_WEIGHT_STEPS = 127
_SCALES = (2.0**-4, 0.0235, 0.1, 2.0**-7, 0.0078, 0.37)


@dataclass(frozen=True)
class Rescaling:
    """How an op's quantised form rounds, and which scales suit its result."""

    steps: float = EITHER_NEIGHBOUR
    # How many products each result sums. With none, its scale is near that of its operands.
    terms: Callable[[Call], int] | None = None
    fixed: tuple[float, int] | None = None  # the result's scale and zero point in int8
    by_table: bool = False  # in int16

    def required(self, dtype: str) -> Quantization | None:
        """Return the result's quantisation, if the specification fixes it."""
        if not self.fixed:
            return None
        scale, zero_point = self.fixed
        if dtype == "int16":
            return Quantization((2.0**-15,))
        return Quantization((scale,), zero_point + 128 * (dtype == "uint8"))


def checked(port: str, x: Array, given: Quantization | None) -> Quantization:
    """Return a tensor's quantisation with its scales in float32, as a file holds them."""
    require_covered(given, f"attrs.{port}_scale: a tensor of {dtype_name(x)} needs one")
    assert given
    scales, row = np.array(given.scales, np.float32), DTYPES[dtype_name(x)]
    require(((scales > 0) & (scales < np.inf)).all(), f"attrs.{port}_scale: must be positive")
    fits = not given.scales[1:] or x.shape[given.axis :][:1] == (len(given.scales),)
    require(
        fits and given.axis >= 0, f"attrs.{port}_scale: needs one scale, or one for each channel"
    )
    is_symmetric = row.name == "int16" or (port == "filter" and row.name == "int8")
    low, high = (0, 0) if is_symmetric else (row.lowest, row.largest)
    require(low <= given.zero_point <= high, f"attrs.{port}_zero_point: must be {low} to {high}")
    return given._replace(scales=tuple(scales.tolist()))


def scales_of(quantization: Quantization, rank: int) -> Array:
    """Return the scales in a shape that broadcasts over their tensor."""
    scales, _, axis = quantization
    return np.reshape(scales, [-1, *[1] * (rank - 1 - axis)] if scales[1:] else [])


def dequantized(port: str, x: Array, given: Quantization | None) -> Array:
    quantization = checked(port, x, given)
    steps = x.astype(np.float64) - quantization.zero_point
    return np.asarray(steps * scales_of(quantization, x.ndim), np.float32)


def quantized(real: Bounded, dtype: str, given: Quantization | None, steps: Any) -> Bounded:
    """Return the nearest levels. Each one's bound covers those that `steps` more can reach."""
    row = DTYPES[dtype]
    quantization = checked(RESULT, np.broadcast_to(row.numpy.type(0), real.shape), given)
    scale = scales_of(quantization, len(real.shape))
    quotient = np.nan_to_num(real.value / scale)
    reach = real.error / scale + steps + _MULTIPLIER_ERROR * np.abs(quotient)

    def level(value: Array) -> Array:
        nearest = np.trunc(value + np.copysign(0.5, value))
        return np.asarray(np.clip(nearest + quantization.zero_point, row.lowest, row.largest))

    levels = level(quotient)
    error = np.maximum(level(quotient + reach) - levels, levels - level(quotient - reach))
    result = Bounded(levels.astype(row.numpy), dtype, np.asarray(error), real.open)
    result = result.unjudged(~(real.errors < np.inf))
    return result.leave_open("quantising NaN", np.isnan(real.value))


Compute = Callable[[Mapping[str, Array]], Bounded]


def on_levels(
    fp: Arithmetic,
    compute: Compute,
    tensors: Mapping[str, Array],
    stated: Mapping[str, Quantization | None],
    rescaling: Rescaling,
) -> Bounded:
    """Return the result of an op on quantised tensors. `compute` is the op on floats."""
    dtype = dtype_name(next(iter(tensors.values())))
    for port, x in tensors.items():
        wanted = {"filter": [_weight_dtype(dtype)], "bias": ["int32", _bias_dtype(dtype)]}
        allowed = wanted.get(port, [dtype])
        require(dtype_name(x) in allowed, f"inputs.{port}.dtype: must be {allowed[-1]}")
    fixed = rescaling.required(dtype)
    require_covered(not fixed or stated[RESULT] == fixed, f"attrs.y_scale: must be that of {fixed}")
    reals = {port: dequantized(port, x, stated[port]) for port, x in tensors.items()}
    real = compute(reals)
    if fp.tracks_error and rescaling.terms:  # each factor is rounded as it becomes a float
        real = replace(real, error=2 * real.error, slack=None)
    elif fp.tracks_error:
        real = real.widened(fp.u * sum(np.abs(x).max(initial=0) for x in reals.values()))
    if rescaling.by_table and dtype == "int16":
        real = real.widened(_chord_error(compute, reals["x"], stated["x"], real.value))
    if fp.numerics.storage:  # the real result is a float16 before it is clamped to its levels
        real = real.leave_open(OVERFLOW, np.abs(real.value) + real.error > fp.largest)
    return quantized(real, dtype, stated[RESULT], rescaling.steps)


def _chord_error(compute: Compute, x: Array, given: Quantization | None, value: Array) -> Array:
    """Return how far a line between a table's entries may lie from the function.

    The chord over twice that width has four times the gap of a smooth function's, and at least the
    gap of a corner's.
    """
    assert given
    step = np.float32(_TABLE_STEP * given.scales[0])
    ends = compute({"x": x - step}).value + compute({"x": x + step}).value
    return np.asarray(np.nan_to_num(np.abs(ends / 2 - value)))


def on_quantized_weights(
    fp: Arithmetic, compute: Compute, tensors: Mapping[str, Array], given: Quantization | None
) -> Bounded:
    """Return a product of floats and int8 weights, for which a kernel may round the floats too.

    Its step is at most max|x|/127. With a zero point, the ends of the range may be a step off.
    """
    x, stored = tensors["x"], tensors["filter"]
    require(stored.dtype == np.int8, "inputs.filter.dtype: must be float32 or int8")
    weights = dequantized("filter", stored, given)
    result = compute({**tensors, "filter": weights})
    if not fp.tracks_error:
        return result
    step = np.abs(x).max(initial=0) / _WEIGHT_STEPS
    worst = compute({"x": np.full_like(x, step), "filter": np.abs(weights)}).value
    terms = stored.size // max(result.shape[-1], 1)
    result = result.widened(np.nan_to_num(fp.scattered(worst, terms), nan=np.inf))
    return result.leave_open("quantising NaN or infinity", not np.isfinite(step))


def _weight_dtype(dtype: str) -> str:
    return "uint8" if dtype == "uint8" else "int8"


def _bias_dtype(dtype: str) -> str:
    return "int64" if dtype == "int16" else "int32"


def draw_range(draw: Draw, prefix: str, dtype: str, scale: float = 0) -> dict[str, Any]:
    """Draw the attributes of a tensor's scale and zero point."""
    zero_point = 0 if dtype == "int16" else draw.pick(0, -128, -3, 5, 40) + 128 * (dtype == "uint8")
    scale = scale or draw.pick(*_SCALES) / (64 if dtype == "int16" else 1)
    return {f"{prefix}scale": float(np.float32(scale)), f"{prefix}zero_point": zero_point}


def with_quantized_weights(draw: Draw, call: Call, layout: Layout) -> Call:
    """Return the call with its filter in 8 bits, and a scale for each channel at times."""
    shape, dtype = call.inputs["filter"].shape, _weight_dtype(draw.dtype)
    symmetric = mapped(lambda x: np.maximum(x, -_WEIGHT_STEPS)) if dtype == "int8" else None
    scale = draw.pick(*_SCALES) / 8
    channels = shape[3 if layout.name == "DEPTHWISE_CONV_2D" else 0]
    count = channels if dtype == "int8" and draw.flag() else 1
    attrs = {
        "filter_scale": [float(np.float32(scale / (1 + place % 3))) for place in range(count)],
        "filter_zero_point": 0 if dtype == "int8" else draw.pick(128, 120, 3),
    }
    weights = Tensor(dtype, shape, symmetric)
    return Call({**call.inputs, "filter": weights}, {**call.attrs, **attrs})


def with_quantization(draw: Draw, call: Call, layout: Layout, rescaling: Rescaling | None) -> Call:
    """Return a call in a dtype of LEVELS with the scales and zero points of its tensors."""
    dtype = draw.dtype
    if layout.quantization == "shared" or not rescaling:
        return Call(call.inputs, {**call.attrs, **draw_range(draw, "", dtype)})
    call = with_quantized_weights(draw, call, layout) if "filter" in call.inputs else call
    inputs, attrs = dict(call.inputs), dict(call.attrs)
    for port in (port for port in inputs if port not in ("filter", "bias")):
        attrs |= draw_range(draw, f"{port}_", dtype)
    if bias := inputs.get("bias"):
        inputs["bias"] = Tensor(_bias_dtype(dtype), bias.shape, below(3000, -3000))
    scales = [float(np.max(value)) for name, value in attrs.items() if name.endswith("_scale")]
    if fixed := rescaling.required(dtype):
        return Call(inputs, attrs | {"y_scale": fixed.scales[0], "y_zero_point": fixed.zero_point})
    if rescaling.terms:  # such that some results fill the range, and others saturate
        gain = math.sqrt(max(rescaling.terms(call), 1)) * draw.pick(1.5, 8, 50, 190)
        scale = math.prod(scales) * gain
    else:
        scale = max(scales) * draw.pick(1, 1, 0.3, 0.5, 1.9, 3.3)
    return Call(inputs, attrs | draw_range(draw, "y_", dtype, scale))
