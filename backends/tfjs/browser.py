"""The webgl and webgpu backends of TensorFlow.js, in a tab of headless Chromium."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core import Array
from ...core.errors import Unavailable, Unsupported, UsageError, unknown
from ...core.numerics import GLSL, WGSL
from ..base import Device
from ..capabilities import ON_DEVICE
from ..js.browser import Browser
from .adapter import SCRIPTS, TfjsBackend
from .packages import UNION, Package

_OPTIONS = ("browser", "gpu", "init_script", "tfjs", "tfjs_load")
_MODULE = "tfjs/js/in_tab.mjs"
_SOFTWARE_ITERATIONS = 2**25


class BrowserBackend(TfjsBackend):
    """TensorFlow.js in a browser. `init_script` is a file that runs in the tab first.

    Options in capitals are flags of TensorFlow.js, as in `tfjs-webgl:WEBGL_PACK=false`.
    """

    def __init__(
        self,
        tfjs: str | None = None,
        tfjs_load: str | None = None,
        browser: str | None = None,
        gpu: str = "auto",
        init_script: str | None = None,
        **flags: str,
    ) -> None:
        self._browser = Browser(browser, gpu, init_script)
        self._flags = {name: _flag_value(name, text) for name, text in flags.items()}
        super().__init__(tfjs, tfjs_load)
        self._browser.choose_gpu(self._launch, self.close, self.device)

    def setups(self, op: str) -> list[list[str]]:
        return [[ON_DEVICE]]

    def set_up(self, words: frozenset[str]) -> None:
        self.on_device = ON_DEVICE in words

    def _launch(self) -> None:
        files = {f"tfjs/js/{path.name}": path for path in SCRIPTS.iterdir()}
        bundles = {f"load/{index}.js": _bundle(p) for index, p in enumerate(self.packages)}
        files |= bundles
        libraries: dict[str, str | None] = {}  # None: the union package has brought it
        for name in (f"{UNION}-converter", f"{UNION}-layers"):
            if any(package.name in (UNION, name) for package in self.packages):
                libraries[name] = None
            elif (package := Package.read(self.folder / "node_modules" / name)) and package.bundle:
                libraries[name] = f"{name}.js"
                files[f"{name}.js"] = package.path / package.bundle
        self._browser.open(files, _MODULE)
        try:
            self.start(scripts=list(bundles), libraries=libraries, flags=self._flags)
        except Unavailable:
            self.close()
            raise

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if not self._browser.is_open:
            self._launch()
        return self._browser.exchange(message)

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        # LRNGrad loops over the depth twice for each element. A GPU copes; on a software
        # renderer a right answer would take minutes, and be reported as a hang.
        if op == "LRNGrad" and self.device().software:
            x = inputs["x"]
            if x.size * x.shape[-1] ** 2 > _SOFTWARE_ITERATIONS:
                raise Unsupported(
                    "LRNGrad over so many channels is too slow on a software renderer"
                )
        return super().run(op, inputs, attrs)

    def device(self) -> Device:
        return self._browser.described(super().device())

    def close(self) -> None:
        self._browser.close()


def _flag_value(name: str, text: str) -> bool | float:
    if not name.isupper():
        raise unknown("option", name, _OPTIONS)
    if not re.fullmatch(r"true|false|-?(0|[1-9]\d*)(\.\d+)?", text):
        raise UsageError(f"{name}={text}: a flag of TensorFlow.js is true, false or a number")
    value: bool | float = json.loads(text)
    return value


def _bundle(package: Package) -> Path:
    if not package.bundle or not (script := package.path / package.bundle).is_file():
        raise Unavailable(
            f"{package.path} has no script for browsers; install it again, or don't load it"
        )
    return script


class TfjsWebgl(BrowserBackend):
    name = "tfjs-webgl"
    tfjs_name = "webgl"
    # Its packed convolution shaders start from 1e-15, to work around a driver's fault.
    numeric_model = replace(GLSL, convolution_offset=1e-15)
    default_examples = 48


class TfjsWebgpu(BrowserBackend):
    name = "tfjs-webgpu"
    tfjs_name = "webgpu"
    numeric_model = WGSL
    default_examples = 64
