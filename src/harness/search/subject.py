"""A case as the search sees it: its traits, its answer, and how it can be simplified."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Protocol

import numpy as np

from ...core import MAX_ELEMENTS, Array, Case, CaseFile, dtype_name
from ...core.errors import InvalidCall
from ...core.mismatch import Mismatch
from ...core.numerics import NumericModel
from ...reference.bounds import Bounded
from ...reference.cases import moves, value_moves
from ...reference.cases.refilling import stretched
from ...reference.cases.traits import DTYPE, attribute_traits, choice_trait, is_choice, traits_of
from ...reference.op import Op
from ...reference.oracle.expectation import Expectation
from ...reference.oracle.judge import Verdict
from ...reference.signature import REQUIRED

Move = Callable[[Op, Case], Iterator[Case]]
MOVES: tuple[Move, ...] = (
    *(moves.plainer_setup, moves.single_element, value_moves.plain_values),
    *(moves.fewer_inputs, moves.own_moves),
    *(moves.slices, moves.fewer_axes, moves.simpler_attributes, moves.plainer_shapes),
    *(moves.commoner_dtype, value_moves.plainer_elements),
)


class Expected(Protocol):
    @property
    def outputs(self) -> Sequence[Bounded]: ...
    def judge(self, got: Sequence[Array]) -> Verdict: ...
    def excuse_for(self, failure: Mismatch) -> str | None: ...
    def witness(self, got: Sequence[Array] | None, before: Sequence[Case] = ()) -> CaseFile: ...


class Subject(ABC):
    """A call of an op, or a graph."""

    case: Case
    numerics: NumericModel
    moves: ClassVar[Sequence[Any]]  # what `candidates` takes, the boldest first
    bold_moves: ClassVar[Sequence[Any]] = ()  # for a case of a model's size
    # Those that remove traits, where a failure that needs one more trait is another fault.
    trait_moves: ClassVar[Sequence[Any]] = ()

    @abstractmethod
    def variant(self, case: Case) -> "Subject | None":
        """Return a changed case as a subject, if the reference accepts it."""

    def simpler(self, case: Case) -> "Subject | None":
        """Return a subject for the case if it is valid, simpler, and has no new odd trait."""
        other = self.variant(case)
        return other if other and other.is_simpler_than(self) else None

    def is_simpler_than(self, other: "Subject") -> bool:
        if not self.complications <= other.complications:
            return False
        if self.weight != other.weight:
            return self.weight < other.weight
        return self.value_weight < other.value_weight

    @abstractmethod
    def under(self, numerics: NumericModel, setup: frozenset[str] | None = None) -> "Subject":
        """Return the same case under another backend's numeric model and setup."""

    @cached_property
    @abstractmethod
    def expectation(self) -> Expected: ...

    @cached_property
    @abstractmethod
    def traits(self) -> frozenset[str]: ...

    @cached_property
    @abstractmethod
    def complications(self) -> set[str]:
        """The traits that shrinking must not add."""

    @cached_property
    @abstractmethod
    def weight(self) -> tuple[float, ...]:
        """A measure of how hard the case's structure is to read. Shrinking makes it smaller."""

    @cached_property
    @abstractmethod
    def value_weight(self) -> float:
        """The same of its values, which decides between cases of equal weight."""

    @abstractmethod
    def candidates(self, move: Any) -> Iterator[Case]: ...

    @abstractmethod
    def other_choices(self) -> Iterator[tuple[str, bool, list[Iterable[Case]]]]:
        """Yield each attribute's trait, whether it is the plainest, and cases with other values."""

    @abstractmethod
    def plain_choices(self) -> dict[str, Any]:
        """Return its dtype and the attributes that are at their defaults, by name."""

    @abstractmethod
    def with_choice(self, name: str, value: Any) -> Case | None:
        """Return the case with one of another's `plain_choices`; None if that changes nothing."""

    def doubled(self) -> Iterator["Subject"]:
        """Yield the ways to repeat its values along an axis."""
        return iter(())

    def without(self, trait: str) -> Case | None:
        """Return the case with plain values in place of those that have `trait`, if any do."""
        return None


