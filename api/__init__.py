"""kernelproof: does this backend compute what it should? docs/python.md describes each name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .backends import oclgrind as _oclgrind

if TYPE_CHECKING:
    from .backends.base import Backend, Device, LoadedModel, ModelSupport, Usage
    from .backends.opencl.discovery import opencl_device
    from .backends.opencl.guarded import GuardedBuffers
    from .checking import ModelReport, check
    from .comparing import ComparisonReport, compare
    from .core.errors import (
        Crashed,
        KernelproofError,
        MemoryFault,
        Unavailable,
        Unsupported,
        UsageError,
    )
    from .core.numerics import BFLOAT16, GLSL, LIBRARY, OPENCL, TF32, WGSL, Accuracy, NumericModel
    from .core.results import Finding, Result, Status
    from .kernels import KernelFailure, assert_close, cases, check_kernel
    from .models.source import ModelSource
    from .reference.registry import evaluate
    from .selecting import NoBackendWorks, Selection, select_backend

__version__ = "0.1.0"
__all__ = [  # noqa: RUF022 - by subject
    "check", "ModelReport", "compare", "ComparisonReport",
    "select_backend", "Selection", "evaluate",
    "assert_close", "check_kernel", "cases", "KernelFailure",
    "GuardedBuffers", "MemoryFault", "opencl_device",
    "Backend", "Device", "LoadedModel", "ModelSource", "ModelSupport", "Usage",
    "NumericModel", "Accuracy", "LIBRARY", "OPENCL", "GLSL", "WGSL", "TF32", "BFLOAT16",
    "Result", "Finding", "Status",
    "KernelproofError", "UsageError", "Unavailable", "NoBackendWorks", "Unsupported", "Crashed",
]  # fmt: skip

# Searched on first use, the lightest first, so that `--help` and the plugin don't pay for NumPy.
_HOMES = (
    *("core.errors", "core.numerics", "backends.base", "core.results", "reference.registry"),
    *("kernels", "backends.opencl.guarded", "backends.opencl.discovery"),
    *("checking", "selecting", "comparing"),
)

_oclgrind.prepare()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f".{home}", __name__) for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
