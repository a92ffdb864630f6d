"""From an idiom to its graphs: plain ones, near misses, and either joined to other idioms."""

import math
import random
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice

import numpy as np

from ...core import EXTRA_DTYPES, dtype_name
from ...core.errors import HarnessError, InvalidCall
from ...core.graph import CaseGraph
from ..drawing import Draw, Filler, Palette, Theme
from ..drawing.decks import Decks
from ..drawing.draw import T
from ..family import family_of, resolved
from ..op import require
from .builder import Builder, Value
from .evaluation import Evaluation, evaluate
from .idiom import Idiom, all_idioms, some_idiom
from .mutations import OF_OPERANDS, OF_STRUCTURE
from .traits import patterns

_THEMES = (*[Theme.SMALL] * 12, *[Theme.UNIT] * 3, *[Theme.LOW_RANK] * 3, Theme.WIDTHS, Theme.EMPTY)
_PALETTES = (Palette.INTEGERS, Palette.NORMAL, Palette.NORMAL)
_SHARES = {"float16": 5, "float64": 7, "int32": 4, "int64": 3}  # any other has 1
_MAIN_SHARE = 24
_TRIES = 4  # of a mutation, to find one that the reference takes
_BARREN = 2000  # draws in a row without a valid graph


def grow(
    idiom: Idiom, seed: int, extra: Collection[str] = EXTRA_DTYPES, only: Collection[str] = ()
) -> Iterator[Evaluation]:
    """Yield graphs without end. `extra` are the rarer dtypes that the backend takes."""
    grower = _Grower(idiom, zlib.crc32(f"{idiom.name} {seed}".encode()), frozenset(extra), only)
    can_join = any(each.joins and each.family == idiom.family for each in all_idioms().values())
    for number in count():
        plain = grower.plain(joined=can_join and number % 9 == 8)
        for changes in grower.mutation_counts(number):
            mutant = plain
            for _ in range(changes):
                mutant = grower.mutated(mutant)
            if mutant is not plain or not changes:
                yield mutant


def most_novel(graphs: Iterator[Evaluation], among: int) -> Iterator[Evaluation]:
    """Yield, of each so many graphs, the one with the newest forms of the idiom's usual links.

    A link that is rare among those drawn is no part of the idiom, and has an idiom of its own.
    """
    drawn, chosen = Counter[Hashable](), Counter[Hashable]()

    def novelty(own: set[tuple[Hashable, Hashable]]) -> float:
        news = (drawn[link] / (1 + chosen[link, form]) ** 2 for link, form in own if link)
        traits = sum(not chosen[link, form] for link, form in own if not link)
        return (math.fsum(news) + traits) / len(own)

    while True:
        pool = {each: patterns(each) for each in islice(graphs, among)}
        drawn.update(link for own in pool.values() for link in {link for link, _ in own})
        best = max(pool, key=lambda each: novelty(pool[each]))
        chosen.update(pool[best])
        yield best


def plain_graphs(idiom: Idiom) -> Iterator[CaseGraph]:
    """Yield the idiom's graphs as it writes them, with nothing added."""
    grower = _Grower(idiom, 0, frozenset(), ())
    while True:
        yield grower.plain(glued=False).graph


class _Grower:
    def __init__(self, idiom: Idiom, seed: int, extra: frozenset[str], only: Collection[str]):
        self._idiom, self._extra, self._unclaimed = idiom, extra, EXTRA_DTYPES - extra
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)
        chosen = [dtype for dtype in idiom.dtypes if not only or dtype in only]
        first, *others = [dtype for dtype in chosen if dtype not in self._unclaimed] or chosen
        self._unclaimed -= {first}
        others = [dtype for dtype in others for _ in range(_SHARES.get(dtype, 1))]
        self._dtypes = [first] * _MAIN_SHARE + others
        self._builder: type[Builder] = resolved(family_of(idiom.name).builder)
        weights = self._builder.mutations or OF_OPERANDS | OF_STRUCTURE
        self._mutations = [mutation for mutation, count in weights.items() for _ in range(count)]
        self._deal = Decks(seed)
        self._last = self._fresh()
        self._glue: set[str] = set()

    def _fresh(self) -> tuple[Draw, Filler]:
        """Return the next draw. Dtypes and themes are dealt, so that none is left out by chance."""
        dtype, theme = self._next(self._dtypes, "dtypes"), self._next(_THEMES, "themes")
        palette = self._next(_PALETTES, "palettes")
        draw = Draw(lambda size, site: self._random.randrange(size), dtype, theme, self._extra)
        draw.in_graph = True
        return draw, Filler(self._rng, palette)

    def _next(self, deck: Sequence[T], name: str) -> T:
        return deck[self._deal(len(deck), name)]

    def mutation_counts(self, number: int) -> Sequence[int]:
        """Return how many changes each of a draw's two graphs gets."""
        return self._random.choice((1, 2, 2, 3)) if number % 2 else 0, 1

    def plain(self, *, joined: bool = False, glued: bool = True) -> Evaluation:
        for _ in range(_BARREN):
            self._last = self._fresh()
            g = self._builder(self._idiom.name, *self._last)
            try:
                return self._finished(self._built(g, joined, glued))
            except InvalidCall as error:
                reason = str(error)
        raise HarnessError(f"the idiom {self._idiom.name} draws no valid graph, as in: {reason}")

    def _built(self, g: Builder, joined: bool, glued: bool) -> Builder:
        first, *others = _listed(self._idiom.build(g))
        if joined and first.dtype == g.dtype:
            second, g.carried = some_idiom(g), first
            first, *more = _listed(second.build(g))
            others += more
        built = len(g.nodes)
        g.outputs = [
            (g.consumed(x) if glued and not g.one_in(3) else x).name for x in (first, *others)
        ]
        self._glue = g.glue | {node.outputs[0] for node in g.nodes[built:]}
        return g

    def mutated(self, evaluation: Evaluation) -> Evaluation:
        """Return a near miss. Mutations are dealt from a deck, so that each has its turn."""
        for _ in range(3):
            mutation = self._next(self._mutations, "mutations")
            for _ in range(_TRIES):
                g = self._builder(self._idiom.name, *self._last).resume(evaluation)
                g.glue = self._glue
                with suppress(InvalidCall):
                    mutation(g)
                    return self._finished(g)
        return evaluation

    def _finished(self, g: Builder) -> Evaluation:
        evaluation = evaluate(g.case(), g.memo)
        require(len(evaluation.graph.nodes) > 1, "one node is for the ops suite")
        dtypes = set(map(dtype_name, evaluation.values.values()))
        require(self._unclaimed.isdisjoint(dtypes), "the backend doesn't claim a dtype")
        return evaluation


def _listed(built: Value | Sequence[Value]) -> Sequence[Value]:
    return [built] if isinstance(built, Value) else built
