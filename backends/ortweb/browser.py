"""The WebGPU provider of onnxruntime-web, in a tab of headless Chromium."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.errors import Unsupported
from ...core.numerics import WGSL
from ...models.source import ModelSource
from ..base import Device
from ..js.browser import Browser
from ..onnx.packages import importing
from .adapter import SCRIPTS, TIERING, OrtWebBackend, OrtWebError, as_bytes

with importing("onnx"):
    import onnx

    from ..onnx.models import proto_of
    from ..onnx.one_node import Session, choice
    from ..onnx.placement import on_host

_MODULE = "ortweb/js/in_tab.mjs"
_NO_FALLBACK = "fallback to CPU EP has been explicitly disabled"
_MOST_SHADERS = 600  # it keeps each for good, which would outgrow the memory cap
_LAUNCHES_PER_BROWSER = 16  # which never unloads a copy of the runtime


class OrtWebGpu(OrtWebBackend):
    """onnxruntime-web on WebGPU. `implementation` is `jsep` (JavaScript) or `native` (C++)."""

    name = "ortweb-webgpu"
    numeric_model = WGSL
    default_examples = 96
    preferred_opset = 17  # as most models have; it gives opset 22's Conv and pools to the CPU
    extra_dtypes = frozenset({"uint32"})

    def __init__(
        self,
        implementation: str = "jsep",
        ortweb: str | None = None,
        wasm_paths: str | None = None,
        optimize: str = "on",
        weights: str = "both",
        browser: str | None = None,
        gpu: str = "auto",
        init_script: str | None = None,
    ) -> None:
        self.implementation = choice("implementation", implementation, "jsep", "native")
        super().__init__(implementation, ortweb, wasm_paths, optimize, weights)
        self._browser = Browser(browser, gpu, init_script, [f"--js-flags={TIERING}"])
        self._latest: dict[str, Any] = {}  # the result of a run
        self._url, self._launches = "", 0
        self._browser.choose_gpu(self.start, self.close, self.device)
        has_halves = self.description.get("details", {}).get("shader_f16")
        self.rare_dtypes = {"int8", "uint8", "int64", *(() if has_halves else ["float16"])}

    def launch(self) -> tuple[str, str, str]:
        parts = (self.parts.bundle, self.parts.loader, self.parts.binary)
        files = {f"ortweb/js/{path.name}": path for path in SCRIPTS.iterdir()}
        if not self._browser.is_open or self._launches >= _LAUNCHES_PER_BROWSER:
            files |= {f"dist/{path.name}": path for path in parts}
            self._url, self._launches = self._browser.open(files, _MODULE), 0
        self._latest, self._launches = {}, self._launches + 1
        bundle, loader, binary = (f"{self._url}dist/{path.name}" for path in parts)
        return f"{bundle}?{self._launches}", loader, binary  # a new address gives a new copy

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        reply = self._browser.exchange(message)
        self._latest = reply.get("result", {}) if message["command"] == "run" else self._latest
        return reply

    def stop(self) -> None:
        self._browser.close()

    def session_options(self, source: ModelSource | None = None) -> dict[str, Any]:
        # As in an app, the CPU takes a model's nodes that WebGPU lacks. In a test of WebGPU, no.
        strict = {} if source else {"extra": {"session": {"disable_cpu_ep_fallback": "1"}}}
        return super().session_options(source) | strict

    def prepare(self, model: onnx.ModelProto) -> Session:
        if self._latest.get("compiled", 0) > _MOST_SHADERS:
            self.forget_runtime()
        try:
            return super().prepare(model)
        except OrtWebError as error:
            if _NO_FALLBACK in str(error):
                raise Unsupported("it falls back to the CPU") from None
            raise

    def ran_on_host(self) -> bool:
        return bool(self._latest.get("onHost"))

    def host_nodes(self, source: ModelSource) -> Sequence[tuple[str, str]]:
        model = proto_of(source)
        data, options = as_bytes(model.SerializeToString()), self.session_options(source)
        log = self.call("logOfLoading", model=data, options=options | {"logSeverityLevel": 0})
        return on_host(log["lines"], model)

    def device(self) -> Device:
        device = self._browser.described(super().device())
        return replace(device, details={**device.details, "implementation": self.implementation})
