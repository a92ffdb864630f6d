"""The ops that view, move, convert or create tensors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....core import DTYPES, Array, Case, Shape
from ...drawing import Call, Draw, Tensor
from ...op import Kind, require, require_shape
from ..layout import along, split, strided
from ..table import table
from . import promotion
from .declaring import EVERY, NUMBERS, Meaning, declare_ops
from .drawing import is_float, number, one_tensor, resized, some_axes, some_dtype

Attributes = dict[str, Any]
_END = 2**63 - 1  # of a slice, as the exporter writes it


def _moves(
    names: str,
    attrs: Callable[[Draw, Shape], Attributes],
    function: Callable[..., Any] | None = None,
    ranks: tuple[int, int] = (1, 5),
    empty: bool = True,
    **details: Any,
) -> None:
    calls = one_tensor(attrs, *ranks, empty=empty)
    declare_ops(names, calls, EVERY, Meaning(function, "plain"), **details)


def _axis(draw: Draw, shape: Shape) -> Attributes:
    return {"dim": draw.axis(len(shape))}


def new_shape(draw: Draw, shape: Shape) -> list[int]:
    sizes = draw.permutation(shape)
    cut = draw.integer(0, len(sizes))
    sizes = draw.pick(sizes, [math.prod(sizes[:cut]), *sizes[cut:]], [*sizes, 1])
    return [-1, *sizes[1:]] if all(sizes) and draw.one_in(3) else sizes


def _flattened(x: Array, start: int, end: int) -> Array:
    first, last = (range(max(x.ndim, 1))[axis] for axis in (start, end))
    require(first <= last, "attrs.start_dim: must not follow end_dim")
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


def _flatten(draw: Draw, shape: Shape) -> Attributes:
    start = draw.integer(0, len(shape) - 1)
    return {"start_dim": start, "end_dim": draw.pick(-1, draw.integer(start, len(shape) - 1))}


def _unflatten(draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    factor = draw.pick(*(n for n in range(1, 9) if not size % n))
    return {"dim": axis, "sizes": [factor, draw.pick(-1, size // factor)]}


def _unflattened(x: Array, dim: int, sizes: Sequence[int]) -> Array:
    return x.reshape(*x.shape[: range(x.ndim)[dim]], *sizes, *x.shape[dim % x.ndim + 1 :])


def _two_axes(first: str, second: str, draw: Draw, shape: Shape) -> Attributes:
    a, b, *_ = draw.permutation(range(len(shape)))
    return {first: a, second: b - len(shape) * draw.flag()}


def some_slice(draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    start = draw.pick(None, 0, 1, size // 2, -1, -2, -size - 1)
    end = draw.pick(None, _END, -1, size, size // 2 + 1, size + 2)
    return {"dim": axis, "start": start, "end": end, "step": draw.pick(1, 1, 2, 3)}


def _require_forward(case: Case) -> None:
    require(case.attrs["step"] > 0, "attrs.step: must be positive")


def some_place(draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    return {"dim": axis, "index": draw.pick(0, -1, size // 2, -size)}


def _narrow(draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    start = draw.integer(0, size - 1)
    length = draw.integer(0, size - start)
    return {"dim": axis, "start": start - size * draw.one_in(4), "length": length}


def _narrowed(x: Array, dim: int, start: int, length: int) -> Array:
    start += x.shape[dim] * (start < 0)
    require(0 <= start <= start + length <= x.shape[dim], "attrs.length: must fit the axis")
    return np.asarray(x[along(x, dim, slice(start, start + length))])


def _part_size(name: str, draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    sizes = {"chunks": draw.integer(1, 4), "split_size": max(size // draw.integer(1, 3), 1)}
    return {"dim": axis, name: sizes[name]}


def _sizes(draw: Draw, shape: Shape) -> Attributes:
    size = shape[axis := draw.axis(len(shape))]
    cuts = sorted(draw.integer(0, size) for _ in range(draw.integer(0, 3)))
    return {"dim": axis, "split_sizes": np.diff([0, *cuts, size]).tolist()}


def _require_whole(case: Case) -> None:
    sizes, size = case.attrs["split_sizes"], case.inputs["self"].shape[case.attrs["dim"]]
    require(sum(sizes) == size and min(sizes) >= 0, "attrs.split_sizes: must add up to the axis")


def _require_few_parts(case: Case) -> None:
    size, each = case.inputs["self"].shape[case.attrs["dim"]], case.attrs.get("split_size", 1)
    require(0 < size <= 4096 * each, "inputs.self: must give from 1 to 4,096 parts")


def _short_axis(draw: Draw, shape: Shape) -> Attributes:
    return {"dim": int(np.argmin(shape)) - len(shape) * draw.one_in(4)}


def _unfold(draw: Draw, shape: Shape) -> Attributes:
    size = draw.integer(1, min(shape[axis := draw.axis(len(shape))], 3))
    return {"dimension": axis, "size": size, "step": draw.integer(1, 3)}


def _expand(draw: Draw, shape: Shape) -> Attributes:
    sizes = [draw.pick(1, 2, 3) if size == 1 else draw.pick(size, -1) for size in shape]
    return {"size": [2] * draw.one_in(3) + sizes}


def _repeated(x: Array, repeats: Sequence[int]) -> Array:
    require(len(repeats) >= x.ndim, "attrs.repeats: must have an entry for each axis")
    require_shape([*x.shape, *repeats])
    return np.tile(x, repeats)


def _interleaved(x: Array, repeats: int, dim: int | None, output_size: None) -> Array:
    require_shape([*x.shape, repeats])
    return np.repeat(x, repeats, dim)


def _roll(draw: Draw, shape: Shape) -> Attributes:
    axes = [] if draw.one_in(4) else some_axes(draw, len(shape))
    return {"dims": axes, "shifts": [draw.pick(1, -1, 2, 7, -6, 0) for _ in axes or [0]]}


def _as_strided(draw: Draw, shape: Shape) -> Attributes:
    count, offset = math.prod(shape), draw.pick(None, 0, 1)
    strides, room = [draw.integer(0, 3), draw.integer(0, 2)], (count - 1 - (offset or 0)) // 2
    sizes = [min(max(room, 0) // max(stride, 1) + 1, 4) for stride in strides]
    return {"size": sizes, "stride": strides, "storage_offset": offset if count > 1 else None}


def _of_contiguous(x: Array, size: Any, stride: Any, storage_offset: int | None) -> Array:
    require(min([*stride, storage_offset or 0]) >= 0, "attrs.stride: must not be negative")
    require_shape(size)
    return strided(x.ravel(), size, stride, storage_offset, stored_as=([1], 0))


def _in_memory(draw: Draw, shape: Shape) -> Attributes:
    is_last = len(shape) == 4 and draw.flag()
    return {"memory_format": "channels_last" if is_last else "contiguous_format"}


def _or_as_it_is(draw: Draw, shape: Shape) -> Attributes:
    return {} if draw.one_in(4) else _in_memory(draw, shape)


_moves("alias squeeze", lambda draw, shape: {}, ranks=(0, 5))
_moves(
    "t",
    lambda draw, shape: {},
    ranks=(0, 2),
    rule=lambda c: require(c.inputs["self"].ndim < 3, "inputs.self: must have two axes or fewer"),
)
_moves("clone", _or_as_it_is, lambda x: x, (0, 4))
_moves("contiguous", _in_memory, lambda x: x, (0, 4))
_moves("view", lambda draw, shape: {"size": new_shape(draw, shape)}, ranks=(0, 5))
_moves("reshape", lambda draw, shape: {"shape": new_shape(draw, shape)}, np.reshape, (0, 5))
_moves("flatten.using_ints", _flatten, _flattened)
_moves("unflatten.int", _unflatten, _unflattened, empty=False)
_moves("permute", lambda draw, shape: {"dims": draw.permutation(range(len(shape)))}, ranks=(0, 6))
_moves("transpose.int", partial(_two_axes, "dim0", "dim1"), ranks=(2, 5))
_moves("unsqueeze", lambda draw, shape: {"dim": draw.axis(len(shape) + 1)}, ranks=(0, 5))
_moves("squeeze.dim", _axis)
_moves("squeeze.dims", lambda draw, shape: {"dim": some_axes(draw, len(shape))})
_moves("slice.Tensor", some_slice, rule=_require_forward)
_moves("select.int", some_place, empty=False)
_moves("narrow", _narrow, _narrowed, empty=False)
_moves("split.Tensor", partial(_part_size, "split_size"), empty=False, rule=_require_few_parts)
_moves(
    "chunk",
    partial(_part_size, "chunks"),
    lambda x, n, dim: split(x, -(-x.shape[dim] // n), dim),
    empty=False,
)
_moves("split_with_sizes", _sizes, rule=_require_whole)
_moves(
    "unbind.int", _short_axis, ranks=(2, 5), empty=False, rule=_require_few_parts, stretches=False
)
_moves("unfold", _unfold, empty=False, rule=_require_forward)
_moves(
    "diagonal",
    lambda draw, shape: {"offset": draw.integer(-2, 2), **_two_axes("dim1", "dim2", draw, shape)},
    ranks=(2, 5),
)
_moves("expand", _expand, ranks=(0, 5))
_moves(
    "repeat",
    lambda draw, shape: {"repeats": [2] * draw.one_in(3) + [draw.pick(1, 1, 2, 3) for _ in shape]},
    _repeated,
    (0, 4),
)
_moves(
    "repeat_interleave.self_int",
    lambda draw, shape: {
        "repeats": draw.integer(1, 3),
        "dim": draw.pick(None, draw.axis(len(shape))),
    },
    _interleaved,
)
_moves("flip", lambda draw, shape: {"dims": some_axes(draw, len(shape))})
_moves("roll", _roll)
_moves("as_strided", _as_strided, _of_contiguous, empty=False)
declare_ops(
    "tril triu",
    one_tensor(lambda draw, shape: {"diagonal": draw.integer(-3, 3)}, 2),
    EVERY,
    Meaning(takes="plain", least_rank=2),
)


def _shuffle_calls(name: str, draw: Draw) -> Call:
    factor, (*batch, channels, height, width) = (
        draw.integer(1, 3),
        draw.shape(3, 4, empty=False, limit=600),
    )
    grown = (
        (channels * factor**2, height, width)
        if name == "upscale_factor"
        else (channels, height * factor, width * factor)
    )
    return Call({"self": draw.tensor([*batch, *grown])}, {name: factor})


def _shuffled(x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    parts = x.reshape(*batch, channels // factor**2, factor, factor, height, width)
    return np.moveaxis(parts, (-4, -3), (-3, -1)).reshape(
        *batch, -1, height * factor, width * factor
    )


def _unshuffled(x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    parts = x.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    return np.moveaxis(parts, (-3, -1), (-4, -3)).reshape(
        *batch, -1, height // factor, width // factor
    )


declare_ops(
    "pixel_shuffle", partial(_shuffle_calls, "upscale_factor"), EVERY, Meaning(_shuffled, "plain")
)
declare_ops(
    "pixel_unshuffle",
    partial(_shuffle_calls, "downscale_factor"),
    EVERY,
    Meaning(_unshuffled, "plain"),
)


def _joining_calls(stacks: bool, draw: Draw) -> Call:
    shape = draw.shape(int(not stacks), 4, limit=2000)
    axis, count = draw.axis(len(shape) + stacks), draw.integer(1, 4)
    shapes = [
        shape if stacks or not n else resized(shape, axis, draw.integer(0, 3)) for n in range(count)
    ]
    dtypes = [draw.dtype] * (count - 1) + [
        some_dtype(draw) if count > 1 and draw.one_in(5) else draw.dtype
    ]
    return Call({str(n): Tensor(dtypes[n], shapes[n]) for n in range(count)}, {"dim": axis})


for _name in ("cat", "stack"):
    declare_ops(
        _name,
        partial(_joining_calls, _name == "stack"),
        EVERY,
        Meaning(takes="plain", operands=promotion.common),
    )


def _pad_calls(port: str, mode: str, axes: int, draw: Draw) -> Call:
    chosen = mode or draw.pick("constant", "reflect", "replicate", "circular")
    axes = axes or draw.integer(1, 3)
    shape = draw.shape(axes + 1, axes + 2, empty=False, limit=2000)
    most = {"reflect": -1, "circular": 0}.get(chosen, 3)
    least = -1 if chosen == "constant" else 0
    widths = [
        draw.integer(least * (size > 2), min(size + most, 3))
        for size in shape[::-1][:axes]
        for _ in "ab"
    ]
    attrs: Attributes = {port: widths} | ({} if mode else {"mode": chosen})
    if chosen == "constant" and draw.flag():
        attrs["value"] = number(draw) if mode else float(number(draw))
    return Call({"self": draw.tensor(shape)}, attrs)


def _padded(x: Array, pad: Sequence[int], value: Any = None, *, mode: str) -> Array:
    widths = np.reshape(pad, (-1, 2))
    sizes = np.array(x.shape[::-1][: len(widths)]).reshape(-1, 1)
    require(len(widths) <= x.ndim - (mode != "constant"), "attrs: too many axes are padded")
    fits = {"reflect": widths < sizes, "circular": (widths <= sizes) & (widths >= 0)}
    require(np.all(fits.get(mode, True)), "attrs: a width must fit its axis")
    require_shape([*x.shape[: x.ndim - len(widths)], *(sizes[:, 0] + widths.sum(1)).tolist()])
    require(mode == "constant" or (sizes[:, 0] + widths.sum(1)).all(), "attrs: leave no elements")
    if mode == "constant":
        return np.asarray(
            table()["constant_pad_nd.default"].function(
                x, pad, np.array(value or 0).astype(x.dtype)
            )
        )
    if mode == "circular":
        return np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths[::-1].tolist(), "wrap")
    entry = table()[
        "reflection_pad1d.default" if mode == "reflect" else "replication_pad1d.default"
    ]
    return np.asarray(entry.function(x, pad))


def _declare_pad(name: str, port: str, mode: str, axes: int = 0) -> None:
    def function(x: Array, pad: Sequence[int], *more: Any) -> Array:
        require(len(pad) == 2 * axes or not axes, f"attrs.{port}: must have {2 * axes} widths")
        return _padded(x, pad, *more, mode=mode) if mode else _padded(x, pad, more[1], mode=more[0])

    dtypes = EVERY if mode == "constant" else NUMBERS
    declare_ops(name, partial(_pad_calls, port, mode, axes), dtypes, Meaning(function, "plain"))


_declare_pad("pad", "pad", "")
_declare_pad("constant_pad_nd", "pad", "constant")
for _axes in (1, 2, 3):
    _declare_pad(f"reflection_pad{_axes}d", "padding", "reflect", _axes)
for _axes in (2, 3):
    _declare_pad(f"replication_pad{_axes}d", "padding", "replicate", _axes)


def _scatter_calls(where: Callable[[Draw, Shape], Attributes], draw: Draw) -> Call:
    attrs = where(draw, shape := draw.shape(1, 4, empty=False))
    part = np.empty(shape, bool)[along(np.empty(shape, bool), attrs["dim"], _place(attrs))]
    return Call({"self": draw.tensor(shape), "src": draw.tensor(part.shape)}, attrs)


def _place(attrs: Any) -> Any:
    return (
        attrs["index"] if "index" in attrs else slice(attrs["start"], attrs["end"], attrs["step"])
    )


def _require_fitting(case: Case) -> None:
    x, attrs = case.inputs["self"], case.attrs
    require(attrs.get("step", 1) > 0 and -x.ndim <= attrs["dim"] < x.ndim, "attrs: name no part")
    fits = x[along(x, attrs["dim"], _place(attrs))].shape == case.inputs["src"].shape
    require(fits, "inputs.src: must have the shape of the part that it replaces")


def _copy_calls(draw: Draw) -> Call:
    shape, dtype = (
        draw.shape(0, 4),
        some_dtype(draw) if is_float(draw) and draw.one_in(3) else draw.dtype,
    )
    return Call({"self": draw.tensor(shape), "src": Tensor(dtype, draw.broadcastable(shape))})


_SELECTS: dict[str, Any] = {"kind": Kind.EXACT | Kind.MOVES, "rule": _require_fitting}
declare_ops("slice_scatter", partial(_scatter_calls, some_slice), EVERY, **_SELECTS)
declare_ops("select_scatter", partial(_scatter_calls, some_place), EVERY, **_SELECTS)
declare_ops("copy", _copy_calls, EVERY, kind=Kind.CASTS)
declare_ops(
    "_to_copy",
    one_tensor(lambda draw, shape: {"dtype": some_dtype(draw), **_or_as_it_is(draw, shape)}, 0, 4),
    EVERY,
    kind=Kind.CASTS,
)


def _creating(like: bool, sized: bool, value: str, draw: Draw) -> Call:
    attrs: Attributes = {"size": list(draw.shape(0, 4))} if sized else {}
    attrs |= {value: number(draw)} if value else {}
    if value != "value":  # which `fill` takes
        attrs["dtype"] = draw.pick(None, draw.dtype, draw.dtype, *["float32"] * like)
    return Call({"self": draw.tensor(draw.shape(0, 3))} if like else {}, attrs)


def _require_size(case: Case) -> None:
    require_shape(case.attrs.get("size") or [case.attrs.get("n", 1)] * 2)


for _names, _like, _sized, _value, _dtype in (
    ("zeros ones", False, True, "", promotion.or_float32),
    ("full", False, True, "fill_value", promotion.of_values),
    ("scalar_tensor", False, False, "s", promotion.or_float32),
    ("zeros_like ones_like", True, False, "", promotion.lead),
    ("full_like", True, False, "fill_value", promotion.lead),
    ("fill.Scalar", True, False, "value", promotion.lead),
    ("new_zeros new_ones", True, True, "", promotion.lead),
    ("new_full", True, True, "fill_value", promotion.lead),
):
    _calls = partial(_creating, _like, _sized, _value)
    declare_ops(
        _names,
        _calls,
        EVERY,
        Meaning(results=[_dtype]),
        kind=Kind.EXACT | Kind.MEASURES,
        rule=_require_size,
        fills=1 + _like,
    )


def _range_calls(stepped: bool, draw: Draw) -> Call:
    count, fractional = draw.sizes(1, limit=200)[0], is_float(draw) and draw.flag()
    step = draw.pick(0.5, -0.25, 1.5) if fractional else draw.pick(1, 2, 3, -1, -2)
    start = draw.pick(0, 1, -3, 5)
    attrs = {"start": start, "end": start + step * count, "step": step}
    attrs = attrs if stepped else {"end": count + 0.5 if fractional else count}
    return Call({}, {**attrs, "dtype": draw.pick(None, draw.dtype, draw.dtype)})


def _require_range(case: Case) -> None:
    start, end, step = case.attrs.get("start", 0), case.attrs["end"], case.attrs.get("step", 1)
    require(step and (end - start) * step >= 0, "attrs.step: must lead from start to end")
    require_shape([math.ceil((end - start) / step)])
    is_whole = all(type(each) is int for each in (start, end, step))
    require(
        is_whole or DTYPES[case.attrs["dtype"] or "float32"].is_float,
        "attrs.dtype: must be a float",
    )


_COUNTS = {"kind": Kind.MEASURES, "fills": 1}
for _name in ("arange", "arange.start_step"):
    _calls = partial(_range_calls, "." in _name)
    declare_ops(
        _name,
        _calls,
        NUMBERS[:-1],
        Meaning(results=[promotion.of_values]),
        rule=_require_range,
        **_COUNTS,
    )
declare_ops(
    "eye",
    lambda draw: Call({}, {"n": draw.sizes(1, limit=40)[0], "dtype": draw.pick(None, draw.dtype)}),
    EVERY,
    Meaning(results=[promotion.or_float32]),
    rule=_require_size,
    **_COUNTS,
)
