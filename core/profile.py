"""Device profiles: the limits and faults of a weak or failing device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

SWEEP: Literal["sweep"] = "sweep"
Point: TypeAlias = int | Literal["sweep"]  # which call fails, counted from 1

# A limit holds for a worker's whole life. A fault strikes one call, and only in a trial.
LIMITS = ("max_texture_size", "max_texture_units", "webgl_version", "half_float", "memory_mb")
FAULTS = ("fail_allocation", "fail_link", "lose_context")


@dataclass(frozen=True)
class Profile:
    name: str
    max_texture_size: int | None = None
    max_texture_units: int | None = None
    webgl_version: int | None = None
    half_float: bool | None = None
    memory_mb: float | None = None
    fail_allocation: Point | None = None
    fail_link: Point | None = None
    lose_context: Point | None = None
    flags: Mapping[str, bool | float] = field(default_factory=dict)  # set in TensorFlow.js
    ignored: tuple[str, ...] = ()  # flags of a dump that nothing emulates
    remark: str = ""

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields that ask for something."""
        asked = tuple(name for name in (*LIMITS, *FAULTS) if getattr(self, name) is not None)
        return (*asked, "flags") if self.flags else asked

    @property
    def faults(self) -> dict[str, Point]:
        return {name: getattr(self, name) for name in FAULTS if name in self.parts}

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_mb is None else int(self.memory_mb * 2**20)


@dataclass(frozen=True)
class Emulated:
    """How much of a profile one backend is really under."""

    profile: Profile
    applied: tuple[str, ...]
    unknown_flags: tuple[str, ...] = ()  # that this release of TensorFlow.js lacks

    @property
    def faults(self) -> dict[str, Point]:
        return {name: at for name, at in self.profile.faults.items() if name in self.applied}

    @property
    def not_applied(self) -> tuple[str, ...]:
        parts = (part for part in self.profile.parts if part not in self.applied)
        return (*parts, *self.unknown_flags, *self.profile.ignored)

    def describe(self, device: str) -> str:
        """A verdict names its device, so the device's name says what was emulated."""
        profile = self.profile
        told = f"{device}, {'under' if self.applied else 'NOT under'} the profile {profile.name}"
        remarks = [profile.remark]
        if profile.parts and not self.applied:
            remarks = ["it doesn't apply to this backend"]
        elif self.not_applied:
            remarks.append(f"not emulated: {', '.join(self.not_applied)}")
        return f"{told} [{'; '.join(filter(None, remarks))}]" if any(remarks) else told

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.profile.name,
            "applied": {part: getattr(self.profile, part) for part in self.applied},
            "not_applied": list(self.not_applied),
        }


BUILT_IN = {
    profile.name: profile
    for profile in (
        Profile("small-textures", max_texture_size=2048),  # the least that WebGL 2 allows
        Profile("half-float", half_float=True),
        Profile("low-memory", memory_mb=32),
        Profile("alloc-failure", fail_allocation=SWEEP),
        Profile("link-failure", fail_link=SWEEP),
        Profile("context-loss", lose_context=SWEEP),
    )
}
