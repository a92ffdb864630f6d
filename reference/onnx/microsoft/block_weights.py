"""The matrix product with weights of 2, 4 or 8 bits, which have a scale for each block."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ....core import Array, Case, Shape, any_of
from ....core.numerics import DYNAMIC_GROUP
from ...bounds import ULP, Arithmetic, Bounded, typical
from ...drawing import Call, Draw, Filler, Palette, Tensor, Theme, below, between
from ...op import op, require, require_shape
from ...signature import Indices
from ...tiling import Tiling
from ..common import draws_later_form, in_dtype, require_dtype, require_like
from ..dtypes import FLOATS, without
from ..matmul import product_shapes

_NARROWED_TO = {2: "float16", 3: "bfloat16"}  # by accuracy_level
_INT8 = 4  # the accuracy_level at which A may be quantised


def signed_scales(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Fill with scales of either sign, as symmetric quantisers write them."""
    if filler.palette is Palette.INTEGERS:
        return filler.rng.choice([1, 1, 2, -1, 0], shape)
    sizes = np.exp2(filler.rng.uniform(-6, -2, shape))
    return np.asarray(filler.rng.choice([1, -1], shape) * sizes)


def _calls(draw: Draw) -> Call:
    (*batch, inner), b = product_shapes(draw)
    bits, block = draw.pick(4, 4, 8, 2), draw.pick(16, 32, 32, 64, 128, 256)
    if draw.theme is not Theme.MODEL and inner < block:
        inner = draw.pick(max(inner, 1), block, 2 * block, 3 * block, 2 * block + inner)
    columns, blocks = max(b[-1] if b[1:] else 1, 1), -(-inner // block)

    def table(width: int) -> Shape:
        return (columns * width,) if draw.one_in(4) else (columns, width)

    inputs = {
        "A": draw.tensor((*batch, inner)),
        "B": Tensor("uint8", (columns, blocks, block * bits // 8), below(256)),
        "scales": draw.tensor(table(blocks), signed_scales),
    }
    match draw.pick("none", "none", "packed", "packed", "float"):
        case "packed":
            inputs["zero_points"] = Tensor("uint8", table(-(-blocks * bits // 8)), below(256))
        case "float":
            inputs["zero_points"] = draw.tensor(table(blocks), between(0, 2**bits - 1))
    if draw.one_in(3):
        inputs["bias"] = draw.tensor((columns,))
    if draws_later_form(draw, 8):
        inputs["g_idx"] = Tensor("int32", (inner,), below(blocks))
    level = draw.pick(0, 0, 0, 1, 2, 3, _INT8, _INT8)
    return Call(
        inputs,
        {"K": inner, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level},
    )


def _traits(case: Case) -> Iterator[str]:
    inner, block = case.attrs["K"], case.attrs["block_size"]
    found = {
        "short-block": inner % block,
        "several-blocks": inner > block,
        "block>=128": block >= 128,
        "float-zero-points": case.inputs.get("zero_points", case.inputs["B"]).dtype != np.uint8,
    }
    yield from (trait for trait, present in found.items() if present)


def _shrinks(case: Case) -> Iterator[Case]:
    """Keep half of the columns, or the first part of each."""
    inputs, (inner, columns, bits, block) = (
        case.inputs,
        (case.attrs[n] for n in ("K", "N", "bits", "block_size")),
    )
    tables = {
        n: x.reshape(columns, -1) for n, x in inputs.items() if n in ("scales", "zero_points")
    }
    by_column = {n: x for n, x in inputs.items() if n not in ("A", "g_idx")} | tables
    for half in np.s_[: columns // 2, columns // 2 :] if columns > 1 else ():
        kept = {name: x[half] for name, x in by_column.items()}
        yield case.with_inputs(kept).with_attrs({"N": len(kept["B"])})
    for length in sorted({1, block, inner // 2, inner - 1} & set(range(1, inner))):
        blocks = -(-length // block)
        packed = -(-blocks * bits // 8)
        kept = {n: x[:, : packed if x.dtype == np.uint8 else blocks] for n, x in tables.items()}
        kept |= {"A": inputs["A"][..., :length], "B": inputs["B"][:, :blocks]}
        kept |= {"g_idx": inputs["g_idx"][:length] % blocks} if "g_idx" in inputs else {}
        yield case.with_inputs(kept).with_attrs({"K": length})


def unpacked(packed: Array, bits: int) -> Array:
    """Return the numbers in the bytes along the last axis, whose low bits come first."""
    fields = [packed >> shift & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(fields))


def _table(name: str, values: Array, columns: int, width: int) -> Array:
    """Return the values with a row for each column of the result. Older tools write them flat."""
    fits = values.shape in ((columns, width), (columns * width,))
    require(fits, f"inputs.{name}: must have shape [{columns}, {width}]")
    require(np.isfinite(values).all(), f"inputs.{name}: must be finite")
    return values.reshape(columns, width)


def _zero_points(given: Array | None, scales: Array, bits: int) -> Array:
    columns, blocks = scales.shape
    if given is None:
        return np.full(scales.shape, 2 ** (bits - 1))
    if given.dtype != np.uint8:
        require_like(scales, zero_points=given)
        return _table("zero_points", given, columns, blocks)
    return unpacked(_table("zero_points", given, columns, -(-blocks * bits // 8)), bits)[:, :blocks]


def _weights(
    fp: Arithmetic, levels: Array, zero: Array, scale: Array
) -> tuple[Bounded, Array | None]:
    """Return (level − zero)·scale, and the size of level·scale and zero·scale together."""
    weights = levels - zero
    weights *= scale
    if not fp.tracks_error or (not fp.is_worst_case and fp.eps <= ULP):
        return Bounded(weights, fp.dtype), None  # a sum's own error is larger, and the rest is slow
    spans = levels + np.abs(zero)
    spans *= np.abs(scale)
    # As in DequantizeLinear, the zero point may be folded: two products, and their difference.
    error = fp.result(weights, fp.u * spans).errors
    if any_of(whole := (zero % 1 == 0) & (scale % 1 == 0)):
        error = np.where(whole & (spans <= 2 / fp.eps), 0.0, error)
    return Bounded(weights, fp.dtype, error), spans


def _tiling(case: Case) -> Tiling:
    a, by_column = case.inputs["A"], case.inputs.keys() - {"A", "g_idx"}
    axes = {axis: {"A": axis} for axis in range(a.ndim - 1)}
    axes[a.ndim - 1] = dict.fromkeys(by_column, 0)
    shape = (*a.shape[:-1], case.attrs["N"])
    return Tiling(shape, axes, {a.ndim - 1: "N"}, unpacks=4 * 8 // case.attrs["bits"])


def _through_int8(
    fp: Arithmetic, a: Array, weights: Bounded, spans: Array | None, block: int, bias: Array | None
) -> Bounded:
    """Return the product where each block of `a` may be rounded to steps of max|a|/127."""
    inner, finite = a.shape[-1], np.isfinite(a)
    sizes = np.where(finite, np.abs(a.astype(np.float64)), 0.0)
    peaks = np.maximum.reduceat(sizes, np.arange(0, inner, block), -1)[
        ..., np.arange(inner) // block
    ]
    step = fp.div(Bounded(peaks, fp.dtype), 127.0)
    restored = fp.mul(fp.mul(sizes, fp.div(1.0, step)).widened(0.5), step)
    moved = np.where(sizes > 0, np.maximum(restored.error, step.value / 2), 0.0)
    rounded = Bounded(a.astype(np.float64), fp.dtype, moved)
    result = fp.sums(np.matmul, rounded, weights, terms=inner, bias=bias)
    if spans is not None:
        # Integer kernels sum the levels' terms apart from the zero points', and then subtract.
        reach = sizes + rounded.error
        apart = reach @ spans
        overflows = np.maximum(apart, reach.sum(-1, keepdims=True)) > fp.accumulator.largest
        result = result.widened(fp.gamma(inner + 2) * apart).unjudged(overflows | np.isnan(apart))
    if fp.is_worst_case and typical.looks_random(rounded.value):
        # Then each rounding errs uniformly and independently, with a variance of step²/12. Such a
        # sum passes t deviations with a chance below 2·exp(−t²/2), as a Gaussian does.
        steps = np.where(sizes > 0, step.value, 0.0)
        deviations = math.sqrt(2 * math.log(2 * result.value.size / typical.FALSE_ALARM))
        likely = deviations * np.sqrt(np.square(steps) @ np.square(weights.value) / 12)
        result = result.widened(np.minimum(likely - steps @ np.abs(weights.value) / 2, 0))
    return result.leave_open("quantising NaN or infinity", ~finite.all(-1, keepdims=True))


@op(
    "com.microsoft.MatMulNBits",
    _calls,
    without(FLOATS, "float64"),
    bound="a sum of K products with dequantised weights, in the type that accuracy_level allows; "
    "at level 4, each element of A may be off by half of its block's max|A|/127",
    summed=True,
    differs="No prepacked weights.",
    tiling=_tiling,
    traits=_traits,
    shrinks=_shrinks,
    model_sized=24,
)
def matmul_n_bits(
    fp: Arithmetic,
    A: Array,
    B: Indices,
    scales: Indices,
    zero_points: Indices | None = None,
    bias: Array | None = None,
    g_idx: Indices | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    bits: Literal[2, 4, 8] = 4,
    block_size: int,
) -> Bounded:
    require(min(K, N) > 0, "attrs: K and N must be positive")
    usable = block_size >= 16 and block_size.bit_count() == 1
    require(usable, "attrs.block_size: must be a power of two, 16 or more")
    require(A.shape[-1:] == (K,), f"inputs.A: its last axis must have {K} elements, as K says")
    require_dtype("B", B, "uint8")
    packed = (N, blocks := -(-K // block_size), block_size * bits // 8)
    fits = B.ndim == 3 and all(own in (0, size) for own, size in zip(B.shape, packed, strict=True))
    require(fits, f"inputs.B: must have shape {list(packed)}")
    require_like(A, scales=scales, bias=bias)
    require(bias is None or bias.shape == (N,), f"inputs.bias: must have shape [{N}]")
    require_shape(shape := (*A.shape[:-1], N))
    if not B.size:  # a projection that is left out
        return Bounded.exact(np.broadcast_to(A.dtype.type(0) if bias is None else bias, shape))
    scales = _table("scales", scales, N, blocks)
    tables = [
        x.astype(np.float64)[..., None] for x in (_zero_points(zero_points, scales, bits), scales)
    ]
    levels = unpacked(B, bits)
    if g_idx is not None:  # each row of the weights names its block
        require_dtype("g_idx", g_idx, "int32")
        fits = (
            g_idx.shape in ((K,), (blocks * block_size,))
            and 0 <= g_idx.min() <= g_idx.max() < blocks
        )
        require(fits, "inputs.g_idx: must name a block for each row")
        tables, levels = [x[:, g_idx[:K]] for x in tables], levels.reshape(N, -1, 1)[:, :K]
    blocked, spans = _weights(fp, levels, *tables)

    def as_matrix(x: Array) -> Array:
        return x.reshape(N, -1)[:, :K].T

    weights, spans = blocked.moved(as_matrix), None if spans is None else as_matrix(spans)
    if not fp.tracks_error:
        return fp.sums(np.matmul, A, weights, terms=K, bias=bias)
    if fp.numerics.dynamic_quantization == "all":
        return _through_int8(fp, A, weights, spans, max(block_size, DYNAMIC_GROUP), bias)
    if accuracy_level == _INT8:
        return _through_int8(fp, A, weights, spans, block_size, bias)
    factors = [fp.of(A), weights]
    if (dtype := _NARROWED_TO.get(accuracy_level, fp.dtype)) != fp.dtype:
        # A product in a narrower type needs both of its factors in that type.
        narrow = in_dtype(fp, dtype)
        factors = [narrow.of(narrow.result(x.value, x.error, x)) for x in factors]
    return fp.sums(np.matmul, *factors, terms=K, bias=bias)
