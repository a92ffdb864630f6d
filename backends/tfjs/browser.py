"""The webgl and webgpu backends of TensorFlow.js, in a tab of headless Chromium."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import Crashed, Unavailable, Unsupported, UsageError, unknown
from ...core.formats.files import read_text
from ...core.numerics import GLSL, WGSL
from ...core.processes import may_have_gpu
from ...core.tensors import Array
from ..base import Device
from ..capabilities import ON_DEVICE
from ..js.chromium import HARDWARE, SOFTWARE, Tab, find_browser
from .adapter import SCRIPTS, TfjsBackend
from .packages import UNION, Package

_OPTIONS = ("browser", "gpu", "init_script", "tfjs", "tfjs_load")
_MODULE = "tfjs/js/in_tab.mjs"
_SOFTWARE_ITERATIONS = 2**25
_SOFTWARE_RENDERER = re.compile(r"swiftshader|llvmpipe|lavapipe|basic render", re.IGNORECASE)


class BrowserBackend(TfjsBackend):
    """`init_script` is a file that runs in the tab before TensorFlow.js does.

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
        if gpu not in ("auto", "hardware", "software"):
            raise unknown("gpu setting", gpu, ("auto", "hardware", "software"))
        self._flags = {name: _flag_value(name, text) for name, text in flags.items()}
        self._init_script = read_text(Path(init_script)) if init_script else ""
        self._tab: Tab | None = None
        super().__init__(tfjs, tfjs_load)
        self._program = find_browser(browser)
        if gpu == "hardware" or (gpu == "auto" and may_have_gpu()):
            try:
                self._start_on_hardware()
                return
            except Unavailable:
                self.close()
                if gpu == "hardware":
                    raise
        self._switches: tuple[str, ...] = SOFTWARE
        self._launch()

    def setups(self, op: str) -> list[list[str]]:
        return [[ON_DEVICE]]

    def set_up(self, words: frozenset[str]) -> None:
        self.on_device = ON_DEVICE in words

    def _start_on_hardware(self) -> None:
        self._switches = HARDWARE
        self._launch()
        if (device := self.device()).software:
            raise Unavailable(f"the browser found no GPU, only {device.name}; drop gpu=hardware")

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
        self._tab = Tab(self._program, self._switches, files, _MODULE, self._init_script)
        self._browser_version = self._tab.version
        try:
            self.start(scripts=list(bundles), libraries=libraries, flags=self._flags)
        except Unavailable:
            self.close()
            raise

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if not self._tab:
            self._launch()
        assert self._tab
        try:
            reply = self._tab.exchange(message)
        except Crashed:
            self.close()
            raise
        if "crashed" in reply:  # a tab whose GPU is lost may never get another
            self.close()
        return reply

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
        device = super().device()
        return replace(
            device,
            versions={"chromium": self._browser_version, **device.versions},
            software=bool(_SOFTWARE_RENDERER.search(device.name)),
            details={**device.details, "switches": self._switches},
        )

    def close(self) -> None:
        tab, self._tab = self._tab, None
        if tab:
            tab.close()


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
