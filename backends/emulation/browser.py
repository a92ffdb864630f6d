"""A weak or failing WebGL device, under tfjs-webgl. The work is done in webgl.js."""

import json
from pathlib import Path
from typing import Any

from ...core.errors import Crashed
from ...core.profile import FAULTS, LIMITS, Emulated, Profile
from ..tfjs.adapter import TfjsBackend
from .emulator import Emulator, Tally

_COUNTERS = {"fail_allocation": "allocations", "fail_link": "links", "lose_context": "draws"}


def init_script(profile: Profile | None) -> str:
    """With no profile it only counts, which is how a model's needs are measured."""
    settings: dict[str, Any] = {"flags": {}}
    if profile:
        settings = {name: getattr(profile, name) for name in LIMITS if name != "memory_mb"}
        settings |= {"memory_bytes": profile.memory_bytes, "flags": profile.flags, "profiled": True}
    scripts = (Path(__file__).with_name(n).read_text("utf-8") for n in ("webgl.js", "bridge.js"))
    return "\n".join([f"globalThis.WEBGL_FAULTS = {json.dumps(settings)};", *scripts])


class WebglEmulator(Emulator):
    PARTS = (*LIMITS, *FAULTS, "flags")

    def __init__(self, profile: Profile, backend: TfjsBackend) -> None:
        super().__init__(profile)
        self._backend = backend

    @property
    def emulated(self) -> Emulated:
        unknown = self._backend.call("faults.report")["unknownFlags"]
        return Emulated(self.profile, self.profile.parts, tuple(unknown))

    def arm(self, fault: str | None = None, point: int = 0) -> None:
        self._backend.call("faults.arm", faults={fault: point} if fault else {})

    def tally(self) -> Tally:
        try:
            report = self._backend.call("faults.report")
        except Crashed:
            return Tally()
        calls = {fault: report[counter] for fault, counter in _COUNTERS.items()}
        node = report["node"] if report["struck"] else None
        return Tally(calls, report["struck"], node, report["hang"])

    def cool(self, *, programs: bool) -> None:
        self._backend.call("faults.emptyPool")
        if programs:
            self._backend.call("faults.dropPrograms")
