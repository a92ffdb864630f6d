"""Building a backend under its profile. This runs in the worker."""

import contextlib
import importlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.errors import Unavailable
from ...core.formats.files import read_text
from ...core.profile import Profile
from ..base import Backend
from ..capabilities import Metered
from ..catalog import BackendSpec
from ..loading import load_backend
from .browser import WebglEmulator, WebglMeter, init_script
from .cl import ClEmulator
from .emulator import Emulator, PatchingEmulator
from .gl import GlEmulator
from .profile_file import read_profile

_EMULATORS = {"moderngl": GlEmulator, "pyopencl": ClEmulator}


@dataclass(frozen=True)
class Instance:
    """A backend that has started, with what watches the API below it."""

    backend: Backend
    emulator: Emulator | None = None  # None: no profile was asked for
    api_meter: Metered | None = None

    @property
    def meter(self) -> Metered | None:
        return self.backend if isinstance(self.backend, Metered) else self.api_meter

    def close(self) -> None:
        self.backend.close()
        if self.emulator:
            self.emulator.close()


def load_under_profile(spec: BackendSpec) -> Instance:
    profile = read_profile(spec.profile) if spec.profile else None
    try:
        if "webgl" in spec.entry.apis:
            return _load_bridged(spec, profile)
        return _load_patched(spec, profile) if profile else Instance(load_backend(spec))
    except Unavailable as reason:
        if profile:
            raise Unavailable(f"under the profile {profile.name}: {reason}") from None
        raise


def _load_bridged(spec: BackendSpec, profile: Profile | None) -> Instance:
    """Load a browser's backend with webgl.js below it."""
    own = read_text(Path(path)) if (path := spec.options.get("init_script")) else ""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "init.js"
        script.write_text(f"{init_script(profile)}\n{own}", "utf-8")
        options = {**spec.options, "init_script": str(script)}
        backend: Any = load_backend(replace(spec, options=options))
    emulator = WebglEmulator(profile, backend.call) if profile else None
    return Instance(backend, emulator, WebglMeter(backend.call))


def _load_patched(spec: BackendSpec, profile: Profile) -> Instance:
    """Load a backend with each library that it may use patched, until it has shown which."""
    patched: list[PatchingEmulator] = []
    for library in spec.entry.apis:
        with contextlib.suppress(ImportError, OSError):
            patched.append(_EMULATORS[library](profile, importlib.import_module(library)))
    used = None
    try:
        backend = load_backend(spec)
        used = next((emulator for emulator in patched if emulator.used), None)
    finally:
        for emulator in patched:
            if emulator is not used:
                emulator.close()
    if used:
        used.forget_programs = getattr(backend, "forget_programs", used.forget_programs)
    return Instance(backend, used or Emulator(profile))
