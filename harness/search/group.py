"""Failures that count as one fault, and which others belong with them."""

from collections import deque
from dataclasses import dataclass, field

from ...core.baseline.entries import Known
from ...core.mismatch import CHANGES_INPUT, Mismatch
from .attempt import Outcome
from .investigate import Diagnosis

_SAMPLES = 4  # of its failures, to explore from


@dataclass
class Group:
    diagnosis: Diagnosis
    first: Mismatch | None = None  # None for a baseline's entry, which covers any symptom
    entry: Known | None = None
    count: int = 0
    fatal: bool = False
    earlier_failures: frozenset[str] = frozenset()  # ops that had failed in the same worker
    latest: deque[Outcome] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    def covers(self, mismatch: Mismatch, traits: frozenset[str]) -> bool:
        if self.entry and not self.first:
            return self.entry.covers(mismatch.kind, traits)
        own, alike = self.diagnosis, mismatch.like(self.first)
        same_harm = (CHANGES_INPUT in traits) == (CHANGES_INPUT in own.traits)
        return own.repeatable and alike and same_harm and own.traits <= traits
