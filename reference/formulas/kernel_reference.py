"""What a kernel is held to: an op, with what a check needs to afford large cases of it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ...core import Array, Case, dtype_of
from ..op import Op
from .declaring import op_of
from .running import DERIVED, Formula, by_position, parameters_of

_STEPS = 5  # of a usual formula


@dataclass(frozen=True)
class KernelReference:
    op: Op
    formula: Formula | None = None  # it takes the op's inputs by position

    examples: ClassVar[int] = 200  # in each dtype
    # The work that the small cases of one dtype may take together, and that of the large ones.
    small_work: ClassVar[int] = 100_000_000
    large_work: ClassVar[int | None] = None  # None: their size limits them

    @classmethod
    def of(cls, given: str | Formula, inputs: Collection[str] = ()) -> Self:
        op = op_of(given, inputs)
        if isinstance(given, str) or op.reference is given or op.bound != DERIVED:
            return cls(op)
        return cls(op, by_position(given, parameters_of(given, inputs)))

    def work(self, case: Case, limit: int) -> int:
        """Return how many elements its steps compute. Raises InvalidCall, also past the limit."""
        outputs = self.op.values_of(case, limit)
        return _STEPS * max(case.size, *(x.value.size for x in outputs))

    def examples_like(self, case: Case) -> int:
        """Return how many cases a dtype gets by default, given a small one."""
        return self.examples

    def least_work(self, case: Case) -> int:
        """Return about as much, or less, in no time."""
        return _STEPS * case.size

    def plain(self, case: Case) -> Sequence[Array]:
        """Return the outputs with no bounds, computed in float32 or better."""
        if not self.formula:
            return [x.value for x in self.op.values_of(case)]
        given = (case.inputs.get(each.name) for each in self.op.signature.inputs)
        with np.errstate(all="ignore"):
            returned = self.formula(*(x if x is None else _widened(x) for x in given), **case.attrs)
        return list(map(np.asarray, returned if isinstance(returned, list | tuple) else [returned]))

    def remarks(self) -> Sequence[str]:
        """Return what a summary should say of how the cases so far were judged."""
        return ()

    def on_rows(self, case: Case, take: Callable[[Array], Array]) -> Op:
        """Return the op for some rows of a case. `take` selects those of an output."""
        return self.op


def _widened(x: Array) -> Array:
    """Return a copy, since a formula may write to its input."""
    return x.astype(np.promote_types(x.dtype, np.float32) if dtype_of(x).is_float else x.dtype)
