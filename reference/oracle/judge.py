"""Comparing one output with its bound, element by element."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Case, all_of, any_of, distance, dtype_of, identical, peak
from ...core.mismatch import Mismatch
from ...core.numerics import LIBRARY, NumericModel
from ...core.symptom import Symptom
from ..bounds import Bounded
from ..bounds.typical import limit_of_score

FLUSHED = "subnormal flushed to zero"
_UNDERFLOWS = 4  # a few steps may each underflow


@dataclass
class Verdict:
    mismatch: Mismatch | None = None
    notes: set[str] = field(default_factory=set)  # differences that are left open
    elements: int = 0
    unjudged: int = 0  # elements that have no bound, or one larger than themselves
    worst: float = 0.0  # the largest error that passed, as a share of its bound
    evidence: list[bool] = field(default_factory=list)  # by output: half of it or more was judged
    doubt: str = ""  # how the answer is further off than rounding explains, though within its bound
    first_wrong: int = 0  # the output that a wrong value's message is about


# Given other inputs, it returns the output that they should give. Raises ValueError.
Recompute = Callable[[Mapping[str, Array]], Bounded]


def within_bound(
    want: Bounded, have: Array, got: Sequence[Array], verdict: Verdict, numerics: NumericModel
) -> Array:
    """Return the elements of `have` that are right, and add to the counts of `verdict`."""
    verdict.elements += have.size
    if isinstance(want.error, float) and not want.error and all_of(same := have == want.value):
        return np.asarray(same)  # the usual end of an exact op
    unjudged = np.isinf(want.error)
    if any_of(silent := unjudged | _is_vague(want)):
        verdict.unjudged += int(np.count_nonzero(np.broadcast_to(silent, have.shape)))
    if dtype_of(have).is_complex:
        right = _near(want.value.real, want.error, have.real, verdict, numerics)
        right = right & _near(want.value.imag, want.error, have.imag, verdict, numerics)
    elif dtype_of(have).is_float:
        right = _near(want.value, want.error, have, verdict, numerics)
    else:
        right = np.asarray(have == want.value)
        if not want.is_exact:
            right = right | (np.abs(have.astype(np.float64) - want.value) <= want.error)
    right = right | unjudged
    if want.accepts and not all_of(right):
        right = right | want.accepts(got)
    if want.least is not None:
        right = right & ~(np.abs(have) < want.least)
    for caution in want.cautions:
        if any_of(right & (np.abs(have - want.value) > caution.error)):
            verdict.notes.add(caution.reason)
    return np.asarray(right)


def _is_vague(want: Bounded) -> Any:
    """Return the elements that would pass as zero. Underflow aside, that says nothing of them."""
    if not DTYPES[want.dtype].is_inexact:
        return False
    error = want.error if want.slack is None else np.minimum(want.error, want.error - want.slack)
    least = _UNDERFLOWS * LIBRARY.underflow(DTYPES[want.dtype])
    vague = error > np.maximum(np.abs(want.value), least)
    return vague if want.least is None else vague & ~(want.least > 0)


def says_nothing(want: Bounded) -> Array:
    """Return the elements that are unjudged or left open."""
    silent = np.isinf(want.errors) | _is_vague(want)
    for part in want.open:
        silent = silent | part.where
    return np.asarray(silent)


def atypical(want: Bounded, have: Array) -> tuple[float, Array] | None:
    """Return how many times too large the typical error is, and the elements that make it so."""
    if want.slack is None or want.accepts:  # another choice at a tie is no rounding error
        return None
    deviation = want.error - want.slack
    counted = (deviation > 0) & np.isfinite(deviation) & np.isfinite(have)
    for part in want.open:
        counted = counted & ~part.where
    if not (count := int(np.count_nonzero(counted))):
        return None
    scores = np.where(counted, np.abs(have - want.value) / deviation, 0.0)
    score, limit = np.sqrt(np.square(scores).sum() / count), limit_of_score(count)
    return (float(score), scores > limit) if score > limit else None


def _near(value: Array, error: Any, have: Array, verdict: Verdict, numerics: NumericModel) -> Array:
    gap = np.abs(have - value)
    right = np.asarray(gap <= error)
    if not peak(gap):
        return right
    tiny, largest = dtype_of(have).tiny, dtype_of(have).largest
    shares = np.asarray(gap / error)  # where the bound is zero this is 0/0, which fmax passes over
    top, has_no_zero = shares.argmax(), all_of(have != 0)
    if shares.flat[top] <= 1 and abs(value.flat[top]) >= tiny and all_of(right) and has_no_zero:
        verdict.worst = max(verdict.worst, float(shares.flat[top]))  # the usual end, in few passes
        return right
    size = np.abs(value)
    worst = np.fmax.reduce(shares, axis=None, where=right & (size >= tiny), initial=0.0)
    verdict.worst = max(verdict.worst, float(worst))
    if not has_no_zero and numerics.underflow(dtype_of(have)) == tiny:
        flushed = (have == 0) & (size - error < tiny) & (value.astype(have.dtype) != 0)
        if any_of(flushed & (error <= 2 * tiny)):
            verdict.notes.add(FLUSHED)
        right = right | flushed
    if all_of(right):
        return right
    same_special = (have == value) | (np.isnan(have) & np.isnan(value))
    # Past the largest finite number, either neighbour is a fair rounding.
    overflowed = np.isfinite(value) & (size + error > largest) & (have * np.sign(value) >= largest)
    return np.asarray(right | same_special | overflowed)


@np.errstate(all="ignore")
def symptom_of(expected: Array, got: Array, wrong: Array) -> Symptom:
    """Measure how wrong these elements are."""
    want, have = expected[wrong], got[wrong]
    if not dtype_of(want).is_numeric or not want.size:
        return Symptom(error=float(bool(want.size)), extent=want.size)
    if dtype_of(have).is_float:  # an overflow is as far off as the largest number
        have = np.clip(have, -dtype_of(have).largest, dtype_of(have).largest)
    finite = np.isfinite(want)
    errors = distance(want, have) / np.maximum(np.abs(want.astype(np.complex128)), 1)
    error = float(errors.max(where=finite, initial=0))
    return Symptom(error=float(f"{error:.2g}"), extent=want.size, special=not finite.all())


def excuses(
    want: Bounded,
    got: Sequence[Array],
    index: int,
    case: Case,
    numerics: NumericModel,
    recompute: Recompute,
) -> Iterator[tuple[str, Any]]:
    """Yield each reason for which elements of `got[index]` may differ, with those elements."""
    yield from ((part.reason, part.where) for part in want.open)
    floats = {name: array for name, array in case.inputs.items() if dtype_of(array).is_inexact}
    is_float = DTYPES[want.dtype].is_inexact
    for reason, test, fed in lacking(case, numerics):
        # What such an input does to the arithmetic around it is undefined as well.
        yield reason, fed or (is_float and test(want.rounded()))
    for reason, inputs in _lookalikes(floats, numerics):
        try:
            other = recompute(inputs)
        except ValueError:
            continue
        if other.value.shape == want.value.shape:
            excused = within_bound(other, got[index], got, Verdict(), numerics)
            if reason == FLUSHED:
                # A comparison may flush its operands, and still select one of them as it was.
                seen = [_flushed(x, numerics) if dtype_of(x).is_float else x for x in got]
                excused = excused | within_bound(other, seen[index], seen, Verdict(), numerics)
            for part in other.open:
                excused = excused | part.where
            if is_float and not numerics.has_nan:
                excused = excused | np.isnan(other.value)
            yield reason, excused


def lacking(case: Case, numerics: NumericModel) -> Iterator[tuple[str, np.ufunc, bool]]:
    """Yield each special value that the model lacks, its test, and whether the case holds one."""
    floats: list[Any] = [array for array in case.inputs.values() if dtype_of(array).is_inexact]
    floats += [value for value in case.attrs.values() if isinstance(value, float)]
    for present, test, reason in (
        (numerics.has_nan, np.isnan, "NaN, which the numeric model lacks"),
        (numerics.has_infinity, np.isinf, "infinity, which the numeric model lacks"),
    ):
        if not present:
            yield reason, test, any(test(values).any() for values in floats)


def _flushed(array: Array, numerics: NumericModel) -> Array:
    if dtype_of(array).is_complex:
        parts = np.stack([_flushed(array.real, numerics), _flushed(array.imag, numerics)], -1)
        return parts.view(array.dtype)[..., 0]
    return np.where(np.abs(array) < numerics.underflow(dtype_of(array)), array * 0, array)


def _lookalikes(
    floats: dict[str, Array], numerics: NumericModel
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield the inputs as a backend may read them, such as with subnormals flushed."""
    flushed = {}
    for name, array in floats.items():
        if not identical(without := _flushed(array, numerics), array):
            flushed[name] = without
    if flushed:
        yield FLUSHED, flushed
    if len(flushed) > 1:
        yield from ((FLUSHED, {name: array}) for name, array in flushed.items())
    if not numerics.has_signed_zero:
        zeroed = {name: array for name, array in (floats | flushed).items() if (array == 0).any()}
        for zero in (0.0, -0.0) if zeroed else ():
            signed = {n: np.where(a == 0, a.dtype.type(zero), a) for n, a in zeroed.items()}
            yield "the sign of zero, which the numeric model lacks", signed
