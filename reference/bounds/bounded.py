"""What a reference returns for one output: the true value, and how far a backend may stray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ...core import DTYPES, Array, Shape, any_of, dtype_name, dtype_of, peak


@dataclass(frozen=True, eq=False)
class Open:
    """Elements whose value the op or the numeric model leaves open. A difference is a note."""

    reason: str
    where: Array
    may_raise: bool = False  # refusing the whole call is legitimate too


@dataclass(frozen=True, eq=False)
class Caution:
    """An error that the bound allows, and that is still worth a note."""

    reason: str
    error: Array


@dataclass(eq=False, slots=True)  # not frozen, which would make each step a quarter slower
class Bounded:
    """An array of values, each with an error bound. An infinite bound leaves it unjudged.

    Floats are held in float64 (or complex128); `dtype` is what the backend must return.
    """

    value: Array
    dtype: str
    error: Array | float = 0.0
    open: tuple[Open, ...] = ()
    # For ties and knife edges: given all the backend's outputs, which elements of this one are
    # right although they differ from `value`.
    accepts: Callable[[Sequence[Array]], Array] | None = None
    any_shape: bool = False  # a knife edge decides the shape, so another one is unjudged
    # `error` less this is the deviation of the typical error. Held so, it grows with any widening.
    slack: Array | None = None
    least: Array | None = None  # a size below which an element is wrong, however large `error` is
    cautions: tuple[Caution, ...] = ()
    # For a recurrence: given all the backend's outputs, what this one must be if each step starts
    # from the backend's own last. `error` then holds only after correctly rounded steps.
    following: Callable[[Sequence[Array]], "Bounded"] | None = None
    name: str = ""  # of an output, for messages, such as "the gradient of weight"
    # No finite value with its error is larger, so a later step needn't look for an overflow.
    reach: float = field(default=np.inf, init=False, repr=False)

    @classmethod
    def exact(cls, value: Any) -> Self:
        array = np.asarray(value)
        return cls(widen(array), dtype_name(array))

    @property
    def is_exact(self) -> bool:
        return not peak(self.error)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def errors(self) -> Array:
        """The error in the value's shape."""
        return self._everywhere(self.error)

    def _everywhere(self, part: Any) -> Array:
        fits = isinstance(part, np.ndarray) and part.shape == self.value.shape
        return part if fits else np.broadcast_to(part, self.value.shape)

    @np.errstate(all="ignore")
    def rounded(self) -> Array:
        """The value in the output's dtype."""
        return np.asarray(self.value).astype(DTYPES[self.dtype].numpy)

    def with_error(self, error: Array | float) -> Self:
        """Return the same values with another bound. It is `replace`, at a tenth of the cost."""
        return type(self)(
            *(self.value, self.dtype, error, self.open, self.accepts, self.any_shape),
            *(self.slack, self.least, self.cautions, self.following, self.name),
        )

    def leave_open(self, reason: str, where: Any, *, may_raise: bool = False) -> Self:
        if not any_of(mask := np.asarray(where)):
            return self
        opened = self.with_error(self.error)
        opened.open += (Open(reason, mask, may_raise),)
        return opened

    def unjudged(self, where: Any = True) -> Self:
        """Return these values with no bound on the elements that `where` selects."""
        if np.shape(self.error) == self.shape != () and not any_of(np.asarray(where)):
            return self
        return self.with_error(np.where(where, np.inf, self.error))

    def widened(self, extra: Any) -> Self:
        if isinstance(extra, float) and not extra:
            return self
        return self.with_error(self.error + extra)

    def accepting(self, accepts: Callable[[Sequence[Array]], Array]) -> Self:
        accepting = self.with_error(self.error)
        accepting.accepts = accepts
        return accepting

    def in_view_of(self, got: Sequence[Array]) -> "Bounded":
        """Return the bound given the backend's outputs, for one that depends on the others."""
        if self.following is None:
            return self
        with np.errstate(all="ignore"):
            followed = self.following(got)
        return replace(followed, open=(*followed.open, *self.open))

    def moved(self, move: Callable[[Array], Any]) -> Self:
        """Rearrange the elements (reshape, transpose, index), each keeping its bound."""

        def along(array: Any) -> Array:
            return np.asarray(move(self._everywhere(array)))

        moved = self.with_error(along(self.error) if getattr(self.error, "ndim", 0) else self.error)
        moved.value = np.asarray(move(self.value))
        moved.open = tuple(replace(part, where=along(part.where)) for part in self.open)
        moved.slack = None if self.slack is None else along(self.slack)
        moved.least = None if self.least is None else along(self.least)
        moved.cautions = tuple(replace(part, error=along(part.error)) for part in self.cautions)
        return moved


