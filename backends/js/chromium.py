"""A runtime in a tab of headless Chromium, started with Playwright. tab.mjs is the other end."""

import base64
import contextlib
import io
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ...core.errors import Crashed, Unavailable
from ...core.installing import install_advice
from ...core.processes import environment, scratch_folder
from ...core.text import one_line
from . import wire
from .loopback import Loopback

VARIABLE = "KERNELPROOF_BROWSER"
_NAMES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    *("microsoft-edge", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
)
_FIX = f"{install_advice('chromium')}, or set {VARIABLE} to a browser's path"
_PIECE = 1 << 24  # characters of base64 in one message, far below the protocol's limit

_HERE = Path(__file__).parent
_OWN_FILES = {"tab.html": _HERE / "tab.html"} | {f"js/{f.name}": f for f in _HERE.glob("*.mjs")}

_UNUSED_FEATURES = (
    # These cost a renderer process each, at every start.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "InitialWebUI"),
    *("WebUIReloadButton", "SpareRendererForSitePerProcess"),
    # These reach for the network. Playwright lists them too, but the last list given wins.
    *("OptimizationHints", "NetworkTimeServiceQuerying", "AimEnabled", "PreconnectToSearch"),
    "MediaRouter",
)
_COMMON = (
    "--enable-unsafe-webgpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu-watchdog",  # the harness keeps the deadline
    "--disable-gpu-shader-disk-cache",
    f"--disable-features={','.join(_UNUSED_FEATURES)}",
)
_VULKAN = ("--use-angle=vulkan", "--enable-features=Vulkan", "--disable-vulkan-surface")
HARDWARE = ("--enable-gpu", "--ignore-gpu-blocklist", *(_VULKAN if sys.platform == "linux" else ()))
# Without the last three, WebGPU starts and then reads back zeros.
SOFTWARE = (
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),
    *("--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-webgpu-adapter=swiftshader"),
)


def find_browser(given: str | None) -> str:
    if given := given or os.environ.get(VARIABLE):
        if path := shutil.which(given):
            return path
        raise Unavailable(f"the browser {given} is not a program that can be run; {_FIX}")
    if path := next(filter(None, map(shutil.which, _NAMES)), None):
        return path
    raise Unavailable(f"no Chromium or Chrome is on PATH; {_FIX}")


class Tab:
    """A tab that runs the script `module`, which is among the `files` that it may load.

    Those are by their paths under backends/, as scripts import each other. Raises Unavailable.
    """

    def __init__(
        self,
        program: str,
        switches: Sequence[str],
        files: Mapping[str, Path],
        module: str,
        init_script: str,
    ) -> None:
        try:
            from playwright.sync_api import Error, sync_playwright
        except ImportError:
            fix = "pip install playwright"
            raise Unavailable(f"Playwright is not installed; run `{fix}`") from None
        with contextlib.ExitStack() as stack:
            server = Loopback({**_OWN_FILES, **files})
            stack.callback(server.close)
            scratch = stack.enter_context(scratch_folder("browser", short=True))
            # Compiling Playwright's driver is a third of the time that a start takes.
            with environment(TMPDIR=scratch, NODE_COMPILE_CACHE=user_cache_path("kernelproof")):
                playwright = stack.enter_context(sync_playwright())
            try:
                browser = playwright.chromium.launch(
                    executable_path=program, args=[*_COMMON, *switches]
                )
                self.version = browser.version
                self._tab = browser.new_page(no_viewport=True)
                if init_script:
                    self._tab.add_init_script(init_script)
                self.url = server.url
                self._tab.goto(f"{server.url}tab.html")
                self._tab.evaluate("async url => void await import(url)", server.url + module)
            except Error as error:
                complaints = re.findall(r"\[err\] (.+)", str(error))
                cause = one_line(complaints[-1], 200) if complaints else _cause(error)
                raise Unavailable(f"{program} did not start: {cause}; {_FIX}") from None
            self.close = stack.pop_all().close

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send a message and return the reply. Raises Crashed."""
        text = base64.b64encode(b"".join(wire.encode(message))).decode()
        *first, last = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        try:
            for piece in first:
                self._tab.evaluate("piece => mailbox.put(piece)", piece)
            pieces = [self._tab.evaluate("a => mailbox.send(...a)", [last, _PIECE])]
            while len(pieces[-1]) == _PIECE:
                pieces.append(self._tab.evaluate("size => mailbox.take(size)", _PIECE))
        except Exception as error:  # a bare one, if Playwright's own process has gone
            raise Crashed(f"the browser was lost: {_cause(error)}") from None
        return wire.decode(io.BytesIO(base64.b64decode("".join(pieces))).read)


def _cause(error: Exception) -> str:
    """Return the first line of Playwright's long log, without the name of the call."""
    return one_line(re.sub(r"^\w+\.\w+: ", "", str(error).partition("\n")[0]), 200)
