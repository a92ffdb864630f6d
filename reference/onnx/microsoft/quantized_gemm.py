"""Gemm of 8-bit integers, whose result is a float or is quantised again."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core import Array, Case
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Tensor, below
from ...op import Kind, op, require, require_shape
from ...signature import Indices
from ..common import Flag, require_broadcasts, require_dtype, single
from ..dtypes import BYTES
from ..matmul import product_shapes
from ..quantization import ROUNDING_BOUND, require_scale
from ..quantized_products import along, centred, draw_operands, linear_inputs, signedness
from .levels import requantised


def _gemm_calls(draw: Draw) -> Call:
    a, b = product_shapes(draw)
    rows, inner, columns = (1, *a)[-2], a[-1], b[-1] if b[1:] else 1
    flip_a, flip_b = draw.pick(0, 0, 1), draw.pick(0, 1)
    first, second = (
        (inner, rows) if flip_a else (rows, inner),
        (columns, inner) if flip_b else (inner, columns),
    )
    inputs = linear_inputs(draw, "ab", draw_operands(draw, first, second, columns), inner)
    inputs |= {"A": inputs.pop("a"), "B": inputs.pop("b")}
    if not draw.one_in(3):
        shape = draw.pick((columns,), draw.broadcastable((rows, columns)))
        inputs["C"] = Tensor("int32", shape, below(2000, -2000))
    if draw.one_in(3):
        del inputs["y_scale"], inputs["y_zero_point"]
    return Call(
        inputs, {"alpha": draw.pick(1, 1, 1, 0.5, -0.35), "transA": flip_a, "transB": flip_b}
    )


def _without_requantising(case: Case) -> Iterator[Case]:
    if "y_scale" in case.inputs:
        yield replace(case, inputs={n: x for n, x in case.inputs.items() if not n.startswith("y_")})


@op(
    "com.microsoft.QGemm",
    _gemm_calls,
    BYTES,
    bound=f"the sums are exact, and scaling them takes three products; quantised: {ROUNDING_BOUND}",
    traits=signedness,
    shrinks=_without_requantising,
    model_sized=12,
    kind=Kind.REQUANTIZES,
)
def gemm(
    fp: Arithmetic,
    A: Array,
    a_scale: Indices,
    a_zero_point: Array,
    B: Array,
    b_scale: Indices,
    b_zero_point: Array,
    C: Array | None = None,
    y_scale: Indices | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Bounded:
    require(A.ndim == B.ndim == 2, "inputs: A and B must have rank 2")
    a, b = A.T if transA else A, B.T if transB else B
    require(a.shape[1] == len(b), f"inputs.B: must have {a.shape[1]} rows, as A has columns")
    require_shape(shape := (len(a), b.shape[1]))
    require_broadcasts("C", C, shape)
    require(math.isfinite(alpha), "attrs.alpha: must be finite")
    require(b_scale.shape == b_zero_point.shape, "inputs.b_zero_point: must have b_scale's shape")
    require((y_scale is None) == (y_zero_point is None), "inputs.y_scale: goes with y_zero_point")
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        require_dtype(name, scale, "float32")
        require_scale(name, scale)
    sums = centred("a", a, a_zero_point) @ centred("b", b, b_zero_point, -1)
    if C is not None:
        require_dtype("C", C, "int32")
        sums = sums + C  # it is in the units of the sums, alpha included
    unit = fp.mul(fp.mul(alpha, single("a_scale", a_scale)), along("b_scale", b_scale, b.shape, -1))
    real = fp.mul(sums, unit).leave_open("integer overflow", np.abs(sums) >= 2**31)
    if y_scale is None or y_zero_point is None:
        return real
    require_dtype("y_zero_point", y_zero_point, *BYTES)
    return requantised(fp, real, "y", y_zero_point, y_scale, y_zero_point)
