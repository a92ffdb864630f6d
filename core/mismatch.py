"""One way in which one answer was wrong, before it is shrunk into a finding."""

from dataclasses import dataclass

CHANGES_INPUT = "changes-input"  # also a trait of the finding
MALFORMED = "malformed"


@dataclass(frozen=True)
class Mismatch:
    kind: str
    message: str
    symptom: str = ""  # tells apart faults of one kind; free of sizes and values

    def like(self, other: "Mismatch | None") -> bool:
        return other is not None and (self.kind, self.symptom) == (other.kind, other.symptom)
