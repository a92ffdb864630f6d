"""Ops that make a tensor from a few numbers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Case, dtype_of, tensor_from_json, tensor_to_json
from ...core.errors import InvalidCall, UsageError
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Tensor, below
from ..drawing.draw import MAX_RANK
from ..op import Kind, op, require, require_covered, require_shape
from ..ops.creation import progression
from ..signature import Indices
from .common import counted, fixed, listed, not_scalar, require_dtype, require_like, single
from .dtypes import DATA_TYPES, EVERY, NUMBERS, DataType, draw_data_type, named_data_types, without


def _constant_calls(draw: Draw) -> Call:
    dtype, value = None if draw.one_in(8) else draw.pick_dtype(*EVERY), None
    if dtype:
        number: float = draw.pick(0, 1, 1, 7)
        if DTYPES[dtype].is_float and draw.flag():
            number = draw.pick(0.1, -2.5, -np.inf, np.nan, DTYPES[dtype].lowest)
        elif DTYPES[dtype].is_integer and draw.flag():
            number = draw.pick(DTYPES[dtype].lowest, DTYPES[dtype].largest)
        value = tensor_to_json(np.array([number], DTYPES[dtype].numpy))
    return Call({"input": fixed(draw.shape())}, {"value": value})


def _constant_traits(case: Case) -> Iterator[str]:
    if value := case.attrs["value"]:
        yield f"of-{value['dtype']}"


@op(
    "onnx.ConstantOfShape",
    _constant_calls,
    ("int64",),
    fills=1,
    traits=_constant_traits,
    differs="`value` is a tensor in the form that a case file gives its inputs.",
)
def constant_of_shape(input: Indices, *, value: Any = None) -> Array:
    require_shape(shape := listed("input", input), "inputs.input")
    try:
        fill = np.zeros(1, np.float32) if value is None else tensor_from_json(value, "attrs.value")
    except UsageError as error:
        raise InvalidCall(str(error)) from None
    require(fill.size == 1, "attrs.value: must have one element")
    return np.full(shape, fill.reshape(()))


def _range_calls(draw: Draw) -> Call:
    (count,) = draw.sizes(1, limit=5000)
    start: float = draw.pick(0, 0, 1, -3, 7, -100, 70_001)
    delta: float = draw.pick(1, 1, 1, -1, 2, -2, 3, -7, 1000)
    if draw.dtype == "float32" and draw.flag():
        start, delta = draw.pick(start, 0.5, -1.25, 0.3), draw.pick(0.5, -0.25, 1.5, 0.1, -0.3)
    elif draw.dtype != "float32" and draw.one_in(4):
        start = draw.pick(2**24 + 1, -(2**30) - 3, 2**53 + 1 if draw.dtype == "int64" else 2**30)
    short = draw.pick(0, delta / 2 if draw.dtype == "float32" else int(delta / 2))
    limit = start + count * delta - short
    delta = -delta if draw.one_in(10) else delta  # away from the limit
    numbers = {"start": start, "limit": limit, "delta": delta}
    return Call({name: fixed(number, draw.dtype) for name, number in numbers.items()})


def _range_shrinks(case: Case) -> Iterator[Case]:
    start, delta = case.inputs["start"], case.inputs["delta"]
    for count in (1, 2, 3, 16):
        yield case.with_inputs({"limit": np.asarray(start + count * delta)})


@op(
    "onnx.Range",
    _range_calls,
    ("int64", "float32", "int32"),
    bound="a sum of i + 1 terms at place i",
    summed=True,
    fills=1,
    nonstandard=not_scalar("start", "limit", "delta"),
    shrinks=_range_shrinks,
    kind=Kind.STEERED,
)
def range_of(fp: Arithmetic, start: Array, limit: Array, delta: Array) -> Bounded:
    require_like(start, limit=limit, delta=delta)
    start, limit, delta = single("start", start), single("limit", limit), single("delta", delta)
    require(
        np.isfinite([start, limit, delta]).all() and delta, "inputs: must be finite, delta not 0"
    )
    steps = (Fraction(limit.item()) - Fraction(start.item())) / Fraction(delta.item())
    require_shape([count := max(math.ceil(steps), 0)], "inputs.limit", most=2**24)
    if not dtype_of(start).is_float:
        return Bounded.exact((start + delta * np.arange(count)).astype(start.dtype))
    result = progression(fp, fp.of(start), fp.of(delta), count)
    if all(float(number) * 4 % 1 == 0 and abs(number) < 2**20 for number in (start, limit, delta)):
        return result  # small multiples of a quarter, whose quotient can't round across an integer
    rounded = fp.div(fp.sub(limit, start), delta)
    on_edge = np.ceil(rounded.value - rounded.error) != np.ceil(rounded.value + rounded.error)
    return replace(result, any_shape=bool(on_edge))


def _eye_calls(draw: Draw) -> Call:
    rows, columns = draw.sizes(2, limit=4200)
    attrs = {
        "dtype": None if draw.one_in(4) else draw_data_type(draw),
        "k": draw.pick(0, 0, 1, -1, 2, -3, rows),
    }
    return Call({"input": draw.tensor((rows, columns))}, attrs)


@op("onnx.EyeLike", _eye_calls, EVERY, fills=2, asked_dtypes=named_data_types)
def eye_like(input: Array, *, dtype: DataType | None = None, k: int = 0) -> Array:
    require_covered(input.ndim == 2, "inputs.input: must have rank 2")
    rows, columns = input.shape
    return np.eye(
        rows, columns, k, input.dtype if dtype is None else DTYPES[DATA_TYPES[dtype]].numpy
    )


def _one_hot_calls(draw: Draw) -> Call:
    *shape, depth = draw.shape(2, MAX_RANK)
    depth = depth or 3
    low, high = draw.pick((0, depth), (0, depth), (-depth, depth), (-depth - 2, depth + 2))
    index_dtype = draw.pick("int64", "int64", "int64", "int32", "float32")
    whole = below(high, low)
    inputs = {
        "indices": Tensor(index_dtype, tuple(shape), lambda f, _, sizes: whole(f, "int64", sizes)),
        "depth": fixed(draw.pick(depth, [depth]), draw.pick("int64", index_dtype)),
        "values": draw.tensor((2,)),
    }
    return Call(inputs, {"axis": draw.pick(-1, draw.axis(len(shape) + 1))})


@op("onnx.OneHot", _one_hot_calls, EVERY, fills=2, graph_dtypes=without(EVERY, "bfloat16"))
def one_hot(indices: Indices, depth: Indices, values: Array, *, axis: int = -1) -> Array:
    require_dtype("indices", indices, *NUMBERS)
    require_dtype("depth", depth, *NUMBERS)
    require(values.shape == (2,), "inputs.values: must be [off, on]")
    require((classes := int(single("depth", depth))) > 0, "inputs.depth: must be positive")
    require_shape((*indices.shape, classes), "inputs.depth")
    (axis,) = counted("attrs.axis", [axis], indices.ndim + 1)
    whole = indices.astype(np.int64)[..., None]
    on = np.where(whole < 0, whole + classes, whole) == np.arange(classes)
    return np.asarray(np.moveaxis(np.where(on, values[1], values[0]), -1, axis))
