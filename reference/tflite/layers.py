"""LiteRT's convolutions, pools, matrix products and resizes. Images are channels-last."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Theme
from ..op import DECLARED, Kind, Reference, require, require_covered, require_shape
from ..ops import convolution as core_convolution, resize  # noqa: F401 - it declares the resizes
from ..ops.matmul import contraction
from ..ops.pooling import AVERAGE_BOUND
from ..ops.window_attributes import windows_of
from ..ops.window_calls import MODES, Geometry, draw_geometry, window_traits
from ..shared import window_bounds
from ..shared.windows import Windows, output_sizes, tap_counts
from .declaring import QUANTIZED, Strategy, builtin, lowered, require_rank
from .layouts import MEDIAPIPE_CONVOLUTION
from .quantization import DOUBLE_ROUNDING, Rescaling

Padding = Literal["VALID", "SAME"]


def _windows(
    sizes: Sequence[int], taps: Sequence[int], padding: str, *steps: Sequence[int]
) -> Windows:
    """Return the windows on an image. `steps` are the strides, and then any dilations."""
    strides, dilations = map(list, (*steps, (1, 1))[:2])
    windows = windows_of(
        sizes, list(taps), strides, "same" if padding == "SAME" else "valid", dilations
    )
    require_covered(all(output_sizes(windows)), "inputs.x: no window fits in it")
    return windows


def _geometry(draw: Draw, **options: Any) -> tuple[Geometry, dict[str, Any]]:
    """Draw the windows of a layer, whose tensors LiteRT's kernels take to have elements."""
    if draw.theme is Theme.EMPTY:
        (draw := copy.copy(draw)).theme = Theme.UNIT
    geometry = draw_geometry(draw, 2, MODES, **options)
    rows, columns = geometry.windows
    attrs = {"stride_h": rows.stride, "stride_w": columns.stride}
    if "dilate" in options:
        attrs |= {"dilation_h_factor": rows.dilation, "dilation_w_factor": columns.dilation}
    return geometry, attrs | {"padding": geometry.attrs["pad"].upper()}


def _traits(case: Case) -> Iterator[str]:
    attrs, x = case.attrs, case.inputs["x"]
    weights = case.inputs.get("filter")
    taps = (
        (attrs["filter_height"], attrs["filter_width"]) if weights is None else weights.shape[1:3]
    )
    dilations = attrs.get("dilation_h_factor", 1), attrs.get("dilation_w_factor", 1)
    strides = attrs["stride_h"], attrs["stride_w"]
    yield from window_traits(
        _windows(x.shape[1:3], taps, attrs["padding"], strides, dilations), "same"
    )
    if weights is not None and weights.shape[3] != x.shape[3]:
        yield "multiplier>1" if "DEPTHWISE" in case.op else "grouped"
    yield from ["batch"] * (len(x) > 1)


def _require_bias(x: Array, bias: Array | None, channels: int) -> None:
    require(
        bias is None or bias.shape == (channels,), f"inputs.bias: must have {channels} elements"
    )
    require(bias is None or bias.dtype == x.dtype, "inputs.bias.dtype: must be that of x")


def _convolution_calls(draw: Draw, *, depthwise: bool) -> Call:
    geometry, attrs = _geometry(draw, dilate="freely")
    taps, channels, filters = tap_counts(geometry.windows), geometry.channels, geometry.filters
    groups = draw.pick(1, 1, 1, 1, 2) if channels < 32 and not depthwise else 1
    if depthwise:
        filters = channels * core_convolution.depthwise_shape(draw, geometry)[-1]
    weights = (1, *taps, filters) if depthwise else (filters * groups, *taps, channels)
    shapes = {"x": (*geometry.image[:3], channels * groups), "filter": weights}
    shapes["bias"] = (filters * groups,)
    return Call({port: draw.tensor(shape) for port, shape in shapes.items()}, attrs)


def _layer(
    name: str, strategy: Strategy, terms: Callable[[Shape], int], **details: Any
) -> Callable[[Reference], Reference]:
    details |= {"bound": core_convolution.BOUND, "summed": True, "fills": 2, "model_sized": 6}
    rescaling = Rescaling(DOUBLE_ROUNDING, lambda call: terms(call.inputs["filter"].shape))
    return builtin(name, strategy, QUANTIZED, rescaling=rescaling, activates=True, **details)


