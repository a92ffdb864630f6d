"""Free sizes, and the arithmetic that a program does on them."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LARGEST = 2**63
_SYMBOL = r"Symbol\('(?P<symbol>\w+)'[^()]*\)"
_SCALED = rf"(?:Mul\(Integer\((?P<scale>\d+)\), )?{_SYMBOL}\)?"
_LINEAR = re.compile(rf"(?:Add\()?{_SCALED}(?:, Integer\((?P<shift>-?\d+)\)\))?")
_OPERATORS = "add sub mul floordiv truediv mod neg eq ne lt le gt ge and_ or_ lshift rshift pow"
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch.sym_int": int,
    "torch.sym_float": float,
    "torch._sym_sqrt": math.sqrt,
}


@dataclass(frozen=True)
class Size:
    """The size of an input's axis. A free one is `scale * symbol + shift`."""

    usual: int  # with which it was exported
    symbol: str = ""
    scale: int = 1
    shift: int = 0

    @classmethod
    def of(cls, usual: int, expression: str) -> "Size":
        """Read SymPy's form of a size. One that isn't linear keeps its usual value."""
        if not (found := _LINEAR.fullmatch(expression)):
            return cls(usual)
        return cls(usual, found["symbol"], int(found["scale"] or 1), int(found["shift"] or 0))


def computed(op: str, operands: list[Any]) -> Any:
    """Return the result of an op on numbers. Raises ValueError past 64 bits."""
    grows = op.endswith(("pow", "lshift")) and abs(operands[1]) > 64
    if grows or abs(result := ON_NUMBERS[op](*operands)) > _LARGEST:
        raise ValueError("a size is past 64 bits")
    return result
