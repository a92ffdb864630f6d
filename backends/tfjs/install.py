"""Installing TensorFlow.js with npm, and finding an install."""

from pathlib import Path

from ..js.projects import NpmRuntime

DEFAULT_VERSION = "4.22.0"
RUNTIME = NpmRuntime(
    "tfjs", "TensorFlow.js", DEFAULT_VERSION, ("@tensorflow/tfjs-core", "@tensorflow/tfjs")
)


def packages_of(version: str) -> list[str]:
    release, names = RUNTIME.release(version), ["backend-wasm", "core", "converter", "layers"]
    if release >= (2, 0):  # until then both were part of core
        names += ["backend-cpu", "backend-webgl"]
    if release >= (4, 6):  # until then it was numbered as an alpha of its own
        names.append("backend-webgpu")
    return [f"@tensorflow/tfjs-{name}" for name in names]


def install(version: str = DEFAULT_VERSION, folder: Path | None = None) -> Path:
    return RUNTIME.install(packages_of(version), version, folder)
