"""The models of a run, and the functions that check one on a backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from kernelproof.core.errors import UsageError
from kernelproof.core.results import Finding, Result, Run, Status
from kernelproof.core.settings.options import Suite
from kernelproof.core.text import one_line
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.session import Session
from kernelproof.harness.workers.runner import Runner
from kernelproof.models.input_files import Given, by_sample
from kernelproof.models.inputs import InputPlan
from kernelproof.models.model import Model
from kernelproof.models.reading import BUILT_IN, built_in, built_in_models, read_model
from kernelproof.reference.machine import NeedsBackend

from .check import ModelCheck
from .trace.case import ModelCase
from .trace.inputs import settled

T = TypeVar("T")

MAX_SAMPLE_ELEMENTS = 2**28  # of a folder, since one warm session gets them all


def prepare(
    location: str | Path,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    strict: bool = True,
    takes_folders: bool = False,
    whole_outputs: bool = False,
) -> ModelCase:
    """Read a user's model with its inputs. Raises UsageError unless the reference can run it."""
    first, *others = by_sample(inputs or {}) if takes_folders else [Given("", inputs or {})]
    model = read_model(location)
    if not whole_outputs:
        model.source = replace(model.source, sampled=model.source.outputs)
    plan = InputPlan.of(model, seed, shapes, first.inputs)
    case = ModelCase(str(location), plan.model, plan.feeds(), seed, strict=strict, plan=plan)
    case.digest, case.samples = plan.model.digest(), _plans(plan.model, seed, shapes, others)
    with suppress(NeedsBackend):  # each backend then settles it for itself
        return settled(case)
    return case


def _plans(
    model: Model, seed: int, shapes: Mapping[str, Sequence[int]] | None, samples: Sequence[Given]
) -> dict[str, InputPlan]:
    plans, elements = {}, 0
    for name, inputs in samples:
        plans[name] = InputPlan.of(model, seed, shapes, inputs)
        elements += sum(x.size for x in plans[name].given.values())
        if elements > MAX_SAMPLE_ELEMENTS:
            raise UsageError(
                f"{name}: with it the samples are past the limit of {MAX_SAMPLE_ELEMENTS:,} "
                "elements; split the folder"
            )
    return plans


@dataclass(frozen=True)
class SuiteModel:
    """A model of the suites, which is read only when a test needs it."""

    name: str
    seed: int
    family: str | None
    shipped: bool

    @lru_cache(maxsize=2)  # noqa: B019 - the backends of one model come in a row
    def case(self) -> ModelCase:
        if self.shipped:
            return prepare(self.name, self.seed, strict=False)
        plan = InputPlan(built_in(self.name.removeprefix(BUILT_IN), self.seed), self.seed)
        return ModelCase(
            self.name, plan.model, plan.feeds(), self.seed, shipped=False, strict=False, plan=plan
        )


def suite_models(session: Session) -> Iterator[SuiteModel]:
    settings = session.settings
    for name, family in () if settings.ops else built_in_models().items():
        yield SuiteModel(name, settings.seed, family.name, shipped=False)
    for location in dict.fromkeys(settings.models):
        read_model(location)  # a bad file stops the run before it starts
        yield SuiteModel(location, settings.seed, None, shipped=True)


def _suite_check(session: Session, runner: Runner, model: SuiteModel) -> ModelCheck | None:
    """Return a model's check, if any. A built-in one runs only in the ops of its own family."""
    if model.family and model.family not in runner.families:
        return None
    return ModelCheck.of(session, runner, model.case())


def judge_model(session: Session, runner: Runner, model: SuiteModel) -> Result | None:
    check = _suite_check(session, runner, model)
    return check.judge() if check else None


def warm_up_model(session: Session, runner: Runner, model: SuiteModel) -> Result | None:
    check = _suite_check(session, runner, model)
    return check.warmup() if check else None


def guarded_check(
    session: Session,
    runner: Runner,
    suite: str,
    case: ModelCase,
    method: Callable[[ModelCheck], tuple[Result, T]],
) -> tuple[Result | None, T | None]:
    """Call a method of the check that gives a row and something more, under `guarded`."""
    more = None

    def check() -> Result | None:
        nonlocal more
        found = ModelCheck.of(session, runner, case)
        row, more = method(found) if found else (None, None)
        return row

    return guarded(session, runner, suite, case.subject, check), more


def full_check(session: Session, runner: Runner, case: ModelCase) -> list[Result]:
    """Return a model's rows in the models and warmup suites."""
    judged, warmed = guarded_check(session, runner, Suite.MODELS, case, ModelCheck.both)
    return [row for row in (judged, warmed and session.marked(runner, warmed)) if row]


def check_everywhere(
    session: Session, case: ModelCase, announce: Callable[[str], None] = lambda name: None
) -> Run:
    def check(runner: Runner) -> list[Result]:
        announce(runner.spec.argument)
        return full_check(session, runner, case)

    return session.run_in_turn(lambda family: case.for_families({family}), check)


def objection(session: Session, runner: Runner, case: ModelCase) -> str | None:
    """Return why the model should not run on this backend; None if it should."""
    row = comparison = None
    if runner.spec.may_take(lambda family: case.for_families({family})):
        row, comparison = guarded_check(session, runner, Suite.WARMUP, case, ModelCheck.quick)
    if row is None:
        return "it doesn't run models of this format"
    if row.status is Status.UNAVAILABLE:
        return one_line(f"unavailable: {row.message}")
    if comparison is None or _objections([row]):
        return _objections([row]) or one_line(row.message or row.status)
    if not comparison.inconclusive:
        return None
    # Rounding alone changes an output, so only its nodes can tell.
    rows = full_check(session, runner, case)
    undecided = (one_line(r.message or r.status) for r in rows if not r.status.judged)
    return _objections(rows) or next(undecided, None)


def _objections(rows: Sequence[Result]) -> str | None:
    """Describe the first findings, less leaks: with one the model still loads and answers."""
    found = [finding for row in rows for finding in row.faults if finding.kind != "leak"]
    return "; ".join(map(_describe, found[:3])) or None


def _describe(finding: Finding) -> str:
    where = f" at the node {finding.node}" if finding.node else ""
    return one_line(f"{finding.kind}{where}: {finding.message}")
