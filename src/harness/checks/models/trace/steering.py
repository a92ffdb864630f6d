"""Finding inputs on which a model takes its other branches, and its loops other counts of trips."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelproof.core import Array, dtype_of, identical
from kernelproof.core.errors import UsageError
from kernelproof.reference.machine import NeedsBackend

from .case import ModelCase
from .opinions import OpaqueFailed

_MOST_TRIES, _MOST_PATHS = 12, 4  # each costs a run of the reference
_SETTING = 8  # elements; a larger input is data


def other_paths(case: ModelCase) -> dict[str, ModelCase]:
    """Return the case with default inputs changed so that other nodes run, by what was changed."""
    found: dict[str, ModelCase] = {}
    paths = [case.trace.run.path]
    for tried, (name, told, value) in enumerate(_changes(case)):
        if tried >= _MOST_TRIES or len(found) >= _MOST_PATHS:
            break
        other = replace(case, feeds={**case.feeds, name: value})
        with suppress(UsageError, OpaqueFailed, NeedsBackend):  # the model may refuse that value
            if other.trace.run.path not in paths:
                paths.append(other.trace.run.path)
                found[f"{name} {told}"] = other
    return found


def _changes(case: ModelCase) -> Iterator[tuple[str, str, Array]]:
    """Yield a steering input's name, a change in words, and its values. Inputs take turns."""
    if not case.plan:
        return
    steering, thresholds = case.model.steering()
    own = [
        [(spec.name, *change) for change in _other_values(case.feeds[spec.name], thresholds)]
        for spec in case.model.inputs
        if spec.name in steering and spec.name not in case.plan.given and not spec.content
    ]
    for turn in range(max(map(len, own), default=0)):
        yield from (changes[turn] for changes in own if turn < len(changes))


def _other_values(x: Array, thresholds: list[float]) -> Iterator[tuple[str, Array]]:
    row = dtype_of(x)
    if row.is_bool:
        yield from ((f"= {flag}", np.full_like(x, flag)) for flag in (False, True))
        return
    if row.is_float:
        yield "negated", np.asarray(-x)
    if not row.is_real or (x.size > _SETTING and not row.is_float):
        return
    beside = [number + step for number in thresholds for step in (1, -1, 0)]
    for number in dict.fromkeys([0, 3, *beside] if x.size <= _SETTING else beside[:2]):
        if row.lowest <= number <= row.largest and not identical(y := np.full_like(x, number), x):
            yield f"= {y.flat[0] if y.size else number}", y
