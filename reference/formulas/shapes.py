"""Shapes with named axes, such as {"x": "rows width"}: their calls, and how those shrink."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from ...core.case import Case
from ...core.dtypes import DTYPES
from ...core.errors import InvalidCall, UsageError, unknown
from ...core.tensors import MAX_RANK, Array, Shape
from ..drawing.draw import CHANNELS, FEATURES, MODEL_ELEMENTS, Call, Draw, Tensor, Theme
from ..drawing.values import Filler, Palette
from ..op import Op, require
from .tracked import NotCovered

Shapes = Mapping[str, str | int | Sequence[str | int]]
Sizes = Mapping[str, int]  # by the axis's name

MOST_FIXED = 2**24  # elements of one input, with each named axis at 1
_AXIS = re.compile(r"(?P<fixed>[0-9]{1,9})|(?:(?P<factor>[1-9][0-9]{0,8})\*)?(?P<name>[^\W\d]\w*)")
_SMALL_ELEMENTS = 12_000
_MOST_WORK = 2**23  # the product of all axes, as in a matrix product
_MOST_BETWEEN = 2**20  # elements of a value inside the formula
_HALVINGS = 6
# Three such factors stay in float32's range, in whichever order a kernel multiplies them.
_REACH = 2.0**40


@dataclass(frozen=True)
class _Axis:
    factor: int
    name: str = ""  # with none, the factor is the size


@dataclass(frozen=True, eq=False)
class NamedShapes:
    axes: Mapping[str, Sequence[_Axis]]  # by input
    dtypes: Mapping[str, str]  # of the inputs that have one of their own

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
        if draw.theme is not Theme.MODEL or not self.names:
            sizes = dict(zip(self.names, draw.sizes(len(self.names)), strict=True))
            while self.largest(sizes) > max(_SMALL_ELEMENTS, 5 * self.largest({})):
                sizes = _halved(sizes)
            return sizes
        long = draw.pick(self.names[-1], *self.names)
        picked = [draw.pick(*(FEATURES if name == long else CHANNELS)) for name in self.names]
        sizes = dict(zip(self.names, picked, strict=True))
        most = max(MODEL_ELEMENTS, 16 * self.largest({}))
        while self.largest(sizes) > most or math.prod(sizes.values()) > _MOST_WORK:
            # The widest of the others; once all are narrow, the first, which is likely a batch.
            others = [name for name in sizes if name != long and sizes[name] > 1]
            name = max(others, key=lambda name: max(sizes[name], min(CHANNELS)), default=long)
            sizes[name] = (sizes[name] + 1) // 2
        return sizes


def _axis(name: str, word: str) -> _Axis:
    if not (found := _AXIS.fullmatch(word)):
        raise UsageError(
            f"shapes[{name!r}]: {word!r} is no axis; write a name, a number, or a multiple like 4*n"
        )
    return _Axis(int(found["fixed"] or found["factor"] or 1), found["name"] or "")


def _halved(sizes: Sizes) -> dict[str, int]:
    largest = max(sizes, key=sizes.__getitem__, default="")
    return {name: (size + 1) // 2 if name == largest else size for name, size in sizes.items()}


def _values(filler: Filler, dtype: str, shape: Shape) -> Array:
    values = filler.fill(dtype, shape)
    if not DTYPES[dtype].is_float:
        return values
    wide = values.astype(np.float64)
    if filler.palette in (Palette.NORMAL, Palette.ONE_SIGN):
        wide = wide * filler.rng.choice([1, 1, 1, 2.0**-6, 2.0**-12])  # where an epsilon counts
    ordinary = np.isfinite(wide) & (wide != 0)
    return np.where(ordinary, np.sign(wide) * np.clip(np.abs(wide), 1 / _REACH, _REACH), wide)


def with_shapes(op: Op, shapes: NamedShapes) -> Op:
    """Return the op with calls of these shapes only. Raises UsageError if they don't fit it."""

    def run(sizes: Sizes, **limit: Any) -> None:
        inputs = {
            name: np.ones(shape, DTYPES[shapes.dtypes.get(name, op.dtypes[0])].numpy)
            for name, shape in shapes.at(sizes).items()
        }
        op.values_of(op.complete(Case(op.name, inputs)), **limit)

    @cache
    def takes(*sizes: tuple[str, int]) -> bool:
        with suppress(InvalidCall):
            run(dict(sizes), limit=max(_MOST_BETWEEN, 4 * shapes.largest(dict(sizes))))
            return True
        return False

    def calls(draw: Draw) -> Call:
        sizes = shapes.drawn(draw)
        for _ in range(_HALVINGS):
            if takes(*sizes.items()):
                break
            sizes = {name: size or 1 for name, size in _halved(sizes).items()}
        else:
            sizes = known
        dtypes = dict.fromkeys(shapes.axes, draw.dtype) | dict(shapes.dtypes)
        return Call({n: Tensor(dtypes[n], shape, _values) for n, shape in shapes.at(sizes).items()})

    known = _sizes_that_fit(op, shapes, run)
    return replace(op, strategy=calls, shrinks=shapes.cuts, rule=shapes.sizes_in)


def _sizes_that_fit(op: Op, shapes: NamedShapes, run: Callable[[Sizes], None]) -> Sizes:
    """Try sizes that all differ, so that axes which must share a name show: odd ones, then even."""
    errors = []
    for first in (3, 4):
        sizes = {name: first + 2 * place for place, name in enumerate(shapes.names)}
        try:
            run(sizes)
            return sizes
        except NotCovered as error:
            raise UsageError(f"{op.name}: {error}") from None
        except InvalidCall as error:
            at = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.at(sizes).items())
            errors.append(f"with {at}: {error}")
    raise UsageError(
        f"shapes don't fit {op.name}, {errors[0]}. Give each input its axes in `shapes`, "
        "and one name to those that must be equal"
    )
