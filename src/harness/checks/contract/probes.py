"""The rules that run something. Each yields its probes, and none if it doesn't apply."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ....core import Case
from ....core.mismatch import Mismatch
from ....reference.cases.generation import small_cases
from ....reference.cases.traits import DTYPE
from ....reference.family import family_of
from ....reference.op import Op
from ....reference.registry import families, get_op
from ...search.attempt import Outcome, attempt
from ...search.subject import OpSubject, Subject
from ...session import Session
from ...workers import memory_tasks
from ...workers.runner import Runner
from ...workers.worker import WorkerLost

_POOL = 100  # boundary cases, from which the most ordinary are picked
_TRIES, _TRIES_WITH_A_COMPILER = 24, 4
_LOST_WORKERS = {"timeout": 2, "crash": 4}
_SAMPLE_OPS = 4


@dataclass(frozen=True)
class Probe:
    problem: str | None
    trait: str | None = None  # tells it from the rule's other probes, for the baseline
    failure: Outcome | None = None  # the case at fault, if there is one


@dataclass(frozen=True)
class Probes:
    session: Session
    runner: Runner

    def round_trip(self) -> Iterator[Probe]:
        identity = next((get_op(view.op) for view in self._views() if not view.attrs), None)
        if not self.runner.inspection.has_device_memory and not identity:
            return
        samples = (
            memory_tasks.NARROW_SAMPLES if self.runner.numerics.storage else memory_tasks.SAMPLES
        )
        for dtype, sent in samples.items():
            case = None
            if identity and not self.runner.inspection.has_device_memory:
                if dtype not in identity.dtypes:
                    continue
                inputs = {identity.signature.inputs[0].name: sent}
                case = identity.complete(Case(identity.name, inputs, {}))
            for problem in self._task(memory_tasks.round_trip, sent, case):
                message = problem and f"{dtype} data does not survive a round trip: {problem}"
                yield Probe(message, f"{DTYPE}={dtype}")

    def reference_counts(self) -> Iterator[Probe]:
        for view in (None, *self._views()):
            for problem in self._task(memory_tasks.outlive_source, view):
                yield Probe(problem, f"holder={view.op if view else 'retain'}")

    def live_buffers(self) -> Iterator[Probe]:
        """Probe for a leak in every call. One that only some ops have is the ops suite's."""
        if self.runner.inspection.has_device_memory:
            for problem in self._task(memory_tasks.upload_and_release):
                yield Probe(problem)
                if problem:
                    return
        outcomes = (
            attempt(self.runner, next(self._ordinary_cases(op))) for op in self._sample_ops()
        )
        ran = [outcome for outcome in outcomes if outcome.answer.outputs is not None]
        if ran and all(outcome.answer.leaked for outcome in ran):
            ops = ", ".join(outcome.case.op for outcome in ran)
            yield Probe(f"live buffers grow with each call of every op tried ({ops})", None, ran[0])
        elif ran:
            yield Probe(None)

    def ops_run(self) -> Iterator[Probe]:
        ops = self._implemented(self.session.ops)
        self.runner.compile_ahead(next(self._ordinary_cases(op)).case for op in ops)
        most = _TRIES_WITH_A_COMPILER if self.runner.compiles else _TRIES
        for op in ops:
            failures: list[Outcome] = []
            for tries, subject in enumerate(self._ordinary_cases(op)):
                if tries == 1:
                    more = islice(self._ordinary_cases(op), most)
                    self.runner.compile_ahead(each.case for each in more)
                if tries >= most and not failures:  # an accusation takes the whole pool
                    break
                outcome = attempt(self.runner, subject)
                if outcome.answer.outputs is not None or _kind(outcome.answer.mismatch) == "value":
                    yield Probe(None, f"op={op.name}")
                    break
                if outcome.mismatch:
                    failures.append(outcome)
                lost = sum(failure.answer.fatal for failure in failures)
                if outcome.answer.fatal and lost >= _LOST_WORKERS[_kind(outcome.answer.mismatch)]:
                    yield _never_runs(failures)
                    break
            else:
                if failures:
                    yield _never_runs(failures)

    def error_recovery(self) -> Iterator[Probe]:
        outcomes = (
            attempt(self.runner, next(self._ordinary_cases(op))) for op in self._sample_ops()
        )
        if not (good := next((o.subject for o in outcomes if o.judged and not o.mismatch), None)):
            return
        try:
            for bad in self._bad_calls(good.case):
                answer = self.runner.answer_to_invalid(bad)
                # No backend has to check its arguments, so only a clean error starts a probe.
                if answer.fatal or answer.outputs is not None:
                    self.runner.reset(may_fork=True)
                else:
                    yield Probe(problem := self._poisoning(good, bad))
                    if problem:
                        return
        finally:
            self.runner.reset(may_fork=True)  # what those calls left must not be blamed on an op

    def _poisoning(self, good: Subject, bad: Case) -> str | None:
        def fails_after(before: Case) -> Mismatch | None:
            self.runner.reset(may_fork=True)
            return attempt(self.runner, good, [good.case, before]).mismatch

        # It must fail again in a fresh worker, and not after a good call in place of the bad.
        if not attempt(self.runner, good).mismatch or fails_after(good.case):
            return None
        if not (mismatch := fails_after(bad)):
            return None
        return f"after an error, a valid {good.case.op} fails: {mismatch.message}"

    def _bad_calls(self, good: Case) -> Iterator[Case]:
        if good.inputs:
            yield Case(good.op, {}, good.attrs)
        if good.op == family_of(good.op).addition:
            sizes = zip(good.inputs, (2, 3), strict=True)
            yield good.with_inputs({name: np.ones(size, np.float32) for name, size in sizes})

    def _ordinary_cases(self, op: Op) -> Iterator[OpSubject]:
        """Yield the first boundary case, which mostly suffices; then others, the plainest first."""
        drawn = small_cases(op, _POOL)
        cases = (OpSubject(op, case, self.runner.numerics) for case in drawn)
        yield next(cases)
        by_traits = {subject.traits: subject for subject in cases if "empty" not in subject.traits}
        yield from sorted(by_traits.values(), key=lambda s: (len(s.traits), s.case.size))

    def _views(self) -> Iterator[Case]:
        """Yield a call of each op that keeps its input's values, if the backend has it."""
        for family in families():
            for op in self._implemented(map(get_op, family.views)):
                inputs = {op.signature.inputs[0].name: memory_tasks.NARROW_SAMPLES["float32"]}
                yield Case(op.name, inputs, family.views[op.name])

    def _implemented(self, ops: Iterable[Op]) -> list[Op]:
        return [op for op in ops if op.name in self.runner.description.ops]

    def _sample_ops(self) -> list[Op]:
        """Return a few of the selected ops, an addition first."""
        selected = self._implemented(self.session.ops)
        return sorted(selected, key=lambda op: op.name != family_of(op.name).addition)[:_SAMPLE_OPS]

    def _task(self, task: Callable[..., Iterator[str | None]], *args: Any) -> list[str | None]:
        try:
            return list(self.runner.stream(task, *args))
        except WorkerLost as lost:
            return [str(lost)]


def _kind(mismatch: Mismatch | None) -> str:
    return mismatch.kind if mismatch else ""


def _never_runs(failures: list[Outcome]) -> Probe:
    first = failures[0]
    assert first.mismatch
    op = first.case.op
    message = f"it declares {op}, and no ordinary case of it runs: {first.mismatch.message}"
    return Probe(message, f"op={op}", first)
