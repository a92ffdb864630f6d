"""Telling a node that narrowly misses its bound from one that is plainly wrong."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from ....core.case import Case
from ....core.dtypes import dtype_of
from ....core.errors import InvalidCall
from ....core.tensors import Array, distance
from ....reference.registry import get_op
from ...search.attempt import Outcome

# Of a quotient of 255 this is a sixteenth of a level, and it is what a factor in 12 bits loses.
_NEAR = 2.0**-12
_FEW_BOUNDS = 4

AT_A_TIE = "one level off at a tie"
JUST_PAST = "just past its bound"


def near_miss(outcome: Outcome) -> str | None:
    """Return how it misses, if each wrong element is at a tie or within a few of its bounds."""
    got = outcome.answer.outputs
    if not got or not outcome.mismatch or outcome.mismatch.kind != "value":
        return None
    witness = outcome.subject.expectation.witness(got)
    outputs = zip(witness.expected or (), witness.allowed_errors(), got, strict=True)
    found = None
    for index, (want, allowed, have) in enumerate(outputs):
        if not (wrong := (gaps := distance(want, have)) > allowed).any():
            continue
        if dtype_of(want).is_float and not (gaps > _FEW_BOUNDS * allowed).any():
            found = found or JUST_PAST
        elif dtype_of(want).is_integer and gaps[wrong].max() == 1:
            if away_from_ties(outcome.case, index, have, wrong).any():
                return None
            found = AT_A_TIE
        else:
            return None
    return found


def away_from_ties(case: Case, index: int, have: Array, wrong: Array) -> Array:
    """Return those of an output's wrong elements that no nudge of an input accounts for."""
    nudged = _nudged_outputs(case)
    while wrong.any() and (outputs := next(nudged, None)):
        if outputs[index].shape == have.shape:
            wrong = wrong & (outputs[index] != have)
    return wrong


def _nudged_outputs(case: Case) -> Iterator[Sequence[Array]]:
    """Yield the outputs with each float input in turn a little larger, and a little smaller."""
    for name, x in reversed(list(case.inputs.items())):  # the result's scale comes last
        if not dtype_of(x).is_float or not x.size:
            continue
        step = max(_NEAR, dtype_of(x).eps)
        inner = (x > x.min()) & (x < x.max())  # a scale that is taken from the ends would follow
        places = (inner, True) if inner.any() else (True,)
        for where, factor in product(places, (1 + step, 1 - step)):
            other = case.with_inputs({name: np.where(where, x * factor, x).astype(x.dtype)})
            with suppress(InvalidCall):
                yield [output.rounded() for output in get_op(case.op).values_of(other)]
