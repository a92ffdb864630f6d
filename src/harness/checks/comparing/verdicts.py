"""What the agreement of two models on one output amounts to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....core import dtype_of
from ....core.numerics import NumericModel
from ....reference.op import Kind
from ....reference.oracle.envelope import Comparison, Envelope, Spread
from ..models.trace.case import ModelCase
from .agreement import Agreement

# Zeros have a relative error of 1, an unrelated answer of the same size √2, and a negated one 2.
# The outputs of a 4-bit language model have up to about 0.5.
_UNRELATED = 0.8
# Outputs that share an offset, as probabilities do, are near even if unrelated. An error as large
# as the original's own spread says so, once there are enough elements to measure that spread.
_FEWEST_FOR_SPREAD, _LEAST_BESIDE_SPREAD = 16, 0.05
_FEWEST_LABELS, _LEAST_EQUAL = 8, 0.2
_SAME_SHARE = 0.99  # of their narrow weights, which an optimiser's few new constants leave alike


@dataclass(frozen=True)
class Ruling:
    fault: str = ""
    unjudged: str = ""
    is_measured: bool = False  # it differs, and no limit says whether that is too much
    output: str = ""


def differ_in_precision(first: ModelCase, second: ModelCase) -> bool:
    """Say whether one model has tensors of 16 bits or fewer that the other lacks."""
    ours, theirs = first.model.narrow_weights, second.model.narrow_weights
    counts = ((ours.get(dtype, 0), theirs.get(dtype, 0)) for dtype in {*ours, *theirs})
    same_weights = all(min(pair) >= _SAME_SHARE * max(pair) for pair in counts)
    return not same_weights or set(_narrow_tensors(first)) != set(_narrow_tensors(second))


def is_narrow(case: ModelCase) -> bool:
    return bool(case.model.narrow_weights) or any(_narrow_tensors(case))


def _narrow_tensors(case: ModelCase) -> Iterator[str]:
    for wire in case.model.wiring():
        if sketch := case.trace.sketches.get(wire.name):
            is_half = dtype_of(sketch).is_float and sketch.dtype.itemsize < 4
            if is_half or (wire.kind & Kind.GIVES_QUANTIZED and dtype_of(sketch).is_integer):
                yield sketch.dtype.name


def same_function(name: str, agreement: Agreement) -> Ruling:
    """Judge an output of another precision, which only has to resemble the original's."""
    if not agreement.gap:
        return Ruling()
    error, first = agreement.error, agreement.first
    if not dtype_of(first).is_float:
        equal = agreement.figures()["top1"]
        is_other = agreement.elements >= _FEWEST_LABELS and equal < _LEAST_EQUAL
        how = f"only {equal:.0%} of its values are the original's"
    else:
        error = max(error, agreement.worst if first.size >= _FEWEST_FOR_SPREAD else 0)
        has_spread = agreement.elements >= _FEWEST_FOR_SPREAD and error > _LEAST_BESIDE_SPREAD
        is_other = error >= _UNRELATED or (has_spread and agreement.gap >= agreement.spread > 0)
        how = f"its relative error is {error:.2g}"
        how += f" in {agreement.furthest.name}" if error > agreement.error else ""
    fault = f"the output {name} is no longer the same function: {how}"
    return Ruling(fault) if is_other else Ruling(is_measured=True)


def to_rounding(name: str, agreement: Agreement, case: ModelCase, numerics: NumericModel) -> Ruling:
    """Judge an output of the same precision, by how far rounding moves the original's.

    `case` is the original on the sample where they are furthest apart.
    """
    first, second = agreement.first, agreement.second

    def compared(tolerance: Spread | None) -> Comparison:
        want = {name: first}
        with np.errstate(all="ignore"):
            got = {name: second.astype(first.dtype) if dtype_of(first).is_float else second}
        return Envelope(want, {name: tolerance}, "rounding", (), want).compare(got)

    def agrees(comparison: Comparison) -> bool:
        return not comparison.mismatch and not comparison.inconclusive

    if not agreement.gap or agrees(compared(Spread())):
        return Ruling()
    if agrees(compared(smooth := case.envelope(numerics).tolerances[name])):
        return Ruling()
    tolerances = list(filter(None, (smooth, case.floors(numerics)[name])))  # which allow for ties
    if agrees(comparison := compared(Spread.widest(tolerances) if tolerances else None)):
        return Ruling()
    if not comparison.mismatch:
        unjudged = f"rounding alone changes the output {name} past recognition; give --max-error"
        return replace(same_function(name, agreement), unjudged=unjudged)
    place = f"in {agreement.furthest.name}"
    return Ruling(f"the models have one precision, yet {place}: {comparison.mismatch.message}")
