"""Matrix products and convolutions of 8-bit integers. Their int32 sums are exact."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_name
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Tensor, below
from ..op import Kind, op, require
from ..ops.matmul import require_product
from ..shared.windows import correlate
from ..signature import Indices
from .common import in_dtype, require_dtype, require_like, single
from .convolution import convolution_traits, convolution_windows, draw_convolution, taps_first
from .dtypes import BYTES
from .matmul import product_shapes, product_traits
from .quantization import ROUNDING_BOUND, quantised_either_way, require_scale, scales
from .window_calls import AutoPad, Sizes, channels_last, window_attrs, window_shrinks


def centred(name: str, x: Array, zero: Array | None, axis: int | None = None) -> Array:
    """x − zero, in float64, which holds every sum of such products exactly."""
    require_dtype(name, x, *BYTES)
    require_like(x, **{f"{name}_zero_point": zero})
    offset = 0 if zero is None else along(f"{name}_zero_point", zero, x.shape, axis)
    return np.asarray(x.astype(np.float64) - offset)


def along(name: str, values: Array, shape: Shape, axis: int | None) -> Array:
    """One value, or if there is an `axis` one for each place along it."""
    if axis is None or values.size == 1 or len(shape) < 2:
        return single(name, values)
    require(values.shape == (shape[axis],), f"inputs.{name}: needs 1 or {shape[axis]} values")
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def _as_int32(sums: Array) -> Bounded:
    overflows = np.abs(sums) >= 2**31
    return Bounded.exact(sums.astype(np.int64).astype(np.int32)).leave_open(
        "integer overflow", overflows
    )


def _requantised(
    fp: Arithmetic, sums: Array, scales: tuple[Array, Array, Array], zero: Array
) -> Bounded:
    first, second, result = scales
    require(len({scale.dtype for scale in scales}) == 1, "inputs: the scales must share a dtype")
    for scale in scales:
        require_scale("scale", scale)
    require_dtype("y_zero_point", zero, *BYTES)
    # The sums are scaled in float32, by a factor that may be worked out in the scales' dtype.
    narrow = in_dtype(fp, dtype_name(result))
    factor = narrow.div(narrow.mul(first, second), result)
    quotient = fp.mul(fp.of(sums), Bounded(factor.value, fp.dtype, factor.error))
    levels = quantised_either_way(fp, quotient, single("y_zero_point", zero), dtype_name(zero))
    return levels.leave_open("integer overflow", np.abs(sums) >= 2**31)


def draw_operands(draw: Draw, first: Shape, second: Shape, channels: int) -> list[Tensor]:
    """Two operands, each followed by its zero point. The second may have one for each channel."""
    other = draw.pick(draw.dtype, "int8", *BYTES)
    each = (channels,) if channels and draw.one_in(3) else ()
    return [draw.tensor(first), draw.tensor(()), Tensor(other, second), Tensor(other, each)]


def _integer_inputs(draw: Draw, names: str, operands: list[Tensor]) -> dict[str, Tensor]:
    first, first_zero, second, second_zero = operands
    zeros = zip(names.lower(), (first_zero, second_zero), strict=True)
    given = {f"{name}_zero_point": zero for name, zero in zeros if not draw.one_in(4)}
    return {names[0]: first, names[1]: second, **given}


def linear_inputs(draw: Draw, names: str, operands: list[Tensor], terms: int) -> dict[str, Tensor]:
    inputs: dict[str, Tensor] = {}
    for name, tensor, zero in zip(names, operands[::2], operands[1::2], strict=True):
        scale = Tensor("float32", zero.shape, scales(2**-3))
        inputs |= {name: tensor, f"{name}_scale": scale, f"{name}_zero_point": zero}
    # Large enough that the results don't all saturate.
    typical = 2.0 ** round(math.log2(terms + 1) / 2 + draw.pick(-6, -3, 0))
    return inputs | {
        "y_scale": Tensor("float32", (), scales(typical)),
        "y_zero_point": draw.tensor(()),
    }


def signedness(case: Case) -> Iterator[str]:
    first, second = (x for name, x in case.inputs.items() if len(name) == 1 and x.itemsize == 1)
    if first.dtype != second.dtype:
        yield "mixed-dtypes"
    if any(x.size > 1 for name, x in case.inputs.items() if name.endswith("zero_point")):
        yield "per-channel"


def _matrix_operands(draw: Draw) -> list[Tensor]:
    a, b = product_shapes(draw)
    return draw_operands(draw, a, b, b[-1] if len(b) == 2 else 0)


def _product(a: Array, a_zero: Array | None, b: Array, b_zero: Array | None) -> Array:
    require(a.ndim and b.ndim, "inputs: the matrices must not be scalars")
    require_product(a, b)
    return np.asarray(centred("a", a, a_zero, -2) @ centred("b", b, b_zero, -1))


_PRODUCT: dict[str, Any] = {"traits": lambda case: (*product_traits(case), *signedness(case))}
_CONVOLUTION: dict[str, Any] = {
    "traits": lambda case: (*convolution_traits(case), *signedness(case)),
    "shrinks": window_shrinks,
}


@op(
    "onnx.MatMulInteger",
    lambda draw: Call(_integer_inputs(draw, "AB", _matrix_operands(draw))),
    BYTES,
    model_sized=12,
    **_PRODUCT,
)
def matmul_integer(
    A: Array, B: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Bounded:
    return _as_int32(_product(A, a_zero_point, B, b_zero_point))


def _linear_matmul_calls(draw: Draw) -> Call:
    operands = _matrix_operands(draw)
    return Call(linear_inputs(draw, "ab", operands, operands[0].shape[-1]))


_requantizing = partial(op, dtypes=BYTES, bound=ROUNDING_BOUND, kind=Kind.REQUANTIZES)


@_requantizing("onnx.QLinearMatMul", _linear_matmul_calls, model_sized=12, **_PRODUCT)
def linear_matmul(
    fp: Arithmetic,
    a: Array,
    a_scale: Indices,
    a_zero_point: Array,
    b: Array,
    b_scale: Indices,
    b_zero_point: Array,
    y_scale: Indices,
    y_zero_point: Array,
) -> Bounded:
    sums = _product(a, a_zero_point, b, b_zero_point)
    paired = a_scale.size == a_zero_point.size and b_scale.size == b_zero_point.size
    require(paired, "inputs: a zero point must have its scale's shape")
    rows = along("a_scale", a_scale, a.shape, -2 if b.ndim > 1 else None)
    columns = along("b_scale", b_scale, b.shape, -1)
    return _requantised(fp, sums, (rows, columns, single("y_scale", y_scale)), y_zero_point)


def _convolved(
    x: Array, x_zero: Array | None, w: Array, w_zero: Array | None, attrs: dict[str, Any]
) -> Array:
    windows = convolution_windows(x.shape, w.shape, attrs)
    image, weights = (
        channels_last(centred("x", x, x_zero)),
        taps_first(centred("w", w, w_zero, 0)),
    )
    return np.moveaxis(correlate(image, weights, windows, attrs["group"]), -1, 1)


def _conv_integer_calls(draw: Draw) -> Call:
    image, weights, attrs = draw_convolution(draw)
    return Call(_integer_inputs(draw, "xw", draw_operands(draw, image, weights, weights[0])), attrs)


@op("onnx.ConvInteger", _conv_integer_calls, BYTES, model_sized=12, **_CONVOLUTION)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, group=group)
    return _as_int32(_convolved(x, x_zero_point, w, w_zero_point, attrs))


def _linear_conv_calls(draw: Draw) -> Call:
    image, weights, attrs = draw_convolution(draw)
    operands = draw_operands(draw, image, weights, weights[0])
    inputs = linear_inputs(draw, "xw", operands, math.prod(weights[1:]))
    bias = {"B": Tensor("int32", weights[:1], below(2000, -2000))} if draw.flag() else {}
    return Call(inputs | bias, attrs)


@_requantizing("onnx.QLinearConv", _linear_conv_calls, model_sized=16, **_CONVOLUTION)
def linear_conv(
    fp: Arithmetic,
    x: Array,
    x_scale: Indices,
    x_zero_point: Array,
    w: Array,
    w_scale: Indices,
    w_zero_point: Array,
    y_scale: Indices,
    y_zero_point: Array,
    B: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Bounded:
    attrs = window_attrs(auto_pad, dilations, kernel_shape, pads, strides, group=group)
    sums = _convolved(x, x_zero_point, w, w_zero_point, attrs)
    if B is not None:
        require_dtype("B", B, "int32")
        require(B.shape == w.shape[:1], f"inputs.B: must have shape [{len(w)}]")
        sums = sums + along("B", B, sums.shape, 1)
    require_dtype("y_scale", y_scale, "float32")
    each = along("w_scale", w_scale, sums.shape, 1)
    factors = (single("x_scale", x_scale), each, single("y_scale", y_scale))
    return _requantised(fp, sums, factors, y_zero_point)
