"""Slice and StridedSlice."""

from collections.abc import Iterator
from functools import partial
from types import EllipsisType
from typing import Annotated, Any, NamedTuple, TypeAlias

from ...core import Array, Case
from ..drawing import Call, Draw
from ..drawing.draw import MAX_RANK
from ..op import Kind, op, require
from ..signature import Role
from .shaping import ANY_OR_STRING

# One number for the first axis, or a list for the first few.
LeadingAxes: TypeAlias = Annotated[int | list[int] | None, Role.PER_AXIS]

_MASKS = ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask")
_FAR = 2**31 - 1  # how converted models say "to the end"


def _span(draw: Draw, length: int) -> tuple[int, int]:
    """The start and size of a part of an axis; it is seldom empty unless the axis is."""
    if not length or draw.one_in(32):
        return draw.integer(0, length), 0
    start = draw.integer(0, length - 1)
    return start, length - start if draw.one_in(3) else draw.integer(1, length - start)


def _slice_calls(draw: Draw) -> Call:
    shape = draw.shape(1)
    spans = [(0, length) if draw.one_in(4) else _span(draw, length) for length in shape]
    if draw.one_in(3):
        # One run of memory, which kernels share or copy whole.
        cut = draw.integer(0, len(shape) - 1)
        spans[:cut] = [(start, min(size, 1)) for start, size in spans[:cut]]
        spans[cut + 1 :] = [(0, length) for length in shape[cut + 1 :]]
    begin: Any = [start for start, _ in spans]
    size: Any = [
        -1 if start + count == length and draw.flag() else count
        for (start, count), length in zip(spans, shape, strict=True)
    ]
    if draw.one_in(4):
        begin = draw.pick(begin[0], begin[: draw.integer(1, len(shape))])
    if draw.one_in(4):
        size = draw.pick(None, size[0], size[: draw.integer(1, len(shape))])
    return Call({"x": draw.tensor(shape)}, {"begin": begin, "size": size})


def _completed(entries: int | list[int] | None, rank: int, rest: int, field: str) -> list[int]:
    listed = [] if entries is None else [entries] if isinstance(entries, int) else entries
    require(len(listed) <= rank, f"attrs.{field}: has more entries than x has axes")
    return listed + [rest] * (rank - len(listed))


def _window(x: Array, begin: LeadingAxes, size: LeadingAxes) -> tuple[slice, ...]:
    require(x.ndim, "inputs.x: must not be a scalar")
    require(begin is not None, "attrs.begin: must be a number or a list")
    starts, sizes = _completed(begin, x.ndim, 0, "begin"), _completed(size, x.ndim, -1, "size")
    window = []
    for start, count, length in zip(starts, sizes, x.shape, strict=True):
        stop = length if count == -1 else start + count
        require(0 <= start <= stop <= length, "attrs.size: the slice must lie within x")
        window.append(slice(start, stop))
    return tuple(window)


