"""Failures that count as one fault, and which others belong with them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ...core.mismatch import CHANGES_INPUT, Mismatch
from ...core.record import Failure
from ...core.results import Finding
from ...reference.cases.traits import DTYPE
from .attempt import Outcome
from .investigate import Diagnosis

_SAMPLES = 12


@dataclass
class Members:
    """The failing cases of one finding. All are counted, and a few are kept whole."""

    failures: dict[int, Failure] = field(default_factory=dict)  # by the case's place in the run
    samples: list[Outcome] = field(default_factory=list)
    worst: dict[str, Outcome] = field(default_factory=dict)  # in each dtype

    def add(self, outcome: Outcome, place: int | None) -> None:
        """Add a failure. A case that the search made, or a witness, has no place in the run."""
        if place is not None:
            self.failures[place] = outcome.failure
        self._sample([outcome])
        self._keep_worst([outcome])

    def absorb(self, other: "Members") -> None:
        self.failures |= other.failures
        self._sample(other.samples)
        self._keep_worst(other.worst.values())

    def _keep_worst(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            dtype = next((t for t in outcome.traits if t.startswith(f"{DTYPE}=")), "")
            self.worst[dtype] = max(self.worst.get(dtype, outcome), outcome, key=_badness)

    def _sample(self, outcomes: Iterable[Outcome]) -> None:
        """Keep the smallest and the largest, which between them show the most."""
        by_size = sorted([*self.samples, *outcomes], key=lambda outcome: outcome.case.size)
        del by_size[_SAMPLES // 2 : -_SAMPLES // 2]
        self.samples = by_size


def _badness(outcome: Outcome) -> tuple[bool, float]:
    """Rank a failure. One of a single element can't show another fault than the smallest does."""
    return any(x.size > 1 for x in outcome.case.inputs.values()), outcome.fault.symptom.error


@dataclass
class Group:
    diagnosis: Diagnosis
    first: Mismatch
    members: Members = field(default_factory=Members)
    fatal: bool = False
    start: Outcome | None = None  # the failure that was shrunk

    def covers(self, mismatch: Mismatch, traits: frozenset[str]) -> bool:
        own, alike = self.diagnosis, mismatch.like(self.first)
        same_harm = (CHANGES_INPUT in traits) == (CHANGES_INPUT in own.traits)
        return own.repeatable and alike and same_harm and own.traits <= traits

    def finding(self) -> Finding:
        symptom = self.diagnosis.symptom
        for failure in self.members.failures.values() if self.diagnosis.repeatable else ():
            symptom = symptom.joined(failure.symptom)
        return replace(self.diagnosis, symptom=symptom).finding(len(self.members.failures))
