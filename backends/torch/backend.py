"""PyTorch in eager mode. Its kernels owe nothing to ONNX, so it also checks the bounds."""

from collections.abc import Mapping, Sequence, Set as AbstractSet
from typing import Any

import numpy as np

from ...core import DTYPES, Array, dtype_name, identical
from ...core.errors import InputChanged, Unavailable, Unsupported
from ..base import Backend, Device
from ..capabilities import THREADED, THREADS
from ..onnx.packages import importing
from .numerics import numerics_of

with importing("torch"):
    import torch

    from .calls import CALLS
    from .window_calls import WINDOW_CALLS

STRIDED, CHANNELS_LAST = "strided", "channels-last"
_EVERY_CALL = {f"onnx.{name}": call for name, call in (CALLS | WINDOW_CALLS).items()}
_REFUSALS = (
    "not implemented for",
    "pad should be at most half",
    "Expected more than 1 value per channel",
    "Expected more than 1 spatial element",
    "Expected reduction dim",  # an extreme of no elements
    "to have non-zero size",
    "smaller than kernel size",
)


class Torch(Backend):
    name = "torch"

    def __init__(self, device: str = "cpu") -> None:
        try:
            self._device = torch.empty(1, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise Unavailable(f"torch can't use the device {device}: {error}") from None
        self._setup: frozenset[str] = frozenset()
        self.extra_dtypes = frozenset(filter(self._has_dtype, ("bfloat16", "float64")))
        self.numeric_model = numerics_of(
            self._device.type,
            tf32_products=torch.backends.cuda.matmul.allow_tf32,
            tf32_convolutions=torch.backends.cudnn.allow_tf32,
        )

    def _has_dtype(self, name: str) -> bool:
        """Say whether the device computes in a dtype. Apple's GPUs have no float64."""
        try:
            torch.ones(1, dtype=getattr(torch, name), device=self._device).mul(2).cpu()
        except (RuntimeError, TypeError):
            return False
        return True

    def ops(self) -> AbstractSet[str]:
        return _EVERY_CALL.keys()

    def setups(self, op: str) -> Sequence[Sequence[str]]:
        return [STRIDED, CHANNELS_LAST], [THREADED]

    def set_up(self, words: frozenset[str]) -> None:
        self._setup = words
        torch.set_num_threads(THREADS if THREADED in words else 1)

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        tensors = {name: self._laid_out(_to_tensor(x)) for name, x in inputs.items()}
        listed = [x for name, x in tensors.items() if name.isdigit()]
        named = {name: x for name, x in tensors.items() if not name.isdigit()}
        try:
            outputs = _EVERY_CALL[op](*listed, **named, **attrs)
        except (RuntimeError, ValueError, IndexError) as error:
            if reason := next((words for words in _REFUSALS if words in str(error)), None):
                raise Unsupported(reason) from None
            raise
        for name, tensor in tensors.items():
            if not identical(_to_array(tensor), inputs[name]):
                raise InputChanged(name)
        return [_to_array(y) for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    def _laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.to(self._device)
        if STRIDED in self._setup:  # every other element of a larger tensor, and not from its start
            return torch.stack([torch.ones_like(tensor), tensor], -1)[..., 1]
        if CHANNELS_LAST in self._setup and tensor.ndim > 2:
            return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        return tensor

    def device(self) -> Device:
        if self._device.type == "cuda":
            name = torch.cuda.get_device_name(self._device)
        else:
            name = f"{self._device} ({torch.backends.cpu.get_cpu_capability()})"
        return Device(name, {"torch": str(torch.__version__)})


def _to_tensor(array: Array) -> torch.Tensor:
    if dtype_name(array) == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _to_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).cpu().numpy()).view(DTYPES["bfloat16"].numpy)
    return np.array(tensor.cpu().numpy())
