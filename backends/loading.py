"""Building a backend from its spec. This runs in the worker, never beside the generators."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import KernelproofError, Unavailable, UsageError, one_line, unknown
from .base import Backend
from .catalog import BackendSpec


def load_backend(spec: BackendSpec) -> Backend:
    try:
        return _build(_resolve(spec.target), spec)
    except KernelproofError:
        raise
    except (Exception, SystemExit) as error:
        raise Unavailable(failed_to_start(error)) from None


def failed_to_start(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    where = ""
    if frames and not isinstance(error, SyntaxError):
        where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    fix = f"install the package that provides {missing}" if missing else "fix that and run again"
    return one_line(f"it failed to load: {type(error).__name__}: {error}{where}; {fix}")


def _resolve(target: str) -> Any:
    source, _, attribute = target.rpartition(":") if ":" in target else (target, "", "")
    module = (
        _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    )
    if not attribute:
        return module
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        if not classes:
            raise UsageError(f"{source}: defines no class; add a subclass of kernelproof.Backend")
        raise UsageError(f"{source}: {unknown('class', attribute, classes)}")
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    sys.path.append(str(path.parent))  # for its sibling modules
    name = path.stem if path.stem not in sys.modules else f"kernelproof_user_{path.stem}"
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec and module_spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    return module


def _build(factory: Any, spec: BackendSpec) -> Backend:
    if not (isinstance(factory, type) and issubclass(factory, Backend)):
        raise UsageError(f"{spec.argument}: not a backend; subclass kernelproof.Backend")
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for option in spec.options.keys() - accepted.keys():
            if not accepted:
                raise UsageError(f"{spec.argument}: this backend takes no options")
            raise UsageError(f"{spec.argument}: {unknown('option', option, accepted)}")
    return factory(**spec.options)
