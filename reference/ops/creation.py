"""Ops that make a tensor from constants: fills, sequences, one-hot rows and diagonals."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from ...core import DTYPES, Array, Case
from ..bounds import Arithmetic, Bounded
from ..cases.traits import value_traits
from ..drawing import Call, Draw, Tensor, below
from ..drawing.draw import MAX_RANK
from ..op import ANY, Kind, op, require, require_shape
from ..signature import Indices
from .shaping import one_tensor_calls

Dtype: TypeAlias = Literal["float32", "int32", "bool"]

_CONSTANTS: dict[str, tuple[float, ...]] = {
    "float32": (0, 1, -1, 3, 0.5, -2.5, 0.1, 1e-7, 70_001.5, -1e30, math.inf, -math.inf, math.nan),
    "int32": (0, 1, -1, 3, -7, 255, 70_001, 2**24 + 1, 2**31 - 1, -(2**31)),
    "bool": (0, 1),
}


def draw_constant(draw: Draw, dtype: str) -> float:
    """A number that an attribute may give for an element of `dtype`."""
    return draw.pick(*_CONSTANTS[dtype])


def constant(number: float, dtype: str, field: str) -> Array:
    """An attribute as an element of `dtype`."""
    if dtype != "float32":
        low, high = (0, 1) if dtype == "bool" else (-(2**31), 2**31 - 1)
        fits = low <= number <= high and number == int(number)
        require(fits, f"attrs.{field}: must be a whole number that fits {dtype}")
    return np.asarray(number, DTYPES[dtype].numpy)


def constant_traits(*numbers: float | str) -> Iterator[str]:
    """The traits that these attributes would have as a tensor's values, where they matter."""
    for number in numbers:
        if not isinstance(number, str):
            yield from {"nan", "inf", "large-int"}.intersection(value_traits(np.asarray(number)))


@op("ZerosLike", one_tensor_calls, (*ANY, "complex64"))
def zeros_like(x: Array) -> Array:
    return np.zeros_like(x)


@op("OnesLike", one_tensor_calls, (*ANY, "complex64"))
def ones_like(x: Array) -> Array:
    return np.ones_like(x)


def _fill_calls(draw: Draw) -> Call:
    dtype = draw.pick("float32", "float32", "int32", "int32", "bool", "string")
    value = draw.pick("", "a", "né 日本") if dtype == "string" else draw_constant(draw, dtype)
    return Call({}, {"shape": list(draw.shape()), "value": value, "dtype": dtype})


def _fill_shrinks(case: Case) -> Iterator[Case]:
    yield from (case.with_attrs({"shape": case.attrs["shape"][kept]}) for kept in np.s_[1:, :-1])


@op(
    "Fill",
    _fill_calls,
    fills=1,
    shrinks=_fill_shrinks,
    traits=lambda case: constant_traits(case.attrs["value"]),
)
def fill(
    *, shape: list[int], value: float | str, dtype: Literal[Dtype, "string"] = "float32"
) -> Array:
    require_shape(shape, "attrs.shape")
    require(isinstance(value, str) == (dtype == "string"), f"attrs.value: must be a {dtype}")
    element = value if isinstance(value, str) else constant(value, dtype, "value")
    return np.full(shape, element, DTYPES[dtype].numpy)


def progression(fp: Arithmetic, start: Bounded, step: Bounded, count: int) -> Bounded:
    """start + i·step, as a sum of i + 1 terms: a backend may multiply or keep adding."""
    places = np.arange(count, dtype=np.float64)
    return fp.sums(lambda step: places * step, step, terms=places + 1, bias=start)


def _whole(*numbers: float) -> bool:
    return all(number % 1 == 0 for number in numbers)


def _range_calls(draw: Draw) -> Call:
    dtype, (count,) = draw.pick("float32", "int32"), draw.sizes(1, limit=5000)
    start: float = draw.pick(0, 0, 1, -3, 7, -100, 70_001)
    step: float = draw.pick(1, 1, 1, -1, 2, -2, 3, -7, 1000)
    if draw.flag() and dtype == "float32":
        start = draw.pick(start, 0.5, -1.25, 0.3, -2.7)
        step = draw.pick(0.5, -0.5, 0.25, 1.5, -2.5, 0.1, -0.3, 1e-3)
    elif draw.one_in(3) and dtype == "int32":
        start = draw.pick(2**24 + 1, -(2**24) - 1, 2**30 + 3)
    # The stop is exactly one step past the last element, or nearer.
    short = draw.pick(0, 0, step / 2 if dtype == "float32" else int(step / 2)) if count else 0
    stop = start + count * step - short
    if _whole(start, stop, step) and draw.one_in(4):
        step = -step  # against the direction, where TensorFlow.js has rules of its own
    return Call({}, {"start": start, "stop": stop, "step": step, "dtype": dtype})


