"""Dropping from a baseline's entry the traits that no search could have put to the test."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice

from ...core import Case
from ...core.baseline.entries import Known, strongest, with_implied
from ...core.errors import InvalidCall
from ...core.mismatch import CHANGES_INPUT
from ...reference.cases.generation import BOUNDARY_CASES, generate
from ...reference.cases.traits import is_choice, traits_of
from ...reference.registry import get_op
from .subject import MOVES

# Widening may add so many cases of a sample to those that an entry covers.
_SAMPLE = 2000
_UNTRIED_CASES = 30  # for a trait that shrinking couldn't remove without others
_TRIED_CASES = 5  # for one that this witness needs, though another form of the fault may not
_REACH_CASES = 100  # for a crash's length, which decides only whether a stray access is caught
_NEIGHBOURS = 200  # of each move


@cache
def _sample(name: str) -> Counter[frozenset[str]]:
    op = get_op(name)
    seeded = islice(generate(op, BOUNDARY_CASES + _SAMPLE, 0), BOUNDARY_CASES, None)
    return Counter(traits_of(op, case) for case in seeded)


def _tried_traits(witness: Case, traits: frozenset[str]) -> set[str]:
    """Return the traits that one move removes alone: shrinking tried that, and the failure went."""
    op = get_op(witness.op)
    alone: set[str] = set()
    for move in MOVES:
        for case in islice(move(op, witness), _NEIGHBOURS):
            with suppress(InvalidCall):
                op.expect_unvetted(case := op.complete(case))
                if len(lost := traits - traits_of(op, case) - {CHANGES_INPUT}) == 1:
                    alone |= lost
    return alone


def widen_entry(entry: Known) -> Known:
    """Return the entry without the traits that exclude hardly any case.

    A form of the fault that lacks such a trait is too rare to find, and turns up on some seed.
    Choices stay, since each was tried both ways, and so does at least one other trait.
    """
    if not entry.witness or entry.witness.case.graph:
        return entry
    if sum(not is_choice(trait) for trait in entry.traits) < 2:
        return entry
    sample = _sample(entry.op)

    def covered(traits: frozenset[str]) -> int:
        return sum(count for has, count in sample.items() if traits - {CHANGES_INPUT} <= has)

    traits = entry.traits | (with_implied(entry.traits) & frozenset().union(*sample))
    tried, before = _tried_traits(entry.witness.case, traits), covered(traits)

    def allowance(trait: str) -> int:
        if entry.kind == "crash" and trait.startswith("length>="):
            return _REACH_CASES
        return _TRIED_CASES if trait in tried else _UNTRIED_CASES

    while True:
        # One that every case has costs nothing to keep. Of equals, the commonest says least.
        costs = [
            (covered(traits - {trait}) - before, -covered(frozenset({trait})), trait)
            for trait in strongest(traits)
            if not is_choice(trait) and covered(frozenset({trait})) < _SAMPLE
        ]
        cheap = [cost for cost in costs if cost[0] <= allowance(cost[2])]
        if len(costs) < 2 or not cheap:
            return replace(entry, traits=frozenset(strongest(traits)))
        traits -= {min(cheap)[2]}
