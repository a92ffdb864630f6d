"""Convolutions, pools, resizes and grid sampling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....core import Array, Case, Shape
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Tensor, Theme, between
from ...drawing.draw import CHANNELS, MAPS
from ...onnx.convolution import conv, conv_transpose
from ...onnx.resize import resize
from ...op import Kind, require, require_covered, require_shape
from ..indexing import places_in
from ..table import table
from ..windows import Windows
from .declaring import FLOATS, WIDE, Meaning, declare_ops
from .promotion import lead

Attributes = dict[str, Any]


def _image(draw: Draw, rank: int) -> Shape:
    """Draw a batch, channels and so many spatial sizes."""
    if draw.theme is Theme.MODEL:
        return 1, draw.pick(*CHANNELS[:3]), *[draw.pick(*MAPS[:4]) if rank < 3 else 7] * rank
    channels, *sizes = draw.sizes(rank + 1, limit=400, empty=False)
    return draw.integer(1, 2), min(channels, 17), *(size + draw.integer(0, 3) for size in sizes)


def _windows(draw: Draw, sizes: Sequence[int], dilates: bool) -> Attributes:
    kernel = [draw.integer(1, min(size, 3)) for size in sizes]
    gaps = [
        draw.pick(1, 1, 2) if 2 * k - 1 <= size else 1
        for k, size in zip(kernel, sizes, strict=True)
    ]
    attrs = {"kernel_size": kernel, "stride": [draw.pick(1, 1, 2, 3) for _ in sizes]}
    attrs["padding"] = [draw.integer(0, k // 2) for k in kernel]
    return attrs | {"dilation": gaps} if dilates else attrs


def _convolution_calls(rank: int, transposed: bool | None, draw: Draw) -> Call:
    """Draw a convolution. With no `rank`, it is the op that takes any, either way round."""
    transposed = draw.one_in(3) if transposed is None else transposed
    batch, channels, *sizes = _image(draw, rank or draw.pick(1, 2, 2, 3))
    attrs, groups = _windows(draw, sizes, True), draw.pick(1, 1, 2, channels)
    channels, filters = (
        -(-channels // groups),
        draw.pick(1, 2, 3, *[16] * 6 * (draw.theme is Theme.MODEL and groups < 3)),
    )
    weight = (channels * groups, filters) if transposed else (filters * groups, channels)
    inputs = {
        "input": draw.tensor([batch, channels * groups, *sizes]),
        "weight": draw.tensor([*weight, *attrs.pop("kernel_size")]),
    }
    inputs |= {"bias": draw.tensor([filters * groups])} if draw.flag() else {}
    if transposed or not rank:
        attrs["output_padding"] = [
            draw.integer(0, step - 1) * transposed for step in attrs["stride"]
        ]
    return Call(inputs, attrs | {"groups": groups} | ({} if rank else {"transposed": transposed}))


def _convolved(
    fp: Arithmetic, x: Array, weight: Array, bias: Array | None, *attributes: Any
) -> Bounded:
    stride, padding, dilation, transposed, output_padding, groups = attributes
    rank = weight.ndim - 2
    require(
        rank > 0 and x.ndim in (rank + 1, rank + 2), "inputs.weight: must have the input's rank"
    )
    strides, pads, gaps, more = (
        np.broadcast_to(each, rank).tolist() for each in (stride, padding, dilation, output_padding)
    )
    options: Any = {"strides": strides, "pads": 2 * pads, "dilations": gaps, "group": groups}
    batched = x if x.ndim > rank + 1 else x[None]
    y = (
        conv_transpose(fp, batched, weight, bias, output_padding=more, **options)
        if transposed
        else conv(fp, batched, weight, bias, **options)
    )
    return y if batched is x else y.moved(lambda array: array[0])


def _forward(rank: int, fp: Arithmetic, x: Array, weight: Array, *more: Any) -> Bounded:
    require(weight.ndim == rank + 2, f"inputs.weight: must have rank {rank + 2}")
    *first, groups = more
    return _convolved(fp, x, weight, *first, False, 0, groups)


def _transposed(rank: int, fp: Arithmetic, x: Array, weight: Array, *more: Any) -> Bounded:
    require(weight.ndim == rank + 2, f"inputs.weight: must have rank {rank + 2}")
    bias, stride, padding, output_padding, groups, dilation = more
    return _convolved(fp, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


_CONVOLUTION = {"kind": Kind.CONVOLUTION | Kind.POLYNOMIAL, "summed": True, "model_sized": 2}
declare_ops(
    "convolution",
    partial(_convolution_calls, 0, None),
    FLOATS,
    Meaning(_convolved, "bounded"),
    **_CONVOLUTION,
)
for _name, _rank, _function in (
    *((f"conv{rank}d", rank, _forward) for rank in (1, 2, 3)),
    *(("conv_transpose1d", 1, _transposed), ("conv_transpose2d.input", 2, _transposed)),
):
    _calls = partial(_convolution_calls, _rank, _function is _transposed)
    declare_ops(
        _name, _calls, FLOATS, Meaning(partial(_function, _rank), "bounded"), **_CONVOLUTION
    )


def _counts(sizes: Sequence[int], kernel: Any, attrs: Any) -> list[int]:
    windows = Windows.of(
        len(sizes), kernel, attrs["stride"], attrs["padding"], attrs.get("dilation", 1)
    )
    is_valid = min(*windows.kernel, *windows.stride, *windows.dilation) > 0 <= min(windows.padding)
    require(is_valid, "attrs: a window's sizes must be positive")
    return [
        len(windows.places(axis, size, attrs.get("ceil_mode", False)))
        for axis, size in enumerate(sizes)
    ]


def _convolution_gradient_calls(draw: Draw) -> Call:
    call = _convolution_calls(draw.pick(1, 2, 2), False, draw)
    x, weight = call.inputs["input"].shape, call.inputs["weight"].shape
    shapes = {
        "grad_output": (x[0], weight[0], *_counts(x[2:], weight[2:], call.attrs)),
        "input": x,
        "weight": weight,
    }
    attrs = {**call.attrs, "transposed": False, "output_padding": [0] * (len(x) - 2)}
    if draw.one_in(3):  # the same windows, with input and output swapped
        shapes |= {"grad_output": x, "input": shapes["grad_output"]}
        spans = np.multiply(attrs["dilation"], np.subtract(weight[2:], 1)) + 1
        attrs |= {
            "transposed": True,
            "output_padding": (
                (x[2:] + np.multiply(2, attrs["padding"]) - spans) % attrs["stride"]
            ).tolist(),
        }
    attrs["bias_sizes"] = [shapes["grad_output"][1]]
    return Call({port: draw.tensor(shape, between(-2, 2)) for port, shape in shapes.items()}, attrs)


def _require_gradient(case: Case) -> None:
    gradient, x, weight = (each.shape for each in case.inputs.values())
    require(case.attrs["bias_sizes"] == [gradient[1]], "attrs.bias_sizes: must be the channels")
    wide, narrow = (gradient, x) if case.attrs["transposed"] else (x, gradient)
    fits = narrow == (wide[0], weight[0], *_counts(wide[2:], weight[2:], case.attrs))
    require(
        fits and wide[1] == weight[1] * case.attrs["groups"], "inputs: don't fit the forward call"
    )


declare_ops(
    "convolution_backward",
    _convolution_gradient_calls,
    WIDE,
    rule=_require_gradient,
    summed=True,
    fills=2,
)


def _pool_calls(rank: int, averages: bool, draw: Draw) -> Call:
    shape = _image(draw, rank)
    attrs = _windows(draw, shape[2:], not averages) | {"ceil_mode": draw.flag()}
    attrs |= {"stride": []} if draw.one_in(5) else {}
    attrs |= {"count_include_pad": draw.flag()} if averages else {}
    attrs |= {"divisor_override": draw.pick(None, None, 2, 5)} if averages and rank > 1 else {}
    return Call({"self": draw.tensor(shape[draw.one_in(5) :])}, attrs)


def _require_pool(rank: int, case: Case) -> None:
    x, attrs = case.inputs["self"], case.attrs
    require(
        x.ndim in (rank + 1, rank + 2) and x.size, f"inputs.self: must have {rank} spatial axes"
    )
    counts = _counts(x.shape[-rank:], attrs["kernel_size"], attrs)
    is_small = all(2 * np.broadcast_to(attrs["padding"], rank) <= attrs["kernel_size"])
    require(
        is_small and all(counts) and attrs.get("divisor_override") != 0, "attrs: no window fits"
    )
    require_shape(shape := (*x.shape[:-rank], *counts))
    for port in {"grad_output", "indices"}.intersection(case.inputs):
        require(case.inputs[port].shape == shape, f"inputs.{port}: must have the pool's shape")
    if "indices" in case.inputs:
        inside = (_places(x.shape[-rank:], attrs) == case.inputs["indices"][..., None]).any(-1)
        require(
            (inside & (case.inputs["indices"] < math.prod(x.shape[-rank:]))).all(),
            "inputs.indices: each must lie in its window",
        )


def _places(sizes: Shape, attrs: Any) -> Array:
    given = (attrs[name] for name in ("kernel_size", "stride", "padding", "dilation"))
    return Windows.of(len(sizes), *given).flat_places(sizes, attrs["ceil_mode"])


def _max_pool(rank: int, x: Any, *attributes: Any) -> Any:
    if rank == 1:
        kernel, stride, padding, dilation, ceil_mode = attributes
        flat = ([1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation], ceil_mode)
        return [part[..., 0, :] for part in _max_pool(2, x[..., None, :], *flat)]
    largest, places = table()[f"max_pool{rank}d_with_indices.default"].function(x, *attributes)
    # Which of several NaNs wins is not specified, nor which element of a window of -inf.
    is_open = np.isnan(largest.value) | (largest.value == -np.inf) | (places.error > 0)
    return largest, places_in(places.value, x, is_open)


def _pool_gradient_calls(averages: bool, draw: Draw) -> Call:
    call = _pool_calls(2, averages, draw)
    sizes, attrs = (x := call.inputs["self"]).shape[-2:], call.attrs
    inputs = {
        "grad_output": draw.tensor(
            shape := (*x.shape[:-2], *_counts(sizes, attrs["kernel_size"], attrs))
        ),
        "self": x,
    }

    def winners(filler: Any, dtype: str, _: Shape) -> Array:
        places = np.broadcast_to(own := _places(sizes, attrs), (*shape, own.shape[-1]))
        scores = np.where(places < math.prod(sizes), filler.rng.random(places.shape), -1)
        return np.take_along_axis(places, scores.argmax(-1)[..., None], -1)

    return Call(inputs | ({} if averages else {"indices": Tensor("int64", shape, winners)}), attrs)


for _rank in (1, 2, 3):
    _pool: dict[str, Any] = {"rule": partial(_require_pool, _rank)}
    declare_ops(
        f"avg_pool{_rank}d",
        partial(_pool_calls, _rank, True),
        FLOATS,
        kind=Kind.AVERAGES,
        summed=True,
        **_pool,
    )
    _calls, _function = partial(_pool_calls, _rank, False), partial(_max_pool, _rank)
    _values = Meaning(lambda *given, pool=_function: pool(*given)[0])
    declare_ops(f"max_pool{_rank}d", _calls, FLOATS, _values, kind=Kind.EXACT, **_pool)
    if _rank > 1:
        declare_ops(
            f"max_pool{_rank}d_with_indices",
            _calls,
            FLOATS,
            Meaning(_function, results=[lead, "int64"]),
            kind=Kind.EXACT,
            **_pool,
        )
_POOL_GRADIENT: dict[str, Any] = {"rule": partial(_require_pool, 2)}
declare_ops("avg_pool2d_backward", partial(_pool_gradient_calls, True), WIDE, **_POOL_GRADIENT)
declare_ops(
    "max_pool2d_with_indices_backward",
    partial(_pool_gradient_calls, False),
    WIDE,
    Meaning(
        lambda g, x, *more: (
            table()["max_pool2d_with_indices_backward.default"]
            .function(g, x, *more)
            .reshape(x.shape)
        )
    ),
    **_POOL_GRADIENT,
)


def _adaptive_calls(rank: int, draw: Draw) -> Call:
    shape = _image(draw, rank)
    counts = [draw.pick(1, 1, 2, 3, size, (size + 1) // 2) for size in shape[2:]]
    return Call({"self": draw.tensor(shape[draw.one_in(5) :])}, {"output_size": counts})


def _adaptive_gradient_calls(draw: Draw) -> Call:
    x = (call := _adaptive_calls(2, draw)).inputs["self"]
    return Call(
        {"grad_output": draw.tensor([*x.shape[:-2], *call.attrs["output_size"]]), "self": x}
    )


def _require_adaptive(rank: int, case: Case) -> None:
    x, gradient = case.inputs["self"], case.inputs.get("grad_output")
    counts = case.attrs["output_size"] if gradient is None else gradient.shape[x.ndim - rank :]
    require(
        x.ndim - rank in (1, 2) and x.size and len(counts) == rank and min(counts) > 0,
        "inputs: don't fit the pool",
    )
    require(gradient is None or gradient.shape[:-rank] == x.shape[:-rank], "inputs: need one batch")
    require_shape((*x.shape[:-rank], *counts))


for _names, _rank in (
    ("adaptive_avg_pool1d", 1),
    ("adaptive_avg_pool2d _adaptive_avg_pool2d", 2),
    ("_adaptive_avg_pool3d", 3),
):
    declare_ops(
        _names,
        partial(_adaptive_calls, _rank),
        FLOATS,
        kind=Kind.AVERAGES,
        summed=True,
        rule=partial(_require_adaptive, _rank),
        stretches=False,  # PyTorch's decomposition has a node for each element of a window
    )
declare_ops(
    "_adaptive_avg_pool2d_backward",
    _adaptive_gradient_calls,
    WIDE,
    rule=partial(_require_adaptive, 2),
    stretches=False,
)


def _resize_calls(rank: int, interpolates: bool, draw: Draw) -> Call:
    shape = _image(draw, rank)
    sizes = [max(draw.pick(2 * size, size + 1, size // 2, size, 1, 3), 1) for size in shape[2:]]
    factors = [draw.pick(2.0, 2.0, 1.5, 3.0, 0.5 if size > 1 else 1.0) for size in shape[2:]]
    attrs: Attributes = {"output_size": sizes} if draw.flag() else {"scale_factors": factors}
    return Call(
        {"input": draw.tensor(shape)},
        attrs | ({"align_corners": draw.flag()} if interpolates else {}),
    )


def _resized_to(shape: Shape, counts: Any, factors: Any) -> list[int]:
    require((counts is None) != (factors is None), "attrs.output_size: give that or scale_factors")
    sizes = counts or [math.floor(n * factor) for n, factor in zip(shape[2:], factors, strict=True)]
    require(
        len(sizes) == len(shape) - 2 and min(*sizes, *shape[1:]) > 0, "attrs: give an empty image"
    )
    require_shape((*shape[:2], *sizes))
    return list(sizes)


def _require_resize(rank: int, case: Case) -> None:
    require(
        (x := case.inputs["input"]).ndim == rank + 2, f"inputs.input: must have rank {rank + 2}"
    )
    _resized_to(x.shape, case.attrs["output_size"], case.attrs["scale_factors"])


def _bicubic(fp: Arithmetic, x: Array, counts: Any, align_corners: bool, factors: Any) -> Bounded:
    sizes = np.array([*x.shape[:2], *_resized_to(x.shape, counts, factors)])
    by_size = align_corners or factors is None
    given = (None, sizes) if by_size else (np.array([1, 1, *factors], np.float32), None)
    mode: Any = "align_corners" if align_corners else "half_pixel"
    return resize(fp, x, None, *given, mode="cubic", coordinate_transformation_mode=mode)


for _name, _rank, _meaning in (
    *(("nearest1d", 1, Meaning(takes="plain")), ("nearest2d", 2, Meaning(takes="plain"))),
    *(("linear1d", 1, Meaning()), ("bilinear2d", 2, Meaning())),
    ("bicubic2d", 2, Meaning(_bicubic, "bounded")),
):
    _calls = partial(_resize_calls, _rank, "nearest" not in _name)
    declare_ops(
        f"upsample_{_name}.vec", _calls, FLOATS, _meaning, rule=partial(_require_resize, _rank)
    )


def _grid_calls(draw: Draw) -> Call:
    shape = _image(draw, 2)
    grid = draw.tensor([shape[0], draw.integer(1, 4), draw.integer(1, 4), 2], between(-1.4, 1.4))
    attrs = {"interpolation_mode": draw.pick(0, 0, 1), "padding_mode": draw.integer(0, 2)}
    return Call(
        {"input": draw.tensor(shape, between(-4, 4)), "grid": grid},
        attrs | {"align_corners": draw.flag()},
    )


def _require_grid(case: Case) -> None:
    x, grid = case.inputs.values()
    fits = x.ndim == grid.ndim == 4 and x.size and (len(grid), grid.shape[3]) == (len(x), 2)
    require(fits, "inputs.grid: must have two coordinates for each place, and the input's batch")
    require_covered((np.abs(grid) < 1e4).all(), "inputs.grid: must be finite")


def _fold_calls(draw: Draw) -> Call:
    batch, channels, *sizes = _image(draw, 2)
    attrs = _windows(draw, sizes, True)
    shape = (
        batch,
        channels * math.prod(attrs["kernel_size"]),
        math.prod(_counts(sizes, attrs["kernel_size"], attrs)),
    )
    return Call({"self": draw.tensor(shape)}, attrs | {"output_size": sizes})


def _folded(
    x: Any, sizes: list[int], kernel: list[int], dilation: Any, padding: Any, stride: Any
) -> Any:
    counts = _counts(sizes, kernel, {"stride": stride, "padding": padding, "dilation": dilation})
    channels, rest = divmod(x.shape[-2], math.prod(kernel))
    require(
        x.ndim < 4 and not rest and x.shape[-1] == math.prod(counts) > 0,
        "inputs.self: must have a column for each window",
    )
    require_shape(shape := (*x.shape[:-2], channels, *sizes))
    return (
        table()["col2im.default"]
        .function(x, sizes, kernel, dilation, padding, stride)
        .reshape(shape)
    )


declare_ops("grid_sampler_2d", _grid_calls, WIDE, rule=_require_grid, fills=3)
declare_ops("col2im", _fold_calls, FLOATS, Meaning(_folded), summed=True)
