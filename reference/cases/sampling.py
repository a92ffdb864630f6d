"""Reproducible samples of an op's strategy, drawn through Hypothesis."""

import gc
import math
import random
from typing import Any, ClassVar, NoReturn

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from ..drawing.draw import Call, Draw, Theme
from ..op import Op

THEMES = (*Theme, Theme.SMALL, Theme.SMALL, Theme.WIDTHS)
_SPAN = 2**126
_WORDS = st.integers(0, _SPAN - 1)
_PER_EXAMPLE = 25  # structures; starting an example costs more than drawing one


def _draw_call(draw: st.DrawFn, op: Op) -> Call:
    # A draw costs more than running a case, so each one is a word that many choices are cut from.
    word, span = 0, 1

    def source(size: int, site: object, /) -> int:
        nonlocal word, span
        if span < size << 16:  # the spare bits keep every choice uniform
            word, span = draw(_WORDS), _SPAN
        (word, choice), span = divmod(word, size), span // size
        return choice

    dtypes = (op.dtypes[0], *op.dtypes)
    dtype, theme = dtypes[source(len(dtypes), None)], THEMES[source(len(THEMES), None)]
    return op.strategy(Draw(source, dtype, theme))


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


def sample_calls(op: Op, total: int, seed: int) -> list[Call]:
    drawn: list[Call] = []

    @st.composite
    def several(draw: st.DrawFn) -> list[Call]:
        # Hypothesis begins with the simplest example, of which one is enough.
        count = min(_PER_EXAMPLE, total - len(drawn)) if drawn else 1
        return [_draw_call(draw, op) for _ in range(count)]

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
