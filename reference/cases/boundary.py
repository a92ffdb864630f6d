"""The boundary set: the cases that every run has, whatever its seed.

It mixes several series, so that a backend with few cases gets some of each.
"""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator
from itertools import count, cycle, islice, zip_longest

import numpy as np

from ...core import DTYPES, Case, Shape
from ...core.errors import InvalidCall
from ..drawing import Call, Filler, Palette, Theme
from ..drawing.decks import Decks
from ..drawing.values import Plant
from ..op import Op
from ..signature import REQUIRED
from .filling import fills_of, in_every_palette, seed_for
from .sampling import THEMES, DTypeChoice
from .traits import traits_of

# Whether NaN survives may depend on its place and its operand.
_PLANTS = [Plant(np.nan, 1, 0), Plant(np.inf, 2), Plant(-np.inf, 3)]
_PLANTS += [Plant(np.nan, 0, 0), Plant(np.nan, -1)]
_PLANTS += [Plant(40_000, None, 0)]  # a mean whose square swallows the variance
# Mostly random values, for the test of typical error, and exact integers.
_AT_SIZE = [Palette.NORMAL, Palette.INTEGERS, Palette.NORMAL, Palette.ONE_SIGN, Palette.NORMAL]
_AT_SIZE += [Palette.LARGE, Palette.NORMAL, Palette.SPECIAL, Palette.NORMAL, Palette.INTEGERS]
_ROOMY = 8  # elements, among which a special value has neighbours
_TRIES = 8
_LONE_TRIES = 100
_EMPTY_TRIES, _EMPTY_FORMS = 120, 16  # in the first dtype


def boundary_cases(op: Op, dtypes: DTypeChoice) -> Iterator[Case]:
    """Yield an op's fixed boundary cases, which end in an endless series of small shapes."""
    series = (
        _timed(small_shapes(op, dtypes), start=0, step=1),
        _timed(special_values(op, dtypes), start=4, step=0.75),
        _timed(model_sizes(op, dtypes), start=6, step=1.5),
        _timed(large_sizes(op, dtypes), start=2, step=0.5),
        _timed(lone_attributes(op, dtypes) if op.tries_attributes_alone else (), start=8, step=1),
    )
    for _, cases in heapq.merge(*series, key=lambda timed: timed[0]):
        yield from cases


def _timed(
    structures: Iterable[list[Case]], start: float, step: float
) -> Iterator[tuple[float, list[Case]]]:
    for cases in structures:
        yield start, cases
        start += step * len(cases)


def small_shapes(op: Op, dtypes: DTypeChoice) -> Iterator[list[Case]]:
    """Yield every theme in every dtype, round after round."""
    decks, leads = Decks(seed_for(op)), dtypes.common
    calls = (
        op.strategy(dtypes.draw(decks, leads[(round_ + index) % len(leads)], theme))
        for round_ in count()
        for index, theme in enumerate(dict.fromkeys(THEMES) if round_ < len(leads) else THEMES)
    )
    return in_every_palette(op, calls, seed_for(op, "boundary"))


def special_values(op: Op, dtypes: DTypeChoice) -> Iterator[list[Case]]:
    """Yield NaN, both infinities, large integers, ties and empty operands, in every dtype."""
    decks, rng = Decks(seed_for(op, "special")), np.random.default_rng(seed_for(op, "special"))
    themes = cycle((Theme.SMALL, Theme.WIDTHS))

    def calls(dtype: str, theme: Theme) -> Iterator[Call]:
        return (op.strategy(dtypes.draw(decks, dtype, theme)) for _ in count())

    def in_dtype(dtype: str) -> Iterator[list[Case]]:
        for filler in _special_fillers(dtype, rng):
            for call in islice(calls(dtype, next(themes)), _TRIES):
                if _is_roomy(call):
                    break
            yield fills_of(op, call, [filler])
        for call in _empty_forms(calls(dtype, Theme.EMPTY), thorough=dtype == dtypes.leads[0]):
            yield fills_of(op, call, [Filler(rng, Palette.INTEGERS)])

    return _in_turn(map(in_dtype, dtypes.leads))


def _special_fillers(dtype: str, rng: np.random.Generator) -> Iterator[Filler]:
    if DTYPES[dtype].is_float:
        yield from (Filler(rng, Palette.INTEGERS, plant) for plant in _PLANTS)
    elif DTYPES[dtype].is_integer:
        yield Filler(rng, Palette.LARGE)
    yield Filler(rng, Palette.TIES)


