"""What the emulators of all APIs share: counting calls, and deciding which one fails."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...core.mismatch import Mismatch
from ...core.profile import INJECTIONS, Emulated, Profile

# No text at all, or code that stumbled over what the failed call left.
_UNCLEAR = re.compile(
    r"^\w+:$|^(Type|Attribute|Index|Key|Assertion|Name|UnboundLocal)Error:"
    r"|Cannot (read|set|destructure) propert|Failed to execute '"
)


@dataclass(frozen=True)
class Tally:
    """The calls that an emulator has counted since it was last armed."""

    calls: Mapping[str, int] = field(
        default_factory=dict
    )  # by the injection that could strike them
    struck: int = 0  # calls that were made to fail, by an injection or a limit
    node: str | None = None  # of a runtime's own executor, at the first strike
    hang: str = ""  # what an app would still be waiting for


class Emulator:
    """Makes an API behave as a profile says. This base is for a backend that none reaches."""

    PARTS: ClassVar[tuple[str, ...]] = ()  # of a profile, that it can emulate

    def __init__(self, profile: Profile) -> None:
        self.profile = profile

    @property
    def emulated(self) -> Emulated:
        return Emulated(self.profile, tuple(p for p in self.profile.parts if p in self.PARTS))

    def arm(self, injection: str | None = None, point: int = 0) -> None:
        """Count afresh. Of the calls that `injection` can strike, number `point` will fail."""

    def tally(self) -> Tally:
        return Tally()

    def drop_caches(self, *, programs: bool) -> None:
        """Drop the backend's pools, and perhaps its programs. They would hide an injection."""

    def explains(self, failure: Mismatch) -> bool:
        """Say whether a failure is a clear error that the profile caused, and not the call."""
        if failure.kind != "error" or _UNCLEAR.search(failure.message):
            return False
        limit = self.profile.max_texture_size if "max_texture_size" in self.PARTS else None
        # A backend that has read the limit refuses without asking the device.
        cites_limit = limit and re.search(rf"(?i)texture.*(?<!\d){limit}(?!\d)", failure.message)
        return bool(cites_limit or self.tally().struck)

    def close(self) -> None:
        """Put the API back as it was."""


class PatchingEmulator(Emulator):
    """An emulator of an API in this process. It reaches any backend that uses that library."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self.used = False  # whether anything has called the API
        self.forget_programs: Callable[[], None] = lambda: None
        self._undo = ExitStack()
        self._live_bytes = 0
        self.arm()

    def arm(self, injection: str | None = None, point: int = 0) -> None:
        self._due = (injection, point)
        self._calls = Counter(dict.fromkeys(INJECTIONS, 0))
        self._struck = 0

    def tally(self) -> Tally:
        return Tally(dict(self._calls), self._struck)

    def drop_caches(self, *, programs: bool) -> None:
        if programs:
            self.forget_programs()

    def close(self) -> None:
        self._undo.close()

    def _strikes(self, injection: str, refused: bool = False) -> bool:
        """Count a call, and say whether it fails. `refused`: a limit forbids it anyway."""
        self.used = True
        self._calls[injection] += 1
        strikes = refused or self._due == (injection, self._calls[injection])
        self._struck += strikes
        return strikes

    def _lacks_room(self, size: int) -> bool:
        limit = self.profile.memory_bytes
        return limit is not None and self._live_bytes + size > limit

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self._undo.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, value)

    def _wrap(self, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a method by `wrapper`, which gets the real one and then its arguments."""
        real = getattr(owner, name)
        self._replace(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))

    def _wrap_property(self, owner: type, name: str, wrapper: Callable[[Any, Any], Any]) -> None:
        """Replace a property by `wrapper`, which gets the object and the real value."""
        real = getattr(owner, name)
        self._replace(owner, name, property(lambda this: wrapper(this, real.__get__(this))))
