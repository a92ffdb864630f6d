"""The project's own TensorFlow.js, as the scripts that a worker loads for each backend."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...backends.tfjs.packages import (
    UNION,
    Package,
    describe_conflict,
    find_package,
    packages_to_load,
)
from ...core.errors import Unavailable, UsageError

BACKENDS = ("webgpu", "webgl", "wasm", "cpu")  # in TensorFlow.js's own order of preference
LOADERS = {"tfjs-graph": f"{UNION}-converter", "tfjs-layers": f"{UNION}-layers"}


@dataclass(frozen=True)
class Bundles:
    release: str
    packages: Mapping[str, tuple[Package, ...]]  # for each backend, in the order of loading
    absent: Mapping[str, str]  # the other backends, each with the command that installs it

    @property
    def folder(self) -> str:
        """Its name, with the release, so that a browser's cache can't mix two of them."""
        return "tfjs-" + re.sub(r"[^\w.-]", "_", self.release, flags=re.ASCII)

    def scripts(self, backend: str) -> dict[str, Path]:
        return self._placed([_script(package) for package in self.packages[backend]])

    def binaries(self, backend: str) -> dict[str, Path]:
        own = (p for p in self.packages[backend] if p.name == f"{UNION}-backend-wasm")
        return self._placed([file for package in own for file in _binaries(package)])

    def _placed(self, files: list[Path]) -> dict[str, Path]:
        return {f"{self.folder}/{file.name}": file for file in files}


def find_bundles(project: Path, model_format: str) -> Bundles:
    packages, absent = {}, {}
    for backend in BACKENDS:
        try:
            packages[backend] = tuple(packages_to_load(project, backend, None))
        except Unavailable as error:
            absent[backend] = str(error)
    if not packages:
        raise Unavailable(absent["cpu"])
    main = next(iter(packages.values()))[0]
    if main.name != UNION:
        loader = find_package(project, LOADERS[model_format])
        packages = {backend: (*found, loader) for backend, found in packages.items()}
    # A page built from mixed releases would blame the visitor's device for the project's fault.
    if conflict := describe_conflict(project, (p for found in packages.values() for p in found)):
        raise UsageError(conflict)
    return Bundles(main.version, packages, absent)


def _script(package: Package) -> Path:
    if not package.bundle or not (script := package.path / package.bundle).is_file():
        raise Unavailable(f"{package.path} has no script for browsers; install it again")
    return script


def _binaries(package: Package) -> list[Path]:
    if not (files := sorted(_script(package).parent.glob("*.wasm"))):
        raise Unavailable(f"{package.path} has no .wasm files; install it again")
    return files
