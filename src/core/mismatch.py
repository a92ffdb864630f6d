"""One way in which one answer was wrong, before it is shrunk into a finding."""

from dataclasses import dataclass, field
from typing import Self

from .redaction import scrubbed
from .symptom import Symptom, words_of
from .text import one_line

CHANGES_INPUT = "changes-input"  # also a trait of the finding
PASS = "pass="  # and a name make the trait of a failure that needs this pass of an optimiser
NO_PASS = "none"  # that can be turned off
MALFORMED = "malformed"
FATAL = ("crash", "timeout")  # the kinds that cost the runtime
OCCASIONAL = ("state", "flaky")  # the kinds that one call alone doesn't show


@dataclass(frozen=True)
class Mismatch:
    kind: str
    message: str
    symptom: Symptom = Symptom()  # noqa: RUF009 - it is frozen
    traceback: str = field(default="", compare=False)  # of the backend's exception

    def __post_init__(self) -> None:
        object.__setattr__(self, "traceback", scrubbed(self.traceback))

    @classmethod
    def error(cls, message: str) -> Self:
        return cls("error", one_line(message), Symptom(words_of(scrubbed(message))))

    @property
    def sort(self) -> tuple[str, str]:
        """A label that tells the faults of one op apart, and has no sizes or values in it."""
        return self.kind, self.symptom.label

    def like(self, other: "Mismatch | None") -> bool:
        return other is not None and self.sort == other.sort
