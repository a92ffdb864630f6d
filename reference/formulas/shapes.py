"""Shapes with named axes, such as {"x": "rows width"}: their sizes, and how those shrink."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...core import DTYPES, MAX_RANK, Case, Shape, all_of
from ...core.errors import InvalidCall, UsageError, naming, unknown
from ..drawing import Draw, Theme
from ..drawing.draw import CHANNELS, FEATURES, MODEL_ELEMENTS
from ..op import require
from .expressions import Expression, Sizes
from .ranges import Values

Shapes = Mapping[str, str | int | Sequence[str | int]]
Choices = Mapping[str, int | Sequence[int]]  # the only sizes that these axes may have

MOST_FIXED = 2**27  # elements of one input, with each named axis at its least
_MOST_CHOICES = 2**17
_SMALL_ELEMENTS = 12_000
_MOST_WORK = 2**23  # the product of all axes, as in a matrix product
_SMALL_SIZE = 5
_MOST_GROWTH = 4096  # steps by which an axis grows to make a division exact
_AROUND_OPERATORS = re.compile(r"\s*([-+*/])\s*|(?<=\()\s+|\s+(?=\))")


@dataclass(frozen=True, eq=False)
class NamedShapes:
    axes: Mapping[str, Sequence[Expression]]  # by input
    dtypes: Mapping[str, str]  # of the inputs that have one of their own
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by axis, the least first
    values: Mapping[str, Values] = field(default_factory=dict)  # by input

    @classmethod
    def parse(cls, shapes: Shapes) -> Self:
        if not isinstance(shapes, Mapping):
            raise UsageError('shapes: must name each input, as in {"x": "rows width"}')
        axes: dict[str, list[Expression]] = {}
        dtypes: dict[str, str] = {}
        for name, written in shapes.items():
            listed = written if isinstance(written, list | tuple) else [written]
            dtype, _, words = " ".join(map(str, listed)).replace(",", " ").rpartition(":")
            dtype = dtype.strip().removeprefix("torch.")
            with naming(f"shapes[{name!r}]"):
                if dtype and dtypes.setdefault(name, dtype) not in DTYPES:
                    raise unknown("dtype", dtype, DTYPES)
                axes[name] = own = list(map(_axis, _AROUND_OPERATORS.sub(r"\1", words).split()))
                if len(own) > MAX_RANK or math.prod(axis.at({}) or 1 for axis in own) > MOST_FIXED:
                    limit = f"{MAX_RANK} axes and {MOST_FIXED:,} elements"
                    raise UsageError(f"past the limit of {limit}; make it smaller")
        return cls(axes, dtypes)

    def choosing(self, choices: Choices) -> Self:
        """Return the shapes with these axes limited to these sizes."""
        if not isinstance(choices, Mapping):
            raise UsageError('sizes: must name each axis, as in {"width": [64, 128]}')
        chosen = {}
        for name, given in choices.items():
            if name not in self.names:
                raise UsageError(f"sizes: {unknown('axis', str(name), self.names)}")
            listed: Any = given if isinstance(given, list | tuple | range) else [given]
            if not 0 < len(listed) <= _MOST_CHOICES or not all(
                isinstance(size, int | np.integer) and size > 0 for size in listed
            ):
                wanted = f"1 to {_MOST_CHOICES:,} whole numbers above 0"
                raise UsageError(f"sizes[{name!r}]: must be {wanted}, not {given!r:.60}")
            chosen[name] = sorted(map(int, listed))
        if self.largest({name: sizes[-1] for name, sizes in chosen.items()}) > MOST_FIXED:
            raise UsageError(f"sizes: past the limit of {MOST_FIXED:,} elements; make them smaller")
        return replace(self, choices=chosen)

    def holding(self, values: Mapping[str, Values], dtypes: Sequence[str]) -> Self:
        """Return the shapes with these inputs limited to these values, in each of `dtypes`."""
        if not isinstance(values, Mapping):
            raise UsageError('values: must name each input, as in {"labels": Values(0, "vocab")}')
        for name, given in values.items():
            if name not in self.axes:
                raise UsageError(f"values: {unknown('input', str(name), self.axes)}")
            with naming(f"values[{name!r}]"):
                if not isinstance(given, Values):
                    raise UsageError(f"must be a kernelproof.Values(low, high), not {given!r:.60}")
                for axis in set(given.names) - set(self.names):
                    raise unknown("axis", axis, self.names)
                for dtype in [self.dtypes[name]] if name in self.dtypes else dtypes:
                    _require_room(given, dtype)
        return replace(self, values=values)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for axis in self._every_axis for name in axis.names))

    @cached_property
    def _every_axis(self) -> list[Expression]:
        return [axis for axes in self.axes.values() for axis in axes]

    def at(self, sizes: Sizes) -> dict[str, Shape]:
        return {name: tuple(axis.at(sizes) for axis in axes) for name, axes in self.axes.items()}

    def largest(self, sizes: Sizes) -> int:
        return max(map(math.prod, self.at(sizes).values()), default=1)

    def fitted(self, sizes: Sizes) -> Sizes:
        """Return the sizes, grown so that each division is exact if they can be."""
        grown = dict(sizes)
        for dividend, divisor in 2 * [each for axis in self._every_axis for each in axis.divisions]:
            free = [name for name in dividend.names if name not in self.choices]
            step = divisor.at(grown) or 1
            if free and dividend.at(grown) % step:
                if grown[free[0]] <= _SMALL_SIZE:  # or all small sizes would give a quotient of 1
                    grown[free[0]] *= step
                longer = range(grown[free[0]], grown[free[0]] + min(step, _MOST_GROWTH))
                exact = (n for n in longer if not dividend.at(grown | {free[0]: n}) % step)
                grown[free[0]] = next(exact, longer[0])
        return grown

    def allows(self, sizes: Sizes) -> bool:
        """Say whether the sizes are among those chosen, and make each axis a whole number."""
        divisions = (each for axis in self._every_axis for each in axis.divisions)
        return (
            all(sizes[name] in choices for name, choices in self.choices.items())
            and all(axis.at(sizes) >= 0 for axis in self._every_axis)
            and all(b.at(sizes) and not a.at(sizes) % b.at(sizes) for a, b in divisions)
        )

    def sizes_in(self, case: Case) -> Sizes:
        """Return the size of each named axis. Raises InvalidCall if the case has other shapes."""
        equations: list[tuple[Expression, int]] = []
        for name, axes in self.axes.items():
            fits = name in case.inputs and case.inputs[name].ndim == len(axes)
            require(fits, "inputs: must have the shapes that the op declares")
            equations += zip(axes, case.inputs[name].shape, strict=True)
        for sizes in self._solutions(equations, {}):
            return sizes
        raise InvalidCall("inputs: must have the shapes that the op declares, in the chosen sizes")

    def _solutions(self, equations: list[tuple[Expression, int]], known: Sizes) -> Iterator[Sizes]:
        open_ones = []
        for axis, size in equations:
            if names := [name for name in axis.names if name not in known]:
                open_ones.append((names, axis, size))
            elif axis.at(known) != size:
                return
        if not open_ones:
            yield from [known] if self.allows(known) else ()
            return
        names, axis, size = min(open_ones, key=lambda each: (len(each[0]), len(each[1].names)))
        name = next((name for name in names if name in self.choices), names[0])
        tried: Any = axis.solutions(name, known, size)
        if names[1:]:
            tried = self.choices.get(name) or range(1, max(size, 1) + 1)
        for each in tried:
            yield from self._solutions([x[1:] for x in open_ones], {**known, name: each})

    def require_fit(self, case: Case) -> None:
        """Raise InvalidCall unless the case has these shapes and values."""
        sizes = self.sizes_in(case)
        for name, values in self.values.items():
            require(all_of(values.holds(case.inputs[name], sizes)), f"inputs.{name}: out of range")

    def cuts(self, case: Case) -> Iterator[Case]:
        """Yield the case with one named axis shorter, in every input that has it."""
        sizes = self.sizes_in(case)
        for name, size in sizes.items():
            steps = [b.at(sizes) for axis in self._every_axis for _, b in axis.divisions]
            lengths = (1, size // 2, size - 1, *(size - step for step in steps))
            for length in filter(range(1, size).__contains__, (*lengths, *self._few_choices(name))):
                shorter = self.fitted({**sizes, name: length})
                if shorter[name] < size and self.allows(shorter):
                    yield from (self.cut(case, shorter, from_end) for from_end in (False, True))

    def _few_choices(self, name: str) -> Sequence[int]:
        return self.choices.get(name, ())[:8]

    def cut(self, case: Case, sizes: Sizes, from_end: bool = False) -> Case:
        inputs = {}
        for name, shape in self.at(sizes).items():
            x = case.inputs[name]
            starts = (had - n if from_end else 0 for had, n in zip(x.shape, shape, strict=True))
            window: Any = (*(slice(at, at + n) for at, n in zip(starts, shape, strict=True)), ...)
            x = x[window]
            inputs[name] = self.values[name].clipped(x, sizes) if name in self.values else x
        return case.with_inputs(inputs)

    def drawn(self, draw: Draw) -> Sizes:
        """Return sizes in the draw's theme. Only the axes with no choices are cut to fit."""
        chosen = {name: draw.pick(*sizes) for name, sizes in self.choices.items()}
        names = [name for name in self.names if name not in chosen]
        least = self.largest(chosen)
        if draw.theme is not Theme.MODEL or not names:
            sizes = dict(zip(names, draw.sizes(len(names)), strict=True))
            while self.largest(sizes | chosen) > max(_SMALL_ELEMENTS, 5 * least):
                sizes = halved(sizes)
            return self.fitted(sizes | chosen)
        long = draw.pick(names[-1], *names)
        sizes = {name: draw.pick(*(FEATURES if name == long else CHANNELS)) for name in names}
        most = max(MODEL_ELEMENTS, 16 * least)
        while self.largest(sizes | chosen) > most or math.prod(sizes.values()) > _MOST_WORK:
            # The widest of the others; once all are narrow, the first, which is likely a batch.
            others = [name for name in sizes if name != long and sizes[name] > 1]
            name = max(others, key=lambda name: max(sizes[name], min(CHANNELS)), default=long)
            sizes[name] = (sizes[name] + 1) // 2
        return self.fitted(sizes | chosen)


def _axis(word: str) -> Expression:
    try:
        axis = Expression.parse(word)
        if axis.names or axis.at({}) >= 0:
            return axis
    except ValueError:
        pass
    raise UsageError(f"{word!r:.60} is no axis; write a name, a number, or as in 4*n, k/8 or n+1")


def _require_room(values: Values, dtype: str) -> None:
    row = DTYPES[dtype]
    if not row.is_real:
        raise UsageError(f"a {dtype} input has no range; leave it out")
    if not values.names and (ends := values.ends(dtype, {}))[0] > ends[1]:
        raise UsageError(f"no {dtype} lies from {values.low} up to {values.high}; widen that")
    for value in values.also if row.is_integer else ():
        if not row.lowest <= value <= row.largest or value % 1:
            raise UsageError(f"{value} is no {dtype}; remove it from `also`")


def halved(sizes: Sizes) -> dict[str, int]:
    """Return the sizes with the largest halved."""
    largest = max(sizes, key=sizes.__getitem__, default="")
    return {name: (size + 1) // 2 if name == largest else size for name, size in sizes.items()}
