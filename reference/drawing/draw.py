"""What a strategy draws with, and what it returns: the structure of a call, without values.

A strategy is a function from `Draw` to `Call`. Each draw has a dtype and a theme, which steers
its shapes towards one kind of boundary, so that a strategy gets all of them without asking.
"""

import math
from collections.abc import Callable, Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from ...core import EXTRA_DTYPES, Array, Shape
from .values import Filler

T = TypeVar("T")

MAX_RANK = 6
# Around the widths of vectors, tiles and work groups.
WIDTHS = (3, 4, 5, 7, 8, 9, 12, 13, *(2**bits + off for bits in range(4, 9) for off in (-1, 0, 1)))
LONG = (513, 1000, 1023, 1024, 1025, 2049, 3001, 4096, 4097, 66_001)  # the last passes 16 bits
# What models use, where tuned kernels take their fast paths; and just off the multiples of tiles.
CHANNELS = (16, 32, 64, 64, 96, 128, 256, 17, 24, 33, 63, 65, 130)
MAPS = (7, 14, 14, 28, 56, 15, 29)
FEATURES = (256, 384, 512, 768, 1024, 2048, 3072, 4096, 257, 767, 1000, 1025, 4608)
MODEL_ELEMENTS = 2**18  # the most in one tensor


class Theme(Enum):
    SMALL = auto()
    WIDTHS = auto()
    UNIT = auto()  # axes of size 1, which kernels special-case
    HIGH_RANK = auto()
    EMPTY = auto()
    LOW_RANK = auto()
    LONG = auto()
    MODEL = auto()  # several axes large together; only for an op that sets `model_sized`


_USUAL_RANKS = {Theme.LONG: 3, Theme.EMPTY: 3, Theme.UNIT: 6}  # the highest


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input to be filled: by the case's palette, by a function, or with fixed values."""

    dtype: str
    shape: Shape
    values: Callable[[Filler, str, Shape], Array] | Array | None = None


@dataclass(frozen=True, eq=False)
class Call:
    inputs: Mapping[str, Tensor]
    attrs: Mapping[str, Any] = field(default_factory=dict)


class Source(Protocol):
    def __call__(self, count: int, site: object, /) -> int:
        """Return a number below `count`. `site` is the same whenever the same choice is made."""


class Draw:
    in_graph = False  # the call becomes a node of a generated graph

    def __init__(
        self, source: Source, dtype: str, theme: Theme, extra_dtypes: AbstractSet[str] = frozenset()
    ) -> None:
        self._unclaimed = EXTRA_DTYPES - extra_dtypes
        self._source = source
        self.dtype = dtype
        self.theme = theme

    def pick(self, *options: T) -> T:
        """One of `options`. Repeat an option to make it likelier."""
        return options[self._source(len(options), list(options))] if options[1:] else options[0]

    def pick_dtype(self, *options: str) -> str:
        """One of the dtypes that the backend takes, for a tensor other than the lead input."""
        return self.pick(*self.claimed(*options))

    def claimed(self, *dtypes: str) -> list[str]:
        return [dtype for dtype in dtypes if dtype not in self._unclaimed]

    def integer(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high`, both included."""
        return low + self._source(high - low + 1, (low, high)) if high > low else low

    def flag(self) -> bool:
        return self.pick(False, True)

    def one_in(self, count: int) -> bool:
        return self._source(count, count) == count - 1

    def permutation(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def axis(self, rank: int) -> int:
        """An axis, sometimes counted from the end."""
        axis = self.integer(0, rank - 1)
        return axis - rank if self.one_in(4) else axis

    def rank(self, low: int = 0, high: int = MAX_RANK) -> int:
        if self.theme is Theme.LOW_RANK:
            return self.pick(low, low, min(low + 1, high))
        if self.theme is Theme.HIGH_RANK:
            return self.integer(max(low, high - 1), high)
        if self.theme is Theme.MODEL:
            return min(max(self.pick(2, 3, 4, 4), low), high)
        usual = _USUAL_RANKS.get(self.theme, 4)
        low = min(max(low, 1), high)
        return self.integer(low, max(low, min(usual, high)))

    def sizes(self, count: int, *, limit: int = 12_000, empty: bool = True) -> Shape:
        """Draw `count` sizes, whose product is at most `limit` unless the theme is a model's."""
        if self.theme is Theme.MODEL:
            return self._model_sizes(count)
        largest = 3 if count > 4 or self.theme is Theme.LONG else 5
        if self.theme is Theme.UNIT:
            sizes = [self.pick(1, 1, 2, 3) for _ in range(count)]
        else:
            sizes = [self.integer(1, largest) for _ in range(count)]
        if not sizes:
            return ()
        special = -1
        if self.theme in (Theme.WIDTHS, Theme.LONG, Theme.EMPTY):
            special = self.integer(0, count - 1)
        if self.theme is Theme.EMPTY and empty:
            sizes[special] = 0
        elif self.theme is Theme.LONG and limit >= LONG[0]:
            # Few ops can afford the last, so those that can get it often.
            sizes[special] = self.pick(*(size for size in (*LONG, *LONG[-1:] * 2) if size <= limit))
        elif self.theme in (Theme.WIDTHS, Theme.LONG):
            sizes[self.integer(0, count - 1)] = self.pick(*WIDTHS[:14])
            sizes[special] = self.pick(1, *(size for size in WIDTHS if size <= limit))
        while math.prod(size or 1 for size in sizes) > limit:
            others = [axis for axis in range(count) if axis != special and sizes[axis] > 1]
            axis = max(others, key=sizes.__getitem__, default=special)
            sizes[axis] //= 2
        return tuple(sizes)

    def _model_sizes(self, count: int) -> Shape:
        """An image in either layout, attention's scores, or rows of features."""
        side, channels = self.pick(*MAPS), self.pick(*CHANNELS)
        if count < 4:
            sizes = [self.pick(1, 2, 3), self.pick(*CHANNELS), self.pick(*FEATURES)][3 - count :]
        else:
            image = self.pick("first", "first", "last", "heads")
            sizes = [self.pick(1, 1, 2), *[1] * (count - 4)] + {
                "first": [channels, side, side],
                "last": [side, side, channels],
                "heads": [self.pick(4, 8, 12), channels, self.pick(64, 128, 197)],
            }[image]
        while math.prod(sizes) > MODEL_ELEMENTS:
            axis = 0 if sizes[0] > 1 else max(range(count - 1), key=sizes.__getitem__)
            sizes[axis] = (sizes[axis] + 1) // 2
        return self.ragged_at_times(sizes)

    def ragged_at_times(self, sizes: Sequence[int]) -> Shape:
        """Return `sizes`, or at times make them all odd, so that no tile divides them."""
        return tuple(size | 1 for size in sizes) if self.one_in(4) else tuple(sizes)

    def shape(
        self, min_rank: int = 0, max_rank: int = MAX_RANK, *, limit: int = 6000, empty: bool = True
    ) -> Shape:
        return self.sizes(self.rank(min_rank, max_rank), limit=limit, empty=empty)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        kept = shape[self.integer(0, len(shape)) :] if self.flag() else shape
        return tuple(1 if self.one_in(3) else size for size in kept)

    def tensor(
        self, shape: Sequence[int], values: Callable[[Filler, str, Shape], Array] | None = None
    ) -> Tensor:
        """A tensor in the draw's dtype."""
        return Tensor(self.dtype, tuple(shape), values)
