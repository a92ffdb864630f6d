"""ATen's matrix products and distances."""

from typing import Any

import numpy as np

from ..formulas.tracked import Tracked, tracked
from .reductions import norm
from .table import Form, Held, cover_all, covers, unrounded


def held_number(number: float, beside: Tracked, held: Held) -> Any:
    return held(tracked(beside, number)) if beside.is_float else number


@covers("addmm baddbmm addmv", Form.PRODUCT)
def product_plus(
    bias: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1, held: Held = unrounded
) -> Any:
    product = a @ b if alpha == 1 else held(a @ b) * held_number(alpha, a, held)
    if not beta:
        return product
    return held(product) + (bias if beta == 1 else held(bias * held_number(beta, a, held)))


@covers("_cdist_forward", Form.SUMS)
def distances(a: Tracked, b: Tracked, p: float, compute_mode: int | None = None) -> Any:
    return norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


@covers("_pdist_forward", Form.SUMS)
def pair_distances(x: Tracked, p: float = 2) -> Any:
    first, second = np.triu_indices(len(x), 1)
    return norm(x[first] - x[second], p, -1)


cover_all(Form.PRODUCT, {"mm bmm mv dot _int_mm": np.matmul})
