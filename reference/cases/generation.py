"""From an op's strategy to its cases: a fixed boundary set first, then seeded ones.

A strategy draws a structure (dtype, shapes and attributes), and NumPy fills it in several ways.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, pairwise

from ...core import Case
from ..drawing import Call
from ..drawing.decks import Decks
from ..op import Op
from .boundary import boundary_cases, small_shapes
from .filling import in_every_palette, seed_for
from .sampling import DTypeChoice, sample_calls
from .traits import is_model_sized

BOUNDARY_CASES = 200
_BLOCK = 500  # structures drawn at a time, so that memory doesn't grow with the run
_RECORDED_BLOCK = 50
_RARE_SHARE = 8  # of the boundary cases, one in so many


def generate(op: Op, examples: int, seed: int, dtypes: DTypeChoice | None = None) -> Iterator[Case]:
    """Exactly `examples` cases. Up to half are boundary cases, which ignore the seed."""
    fixed, dtypes = _boundary_count(examples), dtypes or DTypeChoice.of(op)
    few = fixed // _RARE_SHARE if dtypes.rare else 0
    rare = DTypeChoice(tuple(lead for lead in dtypes.leads if lead in dtypes.rare), dtypes.extra)
    dtypes = dtypes.without_rare
    yield from islice(boundary_cases(op, dtypes), fixed - few)
    yield from islice((cases[0] for cases in small_shapes(op, rare)), few) if few else ()
    calls = _seeded_calls(op, dtypes, examples - fixed, seed)
    seeded = chain.from_iterable(in_every_palette(op, calls, seed_for(op, seed)))
    yield from islice(seeded, examples - fixed)


def generate_further(op: Op, seed: int, dtypes: DTypeChoice) -> Iterator[Case]:
    """Yield cases without end, from other seeds than those of `generate`."""
    for block in count():
        calls = sample_calls(
            op, dtypes, _RECORDED_BLOCK, own := seed_for(op, seed, "further", block)
        )
        yield from chain.from_iterable(in_every_palette(op, calls, own))


def small_cases(op: Op, count: int) -> Iterator[Case]:
    """Yield fixed cases of small shapes, in the dtypes that every backend gets."""
    return islice(chain.from_iterable(small_shapes(op, DTypeChoice.of(op, frozenset()))), count)


def _boundary_count(examples: int) -> int:
    return min(BOUNDARY_CASES, examples // 2)


def block_sizes(examples: int) -> list[int]:
    """Cut the cases into blocks, of which any two runs share the first few."""
    fixed = _boundary_count(examples)
    ends = {*(end for end in (10, 20) if end < fixed), *range(0, fixed, _RECORDED_BLOCK)}
    ends |= {*range(fixed, examples, _RECORDED_BLOCK), examples}
    return [end - start for start, end in pairwise(sorted(ends))]


def _seeded_calls(op: Op, dtypes: DTypeChoice, cases: int, seed: int) -> Iterator[Call]:
    size = min(_BLOCK, cases // op.fills + 1)
    for block in count():
        # A structure without elements yields one case, so a few more may be needed.
        yield from sample_calls(op, dtypes, size, seed_for(op, seed, block))
        size = size if size == _BLOCK else max(size // 4, 4)


class SetupDealer:
    """Gives each case of an op its setup: at most one word of each group that a backend offers."""

    def __init__(self, op: Op, groups: Iterable[Sequence[str]]) -> None:
        self._groups = [tuple(group) for group in groups if group]
        self._decks = Decks(seed_for(op, "setups"))
        self._last: tuple[object, frozenset[str]] = (None, frozenset())

    def deal(self, case: Case) -> frozenset[str]:
        """Return the next setup. The fills of a small structure share one, and so a session."""
        if (large := is_model_sized(case)) or case.attrs is not self._last[0]:
            blanks = ("",) if large else ("", "", "")
            decks = [(*blanks, *group) for group in self._groups]
            words = (deck[self._decks(len(deck), deck)] for deck in decks)
            self._last = case.attrs, frozenset(filter(None, words))
        return self._last[1]
