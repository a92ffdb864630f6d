"""Filling a structure with values. Each case takes one palette, aimed at one kind of fault."""

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...core import DTYPES, Array, Shape


class Palette(Enum):
    INTEGERS = auto()  # sums of them are exact, so one dropped term shows
    NORMAL = auto()  # full mantissas, so lost precision shows
    SPECIAL = auto()  # NaN, infinities and the ends of the range, among ordinary values
    EDGES = auto()  # halves, powers of two and their neighbours
    WIDE = auto()  # every magnitude
    ONE_SIGN = auto()  # shows an accumulator or a padding that starts at the wrong value
    TIES = auto()  # few distinct values
    LARGE = auto()  # where exp overflows and float32 stops holding every integer


class Plant(NamedTuple):
    """A special value among ordinary ones."""

    value: float
    place: int | None  # in the flat tensor; None adds it to every element
    operand: int | None = None  # counts the float tensors that are filled; None is all of them


# The reference is float64 itself, so it can't vouch for a formula whose steps leave that range.
# These ends are far past float32's, and their fourth powers still fit.
_FLOAT64_REACH = 2.0**200
_WORDS = ("", "a", "b", "ab", "a b", "B", " lead", "trail ", "a,b,,c", "0", "né", "日本 語", "🙂")


class Filler:
    """The values of one case."""

    def __init__(
        self, rng: np.random.Generator, palette: Palette, plant: Plant | None = None
    ) -> None:
        self.rng = rng
        self.palette = palette
        self._plant = plant
        self._filled = 0

    def _planted(self, flat: Array) -> Array:
        assert self._plant
        flat, operand = flat.astype(np.float64), self._filled
        self._filled += 1
        value, place, wanted = self._plant
        if flat.size and wanted in (None, operand):
            if place is None:
                return flat + value
            flat[(place + operand) % flat.size] = value  # so that each meets an ordinary one
        return flat

    def fill(self, dtype: str, shape: Shape) -> Array:
        count, target = math.prod(shape), DTYPES[dtype]
        if target.is_float:
            flat = self._floats(dtype, count)
            flat = self._planted(flat) if self._plant else flat
            if dtype == "bfloat16":  # before 0.7 ml_dtypes rounds twice, which gives other cases
                fraction, exponent = np.frexp(flat.astype(np.float64))
                flat = np.ldexp(np.rint(fraction / target.eps * 2) * target.eps / 2, exponent)
        elif target.is_integer:
            flat = self._integers(dtype, count)
        elif target.is_complex:
            flat = self._floats("float32", 2 * count).astype(np.float32).view(np.complex64)
        elif target.is_bool:
            # Nearly constant at times, or All and Any over a long axis would never vary.
            odd_one = 1 / max(count, 2)
            flat = self.rng.random(count) < self._one(0.5, 0.5, odd_one, 1 - odd_one)
        else:
            flat = self._among(np.array(_WORDS, dtype=object), count)
        return flat.astype(target.numpy, copy=False).reshape(shape)

    def _floats(self, dtype: str, count: int) -> Array:
        rng = self.rng
        match self.palette:
            case Palette.INTEGERS:
                return rng.integers(-8, 9, count)
            case Palette.NORMAL:
                return rng.normal(0, self._one(0.3, 1, 1, 4), count)
            case Palette.SPECIAL:
                kinds = _special_floats(dtype)
                ordinary = rng.integers(-8, 9, count) / 2
                return self._sprinkled(ordinary, kinds[rng.integers(len(kinds))])
            case Palette.EDGES:
                return self._among(self._one(*_edge_floats(dtype)), count)
            case Palette.WIDE:
                reach = min(self._one(12, 30, 126), max(-math.log2(DTYPES[dtype].tiny), 2))
                signs, sizes = self._signs(count), np.exp2(rng.uniform(-reach, reach, count))
                if dtype == "float64":
                    # exp2's last bit varies with the CPU, and a record holds on any machine.
                    sizes = sizes.astype(np.float32)
                return np.asarray(signs * sizes)
            case Palette.ONE_SIGN:
                sizes = rng.uniform(0.05, self._one(1, 2, 9), count)
                return np.asarray(sizes * self._one(-1, 1))
            case Palette.TIES:
                return self._among(rng.integers(-4, 5, 3) / 2, count)
            case Palette.LARGE:
                far = ((3, centre) for centre in (100, -120, 3000, 30_000))
                spread, centre = self._one((40, 0), (300, 0), *far)
                return np.asarray(rng.standard_normal(count) * spread + centre)

    def _integers(self, dtype: str, count: int) -> Array:
        rng, row = self.rng, DTYPES[dtype]
        low, high, bits = int(row.lowest), min(int(row.largest), 2**63 - 1), 8 * row.numpy.itemsize

        def within(start: int, stop: int) -> Array:
            return rng.integers(max(start, low), min(stop, high), count, endpoint=True)

        match self.palette:
            case Palette.INTEGERS:
                return within(-8, 8)
            case Palette.NORMAL:
                # Quantised tensors fill their range, and packed products saturate at its ends.
                return within(low, high) if bits == 8 else within(-100, 100)
            case Palette.SPECIAL:
                ends = np.array([low, low + 1, high - 1, high, 0])
                # As a uint64, −1 is the largest.
                return self._sprinkled(
                    within(-8, 8), ends if high == row.largest else np.append(ends, -1)
                )
            case Palette.EDGES:
                return self._among(_edge_integers(low, high), count)
            case Palette.WIDE:
                return np.asarray(within(low, high) >> rng.integers(0, bits - 1, count))
            case Palette.ONE_SIGN:
                return within(-20, -1) if low and self._one(True, False) else within(1, 20)
            case Palette.TIES:
                return self._among(rng.integers(max(-2, low), 3, 3), count)
            case Palette.LARGE:
                # Neighbours that a float of the same width can't tell apart.
                centre = min(2**53 if bits == 64 else 2**24, high - 16)
                near = within(centre, centre + 16) * (self._one(1, 1, -1) if low else 1)
                return self._one(near, self._sprinkled(within(-3, 3), near)) if count else near

    def _one(self, *options: Any) -> Any:
        return options[int(self.rng.random() * len(options))]

    def _among(self, options: Array, count: int) -> Array:
        return options[self.rng.integers(0, len(options), count)]

    def _signs(self, count: int) -> Array:
        return self.rng.integers(0, 2, count) * 2 - 1

    def _sprinkled(self, ordinary: Array, special: Array) -> Array:
        """Mix special values in: densely, so they meet, or thinly, so a reduction has one."""
        count = ordinary.size
        chosen = self.rng.random(count) < self._one(0.5, 0.25, 1.5 / max(count, 3))
        if count and not chosen.any():
            chosen[self.rng.integers(count)] = True
        return np.where(chosen, self._among(special, count), ordinary)


