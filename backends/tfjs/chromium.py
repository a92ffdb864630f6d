"""A page in headless Chromium, started with Playwright."""

import contextlib
import fcntl
import os
import queue
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...core.errors import Crashed, Unavailable, one_line
from .loopback import Loopback

VARIABLE = "KERNELPROOF_BROWSER"
_NAMES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    *("microsoft-edge", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
)
_FIX = f"install Chromium (sudo apt-get install chromium), or set {VARIABLE} to a browser's path"
_WATCH_SECONDS = 0.5

_COMMON = (
    "--enable-unsafe-webgpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu-watchdog",  # the harness keeps the deadline
    "--disable-gpu-shader-disk-cache",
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
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """For the processes started meanwhile."""
    previous = os.environ.get("TMPDIR")
    os.environ["TMPDIR"] = str(folder)
    try:
        yield
    finally:
        if previous is None:
            del os.environ["TMPDIR"]
        else:
            os.environ["TMPDIR"] = previous


class Page:
    """`files` are all that it can load; it opens page.html. Raises Unavailable."""

    def __init__(
        self, program: str, switches: Sequence[str], files: Mapping[str, Path], init_script: str
    ) -> None:
        try:
            from playwright.sync_api import Error, sync_playwright
        except ImportError:
            fix = "pip install 'kernelproof[browser]'"
            raise Unavailable(f"Playwright is not installed; run `{fix}`") from None
        self._loss: str | None = None
        with contextlib.ExitStack() as stack:
            self._server = Loopback(files)
            stack.callback(self._server.close)
            with _temporary_files_in(stack.enter_context(_scratch_folder())):
                playwright = stack.enter_context(sync_playwright())
            try:
                browser = playwright.chromium.launch(
                    executable_path=program, args=[*_COMMON, *switches]
                )
                self.version = browser.version
                self._page = browser.new_page(no_viewport=True)
                self._page.on("crash", lambda _: self._lose("the page's process crashed"))
                self._page.on("pageerror", lambda error: print(error, file=sys.stderr))
                if init_script:
                    self._page.add_init_script(init_script)
                self._page.goto(f"{self._server.url}page.html", wait_until="commit")
            except Error as error:
                raise Unavailable(f"{program} did not start: {_cause(error)}; {_FIX}") from None
            self.close = stack.pop_all().close

    def _lose(self, cause: str) -> None:
        self._loss = self._loss or cause

    def exchange(self, request: bytes) -> bytes:
        """The page's reply. Raises Crashed."""
        self._server.requests.put(request)
        while not self._loss:
            with contextlib.suppress(queue.Empty):
                return self._server.replies.get(timeout=_WATCH_SECONDS)
            try:
                self._page.wait_for_timeout(1)  # Playwright delivers events only inside a call
            except Exception:  # a bare one, if its own process has gone
                self._lose("the browser exited")
        raise Crashed(self._loss)


def _cause(error: Exception) -> str:
    """The browser's last complaint, else the first line of Playwright's long log."""
    complaints = re.findall(r"\[err\] (.+)", str(error))
    return one_line(complaints[-1] if complaints else str(error).partition("\n")[0], 200)
