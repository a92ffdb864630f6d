"""Installing onnxruntime-web with npm, and finding an install."""

from pathlib import Path

from ...core.errors import UsageError
from ..js.projects import NpmRuntime

PACKAGE = "onnxruntime-web"
DEFAULT_VERSION = "1.31.1"
OLDEST = (1, 19)  # the first whose loader is a file of its own
RUNTIME = NpmRuntime("ortweb", PACKAGE, DEFAULT_VERSION, (PACKAGE,))


def install(version: str = DEFAULT_VERSION, folder: Path | None = None) -> Path:
    if RUNTIME.release(version) < OLDEST:
        raise UsageError(f"--version {version}: kernelproof drives {PACKAGE} 1.19 and later")
    return RUNTIME.install([PACKAGE], version, folder)
