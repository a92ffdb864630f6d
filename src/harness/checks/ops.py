"""The ops suite: generated cases of one op on one backend."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...core.results import Result, Status
from ...core.settings.options import Suite
from ...reference.cases.traits import traits_of
from ...reference.op import Op
from ...reference.registry import get_op
from ..search.attempt import Outcome, attempt, conclude
from ..search.subject import Subject
from ..session import Session
from ..workers.op_tasks import Answer
from ..workers.runner import Runner
from .batches import FULL_BATCH, Planned
from .evidence import Evidence
from .follow_ups import FollowUps, UntriedSetups, UnusualCases
from .generated import GeneratedCheck
from .sweep import CallTarget, sweep, sweep_priority


def check_op(session: Session, runner: Runner, name: str) -> Result | None:
    """Return the row of one op; None if the backend has no op of its family."""
    op = get_op(name)
    if op.family not in runner.families:
        return None
    row = Result(Suite.OPS, runner.name, name, Status.MISSING)
    if name not in runner.description.ops:
        return row
    with runner.limited_cpu_time():
        check = _OpCheck(session, runner, op, row)
        cases, further = session.cases(op, runner), session.further_cases(op, runner)
        result = check.run(cases, session.examples(runner), further)
    result = replace(result, least_rank=min(check.ranks, default=0))
    if check.to_sweep:
        return sweep(runner, CallTarget(runner, check.to_sweep.subject), result)
    return result


class _Planner:
    """Chooses an op's follow-ups from the outcomes of its generated cases."""

    def __init__(self, session: Session, runner: Runner, op: Op, evidence: Evidence) -> None:
        self._compiles = runner.compiles
        is_full_run = session.examples(runner) >= runner.description.default_examples
        self._following = FollowUps(op, evidence, stretching=is_full_run)
        self._unusual = (
            UnusualCases(op, runner.numerics, session.dtypes(op, runner), runner.compiles_per_shape)
            if is_full_run and op.states_its_domain
            else None
        )
        is_quick = is_full_run and not runner.compiles_per_shape
        self._setups = UntriedSetups(
            op, runner.description.setups.get(op.name, ()) if is_quick else ()
        )

    def note(self, outcome: Outcome) -> None:
        self._following.note(outcome)
        self._setups.note(outcome)
        if self._unusual:
            self._unusual.note(outcome)

    def rounds(self) -> Iterator[Sequence[Subject]]:
        unusual = (self._unusual.cases() if self._unusual else []) + self._setups.cases()
        rounds = self._following.rounds()
        yield unusual + next(rounds) if self._compiles else unusual  # in one module
        yield from rounds


class _OpCheck(GeneratedCheck):
    def __init__(self, session: Session, runner: Runner, op: Op, row: Result) -> None:
        super().__init__(session, runner, op, row, partial(attempt, runner))
        self._traits_of = partial(traits_of, op)
        self._planner = _Planner(session, runner, op, self._evidence)
        self.ranks: set[int] = set()
        self.to_sweep: Outcome | None = None  # a case that passed, to run under the injections

    def _tally(self, outcome: Outcome, planned: Planned) -> None:
        super()._tally(outcome, planned)
        self._planner.note(outcome)
        self.ranks.add(max((x.ndim for x in outcome.case.inputs.values()), default=0))
        if self._runner.injections and outcome.judged and not outcome.mismatch:
            self.to_sweep = min(self.to_sweep or outcome, outcome, key=sweep_priority)

    def _compile_ahead(self, cases: Iterable[Subject]) -> Iterable[Subject]:
        """Compile the cases in one module with the follow-ups that they get if they all pass.

        The real outcomes still choose what runs, so a wrong guess costs only a second module.
        """
        runner, session = self._runner, self._session
        if not runner.spec.entry.costly_modules or session.examples(runner) > FULL_BATCH:
            return cases
        listed, op = list(cases), get_op(self._op.name)
        rehearsal = _Planner(session, runner, op, Evidence(op))
        for subject in listed:
            right = tuple(output.rounded() for output in subject.expectation.outputs)
            rehearsal.note(conclude(subject, Answer(right)))
        likely = next(rehearsal.rounds())
        runner.compile_ahead(subject.case for subject in (*listed, *likely))
        return listed

    def _follow_ups(self) -> Iterable[Sequence[Subject]]:
        return self._planner.rounds()

    def _after_batch(self, judged: Sequence[Subject]) -> None:
        cases = (subject.case for subject in judged)
        self._traits |= self._traits_of(*cases, known=self._traits)
