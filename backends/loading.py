"""Building a backend from its spec. This runs in the worker, never beside the generators."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import KernelproofError, Unavailable, UsageError, unknown
from ..core.redaction import hide, secrets_of
from ..core.telemetry import turn_off_telemetry
from ..core.text import one_line
from .base import Backend
from .catalog import BackendSpec, catalog, split_target
from .onnx.packages import importing

_SOURCES: dict[Path, bytes] = {}  # of the files imported


def load_backend(spec: BackendSpec) -> Backend:
    hide(secrets_of(spec.withheld))
    with starting():
        return _build(_resolve(spec.entry.target), spec)


@contextmanager
def starting() -> Iterator[None]:
    """Turn an error in a backend's start-up into Unavailable, with its place and the fix."""
    turn_off_telemetry()  # anyone's backend may import a runtime that has some
    try:
        yield
    except KernelproofError:
        raise
    except (Exception, SystemExit) as error:
        raise Unavailable(_why_it_failed(error)) from None


def _why_it_failed(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    where = ""
    if frames and not isinstance(error, SyntaxError):
        where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    fix = f"install the package that provides {missing}" if missing else "fix that and run again"
    return one_line(f"it failed to load: {type(error).__name__}: {error}{where}; {fix}")


def _resolve(target: str) -> Any:
    source, attribute = split_target(target)
    module = (
        import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    )
    if not attribute:
        return _onnx_backend_in(module, source)
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        if not classes:
            raise UsageError(f"{source}: defines no class; add a subclass of kernelproof.Backend")
        raise UsageError(f"{source}: {unknown('class', attribute, classes)}")
    return getattr(module, attribute)


def _implements_onnx(candidate: Any) -> bool:
    """Say whether a module or class has the interface of `onnx.backend.base.Backend`."""
    if isinstance(candidate, type) and issubclass(candidate, Backend):
        return False
    return isinstance(candidate, type | ModuleType) and callable(getattr(candidate, "prepare", 0))


def _onnx_backend_in(module: ModuleType, source: str) -> Any:
    """Return the module itself if it is an ONNX backend, or else the one class in it that is."""
    if _implements_onnx(module):
        return module
    own = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__.startswith(module.__name__)
    ]
    if len(found := list(filter(_implements_onnx, own))) == 1:
        return found[0]
    if found or source.endswith(".py") or any(issubclass(value, Backend) for value in own):
        raise UsageError(f"{source}: name the class too, as in {source}:MyBackend")
    raise unknown("backend", source, catalog())


def import_file(path: Path) -> ModuleType:
    """Return the module of a user's file, which is run again only if it has changed."""
    names, source = (path.stem, f"kernelproof_user_{path.stem}"), path.read_bytes()
    is_unchanged, _SOURCES[path] = _SOURCES.get(path, source) == source, source
    for loaded in map(sys.modules.get, reversed(names) if is_unchanged else ()):
        if loaded and getattr(loaded, "__file__", None) == str(path):
            return loaded
    sys.path.append(str(path.parent))  # for its sibling modules
    name = names[path.stem in sys.modules]
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec and module_spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(module_spec)
    try:
        module_spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _build(factory: Any, spec: BackendSpec) -> Backend:
    if _implements_onnx(factory):
        with importing("onnx"):
            from .onnx.standard import StandardBackend
        factory = partial(StandardBackend, factory)
    elif not (isinstance(factory, type) and issubclass(factory, Backend)):
        raise UsageError(
            f"{spec.argument}: not a backend; "
            "subclass kernelproof.Backend or onnx.backend.base.Backend"
        )
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for option in spec.options.keys() - accepted.keys():
            if not accepted:
                raise UsageError(f"{spec.argument}: this backend takes no options")
            raise UsageError(f"{spec.argument}: {unknown('option', option, accepted)}")
    backend: Backend = factory(**{**spec.options, **spec.withheld})
    return backend
