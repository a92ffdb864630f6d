"""The triangular filters that turn a spectrum into a mel spectrum."""

from typing import Literal

import numpy as np

from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import require, require_shape
from ..signature import Indices
from .common import fixed, in_dtype, narrowed, outside_graphs, require_dtype, require_like, single
from .dtypes import DATA_TYPES, FLOATS, draw_data_type, named_data_types

# In float32, 1 + f/700 is off by a few roundings, and so is its logarithm, which is at most 5. Both
# come back as a relative error of f + 700, of 32 roundings at most.
_EDGE_ERROR = 2.0**-19
_KNEE = 700  # hertz


def _calls(draw: Draw) -> Call:
    rate = draw.pick(8000, 16_000, 22_050, 44_100)
    counts = {"num_mel_bins": draw.pick(1, 2, 8, 40, 80), "sample_rate": rate}
    counts["dft_length"] = draw.pick(16, 17, 64, 400, 512)
    edges = {"lower_edge_hertz": draw.pick(0, 0, 20, 125.5), "upper_edge_hertz": rate / 2 - 1}
    edges["upper_edge_hertz"] *= draw.pick(0.5, 0.9, 0.95)
    inputs = {name: fixed(count, draw.dtype) for name, count in counts.items()}
    inputs |= {name: fixed(hertz, "float32") for name, hertz in edges.items()}
    return Call(inputs, {"output_datatype": draw_data_type(draw, *FLOATS)})


@outside_graphs(
    "onnx.MelWeightMatrix",
    _calls,
    ("int64", "int32"),
    bound="one quotient in float32; a filter whose corner lies on the edge of a bin is left open",
    differs="Floats only. The corners are those of ONNX's own reference.",
    fills=1,
    asked_dtypes=named_data_types,
)
def mel_weight_matrix(
    fp: Arithmetic,
    num_mel_bins: Indices,
    dft_length: Indices,
    sample_rate: Indices,
    lower_edge_hertz: Indices,
    upper_edge_hertz: Indices,
    *,
    output_datatype: Literal[1, 10, 11, 16] = 1,
) -> Bounded:
    require_like(num_mel_bins, dft_length=dft_length, sample_rate=sample_rate)
    require_dtype("lower_edge_hertz", lower_edge_hertz, "float32")
    require_like(lower_edge_hertz, upper_edge_hertz=upper_edge_hertz)
    bands, length, rate, low, high = (
        single("each", x).item()
        for x in (num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    require(min(bands, length, rate) > 0, "inputs: the counts and the rate must be positive")
    require_shape(shape := (length // 2 + 1, bands))
    fits = 0 <= low < high and (length + 1) * high / rate < shape[0]
    require(fits, "inputs: the edges must rise from 0 or more, and lie within the spectrum")
    mels = np.linspace(np.log1p(low / _KNEE), np.log1p(high / _KNEE), bands + 2, endpoint=False)
    hertz, per_hertz = _KNEE * np.expm1(mels), (length + 1) / rate
    corners, reach = np.floor(hertz * per_hertz), (hertz + _KNEE) * _EDGE_ERROR * per_hertz
    on_edge = np.floor(hertz * per_hertz + reach) != np.floor(hertz * per_hertz - reach).clip(0)
    bins = np.arange(shape[0])[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    width = np.where(bins < centre, centre - left, right - centre).clip(1)
    rise = (width - np.abs(bins - centre)).clip(0)
    heights = fp.div(rise.astype(np.float32), width.astype(np.float32))
    result = narrowed(in_dtype(fp, DATA_TYPES[output_datatype]), heights)
    is_open = on_edge[:-2] | on_edge[1:-1] | on_edge[2:]
    return result.leave_open("a corner on the edge of a bin", is_open)
