"""Floating-point arithmetic with its error tracked, under a numeric model.

Each method computes in float64 and adds what the backend may lose in that step to what the
operands already carry. A composite op built from them gets a derived bound for free.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from ...core import DTYPES, Array, all_of, any_of, peak
from ...core.numerics import SHADER_FUNCTIONS_IN_HALF, Accuracy, NumericModel
from . import typical
from .bounded import Bounded
from .reducing import reduced

Operand: TypeAlias = Bounded | Array | float

_FLOAT16 = DTYPES["float16"]
ULP = DTYPES["float32"].eps  # relative to the value
_TF32_ROUNDOFF = 2.0**-10  # it has 10 bits of fraction, and a device may truncate
# Along one axis, Winograd's algorithm computes Aᵀ[(G·w) ⊙ (Bᵀ·x)]: still a sum of products, so
# the sum bound applies with |Aᵀ|[(|G|·|w|) ⊙ (|Bᵀ|·|x|)] as the sum of their magnitudes. That is
# at most K·Σ|w|·max|x|, where K is the largest over i of Σj |Aᵀij|·max|Gj|·Σ|Bᵀj|. With the usual
# points (0, ±1, ±2, ±1/2, ∞), K is 4 for tiles of 4, 29.4 for tiles of 6 and 40.1 for tiles of 8.
WINOGRAD_GROWTH = 41
_WINOGRAD_ROUNDINGS = 3 * 9  # three transforms, each a sum of 8 terms with rounded constants


class Arithmetic:
    """Arithmetic that carries error bounds along. A reference gets it as its parameter `fp`."""

    tracks_error = True
    is_worst_case = True  # False: its errors are no bounds, and nothing may be taken off them

    def __init__(self, model: NumericModel, dtype: str = "float32") -> None:
        self.numerics = model
        self.dtype = dtype
        self._stored = DTYPES[dtype].numpy
        precision = model.precision if dtype == "float32" else None
        limits = DTYPES["bfloat16" if precision == "bfloat16" else dtype]
        # In float64 the reference errs as much as a backend may, so every allowance is doubled.
        twice = 2 if dtype == "float64" else 1
        roundoff = twice * (0.5 if model.rounding == "nearest" else 1.0)
        self.u, self.eps = roundoff * limits.eps, limits.eps
        self.ulp = min(ULP, twice * limits.eps)  # the unit of the numeric model's figures
        self.tiny, self.largest = limits.tiny, limits.largest
        self.accumulator = DTYPES[model.accumulator if model.accumulator and twice == 1 else dtype]
        self.accumulator_u = roundoff * self.accumulator.eps
        self.sum_dtype = self.accumulator.name  # in which partial results are rounded
        self.underflow = model.underflow(limits)
        self.sum_underflow = model.underflow(self.accumulator)
        self._factor_u = _TF32_ROUNDOFF if precision == "tf32" else 0.0
        self._similar: dict[Hashable, Arithmetic] = {}

    @cached_property
    def is_half_shader(self) -> bool:
        """Whether it is a shader's, and computes in float16."""
        return not self.numerics.full_range and self.eps == _FLOAT16.eps

    @cached_property
    def functions(self) -> Mapping[str, Accuracy]:
        """The accuracy of each function that has one. A half shader's is in ULP of float16."""
        own = self.numerics.functions
        return {**own, **SHADER_FUNCTIONS_IN_HALF} if self.is_half_shader else own

    @cached_property
    def division_error(self) -> float:
        """The relative error of a quotient."""
        ulp = self.eps if self.is_half_shader else self.ulp
        return max(self.functions["div"].ulps * ulp, self.u)

    def similar(self, dtype: str, **changes: Any) -> "Arithmetic":
        """Return this kind of arithmetic on a dtype, with any changes to the numeric model."""
        if (key := (dtype, *changes.items())) not in self._similar:
            self._similar[key] = type(self)(replace(self.numerics, **changes), dtype)
        return self._similar[key]

    def of(self, operand: Operand) -> Bounded:
        """An operand as a bounded value. A Python number is a constant that gets rounded."""
        if isinstance(operand, Bounded):
            if operand.reach <= self.largest:
                return operand
            reach = np.abs(operand.value) + operand.error
            operand.reach = peak(reach)
            if operand.reach <= self.largest:
                return operand
            # An intermediate that may overflow says nothing about what follows it.
            overflows = (reach > self.largest) & np.isfinite(operand.value)
            return operand.unjudged(overflows) if any_of(overflows) else operand
        value = np.asarray(operand, dtype=np.float64)
        if isinstance(operand, np.ndarray | np.generic) and operand.dtype == self._stored:
            return self._as_stored(value)
        if self.dtype == "float64" and isinstance(operand, float):  # attributes are float32
            return Bounded(value, self.dtype, np.nan_to_num(np.abs(np.float32(value) - value)))
        if all_of(value.astype(self._stored) == value) and self.eps <= DTYPES[self.dtype].eps:
            return self._as_stored(value)
        return self.result(value, 0.0)

    def _as_stored(self, value: Array) -> Bounded:
        stored = Bounded(value, self.dtype)
        stored.reach = DTYPES[self.dtype].largest
        return stored

    def result(
        self, value: Any, carried: Any, *operands: Bounded, relative: float | Array | None = None
    ) -> Bounded:
        """Return `value` with the error `carried`, plus a last step's `relative` error."""
        value = np.asarray(value)
        relative = self.u if relative is None else relative
        larger: Any = max if (is_uniform := isinstance(relative, float)) else np.maximum
        magnitude = np.abs(value)
        # An inexact result may dip below the smallest normal number, though one rounding alone
        # never takes it there. Below it, a last place is that number's.
        lowest = magnitude
        if relative is not self.u:
            lowest = magnitude * (1 - larger(relative - self.u, 0))
        if _is_zero(carried):  # the usual case, in fewer passes
            error = relative * magnitude
        else:
            lowest, error = lowest - carried, relative * (magnitude + carried)
            error += carried  # in place, as a large array's cost is that of its memory
        if any_of(underflows := lowest < self.tiny):
            lost = np.minimum(larger(relative * self.tiny, self.underflow), self.tiny)
            error += underflows * lost
        if not (largest_error := peak(error)) < np.inf:
            # Arithmetic on an infinity or NaN is exact, unless an operand's sign is in doubt.
            doubt: Any = np.isinf(carried) if not operands else False
            for operand in operands:
                if not _is_zero(operand.error):
                    doubt = doubt | ((operand.error > 0) & ~(operand.error < np.abs(operand.value)))
            special = np.isnan(error) | ~np.isfinite(value)
            error = np.where(special, np.where(doubt, np.inf, 0.0), error)
        result = Bounded(value, self.dtype, error)
        for operand in operands:
            result.open += operand.open
        if is_uniform and 0 < relative < 1:  # each error is at least that share of its value
            result.reach = 2 * largest_error / float(relative)
        return result

    def add(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        return self.result(a.value + b.value, a.error + b.error, a, b)

    def sub(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        return self.result(a.value - b.value, a.error + b.error, a, b)

    def neg(self, a: Operand) -> Bounded:
        a = self.of(a)
        return replace(a, value=np.asarray(-a.value))

    def mul(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        carried = _scaled(b.error, a.value) + _scaled(a.error, b.value)
        if not _is_zero(a.error) and not _is_zero(b.error):
            carried = carried + a.error * b.error
        return self.result(a.value * b.value, carried, a, b)

    def div(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        value, divisor = a.value / b.value, np.abs(b.value)
        least = divisor if _is_zero(b.error) else np.maximum(divisor - b.error, 0)
        carried = (a.error + _scaled(b.error, value)) / least
        quotient = self.result(value, carried, a, b, relative=self.division_error)
        if self.numerics.full_range:
            return quotient
        # GLSL and WGSL promise an accuracy only for divisors whose reciprocals are normal too.
        tiny = (_FLOAT16 if self.is_half_shader else DTYPES["float32"]).tiny
        extreme = (divisor < tiny) | ((divisor > 1 / tiny) & (divisor < np.inf))
        return quotient.leave_open("divisor outside the shader's range", extreme)

    def clip(self, a: Operand, low: float = -np.inf, high: float = np.inf) -> Bounded:
        """Clamp a value. That is exact, and well beyond a limit no error is left."""
        a = a if isinstance(a, Bounded) else self.of(a)
        beyond = (a.value + a.error < low) | (a.value - a.error > high)
        value = np.asarray(np.clip(a.value, low, high))
        return replace(a, value=value, error=np.where(beyond, 0.0, a.error))

    def gamma(self, roundings: Any) -> Any:
        """n·u/(1 − n·u), the relative error of n roundings in the accumulator.

        Higham, Accuracy and Stability of Numerical Algorithms, lemma 3.1.
        """
        if isinstance(roundings, int) and (share := roundings * self.accumulator_u) < 1:
            return np.float64(share / (1 - share))
        total = np.asarray(roundings) * self.accumulator_u
        return np.where(total < 1, total / np.maximum(1 - total, 1e-300), np.inf)

    def scattered(self, worst: Any, terms: Any) -> Any:
        """Return the error of a sum whose terms err independently, by at most `worst` in all."""
        return worst

    def fast_convolution_error(self, axes: int, terms: int, magnitude: Array) -> Array:
        """Return what Winograd's algorithm along so many axes adds. `magnitude` is Σ|w|·max|x|."""
        growth, roundings = WINOGRAD_GROWTH**axes, terms + axes * _WINOGRAD_ROUNDINGS
        reach, relative = growth * magnitude, self.gamma(roundings) + 2 * self._factor_u
        error = relative * reach + growth * roundings * self.underflow
        # A transform spreads an overflow or a NaN over its whole tile.
        return np.where(reach <= self.largest, error, np.inf)

    def sum(self, terms: Operand, axis: Any = None, keepdims: bool = False) -> Bounded:
        terms = self.of(terms)
        shape = terms.value.shape
        axes = range(len(shape)) if axis is None else axis if np.iterable(axis) else [axis]
        count = math.prod(shape[index] for index in axes)
        total = partial(reduced, np.add, axis=axis, keepdims=keepdims)
        return self.sums(total, terms, terms=count)

    def sums(
        self,
        formula: Callable[..., Any],
        *factors: Operand,
        terms: int | Array,
        bias: Operand | None = None,
        convolution: bool = False,
    ) -> Bounded:
        """Sums of products: a reduction, a scan, a matrix product, a convolution, a scatter.

        `formula` adds up at most `terms` products of one element of each factor, with no negative
        coefficient. The bound, gamma(n)·Σ|terms| plus n underflows, holds in any order, with or
        without fused multiply-add (Higham, section 3.1). `bias` is one more term.
        """
        parts = [self.of(factor) for factor in factors]
        total = formula
        if bias is not None:
            parts, terms = [*parts, self.of(bias)], terms + 1

            def total(*arrays: Array) -> Any:
                return formula(*arrays[:-1]) + arrays[-1]

        value = np.asarray(total(*(part.value for part in parts)))
        sizes = [finite_magnitude(part.value) for part in parts]
        magnitude = np.asarray(total(*sizes))
        exact_parts = all(part.is_exact for part in parts)
        reach, carried = magnitude, 0.0
        if not exact_parts:
            reach = np.asarray(total(*(s + p.error for s, p in zip(sizes, parts, strict=True))))
            carried = reach - magnitude
        roundings = terms + max(len(factors) - 2, 0)
        cuts = self._cuts(len(factors), convolution)
        cut = (1 + self._factor_u) ** cuts - 1
        relative = self.gamma(roundings) * (1 + cut) + cut
        error = carried + relative * reach + terms * self.sum_underflow
        if exact_parts and all(map(_is_whole, sizes)):
            # Every partial sum is then an integer that the accumulator holds, in any order.
            uncut = not cut or all(size.max(initial=0) * self._factor_u <= 2 for size in sizes)
            error = np.where(uncut & (magnitude <= 2 / self.accumulator.eps), 0.0, error)
        # The sum may be stored before the bias is added, as well as after.
        stored = [value] if self.accumulator_u < self.u else []
        stored += [value - parts[-1].value] if stored and bias is not None else []
        error = error + self._storing(stored, error) if stored else error
        # Some order overflows, or a term has no bound.
        bounded = reach + error <= self.accumulator.largest
        is_bounded = all_of(bounded)
        result = Bounded(value, self.dtype, np.asarray(error))
        if not is_bounded:
            result = result.unjudged(~bounded)
        if exact_parts and isinstance(terms, int) and terms >= typical.FEWEST_TERMS:
            values = [part.value for part in parts]
            if is_bounded and all_of(error > 0) and typical.looks_random(*values[: len(factors)]):
                deviation = self._deviation(total, values, terms, value, magnitude, cuts)
                deviation = deviation + self._storing(stored, 0.0)
                result = replace(result, slack=error - deviation)
        return _reached(result, total, parts)

    def _cuts(self, factors: int, convolution: bool) -> int:
        """Return how many factors of each term may be cut to TF32."""
        applies = self._factor_u and (convolution or self.numerics.tf32_products)
        return factors if applies and factors > 1 else 0

    def _storing(self, values: list[Array], error: Any) -> Any:
        """Return what a sum loses on its way from a wider accumulator to the tensor's dtype."""
        lost: Any = 0.0
        for size in map(finite_magnitude, values):
            off = error + lost
            underflows = (size - off < self.tiny) & (size + off > 0)
            lost = lost + self.u * (size + off) + np.where(underflows, self.underflow, 0.0)
        return lost

    def _deviation(
        self,
        total: Callable[..., Any],
        factors: list[Array],
        terms: int,
        value: Array,
        magnitude: Array,
        cuts: int,
    ) -> Array:
        """Return the deviation of a sum's typical error. Those of its causes add up at worst."""
        u, nearest = self.accumulator_u, self.numerics.rounding == "nearest"
        deviation = np.asarray(terms * self.sum_underflow)
        if nearest:
            deviation = deviation + typical.deviation_to_nearest(u, terms, value, magnitude)
        if cuts or not nearest:  # tensor cores truncate their sums too
            squares = total(*map(np.square, factors))
            deviation = deviation + typical.deviation_if_biased(terms * u, value, squares)
            deviation = deviation + typical.deviation_of_cuts(self._factor_u, cuts, value, squares)
        return np.asarray(deviation)

    def products(self, formula: Callable[[Array], Any], x: Array, terms: int | Array) -> Bounded:
        """Products of at most `terms` elements of `x`, in any order: gamma(n)·|y|."""
        wide = x.astype(np.float64)
        value = np.asarray(formula(wide))
        sizes = np.where(np.isfinite(wide) & (wide != 0), np.abs(wide), 1.0)
        highest, lowest = formula(np.maximum(sizes, 1.0)), formula(np.minimum(sizes, 1.0))
        error = self.gamma(terms) * finite_magnitude(value)
        if (sizes == np.floor(sizes)).all():
            error = np.where(highest <= 2 / self.accumulator.eps, 0.0, error)
        if self.accumulator_u < self.u:
            error = error + self.u * finite_magnitude(value)
        in_range = (highest * (1 + self.gamma(terms)) <= self.largest) & (lowest >= 2 * self.tiny)
        return Bounded(value, self.dtype, np.where(in_range, error, np.inf))


def finite_magnitude(value: Array) -> Array:
    size = np.asarray(np.abs(value))
    return size if peak(size) < np.inf else np.where(np.isfinite(value), size, 0.0)


def merge_may_overflow(fp: Arithmetic, squares: Array, count: int) -> Array:
    """Return the sums of `count` squared deviations on which Welford's algorithm may overflow.

    To merge two parts it multiplies their means' squared distance by one part's count, and only
    then by the other's share. That product is at most `count` times the sum, in float32 or wider.
    """
    largest = max(fp.largest, DTYPES["float32"].largest)
    return np.asarray(np.isfinite(squares) & (squares > largest / max(count, 1)))


def _is_whole(size: Array) -> bool:
    """Say whether all values are whole numbers. The first mostly settles it."""
    first = size.item(0) if size.size else 0
    return not first % 1 and all_of(size == np.floor(size))


def _is_zero(error: Array | float) -> bool:
    return isinstance(error, float) and not error


def _scaled(error: Array | float, factor: Array) -> Any:
    return 0.0 if _is_zero(error) else np.abs(factor) * error


def _reached(result: Bounded, total: Callable[..., Any], parts: list[Bounded]) -> Bounded:
    """Leave open every sum that has an open term."""
    for source in parts:
        for part in source.open:
            marks = [
                np.where(other is source and part.where, np.nan, np.ones(other.value.shape))
                for other in parts
            ]
            where = np.isnan(total(*marks))
            result = result.leave_open(part.reason, where, may_raise=part.may_raise)
    return result
