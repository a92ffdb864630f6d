"""The table from each ATen op to its meaning, as a function of values that carry their error.

A function has its op's parameters, in order. It computes in float32, or in float64 if its operands
are, and the evaluator rounds its results to their dtypes in the program. If PyTorch's own
kernel stores a value on the way, the function takes `held`, which rounds one to the op's dtype.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeVar

from .narrow import is_narrow, rounded, widened

Function = TypeVar("Function", bound=Callable[..., Any])

_MODULES = (
    "elementwise",
    "layout",
    "indexing",
    "reductions",
    "products",
    "layers",
    "windows",
    "resampling",
)


@dataclass(frozen=True)
class Held:
    """Rounds a value to the dtype in which an op stores it."""

    dtype: str

    def __call__(self, x: Any) -> Any:
        return widened(rounded(x, self.dtype)) if is_narrow(self.dtype) else x


unrounded = Held("float32")


class Form(Enum):
    """What the evaluator does around an op's function."""

    VIEW = auto()  # its results share the elements of its first operand, which is a plain array
    EXACT = auto()  # it selects among its operands, and gets them in their own dtypes
    CREATES = auto()  # it gets only the shapes of its operands, and returns a plain array
    POINTWISE = auto()  # it rounds, and its operands are first converted to their common dtype
    ROUNDS = auto()
    SUMS = auto()  # it rounds, and gathers the errors of many elements
    PRODUCT = auto()  # the same for a matrix product or a convolution, which tensor cores compute


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    form: Form

    @cached_property
    def takes_held(self) -> bool:
        return "held" in (getattr(self.function, "__kwdefaults__", None) or {})


_entries: dict[str, Entry] = {}


def covers(ops: str, form: Form) -> Callable[[Function], Function]:
    """Declare the function of some ops. A name with no overload means the default one."""

    def declare(function: Function) -> Function:
        for op in ops.split():
            _entries[op if "." in op else f"{op}.default"] = Entry(function, form)
        return function

    return declare


def cover_all(form: Form, functions: Mapping[str, Callable[..., Any]]) -> None:
    for ops, function in functions.items():
        covers(ops, form)(function)


@cache
def table() -> Mapping[str, Entry]:
    for module in _MODULES:
        import_module(f"{__package__}.{module}")
    return _entries


def writes_in_place(op: str) -> bool:
    name = op.partition(".")[0]
    return name.endswith("_") and not name.endswith("__")


@cache
def entry_of(op: str) -> Entry | None:
    """Return an op's entry. One that writes in place has that of the op which doesn't."""
    name, _, overload = op.partition(".")
    return table().get(f"{name[:-1]}.{overload}" if writes_in_place(op) else op)
