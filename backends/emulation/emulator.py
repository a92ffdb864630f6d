"""What the emulators of all APIs share: counting calls, and deciding which one fails."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...core.mismatch import Mismatch
from ...core.profile import FAULTS, Emulated, Profile

# No text at all, or code that stumbled over what the failed call left.
_UNCLEAR = re.compile(
    r"^\w+:$|^(Type|Attribute|Index|Key|Assertion|Name|UnboundLocal)Error:"
    r"|Cannot (read|set|destructure) propert|Failed to execute '"
)


@dataclass(frozen=True)
class Tally:
    """Since the emulator was last armed."""

    calls: Mapping[str, int] = field(default_factory=dict)  # by the fault that could strike them
    struck: int = 0  # calls that were made to fail, by a fault or a limit
    node: str | None = None  # of a runtime's own executor, at the first strike
    hang: str = ""  # what an app would still be waiting for


class Emulator:
    """This base wraps no API: it stands for a backend that a profile doesn't reach."""

    PARTS: ClassVar[tuple[str, ...]] = ()  # of a profile, that it can emulate

    def __init__(self, profile: Profile) -> None:
        self.profile = profile

    @property
    def emulated(self) -> Emulated:
        return Emulated(self.profile, tuple(p for p in self.profile.parts if p in self.PARTS))

    def arm(self, fault: str | None = None, point: int = 0) -> None:
        """Count afresh. The call numbered `point`, of the kind that `fault` strikes, will fail."""

    def tally(self) -> Tally:
        return Tally()

    def cool(self, *, programs: bool) -> None:
        """Drop the backend's pools, and perhaps its programs. They would hide a fault."""

    def explains(self, failure: Mismatch) -> bool:
        """Whether it is a clear error that follows from the profile, and not from the call."""
        if failure.kind != "error" or _UNCLEAR.search(failure.message):
            return False
        limit = self.profile.max_texture_size if "max_texture_size" in self.PARTS else None
        # A backend that has read the limit refuses without asking the device.
        cites_limit = limit and re.search(rf"(?i)texture.*(?<!\d){limit}(?!\d)", failure.message)
        return bool(cites_limit or self.tally().struck)

    def close(self) -> None:
        """Put the API back as it was."""


class PatchingEmulator(Emulator):
    """For an API in this process. It reaches any backend that uses that library."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self.used = False  # whether anything has called the API
        self.forget_programs: Callable[[], None] = lambda: None
        self._undo = ExitStack()
        self._live_bytes = 0
        self.arm()

    def arm(self, fault: str | None = None, point: int = 0) -> None:
        self._due = (fault, point)
        self._calls = Counter(dict.fromkeys(FAULTS, 0))
        self._struck = 0

    def tally(self) -> Tally:
        return Tally(dict(self._calls), self._struck)

    def cool(self, *, programs: bool) -> None:
        if programs:
            self.forget_programs()

    def close(self) -> None:
        self._undo.close()

    def _strikes(self, fault: str, refused: bool = False) -> bool:
        """Count a call, and say whether it fails. `refused`: a limit forbids it anyway."""
        self.used = True
        self._calls[fault] += 1
        strikes = refused or self._due == (fault, self._calls[fault])
        self._struck += strikes
        return strikes

    def _lacks_room(self, size: int) -> bool:
        limit = self.profile.memory_bytes
        return limit is not None and self._live_bytes + size > limit

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self._undo.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, value)

    def _wrap(self, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the real method, and then what that would have got."""
        real = getattr(owner, name)
        self._replace(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))

    def _wrap_property(self, owner: type, name: str, wrapper: Callable[[Any, Any], Any]) -> None:
        """`wrapper` gets the object and the real value."""
        real = getattr(owner, name)
        self._replace(owner, name, property(lambda this: wrapper(this, real.__get__(this))))
