"""What one case should give under one numeric model, and the verdict on what it gave."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from ...core import DTYPES, Array, Case, CaseFile, any_of, distance, dtype_name, dtype_of, peak
from ...core.mismatch import MALFORMED, Mismatch
from ...core.numerics import LIBRARY, NumericModel
from ...core.symptom import Symptom
from ..bounds import Bounded
from ..bounds.arithmetic import finite_magnitude
from ..bounds.noisy import Noise
from ..bounds.storage import arithmetic_of
from ..bounds.typical import FEWEST_TERMS
from ..op import Op
from .judge import Verdict, atypical, excuses, lacking, says_nothing, symptom_of, within_bound
from .own_error import Examination, Nearness, Reach, examine, is_sharp

_KEPT_ELEMENTS = 2**25


def output_name(outputs: Sequence[Bounded], index: int) -> str:
    return outputs[index].name or f"output {index}"


@dataclass(frozen=True, eq=False)
class Expectation:
    op: Op | None  # None: the case is a graph
    case: Case
    numerics: NumericModel
    outputs: Sequence[Bounded]
    rows: tuple[int, Array] | None = None  # of a larger case: an axis, and the places along it

    @classmethod
    def of(cls, op: Op, case: Case, numerics: NumericModel = LIBRARY) -> Self:
        """Run the reference on a complete case."""
        return cls(op, case, numerics, op.expect(case, numerics))

    def judge(self, got: Sequence[Array]) -> Verdict:
        """Check a backend's outputs against their dtypes, shapes and bounds."""
        if misfit := self._misfit(got):
            return misfit
        try:
            return self._judged(got)
        finally:
            vars(self).pop("_with_noise", None)  # a case may be kept long after

    def _judged(self, got: Sequence[Array]) -> Verdict:
        verdict = Verdict()
        for index, have in enumerate(got):
            want = self.outputs[index].in_view_of(got)
            if not any_of(wrong := self._wrong_elements(want, index, got, verdict)):
                continue
            symptom = symptom_of(want.rounded(), have, wrong)
            if first := verdict.mismatch:
                verdict.mismatch = replace(first, symptom=first.symptom.joined(symptom))
            else:
                place = np.unravel_index(int(np.argmax(wrong)), have.shape)
                told = f" at {self.index_of(place)}" if have.size > 1 else ""
                told += _first_wrong(want, have, wrong, verdict.doubt)
                message = f"wrong value{self._place(index)}{told}"
                verdict.mismatch, verdict.first_wrong = Mismatch("value", message, symptom), index
        return verdict

    @property
    def says_enough(self) -> bool:
        """Whether the bounds alone judge half of each output or more, whatever the answer."""
        silent = map(says_nothing, self.outputs)
        return not self._is_undefined and all(2 * x.sum() <= x.size for x in silent)

    def excuse_for(self, failure: Mismatch) -> str | None:
        """Return why the call may end in this error or malformed output, if it may.

        No input excuses a crash or a hang.
        """
        parts = (part for output in self.outputs for part in output.open)
        refused, malformed = failure.kind == "error", failure.symptom.message == MALFORMED
        return next((p.reason for p in parts if malformed or (refused and p.may_raise)), None)

    def witness(self, got: Sequence[Array] | None, before: Sequence[Case] = ()) -> CaseFile:
        """Record the case with the error allowed in each element, so that no report judges it."""
        judged = None if got is None or self._misfit(got) else got
        expected = tuple(output.rounded() for output in self.outputs)
        allowed = tuple(self.allowed(index, judged) for index in range(len(expected)))
        seen = None if got is None else tuple(got)
        return CaseFile(self.case, expected, seen, tuple(before), allowed)

    def _misfit(self, got: Sequence[Array]) -> Verdict | None:
        """Return the verdict on outputs that can't be compared element by element."""
        if len(got) != len(self.outputs):
            message = f"{len(got)} outputs, expected {len(self.outputs)}"
            return Verdict(Mismatch("shape", message, Symptom("output count")))
        for index, (want, have) in enumerate(zip(self.outputs, got, strict=True)):
            if dtype_name(have) != want.dtype:
                dtypes = f"{dtype_name(have)}, expected {want.dtype}"
                message = f"wrong dtype{self._place(index)}: {dtypes}"
                return Verdict(Mismatch("dtype", message, _misfit_symptom(want, have)))
            if have.shape != want.shape and want.any_shape:
                return Verdict(elements=1, unjudged=1, evidence=[False] * len(got))
            if have.shape != want.shape:
                shapes = f"{list(have.shape)}, expected {list(want.shape)}"
                message = f"wrong shape{self._place(index)}: {shapes}"
                return Verdict(Mismatch("shape", message, _misfit_symptom(want, have)))
        return None

    def index_of(self, place: Sequence[Any]) -> list[int]:
        """Return an element's index in the output that the kernel gave."""
        axis, rows = self.rows or (None, ())
        return [int(rows[at] if each == axis else at) for each, at in enumerate(place)]

    def _place(self, index: int) -> str:
        return f" in {output_name(self.outputs, index)}" if len(self.outputs) > 1 else ""

    @np.errstate(all="ignore")
    def _wrong_elements(
        self, want: Bounded, index: int, got: Sequence[Array], verdict: Verdict
    ) -> Array:
        """Return the wrong elements of one output. Those that are left open become notes."""

        def recompute(inputs: Mapping[str, Array]) -> Bounded:
            if not self.op:
                raise ValueError("a graph's tolerance already allows for flushing")
            outputs = self.op.expect_unvetted(self.case.with_inputs(inputs), self.numerics)
            return outputs[index].in_view_of(got)

        unjudged = verdict.unjudged
        outside = wrong = np.asarray(~within_bound(want, got[index], got, verdict, self.numerics))
        if not any_of(wrong):
            if found := atypical(want, got[index]):
                return found[1]
            if not want.open and verdict.unjudged == unjudged and self._is_sharp(want):
                verdict.evidence.append(True)  # the usual end, in few passes
                return wrong
        reasons = excuses(want, got, index, self.case, self.numerics, recompute)
        while any_of(wrong) and (excuse := next(reasons, None)):
            reason, excused = excuse
            if any_of(wrong & excused):
                verdict.notes.add(reason)
                wrong = wrong & ~np.asarray(excused)
        if any_of(wrong):
            return wrong
        silent = says_nothing(want) if want.open or verdict.unjudged > unjudged else np.False_
        examined = self._examined(want, index, got[index], outside)
        judged = examined.confirmed | ~(silent | outside | self._is_undefined)
        verdict.evidence.append(not examined.error and 2 * np.count_nonzero(judged) >= judged.size)
        if examined.error and (examined.wrong is not None or not verdict.doubt):
            error = f"{examined.error:.2g}, where rounding explains {examined.explained:.2g}"
            verdict.doubt = f"the relative error{self._place(index)} is {error}"
        return wrong if examined.wrong is None else examined.wrong

    def _is_sharp(self, want: Bounded) -> bool:
        """Say whether to be within this bound is evidence enough in every element."""
        is_float = DTYPES[want.dtype].is_float
        return not self._is_undefined and (not is_float or is_sharp(want, self._roundoff(want)))

    def _roundoff(self, want: Bounded) -> float:
        return arithmetic_of(self.numerics, want.dtype).u

    def _examined(self, want: Bounded, index: int, have: Array, excused: Array) -> Examination:
        """Return what the reference's own error says of an output that is within its bound."""
        if want.is_exact or not dtype_of(have).is_float:
            return Examination(distance(want.rounded(), have) == 0 if want.open else ~excused)
        op, skipped, nearness = self.op, excused, Nearness.of(want, have, self._roundoff(want))
        if not any_of(nearness.loose & ~nearness.near):
            return Examination(nearness.near)
        for part in want.open:
            skipped = skipped | part.where

        def run(noise: Noise) -> Array:
            outputs = self._with_noise(noise)
            fits = index < len(outputs) and outputs[index].shape == have.shape
            return outputs[index] if fits else np.array(np.nan)

        # A tie or a recurrence is judged in view of the answer, which a noisy run knows nothing of.
        apart = not op or want.accepts or self.outputs[index].following or self._is_undefined
        is_short = max((x.size for x in self.case.inputs.values()), default=0) < FEWEST_TERMS
        if apart or is_short:
            return Examination(nearness.near)
        if (reach := self._reach) is not Reach.FINDS_ERRORS:
            skipped = skipped | ~says_nothing(want)  # the bound has judged the others
        return examine(want, have, skipped, nearness, run, reach)

    @cached_property
    def _with_noise(self) -> Callable[[Noise], list[Array]]:
        """The reference's noisy run. Several outputs share the runs, if those fit in memory."""
        assert self.op
        size = sum(x.value.size for x in self.outputs) or 1
        kept = _KEPT_ELEMENTS // size if len(self.outputs) > 1 else 0
        return lru_cache(kept)(partial(self.op.with_noise, self.case, self.numerics))

    @cached_property
    def _reach(self) -> Reach:
        inputs = self.case.inputs.values()
        for x in (x for x in inputs if dtype_of(x).is_float):
            root = arithmetic_of(self.numerics, dtype_name(x)).largest ** 0.5
            if peak(finite_magnitude(x)) > root:
                return Reach.CONFIRMS
        is_long = any(size >= FEWEST_TERMS for x in inputs for size in x.shape)
        may_transform = self.numerics.fast_convolution and any(x.ndim > 3 for x in inputs)
        return Reach.FINDS_ERRORS if is_long or may_transform else Reach.FINDS_LOST

    @cached_property
    def _is_undefined(self) -> bool:
        """Whether an input holds a value that the numeric model lacks."""
        lacks = not (self.numerics.has_nan and self.numerics.has_infinity)
        return lacks and any(fed for _, _, fed in lacking(self.case, self.numerics))

    @np.errstate(all="ignore")
    def allowed(self, index: int, got: Sequence[Array] | None) -> Array:
        """Return how far from the rounded value each element may lie.

        The elements of `got` that lie further are exactly those that `judge` finds wrong.
        """
        want = self.outputs[index]
        rounded = want.rounded()
        # The bound is around the true value. The last factor keeps float32 from rounding it down.
        rounding = np.nan_to_num(distance(want.value, rounded), posinf=0)
        allowed = np.where(want.errors > 0, (want.errors + rounding) * (1 + 2.0**-20), 0)
        for part in want.open:
            allowed = np.where(part.where, np.inf, allowed)
        kept = np.float64 if want.dtype == "float64" else np.float32
        allowed = allowed.astype(kept)
        if got is not None:
            gap = distance(rounded, got[index])
            wrong = self._wrong_elements(want.in_view_of(got), index, got, Verdict())
            short_of_gap = np.minimum(allowed, np.nextafter(gap.astype(kept), kept(0)))
            allowed = np.where(wrong, short_of_gap, np.where(gap > allowed, np.inf, allowed))
        return np.asarray(values[0]) if len(values := np.unique(allowed)) == 1 else allowed


