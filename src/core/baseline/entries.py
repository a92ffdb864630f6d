"""A baseline's entries: the known failures that a project lives with, and what each covers."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from ..case import CaseFile
from ..mismatch import CHANGES_INPUT, OCCASIONAL
from ..record import Failure
from ..results import Finding, Result
from ..settings.options import Suite
from ..symptom import Symptom, is_within
from .privacy import portable


@dataclass(frozen=True)
class Known:
    """One form of a known fault: failures of one op and kind, with these traits and this symptom.

    An entry of the file holds one or more, which share its `reason`, `link` and device.
    """

    backend: str
    op: str  # or the contract rule, or the subject of a finding that has no op
    kind: str
    traits: frozenset[str] = frozenset()
    witness: CaseFile | None = field(default=None, compare=False)
    reason: str = ""
    link: str = ""
    suite: str = ""  # with `subject`, it confines the form to one row of the results
    subject: str = ""  # where it isn't `op`
    symptom: Symptom | None = None  # None: any, as in format 1
    device: str = ""  # none: any, as in format 1
    software: bool = False
    occasional: bool = False  # by the user's word, it depends on more than the device's name
    witness_file: str = ""  # relative to the baseline
    example: str = ""  # the message of the finding that it was made from
    entry: int | None = None  # its entry's place in the file; None until it is written
    assumed_error: float = math.inf  # what limits the error, where the symptom states none
    assumes_nan: bool = False  # nothing tells whether it gave NaN, an error that has no size

    def covers(self, failure: Failure) -> bool:
        """Say whether a failure of its op may be this known one. No other code decides that."""
        has = with_implied(failure.traits)
        if failure.kind == "value" and (CHANGES_INPUT in has) != (CHANGES_INPUT in self.traits):
            return False
        if not self.traits <= has:
            return False
        if failure.kind != self.kind:
            # Whether a stray write crashes, hangs or harms a later call depends on the heap.
            stray_write = self.kind == "crash" and not self.suite
            return stray_write and failure.kind in ("timeout", *OCCASIONAL)
        if not (seen := failure.symptom):
            return True
        excused_nan = self.assumes_nan and seen.error == math.inf
        if not excused_nan and not is_within(seen.error, self.assumed_error):
            return False
        return not self.symptom or self.symptom.allows(seen)

    @property
    def comes_and_goes(self) -> bool:
        """Whether the fault is intermittent, so that a clean run doesn't show it fixed."""
        return self.occasional or self.kind in OCCASIONAL

    def holds_in(self, row: Result) -> bool:
        return self.suite in ("", row.suite) and self.subject in ("", portable(row.subject))

    def holds_on(self, *, software: bool) -> bool:
        """Say whether the entry is from this class of device. An emulator has its own faults."""
        return not self.device or self.software == software

    def belongs_to(self, row: Result) -> bool:
        """Say whether a row is the one whose result shows if this entry is fixed."""
        suite = self.suite or (Suite.CONTRACT if self.kind == "contract" else "")
        in_suite = row.suite == suite if suite else row.is_generated
        return in_suite and (self.subject or self.op) == portable(row.subject)

    def accounts_for(self, row: Result, finding: Finding) -> bool:
        own = (self.backend, self.op) == (portable(row.backend), key_of(row, finding))
        return own and self.holds_in(row) and self.covers(finding.failure)


def key_of(row: Result, finding: Finding) -> str:
    """Return the `op` under which a baseline files the finding. A broken rule has its own name."""
    return finding.op if finding.op and finding.kind != "contract" else portable(row.subject)


def form_of(row: Result, finding: Finding) -> Known:
    """Return the narrowest entry that covers a finding, and the same fault in other cases."""
    key, subject, symptom = key_of(row, finding), portable(row.subject), finding.symptom
    of_one_call = finding.kind != "contract" and (row.is_generated or finding.witness)
    return Known(
        portable(row.backend),
        key,
        finding.kind,
        frozenset(finding.traits),
        suite="" if of_one_call else row.suite,
        subject="" if of_one_call or subject == key else subject,
        symptom=symptom and symptom.for_any_case(finding.kind),
    )


def digest_of(forms: Iterable[Known]) -> str:
    """Return a digest of entries, by which a record knows whether they were edited since."""
    lines = sorted(ascii((form.kind, sorted(form.traits), form.symptom)) for form in forms)
    return hashlib.sha256("".join(lines).encode()).hexdigest()[:8] if lines else ""


def with_implied(traits: Iterable[str]) -> frozenset[str]:
    """Return the traits with those that they imply, as `rank>=5` does `rank>=4`."""
    return frozenset().union(*map(_implied_by, traits))


@cache
def _implied_by(trait: str) -> frozenset[str]:
    name, _, floor = trait.partition(">=")
    lower = range(int(floor) if floor.isdecimal() and len(floor) < 5 else 0)
    return frozenset({trait, *(f"{name}>={number}" for number in lower)})


def strongest(traits: frozenset[str]) -> tuple[str, ...]:
    """Return the traits sorted, without those that another implies."""
    return tuple(sorted(traits.difference(*(_implied_by(trait) - {trait} for trait in traits))))
