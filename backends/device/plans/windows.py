"""Where the windows of a convolution or a pool lie, from TensorFlow.js's attributes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ....core import Shape
from ..job import Job
from ..memory import Tensor
from .layout import transposed

Sizes: TypeAlias = int | Sequence[int]

_ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "round": lambda x: math.floor(x + 0.5)}


@dataclass(frozen=True)
class Windows:
    """Windows over a channels-last image, with an entry for each of its spatial axes."""

    image: Shape
    taps: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    outputs: Shape

    @property
    def tap_count(self) -> int:
        return math.prod(self.taps)

    @property
    def count(self) -> int:
        return self.image[0] * math.prod(self.outputs)

    def result(self, channels: int | None = None) -> Shape:
        return (self.image[0], *self.outputs, self.image[-1] if channels is None else channels)

    def arguments(self) -> dict[str, Any]:
        """Return the windows as the kernels take them: always in three dimensions."""
        missing = 3 - len(self.taps)
        ones = (1,) * missing
        return {
            "channels": self.image[-1],
            "size": ones + self.image[1:-1],
            "taps": ones + self.taps,
            "stride": ones + self.stride,
            "dilation": ones + self.dilation,
            "before": (0,) * missing + self.before,
            "outputs": ones + self.outputs,
        }


def windows_over(
    image: Sequence[int],
    filterSize: Sizes,
    strides: Sizes,
    pad: str | int | Sequence[Sequence[int]],
    dilations: Sizes = 1,
    dimRoundingMode: str | None = None,
    dataFormat: str = "NHWC",
) -> Windows:
    """Return the windows over a channels-last image. `dataFormat` is that of an explicit `pad`."""
    sizes = image[1:-1]
    taps, stride, dilation = (
        (value,) * len(sizes) if isinstance(value, int) else tuple(value)
        for value in (filterSize, strides, dilations)
    )
    before, outputs = [], []
    for axis, size in enumerate(sizes):
        span = (taps[axis] - 1) * dilation[axis] + 1
        if pad == "same":
            needed = max(span - (size % stride[axis] or stride[axis]), 0)
            low, high = needed // 2, needed - needed // 2
        elif isinstance(pad, str | int):
            low = high = 0 if isinstance(pad, str) else pad
        else:
            low, high = pad[axis + (2 if is_channels_first(dataFormat) else 1)]
        steps = (low + size + high - span) / stride[axis]
        before.append(low)
        outputs.append(max(_ROUNDINGS[dimRoundingMode or "floor"](steps) + 1, 0))
    return Windows(tuple(image), taps, stride, dilation, tuple(before), tuple(outputs))


def is_channels_first(data_format: str) -> bool:
    return data_format.startswith("NC")


def channels_last(job: Job, x: Tensor, data_format: str) -> Tensor:
    return transposed(job, x, (0, *range(2, x.rank), 1)) if is_channels_first(data_format) else x


def in_format(job: Job, x: Tensor, data_format: str) -> Tensor:
    order = (0, x.rank - 1, *range(1, x.rank - 1))
    return transposed(job, x, order) if is_channels_first(data_format) else x
