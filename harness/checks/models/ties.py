"""Telling a level that went the other way at a tie from one that is plainly wrong."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ....core.dtypes import dtype_of
from ....core.tensors import Array, distance
from ...search.attempt import Outcome

# Of a quotient of 255 this is a sixteenth of a level, and it is what a factor in 12 bits loses.
_NEAR = 2.0**-12


def is_tie(outcome: Outcome) -> bool:
    """Say whether each wrong element is an integer, one off, where a nudge gives that value."""
    got, expectation = outcome.answer.outputs, outcome.subject.expectation
    if not got or not outcome.mismatch or outcome.mismatch.kind != "value":
        return False
    witness = expectation.witness(got)
    wrong = []
    for want, allowed, have in zip(
        witness.expected or (), witness.allowed_errors(), got, strict=True
    ):
        wrong.append((gaps := distance(want, have)) > allowed)
        if wrong[-1].any() and (not dtype_of(want).is_integer or gaps[wrong[-1]].max() > 1):
            return False
    for outputs in _nudged_outputs(outcome) if any(map(np.any, wrong)) else ():
        if [x.shape for x in outputs] == [x.shape for x in got]:
            wrong = [
                where & (x != have) for where, x, have in zip(wrong, outputs, got, strict=True)
            ]
        if not any(map(np.any, wrong)):
            return True
    return False


def _nudged_outputs(outcome: Outcome) -> Iterator[Sequence[Array]]:
    """Yield the outputs with each float input in turn a little larger, and a little smaller."""
    for name, x in outcome.case.inputs.items():
        if not dtype_of(x).is_float or not x.size:
            continue
        step = max(_NEAR, dtype_of(x).eps)
        inner = (x > x.min()) & (x < x.max())  # a scale that is taken from the ends would follow
        for factor, where in product(
            (1 + step, 1 - step), (True, inner) if inner.any() else [True]
        ):
            nudged = np.where(where, x * factor, x).astype(x.dtype)
            if other := outcome.subject.variant(outcome.case.with_inputs({name: nudged})):
                yield [output.rounded() for output in other.expectation.outputs]
