"""From an op's strategy to its cases: a fixed boundary set first, then seeded ones.

Hypothesis draws the structures and NumPy fills each several ways, since drawing costs more.
"""

import random
import re
import zlib
from collections.abc import Iterator
from itertools import count, cycle, islice, pairwise
from typing import Any

import numpy as np

from ...core.case import Case
from ...core.dtypes import DTYPES
from ...core.tensors import Array
from ..drawing.draw import Call, Draw, Tensor, Theme
from ..drawing.values import Filler, Palette
from ..op import Op
from .sampling import THEMES, sample_calls

BOUNDARY_CASES = 200
_BLOCK = 500  # structures drawn at a time, so that memory doesn't grow with the run
_RECORDED_BLOCK = 50
_ADDRESS = re.compile(r" at 0x\w+")  # of a function among the options; it varies from run to run


def generate(op: Op, examples: int, seed: int) -> Iterator[Case]:
    """Exactly `examples` cases. Up to half are boundary cases, which ignore the seed."""
    fixed = _boundary_count(examples)
    yield from islice(_filled(op, _boundary_calls(op), _seed_for(op, "boundary")), fixed)
    seeded = _seeded_calls(op, examples - fixed, seed)
    yield from islice(_filled(op, seeded, _seed_for(op, seed)), examples - fixed)


def _boundary_count(examples: int) -> int:
    return min(BOUNDARY_CASES, examples // 2)


def block_sizes(examples: int) -> list[int]:
    """Cut the cases into blocks, of which any two runs share the first few."""
    fixed = _boundary_count(examples)
    ends = {*(end for end in (10, 20) if end < fixed), *range(0, fixed, _RECORDED_BLOCK)}
    ends |= {*range(fixed, examples, _RECORDED_BLOCK), examples}
    return [end - start for start, end in pairwise(sorted(ends))]


def _seed_for(op: Op, *parts: object) -> int:
    return zlib.crc32(repr((op.name, *parts)).encode())


def _seeded_calls(op: Op, cases: int, seed: int) -> Iterator[Call]:
    size = min(_BLOCK, cases // op.fills + 1)
    for block in count():
        # A structure without elements yields one case, so a few more may be needed.
        yield from sample_calls(op, size, _seed_for(op, seed, block))
        size = size if size == _BLOCK else max(size // 4, 4)


class _Decks:
    """Deals each choice from a shuffled deck, so every option comes up before any repeats."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._decks: dict[str, list[int]] = {}

    def __call__(self, size: int, site: object, /) -> int:
        if size > 64:
            return self._random.randrange(size)
        # With one copy of each card, two flags drawn in a row would always differ.
        deck = self._decks.setdefault(_ADDRESS.sub("", repr(site)), [])
        if not deck:
            deck += list(range(size)) * (6 if size <= 4 else 1)
            self._random.shuffle(deck)
        return deck.pop()


def _boundary_calls(op: Op) -> Iterator[Call]:
    """Every theme in every dtype, round after round."""
    decks = _Decks(_seed_for(op))
    for round_ in count():
        themes = list(Theme) if round_ < len(op.dtypes) else THEMES
        for index, theme in enumerate(themes):
            yield op.strategy(Draw(decks, op.dtypes[(round_ + index) % len(op.dtypes)], theme))


def _filled(op: Op, calls: Iterator[Call], seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    # Every structure gets exact integers, the sharpest test of its indexing, and others in turn.
    others = cycle([palette for palette in Palette if palette is not Palette.INTEGERS])
    for call in calls:
        template: Case | None = None
        for index in range(op.fills):
            filler = Filler(rng, next(others) if index or op.fills == 1 else Palette.INTEGERS)
            with np.errstate(all="ignore"):
                inputs = {name: _fill(tensor, filler) for name, tensor in call.inputs.items()}
            template = template or op.complete(Case(op.name, inputs, call.attrs))
            yield template.with_inputs(inputs)
            if not template.size:
                break  # nothing to fill another way


def _fill(tensor: Tensor, filler: Filler) -> Array:
    values: Any = tensor.values
    if values is None:
        return filler.fill(tensor.dtype, tensor.shape)
    array = values(filler, tensor.dtype, tensor.shape) if callable(values) else values
    return np.asarray(array, DTYPES[tensor.dtype].numpy).reshape(tensor.shape)
