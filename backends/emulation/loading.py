"""Building a backend under its profile. This runs in the worker."""

import contextlib
import importlib
import tempfile
from dataclasses import replace
from pathlib import Path

from ...core.errors import Unavailable
from ...core.formats.files import read_text
from ...core.profile import Profile
from ..base import Backend
from ..catalog import BUILT_IN, BackendSpec
from ..loading import load_backend
from .cl import ClEmulator
from .emulator import Emulator, PatchingEmulator
from .gl import GlEmulator
from .profile_file import read_profile

_LIBRARIES = {"opengl": ("moderngl", GlEmulator), "opencl": ("pyopencl", ClEmulator)}
_emulators: dict[int, Emulator] = {}  # by id, as a user's backend may not be hashable
_watched: set[int] = set()


def emulator_of(backend: Backend) -> Emulator | None:
    """None if no profile was asked for."""
    return _emulators.get(id(backend))


def has_webgl_bridge(backend: Backend) -> bool:
    return id(backend) in _watched


def load_under_profile(spec: BackendSpec) -> Backend:
    profile = read_profile(spec.profile) if spec.profile else None
    name = next((name for name, entry in BUILT_IN.items() if entry.target == spec.target), None)
    try:
        if name == "tfjs-webgl":
            return _load_webgl(spec, profile)
        return _load_patched(spec, profile, name) if profile else load_backend(spec)
    except Unavailable as reason:
        if profile:
            raise Unavailable(f"under the profile {profile.name}: {reason}") from None
        raise


def unload(backend: Backend) -> None:
    """For a process that outlives the backend."""
    _watched.discard(id(backend))
    if emulator := _emulators.pop(id(backend), None):
        emulator.close()


def _load_webgl(spec: BackendSpec, profile: Profile | None) -> Backend:
    from ..tfjs.browser import TfjsWebgl
    from .browser import WebglEmulator, init_script

    own = read_text(Path(path)) if (path := spec.options.get("init_script")) else ""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "init.js"
        script.write_text(f"{init_script(profile)}\n{own}", "utf-8")
        backend = load_backend(replace(spec, options={**spec.options, "init_script": str(script)}))
    assert isinstance(backend, TfjsWebgl)
    _watched.add(id(backend))
    if profile:
        _emulators[id(backend)] = WebglEmulator(profile, backend)
    return backend


def _load_patched(spec: BackendSpec, profile: Profile, built_in: str | None) -> Backend:
    """A user's backend may use either library, so both are patched until it has shown which."""
    from ..device.backend import DeviceBackend

    patched: list[PatchingEmulator] = []
    for name, (library, kind) in _LIBRARIES.items():
        if built_in in (name, None):
            with contextlib.suppress(ImportError, OSError):
                patched.append(kind(profile, importlib.import_module(library)))
    used = None
    try:
        backend = load_backend(spec)
        used = next((emulator for emulator in patched if emulator.used), None)
    finally:
        for emulator in patched:
            if emulator is not used:
                emulator.close()
    if used and isinstance(backend, DeviceBackend):
        used.forget_programs = backend.forget_programs
    _emulators[id(backend)] = used or Emulator(profile)
    return backend
