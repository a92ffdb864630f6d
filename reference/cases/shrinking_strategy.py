"""An op's cases as a Hypothesis strategy, for a user's own `@given` tests."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ...core import DTYPES, EXTRA_DTYPES, Array, Case, Shape
from ...core.errors import InvalidCall
from ...core.numerics import LIBRARY
from ..drawing import Draw, Filler, Palette
from ..op import Op
from ..oracle.expectation import Expectation
from .filling import fills_of
from .sampling import THEMES

_WIDTHS = {"float16": 16, "bfloat16": 32, "float32": 32}  # float64 stays in float32's range too
_ZEROED = 8


class _DrawnFiller(Filler):
    """Takes each value from Hypothesis; or from a palette, and lets Hypothesis zero the first."""

    def __init__(self, draw: st.DrawFn, rng: np.random.Generator, palette: Palette | None) -> None:
        super().__init__(rng, palette or Palette.INTEGERS)
        self._draw, self._from_palette = draw, palette is not None

    def fill(self, dtype: str, shape: Shape) -> Array:
        row = DTYPES[dtype]
        if not row.is_real and not row.is_bool:
            return super().fill(dtype, shape)
        if self._from_palette:
            # As many draws at every size, so that they survive when a size shrinks.
            kept = [self._draw(st.integers(0, 15)) for _ in range(_ZEROED)]
            filled = super().fill(dtype, shape).copy()
            filled.flat[[i for i in range(min(_ZEROED, filled.size)) if not kept[i]]] = 0
            return filled
        drawn = np.dtype(f"float{_WIDTHS.get(dtype, 32)}") if row.is_float else row.numpy
        values: Array = self._draw(arrays(drawn, shape))
        return values.astype(row.numpy)


class _ShrinkingDraw(Draw):
    """Lets Hypothesis lower any size a step at a time, which a theme's list of sizes doesn't."""

    def sizes(self, count: int, **limits: Any) -> Shape:
        sizes = super().sizes(count, **limits)
        return tuple(min(size, self.integer(1, 4 * size)) for size in sizes)


def strategy_of(op: Op) -> st.SearchStrategy[tuple[dict[str, Array], dict[str, Any]]]:
    """Return cases in the op's dtypes, of which enough can be judged for `assert_close`."""

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        def source(size: int, site: object, /) -> int:
            return draw(st.integers(0, size - 1))

        dtype, theme = draw(st.sampled_from(op.dtypes)), draw(st.sampled_from(THEMES))
        call = op.strategy(
            _ShrinkingDraw(source, dtype, theme, EXTRA_DTYPES.intersection(op.dtypes))
        )
        # A palette varies every element of a large tensor, which Hypothesis can't afford.
        palette = draw(st.sampled_from([None, None, None, *Palette]))
        rng = np.random.default_rng(draw(st.integers(0, 2**16)))
        return fills_of(op, call, [_DrawnFiller(draw, rng, palette)])[0]

    def can_be_judged(case: Case) -> bool:
        try:
            outputs = op.expect_unvetted(case)
        except InvalidCall:
            return False
        return Expectation(op, case, LIBRARY, outputs).says_enough

    return cases().filter(can_be_judged).map(lambda case: (dict(case.inputs), dict(case.attrs)))
