"""The project's own runtime, as the files that a worker loads for each backend."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...backends.js.projects import NpmRuntime
from ...backends.ortweb import install as ortweb
from ...backends.ortweb.parts import Parts
from ...backends.tfjs import install as tfjs
from ...backends.tfjs.packages import (
    UNION,
    Package,
    describe_conflict,
    find_package,
    packages_to_load,
)
from ...core.errors import Unavailable, UsageError

BACKENDS = ("webgpu", "webgl", "wasm", "cpu")  # in TensorFlow.js's own order of preference
_LOADERS = {"tfjs-graph": f"{UNION}-converter", "tfjs-layers": f"{UNION}-layers"}


@dataclass(frozen=True)
class Build:
    """What one backend is made of."""

    scripts: tuple[Path, ...]  # in the order of loading
    binaries: tuple[Path, ...]
    versions: Mapping[str, str]
    options: str = ""  # after its name, in --backend


@dataclass(frozen=True)
class Bundles:
    runtime: NpmRuntime
    release: str
    builds: Mapping[str, Build]  # by backend
    absent: Mapping[str, str]  # the other backends, each with the command that installs it

    def place(self, file: Path) -> str:
        """Return a file's path in the page. It has the release, so that no cache can mix two."""
        release = re.sub(r"[^\w.-]", "_", self.release, flags=re.ASCII)
        name = file.name.replace(".mjs", ".js")  # many hosts don't know the first as JavaScript
        return f"{self.runtime.key}-{release}/{name}"


def ortweb_bundles(folder: str | None, implementation: str) -> Bundles:
    project, builds = ortweb.RUNTIME.find(folder), {}
    for backend, build in (("webgpu", implementation), ("wasm", "wasm")):
        parts = Parts.find(project, build)
        if parts.conflict:  # it would be blamed on the visitor's device
            raise UsageError(parts.conflict)
        options = ":implementation=native" if build == "native" else ""
        versions = {ortweb.PACKAGE: parts.version}
        builds[backend] = Build((parts.bundle, parts.loader), (parts.binary,), versions, options)
    return Bundles(ortweb.RUNTIME, parts.version, builds, {})


def tfjs_bundles(folder: str | None, model_format: str) -> Bundles:
    project, packages, absent = tfjs.RUNTIME.find(folder), {}, {}
    for backend in BACKENDS:
        try:
            packages[backend] = tuple(packages_to_load(project, backend, None))
        except Unavailable as error:
            absent[backend] = str(error)
    if not packages:
        raise Unavailable(absent["cpu"])
    main = next(iter(packages.values()))[0]
    if main.name != UNION:
        loader = find_package(project, _LOADERS[model_format])
        packages = {backend: (*found, loader) for backend, found in packages.items()}
    # A page built from mixed releases would blame the visitor's device for the project's fault.
    if conflict := describe_conflict(project, (p for found in packages.values() for p in found)):
        raise UsageError(conflict)
    builds = {backend: _tfjs_build(found) for backend, found in packages.items()}
    return Bundles(tfjs.RUNTIME, main.version, builds, absent)


def _tfjs_build(packages: tuple[Package, ...]) -> Build:
    wasm = (package for package in packages if package.name == f"{UNION}-backend-wasm")
    binaries = tuple(file for package in wasm for file in _binaries(package))
    return Build(tuple(map(_script, packages)), binaries, {p.name: p.version for p in packages})


def _script(package: Package) -> Path:
    if not package.bundle or not (script := package.path / package.bundle).is_file():
        raise Unavailable(f"{package.path} has no script for browsers; install it again")
    return script


def _binaries(package: Package) -> list[Path]:
    if not (files := sorted(_script(package).parent.glob("*.wasm"))):
        raise Unavailable(f"{package.path} has no .wasm files; install it again")
    return files
