"""Oclgrind's reports as faults. It prints them on stderr, and exits as if all were well."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from ..core.errors import MemoryFault, Unavailable, Unsupported, UsageError
from ..core.stderr import stderr_to_file

if TYPE_CHECKING:
    from ..core.case import Case

_LOG = "OCLGRIND_LOG"  # each new context overwrites that file
_MAX_ERRORS = "OCLGRIND_MAX_ERRORS"
TOO_LARGE = "too large for Oclgrind"
_MOST_ELEMENTS = 12_000  # it interprets a few million instructions a second
_READ_BYTES = 2**16
_REPORT = re.compile(r"^(?P<what>\S.*)\n(?P<details>(?:\t.*\n)+)", re.MULTILINE)
_KERNEL = re.compile(r"Kernel: (\w+)")
_PLACE = re.compile(r"At line (\d+).*\n\t +(.*)")
_ADDRESS = re.compile(r" address 0x\w+")
_FATAL = re.compile(r"^OCLGRIND FATAL ERROR.*\n(.*)", re.MULTILINE)
# A new buffer inherits what Oclgrind knew of a released one, size and all, until the host fills it.
_STALE_SHADOW = " (trust this only if the host filled every buffer)"
_SILENCED = "suppressing further errors"
_is_silenced = False


def is_running() -> bool:
    return "liboclgrind" in os.environ.get("LD_PRELOAD", "")


def prepare() -> None:
    """Have Oclgrind keep every report and its source line. Call this before importing pyopencl."""
    if is_running():
        os.environ.setdefault(_MAX_ERRORS, str(2**31 - 1))
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # a cached program has no source
        # On optimised code, release 21.10 meets intrinsics that it lacks, and crashes on shuffles.
        os.environ.setdefault("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable")


def report_here() -> None:
    """Have every report reach `watching`. It must come before the process has a context."""
    for name in (_LOG, _MAX_ERRORS):
        os.environ.pop(name, None)
    prepare()


def is_too_slow_for(case: "Case") -> bool:
    return case.size > _MOST_ELEMENTS and is_running()


@contextmanager
def watching() -> Iterator[None]:
    """Raise MemoryFault if Oclgrind reports a fault meanwhile, or Unsupported if it gives up."""
    global _is_silenced
    if not is_running():
        yield
        return
    if _LOG in os.environ:
        raise UsageError("Oclgrind's reports go to its log, unseen; run it without --log")
    text = ""
    try:
        with stderr_to_file() as printed:
            try:
                yield
            finally:
                text, tail = _both_ends(printed)
                _is_silenced |= _SILENCED in tail
    finally:
        if report := first_report(text):
            raise MemoryFault(report)
        if fatal := _FATAL.search(text):  # its own limit, and no fault of the kernel
            raise Unsupported(f"Oclgrind can't run it: {fatal[1]}")
        sys.stderr.write(text)
    if _is_silenced:
        raise Unavailable("Oclgrind has stopped reporting; run it with --max-errors 1000000000")


def _both_ends(file: IO[bytes]) -> tuple[str, str]:
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(_READ_BYTES)
    file.seek(max(end - _READ_BYTES, 0))
    return head.decode(errors="replace"), file.read().decode(errors="replace")


def first_report(text: str) -> str:
    """Return the first report in what Oclgrind printed, on one line with its source."""
    for found in _REPORT.finditer(text):
        if kernel := _KERNEL.search(found["details"]):
            place = _PLACE.search(found["details"])
            at = f", line {place[1]}: {place[2].strip()}" if place else ""
            what = _ADDRESS.sub("", found["what"])
            doubt = _STALE_SHADOW if "ninitialized" in what else ""
            return f"Oclgrind: {what}{doubt}, in the kernel {kernel[1]}{at}"
    return ""
