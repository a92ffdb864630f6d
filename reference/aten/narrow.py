"""Floats narrower than float32, which ATen's ops store but don't compute in."""

import math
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


def tiles_rounding(x: Tracked) -> Any:
    """Return what a sum may lose if its running total is stored in 16 bits after each tile.

    PyTorch's attention takes tiles of 32 queries below 192, of 64 below 768, and of 256 from there.
    Each store loses u times the total so far. That is at most Σ|t|, and typically what terms of
    either sign add up to by chance, plus on average half of the result.
    """
    if not (terms := x.origin.terms) or not isinstance(x.run, HalfTrace) or terms.count <= 32:
        return None
    stores = math.ceil(max(min(terms.count / 32, 12), terms.count / 256)) - 1
    fp = x.run.arithmetic(x.run.half)
    lost = fp.scattered(stores * fp.u * terms.magnitude(), stores * terms.count)
    if fp.is_worst_case:
        return lost
    return lost + fp.scattered(stores * fp.u * np.abs(x.value) / 2, stores)


def as_read_by(x: Tracked, reader: int) -> Tracked:
    """Return an exponential or a matrix product with noise that one of its readers alone sees.

    A fused kernel may compute it again for each reader, so its errors don't cancel between them.
    A product's row shares one factor, so they don't average out along that either. A worst-case
    bound has both already.
    """
    fp = x.run.arithmetic("float32")
    if fp.is_worst_case or not x.ndim:
        return x
    if exponent := x.origin.exp_of:
        lost = np.nan_to_num(x.value * exponent.error)
        seeds = 1 / (2 + reader + np.abs(x.value))  # the noise goes by the value
    elif (lost := terms_rounding(x)) is not None:
        seeds = 1 / (2 + reader + lost.sum(-1, keepdims=True))
    else:
        return x
    noise = fp.of(Bounded(seeds, "float32", 1.0)).value - seeds
    return Tracked(x.run, x.value + lost * noise, x.error, x.type_name, x.origin)
