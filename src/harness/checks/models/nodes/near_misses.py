"""Telling a node that narrowly misses its bound from one that is plainly wrong."""

from kernelproof.core import distance, dtype_of
from kernelproof.harness.search.attempt import Outcome
from kernelproof.reference.noise import away_from_ties

_FEW_BOUNDS = 4

AT_A_TIE = "one quantisation step off at a tie"
JUST_PAST = "just past its bound"


def near_miss(outcome: Outcome) -> str | None:
    """Return how a node misses, if each wrong element is at a tie or within a few of its bounds."""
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
