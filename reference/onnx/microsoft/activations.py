"""Gelu and its approximations, some after a bias."""

from collections.abc import Callable

from ....core import Array
from ...bounds import Arithmetic, Bounded, Operand
from ...drawing import Call, Draw
from ...op import op, require
from ..activations import gelu_of, swish_of
from ..common import require_like
from ..dtypes import FLOATS, without
from ..unary import one_tensor
from .common import require_vectors

_BY_ERF = "inherited from x/2·(1 + erf(x/√2))"


def _with_bias(operand: str, bias: str, *, optional: bool) -> Callable[[Draw], Call]:
    def calls(draw: Draw) -> Call:
        shape = draw.shape(1)
        added = {} if optional and draw.one_in(3) else {bias: draw.tensor(shape[-1:])}
        return Call({operand: draw.tensor(shape), **added})

    return calls


def _biased(fp: Arithmetic, x: Array, name: str, bias: Array | None) -> Operand:
    require(x.ndim, "inputs: must not be scalars")
    require_like(x, **{name: bias})
    require_vectors(x.shape[-1], **{name: bias})
    return x if bias is None else fp.add(x, bias)


@op("com.microsoft.Gelu", one_tensor("X"), FLOATS, bound=_BY_ERF, model_sized=1)
def gelu(fp: Arithmetic, X: Array) -> Bounded:
    return gelu_of(fp, X, "none")


@op(
    "com.microsoft.BiasGelu",
    _with_bias("A", "B", optional=False),
    FLOATS,
    bound=f"{_BY_ERF} at x = A + B",
    model_sized=2,
)
def bias_gelu(fp: Arithmetic, A: Array, B: Array) -> Bounded:
    return gelu_of(fp, _biased(fp, A, "B", B), "none")


@op(
    "com.microsoft.FastGelu",
    _with_bias("X", "bias", optional=True),
    without(FLOATS, "float64"),
    bound="inherited from Gelu's formula with tanh, at X + bias",
    model_sized=2,
)
def fast_gelu(fp: Arithmetic, X: Array, bias: Array | None = None) -> Bounded:
    return gelu_of(fp, _biased(fp, X, "bias", bias), "tanh")


@op(
    "com.microsoft.QuickGelu",
    one_tensor("X", alpha=(1.702, 1.702, 1.0, 0.5, -1.0)),
    FLOATS,
    bound="inherited from x·sigmoid(alpha·x)",
    model_sized=2,
)
def quick_gelu(fp: Arithmetic, X: Array, *, alpha: float = 1.702) -> Bounded:
    return swish_of(fp, X, alpha)
