"""LiteRT's ops that only move values, whatever those stand for."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from ...core import Array, Case, dtype_name
from ..bounds import Bounded
from ..drawing import Call, Draw, Tensor, below, mapped
from ..op import DECLARED, Kind, require, require_covered, require_shape
from ..ops import indexing, padding, shaping, slicing  # noqa: F401 - they declare ops
from ..ops.reduction import normal_axes, shape_and_axis
from ..signature import Axis, Indices, Later, Paddings, PerAxis
from .declaring import EVERY, NUMBERS, QUANTIZED, AxisList, builtin, lowered, require_rank
from .layouts import LEVELS
from .reductions import listing_axes

_NO_BOOL = (*QUANTIZED, "int32", "int64")
_EDGE_MASKS = ("beginMask", "endMask")

_moves = partial(builtin, dtypes=EVERY, kind=Kind.MOVES, fills=2)
_moves_as = partial(lowered, dtypes=EVERY, kind=Kind.MOVES)

_moves_as("RESHAPE", "Reshape")
_moves_as("EXPAND_DIMS", "ExpandDims", renamed={"input": "x", "dim": "axis"}, hints={"axis": Axis})
_moves_as("TRANSPOSE", "Transpose", model_sized=4)
_moves_as("CONCATENATION", "Concat")
_moves_as("PACK", "Pack", dtypes=_NO_BOOL)
_moves_as("UNPACK", "Unpack", renamed={"value": "x"})
_moves_as("TILE", "Tile", renamed={"reps": "multiples"})
_moves_as("GATHER", "GatherV2")
_moves_as("GATHER_ND", "GatherNd", renamed={"params": "x"})
_moves_as(
    "REVERSE_V2",
    "Reverse",
    renamed={"dims": "axis"},
    hints={"axis": AxisList},
    strategy=listing_axes("Reverse", "dims"),
)


def _slice_calls(draw: Draw) -> Call:
    call = DECLARED["Slice"].strategy(draw)
    rank, attrs = len(call.inputs["x"].shape), {}
    for name, rest in (("begin", 0), ("size", -1)):
        given = [] if call.attrs[name] is None else np.ravel(call.attrs[name]).tolist()
        attrs[name] = given + [rest] * (rank - len(given))
    return Call(call.inputs, attrs)


def _require_every_axis(case: Case) -> None:
    lengths = len(case.attrs["begin"]), len(case.attrs["size"])
    require(lengths == (case.inputs["x"].ndim,) * 2, "attrs.begin: needs an entry for each axis")


def _plain_strided_call(draw: Draw) -> Call:
    """Return a forward slice of every axis within its bounds: the only form that delegates take."""
    shape = draw.shape(1, 4, empty=False)
    begin = [draw.integer(0, size - 1) * draw.flag() for size in shape]
    end = [draw.integer(first + 1, size) for first, size in zip(begin, shape, strict=True)]
    for axis, size in enumerate(shape):
        begin[axis] -= size * draw.one_in(4)
        end[axis] -= size * (end[axis] < size and draw.one_in(4))
    has_masks, is_strided = draw.one_in(3), draw.one_in(3)  # XNNPACK declines many such
    masks = {name: draw.integer(0, 2 ** len(shape) - 1) * has_masks for name in _EDGE_MASKS}
    strides = [draw.pick(1, 2, 3) if is_strided else 1 for _ in shape]
    return Call({"x": draw.tensor(shape)}, {"begin": begin, "end": end, "strides": strides} | masks)


def _strided_calls(draw: Draw) -> Call:
    if draw.flag():  # with fewer plain cases, the delegates judge too few to have a verdict
        return _plain_strided_call(draw)
    call = DECLARED["StridedSlice"].strategy(draw)
    strides = call.attrs["strides"] or [1] * len(call.attrs["begin"])
    return Call(call.inputs, {**call.attrs, "strides": strides})


_moves_as(
    "SLICE",
    "Slice",
    hints={"begin": PerAxis, "size": PerAxis},
    strategy=_slice_calls,
    rule=_require_every_axis,
)
_moves_as("STRIDED_SLICE", "StridedSlice", hints={"strides": list[int]}, strategy=_strided_calls)


def _split_calls(draw: Draw) -> Call:
    shape, axis = shape_and_axis(draw, limit=1500)
    count = draw.pick(1, 2, 2, 3, 4, 7)
    size = shape[axis] * count if shape[axis] < 9 else shape[axis] // count * count
    x = draw.tensor(shaping.with_size(shape, axis, size))
    return Call({"x": x}, {"axis": axis, "num_splits": count})


@_moves("SPLIT", _split_calls, dtypes=_NO_BOOL)
def split(x: Array, *, axis: Axis, num_splits: int) -> list[Array]:
    return shaping.split(x, numOrSizeSplits=num_splits, axis=axis)


def _uneven_split_calls(draw: Draw) -> Call:
    call = DECLARED["SplitV"].strategy(draw)
    sizes, length = call.attrs["numOrSizeSplits"], call.inputs["x"].shape[call.attrs["axis"]]
    sizes = shaping.split_sizes(length, sizes) if isinstance(sizes, int) else sizes
    return Call(call.inputs, {**call.attrs, "numOrSizeSplits": sizes})


_moves_as(
    "SPLIT_V",
    "SplitV",
    dtypes=_NO_BOOL,
    renamed={"numOrSizeSplits": "sizes"},
    hints={"sizes": list[int], "axis": Axis},
    strategy=_uneven_split_calls,
)


def _squeeze_calls(draw: Draw) -> Call:
    shape = [1 if draw.flag() else size for size in draw.shape()]
    units = [axis - len(shape) * draw.one_in(4) for axis, size in enumerate(shape) if size == 1]
    return Call({"x": draw.tensor(shape)}, {"squeeze_dims": [a for a in units if draw.flag()]})


@_moves("SQUEEZE", _squeeze_calls)
def squeeze(x: Array, *, squeeze_dims: AxisList = []) -> Array:  # noqa: B006 - it is only read
    return x.squeeze(normal_axes(squeeze_dims, x.ndim, "squeeze_dims") or None)


def _broadcast_calls(draw: Draw) -> Call:
    shape = draw.shape(1)
    return Call({"x": draw.tensor(draw.broadcastable(shape))}, {"shape": list(shape)})


@_moves("BROADCAST_TO", _broadcast_calls)
def broadcast_to(x: Array, *, shape: list[int]) -> Array:
    require_shape(shape, "attrs.shape")
    return np.broadcast_to(x, shape).copy()


def _pad_calls(draw: Draw, *, with_value: bool = False) -> Call:
    shape = draw.shape(1, limit=4200)
    paddings = padding.draw_paddings(draw, shape, [draw.pick(2, 4, 9) for _ in shape])
    value = {"value": draw.tensor(())} if with_value else {}
    return Call({"x": draw.tensor(shape), **value}, {"paddings": paddings})


@_moves("PAD", _pad_calls, dtypes=_NO_BOOL)
def pad(x: Array, *, paddings: Paddings, zero_point: Later[int] = 0) -> Array:
    zero = np.array(zero_point if dtype_name(x) in LEVELS else 0, x.dtype)
    return pad_with(x, zero, paddings=paddings)


@_moves("PADV2", partial(_pad_calls, with_value=True), dtypes=_NO_BOOL)
def pad_with(x: Array, value: Array, *, paddings: Paddings) -> Array:
    shaping.require_same_dtype(x=x, value=value)
    require(value.size == 1, "inputs.value: must be a scalar")
    inside = padding.pad(np.ones(x.shape, bool), paddings=paddings)
    result = np.full(inside.shape, value.reshape(()))
    result[inside] = x.ravel()
    return result


def _mirror_calls(draw: Draw) -> Call:
    call = DECLARED["MirrorPad"].strategy(draw)
    return Call(call.inputs, {**call.attrs, "mode": call.attrs["mode"].upper()})


@_moves("MIRROR_PAD", _mirror_calls, dtypes=_NO_BOOL)
def mirror_pad(x: Array, *, paddings: Paddings, mode: Literal["REFLECT", "SYMMETRIC"]) -> Array:
    return padding.mirror_pad(
        x, paddings=paddings, mode="reflect" if mode == "REFLECT" else "symmetric"
    )


def _block_calls(draw: Draw, *, to_depth: bool = False) -> Call:
    block = draw.pick(2, 2, 3, 4)
    batch, height, width, depth = draw.sizes(4, limit=6000 // block**2)
    image = (
        (height * block, width * block, depth) if to_depth else (height, width, depth * block**2)
    )
    return Call({"x": draw.tensor((batch, *image))}, {"block_size": block})


@_moves("DEPTH_TO_SPACE", _block_calls, dtypes=(*NUMBERS, "int8", "uint8"))
def depth_to_space(x: Array, *, block_size: int) -> Array:
    return padding.depth_to_space(x, blockSize=block_size)


@_moves("SPACE_TO_DEPTH", partial(_block_calls, to_depth=True), dtypes=(*NUMBERS, "int8", "uint8"))
def space_to_depth(x: Array, *, block_size: int) -> Array:
    require_rank(4, x=x)
    require(block_size >= 2, "attrs.block_size: must be at least 2")
    batch, height, width, depth = x.shape
    rows, columns = height // block_size, width // block_size
    blocks = x.reshape(batch, rows, block_size, columns, block_size, depth).swapaxes(2, 3)
    return blocks.reshape(batch, rows, columns, depth * block_size**2)


def _update_calls(draw: Draw) -> Call:
    shape = draw.shape(1, empty=False)
    part = [size if draw.flag() else draw.integer(1, size) for size in shape]
    start = [
        draw.integer(-draw.one_in(8), size - own + draw.one_in(4))
        for size, own in zip(shape, part, strict=True)
    ]
    return Call({"x": draw.tensor(shape), "update": draw.tensor(part)}, {"start": start})


def _starts(x: Array, update: Array, start: list[int]) -> list[int]:
    """Return where an update goes. A start is clamped, so that the whole update fits."""
    axes = zip(start, x.shape, update.shape, strict=True)
    return [min(max(first, 0), size - own) for first, size, own in axes]


def _update_traits(case: Case) -> Iterator[str]:
    if _starts(case.inputs["x"], case.inputs["update"], case.attrs["start"]) != case.attrs["start"]:
        yield "clamped"


@_moves("DYNAMIC_UPDATE_SLICE", _update_calls, traits=_update_traits)
def update_slice(x: Array, update: Array, *, start: PerAxis) -> Array:
    shaping.require_same_dtype(x=x, update=update)
    require(len(start) == x.ndim == update.ndim, "attrs.start: needs an entry for each axis")
    require(
        min(starts := _starts(x, update, start), default=0) >= 0, "inputs.update: must fit in x"
    )
    result = x.copy()
    result[tuple(slice(at, at + n) for at, n in zip(starts, update.shape, strict=True))] = update
    return result


def _lookup_calls(draw: Draw) -> Call:
    table = draw.shape(2, 4, empty=False)
    indices = Tensor("int32", (draw.integer(1, 6),), indexing.indices_below(table[0]))
    return Call({"x": draw.tensor(table), "indices": indices})


@_moves("EMBEDDING_LOOKUP", _lookup_calls, dtypes=("float32",))
def embedding_lookup(x: Array, indices: Indices) -> Bounded:
    require_covered(x.ndim >= 2 and indices.ndim == 1, "inputs: need a table, and a vector")
    return indexing.gather(x, indices)


def _one_hot_calls(draw: Draw) -> Call:
    *shape, depth = draw.shape(1, empty=False)
    indices = Tensor("int32", tuple(shape), draw.pick(below(depth), below(depth + 2, -2)))
    is_plain = draw.flag()
    on, off = (
        draw.tensor((), mapped(fill) if is_plain else None)
        for fill in (np.ones_like, np.zeros_like)
    )
    attrs = {"depth": depth, "axis": draw.pick(-1, draw.integer(0, len(shape)))}
    return Call({"indices": indices, "on_value": on, "off_value": off}, attrs)


@_moves("ONE_HOT", _one_hot_calls, dtypes=(*NUMBERS, "bool"))
def one_hot(
    indices: Indices, on_value: Array, off_value: Array, *, depth: int, axis: int = -1
) -> Array:
    indexing.require_int32(indices)
    shaping.require_same_dtype(on_value=on_value, off_value=off_value)
    require(on_value.size == off_value.size == 1, "inputs: on_value and off_value must be scalars")
    require(
        -1 <= axis <= indices.ndim and depth > 0, "attrs.axis: must be -1, or one of the result's"
    )
    require_shape([*indices.shape, depth], "attrs.depth")
    marks = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.where(marks, on_value.reshape(()), off_value.reshape(()))


@builtin(
    "SHAPE",
    lambda draw: Call({"x": draw.tensor(draw.shape())}, {"out_type": draw.pick("int32", "int64")}),
    EVERY,
    fills=1,
    kind=Kind.MEASURES,
)
def shape_of(x: Array, *, out_type: Literal["int32", "int64"] = "int32") -> Array:
    return np.array(x.shape, out_type)


def _sparse_calls(draw: Draw) -> Call:
    shape = list(draw.shape(2, 4, limit=1000, empty=False))
    blocked = draw.pick([], [], [len(shape) - 1], [0, len(shape) - 1])
    blocks = [draw.pick(2, 4) for _ in blocked]
    for axis, block in zip(blocked, blocks, strict=True):
        shape[axis] *= block
    attrs: dict[str, Any] = {"block_map": blocked, "block_sizes": blocks}
    attrs["sparse_dimensions"] = [len(shape) - 1] if draw.flag() else list(range(1, len(shape)))
    return Call({"x": draw.tensor(shape, mapped(_thinned))}, attrs)


def _thinned(x: Array) -> Array:
    """Return the values with runs of zeros. A tensor of zeros alone would have no buffer."""
    places = np.arange(x.size).reshape(x.shape)
    return np.where(places == x.size - 1, 1, np.where(places % 11 < 7, 0, x))


@_moves(
    "DENSIFY",
    _sparse_calls,
    dtypes=("float32", "float16", "int8"),
    graph_dtypes=(),
    stretches=False,
)
def densify(
    x: Array, *, sparse_dimensions: list[int], block_map: list[int], block_sizes: list[int]
) -> Array:
    """Return `x`, which the file holds compressed in the way that the attributes say."""
    require_covered(x.ndim and x.size and x.any(), "inputs.x: must have an element that isn't zero")
    require(
        block_map == sorted(set(block_map) & set(range(x.ndim))), "attrs.block_map: must be axes"
    )
    blocks = zip(block_map, block_sizes, strict=True)
    fits = all(size > 0 and not x.shape[axis] % size for axis, size in blocks)
    require(fits, "attrs.block_sizes: must divide their axes")
    is_known = sparse_dimensions and set(sparse_dimensions) <= set(range(x.ndim))
    require_covered(
        is_known and max(sparse_dimensions) == x.ndim - 1,
        "attrs.sparse_dimensions: must end with the last axis",
    )
    return x
