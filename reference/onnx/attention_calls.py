"""The sizes and masks from which every attention op draws its calls."""

from dataclasses import dataclass

import numpy as np

from ...core import DTYPES, Array, Shape
from ..drawing import Draw, Filler, Tensor, Theme, Values


@dataclass(frozen=True)
class Sizes:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int  # those of this call, after the past
    past: int | None  # None: the call has no such input
    size: int  # of a head of the queries and the keys
    value_size: int

    @property
    def scores(self) -> Shape:
        return (self.batch, self.heads, self.queries, self.keys + (self.past or 0))


def draw_sizes(draw: Draw, *, grouped: bool, cross: bool) -> Sizes:
    """Draw heads that share keys only if `grouped`, and other keys than queries if `cross`."""
    kv_heads, group = draw.pick(1, 2, 2, 3), draw.pick(1, 1, 2, 3) if grouped else 1
    if draw.theme is Theme.MODEL:
        batch, kv_heads, size = draw.pick(1, 1, 2), 2 * kv_heads, draw.pick(32, 64, 64, 80, 128)
        queries, earlier = draw.pick((128, 0), (77, 0), (1, 255), (1, 300), (33, 64), (64, 65))
    else:
        queries, earlier, size = draw.sizes(3, limit=1100, empty=False)
        if queries > 130:  # the scores grow as its square
            queries, earlier = earlier, queries
        batch, queries = draw.pick(1, 1, 2, 3), draw.pick(queries, queries, 1)
    past = 0 if draw.theme is Theme.EMPTY else draw.pick(None, earlier)
    keys = earlier + draw.pick(1, queries) if cross and not past and draw.flag() else queries
    value_size = size + draw.pick(0, 0, 0, 1, 8)
    return Sizes(batch, kv_heads * group, kv_heads, queries, keys, past, size, value_size)


def draw_scale(draw: Draw) -> dict[str, float]:
    return {} if draw.flag() else {"scale": draw.pick(0.125, 1.0, 0.3, 0.01, 2.0)}


def draw_past(draw: Draw, sizes: Sizes) -> dict[str, Tensor]:
    if sizes.past is None:
        return {}
    rows = (sizes.batch, sizes.kv_heads, sizes.past)
    return {
        "past_key": draw.tensor((*rows, sizes.size)),
        "past_value": draw.tensor((*rows, sizes.value_size)),
    }


def mostly_ones(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Fill a mask that keeps most keys."""
    return np.asarray(filler.rng.random(shape) < 0.75, DTYPES[dtype].numpy)


def hiding_with(penalty: float) -> Values:
    """Fill an additive mask as exporters do: zero, or the penalty as far as the dtype reaches."""
    return lambda filler, dtype, shape: np.where(
        mostly_ones(filler, "bool", shape), 0.0, max(penalty, -DTYPES[dtype].largest)
    )


def draw_bias(draw: Draw, shape: Shape) -> Tensor:
    """Draw something to add to the scores: any numbers, or a mask."""
    return draw.tensor(shape, draw.pick(None, None, hiding_with(-1e4), hiding_with(-3.4028234e38)))