@cache
def _special_floats(dtype: str) -> list[Array]:
    largest = min(DTYPES[dtype].largest, _FLOAT64_REACH)
    tiny = max(DTYPES[dtype].tiny, 1 / _FLOAT64_REACH)
    nan, infinite = [np.nan], [np.inf, -np.inf]
    ends = [largest, -largest, largest / 3, tiny, -tiny, tiny / 4, -tiny / 4, 0.0, -0.0]
    kinds = (nan, nan, infinite, infinite, ends, 2 * nan + 2 * infinite + ends)
    return [np.array(kind) for kind in kinds]


@cache
def _edge_floats(dtype: str) -> list[Array]:
    halves = np.arange(0, 7, 0.5)
    marks = [0.5, 1, 2, 6, math.pi / 2, math.pi, 127, 128, 255, 256, 257, 2048, 32768, 65535]
    marks += [65536, 2**23 - 0.5, 2**23 + 1, 2**24, 2**31, 2**32]
    exact = np.array([mark for mark in marks if mark < DTYPES[dtype].largest], DTYPES[dtype].numpy)
    beside = [np.nextafter(exact, exact.dtype.type(end)) for end in (0, np.inf)]
    every = np.concatenate([halves, exact, *beside]).astype(np.float64)
    return [np.concatenate([sizes, -sizes]) for sizes in (halves, every)]


@cache
def _edge_integers(low: int, high: int) -> Array:
    sizes = [2**bit + step for bit in (0, 1, 7, 8, 15, 16, 24, 30, 32, 53) for step in (-1, 0, 1)]
    return np.array([v for size in sizes for v in (size, -size) if low <= v <= high])


Values = Callable[[Filler, str, Shape], Array]


def below(limit: int, low: int = 0) -> Values:
    """Integers from `low` up to but not including `limit`: indices, mostly."""
    return lambda filler, dtype, shape: filler.rng.integers(
        low, max(limit, low + 1), shape, dtype=DTYPES[dtype].numpy
    )


def between(low: float, high: float) -> Values:
    return lambda filler, dtype, shape: np.asarray(
        filler.rng.uniform(low, high, shape), DTYPES[dtype].numpy
    )


def mapped(change: Callable[[Array], Any]) -> Values:
    """The palette's values after `change`."""
    return lambda filler, dtype, shape: np.asarray(
        change(filler.fill(dtype, shape)), DTYPES[dtype].numpy
    )


def mostly(values: Values) -> Values:
    """Return a fill that mostly uses `values`, for an op whose domain is narrow."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        ordinary = filler.palette in (Palette.NORMAL, Palette.ONE_SIGN, Palette.LARGE)
        return values(filler, dtype, shape) if ordinary else filler.fill(dtype, shape)

    return fill


finite = mapped(lambda x: np.where(np.isfinite(x), x, 1))
