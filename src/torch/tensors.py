"""Tensors from arrays, in the layouts that a kernel meets in a model."""

import math
from enum import StrEnum
from typing import Any

import numpy as np
import torch

from ..core import Array, dtype_name

_GUARD = 64  # elements after a tensor, and between the rows of a sliced one there are three
_BETWEEN_ROWS = 3


class Layout(StrEnum):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # its last two axes are swapped in memory
    PERMUTED = "permuted"  # the two before the last are, as heads and positions often are
    SLICED = "sliced"  # it is some columns of a wider tensor
    STRIDED = "strided"  # it is every other element
    OFFSET = "offset"  # it starts one element into its storage, and so is not aligned
    EXPANDED = "expanded"  # all its strides are 0, as in the gradient of a sum

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= {Layout.TRANSPOSED: 2, Layout.SLICED: 2, Layout.PERMUTED: 3}.get(
            self, 0
        )


def name_of_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_torch(array: Array) -> torch.Tensor:
    """Return a tensor on the CPU, which may share the array's memory."""
    plain = np.require(array, requirements=["C", "W"])
    bits = torch.from_numpy(plain.view(f"i{min(plain.itemsize, 8)}"))
    return bits.view(getattr(torch, dtype_name(array)))


def _geometry(shape: tuple[int, ...], layout: Layout) -> tuple[list[int], int]:
    """Return the strides and the offset."""
    order, room = list(range(len(shape))), [max(size, 1) for size in shape]
    if layout is Layout.TRANSPOSED:
        order[-2:] = order[-1], order[-2]
    elif layout is Layout.PERMUTED:
        order[-3:-1] = order[-2], order[-3]
    elif layout is Layout.SLICED:
        room[-1] += _BETWEEN_ROWS
    step, strides = {Layout.STRIDED: 2, Layout.EXPANDED: 0}.get(layout, 1), [0] * len(shape)
    for axis in reversed(order):
        strides[axis], step = step, step * room[axis]
    return strides, int(layout is Layout.OFFSET)


class Placed:
    """A tensor in a layout, with NaN around its elements so that a stray read shows."""

    def __init__(self, values: torch.Tensor, layout: Layout, device: torch.device) -> None:
        shape = tuple(values.shape)
        self._geometry = (
            shape,
            *_geometry(shape, layout if layout.fits(shape) else Layout.CONTIGUOUS),
        )
        _, strides, offset = self._geometry
        span = max(math.prod(shape), *(n * step for n, step in zip(shape, strides, strict=True)), 1)
        self._junk = math.nan if values.is_floating_point() else 0  # an index must stay in range
        self._storage = torch.empty(offset + span + _GUARD, dtype=values.dtype, device=device)
        self._storage.fill_(self._junk)
        if layout is Layout.EXPANDED:
            self._storage[: min(values.numel(), 1)] = values.ravel()[:1]
        else:
            self._storage.as_strided(*self._geometry).copy_(values)

    def tensor(self) -> torch.Tensor:
        """Return it as a tensor that is no view, so that autograd lets a kernel write to it."""
        shape, strides, offset = self._geometry
        return self._storage.new_empty(0).set_(
            self._storage.untyped_storage(), offset, shape, strides
        )

    def has_stray_writes(self) -> bool:
        """Say whether anything around its elements has changed."""
        shape, strides, offset = self._geometry
        is_own = torch.zeros(len(self._storage), dtype=torch.bool, device=self._storage.device)
        is_own.as_strided(shape, strides, offset).fill_(True)
        is_junk = self._storage.isnan() if self._junk else self._storage == 0
        return not bool(is_junk.logical_or_(is_own).all())


class _Entered(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, leaf: torch.Tensor, holder: list[torch.Tensor]) -> torch.Tensor:
        return holder[0]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


def with_gradient(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the tensor as the result of an earlier layer, and the leaf that gets its gradient.

    A leaf itself may not be written in place.
    """
    leaf = tensor.new_zeros(()).expand(tensor.shape).requires_grad_()
    return _Entered.apply(leaf, [tensor]), leaf