def _convolution(name: str, *, depthwise: bool) -> None:
    @_layer(
        name,
        partial(_convolution_calls, depthwise=depthwise),
        lambda shape: math.prod(shape[1 : 4 - depthwise]),
        traits=_traits,
        kind=Kind.CONVOLUTION,
        nonstandard=lambda case: "bias" not in case.inputs,  # the converter always writes one
    )
    def convolve(
        fp: Arithmetic,
        x: Array,
        filter: Array,
        bias: Array | None = None,
        *,
        padding: Padding = "VALID",
        stride_h: int = 1,
        stride_w: int = 1,
        dilation_h_factor: int = 1,
        dilation_w_factor: int = 1,
    ) -> Bounded:
        require_rank(4, x=x, filter=filter)
        require_covered(x.size and filter.size, "inputs: must not be empty")
        weights = filter.transpose(1, 2, 0, 3) if depthwise else filter.transpose(1, 2, 3, 0)
        groups, rest = divmod(x.shape[3], weights.shape[2])
        fits = not rest and not weights.shape[3] % groups and (len(filter) == 1 or not depthwise)
        require(fits, f"inputs.filter: doesn't suit the input's {x.shape[3]} channels")
        _require_bias(x, bias, weights.shape[3])
        steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
        windows = _windows(x.shape[1:3], filter.shape[1:3], padding, *steps)
        return window_bounds.convolution(fp, x, weights, windows, groups, bias)


_convolution("CONV_2D", depthwise=False)
_convolution("DEPTHWISE_CONV_2D", depthwise=True)


def _transposed_size(size: int, taps: int, stride: int, padding: str) -> int:
    """Return the usual size of a transposed convolution's output, which MediaPipe's op has."""
    return size * stride if padding == "SAME" else (size - 1) * stride + taps


def _usual_shape(x: Shape, weights: Shape, attrs: Mapping[str, Any]) -> list[int]:
    axes = zip(x[1:3], weights[1:3], (attrs["stride_h"], attrs["stride_w"]), strict=True)
    return [x[0], *(_transposed_size(*axis, attrs["padding"]) for axis in axes), weights[0]]


def _only_enlarges(weights: Shape, *strides: int) -> bool:
    """Say whether MediaPipe's op crops nothing under SAME. Otherwise its implementations differ."""
    return weights[1:3] == strides and max(strides) <= 2


def _transposed_calls(draw: Draw, *, states_shape: bool = True) -> Call:
    geometry, attrs = _geometry(draw)
    weights = (geometry.channels, *tap_counts(geometry.windows), geometry.filters)
    shapes = {"x": geometry.result(geometry.filters), "filter": weights}
    if not states_shape and not _only_enlarges(weights, attrs["stride_h"], attrs["stride_w"]):
        attrs["padding"] = "VALID"
    shapes |= {"bias": weights[:1]} if not states_shape or draw.flag() else {}
    if states_shape:
        usual = _usual_shape(shapes["x"], weights, attrs)
        attrs["output_shape"] = usual if draw.flag() else list(geometry.image)
    return Call({port: draw.tensor(shape) for port, shape in shapes.items()}, attrs)


def _transposed_traits(case: Case) -> Iterator[str]:
    x, weights = case.inputs["x"].shape, case.inputs["filter"].shape
    yield from ["window>1"] * (max(weights[1:3]) > 1)
    yield from ["batch"] * (x[0] > 1)
    usual = _usual_shape(x, weights, case.attrs)
    yield from ["uneven"] * (case.attrs.get("output_shape", usual) != usual)