def _slice_shrinks(case: Case) -> Iterator[Case]:
    """Spell the attributes out, and cut away what lies before the slice."""
    x = case.inputs["x"]
    window = _window(x, **case.attrs)
    begin, size = [part.start for part in window], [part.stop - part.start for part in window]
    yield case.with_attrs({"begin": begin, "size": size})
    for axis, start in enumerate(begin):
        for cut in sorted({start, start - 1, start // 2} - {0, -1}, reverse=True):
            moved = [*begin[:axis], start - cut, *begin[axis + 1 :]]
            rest = x[(slice(None),) * axis + (slice(cut, None),)]
            yield case.with_inputs({"x": rest}).with_attrs({"begin": moved})


def _slice_traits(case: Case) -> Iterator[str]:
    if any(part.start for part in _window(case.inputs["x"], **case.attrs)):
        yield "offset"


_slicing = partial(op, dtypes=ANY_OR_STRING, kind=Kind.MOVES)


@_slicing("Slice", _slice_calls, fills=2, shrinks=_slice_shrinks, traits=_slice_traits)
def slice_of(x: Array, *, begin: LeadingAxes, size: LeadingAxes = None) -> Array:
    return x[_window(x, begin, size)]


class _Entry(NamedTuple):
    """One place of a strided slice's specification, with the masks that have its bit set."""

    begin: int
    end: int
    stride: int
    masks: frozenset[str] = frozenset()

    def subscript(self) -> EllipsisType | int | slice | None:
        if "ellipsisMask" in self.masks:
            return ...
        if "newAxisMask" in self.masks:
            return None
        if "shrinkAxisMask" in self.masks:
            require(self.stride > 0, "attrs.strides: must be positive on an axis that is shrunk")
            return self.begin
        begin = None if "beginMask" in self.masks else self.begin
        return slice(begin, None if "endMask" in self.masks else self.end, self.stride)


def _entries(
    begin: list[int], end: list[int], strides: list[int] | None, **masks: int
) -> list[_Entry]:
    strides = [1] * len(begin) if strides is None else strides
    require(len(begin) == len(end) == len(strides), "attrs: begin, end and strides must match")
    require(all(strides), "attrs.strides: must not be zero")
    require(min(masks.values()) >= 0, "attrs: a mask must not be negative")
    require(masks["ellipsisMask"] >> len(begin) == 0, "attrs.ellipsisMask: is longer than begin")
    return [
        _Entry(*numbers, frozenset(name for name, mask in masks.items() if mask >> place & 1))
        for place, numbers in enumerate(zip(begin, end, strides, strict=True))
    ]


def _attributes(entries: list[_Entry]) -> dict[str, Any]:
    return {
        "begin": [entry.begin for entry in entries],
        "end": [entry.end for entry in entries],
        "strides": [entry.stride for entry in entries],
    } | {
        name: sum(1 << place for place, entry in enumerate(entries) if name in entry.masks)
        for name in _MASKS
    }


def _axis_entry(draw: Draw, length: int, strided: bool) -> _Entry:
    if length and draw.one_in(5):
        index = draw.integer(-length, length - 1)
        end = draw.pick(index + 1, index + 1, index + 1, 0)  # a shrunk axis ignores its end
        return _Entry(index, end, 1, frozenset({"shrinkAxisMask"}))
    stride = draw.pick(1, 1, 2, 2, 3, -1, -1, -2, -3, length + 1) if strided else 1
    start, size = (0, length) if draw.one_in(4) else _span(draw, length)
    places = [start, start + size] if stride > 0 else [start + size - 1, start - 1]
    if draw.one_in(32):
        places.reverse()

    def spelt(place: int) -> int:
        if place >= length:
            return draw.pick(length, length, length + 2, _FAR)
        if place < 0 or (place == 0 and stride > 0 and draw.one_in(6)):
            return draw.pick(-length - 1, -length - 3, -_FAR - 1)
        return place - length if draw.one_in(3) else place

    masks = frozenset(name for name in ("beginMask", "endMask") if draw.one_in(4))
    return _Entry(spelt(places[0]), spelt(places[1]), stride, masks)


def _marker(draw: Draw, mask: str) -> _Entry:
    """An ellipsis or a new axis. Its numbers are ignored, and Python's slicing passes zeros."""
    numbers = (draw.integer(-1, 2), draw.integer(-1, 3), 1) if draw.one_in(4) else (0, 0, 1)
    return _Entry(*numbers, frozenset({mask}))


def _strided_calls(draw: Draw) -> Call:
    shape, strided = draw.shape(), not draw.one_in(3)
    entries = [_axis_entry(draw, length, strided) for length in shape]
    if draw.one_in(3) or not entries:
        start = draw.integer(0, len(shape))
        entries[start : draw.integer(start, len(shape))] = [_marker(draw, "ellipsisMask")]
    elif draw.one_in(4):
        entries = entries[: draw.integer(1, len(shape))]
    for _ in range(min(draw.pick(0, 0, 0, 1, 1, 2), MAX_RANK - len(shape))):
        entries.insert(draw.integer(0, len(entries)), _marker(draw, "newAxisMask"))
    unstated = {"strides": None} if not strided and draw.one_in(4) else {}
    return Call({"x": draw.tensor(shape)}, _attributes(entries) | unstated)


def _strided_shrinks(case: Case) -> Iterator[Case]:
    """Drop an entry, alone or with an axis of x; or clear one of its mask bits."""
    x, entries = case.inputs["x"], _entries(**case.attrs)
    lower = [x[(slice(None),) * axis + (0, ...)] for axis in range(x.ndim) if x.shape[axis]]
    for place, entry in enumerate(entries):
        before, after = entries[:place], entries[place + 1 :]
        for rest in (*lower, x) if before or after else ():
            yield Case(case.op, {"x": rest}, _attributes(before + after))
        for name in sorted(entry.masks):
            cleared = entry._replace(masks=entry.masks - {name})
            yield case.with_attrs(_attributes([*before, cleared, *after]))
    yield from (case.with_inputs({"x": rest}) for rest in lower)


def _strided_traits(case: Case) -> Iterator[str]:
    yield from (name for name in _MASKS if case.attrs[name])


@_slicing("StridedSlice", _strided_calls, fills=1, shrinks=_strided_shrinks, traits=_strided_traits)
def strided_slice(
    x: Array,
    *,
    begin: list[int],
    end: list[int],
    strides: list[int] | None = None,
    beginMask: int = 0,
    endMask: int = 0,
    ellipsisMask: int = 0,
    newAxisMask: int = 0,
    shrinkAxisMask: int = 0,
) -> Array:
    masks = (beginMask, endMask, ellipsisMask, newAxisMask, shrinkAxisMask)
    entries = _entries(begin, end, strides, **dict(zip(_MASKS, masks, strict=True)))
    subscripts = tuple(entry.subscript() for entry in entries)
    return x[subscripts if ... in subscripts else (*subscripts, ...)]
