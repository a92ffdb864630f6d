"""How each op of a GraphDef becomes kernel calls. The lower_*.py files fill the table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ...reference.machine import Tensor
from .nodes import Node
from .ops import Ops

Lower = TypeVar("Lower", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    lower: Callable[..., Any]  # (ops, node, *inputs) to an output or a list of them
    kernels: tuple[str, ...]  # those that it always needs, for a branch that isn't taken


LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, kernels: str | None = None) -> Callable[[Lower], Lower]:
    """Declare the lowering of ops, named with spaces between. The kernel defaults to the first."""

    def register(lower: Lower) -> Lower:
        needed = names.split()[:1] if kernels is None else kernels.split()
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(lower, tuple(needed))))
        return lower

    return register


def direct(name: str, inputs: str, kernel: str = "", **attributes: str) -> None:
    """Declare an op that is one kernel call.

    `inputs` names the node's inputs in order, as the kernel knows them. One that the kernel takes
    as an attribute is marked: `k=` for a scalar, `shape=[]` for a list. `attributes` gives the
    node's name for each of the kernel's other attributes.
    """

    def lower(ops: Ops, node: Node, *given: Tensor) -> list[Tensor]:
        attrs = {ours: node.get(theirs) for ours, theirs in attributes.items()}
        attrs = {key: value for key, value in attrs.items() if value is not None}
        tensors = {}
        for word, tensor in zip(inputs.split(), given, strict=True):
            key, is_attribute, is_list = word.partition("=")
            if is_attribute:
                attrs[key] = ops.values(tensor) if is_list else ops.scalar(tensor)
            else:
                tensors[key] = tensor
        return list(ops.machine.call(kernel or name, tensors, attrs))

    lowers(name, kernel or name)(lower)
