"""Failures that count as one fault, and which others belong with them."""

from collections import deque
from dataclasses import dataclass, field

from ...core.baseline.entries import Known
from ...core.mismatch import CHANGES_INPUT, Mismatch
from .attempt import Outcome
from .investigate import Diagnosis

_SAMPLES = 4  # of its failures, to explore from


def other_symptoms(entry: Known) -> tuple[str, ...]:
    """Whether a stray write crashes, hangs or harms a later call depends on the heap."""
    return ("timeout", "state", "flaky") if entry.kind == "crash" else ()


@dataclass
class Group:
    diagnosis: Diagnosis
    first: Mismatch | None = None  # None for a baseline's entry, which covers any symptom
    entry: Known | None = None
    count: int = 0
    fatal: bool = False
    earlier_failures: frozenset[str] = frozenset()  # ops that had failed in the same worker
    latest: deque[Outcome] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    def explains(self, kind: str, traits: frozenset[str]) -> bool:
        symptoms = other_symptoms(self.entry) if self.entry else ()
        return kind in symptoms and self.diagnosis.traits <= traits

    def covers(self, mismatch: Mismatch, traits: frozenset[str]) -> bool:
        if self.explains(mismatch.kind, traits):
            return True
        own = self.diagnosis
        alike = mismatch.like(self.first) if self.first else mismatch.kind == own.kind
        same_harm = (CHANGES_INPUT in traits) == (CHANGES_INPUT in own.traits)
        return own.repeatable and alike and same_harm and own.traits <= traits
