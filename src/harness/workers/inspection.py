"""What can be learnt of a backend without running an op. This runs in its worker."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from ...backends.base import INTERFACE_VERSION, Backend
from ...backends.capabilities import DeviceMemory, Packaged
from ...backends.emulation.loading import Instance

_MEMORY_METHODS = ("upload", "download", "execute", "retain", "release")


@dataclass(frozen=True)
class Inspection:
    problems: dict[str, str | None]  # by rule; one that doesn't apply is absent
    has_device_memory: bool
    counts_buffers: bool


def inspect_backend(instance: Instance) -> Iterator[Inspection]:
    backend = instance.backend
    problems = {"interface": _interface_problem(backend), "methods": _method_problem(backend)}
    if isinstance(backend, Packaged):
        conflict = problems["loaded-versions"] = backend.loaded_conflict()
        problems["installed-versions"] = backend.installed_conflict()
        if missing := backend.missing_methods():
            cause = conflict or "install its packages again, all from one release"
            problems["methods"] = f"the runtime's backend lacks {', '.join(missing)}: {cause}"
    try:
        counts_buffers = backend.live_buffers() is not None
    except Exception as error:  # it is called around every case
        counts_buffers = False
        problems["methods"] = f"live_buffers raises {error!r}; return a count, or remove it"
    yield Inspection(problems, isinstance(backend, DeviceMemory), counts_buffers)


def _interface_problem(backend: Backend) -> str | None:
    declared = backend.interface_version
    if declared == INTERFACE_VERSION:
        return None
    newer = isinstance(declared, int) and declared > INTERFACE_VERSION
    fix = "run `pip install --upgrade kernelproof`" if newer else "upgrade the backend"
    return (
        f"{type(backend).__name__} is written against version {declared!r} of the backend "
        f"interface, and this kernelproof serves version {INTERFACE_VERSION}; {fix}"
    )


def _method_problem(backend: Backend) -> str | None:
    owner, call = type(backend).__name__, "run(self, op, inputs, attrs)"
    if getattr(backend.run, "__func__", None) is Backend.run or not callable(backend.run):
        return f"{owner} has no method run; define {call}"
    for name in ("run", *(_MEMORY_METHODS if isinstance(backend, DeviceMemory) else ())):
        if _is_stub(getattr(backend, name), returns=name not in ("retain", "release")):
            return f"{owner}.{name} is a stub; implement it"
    try:
        inspect.signature(backend.run).bind("op", "inputs", "attrs")
    except TypeError:
        return f"{owner}.run takes {inspect.signature(backend.run)}; define it as {call}"
    except ValueError:
        pass  # compiled code may not tell its signature
    return None


def _is_stub(method: object, *, returns: bool) -> bool:
    """Say whether a method only raises NotImplementedError, or is empty though it must return."""
    if not inspect.ismethod(method) or hasattr(method, "__wrapped__"):
        return False
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, SyntaxError, ValueError):
        return False
    if not isinstance(definition, ast.FunctionDef):
        return False
    statements = [
        ast.unparse(statement)
        for statement in definition.body
        if not isinstance(statement, ast.Pass)
        and not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]
    return statements[0].startswith("raise NotImplementedError") if statements else returns
