"""Which backends exist, and what a `--backend` argument means. Nothing here imports a backend."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..core.errors import UsageError, unknown
from ..core.settings.options import Settings

ENTRY_POINT = "kernelproof.backends"


@dataclass(frozen=True)
class Entry:
    target: str  # "module:Class", or "FILE.py:Class"
    family: str | None = None  # of the ops that it speaks, if that is known before it starts
    settings: tuple[str, ...] = ()  # passed to its constructor, when set


_TFJS = ("tfjs", "tfjs_load")
BUILT_IN = {
    "opencl": Entry(f"{__package__}.opencl.backend:OpenCL", "core"),
    "opengl": Entry(f"{__package__}.opengl.backend:OpenGL", "core"),
    "tfjs-cpu": Entry(f"{__package__}.tfjs.node:TfjsCpu", "core", _TFJS),
    "tfjs-wasm": Entry(f"{__package__}.tfjs.node:TfjsWasm", "core", _TFJS),
    "tfjs-webgl": Entry(f"{__package__}.tfjs.browser:TfjsWebgl", "core", _TFJS),
    "tfjs-webgpu": Entry(f"{__package__}.tfjs.browser:TfjsWebgpu", "core", _TFJS),
    "onnxruntime": Entry(f"{__package__}.onnx.runtime:OnnxRuntime", "onnx"),
    "openvino": Entry(f"{__package__}.onnx.openvino:OpenVino", "onnx"),
}


@dataclass(frozen=True)
class BackendSpec:
    """All that a worker needs to build a backend."""

    argument: str  # as the user wrote it
    target: str
    options: Mapping[str, str] = field(default_factory=dict)
    family: str | None = None
    named: bool = True  # False: the class gives the name
    required: bool = True  # False: one of the defaults, which may be absent
    profile: str | None = None


@cache
def catalog() -> dict[str, Entry]:
    from importlib.metadata import entry_points  # slow to import, and no worker needs it

    return BUILT_IN | {
        point.name: Entry(point.value)
        for point in entry_points(group=ENTRY_POINT)
        if point.name not in BUILT_IN
    }


def select_backends(settings: Settings) -> list[BackendSpec]:
    for name in settings.require:
        if name not in catalog():
            raise unknown("backend", name, catalog())
    return [
        parse_backend(argument, settings, bool(settings.backends) or argument in settings.require)
        for argument in dict.fromkeys(settings.backends or catalog())
    ]


def parse_backend(argument: str, settings: Settings, required: bool = True) -> BackendSpec:
    """NAME, FILE.py[:Class] or MODULE[:Class], each with an optional `:key=value,key=value`."""
    head, options = _split_options(argument)
    named = head in catalog()
    entry = catalog()[head] if named else Entry(_own_target(head))
    inherited = {name: value for name in entry.settings if (value := getattr(settings, name))}
    return BackendSpec(
        argument, entry.target, inherited | options, entry.family, named, required, settings.profile
    )


def _split_options(argument: str) -> tuple[str, dict[str, str]]:
    if not (found := re.search(r":(?=[\w-]+=)", argument)):
        return argument, {}
    pairs = re.split(r"[,:](?=[\w-]+=)", argument[found.end() :])
    options = {key.replace("-", "_"): value for key, _, value in (p.partition("=") for p in pairs)}
    return argument[: found.start()], options


def _own_target(head: str) -> str:
    source, _, attribute = head.rpartition(":") if ":" in head else (head, "", "")
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise UsageError(f"{source}: no such backend file; check the path")
        return f"{Path(source).resolve()}:{attribute}"
    if source in catalog():
        raise UsageError(f"{head}: write a backend's options as {source}:key=value,key=value")
    package = source.partition(".")[0]
    if package.isidentifier() and find_spec(package):
        return head
    raise unknown("backend", head, catalog())
