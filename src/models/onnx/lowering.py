"""How each ONNX op becomes calls of core ops. The lower_*.py files fill the table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...core import dtype_name
from ...reference.machine import Machine, Tensor
from ...reference.registry import get_op
from ..tfjs.ops import Ops

Attrs: TypeAlias = Mapping[str, Any]
Lower = TypeVar("Lower", bound=Callable[..., Any])

CORE_DTYPES = ("float32", "int32", "bool")

# (ops, attrs, *inputs) to an output or a list of them. An input that is left out is None.
LOWERINGS: dict[str, Callable[..., Any]] = {}
KERNELS: dict[str, str] = {}  # for the ops that are always one call of the same kernel


class NoLowering(Exception):
    """Core ops can't express this call."""


def only_if(condition: Any) -> None:
    if not condition:
        raise NoLowering


def lowers(names: str) -> Callable[[Lower], Lower]:
    """Declare the lowering of ONNX ops to core ops. `names` are separated by spaces."""

    def register(lower: Lower) -> Lower:
        LOWERINGS.update({f"onnx.{name}": lower for name in names.split()})
        return lower

    return register


def direct(name: str, kernel: str) -> None:
    KERNELS[f"onnx.{name}"] = kernel
    lowers(name)(lambda ops, attrs, *inputs: ops(kernel, *inputs))


class CoreOps(Ops):
    """Calls core ops for one node. `known` has its inputs that don't depend on the model's."""

    def __init__(self, machine: Machine, known: Iterable[Tensor]) -> None:
        super().__init__(machine)
        self._known = list(known)

    def knows(self, tensor: Tensor) -> bool:
        return any(tensor is other for other in self._known)

    def all(self, op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        dtypes = [dtype_name(x) for x in inputs if x is not None]
        only_if(set(dtypes) <= set(CORE_DTYPES))
        only_if(not dtypes or not set(dtypes).isdisjoint(get_op(op).dtypes))
        return super().all(op, *inputs, **attrs)

    def apply(self, op: str, a: Tensor | float, b: Tensor | float) -> Tensor:
        """Call a binary op. A number takes the other operand's dtype."""
        dtype = next(x.dtype for x in (a, b) if not isinstance(x, int | float))
        return self(op, *(np.array(x, dtype) if isinstance(x, int | float) else x for x in (a, b)))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        moving = [axis for axis in order if x.shape[axis] != 1]
        if moving == sorted(moving):
            return self.machine.view(x, tuple(x.shape[axis] for axis in order))
        return self("Transpose", x, perm=list(order))

    def move_axis(self, x: Tensor, source: int, target: int) -> Tensor:
        order = list(range(rank := len(x.shape)))
        order.insert(target % rank, order.pop(source))
        return self.transpose(x, order)
