"""A cache of keys or values that is held in 8 or 4 bits, with a scale and no zero point."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from ....core import Array, Shape
from ....core.errors import InvalidCall
from ...bounds import Arithmetic, Bounded
from ...drawing import Draw, Tensor
from ...op import require
from ..common import in_dtype, require_dtype
from ..quantization import require_scale, scales

Granularity: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]

_DTYPES = {8: "int8", 4: "uint8"}


def draw_quantized_cache(draw: Draw, inputs: dict[str, Tensor], attrs: dict[str, Any]) -> None:
    """Turn the past of a call into a quantised one."""
    bits, kind = draw.pick(8, 4), draw.pick("PER_TENSOR", "PER_CHANNEL")
    batch, heads, rows, size = inputs["past_key"].shape
    each = (1,) if kind == "PER_TENSOR" else (1, heads, 1, size)
    for past, letter in (("past_key", "k"), ("past_value", "v")):
        inputs[past] = Tensor(_DTYPES[bits], (batch, heads, rows, size * bits // 8))
        inputs[f"{letter}_scale"] = Tensor("float32", each, scales(2.0 ** (3 - bits)))
        attrs[f"{letter}_quant_type"] = kind
    attrs["kv_cache_bit_width"] = bits


@dataclass(frozen=True, eq=False)
class QuantizedCache:
    """Converts between values, their quantised levels, and the bytes that hold those.

    In 4 bits a byte holds two levels plus 8, the first in its low half.
    """

    scale: Array
    bits: int
    stored_past: Array

    @classmethod
    def of(
        cls,
        name: str,
        scale: Array | None,
        kind: Granularity,
        bits: int,
        past: Array | None,
        new: Shape,
    ) -> Self:
        """Return the cache of the scale `name`, for new tokens of the shape `new`."""
        if scale is None or past is None or kind == "NONE" or bits not in _DTYPES:
            raise InvalidCall(f"inputs.{name}: goes with a past, its type and the width in bits")
        require_dtype(name, scale, "float32")
        require_scale(name, scale)
        require(past.ndim == 4 and past.dtype == _DTYPES[bits], "inputs: the past must hold levels")
        channels = (new[1], 1, new[3])
        shapes = ((), (1,)) if kind == "PER_TENSOR" else (channels, (1, *channels))
        require(scale.shape in shapes, f"inputs.{name}: must have one of the shapes {shapes}")
        return cls(scale, bits, past)

    @property
    def past(self) -> Array:
        return self.unpacked(self.stored_past)

    def unpacked(self, stored: Array) -> Array:
        if self.bits == 8:
            return stored.astype(np.float64)
        halves = np.stack([stored & 15, stored >> 4], -1) - 8.0
        return halves.reshape(*stored.shape[:-1], 2 * stored.shape[-1])

    def levels(self, fp: Arithmetic, x: Bounded) -> Bounded:
        """Return the nearest levels, with an error that reaches each level that rounding may give.

        A kernel may multiply by the scale's reciprocal, which is a second rounding.
        """
        wide, end = in_dtype(fp, "float32"), 2 ** (self.bits - 1)
        quotient = wide.mul(replace(x, dtype="float32"), wide.div(1.0, self.scale))
        low, level, high = (
            np.rint(np.nan_to_num(quotient.value + side)).clip(-end, end - 1)
            for side in (-quotient.errors, 0, quotient.errors)
        )
        result = Bounded(level, fp.dtype, np.maximum(high - level, level - low), x.open)
        return result.leave_open("quantising NaN or an infinity", ~np.isfinite(x.value))

    def values(self, fp: Arithmetic, levels: Bounded) -> Bounded:
        """Return what attention reads. The scale may meet the other factor, or the sum, instead."""
        scaled = fp.mul(replace(levels, open=()), fp.of(self.scale))
        return scaled.widened(fp.u * np.abs(scaled.value)) if fp.tracks_error else scaled

    def stored(self, levels: Bounded, output: int) -> Bounded:
        """Return the levels as the op's output of that index."""

        def in_bytes(flags: Array) -> Array:
            each = np.broadcast_to(flags, levels.shape)
            return each.reshape(*each.shape[:-1], -1, 8 // self.bits)

        def is_reachable(got: Array) -> Array:
            is_near = np.abs(self.unpacked(got) - levels.value) <= levels.error
            return np.asarray(in_bytes(is_near).all(-1))

        x = levels.value
        packed = x if self.bits == 8 else x[..., ::2] + 8 + 16 * (x[..., 1::2] + 8)
        result = Bounded.exact(packed.astype(_DTYPES[self.bits]))
        for part in levels.open:
            result = result.leave_open(part.reason, in_bytes(part.where).any(-1))
        return result.accepting(lambda got: is_reachable(got[output]))
