"""The calls of an op whose inputs have named axes: their sizes, values and indices."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from ...core import DTYPES, MAX_ELEMENTS, Array, Case, Shape
from ...core.errors import InvalidCall, UsageError
from ..drawing import Call, Draw, Filler, Palette, Tensor, Values
from ..op import Op, require
from .expressions import Sizes
from .shapes import NamedShapes, halved
from .tracked import NotCovered
from .values import index_values, unit_normal

_MOST_BETWEEN = 2**20  # elements of a value inside the formula
_HALVINGS = 6
# Three such factors stay in float32's range, in whichever order a kernel multiplies them.
_REACH = 2.0**40
# Each is odd and just past a power of two, so that it needs one more tile. The first that fits is
# taken: for one axis alone, for two together, and for all.
_ONE_AXIS = (66_001, 33_001, 16_411, 8_209, 4_099, 2_053, 1_031)
_TWO_AXES = (521, 261, 133)
_ALL_AXES = (133, 67)
_MOST_LARGE = 2**19  # elements of one input
_MOST_LARGE_WORK = 2**25  # the product of all axes
_MOST_PAIRS = 10


class Calls:
    """The calls of an op in these shapes. Raises UsageError if they don't fit it."""

    def __init__(self, op: Op, shapes: NamedShapes) -> None:
        self._op, self._shapes = op, shapes
        self._taken: dict[object, bool] = {}
        self._integers = [name for name, dtype in shapes.dtypes.items() if DTYPES[dtype].is_integer]
        self._known = self._sizes_that_fit()
        # An integer input is an index if the formula refuses the largest value in it.
        self._indices = [
            name
            for name in self._integers
            if name not in shapes.values
            and not self._takes(self._known, name, int(DTYPES[shapes.dtypes[name]].largest))
        ]

    @property
    def op(self) -> Op:
        """The op with these calls only."""
        return replace(
            self._op,
            strategy=self._drawn,
            large_calls=self._large,
            shrinks=self._shapes.cuts,
            rule=self._shapes.require_fit,
        )

    def _drawn(self, draw: Draw) -> Call:
        sizes = self._shapes.drawn(draw)
        chosen = {name: sizes[name] for name in self._shapes.choices}
        for _ in range(_HALVINGS):
            if self._takes(sizes):
                return self._call(draw.dtype, sizes, self._data)
            free = {name: size for name, size in sizes.items() if name not in chosen}
            sizes = self._shapes.fitted({n: size or 1 for n, size in halved(free).items()} | chosen)
        return self._call(draw.dtype, self._known, self._data)

    def _groups(self, dtype: str) -> list[tuple[Sequence[str], Sequence[int]]]:
        """Return each axis, each two, and all, with the lengths that they are to have together."""
        names = self._free_axes[::-1]
        groups: list[tuple[Sequence[str], Sequence[int]]] = [((n,), _ONE_AXIS) for n in names]
        if DTYPES[dtype].largest < _ONE_AXIS[0]:  # a mean over more than it can count is unjudged
            groups += [((name,), _ONE_AXIS[1:]) for name in names]
        groups += [(pair, _TWO_AXES) for pair in list(combinations(names, 2))[:_MOST_PAIRS]]
        return groups + ([(names[:3], _ALL_AXES)] if names[2:] else [])

    @property
    def _free_axes(self) -> list[str]:
        return [name for name in self._shapes.names if name not in self._shapes.choices]

    def _sizes(self, group: Sequence[str], length: int, rest: int, choice: int) -> Sizes:
        """Return sizes with the group's axes long. `choice` is a place in each list of choices."""
        chosen = {name: sizes[choice] for name, sizes in self._shapes.choices.items()}
        free = dict.fromkeys(self._free_axes, rest) | dict.fromkeys(group, length)
        return self._shapes.fitted(free | chosen)

    def _large(self, dtype: str) -> Iterator[Call]:
        for group, lengths in self._groups(dtype):
            candidates = (
                self._sizes(group, length, rest, choice)
                for length in lengths
                for choice in (-1, 0)
                for rest in (2, 1)
            )
            if sizes := next(filter(self._is_affordable, candidates), None):
                yield self._call(dtype, sizes, unit_normal)

    def _is_affordable(self, sizes: Sizes) -> bool:
        fits = self._shapes.largest(sizes) <= _MOST_LARGE
        return fits and math.prod(sizes.values()) <= _MOST_LARGE_WORK and self._takes(sizes)

    def _call(self, dtype: str, sizes: Sizes, data: Values) -> Call:
        values = {name: _indices(self._limit(sizes, name)) for name in self._indices}
        for name, own in self._shapes.values.items():  # a large size has only one case
            values[name] = partial((own if data is self._data else own.ordinary).fill, sizes)
        return Call(
            {
                name: Tensor(self._shapes.dtypes.get(name, dtype), shape, values.get(name, data))
                for name, shape in self._shapes.at(sizes).items()
            }
        )

    @staticmethod
    def _data(filler: Filler, dtype: str, shape: Shape) -> Array:
        values = filler.fill(dtype, shape)
        if not DTYPES[dtype].is_float:
            return values
        wide = values.astype(np.float64)
        if filler.palette in (Palette.NORMAL, Palette.ONE_SIGN):  # small too, so an epsilon counts
            wide = wide * filler.rng.choice([1, 1, 1, 2.0**-6, 2.0**-12])
        ordinary = np.isfinite(wide) & (wide != 0)
        return np.where(ordinary, np.sign(wide) * np.clip(np.abs(wide), 1 / _REACH, _REACH), wide)

    def _limit(self, sizes: Sizes, index: str) -> int:
        """Return the size of the axis that an input indexes: the largest that the formula takes."""
        shapes = self._shapes.at(sizes).values()
        lengths = {math.prod(s[a:b]) for s in shapes for a, b in combinations(range(len(s) + 1), 2)}
        most = int(DTYPES[self._shapes.dtypes[index]].largest) + 1
        fitting = sorted({min(length, most) for length in lengths if length}, reverse=True)
        return next((length for length in fitting if self._takes(sizes, index, length - 1)), 1)

    def _takes(self, sizes: Sizes, name: str = "", value: int = 0) -> bool:
        """Say whether the formula runs at these sizes, with one input filled with `value`."""
        if (key := (*sizes.items(), name, value)) not in self._taken:
            self._taken[key] = False
            with suppress(InvalidCall):
                self._run(sizes, {name: value}, max(_MOST_BETWEEN, 4 * self._shapes.largest(sizes)))
                self._taken[key] = True
        return self._taken[key]

    def _run(self, sizes: Sizes, fills: Mapping[str, int], limit: int = MAX_ELEMENTS) -> None:
        self._op.values_of(self._plain_case(sizes, fills), limit)

    def _plain_case(self, sizes: Sizes, fills: Mapping[str, int]) -> Case:
        """Return a case whose inputs each hold one value. Raises InvalidCall for unfit sizes."""
        op, shapes, inputs = self._op, self._shapes, {}
        require(shapes.allows(sizes), "a division leaves a remainder, or an axis is negative")
        fills = dict.fromkeys(self._integers, 0) | dict(fills)  # 0 is an index of any axis
        for name, shape in shapes.at(sizes).items():
            dtype, value = shapes.dtypes.get(name, op.dtypes[0]), fills.get(name, 1)
            if name in shapes.values:
                least, most = shapes.values[name].ends(dtype, sizes)
                require(least <= most, f"no value of {name} lies in its range")
                value = min(max(value, least), most)
            inputs[name] = np.broadcast_to(np.array(value, DTYPES[dtype].numpy), shape)
        return op.complete(Case(op.name, inputs))

    def _sizes_that_fit(self) -> Sizes:
        """Try sizes that all differ, so that axes which must share a name show: odd, then even."""
        errors, shapes = [], self._shapes
        for first, choice in ((3, 0), (4, 0), (4, -1)):
            free = {name: first + 2 * place for place, name in enumerate(shapes.names)}
            sizes = shapes.fitted(
                free | {name: own[choice] for name, own in shapes.choices.items()}
            )
            try:
                self._run(sizes, {})
                return sizes
            except NotCovered as error:
                raise UsageError(f"{self._op.name}: {error}") from None
            except InvalidCall as error:
                at = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.at(sizes).items())
                errors.append(f"with {at}: {error}")
        raise UsageError(
            f"shapes don't fit {self._op.name}, {errors[0]}. Give each input its axes in `shapes`, "
            "and one name to those that must be equal"
        )


def _indices(limit: int) -> Values:
    return lambda filler, dtype, shape: index_values(filler, shape, 0, limit - 1)
