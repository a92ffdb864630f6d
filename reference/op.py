"""The declaration of one op, from which its tests, coverage and documentation derive."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..core.case import Case
from ..core.dtypes import dtype_name
from ..core.errors import InvalidCall, unknown
from ..core.numerics import LIBRARY, NumericModel
from ..core.tensors import Array
from .bounds.arithmetic import Arithmetic
from .bounds.bounded import Bounded
from .drawing.draw import Call, Draw
from .signature import REQUIRED, Role, Signature, read_signature

FLOAT = ("float32",)
NUMERIC = ("float32", "int32")
BOOL = ("bool",)
ANY = ("float32", "int32", "bool")

_arithmetic = cache(Arithmetic)


def require(condition: Any, message: str) -> None:
    """State a rule of the op. Start the message with the field: "inputs.x: must have rank 4".

    The shrinker stays within these rules, so state each one that the strategy relies on.
    """
    if not condition:
        raise InvalidCall(message)


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    reference: Callable[..., Any]
    strategy: Callable[[Draw], Call]
    dtypes: tuple[str, ...] = FLOAT  # of the lead input, the most common first
    bound: str = "exact"  # how the bound is derived, in a few words, for the op reference
    differs: str = ""  # a deliberate difference from TensorFlow or ONNX, and its reason
    fills: int = 4  # how many cases share one structure
    traits: Callable[[Case], Iterable[str]] | None = None  # beyond those that every op has
    shrinks: Callable[[Case], Iterable[Case]] | None = None  # moves that generic ones can't make

    @cached_property
    def signature(self) -> Signature:
        return read_signature(self.reference)

    @property
    def family(self) -> str:
        return family_of(self.name)

    @cached_property
    def index_inputs(self) -> frozenset[str]:
        return frozenset(p.name for p in self.signature.inputs if p.role is Role.INDICES)

    def lead(self, case: Case) -> Array | None:
        """The input whose dtype is the case's: the first that holds data."""
        for name, array in case.inputs.items():
            if name not in self.index_inputs:
                return array
        return next(iter(case.inputs.values()), None)

    def complete(self, case: Case) -> Case:
        """`case` with its inputs in order and every attribute checked or filled in."""
        declared = self.signature.attrs
        attrs = {}
        for name in case.attrs.keys() - declared.keys():
            if not declared:
                raise InvalidCall(f"attrs.{name}: {self.name} has no attributes; remove it")
            raise InvalidCall(f"attrs.{name}: {unknown('attribute', name, declared)}")
        for name, parameter in declared.items():
            value = case.attrs.get(name, parameter.default)
            require(value is not REQUIRED, f"attrs.{name}: {self.name} needs it")
            attrs[name] = parameter.convert(value)
        return Case(self.name, self._ordered(case.inputs), attrs)

    def _ordered(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = [p.name for p in self.signature.inputs if p.default is REQUIRED or p.name in inputs]
        if self.signature.variadic:
            names += [str(index) for index in range(max(len(inputs) - len(names), 1))]
        for name in (*names, *inputs):
            if name not in inputs or name not in names:
                takes = ", ".join(p.name for p in self.signature.inputs) or "no inputs"
                takes = '"0", "1", …' if self.signature.variadic else takes
                problem = "is missing" if name in names else "is unknown"
                raise InvalidCall(f"inputs.{name}: {problem}; {self.name} takes {takes}")
        return {name: inputs[name] for name in names}

    def expect(self, case: Case, model: NumericModel = LIBRARY) -> list[Bounded]:
        """The outputs of a complete case, with their bounds under `model`."""
        signature, lead = self.signature, self.lead(case)
        dtype = self.dtypes[0] if lead is None else dtype_name(lead)
        if dtype not in self.dtypes:
            name = next(name for name, array in case.inputs.items() if array is lead)
            takes = " or ".join(self.dtypes)
            raise InvalidCall(f"inputs.{name}.dtype: {self.name} takes {takes}, not {dtype}")
        arguments: list[Any] = [case.inputs.get(p.name) for p in signature.inputs]
        if signature.variadic:
            arguments += [array for name, array in case.inputs.items() if name.isdigit()]
        if signature.takes_arithmetic:
            arguments.insert(0, _arithmetic(model, "float16" if dtype == "float16" else "float32"))
        with np.errstate(all="ignore"):
            outputs = self.reference(*arguments, **case.attrs)
        return [
            output if isinstance(output, Bounded) else Bounded.exact(output)
            for output in (outputs if isinstance(outputs, list | tuple) else [outputs])
        ]

    def expect_unvetted(self, case: Case, model: NumericModel = LIBRARY) -> list[Bounded]:
        """`expect` for a case that no strategy made, where NumPy's refusal means a bad call."""
        try:
            return self.expect(case, model)
        except InvalidCall:
            raise
        except (ValueError, IndexError, TypeError, ArithmeticError, MemoryError) as error:
            raise InvalidCall(f"inputs and attrs don't fit {self.name}: {error}") from None


def family_of(op: str) -> str:
    """The prefix of an op's name, such as "onnx"; "core" for one that has none."""
    return op.rpartition(".")[0] or "core"
