"""Non-maximum suppression. Each choice depends on the last, so it runs on the host."""

from typing import Any

import numpy as np

from ....core import Array
from ..job import Job
from ..memory import Tensor
from .layout import require_shape
from .plan import plan


def _choose(
    job: Job,
    boxes: Tensor,
    scores: Tensor,
    *,
    maxOutputSize: int,
    iouThreshold: float,
    scoreThreshold: float,
    softNmsSigma: float = 0,
) -> tuple[Array, Array]:
    """The boxes taken, best first, and the score that each had by then."""
    require_shape("boxes", boxes, (scores.size, 4))
    corners, merit = job.download(boxes), job.download(scores)
    low = np.minimum(corners[:, :2], corners[:, 2:])
    high = np.maximum(corners[:, :2], corners[:, 2:])
    taken: list[int] = []
    with np.errstate(all="ignore"):
        area = np.prod(high - low, axis=1)
        left = np.flatnonzero(merit > scoreThreshold)
        while left.size and len(taken) < maxOutputSize:
            best = left[merit[left].argmax()]
            taken.append(best)
            left = left[left != best]
            sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
            common = np.prod(sides.clip(min=0), axis=1)
            overlap = np.where(common > 0, common / (area[left] + area[best] - common), 0)
            if softNmsSigma > 0:
                merit[left] *= np.exp(-0.5 / softNmsSigma * overlap * overlap)
                left = left[merit[left] > scoreThreshold]
            else:
                left = left[overlap <= iouThreshold]
    return np.array(taken, np.int32), merit[taken]


@plan("NonMaxSuppressionV3", on_host=True)
def indices(job: Job, **arguments: Any) -> Tensor:
    return job.upload(_choose(job, **arguments)[0])


@plan("NonMaxSuppressionV4", on_host=True)
def indices_and_count(job: Job, *, padToMaxOutputSize: bool, **arguments: Any) -> list[Tensor]:
    taken, _ = _choose(job, **arguments)
    missing = arguments["maxOutputSize"] - taken.size if padToMaxOutputSize else 0
    return [job.upload(np.pad(taken, (0, missing))), job.upload(np.array(taken.size, np.int32))]


@plan("NonMaxSuppressionV5", on_host=True)
def indices_and_scores(job: Job, **arguments: Any) -> list[Tensor]:
    return [job.upload(part) for part in _choose(job, **arguments)]
