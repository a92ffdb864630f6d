"""Strided views: which element of a tensor each element of an output reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ...core import Shape
from .memory import Tensor


@dataclass(frozen=True, slots=True)
class View:
    tensor: Tensor
    shape: Shape
    strides: Shape  # in elements; zero repeats an axis, and a negative one reverses it
    offset: int = 0

    def items(self) -> tuple[int, ...]:
        """The list that the kernels' `locate` reads."""
        return (self.offset, *_merged_axes(self.shape, self.strides))

    @property
    def is_whole(self) -> bool:
        """Whether the view reads all of the tensor, in order."""
        return self.items() == (0, 1, self.tensor.size, 1)


def strides_of(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def broadcast(tensor: Tensor, shape: Shape) -> View:
    return View(tensor, shape, broadcast_strides(tensor.shape, shape))


@lru_cache(4096)
def broadcast_strides(own: Shape, shape: Shape) -> Shape:
    padded = (1,) * (len(shape) - len(own)) + own
    if len(padded) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise ValueError(f"cannot broadcast {list(own)} to {list(shape)}")
    steps = zip(padded, strides_of(padded), strict=True)
    return tuple(0 if size == 1 else stride for size, stride in steps)


@lru_cache(4096)
def _merged_axes(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """Return a count, then sizes and strides from the innermost, merged to save divisions."""
    axes: list[int] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size == 1:
            continue
        if axes and stride == axes[-2] * axes[-1]:
            axes[-2] *= size
        else:
            axes += (size, stride)
    axes = axes or [1, 1]
    return (len(axes) // 2, *axes)
