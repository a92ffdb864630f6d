"""Whether a run meets a baseline's terms. If it doesn't, the gate's silence would prove nothing."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from ..case import Case
from ..record import Record
from ..results import BackendInfo, Result
from ..settings.options import Settings, Suite
from ..text import first_few
from .baseline import Baseline, has_lost_witness
from .entries import key_of
from .privacy import portable
from .record_file import record_path
from .terms import Place, Terms

_UPDATE = "--update-baseline"
_SHARES_A_BLOCK = 20  # runs of so many cases start with the same block, on any seed


class Audit:
    """Checks that a backend's run meets the terms in its baseline, such as dtypes and cases.

    `selected` are the run's ops and idioms. If it `must_be_known`, a backend that the baseline
    has never run is a breach, since a new name would escape every other term.
    """

    def __init__(
        self,
        baseline: Baseline,
        settings: Settings,
        backend: tuple[str, BackendInfo],
        selected: Collection[str],
        is_valid: Callable[[Case], object],
        *,
        must_be_known: bool,
    ) -> None:
        self._baseline, self._settings, self._is_valid = baseline, settings, is_valid
        self._place = place = Place.of(*backend)
        self.gate = baseline.gate(place, every_dtype=not settings.dtypes)
        self._terms = baseline.terms.get(place)
        self._entries = baseline.entries_at(place)
        self._current = baseline.current_rows(place)
        self._breach = next(self._backend_breaches(backend, selected, must_be_known), "")

    def mark(self, row: Result) -> Result:
        """Return a finished row as the baseline sees it, with any term that it breaks."""
        row = self.gate.mark(row)
        if not self._baseline.path:
            return row
        if breach := self._breach or next(self._row_breaches(row), ""):
            return replace(row, caveat=breach, breach=True)
        return replace(row, caveat=self._caveat(row))

    def _backend_breaches(
        self, backend: tuple[str, BackendInfo], selected: Collection[str], must_be_known: bool
    ) -> Iterator[str]:
        baseline, name = self._baseline, self._place.backend
        listed = {*baseline.backends, *(entry.backend for entry in baseline.known)}
        if must_be_known and baseline.backends and name not in listed:
            yield (
                f"{baseline.path} knows {first_few(baseline.backends, 3)}, but nothing of {name}; "
                f"use a name that it knows, or add this one with {_UPDATE}"
            )
        if not (recorded := [t for t in baseline.terms.values() if t.backend == name]):
            return
        if baseline.flaw:
            yield baseline.flaw
        # A device that has no terms of its own must meet the other's.
        alike = (terms for terms in recorded if terms.profile == self._place.profile)
        if terms := self._terms or next(alike, None):
            for loss in terms.given_up_in(Terms.declared(*backend)):
                yield f"{name} {loss}; restore that, or accept it with {_UPDATE}"
            yield from self._left_out_by_the_project(terms, selected)
        has_rows = any(place == self._place for place, _, _ in baseline.rows)
        if self._terms and self._terms.suites - {Suite.CONTRACT} and not has_rows:
            yield self._stale(f"has nothing of {name}")

    def _left_out_by_the_project(self, terms: Terms, selected: Collection[str]) -> Iterator[str]:
        """Yield what pyproject.toml keeps from every run. A flag narrows only its own."""
        settings, covered = self._settings, self._baseline.covered.get(terms.backend, frozenset())
        left_out = {
            "suites": sorted(terms.suites.difference(settings.suites)),
            "ops": sorted(covered.difference(selected)),
            "dtypes": ["the other dtypes"],
        }
        for setting, names in left_out.items():
            if names and setting in settings.from_project and getattr(settings, setting):
                key = setting.removesuffix("s")
                yield (
                    f"`{key}` in pyproject.toml leaves out {first_few(names, 3)}, which "
                    f"{self._baseline.path} covers; widen it, or pass --{key} instead"
                )

    def _row_breaches(self, row: Result) -> Iterator[str]:
        settings = self._settings
        stored = self._baseline.rows.get((self._place, row.suite, portable(row.subject)))
        if stored and row.record and row.is_generated and not settings.dtypes:
            by_flag = settings.examples and "examples" not in settings.from_project
            if row.record.size < stored.record.size and not by_flag:
                yield (
                    f"{self._place.backend} ran fewer cases than are on record; "
                    + how_to_run_all_cases(self._terms, self._baseline)
                )
        if self._is_stale(row):
            yield self._stale("is stale")
        for form in self._entries:
            if form.belongs_to(row) and row.cases and has_lost_witness(form, self._is_valid):
                yield (
                    f"the witness {form.witness_file} is missing or damaged; "
                    f"restore it, or write it anew with {_UPDATE}"
                )

    def _stale(self, how: str) -> str:
        assert self._baseline.path
        return f"the record {record_path(self._baseline.path)} {how}; write it anew with {_UPDATE}"

    def _is_stale(self, row: Result) -> bool:
        if not self._terms or not row.record or not row.record.blocks:
            return False
        subject, earlier = portable(row.subject), self.gate.before(row)
        if not (stored := self._baseline.rows.get((self._place, row.suite, subject))):
            listed = subject in self._baseline.covered.get(self._place.backend, ())
            return row.is_generated and listed and not self._place.profile
        if (row.suite, subject) not in self._current:
            return True
        if not earlier.blocks:  # it was taken out of `covered`, and is not lost
            return row.status.judged and bool(stored.record.blocks)
        if not row.is_generated or self._settings.dtypes:
            return False
        shared = earlier.blocks.keys() & row.record.blocks.keys()
        if _is_same_draw(earlier, row.record):
            return 2 * len(shared) <= len(earlier.blocks)  # a few may differ between machines
        return not shared and min(earlier.size, row.record.size) >= _SHARES_A_BLOCK

    def _caveat(self, row: Result) -> str:
        """Say in one line why the row could not be compared with an exact record, if so."""
        place, path = self._place, self._baseline.path
        if not row.findings and not row.record:
            return ""
        new = {key_of(row, finding) for finding in row.faults if not finding.known}
        for entry in self._baseline.known:
            elsewhere = not entry.holds_on(software=place.software)
            if entry.backend == place.backend and entry.op in new and elsewhere:
                theirs, ours = ("software", "hardware") if entry.software else ("real", "software")
                return (
                    f"entries from the {theirs} device {entry.device} don't excuse this "
                    f"{ours} one; run with {_UPDATE} on it to give it its own"
                )
        if not self._terms:
            return (
                f"{path} has no record of {place.backend} on this device and profile, so only its "
                f"entries decide and a known fault may spread unseen; run with {_UPDATE}"
            )
        earlier, record = self.gate.before(row), row.record or Record()
        comparable = (
            row.is_generated and not self._settings.dtypes and _is_same_draw(earlier, record)
        )
        if comparable and earlier.blocks.keys() != record.blocks.keys():
            return "this machine generates a few other cases, for which only the entries decide"
        if not self._terms.numerics:
            return f"{path} doesn't state the numeric model of {place.backend}; run with {_UPDATE}"
        return ""


def _is_same_draw(one: Record, other: Record) -> bool:
    return (one.seed, one.size) == (other.seed, other.size)


def how_to_run_all_cases(terms: Terms | None, baseline: Baseline) -> str:
    """Return the fix for a run that has fewer cases than the record."""
    more = f"pass --examples {terms.examples}" if terms and terms.examples else "raise --examples"
    return f"{more}, or lower `examples` under [[terms]] in {baseline.path} and update it"
