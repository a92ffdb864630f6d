"""Batch normalisation and local response normalisation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...core.case import Case
from ...core.tensors import Array, Shape
from ..arithmetic import Arithmetic, Operand
from ..bounded import Bounded
from ..draw import Call, Draw
from ..functions import function
from ..op import require
from ..registry import op
from ..values import mapped
from .fusion import require_operand


def either(first: Bounded, *others: Bounded) -> Bounded:
    """One value that a backend may compute by any of several formulas."""
    for other in others:
        first = replace(first, error=np.maximum(first.error, other.error))
    return first


def inverse_root(fp: Arithmetic, x: Operand) -> Bounded:
    return either(function(fp, "rsqrt", x), fp.div(1.0, function(fp, "sqrt", x)))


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
    root = inverse_root(fp, fp.add(variance, epsilon))
    factor = fp.mul(scale, root)
    result = fp.add(fp.mul(fp.sub(x, mean), factor), offset)

    def size(values: Array | float) -> Array:
        return np.where(np.isfinite(values), np.abs(values), 0.0).astype(np.float64)

    # Folding rounds x·a, mean·a and b, which may be far larger than their sum.
    spread = size(x) + size(mean)
    folding = fp.gamma(3) * (spread * size(factor.value) + size(offset))
    # The product of any two of the three factors may come first, and underflow or overflow.
    underflow = fp.tiny * (2 + size(scale) + size(root.value) + size(factor.value))
    reach = spread * np.maximum(size(scale), 1) * np.maximum(size(root.value), 1) + size(offset)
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