def _transposed_shrinks(case: Case) -> Iterator[Case]:
    """Cut an axis of the input or the filter, or lower a stride, and fit the output's shape."""
    x, weights = case.inputs["x"], case.inputs["filter"]
    smaller = [case, *(case.with_attrs({name: 1}) for name in ("stride_h", "stride_w"))]
    for port, array, axes in (("x", x, (0, 1, 2)), ("filter", weights, (1, 2))):
        for axis in axes:
            sizes = sorted({1, array.shape[axis] // 2, array.shape[axis] - 1} - {0})
            smaller += [case.with_inputs({port: array.take(range(n), axis)}) for n in sizes]
    for small in smaller:
        shape = _usual_shape(small.inputs["x"].shape, small.inputs["filter"].shape, small.attrs)
        yield small.with_attrs({"output_shape": shape})


@_layer(
    "TRANSPOSE_CONV",
    _transposed_calls,
    lambda shape: math.prod(shape[1:]),
    traits=_transposed_traits,
    shrinks=_transposed_shrinks,
)
def transposed_convolution(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    bias: Array | None = None,
    *,
    output_shape: list[int],
    padding: Padding = "VALID",
    stride_h: int = 1,
    stride_w: int = 1,
) -> Bounded:
    require_rank(4, x=x, filter=filter)
    require_covered(x.size and filter.size, "inputs: must not be empty")
    require(len(output_shape) == 4, "attrs.output_shape: must have four sizes")
    require_shape(output_shape, "attrs.output_shape")
    windows = _windows(output_shape[1:3], filter.shape[1:3], padding, (stride_h, stride_w))
    fits = x.shape == (output_shape[0], *output_sizes(windows), filter.shape[3])
    require(fits and output_shape[3] == len(filter), "attrs.output_shape: doesn't suit the inputs")
    _require_bias(x, bias, len(filter))
    return window_bounds.transposed_convolution(
        fp, x, filter.transpose(1, 2, 0, 3), windows, 1, bias
    )


@builtin(
    MEDIAPIPE_CONVOLUTION,
    partial(_transposed_calls, states_shape=False),
    bound=core_convolution.BOUND,
    summed=True,
    fills=2,
    traits=_transposed_traits,
    graph_dtypes=(),
)
def mediapipe_convolution(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    bias: Array,
    *,
    padding: Padding = "VALID",
    stride_h: int = 1,
    stride_w: int = 1,
) -> Bounded:
    require_rank(4, x=x, filter=filter)
    attrs: dict[str, Any] = {"padding": padding, "stride_h": stride_h, "stride_w": stride_w}
    has_none = padding == "VALID" or _only_enlarges(filter.shape, stride_h, stride_w)
    require_covered(has_none, "attrs.padding: has no reference where it crops")
    shape = _usual_shape(x.shape, filter.shape, attrs)
    return transposed_convolution(fp, x, filter, bias, output_shape=shape, **attrs)


def _pool_calls(draw: Draw) -> Call:
    geometry, attrs = _geometry(draw, pooling=True)
    attrs |= zip(("filter_height", "filter_width"), tap_counts(geometry.windows), strict=True)
    return Call({"x": draw.tensor(geometry.image)}, attrs)


def _pool(name: str, pooled: Any, steps: float, **details: Any) -> None:
    details |= {"activates": True, "fills": 2, "model_sized": 4, "traits": _traits}

    @builtin(name, _pool_calls, QUANTIZED, rescaling=Rescaling(steps), **details)
    def pool(
        fp: Arithmetic,
        x: Array,
        *,
        filter_height: int,
        filter_width: int,
        padding: Padding = "VALID",
        stride_h: int = 1,
        stride_w: int = 1,
    ) -> Any:
        require_rank(4, x=x)
        require_covered(x.size, "inputs.x: must not be empty")
        taps = filter_height, filter_width
        return pooled(fp, x, _windows(x.shape[1:3], taps, padding, (stride_h, stride_w)))


_pool("MAX_POOL_2D", lambda fp, x, windows: window_bounds.max_pool(x, windows), 0)
_pool(
    "AVERAGE_POOL_2D", window_bounds.average_pool, DOUBLE_ROUNDING, bound=AVERAGE_BOUND, summed=True
)


def _dense_calls(draw: Draw) -> Call:
    product = DECLARED["BatchMatMul"].strategy(draw)
    *batch, rows, depth = (a := product.inputs["a"].shape)
    rows, depth = a[-2:][:: -1 if product.attrs["transposeA"] else 1]
    width = product.inputs["b"].shape[-2 if product.attrs["transposeB"] else -1]
    rows, depth, width = max(rows, 1), max(depth, 1), max(width, 1)
    keeps = draw.flag()
    x = [*(size or 1 for size in batch), rows, depth]
    if rows == 1 and draw.one_in(3):
        x = [depth]
    elif not keeps and not depth % 2 and draw.one_in(3):  # a feature map, which it flattens
        x = [*x[:-1][-4:], 2, depth // 2]
    shapes = {"x": x, "filter": [width, depth]} | ({} if draw.one_in(3) else {"bias": [width]})
    attrs = {"keep_num_dims": keeps, "asymmetric_quantize_inputs": draw.one_in(3)}
    return Call({port: draw.tensor(shape) for port, shape in shapes.items()}, attrs)


@_layer("FULLY_CONNECTED", _dense_calls, lambda shape: shape[1], kind=Kind.MATRIX_PRODUCT)
def fully_connected(
    fp: Arithmetic,
    x: Array,
    filter: Array,
    bias: Array | None = None,
    *,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Bounded:
    require_rank(2, filter=filter)
    require_covered(x.ndim and x.size and filter.size, "inputs: must have axes, and elements")
    width, depth = filter.shape
    fits = x.shape[-1] == depth if keep_num_dims else not x.size % depth
    require(fits, f"inputs.x: must have rows of {depth}")
    _require_bias(x, bias, width)
    rows = x if keep_num_dims else x.reshape(-1, depth)
    require_shape([*rows.shape[:-1], width])
    return contraction(fp, np.matmul, rows, filter.T, terms=depth, bias=bias)


lowered(
    "BATCH_MATMUL",
    "BatchMatMul",
    ("float32", "int8", "int16"),
    renamed={"transposeA": "adj_x", "transposeB": "adj_y"},
    rescaling=Rescaling(
        DOUBLE_ROUNDING, lambda call: call.inputs["a"].shape[-1 - call.attrs["adj_x"]]
    ),
    model_sized=6,
)
_RESIZE: dict[str, Any] = {"renamed": {"images": "x"}, "model_sized": 3}
lowered("RESIZE_BILINEAR", "ResizeBilinear", QUANTIZED, rescaling=Rescaling(), **_RESIZE)
lowered("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", QUANTIZED, **_RESIZE)
