"""Shapes with named axes, such as {"x": "rows width"}: their sizes, and how those shrink."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...core import DTYPES, MAX_RANK, Case, Shape
from ...core.errors import UsageError, unknown
from ..drawing import Draw, Theme
from ..drawing.draw import CHANNELS, FEATURES, MODEL_ELEMENTS
from ..op import require

Shapes = Mapping[str, str | int | Sequence[str | int]]
Sizes = Mapping[str, int]  # by the axis's name
Choices = Mapping[str, int | Sequence[int]]  # the only sizes that these axes may have

MOST_FIXED = 2**24  # elements of one input, with each named axis at 1
_AXIS = re.compile(r"(?P<fixed>[0-9]{1,9})|(?:(?P<factor>[1-9][0-9]{0,8})\*)?(?P<name>[^\W\d]\w*)")
_MOST_CHOICES = 2**17
_SMALL_ELEMENTS = 12_000
_MOST_WORK = 2**23  # the product of all axes, as in a matrix product


@dataclass(frozen=True)
class _Axis:
    factor: int
    name: str = ""  # with none, the factor is the size


@dataclass(frozen=True, eq=False)
class NamedShapes:
    axes: Mapping[str, Sequence[_Axis]]  # by input
    dtypes: Mapping[str, str]  # of the inputs that have one of their own
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by axis, the least first

    @classmethod
    def parse(cls, shapes: Shapes) -> Self:
        if not isinstance(shapes, Mapping):
            raise UsageError('shapes: must name each input, as in {"x": "rows width"}')
        axes: dict[str, list[_Axis]] = {}
        dtypes: dict[str, str] = {}
        for name, written in shapes.items():
            listed = written if isinstance(written, list | tuple) else [written]
            dtype, _, words = " ".join(map(str, listed)).replace(",", " ").rpartition(":")
            if dtype and dtypes.setdefault(name, dtype.strip()) not in DTYPES:
                raise UsageError(f"shapes[{name!r}]: {unknown('dtype', dtype, DTYPES)}")
            axes[name] = own = [_axis(name, word) for word in words.split()]
            if len(own) > MAX_RANK or math.prod(axis.factor for axis in own) > MOST_FIXED:
                limit = f"{MAX_RANK} axes and {MOST_FIXED:,} elements"
                raise UsageError(f"shapes[{name!r}]: past the limit of {limit}; make it smaller")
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

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(a.name for axes in self.axes.values() for a in axes if a.name))

    def at(self, sizes: Sizes) -> dict[str, Shape]:
        return {
            name: tuple(axis.factor * sizes.get(axis.name, 1) for axis in axes)
            for name, axes in self.axes.items()
        }

    def sizes_in(self, case: Case) -> Sizes:
        """Return the size of each named axis. Raises InvalidCall if the case has other shapes."""
        shapes = {name: x.shape for name, x in case.inputs.items()}
        sizes = {
            axis.name: size // axis.factor
            for name, axes in self.axes.items()
            for axis, size in zip(axes, shapes.get(name, ()), strict=False)
            if axis.name
        }
        require(shapes == self.at(sizes), "inputs: must have the shapes that the op declares")
        chosen = all(sizes[name] in choices for name, choices in self.choices.items())
        require(chosen, "inputs: must have the sizes that were chosen")
        return sizes

    def cuts(self, case: Case) -> Iterator[Case]:
        """Yield the case with one named axis shorter, in every input that has it."""
        for name, size in self.sizes_in(case).items():
            for start, stop in (
                (0, 1),
                (0, size // 2),
                (size // 2, size),
                (0, size - 1),
                (1, size),
                *((0, choice) for choice in self.choices.get(name, ())[:8]),
            ):
                if 0 < stop - start < size:
                    windows = {
                        each: tuple(
                            slice(start * a.factor, stop * a.factor)
                            if a.name == name
                            else slice(None)
                            for a in axes
                        )
                        for each, axes in self.axes.items()
                    }
                    yield case.with_inputs(
                        {n: case.inputs[n][(*w, ...)] for n, w in windows.items()}
                    )

    def largest(self, sizes: Sizes) -> int:
        return max(map(math.prod, self.at(sizes).values()), default=1)

    def drawn(self, draw: Draw) -> Sizes:
        """Return sizes in the draw's theme. Only the axes with no choices are cut to fit."""
        chosen = {name: draw.pick(*sizes) for name, sizes in self.choices.items()}
        names = [name for name in self.names if name not in chosen]
        least = self.largest(chosen)
        if draw.theme is not Theme.MODEL or not names:
            sizes = dict(zip(names, draw.sizes(len(names)), strict=True))
            while self.largest(sizes | chosen) > max(_SMALL_ELEMENTS, 5 * least):
                sizes = halved(sizes)
            return sizes | chosen
        long = draw.pick(names[-1], *names)
        sizes = {name: draw.pick(*(FEATURES if name == long else CHANNELS)) for name in names}
        most = max(MODEL_ELEMENTS, 16 * least)
        while self.largest(sizes | chosen) > most or math.prod(sizes.values()) > _MOST_WORK:
            # The widest of the others; once all are narrow, the first, which is likely a batch.
            others = [name for name in sizes if name != long and sizes[name] > 1]
            name = max(others, key=lambda name: max(sizes[name], min(CHANNELS)), default=long)
            sizes[name] = (sizes[name] + 1) // 2
        return sizes | chosen


def _axis(name: str, word: str) -> _Axis:
    if not (found := _AXIS.fullmatch(word)):
        raise UsageError(
            f"shapes[{name!r}]: {word!r} is no axis; write a name, a number, or a multiple like 4*n"
        )
    return _Axis(int(found["fixed"] or found["factor"] or 1), found["name"] or "")


def halved(sizes: Sizes) -> dict[str, int]:
    """Return the sizes with the largest halved."""
    largest = max(sizes, key=sizes.__getitem__, default="")
    return {name: (size + 1) // 2 if name == largest else size for name, size in sizes.items()}
