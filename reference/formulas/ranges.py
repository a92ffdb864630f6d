"""The values that an input of a kernel may hold, as its author states them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ...core import DTYPES, Array, DType, Shape, dtype_of
from ...core.errors import UsageError
from ..drawing import Filler, Palette
from .expressions import Expression, Sizes
from .values import index_values, is_odd, network_values


@dataclass(frozen=True, init=False)
class Values:
    """An input's values: from `low` up to but not including `high`, and those in `also`.

    A limit may be an expression of axes, such as "keys+1".
    """

    low: float | str
    high: float | str
    also: tuple[float, ...]

    def __init__(self, low: float | str, high: float | str, *, also: Iterable[float] = ()) -> None:
        extra: Any = tuple(also) if isinstance(also, Iterable) else (also,)
        vars(self).update(low=low, high=high, also=extra)
        if not all(isinstance(value, Real) for value in extra):
            raise UsageError(f"Values: `also` must list numbers, as in [-100], not {also!r:.60}")
        if not self.names and not self.limits({})[0] < self.limits({})[1]:
            raise UsageError(f"Values: {low} is not below {high}; `high` is itself left out")

    @cached_property
    def _parsed(self) -> list[Any]:
        return [_limit(self.low), _limit(self.high)]

    @property
    def names(self) -> list[str]:
        return [name for x in self._parsed if isinstance(x, Expression) for name in x.names]

    @property
    def ordinary(self) -> "Values":
        """The same range, with only those of `also` that a network can produce."""
        usual = [value for value in self.also if not is_odd(np.array(value))]
        return Values(self.low, self.high, also=usual)

    def limits(self, sizes: Sizes) -> list[Any]:
        return [x.at(sizes) if isinstance(x, Expression) else x for x in self._parsed]

    def ends(self, dtype: str, sizes: Sizes) -> tuple[Any, Any]:
        """Return the least and the largest value that the dtype has in the range."""
        (low, high), row = self.limits(sizes), DTYPES[dtype]
        if row.is_float:
            return _next_float(low, row, upwards=True), _next_float(high, row, upwards=False)
        return math.ceil(max(low, row.lowest)), math.ceil(min(high, row.largest + 1)) - 1

    def holds(self, x: Array, sizes: Sizes) -> Array:
        """Return the elements that are among these values."""
        (low, high), row = self.limits(sizes), dtype_of(x)
        wide = x.astype(np.float64) if row.is_float else x
        inside = (wide >= low) & (wide < high) & (wide != -np.inf)
        for value in np.array(self.also).astype(x.dtype).astype(wide.dtype):
            inside |= (wide == value) if value == value else (wide != wide)
        return np.asarray(inside)

    def clipped(self, x: Array, sizes: Sizes) -> Array:
        """Return `x` with each other value at the nearer end of the range."""
        nearest = np.clip(x, *self.ends(dtype_of(x).name, sizes)).astype(x.dtype)
        return np.where(self.holds(x, sizes), x, nearest)

    def fill(self, sizes: Sizes, filler: Filler, dtype: str, shape: Shape) -> Array:
        (least, most), rng = self.ends(dtype, sizes), filler.rng
        if DTYPES[dtype].is_float:
            values = _floats(filler, dtype, shape, least, most)
        else:
            values = index_values(filler, shape, least, max(least, most))
        if self.also and rng.random() < 0.6:
            chosen = rng.random(shape) < rng.choice([0.1, 0.3, 0.6])
            values = np.where(chosen, rng.choice(self.also, shape), values)
        return values


def _limit(given: Any) -> Any:
    try:
        if isinstance(given, str):
            return Expression.parse(given)
        if isinstance(given, Real) and given == given:
            return given
    except ValueError:
        pass
    raise UsageError(f'Values: {given!r:.60} is no limit; give a number, or axes as in "keys+1"')


def _next_float(limit: float, row: DType, *, upwards: bool) -> float:
    """Return the first value at or above a limit, or the last below it."""
    limit = float(np.clip(limit, row.lowest, math.nextafter(row.largest, math.inf)))
    beside = abs(limit if upwards else math.nextafter(limit, -math.inf))
    step = row.eps * 2.0 ** (math.frexp(max(beside, row.tiny))[1] - 1)
    return (math.ceil(limit / step) - (not upwards)) * step


def _floats(filler: Filler, dtype: str, shape: Shape, least: float, most: float) -> Array:
    """Return the usual values where they fit, and values from all over the range."""
    rng, is_whole_range = filler.rng, most - least > DTYPES[dtype].largest / 2
    share = rng.random(shape)
    spread = least * (1 - share) + most * share
    if filler.palette is Palette.SPECIAL:
        return np.where(rng.random(shape) < 0.3, rng.choice([least, most], shape), spread)
    if not is_whole_range and filler.palette in (Palette.NORMAL, Palette.LARGE):
        return np.asarray(spread)
    usual = network_values(filler, dtype, shape).astype(np.float64)
    usual = usual if least < 0 < most else np.copysign(usual, most if most > 0 else -1)
    others = np.clip(usual, least, most) if is_whole_range else spread
    return np.where((usual >= least) & (usual <= most), usual, others)