def _range_shrinks(case: Case) -> Iterator[Case]:
    start, stop, step = (case.attrs[name] for name in ("start", "stop", "step"))
    for count in (1, 2, 3, abs(stop - start) // abs(2 * step)):
        if count * abs(step) < abs(stop - start):
            reach = count * abs(step) * (1 if stop > start else -1)
            yield case.with_attrs({"stop": start + reach})


@op(
    "Range",
    _range_calls,
    bound="a sum of i + 1 terms at place i",
    summed=True,
    differs="Towards a lower stop, a step of 1 counts down; any other whole step that leads away "
    "from the stop gives no elements. TensorFlow.js tests both, and TensorFlow refuses them.",
    fills=1,
    shrinks=_range_shrinks,
    traits=lambda case: constant_traits(case.attrs["start"], case.attrs["stop"]),
    kind=Kind.STEERED,
)
def range_of(
    fp: Arithmetic,
    *,
    start: float,
    stop: float,
    step: float = 1,
    dtype: Literal["float32", "int32"] = "float32",
) -> Bounded:
    given = {"start": start, "stop": stop, "step": step}
    stored = [constant(number, dtype, name) for name, number in given.items()]
    require(np.isfinite(stored).all() and stored[2], "attrs: must be finite, and step not zero")
    # TensorFlow.js documents its rules for the wrong direction only for integers.
    leads_there = (stop - start) * step >= 0
    require(leads_there or _whole(start, stop, step), "attrs.step: leads away from the stop")
    step = -1 if stop < start and step == 1 else step
    count = max(math.ceil((stop - start) / step), 0)
    require_shape([count], "attrs.stop")
    if dtype == "int32":
        return Bounded.exact((int(start) + int(step) * np.arange(count)).astype(np.int32))
    result = progression(fp, fp.of(start), fp.of(step), count)
    if all(float(number) * 4 % 1 == 0 and abs(number) < 2**20 for number in given.values()):
        return result  # small multiples of a quarter, whose quotient can't round across an integer
    steps = fp.div(fp.sub(stop, start), step)
    on_edge = np.ceil(steps.value - steps.error) != np.ceil(steps.value + steps.error)
    return replace(result, any_shape=bool(on_edge))


def _lin_space_calls(draw: Draw) -> Call:
    (num,) = draw.sizes(1, limit=5000, empty=False)
    start, stop = (draw.pick(0, 0, 1, -1, 9, -20, 0.5, -2.7, 1e-3, 255, 1e6) for _ in range(2))
    return Call({}, {"start": start, "stop": stop, "num": num})


@op("LinSpace", _lin_space_calls, bound="a sum of i + 1 terms at place i", summed=True, fills=1)
def lin_space(fp: Arithmetic, *, start: float, stop: float, num: int) -> Bounded:
    require(num > 0, "attrs.num: must be positive")
    require(math.isfinite(stop - start), "attrs: start and stop must be finite")
    require_shape([num], "attrs.num")
    return progression(fp, fp.of(start), fp.div(fp.sub(stop, start), float(num - 1 or 1)), num)


def _one_hot_calls(draw: Draw) -> Call:
    *shape, depth = draw.shape(1, MAX_RANK)
    depth = max(depth, 2)
    # An index outside the depth is valid, and gives a row that is off throughout.
    values = draw.pick(below(depth), below(depth), below(depth + 2, -2), None)
    dtype = draw.pick("int32", "int32", "float32", "float32", "bool")
    on, off = [1, 0] if draw.flag() else [draw_constant(draw, dtype) for _ in range(2)]
    attrs = {"depth": depth, "onValue": on, "offValue": off, "dtype": dtype}
    return Call({"indices": Tensor("int32", tuple(shape), values)}, attrs)


@op(
    "OneHot",
    _one_hot_calls,
    ("int32",),
    fills=2,
    traits=lambda case: constant_traits(case.attrs["onValue"], case.attrs["offValue"]),
)
def one_hot(
    indices: Indices, *, depth: int, onValue: float = 1, offValue: float = 0, dtype: Dtype = "int32"
) -> Array:
    require(depth >= 2, "attrs.depth: must be at least 2")
    require_shape([*indices.shape, depth], "attrs.depth")
    on, off = constant(onValue, dtype, "onValue"), constant(offValue, dtype, "offValue")
    return np.where(indices[..., None] == np.arange(depth), on, off)


def _diag_calls(draw: Draw) -> Call:
    return Call({"x": draw.tensor(draw.shape(1, MAX_RANK // 2, limit=70))})


@op("Diag", _diag_calls, ANY)
def diag(x: Array) -> Array:
    require(x.ndim, "inputs.x: must not be a scalar")
    require_shape(x.shape * 2, "inputs.x")
    return np.diag(x.ravel()).reshape(x.shape * 2)
