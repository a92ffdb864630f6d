"""Padding, and the ops that move blocks between space and the batch or the depth."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from ...core import Array, Case, Shape, dtype_name
from ..drawing import Call, Draw
from ..op import ANY, op, require, require_covered, require_shape
from ..signature import Paddings
from .creation import constant, constant_traits, draw_constant


def padded_shape(shape: Shape, paddings: Sequence[Sequence[int]]) -> list[int]:
    return [size + sum(pair) for size, pair in zip(shape, paddings, strict=True)]


def _require_pairs(pairs: list[list[int]], count: int, field: str) -> None:
    valid = len(pairs) == count and all(len(pair) == 2 and min(pair) >= 0 for pair in pairs)
    require(valid, f"attrs.{field}: must be {count} pairs of sizes, none negative")


def draw_paddings(draw: Draw, shape: Shape, largest: Sequence[int]) -> list[list[int]]:
    paddings = [
        [0, 0] if draw.one_in(3) else [min(draw.pick(0, 1, 1, 2, 3, most), most) for _ in range(2)]
        for most in largest
    ]
    for axis in sorted(range(len(shape)), key=shape.__getitem__):
        if math.prod(padded_shape(shape, paddings)) > 10_000:
            paddings[axis] = [0, 0]
    return paddings


def _pad_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=4200)
    paddings = draw_paddings(draw, shape, [draw.pick(2, 4, 9) for _ in shape])
    value = 0 if draw.one_in(3) else draw_constant(draw, draw.dtype)
    return Call({"x": draw.tensor(shape)}, {"paddings": paddings, "constantValue": value})


def _pad_traits(case: Case) -> Iterator[str]:
    yield from constant_traits(case.attrs["constantValue"])
    if case.attrs["constantValue"]:
        yield "nonzero-constant"


@op("PadV2", _pad_calls, ANY, fills=2, traits=_pad_traits)
def pad(x: Array, *, paddings: Paddings, constantValue: float = 0) -> Array:
    require(x.ndim, "inputs.x: must not be a scalar")
    _require_pairs(paddings, x.ndim, "paddings")
    require_shape(shape := padded_shape(x.shape, paddings), "attrs.paddings")
    result = np.full(shape, constant(constantValue, dtype_name(x), "constantValue"))
    inside = (slice(pair[0], pair[0] + size) for pair, size in zip(paddings, x.shape, strict=True))
    result[tuple(inside)] = x
    return result


def _mirror_calls(draw: Draw) -> Call:
    mode = draw.pick("reflect", "symmetric")
    shape = draw.shape(1, limit=3100, empty=mode == "symmetric")
    paddings = draw_paddings(draw, shape, [size - (mode == "reflect") for size in shape])
    return Call({"x": draw.tensor(shape)}, {"paddings": paddings, "mode": mode})


@op("MirrorPad", _mirror_calls, ANY, fills=2)
def mirror_pad(x: Array, *, paddings: Paddings, mode: Literal["reflect", "symmetric"]) -> Array:
    require(x.ndim, "inputs.x: must not be a scalar")
    _require_pairs(paddings, x.ndim, "paddings")
    for pair, size in zip(paddings, x.shape, strict=True):
        require(max(pair) <= size - (mode == "reflect"), "attrs.paddings: exceeds what x mirrors")
    require_shape(padded_shape(x.shape, paddings), "attrs.paddings")
    return np.pad(x, paddings, mode)


def _draw_blocks(draw: Draw) -> tuple[Shape, list[int], list[list[int]]]:
    """The shape with the blocks in its batch, the block shape, and the margins to crop or pad."""
    batch, *sizes = draw.shape(4, 4, limit=600) if draw.one_in(3) else draw.shape(2, limit=1100)
    count = min(draw.pick(1, 2, 2, 3, 4), len(sizes))
    blocks = [draw.pick(1, 2, 2, 3, 4 if count < 3 else 1) for _ in range(count)]
    while batch * math.prod(sizes) * math.prod(blocks) > 6000:
        blocks[blocks.index(max(blocks))] -= 1
    margins = [[0, 0] for _ in blocks]
    for axis in range(0 if draw.one_in(4) else count):
        room = max(sizes[axis] * blocks[axis] - (not draw.one_in(8)), 0)
        first = draw.integer(0, min(room, 3))
        margins[axis] = draw.permutation([first, draw.integer(0, min(room - first, 3))])
    return (batch * math.prod(blocks), *sizes), blocks, margins


def _batch_to_space_calls(draw: Draw) -> Call:
    shape, blocks, crops = _draw_blocks(draw)
    return Call({"x": draw.tensor(shape)}, {"blockShape": blocks, "crops": crops})


def _space_to_batch_calls(draw: Draw) -> Call:
    (batch, *sizes), blocks, paddings = _draw_blocks(draw)
    for axis, block in enumerate(blocks):
        sizes[axis] = sizes[axis] * block - sum(paddings[axis])
    x = draw.tensor((batch // math.prod(blocks), *sizes))
    return Call({"x": x}, {"blockShape": blocks, "paddings": paddings})


def _block_shrinks(case: Case) -> Iterator[Case]:
    """Make one axis plain, with no block and no margins; then it can be sliced, or dropped."""
    name = "crops" if "crops" in case.attrs else "paddings"
    x, blocks, margins = case.inputs["x"], case.attrs["blockShape"], case.attrs[name]
    for axis in range(len(blocks)):
        for block, margin in ([], []), ([1], [[0, 0]]):
            attrs = {
                "blockShape": [*blocks[:axis], *block, *blocks[axis + 1 :]],
                name: [*margins[:axis], *margin, *margins[axis + 1 :]],
            }
            if block or x.shape[axis + 1]:
                yield Case(case.op, {"x": x if block else x.take(0, axis + 1)}, attrs)
    yield case.with_inputs({"x": x[: math.prod(blocks)]})


def _require_blocks(x: Array, blocks: list[int], margins: list[list[int]], field: str) -> None:
    require(0 < len(blocks) < x.ndim, "attrs.blockShape: needs 1 to rank − 1 entries")
    require(min(blocks) > 0, "attrs.blockShape: must be positive")
    _require_pairs(margins, len(blocks), field)


@op("BatchToSpaceND", _batch_to_space_calls, ANY, fills=2, shrinks=_block_shrinks)
def batch_to_space(x: Array, *, blockShape: list[int], crops: list[list[int]]) -> Array:
    _require_blocks(x, blockShape, crops, "crops")
    count, (batch, left_over) = len(blockShape), divmod(len(x), math.prod(blockShape))
    require(not left_over, "attrs.blockShape: its product must divide the batch")
    sizes = [size * block for size, block in zip(x.shape[1:], blockShape, strict=False)]
    require(all(sum(c) <= n for c, n in zip(crops, sizes, strict=True)), "attrs.crops: exceed x")
    parted = x.reshape(*blockShape, batch, *x.shape[1:])
    woven = np.moveaxis(parted, range(count), range(2, 2 * count + 1, 2))
    whole = woven.reshape(batch, *sizes, *x.shape[count + 1 :])
    return whole[:, *(slice(c[0], n - c[1]) for c, n in zip(crops, sizes, strict=True))]


@op("SpaceToBatchND", _space_to_batch_calls, ANY, fills=2, shrinks=_block_shrinks)
def space_to_batch(x: Array, *, blockShape: list[int], paddings: list[list[int]]) -> Array:
    _require_blocks(x, blockShape, paddings, "paddings")
    count, rest = len(blockShape), x.shape[len(blockShape) + 1 :]
    whole = pad(x, paddings=[[0, 0], *paddings, *[[0, 0]] * len(rest)])
    sizes, left_over = np.divmod(whole.shape[1 : count + 1], blockShape)
    require(not left_over.any(), "attrs.blockShape: must divide the padded sizes")
    woven = whole.reshape(len(x), *np.column_stack([sizes, blockShape]).flat, *rest)
    parted = np.moveaxis(woven, range(2, 2 * count + 1, 2), range(count))
    return parted.reshape(len(x) * math.prod(blockShape), *sizes, *rest)


def _depth_to_space_calls(draw: Draw) -> Call:
    block, layout = draw.pick(2, 2, 3, 4, 5), draw.pick("NHWC", "NHWC", "NCHW")
    batch, height, width, depth = draw.sizes(4, limit=6000 // block**2)
    shape = [batch, height, width]
    shape.insert(layout.index("C"), depth * block**2)
    return Call({"x": draw.tensor(shape)}, {"blockSize": block, "dataFormat": layout})


def _depth_shrinks(case: Case) -> Iterator[Case]:
    x, axis = case.inputs["x"], case.attrs["dataFormat"].index("C")
    for block in sorted({2, case.attrs["blockSize"]}):
        for depth in (block**2, 2 * block**2):
            if depth < x.shape[axis]:
                fewer = case.with_inputs({"x": x.take(range(depth), axis)})
                yield fewer.with_attrs({"blockSize": block})


@op("DepthToSpace", _depth_to_space_calls, fills=2, shrinks=_depth_shrinks)
def depth_to_space(
    x: Array, *, blockSize: int, dataFormat: Literal["NHWC", "NCHW"] = "NHWC"
) -> Array:
    require_covered(x.ndim == 4, "inputs.x: must have rank 4")
    require(blockSize >= 2, "attrs.blockSize: must be at least 2")
    image = np.moveaxis(x, dataFormat.index("C"), 3)
    batch, height, width, channels = image.shape
    depth, left_over = divmod(channels, blockSize**2)
    require(not left_over, "attrs.blockSize: its square must divide the depth")
    woven = image.reshape(batch, height, width, blockSize, blockSize, depth).swapaxes(2, 3)
    image = woven.reshape(batch, height * blockSize, width * blockSize, depth)
    return np.moveaxis(image, 3, dataFormat.index("C"))
