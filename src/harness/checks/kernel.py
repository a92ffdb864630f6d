"""One kernel's check: its generated cases, and the smallest that fails."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from ...core import EXTRA_DTYPES, MAX_ELEMENTS, Case
from ...core.errors import InvalidCall
from ...core.numerics import NumericModel
from ...core.results import Status
from ...core.text import joined, one_line, plural
from ...reference.cases.filling import seed_for
from ...reference.cases.generation import generate
from ...reference.cases.sampling import DTypeChoice
from ...reference.cases.traits import is_model_sized
from ...reference.formulas.kernel_calls import KernelCalls
from ...reference.formulas.kernel_reference import KernelReference
from ...reference.formulas.values import is_odd, without_odd
from ...reference.op import Op
from ...reference.oracle.expectation import Expectation
from ..search.attempt import Outcome, conclude
from ..search.shrink import Budget, Shrinker
from ..search.subject import OpSubject, Subject
from ..workers.junk import JUNK
from ..workers.op_tasks import Answer
from .evidence import Evidence, longest_axis
from .follow_ups import FollowUps
from .kernel_call import Kernel
from .kernel_clock import Clock
from .kernel_rows import MOST_WHOLE, on_some_rows

_SHRUNK_WORK = 5 * 2**22  # a few seconds' worth, for a fault that needs a very long axis
_LARGE_WORK = MOST_WHOLE // 16  # in the inputs alone; the steps between may be far larger
_MODELS_WIDTH = 8192
_FIRST_SMALL, _SMALL_PER_LARGE = 12, 4  # the order of the cases when time is short


@dataclass(frozen=True)
class KernelVerdict:
    failure: Outcome | None = None  # shrunk; of a huge case, on some of its rows
    case: Case | None = None  # that the kernel got
    shortfall: tuple[Status, str] | None = None  # why there is no verdict
    summary: str = ""  # of what was judged


def _work_of(reference: KernelReference, case: Case) -> int:
    """Return a case's work, which a reference that traces can count unless the case is huge."""
    least = reference.least_work(case)
    can_count = least <= MOST_WHOLE and reference.large_work and is_model_sized(case)
    return reference.work(case, MAX_ELEMENTS) if can_count else least


def judged(
    reference: KernelReference, case: Case, answer: Answer, numerics: NumericModel
) -> Outcome:
    """Return the outcome of an answer, on some rows if the case is huge. Raises InvalidCall."""
    work = _work_of(reference, case)
    outcome = work > MOST_WHOLE and on_some_rows(reference, case, answer, numerics, work)
    return outcome or conclude(OpSubject.checked(reference.op, case, numerics), answer)


def rows_remark(outcome: Outcome) -> str:
    expectation = outcome.subject.expectation
    if not isinstance(expectation, Expectation) or not expectation.rows:
        return ""
    rows = plural(len(expectation.rows[1]), "row")
    return f"the bound was derived for {rows}, among them those furthest from the reference"


