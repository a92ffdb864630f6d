"""Finding the ops that a user declares beside a backend, or in conftest.py.

A backend runs in a worker and the references run here. So only the files that use
`kernelproof.authoring` are imported here too, and a backend that declares no op never is.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

from ..backends.catalog import BackendSpec, split_target
from ..backends.loading import import_file, starting
from ..core.errors import Unavailable, naming

_CONFTESTS = ("conftest.py", "tests/conftest.py", "test/conftest.py")
_IMPORT = re.compile(r"^[ \t]*(?:from|import) [^\n(#]*(?:\([^)]*)?", re.MULTILINE)


def declare_own_ops(specs: Iterable[BackendSpec], *, strict: bool) -> None:
    """Import the files that declare ops. Unless `strict`, load errors are left to the worker."""
    for path in filter(_declares_ops, map(Path, _CONFTESTS)):
        _load(path.resolve(), "")
    for spec in specs:
        source, _ = split_target(spec.entry.target)
        with suppress(*(() if strict else (Unavailable,))):
            for path, module in _own_files(source):
                if _declares_ops(path):
                    _load(path, module)


def _load(path: Path, module: str) -> None:
    try:
        with naming(path.name), starting():
            import_module(module) if module else import_file(path)
    except Unavailable as reason:
        raise Unavailable(f"{path.name}: {reason}") from None


def _own_files(source: str) -> Iterator[tuple[Path, str]]:
    """Yield a backend's file and the files beside it that it imports, each with its module."""
    package = "" if source.endswith(".py") else source.rpartition(".")[0]
    if not (start := Path(source) if source.endswith(".py") else _file_of(source)):
        return
    package = source if start.stem == "__init__" else package
    files = [start]
    for path in files:  # which grows
        siblings = (start.with_name(f"{name}.py") for name in sorted(_imported_names(path)))
        files += [file for file in siblings if file.is_file() and file not in files]
        yield path, package and f"{package}.{path.stem}".removesuffix(".__init__")


def _file_of(module: str) -> Path | None:
    """Return a module's source, without importing the packages around it. Ours have no such ops."""
    found, folders = None, None
    for name in module.split("."):
        if name == "kernelproof" or not (found := PathFinder.find_spec(name, folders)):
            return None
        folders = list(found.submodule_search_locations or ())
    return Path(found.origin) if found and found.origin and found.origin.endswith(".py") else None


def _imported_names(path: Path) -> set[str]:
    """Return every word of a file's import statements; none if there is no such file."""
    source = path.read_bytes().decode("utf-8-sig", "replace") if path.is_file() else ""
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(source))))


def _declares_ops(path: Path) -> bool:
    return {"kernelproof", "authoring"} <= _imported_names(path)
