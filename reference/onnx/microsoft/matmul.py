"""A matrix product with its transposes and its scale folded in."""

import numpy as np

from ....core import Array, Shape
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw
from ...op import op, require
from ...ops import matmul as core
from ..common import Flag, draw_flag, require_like
from ..dtypes import FLOATS
from ..matmul import product_shapes, product_traits, scaled_product


def _axes(rank: int, trans: int, trans_batch: int) -> list[int]:
    """Return the order in which the product sees an operand's axes."""
    axes = [*range(1, rank - 1), 0, rank - 1] if trans_batch else list(range(rank))
    return [*axes[:-2], *axes[-2:][::-1]] if trans else axes


def _fused_calls(draw: Draw) -> Call:
    shapes: dict[str, Shape] = dict(zip("AB", product_shapes(draw), strict=True))
    batched = len(shapes["A"]) == len(shapes["B"]) > 2
    inputs, attrs = {}, {"alpha": draw.pick(1.0, 1.0, 0.125, 0.17677669, -3.0)}
    for name, shape in shapes.items():
        trans, trans_batch = draw_flag(draw), int(batched and draw.one_in(3))
        stored = np.argsort(_axes(len(shape), trans, trans_batch))
        inputs[name] = draw.tensor([shape[axis] for axis in stored])
        attrs |= {f"trans{name}": trans, f"transBatch{name}": trans_batch}
    return Call(inputs, attrs)


@op(
    "com.microsoft.FusedMatMul",
    _fused_calls,
    FLOATS,
    bound=core.BOUND,
    summed=True,
    traits=product_traits,
    model_sized=12,
)
def fused_matmul(
    fp: Arithmetic,
    A: Array,
    B: Array,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Bounded:
    require(A.ndim and B.ndim, "inputs: must not be scalars")
    batched = A.ndim == B.ndim > 2
    require(batched or not transBatchA + transBatchB, "attrs: transBatch needs one rank, above 2")
    a = A.transpose(_axes(A.ndim, transA, transBatchA))
    b = B.transpose(_axes(B.ndim, transB, transBatchB))
    require_like(A, B=B)
    core.require_product(a, b)
    return scaled_product(fp, a, b, alpha, None)
