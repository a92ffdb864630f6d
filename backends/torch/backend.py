"""PyTorch in eager mode. Its kernels owe nothing to ONNX, so it also checks the bounds."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence, Set as AbstractSet
from contextlib import contextmanager
from typing import Any

from ...core import Array, Case, identical
from ...core.errors import InputChanged, Unavailable, Unsupported
from ...models.pt2.from_case import CHANNELS_LAST, STRIDED, fed
from ...models.source import ModelSource
from ..base import Device, LoadedModel
from ..capabilities import THREADED, THREADS
from ..onnx.packages import importing
from .numerics import numerics_of

with importing("torch"):
    import torch

    from .base import AtenBackend, LoadedProgram
    from .calls import CALLS
    from .programs import eager, first_line, outputs_of, program_in
    from .tensors import laid_out, to_array, to_tensor
    from .window_calls import WINDOW_CALLS

_EVERY_CALL = {f"onnx.{name}": call for name, call in (CALLS | WINDOW_CALLS).items()}
_REFUSALS = (
    "not implemented for",
    "pad should be at most half",
    "Expected more than 1 value per channel",
    "Expected more than 1 spatial element",
    "Expected reduction dim",  # an extreme of no elements
    "to have non-zero size",
    "smaller than kernel size",
    "requires contiguous input",
    "Expected X.is_contiguous",
    "Unsupported memory format",
    "view size is not compatible",  # with the strides that a setup gave
)


@contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        if reason := next((words for words in _REFUSALS if words in str(error)), None):
            raise Unsupported(reason) from None
        raise


@contextmanager
def _ending_if_lost(device: torch.device) -> Iterator[None]:
    """End the process after an error that its device never gets over, as a failed CUDA assertion.

    Every later call would raise the same, and be blamed for it.
    """
    try:
        yield
    except RuntimeError as error:
        try:
            torch.ones(1, device=device).item()
        except RuntimeError:
            print(f"the device is lost: {first_line(error)}", file=sys.stderr, flush=True)
            os._exit(1)
        raise


class _Loaded(LoadedProgram):
    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        with _ending_if_lost(self._device):
            return super().run(inputs)


class Torch(AtenBackend):
    name = "torch"

    def __init__(self, device: str = "cpu") -> None:
        try:
            self._device = torch.empty(1, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise Unavailable(f"torch can't use the device {device}: {error}") from None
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
        return {*_EVERY_CALL, *super().ops()}

    def setups(self, op: str) -> Sequence[Sequence[str]]:
        return *super().setups(op), [THREADED]

    def set_up(self, words: frozenset[str]) -> None:
        super().set_up(words)
        torch.set_num_threads(THREADS if THREADED in words else 1)

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        if op not in _EVERY_CALL:
            return super().run(op, inputs, attrs)
        with _ending_if_lost(self._device):
            return self._run_onnx(op, inputs, attrs)

    def _run_onnx(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        tensors = {name: self._laid_out(to_tensor(x)) for name, x in inputs.items()}
        listed = [x for name, x in tensors.items() if name.isdigit()]
        named = {name: x for name, x in tensors.items() if not name.isdigit()}
        with _declining():
            outputs = _EVERY_CALL[op](*listed, **named, **attrs)
        for name, tensor in tensors.items():
            if not identical(to_array(tensor), inputs[name]):
                raise InputChanged(name)
        return [to_array(y) for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    def _laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        is_last = CHANNELS_LAST in self.setup and tensor.ndim > 2
        order = (0, *range(2, tensor.ndim), 1) if is_last else ()
        return laid_out(tensor.to(self._device), order, STRIDED in self.setup)

    def run_case(self, case: Case) -> Sequence[Array]:
        with _ending_if_lost(self._device), _declining():
            program = self.program_of(case)
            return outputs_of(program, eager(program, self._device), fed(case), self._device)

    def load_model(self, source: ModelSource) -> LoadedModel:
        program = program_in(source)
        return _Loaded(program, eager(program, self._device), self._device)

    def device(self) -> Device:
        if self._device.type == "cuda":
            name = torch.cuda.get_device_name(self._device)
        else:
            name = f"{self._device} ({torch.backends.cpu.get_cpu_capability()})"
        return Device(name, {"torch": str(torch.__version__)})
