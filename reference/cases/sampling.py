"""Reproducible samples of an op's strategy, drawn through Hypothesis."""

import gc
import math
import random
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from ...core.dtypes import EXTRA_DTYPES
from ..drawing.draw import Call, Draw, Source, Theme
from ..op import Op

THEMES = (
    *(theme for theme in Theme if theme is not Theme.MODEL),
    Theme.SMALL,
    Theme.SMALL,
    Theme.WIDTHS,
)
_SPAN = 2**126
_WORDS = st.integers(0, _SPAN - 1)
_PER_EXAMPLE = 25  # structures; starting an example costs more than drawing one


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
        """`only` selects. If the backend claims none of those, their cases will say so."""
        chosen = tuple(dtype for dtype in op.dtypes if not only or dtype in only)
        unclaimed = EXTRA_DTYPES - extra - {op.dtypes[0]}
        claimed = tuple(dtype for dtype in chosen if dtype not in unclaimed)
        leads = claimed or chosen
        seldom = frozenset(leads).intersection(rare)
        return cls(leads, extra, seldom if len(seldom) < len(leads) else frozenset())

    @property
    def without_rare(self) -> Self:
        return type(self)(tuple(lead for lead in self.leads if lead not in self.rare), self.extra)

    @property
    def common(self) -> tuple[str, ...]:
        """The leads, the commoner ones twice if there are rarer ones."""
        usual = tuple(dtype for dtype in self.leads if dtype not in EXTRA_DTYPES)
        return self.leads + usual if len(self.leads) > len(usual) + 1 else self.leads

    def draw(self, source: Source, dtype: str, theme: Theme) -> Draw:
        return Draw(source, dtype, theme, self.extra)


def _draw_call(draw: st.DrawFn, op: Op, dtypes: DTypeChoice) -> Call:
    # A draw costs more than running a case, so each one is a word that many choices are cut from.
    word, span = 0, 1

    def source(size: int, site: object, /) -> int:
        nonlocal word, span
        if span < size << 16:  # the spare bits keep every choice uniform
            word, span = draw(_WORDS), _SPAN
        (word, choice), span = divmod(word, size), span // size
        return choice

    leads = dtypes.leads[:1] * (1 + len(dtypes.common) // 6) + dtypes.common
    dtype, theme = leads[source(len(leads), None)], THEMES[source(len(THEMES), None)]
    return op.strategy(dtypes.draw(source, dtype, theme))


class _UniformProvider(PrimitiveProvider):
    """A Hypothesis backend that draws from the seed alone.

    The default one mixes in constants that it finds in any local module that happens to be
    imported, so the same seed would give other cases in another project. It also favours
    near-duplicates, which help shrinking, and kernelproof shrinks concrete tensors instead.
    """

    lifetime = "test_function"
    source: ClassVar[random.Random] = random.Random()

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self.source.random() < p

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **hints: Any
    ) -> int:
        assert min_value is not None and max_value is not None
        return self.source.randint(min_value, max_value)

    def _unused(self, *arguments: Any, **constraints: Any) -> NoReturn:
        raise NotImplementedError("structures are drawn from integers alone")

    draw_float = draw_string = draw_bytes = _unused


AVAILABLE_PROVIDERS["kernelproof"] = f"{__name__}._UniformProvider"  # older releases take no class


def sample_calls(op: Op, dtypes: DTypeChoice, total: int, seed: int) -> list[Call]:
    drawn: list[Call] = []

    @st.composite
    def several(draw: st.DrawFn) -> list[Call]:
        # Hypothesis begins with the simplest example, of which one is enough.
        count = min(_PER_EXAMPLE, total - len(drawn)) if drawn else 1
        return [_draw_call(draw, op, dtypes) for _ in range(count)]

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        backend="kernelproof",
        max_examples=1 + math.ceil((total - 1) / _PER_EXAMPLE),
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(several())
    def collect(example: list[Call]) -> None:
        drawn.extend(example)

    _UniformProvider.source.seed(seed)
    callbacks = list(gc.callbacks)
    collect()
    # Hypothesis adds one to time its deadlines, and a Ctrl-C that lands in it is swallowed.
    gc.callbacks[:] = callbacks
    return drawn
