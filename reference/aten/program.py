"""A list of ATen calls, as a trace or an exported program gives it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core import Array, Shape


@dataclass(frozen=True)
class Value:
    """A tensor of a program. A write in place changes what it holds."""

    number: int
    dtype: str
    shape: Shape


@dataclass(frozen=True, eq=False)
class Step:
    op: str  # with its overload, as in "add.Tensor" or "exp_.default"
    args: Sequence[Any]  # tensors are `Value`s, also inside lists
    kwargs: Mapping[str, Any]  # without those that only say where a result lives, or its dtype
    results: Sequence[Value | None]
    is_backward: bool = False
    is_part: bool = False  # of an op that the table lacks, whose own kernel may round after it

    @property
    def reads(self) -> list[Value]:
        return list(values_in([self.args, list(self.kwargs.values())]))


@dataclass(frozen=True, eq=False)
class Program:
    inputs: Sequence[Value]
    constants: Mapping[Value, Array]
    steps: Sequence[Step]
    outputs: Sequence[Value]


def values_in(tree: Any) -> Iterator[Value]:
    if isinstance(tree, Value):
        yield tree
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from values_in(item)
