"""The public interface as data, and whether a program written against one fits another.

`python tests/support/interface.py > tests/api/released/COMMIT/interface.json` pins a release.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from functools import cache

from kernelproof.cli.main import COMMANDS

# What the release 9815d11 exported, or needed and left to be imported from where it lay.
FIRST_RELEASE = {
    "kernelproof": "Accuracy Backend Device KernelproofError LoadedModel ModelSource "
    "NoBackendWorks NumericModel Unavailable Unsupported UsageError __version__ check evaluate "
    "select_backend",
    "kernelproof.authoring": "Arithmetic Array Axes Axis Bounded Call Draw Indices Tensor choose "
    "function integer_result op require",
    "kernelproof.backends.base": "ModelSupport Usage",
    "kernelproof.backends.opencl.backend": "OpenCL",
    "kernelproof.backends.opengl.backend": "OpenGL",
    "kernelproof.checking": "ModelReport",
    "kernelproof.cli.main": "main",
    "kernelproof.core.errors": "Crashed",
    "kernelproof.core.numerics": "APPROXIMATE GLSL LIBRARY MODELS OPENCL WGSL Accuracy "
    "NumericModel in_half_floats numeric_model",
    "kernelproof.core.results": "Finding Result Status",
    "kernelproof.selecting": "Selection",
    "kernelproof.suites.plugin": "pytest_addoption",
}


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else _default(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _default(value):
    plain = isinstance(value, int | float | str | tuple | None)
    return repr(value) if plain else "optional"


def describe(name):
    """Yields the name and those of its members, each with its parameters if it has any."""
    value = pkgutil.resolve_name(name)
    if not isinstance(value, type) or not value.__module__.startswith("kernelproof"):
        yield name, _parameters(value) if inspect.isfunction(value) else None
        return
    own_init = inspect.isfunction(value.__init__) and "kernelproof" in value.__init__.__module__
    yield name, _parameters(value.__init__) if own_init else None
    ours = [base for base in value.__mro__ if base.__module__.startswith("kernelproof")]
    for base in value.__mro__[1:-1]:
        if base.__name__ not in ("DeviceBackend", "ReprEnum"):  # neither is anyone's interface
            yield f"{name} is a {base.__name__}", None
    members = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    for key in sorted(key for key in members if not key.startswith("_")):
        member = getattr(value, key, None)
        yield f"{name}.{key}", _parameters(member) if inspect.isroutine(member) else None


def _flags(*words):
    command = [sys.executable, "-P", "-m", *words, "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return sorted(set(re.findall(r"^ +(?:-\w, )?(--?[a-z][\w-]*)", text, re.MULTILINE)))


@cache
def interface():
    import kernelproof.authoring

    names = {f"{module}:{name}" for module, own in FIRST_RELEASE.items() for name in own.split()}
    for module in (kernelproof, kernelproof.authoring):
        names |= {f"{module.__name__}:{name}" for name in getattr(module, "__all__", ())}
    found = dict(pair for name in sorted(names) for pair in describe(name))
    for command in COMMANDS:
        found |= {f"kernelproof {command} {flag}": None for flag in _flags("kernelproof", command)}
    options = _flags("pytest", "--noconftest")
    return found | {f"pytest {flag}": None for flag in options if flag.startswith("--kp-")}


def breaks(old, new):
    """What a program written against the interface `old` could not do with `new`."""
    for name, before in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif before is not None:
            yield from (f"{name}: {problem}" for problem in _changes(before, new[name] or []))


def _changes(before, after):
    for place, (name, kind, default) in enumerate(before):
        now = next((parameter for parameter in after if parameter[0] == name), None)
        if now is None or now[1] != kind:
            yield f"{name} is gone"
        elif kind == "POSITIONAL_OR_KEYWORD" and after.index(now) != place:
            yield f"{name} has moved"
        elif default is not None and now[2] != default:
            yield f"{name} has another default"
    known = {name for name, _, _ in before}
    for name, kind, default in after:
        if name not in known and default is None and not kind.startswith("VAR_"):
            yield f"{name} is newly required"


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
