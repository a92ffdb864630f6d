"""Cases that a strategy never draws: attributes past its lists, and rows of one special value."""

import itertools
import random
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..drawing.draw import MAX_RANK, Call, Draw, Theme
from ..drawing.values import Filler, Palette
from ..op import Op
from .filling import fills_of, seed_for
from .sampling import DTypeChoice

T = TypeVar("T")
_SURVEYS = 16  # draws in which to meet the strategy's lists
_TRIES = 3  # for each case that is wanted, since a list may lie on a rare path
_MOST_ELEMENTS = 2**16


def next_values(options: Sequence[Any]) -> list[Any]:
    """Return the numbers that continue a list past each of its ends; none if it has no numbers."""
    numbers = sorted({x for x in options if type(x) in (int, float) and np.isfinite(x)})
    if len(numbers) < 2:
        return []
    if any(type(x) is float for x in numbers):  # a change of sign may change what the op means
        sizes = sorted(filter(None, numbers), key=abs)
        return [float(sizes[0] / 2), float(sizes[-1] * 2)]
    if numbers[-1] >= 8 and all(x > 0 and x.bit_count() == 1 for x in numbers):
        return [numbers[0] // 2, numbers[-1] * 2]
    return [numbers[0] - 1, numbers[-1] + 1]


class _Past(Draw):
    """Draws as usual, but takes `value` from the list `site`. It notes each list that it meets."""

    def __init__(self, plain: Draw, site: Hashable, value: Any) -> None:
        vars(self).update(vars(plain))
        self._plain, self._site, self._value = plain, site, value
        self.met: dict[tuple[Any, ...], Any] = {}  # with what was drawn from it

    def _drawn(self, site: tuple[Any, ...], usual: T) -> T:
        self.met[site] = self._value if site == self._site else usual
        return self.met[site]  # type: ignore[no-any-return]

    def pick(self, *options: T) -> T:
        numbers = tuple(x for x in options if type(x) in (int, float))
        usual = self._plain.pick(*options)
        is_number = type(usual) in (int, float) or numbers == self._site
        return self._drawn(numbers, usual) if numbers[1:] and is_number else usual

    def integer(self, low: int, high: int) -> int:
        return self._drawn((low, high), self._plain.integer(low, high))

    # Shapes and axes have their themes.

    def permutation(self, items: Sequence[T]) -> list[T]:
        return self._plain.permutation(items)

    def axis(self, rank: int) -> int:
        return self._plain.axis(rank)

    def rank(self, low: int = 0, high: int = MAX_RANK) -> int:
        return self._plain.rank(low, high)

    def sizes(self, count: int, **limits: Any) -> Shape:
        return self._plain.sizes(count, **limits)

    def broadcastable(self, shape: Shape) -> Shape:
        return self._plain.broadcastable(shape)


def _parameters(call: Call) -> set[Any]:
    """Return the numbers in a call's attributes, and in inputs that stand for attributes."""
    fixed = [x.values.tolist() for x in call.inputs.values() if isinstance(x.values, np.ndarray)]
    values, found = [*call.attrs.values(), *fixed], set()
    for value in values:  # which grows
        if isinstance(value, list | tuple):
            values += value
        elif type(value) in (int, float):
            found.add(value)
    return found


def past_the_ends(op: Op, dtypes: DTypeChoice, repeats: int) -> Iterator[Iterator[Case]]:
    """Yield, `repeats` times for each value past a list's end, some cases of which one will do.

    Many are invalid. The first for each value makes every other choice in the plainest way.
    """
    dice, rng = random.Random(seed_for(op, "past")), np.random.default_rng(seed_for(op, "past"))

    def draw(is_plain: bool, site: Hashable = None, value: Any = None) -> _Past:
        def source(size: int, site: object, /) -> int:
            return 0 if is_plain else dice.randrange(size)

        return _Past(dtypes.draw(source, dtypes.leads[0], Theme.SMALL), site, value)

    def cases(first: bool, site: tuple[Any, ...], value: Any) -> Iterator[Case]:
        for tried in range(_TRIES):
            # A strategy may rely on its own lists.
            with suppress(ValueError, LookupError, TypeError, ArithmeticError):
                call = op.strategy(past := draw(first and not tried, site, value))
                size = sum(np.prod(x.shape, dtype=float) for x in call.inputs.values())
                if site in past.met and value in _parameters(call) and size <= _MOST_ELEMENTS:
                    yield from fills_of(op, call, [Filler(rng, Palette.NORMAL)])

    lists: dict[tuple[Any, ...], bool] = {}  # whether all that was drawn from it is a parameter
    for _ in range(_SURVEYS if op.signature.attrs or op.index_inputs else 0):
        parameters = _parameters(op.strategy(survey := draw(is_plain=False)))
        for site, value in survey.met.items():
            lists[site] = lists.get(site, True) and (value in parameters or not value)
    for site in itertools.compress(lists, lists.values()):
        for value in next_values(site):
            yield from (cases(not repeat, site, value) for repeat in range(repeats))


def with_special_rows(op: Op, case: Case) -> Iterator[Case]:
    """Yield the case with one special value throughout its lead input, and along its first rows.

    A kernel that starts from the wrong value, or subtracts a row's largest, is right otherwise.
    """
    name, x = next((name, x) for name, x in case.inputs.items() if x is op.lead(case))
    row = dtype_of(x)
    for value in (-np.inf, np.inf, np.nan) if row.is_float else (row.lowest, row.largest):
        yield case.with_inputs({name: np.full_like(x, value)})
        if x.ndim > 1:
            yield case.with_inputs({name: np.where(_first_rows(x.shape), x.dtype.type(value), x)})


def _first_rows(shape: Shape) -> Array:
    """Return the elements that are first along some axis, among which is a row of any axes."""
    firsts = (index == 0 for index in np.indices(shape, sparse=True) if index.size > 1)
    return np.asarray(sum(firsts, np.zeros(shape, int)) > 0)
