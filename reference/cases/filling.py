"""From the structure of a call to cases, by filling it with values."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Case
from ..drawing import Call, Filler, Palette, Tensor
from ..op import Op


def seed_for(op: Op, *parts: object) -> int:
    return zlib.crc32(repr((op.name, *parts)).encode())


@np.errstate(all="ignore")
def fills_of(op: Op, call: Call, fillers: Iterable[Filler]) -> list[Case]:
    """Return a case for each filler. They share their `attrs`."""
    cases: list[Case] = []
    for filler in fillers:
        inputs = {name: _fill(tensor, filler) for name, tensor in call.inputs.items()}
        template = cases[0] if cases else op.complete(Case(op.name, inputs, call.attrs))
        cases.append(template.with_inputs(inputs))
        if not template.size:
            break  # nothing to fill another way
    return cases


def in_every_palette(op: Op, calls: Iterable[Call], seed: int) -> Iterator[list[Case]]:
    """Yield each call's cases: exact integers, the sharpest test of indexing, then others."""
    rng = np.random.default_rng(seed)
    others = cycle([palette for palette in Palette if palette is not Palette.INTEGERS])
    for call in calls:
        palettes = (
            next(others) if i or op.fills == 1 else Palette.INTEGERS for i in range(op.fills)
        )
        yield fills_of(op, call, (Filler(rng, palette) for palette in palettes))


def _fill(tensor: Tensor, filler: Filler) -> Array:
    values: Any = tensor.values
    if values is None:
        return filler.fill(tensor.dtype, tensor.shape)
    array = values(filler, tensor.dtype, tensor.shape) if callable(values) else values
    return np.asarray(array, DTYPES[tensor.dtype].numpy).reshape(tensor.shape)