class Deferred(Bounded):
    """An output that is computed on first use. To judge an answer, `following` is enough."""

    __slots__ = ("_compute", "_shape")
    _compute: Callable[[], Bounded]
    _shape: Shape

    def __new__(cls, *fields: Any, **named: Any) -> Any:
        return Bounded(*fields, **named)  # a changed copy has every field

    @classmethod
    def of(
        cls,
        compute: Callable[[], Bounded],
        shape: Shape,
        dtype: str,
        following: Callable[[Sequence[Array]], Bounded],
    ) -> Self:
        output = object.__new__(cls)
        output._compute, output._shape = compute, shape
        output.dtype, output.following, output.name = dtype, following, ""
        return output

    @property
    def shape(self) -> Shape:
        return self._shape

    @np.errstate(all="ignore")
    def in_view_of(self, got: Sequence[Array]) -> Bounded:
        assert self.following
        return self.following(got)

    def __getattr__(self, name: str) -> Any:
        if name not in Bounded.__slots__:
            raise AttributeError(name)
        with np.errstate(all="ignore"):
            return getattr(self._compute(), name)


def widen(array: Array) -> Array:
    """Floats in double precision; other dtypes as they are."""
    if (row := dtype_of(array)).is_float:
        return array.astype(np.float64, copy=False)
    return array.astype(np.complex128, copy=False) if row.is_complex else array


def choose(condition: Any, then: Bounded, otherwise: Bounded) -> Bounded:
    """Select between bounded values, as `np.where` does."""
    is_open = then.open or otherwise.open
    sides = ((then, condition), (otherwise, np.logical_not(condition))) if is_open else ()
    return Bounded(
        np.where(condition, then.value, otherwise.value),
        then.dtype,
        np.where(condition, then.error, otherwise.error),
        tuple(replace(part, where=part.where & on) for side, on in sides for part in side.open),
    )


def stacked(parts: Sequence[Bounded], each_shape: Shape, dtype: str) -> Bounded:
    """Stack bounded floats, as `np.stack` does. There may be none."""
    shape = (len(parts), *each_shape)
    values, errors = [part.value for part in parts], [part.errors for part in parts]
    result = Bounded(np.reshape(values, shape), dtype, np.reshape(errors, shape))
    opens: dict[str, Array] = {}
    for index, part in enumerate(parts):
        for each in part.open:
            opens.setdefault(each.reason, np.zeros(shape, bool))[index] |= each.where
    for reason, where in opens.items():
        result = result.leave_open(reason, where)
    return result


def concatenated(parts: Sequence[Bounded], axis: int) -> Bounded:
    """Join bounded floats, as `np.concatenate` does."""
    if not parts[1:]:
        return parts[0]
    values, errors = zip(*((part.value, part.errors) for part in parts), strict=True)
    result = Bounded(np.concatenate(values, axis), parts[0].dtype, np.concatenate(errors, axis))
    for reason in dict.fromkeys(each.reason for part in parts for each in part.open):
        masks = [np.zeros(part.shape, bool) for part in parts]
        for mask, part in zip(masks, parts, strict=True):
            for each in (each for each in part.open if each.reason == reason):
                mask |= each.where
        result = result.leave_open(reason, np.concatenate(masks, axis))
    return result


def integer_result(formula: Callable[..., Any], *operands: Array, dtype: str = "") -> Bounded:
    """An integer op's exact result. Where it doesn't fit the dtype, the element is open."""
    dtype = dtype or dtype_name(operands[0])
    limits = DTYPES[dtype]
    # 64-bit arithmetic wraps silently, so float64 tells where the true result is out of range.
    estimate = np.asarray(formula(*(operand.astype(np.float64) for operand in operands)))
    wide = np.uint64 if dtype == "uint64" else np.int64
    value = np.asarray(formula(*(operand.astype(wide) for operand in operands)))
    overflows = ~((estimate >= limits.lowest) & (estimate < float(limits.largest + 1)))
    if dtype == "int64":  # float64 rounds what lies just below the range up to its end
        overflows = overflows | ((estimate == limits.lowest) & (value > 0))
    elif dtype == "uint64":  # and a small negative difference of large numbers up to zero
        overflows = overflows | (np.abs(value - estimate) > 2.0**62)
    return Bounded(value.astype(DTYPES[dtype].numpy), dtype).leave_open(
        "integer overflow", overflows
    )
