"""What the checks of one run share: settings, the baseline, workers and generated cases."""

from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Self

from ..backends.catalog import select_backends
from ..backends.emulation.profile_file import read_profile
from ..core.baseline.entries import Baseline
from ..core.errors import unknown
from ..core.settings.options import SUITES, Settings
from ..reference.op import Op
from ..reference.registry import select_ops
from .search.attempt import Prepared
from .workers.runner import Runner

_CACHED_CASES = 1000  # beyond this they are generated again, so that memory stays flat


class Session:
    """Building one checks the settings, and starts nothing. Raises UsageError."""

    def __init__(self, settings: Settings, *, in_process: bool = False) -> None:
        for suite in settings.suites:
            if suite not in SUITES:
                raise unknown("suite", suite, SUITES)
        if settings.profile is not None:
            read_profile(settings.profile)
        self.settings = settings
        self.ops = select_ops(settings.ops)
        self.baseline = Baseline.read(Path(settings.baseline)) if settings.baseline else Baseline()
        self._runners = {
            spec.argument: Runner(spec, settings, in_process=in_process)
            for spec in select_backends(settings)
        }
        self._cached: tuple[tuple[Op, int], Iterator[Prepared]] | None = None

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

    def examples(self, runner: Runner) -> int:
        return self.settings.examples or self.settings.depth * runner.description.default_examples

    def cases(self, op: Op, runner: Runner) -> Iterable[Prepared]:
        from ..reference.cases.generation import generate  # Hypothesis is slow to import

        examples = self.examples(runner)
        cases = (Prepared(op, case) for case in generate(op, examples, self.settings.seed))
        if examples > _CACHED_CASES or len(self._runners) == 1:
            return cases
        if self._cached is None or self._cached[0] != (op, examples):
            self._cached = ((op, examples), self._forgotten_on_error(cases))
        # Copies of one iterator, so that the first backend needn't wait for the last case.
        kept, given = tee(self._cached[1])
        self._cached = (self._cached[0], kept)
        return given

    def _forgotten_on_error(self, cases: Iterator[Prepared]) -> Iterator[Prepared]:
        """Or the next backend would pass on the few cases that came before the error."""
        try:
            yield from cases
        except Exception:
            self._cached = None
            raise

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