class OpSubject(Subject):
    moves, bold_moves = MOVES, (moves.plainer_setup, moves.bold_slices)

    def __init__(self, op: Op, case: Case, numerics: NumericModel) -> None:
        self.op, self.case, self.numerics = op, case, numerics
        self._outputs: dict[NumericModel | None, list[Bounded]] = {}  # shared by `under`

    @classmethod
    def checked(
        cls, op: Op, case: Case, numerics: NumericModel, limit: int = MAX_ELEMENTS
    ) -> "OpSubject":
        """Return a case that no strategy made as a subject. Raises InvalidCall."""
        subject = cls(op, op.complete(case), numerics)
        subject._outputs[subject._key] = op.expect_unvetted(subject.case, numerics, limit)
        return subject

    @classmethod
    def if_valid(
        cls, op: Op, case: Case, numerics: NumericModel, limit: int = MAX_ELEMENTS
    ) -> "OpSubject | None":
        with suppress(InvalidCall):
            return cls.checked(op, case, numerics, limit)
        return None

    def variant(self, case: Case) -> "OpSubject | None":
        return self.if_valid(self.op, case, self.numerics)

    def simpler(self, case: Case) -> "OpSubject | None":
        """Return a simpler subject, and reject others before the costly reference runs."""
        # Its traits may make no sense if it is invalid.
        with (
            suppress(ValueError, LookupError, TypeError, ArithmeticError),
            np.errstate(all="ignore"),
        ):
            other = OpSubject(self.op, self.op.complete(case), self.numerics)
            # A smaller case is nearly always simpler, but most often invalid.
            if other.case.size < self.case.size or other.is_simpler_than(self):
                other._outputs[other._key] = self.op.expect_unvetted(other.case, self.numerics)
                return other if other.is_simpler_than(self) else None
        return None

    def under(self, numerics: NumericModel, setup: frozenset[str] | None = None) -> "OpSubject":
        """Return the case for another backend. Backends share the reference's answers."""
        case = self.case.with_setup(setup) if setup else self.case
        other = OpSubject(self.op, case, numerics)
        other._outputs = self._outputs
        return other

    @property
    def _key(self) -> NumericModel | None:
        """The cache key of the reference's answer. An exact op's is the same on any backend."""
        if self.op.signature.takes_arithmetic or self.numerics.storage or self.numerics.precision:
            return self.numerics
        halves = any(x.dtype == np.float16 for x in self.case.inputs.values())  # may be flushed
        return self.numerics if halves else None

    @cached_property
    def expectation(self) -> Expectation:
        if (outputs := self._outputs.get(self._key)) is None:
            outputs = self._outputs[self._key] = self.op.expect(self.case, self.numerics)
        return Expectation(self.op, self.case, self.numerics, outputs)

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits_of(self.op, self.case)

    @cached_property
    def complications(self) -> set[str]:
        own = {trait for trait in self.traits if not is_choice(trait)}
        return own | {"nonstandard"} if self.op.nonstandard(self.case) else own

    @cached_property
    def weight(self) -> tuple[float, ...]:
        op, case, lead = self.op, self.case, self.op.lead(self.case)
        return (
            len(self.complications),
            case.size,
            sum(x.ndim + sum(x.shape) + 1 for x in case.inputs.values()),
            0 if lead is None else op.dtypes.index(dtype_name(lead)),
            sum(
                0 if value == attr.default else 1 + _attribute_weight(value)
                for attr, value in op.signature.set_in(case.attrs)
            ),
        )

    @cached_property
    def value_weight(self) -> float:
        return value_moves.value_weight(self.op, self.case)

    def candidates(self, move: Move) -> Iterator[Case]:
        cases = move(self.op, self.case)
        if move is moves.plainer_setup or not self.case.setup:
            return cases
        return (case.with_setup(self.case.setup) for case in cases)  # an op's own may drop it

    def plain_choices(self) -> dict[str, Any]:
        attrs, lead = self.op.signature.attrs, self.op.lead(self.case)
        plain = {name: x for name, x in self.case.attrs.items() if x == attrs[name].default}
        return plain if lead is None else {DTYPE: dtype_name(lead), **plain}

    def with_choice(self, name: str, value: Any) -> Case | None:
        if name != DTYPE:
            return (
                None if self.case.attrs.get(name) == value else self.case.with_attrs({name: value})
            )
        is_same = dtype_name(self.op.lead(self.case)) == value
        return None if is_same else moves.in_dtype(self.op, self.case, value)

    def doubled(self) -> Iterator[Subject]:
        for axis in range(0 if (lead := self.op.lead(self.case)) is None else lead.ndim):
            yield from islice(
                filter(None, map(self.variant, stretched(self.op, self.case, axis, 2))), 1
            )

    def without(self, trait: str) -> Case | None:
        return next(value_moves.without_trait(self.op, self.case, trait), None)

    def other_choices(self) -> Iterator[tuple[str, bool, list[Iterable[Case]]]]:
        op, case = self.op, self.case
        if (lead := op.lead(case)) is not None:
            dtypes = [dtype for dtype in op.dtypes if dtype != dtype_name(lead)]
            variants = (moves.in_dtype(op, case, dtype) for dtype in dtypes)
            yield f"{DTYPE}={dtype_name(lead)}", False, [[other] for other in variants if other]
        for attr, own in op.signature.set_in(case.attrs):
            if attr.choices:
                name, trait = attr.name, next(attribute_traits(attr, own))
                values = [value for value in attr.choices if choice_trait(name, value) != trait]
                plainest = attr.choices[0] if attr.default is REQUIRED else attr.default
                forms: list[Iterable[Case]] = [moves.with_choice(case, name, v) for v in values]
                yield trait, trait == choice_trait(name, plainest), forms


def _attribute_weight(value: Any) -> float:
    if isinstance(value, list):
        return sum(1 + _attribute_weight(item) for item in value)
    if not isinstance(value, int | float):
        return 0
    sign, fraction = 2 if value < 0 else 0, 3 if isinstance(value, float) else 0
    return float(np.fmin(abs(value), 1e9)) + sign + fraction
