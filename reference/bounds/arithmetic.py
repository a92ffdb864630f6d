"""Floating-point arithmetic with its error tracked, under a numeric model.

Each method computes in float64 and adds what the backend may lose in that step to what the
operands already carry. A composite op built from them gets a derived bound for free.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...core.dtypes import DTYPES
from ...core.numerics import NumericModel
from ...core.tensors import Array
from .bounded import Bounded, Open

Operand: TypeAlias = Bounded | Array | float

ULP = DTYPES["float32"].eps  # relative to the value


class Arithmetic:
    """A reference receives one as its first parameter, `fp`."""

    def __init__(self, model: NumericModel, dtype: str = "float32") -> None:
        self.numerics = self.model = model  # the second is its released name
        self.dtype = dtype
        limits = DTYPES[dtype]
        self._stored = limits.numpy
        roundoff = 0.5 if model.rounding == "nearest" else 1.0
        self.u = roundoff * limits.eps
        self.tiny, self.largest = limits.tiny, limits.largest
        self.accumulator = DTYPES[model.accumulator or dtype]
        self.accumulator_u = roundoff * self.accumulator.eps

    def of(self, operand: Operand) -> Bounded:
        """An operand as a bounded value. A Python number is a constant that gets rounded."""
        if isinstance(operand, Bounded):
            # An intermediate that may overflow says nothing about what follows it.
            overflows = np.abs(operand.value) + operand.error > self.largest
            if overflows.any():
                return operand.unjudged(overflows & np.isfinite(operand.value))
            return operand
        value = np.asarray(operand, dtype=np.float64)
        stored = isinstance(operand, np.ndarray | np.generic) and operand.dtype == self._stored
        if stored or (value.astype(self.dtype) == value).all():
            return Bounded(value, self.dtype)
        return self.result(value, 0.0)

    def result(
        self, value: Any, carried: Any, *operands: Bounded, relative: float | Array | None = None
    ) -> Bounded:
        """`value`, off by `carried` before a last step that loses `relative` (one rounding)."""
        value = np.asarray(value)
        relative = self.u if relative is None else relative
        magnitude = np.abs(value)
        # Underflow, gradual or flushed, loses at most the smallest normal number.
        underflow = np.where(magnitude < self.tiny, self.tiny, 0.0)
        error = carried + relative * (magnitude + carried) + underflow
        if not np.isfinite(error).all():
            # Arithmetic on an infinity or NaN is exact, unless an operand's sign is in doubt.
            doubt: Any = np.isinf(carried) if not operands else False
            for operand in operands:
                doubt = doubt | ((operand.error > 0) & ~(operand.error < np.abs(operand.value)))
            special = np.isnan(error) | ~np.isfinite(value)
            error = np.where(special, np.where(doubt, np.inf, 0.0), error)
        return Bounded(value, self.dtype, error, _opens(*operands))

    def add(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        return self.result(a.value + b.value, a.error + b.error, a, b)

    def sub(self, a: Operand, b: Operand) -> Bounded:
        return self.add(a, self.neg(b))

    def neg(self, a: Operand) -> Bounded:
        a = self.of(a)
        return replace(a, value=np.asarray(-a.value))

    def mul(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        carried = np.abs(a.value) * b.error + np.abs(b.value) * a.error + a.error * b.error
        return self.result(a.value * b.value, carried, a, b)

    def div(self, a: Operand, b: Operand) -> Bounded:
        a, b = self.of(a), self.of(b)
        value, divisor = a.value / b.value, np.abs(b.value)
        carried = (a.error + np.abs(value) * b.error) / np.maximum(divisor - b.error, 0)
        relative = max(self.numerics.functions["div"].ulps * ULP, self.u)
        quotient = self.result(value, carried, a, b, relative=relative)
        if self.numerics.full_range:
            return quotient
        # GLSL and WGSL promise an accuracy only for divisors in [2^-126, 2^126].
        extreme = (divisor < 2.0**-126) | ((divisor > 2.0**126) & (divisor < np.inf))
        return quotient.leave_open("divisor outside the shader's range", extreme)

    def clip(self, a: Operand, low: float = -np.inf, high: float = np.inf) -> Bounded:
        """Clamp a value. That is exact, and moves no two values further apart."""
        a = a if isinstance(a, Bounded) else self.of(a)
        return replace(a, value=np.asarray(np.clip(a.value, low, high)))

    def gamma(self, roundings: Any) -> Any:
        """n·u/(1 − n·u), the relative error of n roundings in the accumulator.

        Higham, Accuracy and Stability of Numerical Algorithms, lemma 3.1.
        """
        if isinstance(roundings, int) and (share := roundings * self.accumulator_u) < 1:
            return np.float64(share / (1 - share))
        total = np.asarray(roundings) * self.accumulator_u
        return np.where(total < 1, total / np.maximum(1 - total, 1e-300), np.inf)

    def sum(self, terms: Operand, axis: Any = None, keepdims: bool = False) -> Bounded:
        terms = self.of(terms)
        shape = terms.value.shape
        axes = range(len(shape)) if axis is None else np.atleast_1d(axis).astype(int)
        count = int(np.prod([shape[index] for index in axes]))
        return self.sums(lambda x: np.sum(x, axis, keepdims=keepdims), terms, terms=count)

    def sums(
        self,
        formula: Callable[..., Any],
        *factors: Operand,
        terms: int | Array,
        bias: Operand | None = None,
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
        sizes = [_finite_magnitude(part.value) for part in parts]
        magnitude = np.asarray(total(*sizes))
        exact_parts = all(part.is_exact for part in parts)
        reach, carried = magnitude, 0.0
        if not exact_parts:
            reach = np.asarray(total(*(s + p.error for s, p in zip(sizes, parts, strict=True))))
            carried = reach - magnitude
        roundings = terms + max(len(factors) - 2, 0)
        error = carried + self.gamma(roundings) * reach + terms * self.tiny
        if exact_parts and all((size == np.floor(size)).all() for size in sizes):
            # Every partial sum is then an integer that the accumulator holds, in any order.
            error = np.where(magnitude <= 2 / self.accumulator.eps, 0.0, error)
        if self.accumulator_u < self.u:
            error = error + self.u * (np.abs(_finite_magnitude(value)) + error)
        # Some order overflows, or a term has no bound.
        bounded = reach + error <= self.accumulator.largest
        result = Bounded(value, self.dtype, np.where(bounded, error, np.inf))
        return _reached(result, total, parts)

    def products(self, formula: Callable[[Array], Any], x: Array, terms: int | Array) -> Bounded:
        """Products of at most `terms` elements of `x`, in any order: gamma(n)·|y|."""
        wide = x.astype(np.float64)
        value = np.asarray(formula(wide))
        sizes = np.where(np.isfinite(wide) & (wide != 0), np.abs(wide), 1.0)
        highest, lowest = formula(np.maximum(sizes, 1.0)), formula(np.minimum(sizes, 1.0))
        error = self.gamma(terms) * _finite_magnitude(value)
        if (sizes == np.floor(sizes)).all():
            error = np.where(highest <= 2 / self.accumulator.eps, 0.0, error)
        if self.accumulator_u < self.u:
            error = error + self.u * _finite_magnitude(value)
        in_range = (highest * (1 + self.gamma(terms)) <= self.largest) & (lowest >= 2 * self.tiny)
        return Bounded(value, self.dtype, np.where(in_range, error, np.inf))


def _finite_magnitude(value: Array) -> Array:
    return np.where(np.isfinite(value), np.abs(value), 0.0)


def _opens(*operands: Bounded) -> tuple[Open, ...]:
    return tuple(part for operand in operands for part in operand.open)


def _reached(result: Bounded, total: Callable[..., Any], parts: list[Bounded]) -> Bounded:
    """Leave open every sum that has an open term."""
    for source in parts:
        for part in source.open:
            marks = [
                np.where(part.where & (other is source), np.nan, np.ones(other.value.shape))
                for other in parts
            ]
            where = np.isnan(total(*marks))
            result = result.leave_open(part.reason, where, may_raise=part.may_raise)
    return result
