"""The PyTorch call that a user would write for each op. One that has no such call is declined."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import Unsupported

Call = Callable[..., Tensor | tuple[Tensor, ...]]

_DATA_TYPES = {1: torch.float32, 2: torch.uint8, 3: torch.int8, 6: torch.int32, 7: torch.int64}
_DATA_TYPES |= {9: torch.bool, 10: torch.float16, 11: torch.float64, 16: torch.bfloat16}


def only_if(condition: Any, lacking: str) -> None:
    if not condition:
        raise Unsupported(f"PyTorch has no {lacking}")


def _in_order(function: Callable[..., Any]) -> Call:
    """Adapt a function that takes an op's inputs in their own order, and no attributes."""
    return lambda **inputs: function(*inputs.values())


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Call:
    return lambda *tensors: reduce(function, tensors)


def _reduction(function: Callable[..., Tensor]) -> Call:
    def call(data: Tensor, keepdims: int, noop_with_empty_axes: int, axes: Any = None) -> Tensor:
        named = [] if axes is None else axes.tolist()
        only_if(data.ndim and (named or not noop_with_empty_axes), "reduction over no axes")
        return function(data, named or list(range(data.ndim)), bool(keepdims))

    return call


def _norm(order: int) -> Callable[..., Tensor]:
    def norm(x: Tensor, axes: list[int], keep: bool) -> Any:
        only_if(x.is_floating_point(), "norm of integers")
        return torch.linalg.vector_norm(x, order, axes, keep)

    return norm


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    only_if(x.is_floating_point(), "mean of integers")
    return x.mean(axes, keep)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    only_if(len(axes) == 1, "product over several axes")
    return x.prod(axes[0], keep, dtype=x.dtype)


def _position(function: Callable[..., Tensor]) -> Call:
    def call(data: Tensor, axis: int, keepdims: int, select_last_index: int) -> Tensor:
        only_if(not select_last_index, "select_last_index")
        return function(data, axis, bool(keepdims))

    return call


def _divide(A: Tensor, B: Tensor) -> Tensor:
    return torch.div(A, B, rounding_mode=None if A.is_floating_point() else "trunc")


def _power(X: Tensor, Y: Tensor) -> Tensor:
    only_if(X.dtype == Y.dtype, "power that keeps the base's dtype")
    return X.pow(Y)


def _gemm(
    A: Tensor, B: Tensor, alpha: float, beta: float, transA: int, transB: int, C: Any = None
) -> Tensor:
    a, b = A.T if transA else A, B.T if transB else B
    if not A.is_floating_point():
        alpha = beta = 1
    bias = A.new_zeros(()) if C is None else C
    return torch.addmm(bias, a, b, beta=0 if C is None else beta, alpha=alpha)


def _cumsum(x: Tensor, axis: Tensor, exclusive: int, reverse: int) -> Tensor:
    only_if(not exclusive and not reverse, "exclusive or reverse cumsum")
    return x.cumsum(int(axis), dtype=x.dtype)


def _layer_norm(
    X: Tensor, Scale: Tensor, axis: int, epsilon: float, outputs: int, B: Any = None, **_: Any
) -> Tensor:
    shape = X.shape[axis:]
    only_if(outputs == 1, "statistics among the outputs")
    only_if(Scale.shape == shape and (B is None or B.shape == shape), "scale that broadcasts")
    return functional.layer_norm(X, shape, Scale, B, epsilon)


def _rms_norm(X: Tensor, scale: Tensor, axis: int, epsilon: float, **_: Any) -> Tensor:
    only_if(scale.shape == X.shape[axis:], "scale that broadcasts")
    return functional.rms_norm(X, list(scale.shape), scale, epsilon)


def _group_norm(X: Tensor, scale: Tensor, bias: Tensor, **attrs: Any) -> Tensor:
    # ONNX asks for them in float32. CUDA's kernel holds them in the tensor's dtype.
    only_if(not X.is_cuda or X.element_size() > 2, "float32 statistics of 16-bit groups on CUDA")
    return functional.group_norm(X, attrs["num_groups"], scale, bias, attrs["epsilon"])


def _batch_norm(
    X: Tensor, scale: Tensor, B: Tensor, input_mean: Tensor, input_var: Tensor, **attrs: Any
) -> Tensor:
    only_if(X.ndim > 1 and attrs["epsilon"], "batch norm of a vector, or with no epsilon")
    only_if(not attrs["training_mode"], "running variance of the population")
    return functional.batch_norm(X, input_mean, input_var, scale, B, eps=attrs["epsilon"])


def _cast(input: Tensor, to: int, **_: Any) -> Tensor:
    only_if(to in _DATA_TYPES, "kernels for that dtype")
    return input.to(_DATA_TYPES[to])


def _clip(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    only_if(min is not None or max is not None, "clamp with no limits")
    return input.clamp(*(None if limit is None else limit.reshape(()) for limit in (min, max)))


def _transpose(data: Tensor, perm: list[int] | None) -> Tensor:
    return data.permute(perm or list(range(data.ndim))[::-1]).contiguous()


_SAME_NAME = (
    "Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh "
    "Cosh Tanh Asinh Acosh Atanh Sigmoid Relu IsNaN Add Sub Mul MatMul Greater Less Where"
)
CALLS: dict[str, Call] = {
    **{name: _in_order(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **{
        name: _in_order(getattr(functional, name.lower()))
        for name in ("Softsign", "Mish", "HardSwish")
    },
    "Identity": _in_order(torch.clone),
    "Equal": _in_order(torch.eq),
    "GreaterOrEqual": _in_order(torch.ge),
    "LessOrEqual": _in_order(torch.le),
    "Div": _divide,
    "Mod": lambda A, B, fmod: torch.fmod(A, B) if fmod else torch.remainder(A, B),
    "Pow": _power,
    "Max": _variadic(torch.maximum),
    "Min": _variadic(torch.minimum),
    "Sum": _variadic(torch.add),
    "Cast": _cast,
    "Clip": _clip,
    "Elu": lambda X, alpha: functional.elu(X, alpha),
    "Celu": lambda X, alpha: functional.celu(X, alpha),
    "LeakyRelu": lambda X, alpha: functional.leaky_relu(X, alpha),
    "Gelu": lambda X, approximate: functional.gelu(X, approximate=approximate),
    # By default it is x itself from 20 on, which is too soon for float64.
    "Softplus": lambda X: functional.softplus(X, threshold=40),
    "Softmax": lambda input, axis: input.softmax(axis),
    "LogSoftmax": lambda input, axis: input.log_softmax(axis),
    "ReduceSum": _reduction(lambda x, axes, keep: x.sum(axes, keep, dtype=x.dtype)),
    "ReduceMean": _reduction(_mean),
    "ReduceProd": _reduction(_product),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL1": _reduction(_norm(1)),
    "ReduceL2": _reduction(_norm(2)),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ArgMax": _position(torch.argmax),
    "ArgMin": _position(torch.argmin),
    "CumSum": _cumsum,
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda input, scale, B, epsilon: functional.instance_norm(
        input, weight=scale, bias=B, eps=epsilon
    ),
    "GroupNormalization": _group_norm,
    "Transpose": _transpose,
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Tile": lambda input, repeats: input.repeat(repeats.tolist()),
    "Trilu": lambda input, upper, k=0: (torch.triu if upper else torch.tril)(input, int(k)),
}
