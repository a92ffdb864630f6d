"""What PoCL, the OpenCL driver for CPUs, needs before it can build a kernel."""

import ctypes
import os
import shutil
import struct
import sys
import tempfile
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...core.errors import Unavailable
from ...core.installing import install_advice
from ...core.processes import run_program
from ...core.text import one_line

_DEVICE_RECORD_BYTES = 2048  # more than the part of PoCL's record that names the target
_POINTER = struct.Struct("P")


def is_pocl_cpu(cl: Any, device: Any) -> bool:
    is_pocl = device.platform.name == "Portable Computing Language"
    return bool(is_pocl and device.type & cl.device_type.CPU)


def prepare(cl: Any, device: Any) -> None:
    if sys.platform == "linux" and find_spec("pocl_binary_distribution"):
        require_linker()
        name_unknown_cpu(device)
    try:
        cl.Program(cl.Context([device]), "__kernel void probe() {}").build()
    except cl.Error as error:
        raise Unavailable(
            f"PoCL cannot compile for this CPU ({one_line(error)}); "
            f"{install_advice('pocl')}, and choose it with opencl:device=N"
        ) from error


def require_linker(root: Path = Path("/")) -> None:
    """Raise Unavailable unless `ld` works, since PoCL from PyPI aborts if it can't link."""
    if not (linker := shutil.which("ld")):
        raise Unavailable(f"PoCL needs the linker `ld`; {install_advice('linker')}")
    with tempfile.TemporaryDirectory() as folder:
        if run_program([linker, "-shared", "-o", "probe.so", "-lm", "-lc"], Path(folder))[0]:
            raise Unavailable(f"PoCL needs libc's development files; {install_advice('linker')}")
    if not any(root.glob("usr/lib*/gcc/*/*/libgcc.a")):
        raise Unavailable(f"PoCL needs libgcc's development files; {install_advice('linker')}")


def name_unknown_cpu(device: Any) -> None:
    """Give PoCL a compile target for a CPU that is newer than its LLVM, such as AMD's Zen 5.

    LLVM 14 calls such a CPU "generic", which Clang then rejects, so that nothing builds. PoCL 3.0
    has no setting for the target. It keeps the name in its record of the device, just after the
    target triple, and this replaces it there. Any other record is left as it is.
    """
    try:
        place = _generic_name_field(device.int_ptr)
        flags = Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return
    if place is not None:
        # The target that PoCL built the function library for, which it picks by the same flags.
        target = "skylake-avx512" if "avx512f" in flags else "haswell" if "avx2" in flags else ""
        duplicate = ctypes.CDLL(None).strdup  # PoCL may free it
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(place).value = duplicate((target or "x86-64").encode())


def _generic_name_field(record: int) -> int | None:
    # Through /proc, where following a word that is no pointer gives an error and not a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def text_at(address: int) -> bytes:
            try:
                return os.pread(memory.fileno(), 8, address)
            except (OSError, OverflowError):
                return b""

        fields = _POINTER.iter_unpack(os.pread(memory.fileno(), _DEVICE_RECORD_BYTES, record))
        texts = [text_at(address) for (address,) in fields]
    for index, (triple, name) in enumerate(pairwise(texts), start=1):
        if triple.startswith(b"x86_64-") and name == b"generic\0":
            return record + index * _POINTER.size
    return None
