"""LiteRT's GPU accelerator, on WebGPU."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from ...core import Array
from ...core.errors import Unavailable, Unsupported, unknown
from ...core.installing import install_advice
from ...core.numerics import WGSL
from ...core.stderr import stderr_to_file
from ...core.text import one_line
from ..base import Device
from ..onnx.packages import importing
from ..renderers import is_software

with importing("ai_edge_litert"):
    from ai_edge_litert.compiled_model import (
        CompiledModel,
        GpuOptions,
        HardwareAccelerator,
        Options,
    )
    from ai_edge_litert.environment import Environment

    from ...models.tflite.program import Entry, Runnable
    from .base import Session, explain_loading
    from .delegates import Delegate

# Its convolutions may use Winograd's algorithm.
_SINGLE = replace(WGSL, name="litert-gpu", fast_convolution=True)
_HALF = replace(_SINGLE, name="litert-gpu, in float16", precision="float16")
_PRECISIONS = ("default", "float32")
_SWIFTSHADER = "vk_swiftshader_icd.json"
_BROWSER_FOLDERS = (
    *("/usr/lib/chromium", "/usr/lib/chromium-browser", "/usr/lib64/chromium-browser"),
    *("/opt/google/chrome", "/snap/chromium/current/usr/lib/chromium-browser"),
)
_ADAPTER = re.compile(r"Selected adapter: (.*?), arch=.*?adapterType=(.*)")
_REFUSED = re.compile(
    r"not supported by GPU delegate:\n(.*?)\n(?:No|\d+) operations will", re.DOTALL
)
_ERROR = re.compile(r"^(?:ERROR: (?:\[.*?\] )?|E\d{4} .*?\] )([^\[\n].*)", re.MULTILINE)
_REFUSALS = {
    "Some ops are not accelerated": "it leaves some ops to the CPU",
    "Variable tensors not yet supported": "it takes no op that keeps its own state",
}


def _offer_swiftshader() -> None:
    """Add Chromium's SwiftShader to Vulkan's drivers. WebGPU takes it only if there is no GPU."""
    files = (Path(folder, _SWIFTSHADER) for folder in _BROWSER_FOLDERS)
    if found := next(filter(Path.exists, files), None):
        os.environ.setdefault("VK_ADD_DRIVER_FILES", str(found))


@contextmanager
def _logged(loading: Runnable | None = None) -> Iterator[Callable[[], str]]:
    """Yield a reader of the runtime's log, which alone has the cause of an error."""
    with stderr_to_file() as file:

        def log() -> str:
            file.seek(0)
            return file.read().decode(errors="replace")

        try:
            yield log
        except RuntimeError as error:
            text = log()
            if loading:
                explain_loading(loading, text)
            if refused := [line for lines in _REFUSED.findall(text) for line in lines.splitlines()]:
                raise Unsupported(_in_its_way(refused)) from None
            for words in (words for words in _REFUSALS if words in f"{text}{error}"):
                raise Unsupported(_REFUSALS[words]) from None
            cause = "; ".join(dict.fromkeys(_ERROR.findall(text)))
            if not cause and "Failed to modify graph" in str(error):  # it warns of this only once
                raise Unsupported("it takes no tensor whose shape depends on an input") from None
            raise RuntimeError(one_line(cause or str(error).splitlines()[-1], 300)) from None


def _in_its_way(lines: list[str]) -> str:
    """Return the refusals, each of which begins with its op. Several ops are listed first."""
    reasons = sorted(set(lines))
    ops = list(dict.fromkeys(line.partition(":")[0] for line in reasons))
    return (f"it doesn't take {', '.join(ops)}. " if ops[1:] else "") + " ".join(reasons)


class _Compiled:
    def __init__(self, model: Any) -> None:
        self._model = model

    def run(self, entry: Entry, inputs: Mapping[str, Array]) -> list[Array]:
        model = self._model
        number = model.get_signature_index(entry.key) if entry.key else 0
        ins, outs = entry.inputs, entry.outputs
        with _logged():
            fed, made = model.create_input_buffers(number), model.create_output_buffers(number)
            if entry.key:
                order = model.get_signature_by_index(number)
                ins = sorted(ins, key=lambda port: order["inputs"].index(port.key))
                places = [order["outputs"].index(port.key) for port in outs]
            else:
                indices = list(dict.fromkeys(port.index for port in outs))
                places = [indices.index(port.index) for port in outs]
            for port, buffer in zip(ins, fed, strict=True):
                x, shape = inputs[port.name], buffer.get_tensor_details()["shape"]
                if list(x.shape) != shape:
                    raise Unsupported(f"its buffer for {port.name} has the fixed shape {shape}")
                buffer.write(x)
            model.run_by_index(number, fed, made)
            return [_read(made[place]) for place in places]


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    flat = buffer.read(int(np.prod(details["shape"])), np.dtype(details["dtype"]))
    return np.asarray(flat).reshape(details["shape"])


class LiteRtGpu(Delegate):
    name = "litert-gpu"
    default_examples = 100
    extra_dtypes = frozenset[str]()  # its Python API has no buffers of int16
    rare_dtypes = frozenset({"int64", "uint8"})

    def __init__(self, precision: str = "default") -> None:
        if precision not in _PRECISIONS:
            raise unknown("precision", precision, _PRECISIONS)
        _offer_swiftshader()
        self._enforces_float32, self._log = precision == "float32", ""
        try:
            if self.survives_fork():  # this process then has no device, so forks can replace it
                with ProcessPoolExecutor(1, get_context("fork")) as child:
                    self._adapter, is_half = child.submit(self._probe).result()
            else:
                self._adapter, is_half = self._probe()
        except (RuntimeError, Unsupported) as error:
            raise Unavailable(_why_not(error)) from None
        self.numeric_model = _HALF if is_half and not self._enforces_float32 else _SINGLE

    def _probe(self) -> tuple[tuple[str, bool], bool]:
        """Return the adapter's name and whether it is software, and whether it holds float16."""
        nearly_one = np.full(4, 1 + 2**-14, np.float32)  # which float16 rounds to 1
        (negated,) = self.run("tflite.NEG", {"x": nearly_one}, {})
        if not (adapter := _ADAPTER.search(self._log)):
            raise RuntimeError("it names no adapter")
        return (adapter[1], is_software(adapter[0])), bool((np.abs(negated) == 1).all())

    @cached_property
    def _environment(self) -> Any:
        return Environment.create()

    def session(self, runnable: Runnable) -> Session:
        """Compile a file for the GPU alone, since nothing tells which nodes it takes otherwise."""
        gpu = GpuOptions(enforce_f32=self._enforces_float32)
        options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=gpu)
        with _logged(runnable) as log:
            model = CompiledModel.from_buffer(
                runnable.data, environment=self._environment, options=options
            )
            self._log = self._log or log()
        return _Compiled(model)

    def device(self) -> Device:
        name, is_software = self._adapter
        precision = "float16" if self.numeric_model is _HALF else "float32"
        return replace(
            super().device(), name=name, software=is_software, details={"precision": precision}
        )


def _why_not(error: Exception) -> str:
    fix = (
        "update the GPU's driver"
        if sys.platform != "linux"
        else (
            f"it needs a GPU's Vulkan driver or Chromium's SwiftShader: {install_advice('vulkan')}"
        )
    )
    return f"the GPU accelerator doesn't start ({one_line(error, 160)}); {fix}"
