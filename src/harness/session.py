"""What the checks of one run share: settings, the baseline, workers and generated cases."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import tee
from pathlib import Path
from typing import Self

from ..backends.catalog import catalog, select_backends
from ..backends.emulation.profile_file import read_profile
from ..core import DTYPES
from ..core.baseline.audit import Audit
from ..core.baseline.baseline import Baseline
from ..core.baseline.folder import Baselines
from ..core.baseline.gate import Gate
from ..core.baseline.looseness import stored_model
from ..core.baseline.terms import Place
from ..core.errors import UsageError, unknown
from ..core.results import BackendInfo, Result, Run
from ..core.settings.options import SUITES, Settings, Suite
from ..core.text import first_few
from ..reference.cases.generation import SetupDealer, generate, generate_further
from ..reference.cases.sampling import DTypeChoice
from ..reference.op import Op
from .own_ops import declare_own_ops
from .pace import Pace
from .search.known import is_valid_witness
from .search.subject import OpSubject
from .selection import select
from .severity import rated
from .workers.runner import Runner

_CACHED_CASES = 1000  # beyond this they are generated again, so that memory stays flat


class Session:
    """The backends and cases of one run. Building one checks the settings, and starts nothing.

    A session `of_suites` answers for the baseline's backends. Any other does so only if it was
    given the baseline by name, so that a project's own lets a model or a case try any backend.
    One `of_a_model` also has the backends that are no default, as the model's family picks.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        in_process: bool = False,
        core_is_free: bool = False,
        of_suites: bool = False,
        of_a_model: bool = False,
    ) -> None:
        for suite in settings.suites:
            if suite not in SUITES:
                raise unknown("suite", suite, SUITES)
        if settings.profile is not None:
            read_profile(settings.profile)
        self.settings = settings
        for dtype in sorted(set(settings.dtypes) - DTYPES.keys()):
            raise unknown("dtype", dtype, DTYPES)
        self._baselines = Baselines(Path(settings.baseline)) if settings.baseline else None
        if self._baselines:
            self._baselines.require_readable()
        self._holds_backends = of_suites or "baseline" not in settings.from_project
        self.expected = self._expected_backends()
        required = settings.require or self.expected
        specs = select_backends(replace(settings, require=required), every=of_a_model)
        declare_own_ops(specs, strict=bool(settings.ops))
        self.ops, self.idioms = select(settings)
        self.pace = Pace(settings.minutes)
        self._runners = {
            spec.argument: Runner(spec, settings, in_process=in_process) for spec in specs
        }
        self._audits: dict[Place, Audit] = {}
        self._cached: tuple[object, Iterator[OpSubject]] | None = None
        if core_is_free and len(self._runners) == 1:  # these two suites each replace the worker
            resetting = {Suite.CONTRACT, Suite.WARMUP}.intersection(settings.suites or SUITES)
            self.runners[0].expect_resets(len(resetting))

    def _expected_backends(self) -> tuple[str, ...]:
        """Return the backends that must run because the baseline covers them and none is named."""
        is_named = self.settings.backends or self.settings.require
        if is_named or not self._baselines or not self._holds_backends:
            return ()
        if others := [name for name in self._baselines.backends if name not in catalog()]:
            raise UsageError(
                f"{self._baselines.path} covers {first_few(others, 3)}, which would not run; "
                "name the backends to run with --backend"
            )
        return tuple(self._baselines.backends)

    @property
    def runners(self) -> list[Runner]:
        return list(self._runners.values())

    def start(self, runner: Runner) -> Runner:
        """Start the backend if it is available, and settle its name."""
        if runner.name not in self._runners:
            # Two files may give the same name; it goes to the first on the command line.
            namesakes = (r for r in self.runners if not r.spec.named and r.name == runner.name)
            if next(namesakes) is not runner:
                runner.name = runner.spec.argument
        elif self._runners[runner.name] is not runner:
            runner.name = runner.spec.argument
        _ = runner.info
        return runner

    def info(self, runner: Runner) -> BackendInfo:
        """Return what a run records of a backend, with the terms that it sets for itself."""
        if not runner.info.available:
            return runner.info
        return replace(
            runner.info,
            default_examples=runner.description.default_examples,
            extra_dtypes=tuple(sorted(runner.description.extra_dtypes)),
            numerics=stored_model(runner.numerics),
        )

    def _baseline_of(self, runner: Runner, selected: Container[str]) -> Baseline:
        if not self._baselines:
            return Baseline()
        is_narrow = self.settings.ops and not self.settings.models
        return self._baselines.of(runner.name).with_witnesses(selected if is_narrow else None)

    def _audit(self, runner: Runner) -> Audit:
        if (place := Place.of(runner.name, runner.info)) not in self._audits:
            selected = [op.name for op in self.ops] + [idiom.name for idiom in self.idioms]
            self._audits[place] = Audit(
                self._baseline_of(runner, selected),
                self.settings,
                (runner.name, self.info(runner)),
                selected,
                is_valid_witness,
                must_be_known=runner.spec.required and self._holds_backends,
            )
        return self._audits[place]

    def gate(self, runner: Runner) -> Gate:
        """Return the gate that compares this backend's results with its baseline."""
        return self._audit(runner).gate

    def marked(self, runner: Runner, row: Result) -> Result:
        """Return a finished row as the baseline sees it."""
        return self._audit(runner).mark(row)

    def examples(self, runner: Runner) -> int:
        return self.settings.examples or self.settings.depth * runner.description.default_examples

    def dtypes(self, op: Op, runner: Runner) -> DTypeChoice:
        extra = runner.description.extra_dtypes.intersection(op.dtypes)
        return DTypeChoice.of(op, extra, self.settings.dtypes, runner.description.rare_dtypes)

    def cases(self, op: Op, runner: Runner) -> Iterable[OpSubject]:
        described, examples = runner.description, self.examples(runner)
        dtypes = self.dtypes(op, runner)
        generated = generate(op, examples, self.settings.seed, dtypes)
        cases: Iterator[OpSubject] = (OpSubject(op, case, runner.numerics) for case in generated)
        if examples <= _CACHED_CASES and len(self._runners) > 1:
            if self._cached is None or self._cached[0] != (op, examples, dtypes):
                self._cached = ((op, examples, dtypes), self._uncached_on_error(cases))
            # Copies of one iterator, so that the first backend needn't wait for the last case.
            kept, cases = tee(self._cached[1])
            self._cached = (self._cached[0], kept)
        dealer = SetupDealer(op, described.setups.get(op.name, ()))
        return (subject.under(runner.numerics, dealer.deal(subject.case)) for subject in cases)

    def further_cases(self, op: Op, runner: Runner) -> Iterator[OpSubject]:
        """Yield new cases without end."""
        described = runner.description
        dtypes = DTypeChoice.of(
            op, described.extra_dtypes, self.settings.dtypes, described.rare_dtypes
        )
        dealer = SetupDealer(op, described.setups.get(op.name, ()))
        for case in generate_further(op, self.settings.seed, dtypes):
            yield OpSubject(op, case.with_setup(dealer.deal(case)), runner.numerics)

    def _uncached_on_error(self, cases: Iterator[OpSubject]) -> Iterator[OpSubject]:
        """Yield the cases. An error drops the cache, or the next backend would pass on a few."""
        try:
            yield from cases
        except Exception:
            self._cached = None
            raise

    def run_in_turn(
        self, takes: Callable[[str], object], check: Callable[[Runner], Iterable[Result | None]]
    ) -> Run:
        """Run `check` on each backend that has a family of ops which `takes` accepts.

        Only one is alive at a time, so that they neither share memory nor disturb each other's
        times. An interrupt gives a run that isn't complete.
        """
        rows: list[Result] = []
        backends, complete = {}, False
        with suppress(KeyboardInterrupt):
            for runner in self.runners:
                if runner.spec.may_take(takes):
                    self.start(runner)
                    backends[runner.name] = self.info(runner)
                    rows.extend(filter(None, check(runner)))
                    runner.close()
            complete = True
        # A project's settings may hold a shard, which only the suites honour.
        return run_of(replace(self.settings, shard=None), backends, rows, complete=complete)

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def run_of(
    settings: Settings, backends: Mapping[str, BackendInfo], rows: Iterable[Result], complete: bool
) -> Run:
    """Return the rows as a run, with the versions and settings that reproduce it."""
    versions, recorded = library_versions(), settings.recorded()
    return rated(Run(settings.seed, complete, backends, tuple(rows), versions, recorded))


def library_versions() -> dict[str, str]:
    """Return the versions of the libraries within which a seed reproduces."""
    return {name: version(name) for name in ("kernelproof", "numpy")}
