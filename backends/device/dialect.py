"""The C dialect that kernels are written in, which both OpenCL C and GLSL compile.

A kernel is a function in kernels/*.kernel, marked KERNEL, that returns one element of the output:

    KERNEL T Add(EACH T a, EACH T b) { return a + b; }

Its parameters are passed by name from Python, at run time, so a new shape compiles nothing:

    int i                   the flat index of the element; the launch supplies it
    int, bool, float, T     a number
    int3                    three integers: .x, .y and .z
    List                    any number of integers, read with item(list, k)
    Floats, Ints, Tensor    a tensor of float, int or T, read with at(tensor, k)
    EACH float, int or T    the element of a tensor, broadcast to the output, or of a View

T is float or int, after the tensors; `#if FLOAT` tells which. A bool tensor holds ints 0 and 1.
The functions are OpenCL C's, which GLSL's prelude supplies under the same names.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, TypeAlias

Scalar: TypeAlias = Literal["float", "int"]

# All numbers travel in one block of 32-bit words, within what both specifications guarantee.
PARAMETER_WORDS = 128

_KERNEL = re.compile(r"^KERNEL (\w+) (\w+)\(([^)]*)\)", re.MULTILINE)
_TENSOR_ELEMENTS = {"Floats": "float", "Ints": "int", "Tensor": "T"}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # "index", "tensor", "each", "number", "int3" or "List"
    element: str = "int"

    @classmethod
    def parse(cls, declaration: str) -> "Parameter":
        match declaration.split():
            case ["int", "i"]:
                return cls("i", "index")
            case ["EACH", element, name]:
                return cls(name, "each", element)
            case [kind, name] if kind in _TENSOR_ELEMENTS:
                return cls(name, "tensor", _TENSOR_ELEMENTS[kind])
            case ["int3" | "List" as kind, name]:
                return cls(name, kind)
            case ["int" | "bool" | "float" | "T" as element, name]:
                return cls(name, "number", element)
        raise SyntaxError(f"a kernel cannot take the parameter {declaration!r}")

    @property
    def words(self) -> int:
        """The words that it takes at the head of the block. A list has its items' offset there."""
        return {"index": 0, "tensor": 0, "int3": 3}.get(self.kind, 1)


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    module: str  # the file that defines it
    result: str
    parameters: tuple[Parameter, ...]

    @cached_property
    def tensors(self) -> tuple[Parameter, ...]:
        return tuple(p for p in self.parameters if p.kind in ("tensor", "each"))

    @cached_property
    def head_words(self) -> int:
        """The size of the block's head, which holds the output's size and the parameters."""
        return 1 + sum(parameter.words for parameter in self.parameters)

    def output_scalar(self, scalar: Scalar) -> Scalar:
        return resolve(self.result, scalar)

    def input_scalars(self, scalar: Scalar) -> list[Scalar]:
        return [resolve(parameter.element, scalar) for parameter in self.tensors]

    def call(self, scalar: Scalar) -> str:
        """The expression for element `i`, over tensor0, tensor1, … and the prelude's macros."""
        arguments, word = [], 1
        for parameter in self.parameters:
            arguments.append(self._argument(parameter, word, scalar))
            word += parameter.words
        return f"{self.name}({', '.join(arguments)})"

    def _argument(self, parameter: Parameter, word: int, scalar: Scalar) -> str:
        match parameter.kind:
            case "index":
                return "i"
            case "tensor":
                return f"tensor{self.tensors.index(parameter)}"
            case "each":
                return f"at(tensor{self.tensors.index(parameter)}, locate(LIST({word}), i))"
            case "List":
                return f"LIST({word})"
            case "int3":
                return f"triple(WORD({word}), WORD({word + 1}), WORD({word + 2}))"
        if parameter.element == "bool":
            return f"WORD({word}) != 0"
        is_float = resolve(parameter.element, scalar) == "float"
        return f"as_float(WORD({word}))" if is_float else f"WORD({word})"


def resolve(element: str, scalar: Scalar) -> Scalar:
    """Return how a type of the dialect is stored, where T is `scalar`."""
    return scalar if element == "T" else "float" if element == "float" else "int"


@cache
def _sources() -> dict[str, str]:
    folder = files(__package__) / "kernels"
    return {
        path.name.removesuffix(".kernel"): path.read_text("utf-8")
        for path in folder.iterdir()
        if path.name.endswith(".kernel")
    }


@cache
def kernels() -> dict[str, Kernel]:
    found = {}
    for module, text in _sources().items():
        for result, name, declarations in _KERNEL.findall(text):
            if name in found:
                raise SyntaxError(f"the kernel {name} is defined twice")
            parameters = tuple(map(Parameter.parse, declarations.split(",")))
            found[name] = Kernel(name, module, result, parameters)
    return found


def module_source(prelude: str, module: str, scalar: Scalar) -> str:
    """Return the source of a file of kernels, after all that it needs, with no entry point."""
    definitions = {
        "T": scalar,
        "Tensor": "Floats" if scalar == "float" else "Ints",
        "FLOAT": int(scalar == "float"),
        "PARAMETER_WORDS": PARAMETER_WORDS,
        "KERNEL": "",
        "EACH": "",
    }
    header = [f"#define {name} {value}" for name, value in definitions.items()]
    return "\n".join([*header, prelude, _sources()["common"], "#line 1", _sources()[module]])
