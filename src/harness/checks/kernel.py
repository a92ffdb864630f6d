"""One kernel, as a function in this process: its generated cases, and the smallest that fails."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ...backends import oclgrind
from ...core import EXTRA_DTYPES, Case, identical
from ...core.arrays import as_results
from ...core.errors import InputChanged, KernelproofError, Unsupported, UsageError, naming
from ...core.numerics import NumericModel
from ...core.results import Status
from ...core.text import one_line
from ...reference.bounds.storage import uploaded
from ...reference.cases.generation import generate
from ...reference.cases.sampling import DTypeChoice
from ...reference.cases.traits import is_model_sized
from ...reference.op import Op
from ..search.attempt import Outcome, conclude
from ..search.shrink import Budget, Shrinker
from ..search.subject import OpSubject, Subject
from ..workers.junk import JUNK, junk_in_new_memory, soil_caches
from ..workers.op_tasks import Answer, mismatch_of
from .evidence import Evidence
from .follow_ups import FollowUps

Kernel = Callable[..., Any]

_SHRUNK_ELEMENTS = 2**22  # a few seconds' worth, for a fault that needs a very long axis


@dataclass(frozen=True)
class KernelVerdict:
    failure: Outcome | None = None  # shrunk
    raised: BaseException | None = None  # by the kernel, on that case
    shortfall: tuple[Status, str] | None = None  # why there is no verdict
    summary: str = ""  # of what was judged


class KernelCheck:
    def __init__(self, kernel: Kernel, op: Op, numerics: NumericModel) -> None:
        if not callable(kernel):
            raise UsageError(f"kernel: must be a function, not {kernel!r:.60}; pass it before `op`")
        self._kernel, self._op, self._numerics = kernel, op, numerics
        self._raised: dict[Case, BaseException] = {}

    def run(self, dtype: str, examples: int, seed: int) -> KernelVerdict:
        op = replace(self._op, dtypes=(dtype,))
        dtypes = DTypeChoice((dtype,), EXTRA_DTYPES.intersection(self._op.dtypes))
        evidence, declined = Evidence(op), ""
        follow_ups = FollowUps(op, evidence, stretching=not op.large_calls)
        generated = self._valid(op, generate(op, examples, seed, dtypes), evidence)
        for subject in chain(generated, chain.from_iterable(follow_ups.rounds())):
            if (outcome := self.attempt(subject)).mismatch:
                return self._shrunk(outcome)
            evidence.add(outcome)
            follow_ups.note(outcome)
            if outcome.answer.declined and not (declined and outcome.answer.unclaimed):
                declined = outcome.answer.declined
        shortfall = evidence.shortfall(declined)
        return KernelVerdict(shortfall=shortfall, summary=evidence.summary())

    def _valid(self, op: Op, cases: Iterable[Case], evidence: Evidence) -> Iterator[Subject]:
        """Yield the small cases first, since a failure among those is quick to shrink."""
        large = []
        for case in cases:
            if is_model_sized(case):
                large.append(case)
            else:
                yield from self._if_valid(op, case, evidence)
        for case in sorted(large, key=lambda case: case.size):
            yield from self._if_valid(op, case, evidence)

    def _if_valid(self, op: Op, case: Case, evidence: Evidence) -> Iterator[Subject]:
        if subject := OpSubject.if_valid(op, case, self._numerics):
            yield subject
        else:
            evidence.add_invalid()

    def _shrunk(self, failure: Outcome) -> KernelVerdict:
        mismatch = failure.fault
        budget = Budget(elements=_SHRUNK_ELEMENTS)
        shrinker = Shrinker(self.attempt, failure, lambda o: mismatch.like(o.mismatch), budget)
        smallest = shrinker.shrink()
        return KernelVerdict(smallest, self._raised.get(smallest.case))

    def attempt(self, subject: Subject, *before: Any, junk: int = JUNK, **limits: Any) -> Outcome:
        """Run one case in this process, which has no deadline and can't be restarted."""
        sizes = [x.rounded().nbytes for x in subject.expectation.outputs if x.value.size < 2048]
        with junk_in_new_memory(junk):
            answer = self._answer(subject.case, lambda: soil_caches(junk, sizes))
        return conclude(subject, answer)

    def _answer(self, case: Case, soil: Callable[[], None]) -> Answer:
        if oclgrind.is_too_slow_for(case):
            return Answer(declined=oclgrind.TOO_LARGE, unclaimed=True)
        sent = uploaded(case, self._numerics).inputs
        inputs = {name: array.copy() for name, array in sent.items()}
        arguments = self._fitted({**inputs, **copy.deepcopy(dict(case.attrs))})
        try:
            with oclgrind.watching(), np.errstate(all="ignore"):
                soil()
                returned = self._kernel(**arguments)
        except Unsupported as reason:
            return Answer(declined=one_line(reason, 160) or "no reason given")
        except KernelproofError:
            raise
        except Exception as error:
            mismatch = mismatch_of(error)
            if mismatch.kind == "error" and any(not x.size for x in inputs.values()):
                return Answer(declined="it takes no empty input")
            self._raised[case] = error
            return Answer(mismatch=mismatch)
        with naming("the kernel's result"):
            outputs = as_results(returned)
        for name, array in inputs.items():
            in_place = any(np.may_share_memory(array, output) for output in outputs)
            if not in_place and not identical(array, sent[name]):
                return Answer(mismatch=mismatch_of(InputChanged(name)))
        return Answer(tuple(output.copy() for output in outputs))  # it may use its buffer again

    def _fitted(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords, less any attribute that is at its default and the kernel lacks."""
        try:
            signature = inspect.signature(self._kernel)
        except ValueError:  # of a compiled function
            return dict(arguments)
        takes, attrs = signature.parameters, self._op.signature.attrs
        takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())
        kept = {
            name: value
            for name, value in arguments.items()
            if takes_any or name in takes or name not in attrs or value != attrs[name].default
        }
        try:
            signature.bind(**kept)
        except TypeError as error:
            raise UsageError(
                f"kernel: it takes ({', '.join(takes)}), and {self._op.name} calls it with the "
                f"keywords {', '.join(arguments)}: {error}. Give its parameters those names"
            ) from None
        return kept
