"""What the QLinear ops share: each dequantises, computes in float32 and quantises the result."""

from dataclasses import replace

import numpy as np

from ....core import Array, dtype_name
from ...bounds import Arithmetic, Bounded
from ...drawing import Draw, Tensor
from ..common import require_dtype, require_like, single
from ..quantization import dequantize, quantised_either_way, require_scale, scales

BOUND = "inherited from dequantising, {} and quantising; where that spans a half, either neighbour"
NEEDS_ZERO_POINTS = "The zero point of an input can't be left out."
STEP = 2.0**-4  # a usual scale


def draw_range(
    draw: Draw, name: str, typical: float = STEP, *, optional: bool = False
) -> dict[str, Tensor]:
    """Draw `name`_scale and `name`_zero_point. An optional zero point is left out at times."""
    zero = {} if optional and draw.one_in(5) else {f"{name}_zero_point": draw.tensor(())}
    return {f"{name}_scale": Tensor("float32", (), scales(typical)), **zero}


def checked_range(name: str, like: Array, scale: Array, zero: Array | None) -> tuple[Array, Array]:
    """Return a tensor's scale and zero point as scalars."""
    require_dtype(f"{name}_scale", scale, "float32")
    require_scale(f"{name}_scale", scale)
    require_like(like, **{f"{name}_zero_point": zero})
    zero = np.zeros((), like.dtype) if zero is None else zero
    return single(f"{name}_scale", scale), single(f"{name}_zero_point", zero)


def dequantised(fp: Arithmetic, name: str, x: Array, scale: Array, zero: Array | None) -> Bounded:
    return dequantize(fp, x, *checked_range(name, x, scale, zero))


def requantised(
    fp: Arithmetic, real: Bounded, name: str, like: Array, scale: Array, zero: Array | None
) -> Bounded:
    """Return `real` in the range `name` and the dtype of `like`. What is open in it stays open."""
    scale, zero = checked_range(name, like, scale, zero)
    levels = quantised_either_way(fp, fp.div(real, scale), zero, dtype_name(like))
    return replace(levels, open=(*real.open, *levels.open))
