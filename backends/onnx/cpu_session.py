"""A session on ONNX Runtime's CPU provider, without the Python class that an app uses.

That class checks its providers and copies the session's metadata, which takes a fifth of the time
to load a small model. Its two calls into the runtime are the same from release 1.19 on.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import onnxruntime
from onnxruntime.capi import _pybind_state as native

from ...core import Array
from .providers import CPU

# Recent releases read these at a load, and so raise if an optimiser has lost an input or an output.
_CHECKING = ("input_meminfos", "output_meminfos", "input_epdevices")


class CpuSession:
    """The part of `onnxruntime.InferenceSession` that generated cases need."""

    def __init__(
        self, model: str | bytes, options: onnxruntime.SessionOptions, disabled: Iterable[str]
    ) -> None:
        is_path, reads_its_config = isinstance(model, str), False
        self._native = native.InferenceSession(options, model, is_path, reads_its_config)
        self._native.initialize_session([CPU], [{}], set(disabled))
        for name in _CHECKING:
            getattr(self._native, name, None)
        self._outputs = self._native.outputs_meta
        self._output_names = [port.name for port in self._outputs]

    def get_inputs(self) -> Any:
        return self._native.inputs_meta

    def get_overridable_initializers(self) -> Any:
        return self._native.overridable_initializers

    def get_outputs(self) -> Any:
        return self._outputs

    def run(self, outputs: list[str] | None, inputs: Mapping[str, Array]) -> Any:
        return self._native.run(outputs or self._output_names, inputs, None)

    def run_with_ort_values(self, outputs: list[str] | None, inputs: Mapping[str, Any]) -> Any:
        values = {name: value._get_c_value() for name, value in inputs.items()}
        results = self._native.run_with_ort_values(values, outputs or self._output_names, None)
        return [onnxruntime.OrtValue(result) for result in results]
