"""The windows by which a signal is tapered before a Fourier transform."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ..bounds import Arithmetic, Bounded, function
from ..drawing import Call, Draw
from ..op import require, require_shape
from ..signature import Indices, Later
from .common import Flag, draw_flag, fixed, in_dtype, narrowed, not_scalar, outside_graphs, single
from .dtypes import DATA_TYPES, FLOATS, draw_data_type, named_data_types

FloatType: TypeAlias = Literal[1, 10, 11, 16]


def _calls(draw: Draw) -> Call:
    (size,) = draw.sizes(1, limit=4200, empty=False)
    attrs = {"periodic": draw_flag(draw), "output_datatype": draw_data_type(draw, *FLOATS)}
    return Call({"size": fixed(size, draw.dtype)}, attrs)


def _cosines(
    fp: Arithmetic, size: Indices, factors: Sequence[float], periodic: int, code: int
) -> Bounded:
    """Return Σ factor·cos(2πkn/N), in float32 as the op's function body has it."""
    require((length := int(single("size", size))) > 0, "inputs.size: must be positive")
    require_shape([length], "inputs.size")
    period, total = length - (not periodic), fp.of(np.zeros(length, np.float32))
    angles = fp.mul(fp.div(2 * math.pi, float(period or 1)), np.arange(length, dtype=np.float32))
    for multiple, factor in enumerate(factors):
        total = fp.add(total, fp.mul(factor, function(fp, "cos", fp.mul(float(multiple), angles))))
    result = narrowed(in_dtype(fp, DATA_TYPES[code]), total)
    return result.leave_open("a symmetric window of one element", not period)


_taper = partial(
    outside_graphs,
    strategy=_calls,
    dtypes=("int64", "int32"),
    bound="inherited from its sum of cosines, in float32",
    differs="Floats only.",
    fills=1,
    asked_dtypes=named_data_types,
    nonstandard=not_scalar("size"),
)


@_taper("onnx.HannWindow")
def hann(
    fp: Arithmetic, size: Indices, *, output_datatype: FloatType = 1, periodic: Flag = 1
) -> Bounded:
    return _cosines(fp, size, (0.5, -0.5), periodic, output_datatype)


@_taper("onnx.HammingWindow")
def hamming(
    fp: Arithmetic,
    size: Indices,
    *,
    output_datatype: FloatType = 1,
    periodic: Flag = 1,
    alpha: Later[float] = 25 / 46,
    beta: Later[float] = 21 / 46,
) -> Bounded:
    return _cosines(fp, size, (alpha, -beta), periodic, output_datatype)


@_taper("onnx.BlackmanWindow")
def blackman(
    fp: Arithmetic, size: Indices, *, output_datatype: FloatType = 1, periodic: Flag = 1
) -> Bounded:
    return _cosines(fp, size, (0.42, -0.5, 0.08), periodic, output_datatype)
