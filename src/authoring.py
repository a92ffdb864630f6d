"""The names that a package needs to declare an op of its own."""

from .core.tensors import Array
from .reference.bounds.arithmetic import Arithmetic
from .reference.bounds.bounded import Bounded, choose, integer_result
from .reference.bounds.functions import function
from .reference.drawing.draw import Call, Draw, Tensor
from .reference.formulas.arithmetic import erf
from .reference.formulas.declaring import op
from .reference.op import require
from .reference.signature import Axes, Axis, Indices

__all__ = [
    "Arithmetic",
    "Array",
    "Axes",
    "Axis",
    "Bounded",
    "Call",
    "Draw",
    "Indices",
    "Tensor",
    "choose",
    "erf",
    "function",
    "integer_result",
    "op",
    "require",
]
