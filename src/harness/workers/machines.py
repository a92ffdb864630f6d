"""A model loaded on a backend, inside its worker: natively, on its device, or op by op."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends.base import Backend, Usage
from ...backends.capabilities import HoldsModels
from ...core import DTYPES, Array, Case, Shape, Tensors, as_tensor
from ...models.model import Model, Steps
from ...models.source import ModelSource, flattened
from ...reference.machine import Machine, Tensor
from ...reference.op import ANY
from .op_tasks import as_outputs


class _BackendMachine(Machine):
    """Runs a model op by op, each through `Backend.run`."""

    op: str | None = None  # of the latest call

    def __init__(self, backend: Backend, model: Model) -> None:
        self._backend = backend
        self._model = model

    def steps(self, feeds: Tensors) -> Steps:
        return self._model.steps(self, feeds)

    def run(self, case: Case) -> Sequence[Tensor]:
        self.op = case.op
        # Copies both ways, as a kernel may overwrite an input or reuse the memory of an output.
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        return [x.copy() for x in as_outputs(self._backend.run(case.op, inputs, case.attrs))]

    def usage(self) -> Usage:
        return Usage()

    def dispose(self) -> None:
        pass


class _Held:
    """One reference to a tensor on the device."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.shape: Shape = tensor.shape
        self.dtype: np.dtype[Any] = DTYPES[tensor.dtype].numpy


class _DeviceMachine(_BackendMachine):
    """Runs a model with its weights and intermediates on the device."""

    def __init__(self, backend: Backend, model: Model) -> None:
        super().__init__(backend, model)
        assert isinstance(backend, HoldsModels)
        self._device = backend
        self._before = backend.statistics()
        self._peak = 0
        self._releases: dict[int, Any] = {}
        self._weights = {id(x): self._uploaded(x) for x in model.weights() if x.dtype.name in ANY}

    def steps(self, feeds: Tensors) -> Steps:
        # A model narrows an input of another dtype, such as int64, before any op gets it.
        held: Any = {n: self._uploaded(x) if x.dtype.name in ANY else x for n, x in feeds.items()}
        return super().steps(held)

    def _hold(self, tensor: Any) -> _Held:
        held = _Held(tensor)
        self._releases[id(held)] = weakref.finalize(held, self._device.release, tensor)
        return held

    def _uploaded(self, tensor: Any) -> _Held:
        return tensor if isinstance(tensor, _Held) else self._hold(self._device.upload(tensor))

    def run(self, case: Case) -> Sequence[Tensor]:
        self.op = case.op
        held = {n: self._weights.get(id(x)) or self._uploaded(x) for n, x in case.inputs.items()}
        outputs = self._device.execute(case.op, {n: x.tensor for n, x in held.items()}, case.attrs)
        self._peak = max(self._peak, self._device.live_buffers())
        return [self._hold(output) for output in outputs]

    def read(self, tensor: Tensor) -> Array:
        if isinstance(tensor, _Held):
            return self._device.download(tensor.tensor)
        return super().read(tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        if not isinstance(held := self._weights.get(id(tensor), tensor), _Held):
            return super().view(tensor, shape)
        reshaped = held.tensor.reshape(*shape)
        self._device.retain(reshaped)
        return self._hold(reshaped)

    def usage(self) -> Usage:
        now, before = self._device.statistics(), self._before
        # The device's own peak includes a kernel's scratch buffers, but may be an earlier model's.
        peak = now.peak_buffers if now.peak_buffers > before.peak_buffers else self._peak
        return Usage(None, now.programs_compiled - before.programs_compiled, peak)

    def dispose(self) -> None:
        for release in self._releases.values():
            release()


class _NativeModel:
    op = None

    def __init__(self, backend: Backend, source: ModelSource) -> None:
        self._names, self._structured = source.outputs, source.structured
        self._loaded = backend.load_model(source)
        self.usage, self.dispose = self._loaded.usage, self._loaded.dispose

    def steps(self, feeds: Tensors) -> Steps:
        yield from ()  # the runtime doesn't say how far it has come
        outputs = self._loaded.run({name: array.copy() for name, array in feeds.items()})
        if len(outputs) != len(self._names):
            raise TypeError(f"it returned {len(outputs)} outputs, expected {len(self._names)}")
        return {
            name: flattened(x) if name in self._structured else as_tensor(x)
            for name, x in zip(self._names, outputs, strict=True)
        }


Loaded = _NativeModel | _BackendMachine


def load(backend: Backend, model: Model | ModelSource) -> Loaded:
    if isinstance(model, ModelSource):
        return _NativeModel(backend, model)
    # By its class: a wrapper that forwards unknown names must still be tested through its `run`.
    if issubclass(kind := type(backend), HoldsModels) and kind.executes_as_it_runs():
        return _DeviceMachine(backend, model)
    return _BackendMachine(backend, model)
