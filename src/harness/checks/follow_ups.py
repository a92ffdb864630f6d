"""The cases that follow an op's generated ones, for what its strategy leaves out."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from ...core import DTYPES, Case, dtype_name, dtype_of
from ...core.numerics import NumericModel
from ...reference.cases.refilling import TWO_TILES, VERY_LONG, stretched, with_ordinary_values
from ...reference.cases.sampling import DTypeChoice
from ...reference.cases.traits import attribute_traits
from ...reference.cases.unusual import past_the_ends, with_special_rows
from ...reference.op import Kind, Op
from ...reference.signature import Role
from ..search.attempt import Outcome
from ..search.subject import OpSubject, Subject
from .evidence import Evidence

_MOST_TO_STRETCH = 64  # elements of the lead input
_REDUCING = 2  # cases that get rows of special values, for each repeat
_MOST_OUTPUT = 2**20  # elements
_MOST_OUTPUTS = 2**10  # tensors: no model splits an axis into more


class FollowUps:
    """Makes further cases: small ones stretched to long axes, and unjudged ones with new values."""

    def __init__(self, op: Op, evidence: Evidence, *, stretching: bool) -> None:
        self._op, self._evidence = op, evidence
        self._stretching = stretching and op.stretches
        self._small: dict[str, Subject] = {}  # by dtype

    def note(self, outcome: Outcome) -> None:
        """Keep a case that passed, if it is the best yet to stretch."""
        passed = all(outcome.verdict.evidence or [False]) and not outcome.mismatch
        if not self._stretching or not passed or (lead := self._op.lead(outcome.case)) is None:
            return
        dtype = dtype_name(lead)
        if 1 < lead.size <= _MOST_TO_STRETCH and (
            dtype == self._op.dtypes[0] or DTYPES[dtype].eps > DTYPES["float32"].eps
        ):
            best = self._small.get(dtype, outcome.subject)
            self._small[dtype] = min(best, outcome.subject, key=self._awkwardness)

    def _awkwardness(self, subject: Subject) -> tuple[bool, int, int]:
        """Score a case for stretching. The best has two axes or a few more, and none of size 1."""
        shape = self._lead_shape(subject.case)
        return len(shape) < 2, shape.count(1), subject.case.size

    def _lead_shape(self, case: Case) -> tuple[int, ...]:
        lead = self._op.lead(case)
        return () if lead is None else lead.shape

    def rounds(self) -> Iterator[list[Subject]]:
        """Yield lists of cases. Each must be added to the evidence before the next is asked for."""
        yield [longer for small in self._small.values() for longer in self._long_forms(small)]
        refills = {o: with_ordinary_values(self._op, o.case) for o in self._evidence.lacking()}
        while refills := {o: refills[o] for o in self._evidence.lacking() if o in refills}:
            if not (cases := {o: case for o in refills if (case := next(refills[o], None))}):
                return
            yield list(filter(None, (o.subject.variant(case) for o, case in cases.items())))

    def _long_forms(self, small: Subject) -> Iterator[Subject]:
        axes = range(len(self._lead_shape(small.case)))[-3:]
        forms = [stretched(self._op, small.case, axis, VERY_LONG) for axis in axes]
        wide = axes[1:] and self._valid(small, stretched(self._op, small.case, axes[-1], TWO_TILES))
        forms += [stretched(self._op, wide.case, axes[-2], TWO_TILES)] if wide else []
        return filter(None, (self._valid(small, cases) for cases in forms))

    def _valid(self, like: Subject, cases: Iterable[Case]) -> Subject | None:
        subjects = (OpSubject.if_valid(self._op, c, like.numerics, _MOST_OUTPUT) for c in cases)
        fitting = (s for s in subjects if s and len(s.expectation.outputs) <= _MOST_OUTPUTS)
        return next(fitting, None)


class UnusualCases:
    """Makes the cases that an op's strategy never draws. A slow backend gets fewer."""

    def __init__(self, op: Op, numerics: NumericModel, dtypes: DTypeChoice, is_slow: bool) -> None:
        self._op, self._numerics, self._dtypes = op, numerics, dtypes
        self._repeats = 1 if is_slow else 2
        self._has_axis = any(attr.role is Role.AXIS for attr in op.signature.attrs.values())
        self._reducing: dict[Hashable, Case] = {}  # one of each dtype and rank

    def note(self, outcome: Outcome) -> None:
        """Keep a case that passed, if it is of a new form and its outputs depend on whole rows."""
        case, outputs = outcome.case, outcome.answer.outputs
        if len(self._reducing) >= _REDUCING * self._repeats or outcome.mismatch or not outputs:
            return
        lead = self._op.lead(case)
        if lead is None or not 1 < lead.size <= _MOST_TO_STRETCH or not dtype_of(lead).is_real:
            return
        reduces = 0 < outputs[0].size < lead.size or self._has_axis
        if reduces and Kind.MOVES not in self._op.kind:
            self._reducing.setdefault((dtype_name(lead), lead.ndim > 1), case)

    def cases(self) -> list[Subject]:
        rows = (other for c in self._reducing.values() for other in with_special_rows(self._op, c))
        past = past_the_ends(self._op, self._dtypes, self._repeats)
        firsts = (next(filter(None, map(self._valid, tries)), None) for tries in past)
        return list(filter(None, chain(map(self._valid, rows), firsts)))

    def _valid(self, case: Case) -> Subject | None:
        return OpSubject.if_valid(self._op, case, self._numerics, _MOST_OUTPUT)


class UntriedSetups:
    """Makes a case for each choice of an attribute that never met one of the backend's setups."""

    def __init__(self, op: Op, setups: Iterable[Iterable[str]]) -> None:
        self._choosing = [attr for attr in op.signature.attrs.values() if attr.choices]
        self._words = sorted(chain.from_iterable(setups))
        self._met: dict[str, set[str]] = {}  # the words, by choice
        self._smallest: dict[str, Subject] = {}  # that passed, by choice

    def note(self, outcome: Outcome) -> None:
        case = outcome.case
        if not self._words or not outcome.judged:
            return
        for attr in (attr for attr in self._choosing if attr.name in case.attrs):
            choice = next(attribute_traits(attr, case.attrs[attr.name]))
            self._met.setdefault(choice, set()).update(case.setup)
            if not outcome.mismatch and all(x.size for x in case.inputs.values()):
                best = self._smallest.get(choice, outcome.subject)
                self._smallest[choice] = min(best, outcome.subject, key=_size_unless_single)

    def cases(self) -> list[Subject]:
        untried = dict.fromkeys(
            (subject, word)
            for choice, subject in self._smallest.items()
            for word in self._words
            if word not in self._met[choice]
        )
        return [subject.under(subject.numerics, frozenset([word])) for subject, word in untried]


def _size_unless_single(subject: Subject) -> tuple[bool, int]:
    """Rank a case, the smallest first. In one of single elements few choices change anything."""
    return all(x.size == 1 for x in subject.case.inputs.values()), subject.case.size
