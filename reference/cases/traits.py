"""The traits of a case: what coverage counts, and what findings and baselines are keyed on.

A trait is either a choice, written `name=value`, or a complication that a simpler case lacks,
such as `nan` or `rank>=5`. The shrinker removes complications, so those that remain matter.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from ...core import Array, Case, any_of, dtype_name, dtype_of
from ..op import Op
from ..signature import REQUIRED, Parameter, Role

DTYPE = "input"  # the choice that names the lead input's dtype
LARGE = 64  # where exp nears overflow, and a byte runs out of room
EXACT_INTEGERS = 2**24  # beyond it float32 skips integers
VALUE_TRAITS = frozenset(
    {"negative", "zero", "large", "large-int", "nan", "inf", "huge", "fraction", "tiny"}
)
_LENGTHS = (2, 8, 512)
_MANY = 1000  # elements. Smaller tensors are read first, and mostly show every trait
_MODEL_SIZED = 12_000  # elements


def is_model_sized(case: Case) -> bool:
    return case.size > _MODEL_SIZED


def traits_of(op: Op, *cases: Case, known: Iterable[str] = ()) -> frozenset[str]:
    """Return the traits of a case, or those that any of several has, beside those `known`."""
    found = set(known)
    values: dict[tuple[bool, str, str], list[Array]] = {}  # index inputs by name, data all together
    previous = None
    for case in cases:
        if case.attrs is not previous:  # the fills of one structure share their attrs
            found.update(structure_traits(op, case), op.traits(case) if op.traits else ())
        previous = case.attrs
        found |= case.setup
        for name, array in case.inputs.items():
            key = array.size > _MANY, name if name in op.index_inputs else "", dtype_name(array)
            values.setdefault(key, []).append(array)
    for (_, index_input, _), arrays in sorted(values.items()):
        is_index = index_input and dtype_of(arrays[0]).is_integer
        if not index_input and not found.issuperset(_possible_traits(arrays[0].dtype)):
            found.update(value_traits(np.concatenate(arrays, axis=None)))
        elif is_index and any_of(np.concatenate(arrays, axis=None) < 0):
            found.add(f"{index_input}<0")
    return frozenset(found)


@cache
def _possible_traits(dtype: np.dtype[Any]) -> list[str]:
    return list(value_masks(np.empty(0, dtype)))


def is_choice(trait: str) -> bool:
    return "=" in trait and ">=" not in trait


def structure_traits(op: Op, case: Case) -> Iterator[str]:
    if (lead := op.lead(case)) is not None:
        yield f"{DTYPE}={dtype_name(lead)}"
    shapes = [array.shape for array in case.inputs.values()]
    sizes = [size for shape in shapes for size in shape]
    yield from (f"rank>={rank}" for rank in range(2, max(map(len, shapes), default=0) + 1))
    yield from (f"length>={length}" for length in _LENGTHS if max(sizes, default=0) >= length)
    if () in shapes:
        yield "scalar"
    if 0 in sizes:
        yield "empty"
    if op.signature.variadic:
        yield from (f"inputs>={count}" for count in (2, 3) if len(shapes) >= count)
    for parameter in op.signature.inputs:
        if parameter.default is not REQUIRED and parameter.name in case.inputs:
            yield f"with-{parameter.name}"
    for parameter, value in op.signature.set_in(case.attrs):
        yield from attribute_traits(parameter, value)


def attribute_traits(parameter: Parameter, value: Any) -> Iterator[str]:
    if parameter.choices:
        named = value is None or (not isinstance(value, list) and value in parameter.choices)
        yield choice_trait(parameter.name, value if named else "explicit")
        return
    numbers = list(_numbers(value))
    if any(number < 0 for number in numbers) and value != parameter.default:
        yield f"{parameter.name}<0"
    counts = parameter.role is not Role.AXIS and value != parameter.default
    if counts and any(isinstance(number, int) and number > 1 for number in numbers):
        yield f"{parameter.name}>1"


def choice_trait(name: str, value: Any) -> str:
    return f"{name}={str(value).lower() if value is None or isinstance(value, bool) else value}"


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int | float):
        yield value


def value_traits(array: Array) -> Iterator[str]:
    yield from (trait for trait, where in value_masks(array).items() if any_of(where))


@np.errstate(all="ignore")
def value_masks(array: Array) -> dict[str, Array]:
    """Return the elements that have each complication that values of this dtype can have."""
    dtype = dtype_of(array)
    if dtype.is_complex:
        real, imaginary = value_masks(array.real), value_masks(array.imag)
        return {trait: where | imaginary[trait] for trait, where in real.items()}
    if not dtype.is_real:
        return {}
    size = np.abs(wide := array.astype(np.float64))
    masks = {"negative": wide < 0, "zero": size == 0}
    if dtype.is_integer:
        return masks | {"large": size >= LARGE, "large-int": size > EXACT_INTEGERS}
    finite = size < np.inf
    return masks | {
        "nan": size != size,
        "inf": size == np.inf,
        "large": finite & (size >= LARGE),
        "huge": finite & (size >= EXACT_INTEGERS),
        "fraction": finite & (size != np.floor(size)),
        "tiny": (size > 0) & (size < 2.0**-12),
    }
