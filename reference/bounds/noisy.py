"""An arithmetic in which each step really errs, to show how far rounding moves a result.

A worst-case bound adds up every error with the same sign, and says nothing of a long 16-bit sum
or a chain of them. Here each step's own bound becomes noise on its value, so errors add and
cancel as a kernel's do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ...core import DTYPES, Array, any_of, peak
from ...core.numerics import NumericModel
from .arithmetic import ULP, Arithmetic, Operand, finite_magnitude
from .bounded import Bounded
from .storage import arithmetic_of

# A numeric model with no `accumulator` may sum in 16 bits, which can lose any share of a long sum.
# An answer is evidence only while that costs no more than one last place of bfloat16.
_MOST_LOST_IN_A_SUM = DTYPES["bfloat16"].eps
_STALLS = 1 / 4


@dataclass(frozen=True)
class Noise:
    """The errors of one run."""

    seed: int
    lenient: bool = False  # sums lose all that the numeric model allows
    gain: float = 1

    def on(self, value: Array) -> Array:
        """Return a number within ±`gain` for each element. Equal values round alike."""
        salt, first, second = _words(self.seed)
        bits = np.array(value, np.float64, ndmin=1).view(np.uint64)  # a copy, hashed in place
        bits ^= salt
        bits *= first | 1
        bits ^= bits >> 32
        bits *= second | 1
        return np.asarray(bits.view(np.int64) * (self.gain / 2**63)).reshape(np.shape(value))


@cache
def _words(seed: int) -> tuple[np.uint64, ...]:
    return tuple(np.random.default_rng(seed).integers(2**64, size=3, dtype="u8"))


class Noisy(Arithmetic):
    """An arithmetic that turns each step's error bound into random noise."""

    is_worst_case = False

    def __init__(self, numerics: NumericModel, dtype: str, noise: Noise) -> None:
        self._plain = arithmetic_of(numerics, dtype)
        vars(self).update(vars(self._plain))
        self._noise = noise
        if not noise.lenient and self.accumulator.eps > ULP:
            wide = Arithmetic(replace(numerics, accumulator="float32"))
            self.sum_dtype, self._sum_u = wide.sum_dtype, wide.accumulator_u
        else:
            self._sum_u = self.accumulator_u

    def similar(self, dtype: str, **changes: Any) -> "Noisy":
        return Noisy(replace(self.numerics, **changes), dtype, self._noise)

    def of(self, operand: Operand) -> Bounded:
        """Return the operand with noise in place of its bound; NaN where it has no bound."""
        if isinstance(operand, Bounded) and operand.is_exact:
            return operand
        held = self._plain.of(operand)
        if not isinstance(operand, Bounded) and self.underflow == self.tiny:
            size = np.abs(held.value)  # an input's subnormals may be flushed
            if any_of(subnormal := size < self.tiny):
                held = held.widened(np.where(subnormal, size, 0.0))
        return held if held.is_exact else replace(held, value=self.drawn(held), error=0.0)

    def drawn(self, held: Bounded) -> Array:
        """Return random values from within a result's bound."""
        noise = held.error * self._noise.on(held.value)
        if peak(held.error) < np.inf:
            return np.asarray(held.value + noise)
        noise = np.where(held.errors > 0, noise, 0.0)
        return np.where(np.isinf(held.error), np.nan, held.value + noise)

    def gamma(self, roundings: Any) -> Any:
        return np.asarray(roundings) * self._sum_u

    def scattered(self, worst: Any, terms: Any) -> Any:
        """Return the likely size of independent errors, which grows as the root of their count.

        For products of two Gaussian factors, √Σt² is 1.57·Σ|t|/√n.
        """
        return worst * np.minimum(2 / np.sqrt(np.maximum(terms, 1)), 1)

    def fast_convolution_error(self, axes: int, terms: int, magnitude: Array) -> Array:
        """Return the likely size of the error of Winograd's algorithm.

        Its transforms are sums with independent errors, so their gains add as squares. That gives
        1.3, 5.6 and 6.8 along each axis, for tiles of 4, 6 and 8. The sum over C channels then errs
        by u·gain·√(C/6)·‖w‖·rms(x), and `magnitude` is at least 0.8·√(3C)·‖w‖·rms(x).
        """
        held = max(self.u, self._factor_u) if self._noise.lenient else 0.0
        relative = self._sum_u / 2 + held / np.sqrt(max(terms, 1))
        return np.asarray(6.8**axes * relative * magnitude)

    def sums(
        self,
        formula: Callable[..., Any],
        *factors: Operand,
        terms: int | Array,
        bias: Operand | None = None,
        convolution: bool = False,
    ) -> Bounded:
        """Return the sums, each with its likely error in an order that ignores the values.

        A partial sum then has a mean square of at most S² + Σt², and n roundings that all go one
        way lose n·u/2 of that. In 16 bits, independent ones lose √n·u.
        """
        values = [self.of(factor).value for factor in factors]
        extra = 0.0 if bias is None else self.of(bias).value
        value = np.asarray(formula(*values) + extra)
        sizes = list(map(finite_magnitude, values))
        squares = formula(*map(np.square, sizes)) + np.square(extra)
        narrow = self.accumulator_u * np.sqrt(terms)
        if not self.numerics.accumulator:
            narrow = np.minimum(narrow, _MOST_LOST_IN_A_SUM)
        relative = np.maximum(self.gamma(terms) / 2, narrow)
        relative = relative + 2 * self._cuts(len(factors), convolution) * self._factor_u
        error = relative * np.sqrt(value * value + squares) + np.sqrt(terms) * self.sum_underflow
        result = self.result(value, np.where(np.isfinite(value), error, 0.0))
        if self._noise.lenient:  # a sum that may stall can be any share of itself
            result = result.unjudged(relative > _STALLS)
        if np.max(terms * squares, initial=0) < self.accumulator.largest**2:  # Σ|t| ≤ √(n·Σt²)
            return result
        return result.unjudged(formula(*sizes) + np.abs(extra) > self.accumulator.largest)
