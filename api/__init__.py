"""kernelproof: does this backend compute what it should?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backends.base import Backend as Backend
    from .backends.base import Device as Device
    from .backends.base import LoadedModel as LoadedModel
    from .checking import check as check
    from .core.errors import KernelproofError as KernelproofError
    from .core.errors import Unavailable as Unavailable
    from .core.errors import Unsupported as Unsupported
    from .core.errors import UsageError as UsageError
    from .core.numerics import Accuracy as Accuracy
    from .core.numerics import NumericModel as NumericModel
    from .models.source import ModelSource as ModelSource
    from .reference.registry import evaluate as evaluate
    from .selecting import NoBackendWorks as NoBackendWorks
    from .selecting import select_backend as select_backend

__version__ = "0.1.0"

# Imported on first use, so that `--help` and the pytest plugin don't pay for NumPy.
_HOMES = {
    "Accuracy": "core.numerics",
    "Backend": "backends.base",
    "Device": "backends.base",
    "KernelproofError": "core.errors",
    "LoadedModel": "backends.base",
    "ModelSource": "models.source",
    "NoBackendWorks": "selecting",
    "NumericModel": "core.numerics",
    "Unavailable": "core.errors",
    "Unsupported": "core.errors",
    "UsageError": "core.errors",
    "check": "checking",
    "evaluate": "reference.registry",
    "select_backend": "selecting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
