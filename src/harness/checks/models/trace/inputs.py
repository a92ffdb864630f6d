"""Finding default inputs on which a model runs, at a first shape and at others."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelproof.core import all_identical, dtype_of
from kernelproof.core.errors import UsageError
from kernelproof.harness.workers.runner import Runner
from kernelproof.models.inputs import InputPlan, describe_shapes
from kernelproof.models.sizes import Recipe
from kernelproof.reference.machine import NeedsBackend

from .case import ModelCase
from .opinions import OpaqueFailed, SecondOpinions


def settled(case: ModelCase) -> ModelCase:
    """Return the case with the first default inputs that the model takes, traced.

    Raises the first attempt's UsageError or OpaqueFailed; with no opinions, NeedsBackend.
    """
    try:
        _ = case.trace
    except (UsageError, OpaqueFailed):
        if not (other := next(_running(case, case.plan, case.recipe.alternatives()), None)):
            raise
        case = other
    outputs = (x for x in case.trace.outputs.values() if dtype_of(x).is_inexact)
    if any(np.isnan(x).any() for x in outputs):  # as from the root of a negative input
        return next(_running(case, case.plan, [replace(case.recipe, signed=False)]), case)
    return case


def on_backend(case: ModelCase, runner: Runner) -> ModelCase:
    """Return the traced case. If a node has no reference, the trace is for this backend."""
    with suppress(NeedsBackend):
        return settled(case)
    return settled(replace(case, opinions=SecondOpinions(runner, case.model)))


def other_shapes(case: ModelCase, *, with_empty_cache: bool = True) -> list[ModelCase]:
    """Return the case at a second shape, if it has one; a decoder with an empty cache too."""
    if not case.plan:
        return []
    plan, recipes = case.plan.freed(), case.recipe.second_shapes()
    if (plan.shapes.keys(), plan.given.keys()) != (case.plan.shapes.keys(), case.plan.given.keys()):
        recipes += [replace(each, batch=2) for each in case.recipe.alternatives()]
    found = {describe_shapes(case.feeds): case}
    empty = [replace(case.recipe, past=0)] if with_empty_cache and plan.has_cache else []
    for group in (recipes, empty):
        with suppress(NeedsBackend):  # on a branch that the first shape doesn't take
            if other := next(_running(case, plan, group, except_shapes=found), None):
                found[describe_shapes(other.feeds)] = other
    return list(found.values())[1:]


def _running(
    case: ModelCase,
    plan: InputPlan | None,
    recipes: Iterable[Recipe],
    except_shapes: Iterable[str] = (),
) -> Iterator[ModelCase]:
    """Yield the case with each recipe's inputs, if they are new and the reference runs on them."""
    tried = [case.feeds]
    for recipe in recipes if plan else ():
        assert plan
        with suppress(UsageError, OpaqueFailed):
            feeds = plan.feeds(recipe)
            is_tried = any(all_identical(feeds, other) for other in tried)
            if is_tried or describe_shapes(feeds) in except_shapes:
                continue
            tried.append(feeds)
            if (other := replace(case, feeds=feeds, plan=plan, recipe=recipe)).trace:
                yield other
