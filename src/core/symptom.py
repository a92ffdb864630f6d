"""How a failure shows, in terms that tell a known fault from a worse one."""

import math
import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

from .formats.records import number_to_json

GROWTH = 9  # an order of magnitude, less the rounding of the stored figure
GARBAGE = 1 / GROWTH  # past this error, one that is an order larger is as large as the answer
_LABEL = 48  # characters of a message by which failures are grouped
_MESSAGE = 400
_ROUNDING = 2.0**-23  # an entry allows at least float32's, which a small sample may not show
# Numbers, addresses, dtypes and paths vary from case to case, and from release to release.
_VARIABLE = re.compile(r"[^\s'\"(]*[/\\]\S*|\w*\d\w*|\W|_")


@lru_cache(256)
def words_of(message: str) -> str:
    """Return the words of an error's message that don't depend on the call."""
    return " ".join(_VARIABLE.sub(" ", message[: 5 * _MESSAGE]).split())[:_MESSAGE].strip()


def is_within(error: float, known: float) -> bool:
    """Say whether an error is less than an order of magnitude above a known one."""
    return known == math.inf or error < GROWTH * max(known, _ROUNDING)


@dataclass(frozen=True)
class Symptom:
    message: str = ""  # the words of an error, or the name of a sort of wrong answer
    error: float = 0.0  # the largest |got - expected| / max(|expected|, 1) of a wrong element
    extent: int = 0  # wrong elements, or leaked buffers
    special: bool = False  # an element that should be NaN or infinite is wrong
    varies: bool = False  # the same call gave another answer, as from unwritten memory
    # `error` is only known to be large. It stays out of the digests of stored records.
    unmeasured: bool = field(default=False, repr=False)
    silent: bool = field(default=False, repr=False, compare=False)  # an app sees no such error

    @property
    def label(self) -> str:
        return self.message[:_LABEL]

    def joined(self, other: "Symptom | None") -> Self:
        """Return the least symptom that allows both."""
        if other is None:
            return self
        return replace(
            self,
            message=os.path.commonprefix([self.message, other.message]),  # noqa: RUF071 - text
            error=max(self.error, other.error),
            extent=max(self.extent, other.extent),
            special=self.special or other.special,
            varies=self.varies or other.varies,
            silent=self.silent or other.silent,
        )

    def for_any_case(self, kind: str) -> Self:
        """Return the symptom as an entry stores it, with nothing that depends on tensor sizes."""
        error = float(f"{self.error:.1g}")
        extent = self.extent if kind == "leak" else 0
        special = self.special and error < GARBAGE
        return replace(self, error=error, extent=extent, special=special, silent=False)

    def allows(self, other: "Symptom") -> bool:
        """Say whether a failure of some other case may be the fault that has this symptom."""
        if not (other.message.startswith(self.message) if self.message else not other.message):
            return False
        if self.extent and other.extent >= GROWTH * self.extent:
            return False
        if other.special and not self.special and self.error < GARBAGE:
            return False
        return self.unmeasured or is_within(other.error, self.error)

    def worsening_since(self, earlier: "Symptom") -> str:
        """Say how the same case fails worse than it did; nothing if it doesn't."""
        if self.message != earlier.message:
            return "failed with another message"
        if self.error > earlier.error and self.error >= GROWTH * earlier.error:
            return "failed by an order of magnitude less"
        if self.extent > earlier.extent and self.extent >= GROWTH * earlier.extent:
            return "failed in an order of magnitude fewer places"
        if self.special and not earlier.special and earlier.error < GARBAGE:
            return "had NaN and infinity right"
        return ""

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"error": number_to_json(self.error)}
        return {name: value for name, value in fields.items() if value}
