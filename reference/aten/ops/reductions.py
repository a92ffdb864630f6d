"""The ops that reduce, scan or normalise along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....core import DTYPES, Case, Shape
from ...drawing import Call, Draw, between, mostly
from ...op import Kind, require, require_covered
from .. import layers
from ..elementwise import rsqrt
from ..layout import along
from ..reductions import axes_of, log_sum_exp
from .declaring import EVERY, FLOATS, NUMBERS, WIDE, Meaning, declare_ops
from .drawing import Strategy, is_float, one_tensor, resized, some_axes, some_dtype
from .promotion import lead, summed

_SUMS = Meaning(operands=summed, overflows=True)
_EPSILONS = (1e-5, 1e-5, 1e-6, 0.1)


def _reducing(
    axes: str, more: Callable[[Draw], dict[str, Any]] = lambda draw: {}, **how: Any
) -> Strategy:
    """Return a strategy that reduces "all" axes, "one", "some", or "any", which may be all."""

    def attrs(draw: Draw, shape: Shape) -> dict[str, Any]:
        if axes == "all":
            return more(draw)
        dim = draw.axis(len(shape)) if axes == "one" else some_axes(draw, len(shape))
        return {
            "dim": None if axes == "any" and draw.one_in(5) else dim,
            "keepdim": draw.flag(),
        } | more(draw)

    return one_tensor(attrs, int(axes != "all"), **how)


def _accumulator(draw: Draw) -> dict[str, Any]:
    wider = ("float32", "float64") if is_float(draw) else ("int64", "int32", "float32")
    return {"dtype": some_dtype(draw, wider) if draw.one_in(4) else None}


def _scan(more: Callable[[Draw], dict[str, Any]] = _accumulator, **how: Any) -> Strategy:
    return one_tensor(lambda draw, shape: {"dim": draw.axis(len(shape)), **more(draw)}, 1, **how)


_NEAR_ONE: dict[str, Any] = {"values": mostly(between(0.5, 1.5))}
_SUMMED = {"summed": True, "kind": Kind.POLYNOMIAL}
_MEAN = {"summed": True, "kind": Kind.AVERAGES}
declare_ops("sum", _reducing("all", _accumulator), EVERY, _SUMS, **_SUMMED)
declare_ops(
    "sum.dim_IntList", _reducing("any", _accumulator), EVERY, _SUMS, model_sized=2, **_SUMMED
)
declare_ops("prod", _reducing("all", _accumulator, **_NEAR_ONE), NUMBERS, _SUMS)
declare_ops("prod.dim_int", _reducing("one", _accumulator, **_NEAR_ONE), NUMBERS, _SUMS)
declare_ops("mean", _reducing("all", _accumulator), FLOATS, Meaning(operands=lead), **_MEAN)
declare_ops("mean.dim", _reducing("any", _accumulator), FLOATS, Meaning(operands=lead), **_MEAN)
_SCANS = Meaning(operands=summed, overflows=True, least_rank=1)
declare_ops("cumsum", _scan(), EVERY, _SCANS, **_SUMMED)
declare_ops("cumprod", _scan(**_NEAR_ONE), NUMBERS, _SCANS)


def _place_calls(draw: Draw) -> Call:
    call = _reducing("one", empty=False)(draw)
    return Call(call.inputs, {"keepdim": draw.flag()}) if draw.one_in(4) else call


def _truth(named: Any) -> str:
    return "uint8" if lead(named) == "uint8" else "bool"


_EXACT: dict[str, Any] = {"kind": Kind.EXACT}
declare_ops("amax amin", _reducing("some", empty=False), EVERY, **_EXACT)
declare_ops("max min", _reducing("all", empty=False), EVERY, **_EXACT)
declare_ops(
    "max.dim min.dim",
    _reducing("one", empty=False),
    NUMBERS,
    Meaning(results=[lead, "int64"]),
    **_EXACT,
)
declare_ops("argmax argmin", _place_calls, NUMBERS, Meaning(results=["int64"]), **_EXACT)
for _names, _axes in (("any all", "all"), ("any.dim all.dim", "one"), ("any.dims", "any")):
    declare_ops(_names, _reducing(_axes), ("bool", *NUMBERS), Meaning(results=[_truth]), **_EXACT)


def _log_sum_exp(x: Any, dim: list[int], keepdim: bool) -> Any:
    require(dim, "attrs.dim: must name an axis")
    kept = log_sum_exp(x, dim)
    return kept if keepdim else kept.moved(lambda array: array.squeeze(axes_of(x, dim)))


def _require_freedom(case: Case) -> None:
    x, attrs = case.inputs["self"], case.attrs
    count = np.prod([x.shape[axis] for axis in axes_of(x, attrs["dim"]) or range(x.ndim)])
    correction = attrs.get("unbiased", attrs.get("correction"))
    require_covered(
        count > (1 if correction is None else correction) >= 0, "inputs.self: has too few elements"
    )


def _spread_calls(more: Callable[[Draw], dict[str, Any]], draw: Draw) -> Call:
    call = _reducing("any", more, empty=False)(draw)
    shape, axis = call.inputs["self"].shape, (call.attrs["dim"] or [0])[0]
    return Call({"self": draw.tensor(resized(shape, axis, max(shape[axis], 3)))}, call.attrs)


_SPREAD: dict[str, Any] = {"rule": _require_freedom, "summed": True}
declare_ops(
    "var.correction std.correction",
    partial(_spread_calls, lambda draw: {"correction": draw.pick(None, 0, 1, 2)}),
    FLOATS,
    **_SPREAD,
)
declare_ops(
    "var.dim", partial(_spread_calls, lambda draw: {"unbiased": draw.flag()}), FLOATS, **_SPREAD
)
declare_ops(
    "logsumexp", _reducing("some", empty=False), FLOATS, Meaning(_log_sum_exp, least_rank=1)
)
declare_ops(
    "linalg_vector_norm",
    _reducing("any", lambda draw: {"ord": draw.pick(2, 2, 1, np.inf, 0, 3)}, empty=False),
    FLOATS,
    Meaning(operands=lead),
    summed=True,
)


def _diff_calls(draw: Draw) -> Call:
    axis = draw.axis(len(shape := draw.shape(1, 4, empty=False)))
    ends = {
        port: draw.tensor(resized(shape, axis, 1))
        for port in ("prepend", "append")
        if draw.one_in(3)
    }
    return Call({"self": draw.tensor(shape), **ends}, {"n": draw.pick(1, 1, 2), "dim": axis})


def _differences(x: Any, n: int, dim: int, prepend: Any, append: Any) -> Any:
    require(0 < n <= 64, "attrs.n: must be from 1 to 64")
    x = np.concatenate([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        x = x[along(x, dim, slice(1, None))] - x[along(x, dim, slice(-1))]
    return x


declare_ops("diff", _diff_calls, NUMBERS, Meaning(_differences, operands=lead, overflows=True))
for _name, _function in (("softmax", layers.softmax), ("log_softmax", layers.log_softmax)):
    _details = {"kind": Kind.SATURATES, "model_sized": 2}
    _meaning = Meaning(_function, operands=lead, least_rank=1)
    declare_ops(f"_{_name}", _scan(lambda draw: {}), FLOATS, _meaning, **_details)
    declare_ops(f"{_name}.int", _scan(), FLOATS, _meaning, **_details)


def _affine(draw: Draw, shape: Any, ports: str = "weight bias") -> dict[str, Any]:
    return {
        port: draw.tensor(shape, between(-2, 2)) for port in ports.split() if not draw.one_in(4)
    }


def _layer_norm_calls(ports: str, draw: Draw) -> Call:
    shape = draw.shape(1, 4, empty=False)
    normalized = list(shape[-draw.pick(1, 1, 2) :])
    inputs = {"input": draw.tensor(shape), **_affine(draw, normalized, ports)}
    eps = draw.pick(*_EPSILONS, *[None] * (ports == "weight" and draw.dtype in WIDE))
    return Call(inputs, {"normalized_shape": normalized, "eps": eps})


def _require_parameters(case: Case) -> None:
    x, normalized = case.inputs["input"], case.attrs.get("normalized_shape")
    shape = x.shape[1:2] if normalized is None else tuple(normalized)
    require(
        shape and (normalized is None or x.shape[-len(shape) :] == shape),
        "inputs.input: lacks the normalised axes",
    )
    require_covered(x.size, "inputs.input: must have elements")
    for port in {"weight", "bias", "running_mean", "running_var"}.intersection(case.inputs):
        require(
            case.inputs[port].shape == shape, f"inputs.{port}: must have the shape {list(shape)}"
        )
    if "N" in case.attrs:
        is_even = case.attrs["group"] > 0 and not case.attrs["C"] % case.attrs["group"]
        require(is_even, "attrs.group: must divide the channels")
        sizes = [case.attrs[name] for name in ("N", "C", "HxW")]
        require(sizes == [*x.shape[:2], np.prod(x.shape[2:])], "attrs.N: must be the input's sizes")


def _rms_norm(x: Any, shape: list[int], weight: Any, eps: float | None) -> Any:
    require_covered(eps is not None or x.type_name in WIDE, "attrs.eps: is needed in 16 bits")
    mean = np.mean(x * x, tuple(range(-len(shape), 0)), keepdims=True)
    scaled = x * rsqrt(mean + (DTYPES[x.type_name].eps if eps is None else eps))
    return scaled if weight is None else scaled * weight


def _channel_calls(form: str, draw: Draw) -> Call:
    (batch, channels, *area), groups = (
        draw.shape(3 - (form == "running"), 4, empty=False),
        draw.integer(1, 3),
    )
    channels *= groups if "group" in form else 1
    area = area if form == "running" else [max(area[0], 2), *area[1:]]
    inputs = {"input": draw.tensor([batch, channels, *area]), **_affine(draw, [channels])}
    attrs: dict[str, Any] = {"eps": draw.pick(*_EPSILONS)}
    if form == "running":
        inputs["running_mean"] = draw.tensor([channels], between(-2, 2))
        inputs["running_var"] = draw.tensor([channels], between(0.1, 4))
    sizes = {"N": batch, "C": channels, "HxW": int(np.prod(area)), "group": groups}
    return Call(
        inputs, attrs | {"groups": {"num_groups": groups}, "native group": sizes}.get(form, {})
    )


def _group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float, *idle: Any) -> Any:
    require(groups > 0 and not x.shape[1] % groups, "inputs.input: must split into the groups")
    return layers.group_norm(x, weight, bias, len(x), x.shape[1], x[0, 0].size, groups, eps)


def _instance_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    require_covered(
        mean is None and variance is None, "inputs: running statistics have no reference"
    )
    return _group_norm(x, x.shape[1], weight, bias, options[2])[0]


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    require(mean is not None and variance is not None, "inputs: need the running statistics")
    return layers.batch_norm(x, weight, bias, mean, variance, *options[:3])[0]


def _with_statistics(results: Any, *shape: int) -> list[Any]:
    return [results[0], *(each.reshape(shape) for each in results[1:])]


def _native_group_norm(x: Any, weight: Any, bias: Any, *sizes: Any) -> Any:
    return _with_statistics(_group_norm(x, sizes[3], weight, bias, sizes[4]), len(x), sizes[3])


_NORM: dict[str, Any] = {"rule": _require_parameters}
_layer_calls = partial(_layer_norm_calls, "weight bias")
declare_ops(
    "layer_norm",
    _layer_calls,
    FLOATS,
    Meaning(lambda *given: layers.layer_norm(*given[:5])[0]),
    model_sized=2,
    **_NORM,
)
declare_ops("rms_norm", partial(_layer_norm_calls, "weight"), FLOATS, Meaning(_rms_norm), **_NORM)
declare_ops(
    "group_norm",
    partial(_channel_calls, "groups"),
    FLOATS,
    Meaning(lambda *given: _group_norm(*given)[0]),
    **_NORM,
)
declare_ops(
    "instance_norm", partial(_channel_calls, "own"), FLOATS, Meaning(_instance_norm), **_NORM
)
declare_ops("batch_norm", partial(_channel_calls, "running"), FLOATS, Meaning(_batch_norm), **_NORM)
# In 16 bits the dtype of their statistics depends on the device.
declare_ops("native_layer_norm", _layer_calls, WIDE, **_NORM)
declare_ops(
    "native_group_norm",
    partial(_channel_calls, "native group"),
    WIDE,
    Meaning(_native_group_norm),
    **_NORM,
)
declare_ops(
    "_native_batch_norm_legit _native_batch_norm_legit_no_training",
    partial(_channel_calls, "running"),
    WIDE,
    **_NORM,
)
declare_ops(
    "_native_batch_norm_legit.no_stats",
    partial(_channel_calls, "own"),
    WIDE,
    Meaning(lambda *given: _with_statistics(layers.batch_norm_alone(*given), -1)),
    **_NORM,
)


def _gradient_calls(forward: Strategy, draw: Draw) -> Call:
    call = forward(draw)
    shape, attrs = call.inputs["input"].shape, {n: x for n, x in call.attrs.items() if n != "eps"}
    own = attrs.get("normalized_shape")
    rows = (*shape[: -len(own)], *[1] * len(own)) if own else (shape[0], attrs["group"])
    inputs = {port: draw.tensor(shape, between(-2, 2)) for port in ("grad_out", "input")}
    inputs |= {
        "mean": draw.tensor(rows, between(-1, 1)),
        "rstd": draw.tensor(rows, between(0.5, 2)),
    }
    ports = ("weight", "bias") if own else ("weight",)
    return Call(
        inputs | {port: draw.tensor(own or shape[1:2], between(-2, 2)) for port in ports}, attrs
    )


def _require_gradient(case: Case) -> None:
    _require_parameters(case)
    inputs, own = case.inputs, case.attrs.get("normalized_shape")
    shape = inputs["input"].shape
    rows = (*shape[: -len(own)], *[1] * len(own)) if own else (shape[0], case.attrs["group"])
    fits = (
        inputs["grad_out"].shape == shape and inputs["mean"].shape == inputs["rstd"].shape == rows
    )
    require(
        fits and "weight" in inputs and (not own or "bias" in inputs),
        "inputs: don't fit the forward call",
    )


_GRADIENT: dict[str, Any] = {"rule": _require_gradient, "fills": 2}
declare_ops("native_layer_norm_backward", partial(_gradient_calls, _layer_calls), WIDE, **_GRADIENT)
declare_ops(
    "native_group_norm_backward",
    partial(_gradient_calls, partial(_channel_calls, "native group")),
    WIDE,
    **_GRADIENT,
)
declare_ops(
    "native_dropout",
    one_tensor(lambda draw, shape: {"p": draw.pick(0.0, 0.1, 0.5)}, port="input"),
    FLOATS,
    Meaning(results=[lead, "bool"]),
    **_EXACT,
)
