"""The browser behind a backend: which program, which GPU, and its one tab."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import Crashed, Unavailable, unknown
from ...core.formats.files import read_text
from ...core.processes import may_have_gpu
from ..base import Device
from ..renderers import is_software
from .chromium import HARDWARE, SOFTWARE, Tab, find_browser

_GPU_SETTINGS = ("auto", "hardware", "software")


class Browser:
    """A headless browser, set up by a backend's options. `init_script` runs in the tab first."""

    def __init__(
        self, program: str | None, gpu: str, init_script: str | None, switches: Sequence[str] = ()
    ) -> None:
        if gpu not in _GPU_SETTINGS:
            raise unknown("gpu setting", gpu, _GPU_SETTINGS)
        self._program, self._gpu, self._own_switches = program, gpu, switches
        self._init_script = read_text(Path(init_script)) if init_script else ""
        self._switches: tuple[str, ...] = SOFTWARE
        self._tab: Tab | None = None
        self._versions: dict[str, str] = {}

    @property
    def is_open(self) -> bool:
        return self._tab is not None

    def choose_gpu(
        self, start: Callable[[], None], stop: Callable[[], None], device: Callable[[], Device]
    ) -> None:
        """Start the backend on the hardware if there is any, and else on a software renderer."""
        self._program = find_browser(self._program)
        if self._gpu == "hardware" or (self._gpu == "auto" and may_have_gpu()):
            self._switches = HARDWARE
            try:
                start()
                if not (found := device()).software:
                    return
                raise Unavailable(f"the browser found no GPU, only {found.name}; drop gpu=hardware")
            except Unavailable:
                stop()
                if self._gpu == "hardware":
                    raise
        self._switches = SOFTWARE
        start()

    def open(self, files: Mapping[str, Path], module: str) -> str:
        """Run the module in a new browser, and return the address of `files`."""
        self.close()
        assert self._program
        switches = [*self._switches, *self._own_switches]
        self._tab = Tab(self._program, switches, files, module, self._init_script)
        self._versions = {"chromium": self._tab.version}
        return self._tab.url

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        assert self._tab
        try:
            reply = self._tab.exchange(message)
        except Crashed:
            self.close()
            raise
        if "crashed" in reply:  # a tab whose GPU is lost may never get another
            self.close()
        return reply

    def described(self, device: Device) -> Device:
        return replace(
            device,
            versions={**self._versions, **device.versions},
            software=is_software(device.name),
            details={**device.details, "switches": self._switches},
        )

    def close(self) -> None:
        tab, self._tab = self._tab, None
        if tab:
            tab.close()
