"""Between NumPy's arrays and PyTorch's tensors."""

import numpy as np
import torch

from ...core import DTYPES, Array, dtype_name
from ...models.pt2.program import Input


def to_tensor(array: Array) -> torch.Tensor:
    if dtype_name(array) == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy()) if array.size else _empty(array)


def _empty(array: Array) -> torch.Tensor:
    """Return an empty tensor with PyTorch's own strides. NumPy's are all 0."""
    return torch.empty(array.shape, dtype=getattr(torch, dtype_name(array)))


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy(), order="C").view(DTYPES["bfloat16"].numpy)
    return np.array(tensor.numpy(), order="C")


def laid_out(tensor: torch.Tensor, order: tuple[int, ...], is_strided: bool) -> torch.Tensor:
    """Return a tensor with its axes in this order in memory, or with gaps between its elements."""
    if is_strided:  # every other element of a larger tensor, and not from its start
        return torch.stack([torch.ones_like(tensor), tensor], -1)[..., 1]
    return (
        tensor.permute(order).contiguous().permute(np.argsort(order).tolist()) if order else tensor
    )


def as_input(array: Array, spec: Input, device: torch.device | str = "cpu") -> torch.Tensor:
    return laid_out(to_tensor(array).to(device), spec.order, spec.is_strided)
