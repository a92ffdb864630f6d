"""Device profiles: the limits and injected failures of a weak or failing device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from .formats.records import rule
from .text import joined

SWEEP: Literal["sweep"] = "sweep"
# Which call fails, counted from 1.
Point: TypeAlias = Annotated[
    int | Literal["sweep"],
    rule(f'a whole number from 1 up, or "{SWEEP}"', lambda at: at == SWEEP or _is_count(at)),
]
Count: TypeAlias = Annotated[int, rule("a whole number from 1 up", lambda n: _is_count(n))]
_NAME = rule("some text", lambda name: isinstance(name, str) and name.strip())
_VERSION = rule("0, 1 or 2", lambda version: type(version) is int and 0 <= version <= 2)
_SIZE = rule("a number above zero", lambda size: type(size) in (int, float) and 0 < size < 2**31)

# A limit holds for a worker's whole life. An injection makes one call fail, and only in a trial.
LIMITS = ("max_texture_size", "max_texture_units", "webgl_version", "half_float", "memory_mb")
INJECTIONS = ("fail_allocation", "fail_link", "lose_context")


def _is_count(value: object) -> bool:
    return type(value) is int and 1 <= value <= 2**31


@dataclass(frozen=True)
class Profile:
    name: Annotated[str, _NAME]
    max_texture_size: Count | None = None
    max_texture_units: Count | None = None
    webgl_version: Annotated[int | None, _VERSION] = None
    half_float: bool | None = None
    memory_mb: Annotated[float | None, _SIZE] = None
    fail_allocation: Point | None = None
    fail_link: Point | None = None
    lose_context: Point | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)  # set in TensorFlow.js
    ignored: tuple[str, ...] = ()  # flags of a dump that nothing emulates
    remark: str = ""

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields that ask for something."""
        asked = tuple(name for name in (*LIMITS, *INJECTIONS) if getattr(self, name) is not None)
        return (*asked, "flags") if self.flags else asked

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
    def injections(self) -> dict[str, Point]:
        return {name: getattr(self.profile, name) for name in INJECTIONS if name in self.applied}

    @property
    def not_applied(self) -> tuple[str, ...]:
        parts = (part for part in self.profile.parts if part not in self.applied)
        return (*parts, *self.unknown_flags, *self.profile.ignored)

    def describe(self, device: str) -> str:
        """Return the device's name with what was emulated, since a verdict names its device."""
        profile = self.profile
        told = f"{device}, {'under' if self.applied else 'NOT under'} the profile {profile.name}"
        remarks = [profile.remark]
        if profile.parts and not self.applied:
            remarks = ["it doesn't apply to this backend"]
        elif self.not_applied:
            remarks.append(f"not emulated: {', '.join(self.not_applied)}")
        return f"{told} [{joined(*remarks)}]" if any(remarks) else told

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
