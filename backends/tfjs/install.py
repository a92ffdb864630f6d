"""Installing TensorFlow.js with npm, and finding an install."""

import re
from pathlib import Path

from platformdirs import user_data_path

from ...core.errors import Unavailable, UsageError
from ...core.formats.files import write_text
from ...core.text import one_line
from ..js.node import find_program, npm_install

DEFAULT_VERSION = "4.22.0"
SETUP_HINT = "run `kernelproof setup tfjs`, or pass --tfjs DIR"


def default_folder() -> Path:
    return user_data_path("kernelproof") / "tfjs"


def _holds_tfjs(folder: Path) -> bool:
    scope = folder / "node_modules" / "@tensorflow"
    return any((scope / name / "package.json").is_file() for name in ("tfjs-core", "tfjs"))


def find_install(folder: str | None) -> Path:
    """Return `folder`, else the current project, else what `setup` installed."""
    if folder:
        path = Path(folder).resolve()
        path = path.parent if path.name == "node_modules" else path
        if not _holds_tfjs(path):
            raise Unavailable(
                f"{folder} has no TensorFlow.js in its node_modules; "
                f"run `npm install` there, or `kernelproof setup tfjs --dir {folder}`"
            )
        return path
    for candidate in (Path.cwd(), *Path.cwd().parents, default_folder()):
        if _holds_tfjs(candidate):
            return candidate
    raise Unavailable(f"TensorFlow.js is not installed; {SETUP_HINT}")


def packages_of(version: str) -> list[str]:
    if not (numbers := re.fullmatch(r"(\d+)\.(\d+)\.\d+(-[\w.]+)?", version)):
        raise UsageError(f"--version {version!r}: give a whole release, such as {DEFAULT_VERSION}")
    release = (int(numbers[1]), int(numbers[2]))
    names = ["core", "converter", "layers", "backend-wasm"]
    if release >= (2, 0):  # until then both were part of core
        names += ["backend-cpu", "backend-webgl"]
    if release >= (4, 6):  # until then it was numbered as an alpha of its own
        names.append("backend-webgpu")
    return [f"@tensorflow/tfjs-{name}@{version}" for name in names]


def install(version: str = DEFAULT_VERSION, folder: Path | None = None) -> Path:
    packages = packages_of(version)
    find_program("npm")  # before anything is written
    manifest = (folder or default_folder()).resolve() / "package.json"
    # The default folder is ours: start it afresh, or packages of another release would stay.
    if folder is None or not manifest.exists():
        write_text(manifest, '{"private": true}\n')
    if (complaint := npm_install(manifest.parent, packages)) and "ETARGET" in complaint:
        raise UsageError(
            f"npm has no TensorFlow.js {version}; "
            "list its releases with `npm view @tensorflow/tfjs-backend-wasm versions`"
        )
    if complaint is not None:
        raise Unavailable(
            f"npm could not install TensorFlow.js: {one_line(complaint, 240)}; "
            "check the connection and run it again"
        )
    return manifest.parent
