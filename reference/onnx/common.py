"""What the ONNX ops share: flags, axes, and inputs that hold parameters.

Names and meanings are those of opset 23, with what later opsets add. The attribute `outputs`, where
an op has it, stands for the length of a node's output list.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import DTYPES, Array, Case, Shape, dtype_name
from ...core.errors import InvalidCall
from ..bounds import Arithmetic, Bounded
from ..drawing import Draw, Tensor
from ..op import op, require, require_covered

Flag: TypeAlias = Literal[0, 1]
OUTPUTS = "`outputs` is how many of the optional outputs the node lists."

# Graphs are written for opset 23 and before, of the ops that optimisers rewrite.
outside_graphs = partial(op, graph_dtypes=())


def draws_later_form(draw: Draw, one_in: int = 4) -> bool:
    """Say whether to draw a form that only recent runtimes take, which no graph has."""
    return not draw.in_graph and draw.one_in(one_in)


def draw_narrow(draw: Draw, *among: str) -> str | None:
    """Draw one of these dtypes at times, if the backend takes any."""
    return draw.pick_dtype(*among) if draw.claimed(*among) and draws_later_form(draw, 3) else None


def fixed(values: Any, dtype: str = "int64") -> Tensor:
    """An input that is part of a call's structure, such as a list of axes."""
    array = np.array(values, DTYPES[dtype].numpy)
    return Tensor(dtype, array.shape, array)


def draw_flag(draw: Draw) -> int:
    return int(draw.flag())


def either_end(draw: Draw, axes: Sequence[int], rank: int) -> list[int]:
    """Return `axes`, with some of them counted from the end."""
    return [axis % rank - (rank if draw.one_in(4) else 0) for axis in axes]


def some_axes(draw: Draw, rank: int) -> list[int]:
    """At least one axis, in any order."""
    return either_end(draw, draw.permutation(range(rank))[: draw.integer(1, rank)], rank)


def require_dtype(name: str, tensor: Array, *dtypes: str) -> None:
    if dtype_name(tensor) not in dtypes:
        raise InvalidCall(f"inputs.{name}.dtype: must be {' or '.join(dtypes)}")


def require_like(lead: Array, **others: Array | None) -> None:
    for name, tensor in others.items():
        if tensor is not None and tensor.dtype != lead.dtype:
            require_dtype(name, tensor, dtype_name(lead))


def listed(name: str, tensor: Array, *, or_int32: bool = False) -> list[int]:
    """The numbers of a vector of sizes or axes."""
    require_dtype(name, tensor, *(("int64", "int32") if or_int32 else ("int64",)))
    require_covered(tensor.ndim == 1, f"inputs.{name}: must have rank 1")
    return list(tensor.tolist())


def single(name: str, tensor: Array) -> Array:
    """A scalar. Exporters also write one as a vector of one element, and runtimes take that."""
    require(tensor.shape in ((), (1,)), f"inputs.{name}: must be a scalar")
    return tensor.reshape(())


def not_scalar(*names: str) -> Callable[[Case], bool]:
    """Return a test of whether any of these inputs, which ONNX wants as scalars, is a vector."""
    return lambda case: any(case.inputs[name].ndim for name in names if name in case.inputs)


def counted(field: str, axes: Sequence[int], rank: int) -> list[int]:
    """Return `axes` counted from the front, in their own order."""
    require(all(-rank <= axis < rank for axis in axes), f"{field}: no such axis at rank {rank}")
    forward = [axis % rank for axis in axes]
    require(len(set(forward)) == len(forward), f"{field}: names an axis twice")
    return forward


def axis_of(axis: int, rank: int) -> int:
    return counted("attrs.axis", [axis], rank)[0]


def in_dtype(fp: Arithmetic, dtype: str) -> Arithmetic:
    """Return the same numeric model's arithmetic on another dtype."""
    return fp if fp.dtype == dtype else fp.similar(dtype)


def narrowed(fp: Arithmetic, wide: Bounded) -> Bounded:
    """A float32 intermediate, stored in the dtype of `fp`."""
    return wide if wide.dtype == fp.dtype else fp.result(wide.value, wide.error, wide)


def stepwise(fp: Arithmetic) -> Arithmetic:
    """Return the arithmetic of an op that may store each partial result in its own dtype."""
    return fp.similar(fp.dtype, accumulator=None) if fp.numerics.accumulator else fp


def require_broadcasts(name: str, operand: Array | None, shape: Shape) -> None:
    """Require that an operand broadcasts to `shape`: ONNX's unidirectional broadcasting."""
    own = () if operand is None else operand.shape
    fits = all(size in (1, full) for size, full in zip(own[::-1], shape[::-1], strict=False))
    require(fits and len(own) <= len(shape), f"inputs.{name}: must broadcast to {list(shape)}")
