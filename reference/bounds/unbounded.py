"""The same arithmetic with no error tracked, for when only a reference's values are wanted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import Array
from .arithmetic import Arithmetic, Operand
from .bounded import Bounded


class Unbounded(Arithmetic):
    """An arithmetic that computes values only, several times as fast. Its bounds mean nothing."""

    tracks_error = is_worst_case = False

    def of(self, operand: Operand) -> Bounded:
        if isinstance(operand, Bounded):
            return operand
        return Bounded(np.asarray(operand, dtype=np.float64), self.dtype)

    def result(
        self, value: Any, carried: Any, *operands: Bounded, relative: float | Array | None = None
    ) -> Bounded:
        return Bounded(np.asarray(value), self.dtype)

    def mul(self, a: Operand, b: Operand) -> Bounded:
        return self.result(self.of(a).value * self.of(b).value, 0.0)

    def div(self, a: Operand, b: Operand) -> Bounded:
        return self.result(self.of(a).value / self.of(b).value, 0.0)

    def sums(
        self,
        formula: Callable[..., Any],
        *factors: Operand,
        terms: int | Array,
        bias: Operand | None = None,
        convolution: bool = False,
    ) -> Bounded:
        total = formula(*(self.of(factor).value for factor in factors))
        return self.result(total if bias is None else total + self.of(bias).value, 0.0)
