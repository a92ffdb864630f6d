"""Floats narrower than float32, which ATen's ops store but don't compute in."""

from typing import Any

import numpy as np

from ...core import DTYPES, FLOAT8, all_of
from ..bounds import Arithmetic, Bounded
from ..formulas.decisions import in_range
from ..formulas.tracked import Trace, Tracked

HALVES = ("float16", "bfloat16")


class HalfTrace(Trace):
    """The trace of a program. `half` is its inputs' 16-bit dtype, if they have one."""

    def __init__(self, fp: Arithmetic, home: str, half: str) -> None:
        super().__init__(fp, home)
        self.half = half


def is_narrow(dtype: str) -> bool:
    return dtype in HALVES or dtype in FLOAT8


def widened(x: Tracked) -> Tracked:
    """Return a narrow float as float32, which holds it exactly."""
    return Tracked(x.run, x.value, x.error, "float32", x.origin) if is_narrow(x.type_name) else x


def rounded(x: Tracked, dtype: str) -> Tracked:
    """Return values in a narrow dtype, with no bound where they may overflow it."""
    if x.is_float and not x.error.any() and all_of(x.value.astype(DTYPES[dtype].numpy) == x.value):
        return Tracked(x.run, x.value, x.error, dtype)
    narrow = x.astype(DTYPES[dtype].numpy)
    held = in_range(narrow)
    if not x.is_float and not x.run.arithmetic(dtype).is_worst_case:
        held = held.unjudged(np.abs(held.value) > DTYPES[dtype].largest)  # noise passes it by
    return Tracked(x.run, held.value, held.errors, dtype, narrow.origin)


def terms_rounding(x: Tracked) -> Any:
    """Return what a sum may lose if each of its terms is rounded to 16 bits."""
    if not (terms := x.origin.terms) or not isinstance(x.run, HalfTrace) or not x.run.half:
        return None
    fp = x.run.arithmetic(x.run.half)
    return fp.scattered(fp.u * terms.magnitude(), terms.count)


def as_read_by(x: Tracked, reader: int) -> Tracked:
    """Return a matrix product with the noise of its rounded terms, as one of its readers sees it.

    A row shares one factor, so those roundings don't average out along it. And a fused kernel may
    get what one reader needs by another sum, so that they don't cancel between readers either.
    A worst-case bound has both already.
    """
    fp = x.run.arithmetic("float32")
    if fp.is_worst_case or not x.ndim or (lost := terms_rounding(x)) is None:
        return x
    row = 1 / (2 + reader + lost.sum(-1, keepdims=True))  # the noise goes by the value
    noise = fp.of(Bounded(row, "float32", 1.0)).value - row
    return Tracked(x.run, x.value + lost * noise, x.error, x.type_name, x.origin)
