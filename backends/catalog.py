"""Which backends exist, and what a `--backend` argument means. Nothing here imports a backend."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, unknown
from ..core.redaction import MASK, variable_of, why_unset
from ..core.settings.backend_argument import split_options, without_secrets
from ..core.settings.options import Settings

ENTRY_POINT = "kernelproof.backends"
_PROJECTS = ("tfjs", "ortweb")  # settings that name the folder of an npm runtime


@dataclass(frozen=True)
class Entry:
    """The facts about a backend that are needed before it starts."""

    target: str  # "module:Class", or "FILE.py:Class"
    family: str | None = None  # of its ops
    settings: tuple[str, ...] = ()  # passed to its constructor, when set
    apis: tuple[str, ...] = ("moderngl", "pyopencl")  # those below it that a profile may emulate
    starts_early: bool = False  # its next worker may start while this one has the device
    script: str = ""  # "module:function" that writes its scripts, in place of its family's
    runtime: str = ""  # what such a script calls in place of the adapter, or where it runs
    by_default: bool = True  # False: it runs when it is named, or to check a model of its family
    if_named: tuple[str, ...] = ()  # further families, which it takes only then
    compiles: bool = False  # each new shape takes it up to seconds, and a model minutes
    costly_modules: bool = False  # a module takes it a second to compile, however little it holds
    on_gpu: tuple[str, ...] = ()  # the options with which it may run on a GPU, to be tried in turn


def _built_in(target: str, family: str, *apis: str, **more: Any) -> Entry:
    return replace(Entry(f"{__package__}.{target}", family, (), apis, starts_early=True), **more)


_SCRIPTS = "kernelproof.reports.scripts"
_TFJS = {"settings": ("tfjs", "tfjs_load"), "script": f"{_SCRIPTS}.tfjs:tfjs_script"}
_BROWSER = _TFJS | {"runtime": "browser", "on_gpu": ("",)}
_NODE = _TFJS | {"starts_early": False}  # it restarts its own runtime
_ORTWEB = {
    "settings": ("ortweb",),
    "script": f"{_SCRIPTS}.ortweb:ortweb_script",
    "starts_early": False,
}
_COMPILER = {"by_default": False, "compiles": True, "starts_early": False}
_NUMBERED = ("", *(f"device={number}" for number in range(1, 4)))
_PROVIDERS = ("CUDA", "Tensorrt", "CoreML", "MIGraphX", "WebGpu")
BUILT_IN = {
    "opencl": _built_in("opencl.backend:OpenCL", "core", "pyopencl", on_gpu=_NUMBERED),
    "opengl": _built_in("opengl.backend:OpenGL", "core", "moderngl", on_gpu=_NUMBERED),
    "tfjs-cpu": _built_in("tfjs.node:TfjsCpu", "core", **_NODE),
    "tfjs-wasm": _built_in("tfjs.node:TfjsWasm", "core", **_NODE),
    "tfjs-webgl": _built_in("tfjs.browser:TfjsWebgl", "core", "webgl", **_BROWSER),
    "tfjs-webgpu": _built_in("tfjs.browser:TfjsWebgpu", "core", **_BROWSER),
    "onnxruntime": _built_in(
        "onnx.runtime:OnnxRuntime",
        "onnx",
        runtime="onnxruntime",
        starts_early=False,  # on the CPU it forks
        on_gpu=tuple(f"provider={name}ExecutionProvider" for name in _PROVIDERS),
    ),
    "openvino": _built_in(
        "onnx.openvino:OpenVino", "onnx", runtime="openvino", on_gpu=("device=GPU",)
    ),
    "ortweb-wasm": _built_in("ortweb.node:OrtWebWasm", "onnx", **_ORTWEB),
    "ortweb-webgpu": _built_in("ortweb.browser:OrtWebGpu", "onnx", on_gpu=("",), **_ORTWEB),
    "torch": _built_in(
        "torch.backend:Torch",
        "aten",
        by_default=False,
        if_named=("onnx",),
        on_gpu=("device=cuda", "device=mps", "device=xpu"),
    ),
    "inductor": _built_in("torch.inductor:Inductor", "aten", costly_modules=True, **_COMPILER),
    "torch-onnx": _built_in("torch.onnx_export:TorchOnnx", "aten", **_COMPILER),
    "executorch": _built_in("torch.executorch:ExecuTorch", "aten", **_COMPILER),
    "executorch-xnnpack": _built_in("torch.executorch:Xnnpack", "aten", **_COMPILER),
    "litert-cpu": _built_in("litert.cpu:LiteRtCpu", "tflite"),
    "litert-xnnpack": _built_in("litert.cpu:LiteRtXnnpack", "tflite"),
    "litert-gpu": _built_in("litert.gpu:LiteRtGpu", "tflite", on_gpu=("",)),
}


@dataclass(frozen=True)
class BackendSpec:
    """All that a worker needs to build a backend."""

    argument: str  # as the user wrote it, with its secrets masked
    entry: Entry
    options: Mapping[str, str] = field(default_factory=dict)  # masked too
    named: bool = True  # False: the class gives the name
    required: bool = True  # False: one of the defaults, which may be absent
    profile: str | None = None
    withheld: Mapping[str, str] = field(default_factory=dict, repr=False)  # masked options, in full

    def may_take(self, takes: Callable[[str], object]) -> bool:
        """Say whether it may have a family that `takes` accepts, as far as the catalog knows."""
        more = self.entry.if_named if self.required else ()
        return not self.entry.family or any(map(takes, (self.entry.family, *more)))

    def flags(self, project: str | None = None) -> tuple[str, ...]:
        """Return the flags that select the backend from any folder. Its runtime is in `project`."""
        head, own = split_options(self.argument)
        is_file = split_target(head)[0].endswith(".py")
        words = [
            "--backend",
            self.entry.target.rstrip(":") + self.argument[len(head) :]
            if is_file
            else self.argument,
        ]
        given = {name: self.options.get(name) for name in self.entry.settings if name not in own}
        for name, value in {"profile": self.profile, **given}.items():
            if value := value or (project if name in _PROJECTS else None):
                is_path = name != "tfjs_load" and os.path.exists(value)
                words += [
                    f"--{name.replace('_', '-')}",
                    os.path.abspath(value) if is_path else value,
                ]
        return tuple(words)


@cache
def catalog() -> dict[str, Entry]:
    from importlib.metadata import entry_points  # slow to import, and no worker needs it

    return BUILT_IN | {
        point.name: Entry(point.value)
        for point in entry_points(group=ENTRY_POINT)
        if point.name not in BUILT_IN
    }


def select_backends(settings: Settings, *, every: bool = False) -> list[BackendSpec]:
    """Return the named backends; with none, the default ones, or `every` one."""
    for name in settings.require:
        if name not in catalog():
            raise unknown("backend", without_secrets(name), catalog())
    usual = (
        name
        for name, entry in catalog().items()
        if every or entry.by_default or name in settings.require
    )
    specs: dict[str, BackendSpec] = {}
    for argument in settings.backends or usual:
        required = bool(settings.backends) or argument in settings.require
        spec = _with_secrets(parse_backend(argument, settings, required))
        if specs.setdefault(spec.argument, spec) != spec:
            raise UsageError(
                f"{spec.argument}: given twice with different secrets, which reports can't tell "
                "apart; run each by itself"
            )
    return list(specs.values())


def _with_secrets(spec: BackendSpec) -> BackendSpec:
    """Return the spec with each option that was given masked taken from the environment."""
    withheld = dict(spec.withheld)
    for name in (name for name, value in spec.withheld.items() if MASK in value):
        withheld[name] = os.environ.get(variable_of(name), "")
        if not withheld[name]:
            raise UsageError(f"{spec.argument}: {why_unset(name)}")
    return replace(spec, withheld=withheld)


def parse_backend(argument: str, settings: Settings, required: bool = True) -> BackendSpec:
    """Read NAME, FILE.py[:Class] or MODULE[:Class], each with any `:key=value,key=value`."""
    shown, given = without_secrets(argument), split_options(argument)[1]
    head, options = split_options(shown)
    withheld = {name: given[name] for name, value in options.items() if MASK in value}
    named = head in catalog()
    entry = catalog()[head] if named else _entry_of(_own_target(head))
    inherited = {name: value for name in entry.settings if (value := getattr(settings, name))}
    return BackendSpec(
        shown, entry, inherited | options, named, required, settings.profile, withheld
    )


def _entry_of(target: str) -> Entry:
    return next((entry for entry in BUILT_IN.values() if entry.target == target), Entry(target))


def split_target(target: str) -> tuple[str, str]:
    """Return the module or file of a target, and its class if it names one."""
    source, _, attribute = target.rpartition(":") if ":" in target else (target, "", "")
    return source, attribute


def _own_target(head: str) -> str:
    source, attribute = split_target(head)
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
