"""The steps of a formula that only move elements, or make an array like another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..bounds import Bounded
from .tracked import REARRANGING, RULES, Tracked, as_floats, covers, holds_floats, settled, tracked

_MOVES = (
    *("reshape", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims"),
    *("ravel", "copy", "broadcast_to", "atleast_1d", "atleast_2d", "sliding_window_view"),
    *("flip", "fliplr", "flipud", "roll", "tile", "repeat", "take", "take_along_axis"),
    *("tril", "triu", "diag", "diagonal", "split", "array_split", "unstack"),
)
_JOINS = ("concatenate", "stack", "hstack", "vstack")
_MEASURES = ("shape", "ndim", "size")
_LIKES = ("zeros_like", "ones_like", "empty_like", "full_like")
_COPYING_PADS = ("edge", "reflect", "symmetric", "wrap")
REARRANGING.update(_MOVES, _JOINS, _MEASURES, _LIKES, ["pad"])


@covers(*_MOVES)
def move(func: Callable[..., Any], x: Any, /, *options: Any, **named: Any) -> Any:
    options, named = settled(options), settled(named)
    if not isinstance(x, Tracked):
        return func(x, *options, **named)
    return x.moved(lambda array: func(array, *options, **named))


@covers(*_JOINS)
def join(func: Callable[..., Any], arrays: Sequence[Any], /, *options: Any, **named: Any) -> Any:
    first = next(x for x in arrays if isinstance(x, Tracked))
    for keyword in named.keys() - {"axis"}:
        first.run.refuse(f"numpy.{func.__name__} with `{keyword}`")
    parts = as_floats(*arrays)[1] if holds_floats(arrays) else [tracked(first, x) for x in arrays]
    value = func([x.value for x in parts], *options, **named)
    result = Bounded(value, "", func([x.error for x in parts], *options, **named))
    return Tracked.of(
        first.run, result, parts[0].type_name if parts[0].is_float else value.dtype.name
    )


@covers("pad")
def pad(
    func: Callable[..., Any], x: Tracked, pad_width: Any, mode: str = "constant", **more: Any
) -> Any:
    if mode in _COPYING_PADS and not more:
        return x.moved(lambda array: func(array, pad_width, mode))
    if mode != "constant":
        x.run.refuse(f"numpy.pad with mode={mode!r} and these options")
    filler = tracked(x, more.get("constant_values", 0))
    value = func(x.value, pad_width, constant_values=filler.value)
    error = func(x.error, pad_width, constant_values=filler.error)
    return Tracked.of(x.run, Bounded(value, "", error), x.type_name)


@covers(*_MEASURES)
def measure(func: Callable[..., Any], x: Tracked, /, *options: Any, **named: Any) -> Any:
    return func(x.value, *options, **named)


@covers(*_LIKES)
def like(func: Callable[..., Any], x: Tracked, /, *options: Any, **named: Any) -> Tracked:
    if func is np.full_like:
        filler, *rest = options or [named.pop("fill_value")]
    else:
        filler, rest = int(func is np.ones_like), list(options)
    blank = np.zeros_like(np.broadcast_to(np.zeros((), x.dtype), x.shape), *rest, **named)
    result = Tracked.exact(x.run, blank)
    result[...] = filler
    return result


RULES["diff"] = lambda a, axis=-1: np.subtract(
    np.take(a, range(1, a.shape[axis]), axis), np.take(a, range(a.shape[axis] - 1), axis)
)