def _is_roomy(call: Call) -> bool:
    sizes = [math.prod(tensor.shape) for tensor in call.inputs.values()]
    return not sizes or (all(sizes) and max(sizes) >= _ROOMY)


def _empty_forms(calls: Iterator[Call], *, thorough: bool) -> Iterator[Call]:
    """Yield a call for each operand that can be empty; if `thorough`, for each way that it can."""
    forms: set[Hashable] = set()
    operands: set[str] = set()
    for tried, call in enumerate(islice(calls, _EMPTY_TRIES)):
        shapes = {name: tensor.shape for name, tensor in call.inputs.items()}
        if tried >= 3 * _TRIES and not (thorough and forms and len(shapes) > 1):
            return
        axes = sorted({i - len(s) for s in shapes.values() for i, n in enumerate(s) if not n})
        # What each operand has where some operand is empty: 0, 1, more, or no such axis.
        form = tuple(
            (axis, *(min(s[axis], 2) if len(s) >= -axis else -1 for s in shapes.values()))
            for axis in axes
        )
        empty = {name for name, shape in shapes.items() if 0 in shape and not _is_later_item(name)}
        if empty - operands or (
            thorough and axes and form not in forms and len(forms) < _EMPTY_FORMS
        ):
            forms.add(form)
            operands |= empty
            yield call


def _is_later_item(name: str) -> bool:
    return name.isdigit() and int(name) > 1


def lone_attributes(op: Op, dtypes: DTypeChoice) -> Iterator[list[Case]]:
    """Yield a case for each attribute, in which it changes the answer and no other choice is made.

    Otherwise a backend that rejects a few choices has few cases left in which the rest show.
    """
    decks, rng = Decks(seed_for(op, "alone")), np.random.default_rng(seed_for(op, "alone"))
    calls = (
        op.strategy(dtypes.draw(decks, dtypes.leads[0], Theme.SMALL)) for _ in range(_LONE_TRIES)
    )
    cases = [
        fills_of(op, call, [Filler(rng, Palette.NORMAL)])[0] for call in filter(_is_roomy, calls)
    ]
    cases.sort(key=lambda case: len(traits_of(op, case)))
    optional = {name: p for name, p in op.signature.attrs.items() if p.default is not REQUIRED}
    for name, parameter in optional.items():
        others = {n: p.default for n, p in optional.items() if p.choices and n != name}
        for case in (case.with_attrs(others) for case in cases):
            plain = _answer(op, case.with_attrs({name: parameter.default}))
            if plain and (own := _answer(op, case)) and own != plain:
                yield [case]
                break


def _answer(op: Op, case: Case) -> list[tuple[Shape, bytes]]:
    """Return the outputs; none if the call is invalid or leaves them open."""
    try:
        outputs = op.values_of(case)
    except InvalidCall:
        return []
    return (
        []
        if any(x.open for x in outputs)
        else [(x.value.shape, x.value.tobytes()) for x in outputs]
    )


def model_sizes(op: Op, dtypes: DTypeChoice) -> Iterator[list[Case]]:
    """Yield cases of a model's size, in every float dtype. Each has a shape of its own."""
    decks, rng = Decks(seed_for(op, "model")), np.random.default_rng(seed_for(op, "model"))

    def in_dtype(dtype: str) -> Iterator[list[Case]]:
        row, first = DTYPES[dtype], dtype == dtypes.leads[0]
        if first or row.is_float or dtype in ("int8", "uint8"):
            wanted = op.model_sized if first else math.ceil(op.model_sized / 3)
            for palette in islice(cycle(_AT_SIZE), wanted):
                call = op.strategy(dtypes.draw(decks, dtype, Theme.MODEL))
                yield fills_of(op, call, [Filler(rng, palette)])

    return _in_turn(map(in_dtype, dtypes.leads))


def large_sizes(op: Op, dtypes: DTypeChoice) -> Iterator[list[Case]]:
    """Yield the op's own large calls in every dtype, with random values."""
    rng = np.random.default_rng(seed_for(op, "large"))

    def in_dtype(dtype: str) -> Iterator[list[Case]]:
        for call in op.large_calls(dtype) if op.large_calls else ():
            yield fills_of(op, call, [Filler(rng, Palette.NORMAL)])

    return _in_turn(map(in_dtype, dtypes.leads))


def _in_turn(series: Iterable[Iterator[list[Case]]]) -> Iterator[list[Case]]:
    return (cases for round_ in zip_longest(*series) for cases in round_ if cases)