class KernelCheck:
    """Checks a kernel in one dtype. With no `calls`, a registered op gives its own."""

    def __init__(
        self, kernel: Kernel, reference: KernelReference, calls: KernelCalls | None, dtype: str
    ) -> None:
        self._kernel, self._calls, self._dtype = kernel, calls, dtype
        self._extra = EXTRA_DTYPES.intersection(reference.op.dtypes)
        self._op: Op = replace(calls.op if calls else reference.op, dtypes=(dtype,))
        self._reference = replace(reference, op=self._op)
        self._evidence = Evidence(self._op)
        self._follow_ups = FollowUps(self._op, self._evidence, stretching=not calls)
        self._declined, self._refusal = "", ""
        self._remarks: dict[str, str] = {}
        self._counts = Counter[str]()
        self._clock = Clock(math.inf)
        self._too_long: list[Case] = []  # declined, and to be tried at half the length

    def run(self, examples: int | None, seed: int, seconds: float = math.inf) -> KernelVerdict:
        self._clock = Clock(seconds)
        ordinary, asked, unasked = self._cases(examples, seed, interleaved=seconds < math.inf)
        series = [ordinary, self._later()] + ([asked, self._later()] if asked else [])
        for case in chain.from_iterable(map(self._in_time, series)):
            if (outcome := self._outcome(case)) and outcome.mismatch:
                return self._failed(outcome, case, seconds)
            self._add(outcome)
        if self._refusal and not self._counts["valid"]:
            raise InvalidCall(self._refusal)
        for case in self._in_time(unasked):
            if (outcome := self._outcome(case)) and outcome.mismatch:
                # Its shape or its layout may be the cause, and no other case may have had those.
                plain = case.with_inputs({name: without_odd(x) for name, x in case.inputs.items()})
                if not self._oddness(plain) and (again := self._outcome(plain)) and again.mismatch:
                    return self._failed(again, plain, seconds)
                told = one_line(outcome.mismatch.message, 200)
                note = f"note: with NaN, infinity or extreme inputs, {told}"
                self._remarks.setdefault("odd", note)
        if late := self._counts["late"]:
            self._remarks["late"] = f"{plural(late, 'case')} did not fit in the time"
        summary = joined(self._evidence.summary(), *self._remarks.values())
        return KernelVerdict(shortfall=self._evidence.shortfall(self._declined), summary=summary)

    def _failed(self, outcome: Outcome, case: Case, seconds: float) -> KernelVerdict:
        if rows_remark(outcome) or _work_of(self._reference, case) > _SHRUNK_WORK // 2:
            return KernelVerdict(outcome, case)
        smallest = self._shrunk(outcome, max(self._clock.left, seconds / 2))
        return KernelVerdict(smallest, smallest.case)

    def _later(self) -> Iterator[Case]:
        """Yield the cases that follow from those that have run."""
        while self._calls and self._too_long:
            yield from filter(None, [self._calls.halved(self._too_long.pop())])
        for unjudged in self._evidence.lacking():
            if self._calls and not rows_remark(unjudged):
                wider = self._calls.widened(unjudged.case, self._dtype)
                yield from (case for case in wider if unjudged in self._evidence.lacking())
        for subjects in self._follow_ups.rounds():
            yield from (subject.case for subject in subjects)

    def _cases(self, examples: int | None, seed: int, *, interleaved: bool) -> list[list[Case]]:
        """Return the ordinary cases, the odd ones that were asked for, and the other odd ones.

        The small come first, since a failure among those is quick to shrink.
        """
        if self._calls:
            small, large = self._calls.cases(self._dtype, examples, seed)
        else:
            dtypes = DTypeChoice((self._dtype,), self._extra)
            small, large = list(generate(self._op, examples or 200, seed, dtypes)), []
        single = set(large)  # each is the only case of its size
        large = sorted([*filter(is_model_sized, small), *large], key=lambda case: case.size)
        cases = [case for case in small if not is_model_sized(case)]
        if interleaved:
            rounds = zip_longest(large, *[iter(cases[_FIRST_SMALL:])] * _SMALL_PER_LARGE)
            cases, large = cases[:_FIRST_SMALL], list(filter(None, chain.from_iterable(rounds)))
        rng = np.random.default_rng(seed_for(self._op, "dealt", seed))
        groups: list[list[Case]] = [[], [], []]
        for case in (*cases, *large):
            groups[self._oddness(case)].append(self._kernel.dealt(case, rng, case in single))
        return groups

    def _oddness(self, case: Case) -> int:
        if self._calls:
            return sum(self._calls.oddness(case))
        # A registered op defines what it does with any value.
        return int(any(is_odd(x).any() for x in case.inputs.values()))

    def _in_time(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Yield the cases that fit in the time.

        The first round leaves half of it to the large cases, whose cost is known by then.
        """
        for share, kept in ((1 / 16, 1 / 2), (1 / 8, 0), (1 / 4, 0), (1, 0)):
            slow = []
            for case in cases:
                sizes = self._sizes(case)
                if not self._clock.allows(sizes, share, kept):
                    slow.append(case)
                    continue
                start = time.monotonic()
                yield case
                self._clock.note(sizes, time.monotonic() - start)
            cases = sorted(slow, key=lambda case: (not is_model_sized(case), case.size))
        self._counts["late"] += len(slow)

    def _sizes(self, case: Case) -> Sequence[int]:
        if not self._calls:
            return [case.size]
        with suppress(InvalidCall):
            return [size for _, size in sorted(self._calls.sizes_in(case).items())]
        return []

    def _outcome(self, case: Case) -> Outcome | None:
        """Run a case; None if the reference refuses it."""
        numerics, answer = self._kernel.numerics, None
        if self._reference.least_work(case) > _LARGE_WORK:  # its answer decides which rows to judge
            answer = self._kernel.answer(case)
        try:
            if not answer:
                subject = OpSubject.checked(self._op, case, numerics)
            elif remark := rows_remark(outcome := judged(self._reference, case, answer, numerics)):
                self._remarks["rows"] = f"in a huge case {remark}"
        except InvalidCall as refusal:
            self._refusal = self._refusal or f"{self._op.name}: {refusal}"
            return None
        return outcome if answer else self._attempt(subject)

    def _add(self, outcome: Outcome | None) -> None:
        if not outcome:
            return self._evidence.add_invalid()
        self._counts["valid"] += 1
        self._evidence.add(outcome)
        self._follow_ups.note(outcome)
        if outcome.answer.declined and longest_axis(outcome.case) > _MODELS_WIDTH:
            self._too_long.append(outcome.case)
        if outcome.answer.declined and not (self._declined and outcome.answer.unclaimed):
            self._declined = outcome.answer.declined
        return None

    def _shrunk(self, failure: Outcome, seconds: float) -> Outcome:
        mismatch, oddness = failure.fault, self._oddness(failure.case)
        work = _work_of(self._reference, failure.case) or 1
        elements, clock = _SHRUNK_WORK * max(failure.case.size, 1) / work, Clock(seconds)
        budget = Budget(self._reference.examples * 5 // 2, elements=elements)

        def persists(outcome: Outcome) -> bool:
            budget.calls *= clock.left > 0
            return mismatch.like(outcome.mismatch) and self._oddness(outcome.case) <= oddness

        return Shrinker(self._attempt, failure, persists, budget).shrink()

    def _attempt(self, subject: Subject, *before: Any, junk: int = JUNK, **limits: Any) -> Outcome:
        sizes = [x.rounded().nbytes for x in subject.expectation.outputs if x.value.size < 2048]
        return conclude(subject, self._kernel.answer(subject.case, junk, sizes))
