"""Pooling in two and three dimensions and morphological dilation, with their gradients."""

import math
from typing import Any

from ..job import Job
from ..memory import Tensor
from .creation import fill
from .layout import require_shape
from .plan import plan
from .windows import Windows, windows_over


def _fold(job: Job, kernel: str, windows: Windows, combine: str, **arguments: Any) -> Tensor:
    arguments |= windows.arguments()
    return job.accumulate(kernel, windows.result(), windows.tap_count, combine, **arguments)


def _maxima(job: Job, x: Tensor, windows: Windows, lifts: Tensor | None = None) -> Tensor:
    return _fold(job, "pool_max", windows, "Maximum", x=x, lifted=bool(lifts), lifts=lifts or x)


def _winners(
    job: Job, x: Tensor, best: Tensor, windows: Windows, lifts: Tensor | None = None
) -> Tensor:
    lifting = {"lifted": bool(lifts), "lifts": lifts or x}
    slack = 2**-10 if lifts and job.half_floats else 0.0
    return _fold(job, "winning_tap", windows, "Minimum", x=x, best=best, slack=slack, **lifting)


def _per_cell(job: Job, x: Tensor, windows: Windows) -> Tensor:
    return job.launch("divide_by_cells", windows.result(), x=x, **windows.arguments())


def _spread(job: Job, dy: Tensor, windows: Windows, winners: Tensor | None = None) -> Tensor:
    require_shape("dy", dy, windows.result())
    sizes = windows.arguments()
    axes = zip(*(sizes[name] for name in ("taps", "dilation", "stride", "outputs")), strict=True)
    nearby = [min((taps - 1) * gap // step + 1, max(count, 1)) for taps, gap, step, count in axes]
    return job.accumulate(
        "pool_back",
        windows.image,
        math.prod(nearby),
        nearby=nearby,
        dy=dy,
        routed=bool(winners),
        winners=winners or fill(job, shape=(), value=0, dtype="int32"),
        **sizes,
    )


@plan("MaxPool", "MaxPool3D")
def max_pool(job: Job, x: Tensor, **attrs: Any) -> Tensor:
    return _maxima(job, x, windows_over(x.shape, **attrs))


@plan("AvgPool", "AvgPool3D")
def average_pool(job: Job, x: Tensor, **attrs: Any) -> Tensor:
    windows = windows_over(x.shape, **attrs)
    return _per_cell(job, _fold(job, "pool_sum", windows, "Add", x=x), windows)


@plan("MaxPoolWithArgmax")
def max_pool_with_argmax(
    job: Job, x: Tensor, *, includeBatchInIndex: bool, **attrs: Any
) -> list[Tensor]:
    windows = windows_over(x.shape, **attrs)
    best = _maxima(job, x, windows)
    taps = _winners(job, x, best, windows)
    sources = job.launch(
        "source_of_tap",
        best.shape,
        tap=taps,
        count_batch=includeBatchInIndex,
        **windows.arguments(),
    )
    return [best, sources]


@plan("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_gradient(
    job: Job, dy: Tensor, input: Tensor, output: Tensor | None = None, **attrs: Any
) -> Tensor:
    windows = windows_over(input.shape, **attrs)
    return _spread(job, dy, windows, _winners(job, input, _maxima(job, input, windows), windows))


@plan("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(job: Job, dy: Tensor, input: Tensor, **attrs: Any) -> Tensor:
    windows = windows_over(input.shape, **attrs)
    return _spread(job, _per_cell(job, dy, windows), windows)


def _dilation_windows(x: Tensor, lifts: Tensor, attrs: dict[str, Any]) -> Windows:
    require_shape("filter", lifts, (*lifts.shape[:2], x.shape[-1]))
    return windows_over(x.shape, lifts.shape[:2], **attrs)


@plan("Dilation2D")
def dilation(job: Job, x: Tensor, filter: Tensor, **attrs: Any) -> Tensor:
    return _maxima(job, x, _dilation_windows(x, filter, attrs), filter)


@plan("Dilation2DBackpropInput")
def dilation_input_gradient(
    job: Job, x: Tensor, filter: Tensor, dy: Tensor, **attrs: Any
) -> Tensor:
    windows = _dilation_windows(x, filter, attrs)
    winners = _winners(job, x, _maxima(job, x, windows, filter), windows, filter)
    return _spread(job, dy, windows, winners)


@plan("Dilation2DBackpropFilter")
def dilation_filter_gradient(
    job: Job, x: Tensor, filter: Tensor, dy: Tensor, **attrs: Any
) -> Tensor:
    windows = _dilation_windows(x, filter, attrs)
    require_shape("dy", dy, windows.result())
    winners = _winners(job, x, _maxima(job, x, windows, filter), windows, filter)
    return job.accumulate(
        "sum_by_winner", filter.shape, windows.count, dy=dy, winners=winners, channels=x.shape[-1]
    )
