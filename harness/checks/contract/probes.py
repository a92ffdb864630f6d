"""The rules that run something. Each yields its trials, and none if it doesn't apply."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ....core.case import Case
from ....core.mismatch import Mismatch
from ....reference.cases.traits import DTYPE
from ....reference.op import Op
from ....reference.registry import all_ops
from ...search.attempt import Outcome, Prepared, attempt
from ...session import Session
from ...workers import memory_tasks as memory
from ...workers.inspection import Inspection
from ...workers.runner import Runner
from ...workers.worker import WorkerLost

_POOL = 100  # boundary cases, from which the most ordinary are picked
_TRIES = 24
_LOST_WORKERS = {"timeout": 2, "crash": 4}
_SAMPLE_OPS = 4


@dataclass(frozen=True)
class Trial:
    problem: str | None
    trait: str | None = None  # tells it from the rule's other trials, for the baseline
    failure: Outcome | None = None  # the case at fault, if there is one


@dataclass(frozen=True)
class Probes:
    session: Session
    runner: Runner
    inspection: Inspection

    def round_trip(self) -> Iterator[Trial]:
        identity = self._identity()
        if not self.inspection.has_device_memory and not identity:
            return
        samples = memory.NARROW_SAMPLES if self.runner.model.storage else memory.SAMPLES
        for dtype, sent in samples.items():
            case = None
            if identity and not self.inspection.has_device_memory:
                if dtype not in identity.dtypes:
                    continue
                inputs = {identity.signature.inputs[0].name: sent}
                case = identity.complete(Case(identity.name, inputs, {}))
            for problem in self._task(memory.round_trip, sent, case):
                message = problem and f"{dtype} data does not survive a round trip: {problem}"
                yield Trial(message, f"{DTYPE}={dtype}")

    def reference_counts(self) -> Iterator[Trial]:
        aliasing = [op for op in memory.ALIASING if op in self.runner.description.ops]
        for holder in ("retain", *aliasing):
            for problem in self._task(memory.outlive_source, holder):
                yield Trial(problem, f"holder={holder}")

    def live_buffers(self) -> Iterator[Trial]:
        """A leak that only some ops have is the ops suite's to report."""
        if self.inspection.has_device_memory:
            for problem in self._task(memory.upload_and_release):
                yield Trial(problem)
                if problem:
                    return
        outcomes = (attempt(self.runner, next(_ordinary_cases(op))) for op in self._sample_ops())
        ran = [outcome for outcome in outcomes if outcome.answer.outputs is not None]
        if ran and all(outcome.answer.leaked for outcome in ran):
            ops = ", ".join(outcome.case.op for outcome in ran)
            yield Trial(f"live buffers grow with each call of every op tried ({ops})", None, ran[0])
        elif ran:
            yield Trial(None)

    def ops_run(self) -> Iterator[Trial]:
        for op in self._declared(self.session.ops):
            failures: list[Outcome] = []
            for prepared in islice(_ordinary_cases(op), _TRIES):
                outcome = attempt(self.runner, prepared)
                if outcome.answer.outputs is not None or _kind(outcome.answer.mismatch) == "value":
                    yield Trial(None, f"op={op.name}")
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

    def error_recovery(self) -> Iterator[Trial]:
        outcomes = (attempt(self.runner, next(_ordinary_cases(op))) for op in self._sample_ops())
        if not (good := next((o.prepared for o in outcomes if o.judged and not o.mismatch), None)):
            return
        try:
            for bad in self._bad_calls(good.case):
                (answer,) = self.runner.answers([bad])
                # No backend has to check its arguments, so only a clean error starts a trial.
                if answer.fatal or answer.outputs is not None:
                    self.runner.reset()
                else:
                    yield Trial(problem := self._poisoning(good, bad))
                    if problem:
                        return
        finally:
            self.runner.reset()  # whatever those calls left must not be blamed on an op

    def _poisoning(self, good: Prepared, bad: Case) -> str | None:
        def fails_after(before: Case) -> Mismatch | None:
            self.runner.reset()
            return attempt(self.runner, good, [good.case, before]).mismatch

        # It must fail again in a fresh worker, and not after a good call in place of the bad.
        if not attempt(self.runner, good).mismatch or fails_after(good.case):
            return None
        if not (mismatch := fails_after(bad)):
            return None
        return f"after an error, a valid {good.op.name} fails: {mismatch.message}"

    def _bad_calls(self, good: Case) -> Iterator[Case]:
        if good.inputs:
            yield Case(good.op, {}, good.attrs)
        if good.op == "Add":
            shapes = {"a": (2,), "b": (3,)}
            yield good.with_inputs({name: np.ones(s, np.float32) for name, s in shapes.items()})

    def _identity(self) -> Op | None:
        ops = self._declared(all_ops().values())
        return next((op for op in ops if op.name.rpartition(".")[2] == "Identity"), None)

    def _declared(self, ops: Iterable[Op]) -> list[Op]:
        return [op for op in ops if op.name in self.runner.description.ops]

    def _sample_ops(self) -> list[Op]:
        """A few of the selected ops, Add first."""
        selected = self._declared(self.session.ops)
        return sorted(selected, key=lambda op: op.name != "Add")[:_SAMPLE_OPS]

    def _task(self, task: Callable[..., Iterator[str | None]], *args: Any) -> list[str | None]:
        try:
            return list(self.runner.stream(task, *args))
        except WorkerLost as lost:
            return [str(lost)]


def _kind(mismatch: Mismatch | None) -> str:
    return mismatch.kind if mismatch else ""


def _never_runs(failures: list[Outcome]) -> Trial:
    first = failures[0]
    assert first.mismatch
    op = first.case.op
    message = f"it declares {op}, and no ordinary case of it runs: {first.mismatch.message}"
    return Trial(message, f"op={op}", first)


def _ordinary_cases(op: Op) -> Iterator[Prepared]:
    """The first boundary case, which mostly suffices; then the others, the plainest first."""
    from ....reference.cases.generation import generate  # Hypothesis is slow to import

    cases = (Prepared(op, case) for case in islice(generate(op, 2 * _POOL, 0), _POOL))
    yield next(cases)
    by_traits = {prepared.traits: prepared for prepared in cases if "empty" not in prepared.traits}
    yield from sorted(by_traits.values(), key=lambda p: (len(p.traits), p.case.size))
