"""A page in headless Chromium, started with Playwright."""

import base64
import contextlib
import fcntl
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from ...core.errors import Crashed, Unavailable, one_line
from .loopback import Loopback

VARIABLE = "KERNELPROOF_BROWSER"
_NAMES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    *("microsoft-edge", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
)
_FIX = f"install Chromium (sudo apt-get install chromium), or set {VARIABLE} to a browser's path"
_PIECE = 1 << 24  # characters of base64 in one message, far below the protocol's limit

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


def may_have_gpu() -> bool:
    devices = Path("/dev")
    return sys.platform != "linux" or any(
        any(devices.glob(pattern)) for pattern in ("dri/renderD*", "nvidia[0-9]*", "dxg")
    )


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A folder for the browser's profile. A killed worker can't remove its own: the next does."""
    parent, prefix = Path(tempfile.gettempdir()), f"kernelproof-browser-{os.getuid()}-"
    for claim in parent.glob(f"{prefix}*/claimed"):
        with contextlib.suppress(OSError), claim.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(claim.parent)
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / "new").open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            (folder / "new").rename(folder / "claimed")
            yield folder


@contextlib.contextmanager
def _environment(**variables: Path) -> Iterator[None]:
    """For the processes started meanwhile."""
    previous = os.environ.copy()
    os.environ.update({name: str(path) for name, path in variables.items()})
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)


class Page:
    """`files` are all that it can load; it opens page.html. Raises Unavailable."""

    def __init__(
        self, program: str, switches: Sequence[str], files: Mapping[str, Path], init_script: str
    ) -> None:
        try:
            from playwright.sync_api import Error, sync_playwright
        except ImportError:
            fix = "pip install playwright"
            raise Unavailable(f"Playwright is not installed; run `{fix}`") from None
        with contextlib.ExitStack() as stack:
            server = Loopback(files)
            stack.callback(server.close)
            scratch = stack.enter_context(_scratch_folder())
            # Compiling Playwright's driver is a third of the time that a start takes.
            with _environment(TMPDIR=scratch, NODE_COMPILE_CACHE=user_cache_path("kernelproof")):
                playwright = stack.enter_context(sync_playwright())
            try:
                browser = playwright.chromium.launch(
                    executable_path=program, args=[*_COMMON, *switches]
                )
                self.version = browser.version
                self._page = browser.new_page(no_viewport=True)
                if init_script:
                    self._page.add_init_script(init_script)
                self._page.goto(f"{server.url}page.html")
            except Error as error:
                complaints = re.findall(r"\[err\] (.+)", str(error))
                cause = one_line(complaints[-1], 200) if complaints else _cause(error)
                raise Unavailable(f"{program} did not start: {cause}; {_FIX}") from None
            self.close = stack.pop_all().close

    def exchange(self, request: bytes) -> bytes:
        """The reply of js/page.mjs. Raises Crashed."""
        text = base64.b64encode(request).decode()
        *first, last = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        try:
            for piece in first:
                self._page.evaluate("piece => mailbox.put(piece)", piece)
            pieces = [self._page.evaluate("a => mailbox.send(...a)", [last, _PIECE])]
            while len(pieces[-1]) == _PIECE:
                pieces.append(self._page.evaluate("size => mailbox.take(size)", _PIECE))
        except Exception as error:  # a bare one, if Playwright's own process has gone
            raise Crashed(f"the browser was lost: {_cause(error)}") from None
        return base64.b64decode("".join(pieces))


def _cause(error: Exception) -> str:
    """The first line of Playwright's long log, without the name of the call."""
    return one_line(re.sub(r"^\w+\.\w+: ", "", str(error).partition("\n")[0]), 200)
