"""`kernelproof run --update-baseline`: one ordinary run, and with `--deep` a search beyond it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.baseline.entries import Known
from ...core.baseline.folder import Baselines
from ...core.baseline.update import Update, identity, require_updatable, update_baseline
from ...core.errors import UsageError
from ...core.results import Result, Run, Status
from ...core.settings.backend_argument import without_secrets
from ...core.settings.options import Settings
from ...core.text import one_line, plural
from .known import is_valid_witness
from .widening import widen_entry

DEPTH = 5  # times the usual cases, in each further pass
_FURTHER_PASSES = 24  # at most, over the ops that keep giving new findings
_QUIET_PASSES = 4  # at most so many must give nothing new before an op is left
_SEED_STRIDE = 1_000_003  # away from the seeds that people pick


class BaselineUpdate:
    def __init__(self, settings: Settings, *, deep: bool = False) -> None:
        if not settings.baseline:
            raise UsageError("--update-baseline needs a place to write; add --baseline baselines")
        if settings.dtypes:
            raise UsageError("a baseline records the cases of every dtype; leave out --dtype")
        self._baselines = Baselines(Path(settings.baseline))
        for file in {*map(self._baselines.file_of, settings.backends or [""])}:
            require_updatable(file)
        self._settings, self._deep = settings, deep
        self._finds: list[Known] = []  # all that were added, if only for a while
        self._added: list[Known] = []
        self._dropped: list[Known] = []
        self._untried: tuple[Result, ...] = ()
        self._written = False

    @property
    def settings(self) -> Settings:
        started = any(file.exists() and file.stat().st_size for file in self._baselines.files)
        return self._settings if started else replace(self._settings, baseline=None)

    def search(self, run_suites: Callable[[Settings], Run]) -> Run:
        run = self._record(run_suites(self.settings))
        if (
            run.complete
            and any(form.kind == "contract" for form in self._added)
            and _is_blocked(run)
        ):
            run = self._record(run_suites(self.settings))  # a known breach no longer blocks
        run = self._try_skipped_cases(run, run_suites)
        return self._search_further(run, run_suites) if self._deep else run

    def _try_skipped_cases(self, run: Run, run_suites: Callable[[Settings], Run]) -> Run:
        """Run again the ops that a new crash cut short, to record which cases it strikes."""
        while run.complete and (again := self._untried):
            print(f"Running the cases that {plural(len(again), 'test')} skipped.")
            had = self._finds.copy()
            later = self._record(run_suites(self._settings_for(run, again)))
            rows = {row.key: row for row in later.results}
            results = tuple(rows.get(row.key, row) for row in run.results)
            run = replace(run, results=results, complete=later.complete)
            if self._finds == had:  # only a new entry lets another run get further
                break
        return run

    def _search_further(self, run: Run, run_suites: Callable[[Settings], Run]) -> Run:
        """Run every op on another seed, and those with new findings on more."""
        judged = [row for row in run.results if row.is_generated and row.status.judged]
        judged = [row for row in judged if not row.caveat]  # the others were left as they were
        last_pass = {(row.backend, row.subject): 1 for row in judged}
        seen = 0
        for number in range(1, _FURTHER_PASSES + 1):
            ways = Counter((entry.backend, entry.op) for entry in self._finds)
            for key in {(entry.backend, entry.op) for entry in self._finds[seen:]}:
                last_pass[key] = number + min(ways[key], _QUIET_PASSES) - 1
            seen = len(self._finds)
            again = [row for row in judged if last_pass[row.backend, row.subject] >= number]
            if not again or not run.complete:
                break
            later = run_suites(self._settings_of_pass(run, again, number))
            run = _with_later_pass(run, self._record(later, further=True))
        return run

    def _settings_for(self, run: Run, rows: Sequence[Result]) -> Settings:
        """Return the settings that run these rows again."""
        written = {without_secrets(argument): argument for argument in self.settings.backends}
        shown = sorted({run.backends[row.backend].argument for row in rows})
        return replace(
            self.settings,
            backends=tuple(written.get(argument, argument) for argument in shown),
            suites=tuple(sorted({row.suite for row in rows})),
            ops=tuple(sorted({row.subject for row in rows})),
            shard=None,
            minutes=None,
            from_project=(),
        )

    def _settings_of_pass(self, run: Run, again: list[Result], number: int) -> Settings:
        settings, seed = self._settings_for(run, again), self._settings.seed + number * _SEED_STRIDE
        print(f"Searching {plural(len(settings.ops), 'op')} on seed {seed}.")
        return replace(settings, depth=DEPTH, explore=True, seed=seed)

    def _record(self, run: Run, *, further: bool = False) -> Run:
        if not run.complete:
            return run
        widen = widen_entry if further else None
        rows, self._untried = {row.key: row for row in run.results}, ()
        for file in dict.fromkeys(map(self._baselines.file_of, run.backends)):
            require_updatable(file)  # a backend's name may be known only once it has started
            own = {
                n: info for n, info in run.backends.items() if self._baselines.file_of(n) == file
            }
            results = tuple(row for row in run.results if row.backend in own)
            part = replace(run, backends=own, results=results)
            self._note(update := update_baseline(file, part, self._added, widen, is_valid_witness))
            rows |= {row.key: row for row in update.run.results}
        return replace(run, results=tuple(rows.values()))

    def _note(self, update: Update) -> None:
        self._untried += update.untried
        ours, gone = set(map(identity, self._added)), set(map(identity, update.dropped))
        self._finds += update.added
        self._added = [*(e for e in self._added if identity(e) not in gone), *update.added]
        self._dropped += [entry for entry in update.dropped if identity(entry) not in ours]
        self._written |= update.written

    def summary(self) -> str:
        if not self._written:
            return one_line(f"Baseline: {self._baselines.path} is left as it was.")
        changes = f"{len(self._added)} added, {len(self._dropped)} dropped"
        return one_line(f"Baseline: {self._baselines.path} is updated ({changes}).")


def _is_blocked(run: Run) -> bool:
    return any(row.status is Status.BLOCKED for row in run.results)


def _with_later_pass(run: Run, later: Run) -> Run:
    """Return the run with what else a later pass found. Its own cases stay those on record."""
    rows = {result.key: result for result in later.results}

    def joined(result: Result) -> Result:
        other = rows.get(result.key)
        if other is None or not other.status.judged:
            return other if other and other.status is Status.HARNESS_ERROR else result
        had = {(finding.kind, finding.traits) for finding in result.findings}
        more = [replace(f, count=0) for f in other.findings if (f.kind, f.traits) not in had]
        return result.charged_with(more) if more else result

    return replace(run, results=tuple(map(joined, run.results)), complete=later.complete)
