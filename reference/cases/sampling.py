"""Reproducible samples of an op's strategy."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

from ...core import EXTRA_DTYPES, NARROW
from ..drawing import Call, Draw, Theme
from ..drawing.draw import Source
from ..op import Op

THEMES = (
    *(theme for theme in Theme if theme is not Theme.MODEL),
    Theme.SMALL,
    Theme.SMALL,
    Theme.WIDTHS,
)
_MOST_LEADS = 16  # for whose special values the boundary set has room
_SPAN = 2**126


@dataclass(frozen=True)
class DTypeChoice:
    """The dtypes in which one backend gets one op."""

    leads: tuple[str, ...]  # of the lead input
    extra: frozenset[str]  # those of EXTRA_DTYPES that the backend claims
    rare: frozenset[str] = frozenset()  # leads that get few cases

    @classmethod
    def of(
        cls,
        op: Op,
        extra: frozenset[str] = EXTRA_DTYPES,
        only: Collection[str] = (),
        rare: Collection[str] = (),
    ) -> Self:
        """Choose an op's dtypes. Those in `only` are tried even if the backend claims none."""
        chosen = tuple(dtype for dtype in op.dtypes if not only or dtype in only)
        unclaimed = EXTRA_DTYPES - extra - {op.dtypes[0]}
        claimed = tuple(dtype for dtype in chosen if dtype not in unclaimed)
        leads = claimed or chosen
        if op.dtypes[_MOST_LEADS:] and not only:  # its strategy may still draw the narrow ones
            leads = tuple(dtype for dtype in leads if dtype not in NARROW)
        seldom = frozenset(leads).intersection(rare)
        return cls(leads, extra, seldom if len(seldom) < len(leads) else frozenset())

    @property
    def without_rare(self) -> Self:
        return type(self)(tuple(lead for lead in self.leads if lead not in self.rare), self.extra)

    @property
    def common(self) -> tuple[str, ...]:
        """The dtypes to draw from, with the commoner ones twice if there are rarer ones."""
        usual = tuple(dtype for dtype in self.leads if dtype not in EXTRA_DTYPES)
        return self.leads + usual if len(self.leads) > len(usual) + 1 else self.leads

    def draw(self, source: Source, dtype: str, theme: Theme) -> Draw:
        return Draw(source, dtype, theme, self.extra)


def _draw_call(next_word: Callable[[], int], op: Op, dtypes: DTypeChoice) -> Call:
    # Many choices are cut from one random word. Stored records depend on this very sequence.
    word, span = 0, 1

    def source(size: int, site: object, /) -> int:
        nonlocal word, span
        if span < size << 16:  # the spare bits keep every choice uniform
            word, span = next_word(), _SPAN
        (word, choice), span = divmod(word, size), span // size
        return choice

    leads = dtypes.leads[:1] * (1 + len(dtypes.common) // 6) + dtypes.common
    dtype, theme = leads[source(len(leads), None)], THEMES[source(len(THEMES), None)]
    return op.strategy(dtypes.draw(source, dtype, theme))


def sample_calls(op: Op, dtypes: DTypeChoice, total: int, seed: int) -> list[Call]:
    """Return `total` calls: the simplest one, and then random ones."""
    dice = random.Random(seed)
    words = [lambda: 0, *[lambda: dice.randrange(_SPAN)] * (total - 1)]
    return [_draw_call(next_word, op, dtypes) for next_word in words]
