"""One Keras layer: its settings and weights. The layers_*.py files fill the table of kinds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core import Array
from ...core.errors import UsageError
from ...reference.machine import Tensor
from .ops import Ops, constant

Apply = TypeVar("Apply", bound=Callable[..., Any])

KINDS: dict[str, Callable[..., Any]] = {}  # (ops, layer, *inputs) to an output or a list of them


def kind(names: str) -> Callable[[Apply], Apply]:
    def register(apply: Apply) -> Apply:
        KINDS.update(dict.fromkeys(names.split(), apply))
        return apply

    return register


def plain(word: Any) -> str:
    """Normalise a name, since "channels_last" may also be written "channelsLast"."""
    return str(word).replace("_", "").lower()


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    config: Mapping[str, Any]
    weights: Mapping[str, Array]  # by what follows the layer's name in the manifest
    mask: Tensor | None = None  # which steps of its input count

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.config.get(key) is None else self.config[key]

    def sizes(self, key: str, rank: int, default: Any = 1) -> list[Any]:
        value = self.get(key, default)
        return value * (rank // len(value)) if isinstance(value, list) else [value] * rank

    def weight(self, name: str) -> Array:
        matches = [key for key in self.weights if key.rpartition("/")[2] == name]
        if not matches:
            raise UsageError(f"the manifest disagrees with the layers: it lacks {self.name}/{name}")
        return self.weights[min(matches, key=len)]

    def optional(self, name: str, switch: str) -> Array | None:
        return self.weight(name) if self.get(switch, True) else None

    @property
    def channels_first(self) -> bool:
        return plain(self.get("data_format")) == "channelsfirst"


def _hard_sigmoid(ops: Ops, x: Tensor) -> Tensor:
    line = ops.binary("Add", 0.5, ops.binary("Multiply", 0.2, x))
    return ops("ClipByValue", line, clipValueMin=0, clipValueMax=1)


def _gelu(ops: Ops, x: Tensor) -> Tensor:
    twice = ops.binary("Add", 1, ops("Erf", ops.binary("RealDiv", x, 2**0.5)))
    return ops("Multiply", x, ops.binary("Multiply", 0.5, twice))


_ACTIVATIONS: dict[str, Callable[[Ops, Tensor], Tensor]] = {
    "linear": lambda ops, x: x,
    "relu6": lambda ops, x: ops("Minimum", constant(6), ops("Relu", x)),
    "hardsigmoid": _hard_sigmoid,
    "softsign": lambda ops, x: ops("RealDiv", x, ops.binary("Add", ops("Abs", x), 1)),
    "softmax": Ops.softmax,
    "logsoftmax": Ops.log_softmax,
    "gelu": _gelu,
    "mish": lambda ops, x: ops("Multiply", x, ops("Tanh", ops("Softplus", x))),
    "swish": lambda ops, x: ops("Multiply", ops("Sigmoid", x), x),
}
_KERNELS = ("elu", "selu", "relu", "sigmoid", "softplus", "tanh")
FUSED = ("linear", "relu", "elu")  # those that a layer passes to a fused kernel


def activate(ops: Ops, x: Tensor, activation: str | None) -> Tensor:
    if (name := plain(activation or "linear")) in _KERNELS:
        return ops.unary(name.capitalize(), x)
    if name not in _ACTIVATIONS:
        raise UsageError(f"unknown activation {activation!r}")
    return _ACTIVATIONS[name](ops, x)


def finish(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    """Add the bias to the last axis, and activate."""
    bias = layer.optional("bias", "use_bias")
    return activate(ops, x if bias is None else ops("Add", x, bias), layer.get("activation"))


def project(
    ops: Ops, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Tensor:
    """The product of the last axis with a matrix."""
    rows = ops.view(ops.cast(x, "float32"), -1, x.shape[-1])
    return ops.view(ops.fused_matmul(rows, weights, bias, **attrs), *x.shape[:-1], weights.shape[1])
