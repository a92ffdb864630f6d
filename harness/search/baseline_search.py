"""`kernelproof run --update-baseline`: a search deep enough to hold on other seeds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...core.baseline.entries import Known
from ...core.baseline.file import BaselineFile
from ...core.baseline.update import identity, update_baseline
from ...core.errors import UsageError
from ...core.formats.files import require_writable
from ...core.results import Result, Run, Status, status_of
from ...core.settings.options import Settings
from ...core.text import one_line, plural
from .widening import widen_entry

DEPTH = 5  # times the usual cases, for every op
_FURTHER_PASSES = 24  # at most, over the ops that keep giving new findings
_QUIET_PASSES = 4  # at most so many must give nothing new before an op is left
_SHALLOW_PASSES = 12  # at most, under --examples
_SEED_STRIDE = 1_000_003  # away from the seeds that people pick


class BaselineUpdate:
    def __init__(self, settings: Settings) -> None:
        if not settings.baseline:
            raise UsageError("--update-baseline needs a file; add --baseline FILE")
        self._path = Path(settings.baseline)
        BaselineFile(self._path)
        require_writable(self._path.with_name(f".{self._path.name}.writable"))
        deep = settings.examples is None and settings.depth == 1
        self._settings = replace(settings, depth=DEPTH, explore=True) if deep else settings
        self._finds: list[Known] = []  # all that were added, if only for a while
        self._added: list[Known] = []
        self._dropped: list[Known] = []
        self._written = False

    @property
    def settings(self) -> Settings:
        started = self._path.exists() and self._path.stat().st_size
        return self._settings if started else replace(self._settings, baseline=None)

    def search(self, run_suites: Callable[[Settings], Run]) -> Run:
        if deep := self._settings.examples is None:
            print(f"Searching {self._settings.depth} times the usual cases, for the baseline.")
        run = self._record(run_suites(self.settings))
        if run.complete and self._added and any(r.status is Status.BLOCKED for r in run.results):
            run = self._record(run_suites(self.settings))  # a known breach may no longer block
        return self._search_further(run, run_suites, deep=deep)

    def _search_further(
        self, run: Run, run_suites: Callable[[Settings], Run], *, deep: bool
    ) -> Run:
        """Run the ops with new findings on more seeds. One with many has rare ones left."""
        last_pass: dict[tuple[str, str], int] = {}
        seen = 0
        for number in range(1, (_FURTHER_PASSES if deep else _SHALLOW_PASSES) + 1):
            ways = Counter((entry.backend, entry.op) for entry in self._finds)
            for key in {(entry.backend, entry.op) for entry in self._finds[seen:]}:
                last_pass[key] = number + (min(ways[key], _QUIET_PASSES) - 1 if deep else 0)
            seen = len(self._finds)
            again = [
                result
                for result in run.results
                if result.suite == "ops"
                and last_pass.get((result.backend, result.subject), 0) >= number
                and (deep or result.status is Status.FAIL)  # failures were left unexamined
            ]
            if not again or not run.complete:
                break
            run = _with_later_pass(
                run, self._record(run_suites(self._settings_of_pass(run, again, number)))
            )
        return run

    def _settings_of_pass(self, run: Run, again: list[Result], number: int) -> Settings:
        ops = tuple(sorted({result.subject for result in again}))
        backends = tuple(sorted({run.backends[result.backend].argument for result in again}))
        seed = self._settings.seed + number * _SEED_STRIDE
        print(f"Searching the {plural(len(ops), 'op')} with new failures on seed {seed}.")
        return replace(
            self.settings, suites=("ops",), ops=ops, backends=backends, seed=seed, shard=None
        )

    def _record(self, run: Run) -> Run:
        if not run.complete or not any(result.status.judged for result in run.results):
            return run
        widen = widen_entry if self._settings.explore else None
        update = update_baseline(self._path, run, self._added, widen)
        ours, gone = set(map(identity, self._added)), set(map(identity, update.dropped))
        self._finds += update.added
        self._added = [*(e for e in self._added if identity(e) not in gone), *update.added]
        self._dropped += [entry for entry in update.dropped if identity(entry) not in ours]
        self._written = True
        return update.run

    def summary(self) -> str:
        if not self._written:
            return one_line(f"Baseline: {self._path} is left as it was.")
        changes = f"{len(self._added)} added, {len(self._dropped)} dropped"
        return one_line(f"Baseline: {self._path} is updated ({changes}).")


def _with_later_pass(run: Run, later: Run) -> Run:
    """Return the run with the findings of a later pass, which has replayed every entry."""
    rows = {(result.suite, result.backend, result.subject): result for result in later.results}

    def joined(result: Result) -> Result:
        other = rows.get((result.suite, result.backend, result.subject))
        if other is None or not other.status.judged:
            return other if other and other.status is Status.HARNESS_ERROR else result
        findings = other.findings or result.findings
        cases = result.cases + other.cases
        return replace(result, findings=findings, status=status_of(findings), cases=cases)

    return replace(run, results=tuple(map(joined, run.results)), complete=later.complete)
