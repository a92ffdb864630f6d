"""The lookup in an embedding whose values are quantised, with a scale for each block."""

from typing import Literal

import numpy as np

from ....core import Array, dtype_name
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Tensor, below
from ...op import require, require_covered, require_shape
from ...ops.shaping import with_size
from ...signature import Indices
from ..common import counted, in_dtype, outside_graphs, require_dtype, require_like
from ..dtypes import FLOAT8, FLOATS, draw_index_dtype, without
from .block_weights import signed_scales, unpacked

_FLOATS = (*FLOAT8, "float4_e2m1fn")
_SCALES = without(FLOATS, "float64")


def _calls(draw: Draw) -> Call:
    is_packed, block = draw.dtype == "uint8", draw.pick(16, 32, 32, 128)
    bits = draw.pick(4, 4, 8, 2) if is_packed else 4
    rows, *middle = draw.sizes(draw.pick(1, 1, 2), limit=130, empty=False)
    width = draw.pick(block, 2 * block, 3 * block, block + 8)
    shape = (rows, *middle, width)
    blocks, step = (rows, *middle, -(-width // block)), 8 // bits if is_packed else 1
    indices = draw.shape(0, 2, limit=40, empty=False)
    inputs = {
        "data": draw.tensor(with_size(shape, -1, width // step)),
        "indices": Tensor(draw_index_dtype(draw), indices, below(rows, draw.pick(0, 0, -rows))),
        "scales": Tensor(draw.pick_dtype(*_SCALES), blocks, signed_scales),
    }
    if draw.dtype not in _FLOATS and draw.flag():
        inputs["zero_points"] = draw.tensor(with_size(blocks, -1, -(-blocks[-1] // step)))
    return Call(inputs, {"bits": bits, "block_size": block, "quantize_axis": len(shape) - 1})


@outside_graphs(
    "com.microsoft.GatherBlockQuantized",
    _calls,
    ("uint8", "int4", "uint4", *_FLOATS),
    bound="one product",
    fills=2,
)
def gather_block_quantized(
    fp: Arithmetic,
    data: Array,
    indices: Indices,
    scales: Indices,
    zero_points: Array | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Bounded:
    require_dtype("indices", indices, "int64", "int32")
    require_dtype("scales", scales, *_SCALES)
    require_like(data, zero_points=zero_points)
    is_packed, is_float = data.dtype == np.uint8, dtype_name(data) in _FLOATS
    (along,), (blocked,) = (counted("attrs", [x], data.ndim) for x in (gather_axis, quantize_axis))
    usable = (block_size >= 16 and block_size.bit_count() == 1) or (is_float and not block_size)
    require(usable, "attrs.block_size: must be a power of two, 16 or more")
    require(data.size and not (is_float and zero_points is not None), "inputs: floats have no zero")
    fits = (along, blocked) == (0, data.ndim - 1) != (0, 0) if is_packed else is_float or bits == 4
    require_covered(
        fits, "attrs: packed bytes are gathered by rows, and blocked along the last axis"
    )
    step, size = 8 // bits if is_packed else 1, data.shape[along]
    length = data.shape[blocked] * step
    table = with_size(data.shape, blocked, blocks := -(-length // (block_size or length)))
    shared = is_float and scales.ndim == data.ndim and scales.shape[blocked] == blocks
    require(shared or scales.shape == table, f"inputs.scales: must have shape {list(table)}")
    packed_table = with_size(table, blocked, -(-blocks // step))
    require(
        zero_points is None or zero_points.shape == packed_table, "inputs.zero_points: don't fit"
    )
    whole = with_size(data.shape, blocked, length)
    require_shape(shape := (*whole[:along], *indices.shape, *whole[along + 1 :]), "inputs.indices")
    is_inside = (indices.ravel() >= -size) & (indices.ravel() < size)
    rows = np.where(is_inside, indices.ravel(), 0) % size

    def gathered(x: Array, *, per_block: bool, is_packed: bool = is_packed) -> Array:
        x = x.take(
            rows // (block_size or length) if per_block and along == blocked else rows, along
        )
        x = unpacked(x, bits) if is_packed else x
        if per_block and along != blocked:
            x = x.take(np.arange(length) // (block_size or length), blocked)
        return x.astype(np.float64)

    zero = np.array(2.0 ** (bits - 1) * is_packed)
    zero = zero if zero_points is None else gathered(zero_points, per_block=True)
    scale = gathered(np.broadcast_to(scales, table), per_block=True, is_packed=False)
    result = in_dtype(fp, dtype_name(scales)).mul(gathered(data, per_block=False) - zero, scale)
    outside = ~is_inside.reshape(-1, *[1] * (data.ndim - 1 - along))
    result = result.leave_open("an index out of range", outside, may_raise=True)
    return result.moved(lambda y: y.reshape(shape))
