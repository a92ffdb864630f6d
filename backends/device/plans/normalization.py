"""Batch normalisation and local response normalisation."""

from ..job import Job
from ..memory import Tensor
from .creation import fill
from .elementwise import elementwise
from .plan import plan


@plan("FusedBatchNorm")
def batch_norm(
    job: Job,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Tensor | None = None,
    scale: Tensor | None = None,
    *,
    varianceEpsilon: float,
) -> Tensor:
    offset = offset or fill(job, shape=(), value=0, dtype="float32")
    scale = scale or fill(job, shape=(), value=1, dtype="float32")
    factor = elementwise(
        job, "batch_norm_factor", scale=scale, variance=variance, epsilon=varianceEpsilon
    )
    return job.launch("batch_norm", x.shape, x=x, mean=mean, factor=factor, offset=offset)


def _sum_of_neighbours(job: Job, x: Tensor, radius: int) -> Tensor:
    channels = x.shape[-1]
    terms, radius = min(2 * radius + 1, channels), min(radius, channels)
    return job.accumulate(
        "sum_of_neighbours", x.shape, terms, x=x, channels=channels, radius=radius
    )


def _response_norm(job: Job, x: Tensor, radius: int, bias: float, alpha: float) -> Tensor:
    squares = _sum_of_neighbours(job, elementwise(job, "Square", x=x), radius)
    return elementwise(job, "response_norm", squares=squares, bias=bias, alpha=alpha)


@plan("LRN")
def local_response(
    job: Job, x: Tensor, *, depthRadius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    norm = _response_norm(job, x, depthRadius, bias, alpha)
    return elementwise(job, "times_power", x=x, base=norm, exponent=-beta)


@plan("LRNGrad")
def local_response_gradient(
    job: Job,
    x: Tensor,
    y: Tensor,
    dy: Tensor,
    *,
    depthRadius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Tensor:
    """dy·norm^−beta, plus x times the sum over its neighbours of −2·alpha·beta·y·dy/norm."""
    norm = _response_norm(job, x, depthRadius, bias, alpha)
    direct = elementwise(job, "times_power", x=dy, base=norm, exponent=-beta)
    pulls = elementwise(job, "response_pull", y=y, dy=dy, norm=norm, factor=-2 * alpha * beta)
    indirect = elementwise(job, "Multiply", a=x, b=_sum_of_neighbours(job, pulls, depthRadius))
    return elementwise(job, "Add", a=direct, b=indirect)
