"""The models of a run, and the functions that check one on a backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ....core.results import BackendInfo, Result, Run
from ....models.builtin import PREFIX, built_in, built_in_families
from ....models.inputs import make_inputs
from ....models.reading import read_model
from ...session import Session
from ...workers.runner import Runner
from ..guard import guarded, library_versions
from .profiled import ProfiledCheck
from .reference_run import ModelCase


def prepare(
    location: str | Path,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> ModelCase:
    """A user's model with its inputs. Raises UsageError unless the reference can run it."""
    model = read_model(location)
    case = ModelCase(str(location), model, make_inputs(model, seed, shapes, inputs), seed)
    _ = case.trace
    return case


@dataclass(frozen=True)
class SuiteModel:
    """It is read only when a test needs it."""

    name: str
    seed: int
    family: str | None
    shipped: bool

    @lru_cache(maxsize=2)  # noqa: B019 - the backends of one model come in a row
    def case(self) -> ModelCase:
        if self.shipped:
            case = prepare(self.name, self.seed)
            case.strict = False
            return case
        model = built_in(self.name.removeprefix(PREFIX), self.seed)
        feeds = make_inputs(model, self.seed)
        return ModelCase(self.name, model, feeds, self.seed, shipped=False, strict=False)


def suite_models(session: Session) -> Iterator[SuiteModel]:
    settings = session.settings
    for name, family in () if settings.ops else built_in_families().items():
        yield SuiteModel(name, settings.seed, family, shipped=False)
    for location in dict.fromkeys(settings.models):
        read_model(location)  # a bad file stops the run before it starts
        yield SuiteModel(location, settings.seed, None, shipped=True)


def _suite_check(session: Session, runner: Runner, model: SuiteModel) -> ProfiledCheck | None:
    """Each family of ops has built-in models of its own, so none of those is lowered."""
    if model.family and model.family not in runner.families:
        return None
    return ProfiledCheck.of(session, runner, model.case())


def judge_model(session: Session, runner: Runner, model: SuiteModel) -> Result | None:
    check = _suite_check(session, runner, model)
    return check.judge() if check else None


def warm_up_model(session: Session, runner: Runner, model: SuiteModel) -> Result | None:
    check = _suite_check(session, runner, model)
    return check.warmup() if check else None


def quick_check(session: Session, runner: Runner, case: ModelCase) -> Result | None:
    """Load, warm up and judge end to end. None as for `guarded`."""

    def check() -> Result | None:
        found = ProfiledCheck.of(session, runner, case)
        return found.quick() if found else None

    return guarded(session, runner, "warmup", case.subject, check)


def full_check(session: Session, runner: Runner, case: ModelCase) -> list[Result]:
    """Its rows in the models and warmup suites."""
    rest: list[Result] = []

    def check() -> Result | None:
        if not (found := ProfiledCheck.of(session, runner, case)):
            return None
        judged, warmed = found.both()
        rest.append(warmed)
        return judged

    first = guarded(session, runner, "models", case.subject, check)
    return [session.baseline.mark(row) for row in (first, *rest) if row]


def check_everywhere(
    session: Session, case: ModelCase, announce: Callable[[str], None] = lambda name: None
) -> Run:
    """One backend at a time, so that they neither share memory nor disturb each other's times.

    An interrupt gives a run that isn't complete.
    """
    results: list[Result] = []
    backends: dict[str, BackendInfo] = {}
    finished = partial(Run, session.settings.seed, backends=backends, versions=library_versions())
    try:
        for runner in session.runners:
            family = runner.spec.family
            if family and not case.for_families({family}):
                continue
            announce(runner.spec.argument)
            backends[session.start(runner).name] = runner.info
            results += full_check(session, runner, case)
            runner.close()
    except KeyboardInterrupt:
        return finished(complete=False, results=tuple(results))
    return finished(results=tuple(results))
