"""A weak or failing WebGL device, under tfjs-webgl. The work is done in webgl.js."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import Crashed
from ...core.profile import INJECTIONS, LIMITS, Emulated, Profile
from ..capabilities import Needs
from .emulator import Emulator, Tally

_COUNTERS = {"fail_allocation": "allocations", "fail_link": "links", "lose_context": "draws"}


def init_script(profile: Profile | None) -> str:
    """Return the script that wraps WebGL. With no profile it only counts, for `WebglMeter`."""
    settings: dict[str, Any] = {"flags": {}}
    if profile:
        settings = {name: getattr(profile, name) for name in LIMITS if name != "memory_mb"}
        settings |= {"memory_bytes": profile.memory_bytes, "flags": profile.flags, "profiled": True}
    scripts = (Path(__file__).with_name(n).read_text("utf-8") for n in ("webgl.js", "bridge.js"))
    return "\n".join([f"globalThis.WEBGL_PROFILE = {json.dumps(settings)};", *scripts])


class WebglEmulator(Emulator):
    PARTS = (*LIMITS, *INJECTIONS, "flags")

    def __init__(self, profile: Profile, call: Callable[..., Any]) -> None:
        super().__init__(profile)
        self._call = call

    @property
    def emulated(self) -> Emulated:
        unknown = self._call("emulation.report")["unknownFlags"]
        return Emulated(self.profile, self.profile.parts, tuple(unknown))

    def arm(self, injection: str | None = None, point: int = 0) -> None:
        self._call("emulation.arm", injections={injection: point} if injection else {})

    def tally(self) -> Tally:
        try:
            report = self._call("emulation.report")
        except Crashed:
            return Tally()
        calls = {injection: report[counter] for injection, counter in _COUNTERS.items()}
        node = report["node"] if report["struck"] else None
        return Tally(calls, report["struck"], node, report["hang"])

    def drop_caches(self, *, programs: bool) -> None:
        self._call("emulation.emptyPool")
        if programs:
            self._call("emulation.dropPrograms")


@dataclass(frozen=True)
class WebglMeter:
    call: Callable[..., Any]

    def start_measuring(self) -> None:
        self.call("emulation.emptyPool")
        self.call("emulation.measure")

    def measured_needs(self) -> Needs:
        report = self.call("emulation.report")
        width, height = report["largest_texture"]
        texture = (width, height) if width else None
        return Needs(report["peak_bytes"], report["largest_bytes"], texture)
