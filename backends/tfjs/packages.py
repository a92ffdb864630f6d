"""The TensorFlow.js packages in a project: which are installed, which to load, which conflict."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...core.errors import Unavailable
from ..js.projects import release_of

UNION = "@tensorflow/tfjs"
CORE = "@tensorflow/tfjs-core"
# These are released together, and each names one exact release of core as its peer.
_LOCKSTEP = re.compile(
    r"@tensorflow/tfjs(-(core|converter|layers|data|node|node-gpu|backend-(cpu|wasm|webgl|webgpu)))?"
)


@dataclass(frozen=True)
class Package:
    name: str  # its own, whatever alias it is installed under
    version: str
    path: Path
    core: str  # the release of core that it belongs with
    bundle: str | None  # the script that a browser loads
    brings: frozenset[str]  # the names of its dependencies

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            manifest = json.loads((path / "package.json").read_text("utf-8-sig"))
            name, version = str(manifest["name"]), str(manifest["version"])
            brings = manifest.get("dependencies", {})
            peers = brings | manifest.get("peerDependencies", {})
        except (OSError, ValueError, KeyError, TypeError):
            return None
        # The alphas of a backend have numbers of their own.
        core = str(peers.get(CORE, version)).lstrip("^~=") if "alpha" in version else version
        bundle = manifest.get("jsdelivr") or manifest.get("unpkg")
        return cls(name, version, path, core, bundle, frozenset(brings))

    @property
    def in_lockstep(self) -> bool:
        return bool(_LOCKSTEP.fullmatch(self.name))


def installed_packages(folder: Path) -> list[Package]:
    """Every copy under the project's node_modules: nested, aliased, linked, or in pnpm's store."""
    seen: set[str] = set()

    def walk(modules: Path) -> Iterator[Package]:
        for path in (*sorted(modules.glob("[!.@]*")), *sorted(modules.glob("@*/*"))):
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                if (package := Package.read(path)) and package.in_lockstep:
                    yield package
                yield from walk(path / "node_modules")
        for store in sorted(modules.glob(".pnpm/*/node_modules")):
            yield from walk(store)

    return list(walk(folder / "node_modules"))


def find_package(folder: Path, name: str) -> Package:
    """Return an installed package, or raise Unavailable with the command that installs it."""
    modules = folder / "node_modules"
    if package := Package.read(modules / name):
        return package
    if (modules / name).exists():
        raise Unavailable(f"{modules / name} has no readable package.json; install it again")
    main = Package.read(modules / UNION) or Package.read(modules / CORE)
    wanted = f"{name}@{main.version}" if main and _LOCKSTEP.fullmatch(name) else name
    raise Unavailable(
        f"{name} is not installed in {folder}; run `npm install {shlex.quote(wanted)}` there"
    )


def packages_to_load(folder: Path, backend: str, order: str | None) -> list[Package]:
    """Return the packages named in `order`, or else those that an app would import."""
    if names := [name.strip() for name in (order or "").split(",") if name.strip()]:
        return [find_package(folder, name) for name in names]
    main = Package.read(folder / "node_modules" / UNION) or find_package(folder, CORE)
    if backend in ("cpu", "webgl") and (main.name == UNION or release_of(main.version) < (2,)):
        return [main]
    return [main, find_package(folder, f"@tensorflow/tfjs-backend-{backend}")]


def describe_conflict(folder: Path, packages: Iterable[Package]) -> str | None:
    """Describe the packages of mixed releases, and the commands that fix it. None if they agree."""
    ours = list({os.path.realpath(p.path): p for p in packages if p.in_lockstep}.values())
    releases = sorted({package.core for package in ours}, key=release_of)
    if len(releases) < 2:
        return None
    copies = "; ".join(
        f"{package.name} {package.version} at {_place(folder, package)}"
        for release in releases
        for package in ours
        if package.core == release
    )
    commands = " && ".join(map(shlex.join, _mending_commands(folder, ours, releases[-1])))
    return (
        f"TensorFlow.js {' and '.join(releases)} are mixed; to keep only {releases[-1]}, "
        f"run `{commands}` in {folder}. The copies: {copies}"
    )


def _place(folder: Path, package: Package) -> str:
    return os.path.relpath(package.path, folder)


def _declared_by_project(folder: Path) -> set[str]:
    try:
        manifest = json.loads((folder / "package.json").read_text("utf-8-sig"))
        return {
            name for key in ("dependencies", "devDependencies") for name in manifest.get(key, ())
        }
    except (OSError, ValueError, AttributeError, TypeError):
        return set()


def _mending_commands(folder: Path, packages: Sequence[Package], kept: str) -> Iterator[list[str]]:
    declared = _declared_by_project(folder)
    stale = {_place(folder, p).removeprefix("node_modules/"): p for p in packages if p.core != kept}
    own = {place: package for place, package in stale.items() if place in declared}
    # A package takes its own parts along. Any other copy is there because a library asks for it.
    parts = {(name, package.core) for package in stale.values() for name in package.brings}
    forced = {p.name for at, p in stale.items() if at not in own and (p.name, p.core) not in parts}
    # npm takes an override of a direct dependency only if the two are written alike.
    raised = {p.name for place, p in own.items() if place == p.name} | (forced & declared)
    lenient = "--legacy-peer-deps"  # npm refuses to touch a tree whose peers conflict
    if aliases := [place for place, package in own.items() if place != package.name]:
        yield ["npm", "uninstall", lenient, *aliases]
    if raised:
        yield ["npm", "install", lenient, "--save-exact", *(f"{n}@{kept}" for n in sorted(raised))]
    if forced:
        yield ["npm", "pkg", "set", *(f"overrides.{name}={kept}" for name in sorted(forced))]
        yield ["npm", "update", lenient, *sorted(forced)]
