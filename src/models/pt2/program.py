"""A PyTorch program as plain data: calls of its ops in order, with their views and writes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ...core import Array, Shape
from ...core.graph import Graph
from ...core.results import SourceLine
from .symbols import Size

ALIAS, CLONE = "aten.alias.default", "aten.clone.default"


@dataclass(frozen=True)
class Name:
    """An argument that is an input, a constant or an earlier result."""

    text: str


@dataclass(frozen=True)
class TorchConstant:
    """An argument that is an attribute of `torch`, such as a dtype or a memory format."""

    text: str


def substituted(argument: Any, change: Callable[[Name | TorchConstant], Any]) -> Any:
    if isinstance(argument, list):
        return [substituted(item, change) for item in argument]
    return change(argument) if isinstance(argument, Name | TorchConstant) else argument


def _names_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, Name):
        yield argument.text
    for item in argument if isinstance(argument, list) else ():
        yield from _names_in(item)


@dataclass(frozen=True, eq=False)
class Statement:
    op: str  # such as "aten.add_.Tensor", or "_operator.mul" on sizes
    arguments: Mapping[str, Any]  # by the names in the op's schema
    outputs: tuple[str, ...]
    positional: int = 1  # how many of the arguments are
    gives_list: bool = False
    node: str = ""

    @cached_property
    def reads(self) -> set[str]:
        return set(_names_in(list(self.arguments.values())))

    @property
    def function(self) -> str:
        """The op without its namespace and its overload."""
        return self.op.split(".")[self.op.count(".") > 0]

    @property
    def subject(self) -> str:
        """The tensor that is its first argument, which a view shows and a write changes."""
        return next(_names_in(next(iter(self.arguments.values()), None)), "")

    @property
    def writes(self) -> bool:
        name = self.function
        is_marked = (
            name.startswith("__i") and name != "__invert__" if "__" in name else name[-1:] == "_"
        )
        return is_marked and self.op.startswith("aten.") and name != "detach_"

    def call(
        self, change: Callable[[Name | TorchConstant], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments, with each name changed."""
        given = [(name, substituted(x, change)) for name, x in self.arguments.items()]
        return [x for _, x in given[: self.positional]], dict(given[self.positional :])

    def renamed(self, rename: Callable[[str], str]) -> Self:
        def change(x: Name | TorchConstant) -> Any:
            return Name(rename(x.text)) if isinstance(x, Name) else x

        arguments = {name: substituted(x, change) for name, x in self.arguments.items()}
        return replace(self, arguments=arguments, outputs=tuple(map(rename, self.outputs)))


def on_tensor(op: str, tensor: str, output: str) -> Statement:
    return Statement(op, {"self": Name(tensor)}, (output,), node=output)


@dataclass(frozen=True)
class Input:
    dtype: str
    sizes: tuple[Size, ...]
    order: tuple[int, ...] = ()  # of its axes in memory, the outermost first, if not as listed
    is_strided: bool = False  # it is every other element of a larger tensor
    example: Array | None = field(default=None, compare=False)

    @property
    def shape(self) -> Shape:
        """The shape with which it was exported."""
        return tuple(size.usual for size in self.sizes)


@dataclass(frozen=True, eq=False)
class Program(Graph[Statement]):
    inputs: Mapping[str, Input] = field(default_factory=dict)
    # The outputs that are the final contents of an input, each with the name of that input.
    written: Mapping[str, str] = field(default_factory=dict)
    # The tensor whose memory each view, or result in place, shares. Only if that is ever written.
    bases: Mapping[str, str] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)  # of the tensors, as the file says
    ranges: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)  # by free symbol
    sources: Mapping[str, SourceLine] = field(default_factory=dict)  # by node

    def giving(self, outputs: Sequence[str]) -> Self:
        """Return the program with these outputs, each as it is when it has just been made."""
        wanted = set(outputs)
        last = max(at for at, each in enumerate(self.nodes) if wanted.intersection(each.outputs))
        overwritten = wanted.difference(self.outputs).intersection(self.bases)
        nodes: list[Statement] = []
        for each in self.nodes[: last + 1]:
            copies = (x for x in each.outputs if x in overwritten)
            nodes += [each, *(on_tensor(CLONE, x, f"{x}.copy") for x in copies)]
        names = tuple(f"{x}.copy" if x in overwritten else x for x in outputs)
        return replace(self, nodes=nodes, outputs=names)


def joined(programs: Sequence[Program]) -> Program:
    """Return programs side by side as one, each with its number before its names."""
    nodes, outputs = list[Statement](), list[str]()
    constants, inputs, written = dict[str, Array](), dict[str, Input](), dict[str, str]()
    for number, each in enumerate(programs):
        own = f"{number}.".__add__
        nodes += [statement.renamed(own) for statement in each.nodes]
        outputs += map(own, each.outputs)
        constants |= {own(name): x for name, x in each.constants.items()}
        inputs |= {own(name): x for name, x in each.inputs.items()}
        written |= {own(output): own(name) for output, name in each.written.items()}
    return Program(nodes, constants, tuple(outputs), inputs, written)