@np.errstate(all="ignore")
def _misfit_symptom(want: Bounded, have: Array) -> Symptom:
    """Measure an output of the wrong dtype or shape, so that its values can't go bad unseen."""
    expected = want.rounded()
    if have.size != expected.size:
        return Symptom(error=1.0, extent=abs(have.size - expected.size))
    if dtype_of(have).is_string != dtype_of(expected).is_string:
        return Symptom(error=1.0)
    have = have.reshape(expected.shape)
    wrong = distance(expected, have) > want.errors
    for part in want.open:
        wrong = wrong & ~part.where
    return symptom_of(expected, have, np.asarray(wrong))


def _first_wrong(want: Bounded, have: Array, wrong: Array, doubt: str) -> str:
    place = np.unravel_index(int(np.argmax(wrong)), have.shape)
    expected, error = want.rounded()[place], float(want.errors[place])
    bound = f" ± {error:.2g}" if error and np.isfinite(expected) else ""
    count = f" ({int(wrong.sum())} of {have.size} elements)" if have.size > 1 else ""
    show = repr if have.dtype == object else str
    with np.errstate(all="ignore"):
        if (want.slack is not None and abs(have[place] - want.value[place]) <= error) and (
            found := atypical(want, have)
        ):
            bound = ""
            count = f"; over {have.size} elements the error is {found[0]:.2g} times rounding's"
        elif want.least is not None and abs(have[place]) < want.least[place]:
            bound = f", and at least {want.least[place]:.2g}"
    if doubt and not distance(want.value, have)[place] > error:
        bound, count = "", f"{count}; {doubt}"
    return f": got {show(have[place])}, expected {show(expected)}{bound}{count}"
