"""Matrix products and Einsum, and the bias and activation that fused ops end with."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ....core.errors import Unsupported
from ..job import Job
from ..memory import Tensor
from ..view import View, broadcast_strides, strides_of
from .elementwise import elementwise
from .layout import transposed
from .plan import plan
from .reduction import reduced

_PLAIN_ACTIVATIONS = {"relu": "Relu", "relu6": "Relu6", "elu": "Elu", "sigmoid": "Sigmoid"}


def activated(
    job: Job, y: Tensor, bias: Tensor | None, slopes: Tensor | None, activation: str, alpha: float
) -> Tensor:
    if bias is not None:
        product, y = y, job.launch("Add", y.shape, a=y, b=bias)
        job.discard(product)
    if activation in _PLAIN_ACTIVATIONS:
        return elementwise(job, _PLAIN_ACTIVATIONS[activation], x=y)
    match activation:
        case "linear":
            return y
        case "leakyrelu":
            return elementwise(job, "LeakyRelu", x=y, alpha=alpha)
        case "prelu":
            return job.launch("Prelu", y.shape, x=y, alpha=slopes)
    raise Unsupported(f"no kernel for the activation {activation!r}")


def _swapped(job: Job, x: Tensor) -> Tensor:
    return transposed(job, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _matrix_of_each_batch(x: Tensor, batch: tuple[int, ...]) -> tuple[int, ...]:
    return View(x, batch, broadcast_strides(x.shape[:-2], batch)).items()


@plan("BatchMatMul")
def matmul(job: Job, a: Tensor, b: Tensor, *, transposeA: bool, transposeB: bool) -> Tensor:
    a, b = _swapped(job, a) if transposeA else a, b if transposeB else _swapped(job, b)
    (rows, depth), (columns, b_depth) = a.shape[-2:], b.shape[-2:]
    if depth != b_depth:
        raise ValueError(f"cannot multiply rows of {depth} by columns of {b_depth}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return job.accumulate(
        "matmul",
        (*batch, rows, columns),
        depth,
        a=a,
        b=b,
        a_view=_matrix_of_each_batch(a, batch),
        b_view=_matrix_of_each_batch(b, batch),
        rows=rows,
        columns=columns,
        depth=depth,
    )


@plan("_FusedMatMul")
def fused_matmul(
    job: Job,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    preluActivationWeights: Tensor | None = None,
    *,
    activation: str,
    leakyreluAlpha: float,
    **transposes: bool,
) -> Tensor:
    product = matmul(job, a, b, **transposes)
    return activated(job, product, bias, preluActivationWeights, activation, leakyreluAlpha)


def _arranged(
    job: Job, x: Tensor, term: str, labels: Sequence[str], sizes: Mapping[str, int]
) -> Tensor:
    """Return `x`, whose axes are `term`, with the axes `labels`. The others are summed."""
    steps = dict.fromkeys([*labels, *term], 0)
    for label, stride in zip(term, strides_of(x.shape), strict=True):
        steps[label] += stride  # a repeated label walks a diagonal
    x = job.copy(View(x, tuple(sizes[label] for label in steps), tuple(steps.values())))
    return reduced(job, "reduce_sum", x, range(len(labels), len(steps)))


@plan("Einsum")
def einsum(job: Job, *tensors: Tensor, equation: str) -> Tensor:
    operands, arrow, result = "".join(equation.split()).partition("->")
    terms = operands.split(",")
    if not arrow or "." in equation or len(terms) > 2:
        raise Unsupported("Einsum takes one or two operands, with an arrow and no ellipsis")
    sizes: dict[str, int] = {}
    for term, x in zip(terms, tensors, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            if sizes.setdefault(label, size) != size:
                raise ValueError(f"the label {label!r} has two sizes")
    if len(terms) == 1:
        return _arranged(job, tensors[0], terms[0], result, sizes)
    shared = [label for label in sizes if all(label in term for term in terms)]
    batch = [label for label in shared if label in result]
    summed = [label for label in shared if label not in result]
    matrices, labels = [], list(batch)
    for term, x in zip(terms, tensors, strict=True):
        own = [label for label in result if label in term and label not in shared]
        shape = (math.prod(sizes[label] for label in part) for part in (batch, own, summed))
        matrices.append(_arranged(job, x, term, batch + own + summed, sizes).reshape(*shape))
        labels += own
    product = matmul(job, *matrices, transposeA=False, transposeB=True)
    product = product.reshape(*(sizes[label] for label in labels))
    return transposed(job, product, [labels.index(label) for label in result])
