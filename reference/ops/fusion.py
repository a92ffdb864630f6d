"""The bias and activation that a fused matrix product or convolution ends with."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ...core import Array, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, choose, function
from ..drawing import Call, Draw
from ..op import require

Activation: TypeAlias = Literal["linear", "relu", "relu6", "prelu", "leakyrelu", "elu", "sigmoid"]


def _operand_shape(draw: Draw, result: Shape, rank: int) -> Shape:
    """Draw an operand's shape: usually one value per channel, or else any that broadcasts."""
    match draw.pick("channels", "channels", "channels", "channels", "one", "other"):
        case "one":
            return draw.pick((), (1,))
        case "other" if rank > 1:
            return tuple(size if draw.flag() else 1 for size in result[-rank:])
    return result[-1:]


def fused(draw: Draw, call: Call, result: Shape, bias_rank: int, slope_rank: int) -> Call:
    """Add a bias and an activation to a call. `result` is its channels-last shape."""
    inputs, activation = dict(call.inputs), draw.pick("prelu", *get_args(Activation))
    attrs: dict[str, Any] = {**call.attrs, "activation": activation}
    if not draw.one_in(4):
        inputs["bias"] = draw.tensor(_operand_shape(draw, result, draw.integer(1, bias_rank)))
    if activation == "prelu":
        inputs["preluActivationWeights"] = draw.tensor(_operand_shape(draw, result, slope_rank))
    if activation == "leakyrelu":
        attrs["leakyreluAlpha"] = draw.pick(0.2, 0.3, 0.01, 0.5, 0, 1, 3, -0.5)
    return Call(inputs, attrs)


def require_operand(name: str, operand: Array | None, result: Shape) -> None:
    if operand is None:
        return
    pairs = zip(operand.shape[::-1], result[::-1], strict=False)
    fits = operand.ndim <= len(result) and all(size in (1, full) for size, full in pairs)
    require(fits, f"inputs.{name}: must broadcast to the result's shape, {list(result)}")
    require(dtype_of(operand).is_float, f"inputs.{name}.dtype: must be a float")


def _kinked(y: Bounded, below: Bounded) -> Bounded:
    """Return `y` above zero and `below` under it. Within y's error of zero, either is right."""
    result = choose(y.value > 0, y, below)
    in_doubt = np.abs(y.value) <= y.error
    return replace(result, error=np.where(in_doubt, np.fmax(y.error, below.error), result.error))


def activated(
    fp: Arithmetic, y: Bounded, activation: str, slopes: Array | None, alpha: float
) -> Bounded:
    needed = activation == "prelu"
    require(needed == (slopes is not None), "inputs.preluActivationWeights: goes with 'prelu'")
    if slopes is not None:
        require_operand("preluActivationWeights", slopes, y.value.shape)
        unused = ~np.isfinite(slopes) & (y.value >= -y.error)
        result = _kinked(y, fp.mul(slopes, y))
        return result.leave_open("an unused slope that isn't finite", unused)
    match activation:
        case "relu":
            return fp.clip(y, 0)
        case "relu6":
            return fp.clip(y, 0, 6)
        case "leakyrelu":
            return _kinked(y, fp.mul(alpha, y))
        case "elu":
            return _kinked(y, function(fp, "expm1", fp.clip(y, high=0))).unjudged(np.isinf(y.error))
        case "sigmoid":
            return function(fp, "sigmoid", y).unjudged(np.isinf(y.error))
    return y
