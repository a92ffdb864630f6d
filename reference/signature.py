"""An op's inputs and attributes, read from its reference function's signature.

Positional parameters are inputs (`*tensors` for a variadic op, `= None` for an optional one) and
keyword-only parameters are attributes. The annotations below tell the shrinker what it may change.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from ..core import Array
from ..core.errors import InvalidCall
from ..core.formats.records import NON_FINITE


class Role(Enum):
    INDICES = auto()  # an input of indices, sizes or conditions, as opposed to data
    AXIS = auto()  # one axis number of the lead input, or a list of them
    PER_AXIS = auto()  # a list with an entry for each axis of the lead input
    # An attribute that a later version of the op brought. A call has it only if it isn't at its
    # default, so the backends and the stored cases of the earlier version are untouched.
    LATER = auto()


T = TypeVar("T")

Later: TypeAlias = Annotated[T, Role.LATER]
Indices: TypeAlias = Annotated[Array, Role.INDICES]
Axis: TypeAlias = Annotated[int, Role.AXIS]
Axes: TypeAlias = Annotated[int | list[int] | None, Role.AXIS]
PerAxis: TypeAlias = Annotated[list[int], Role.PER_AXIS]
Paddings: TypeAlias = Annotated[list[list[int]], Role.PER_AXIS]

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    default: Any
    role: Role | None
    choices: tuple[Any, ...]  # the values of a bool or Literal attribute

    @cached_property
    def _forms(self) -> "Sequence[_Form]":
        return _forms_of(self.annotation)

    def convert(self, value: Any) -> Any:
        """Return an attribute's value in the form that the reference and the backends get."""
        if value is self.default and isinstance(value, int | float | str | None):
            return value
        try:
            return _convert(value, self._forms)
        except (TypeError, OverflowError, RecursionError):
            wanted = describe(self.annotation)
            raise InvalidCall(f"attrs.{self.name}: must be {wanted}, not {value!r:.40}") from None


@dataclass(frozen=True)
class Signature:
    takes_arithmetic: bool
    inputs: tuple[Parameter, ...]
    variadic: Parameter | None  # its tensors are named "0", "1", …
    attrs: dict[str, Parameter]

    def set_in(self, values: Mapping[str, Any]) -> Iterator[tuple[Parameter, Any]]:
        """Yield each attribute that a complete call has, with its value."""
        return ((attr, values[name]) for name, attr in self.attrs.items() if name in values)


def read_signature(reference: Callable[..., Any]) -> Signature:
    hints = get_type_hints(reference, include_extras=True)
    declared = inspect.signature(reference).parameters
    inputs, variadic, attrs = [], None, {}
    for name, raw in declared.items():
        if name == "fp":
            continue
        hint = hints.get(name, Any)
        parameter = Parameter(name, hint, raw.default, _role(hint), tuple(_choices(hint)))
        if raw.kind is raw.KEYWORD_ONLY:
            attrs[name] = parameter
        elif raw.kind is raw.VAR_POSITIONAL:
            variadic = parameter
        else:
            inputs.append(parameter)
    return Signature("fp" in declared, tuple(inputs), variadic, attrs)


def _options(hint: Any) -> Iterator[Any]:
    """The members of a union, without their roles."""
    if get_origin(hint) is Annotated:
        yield from _options(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from _options(member)
    else:
        yield hint


def _role(hint: Any) -> Role | None:
    for part in (hint, *get_args(hint)):
        if get_origin(part) is Annotated:
            return next((mark for mark in get_args(part) if isinstance(mark, Role)), None)
    return None


def _choices(hint: Any) -> Iterator[Any]:
    for option in _options(hint):
        if option is bool:
            yield from (False, True)
        elif get_origin(option) is Literal:
            yield from get_args(option)


# A member of a union: its type, with a Literal's values or the forms of a list's items.
_Form: TypeAlias = tuple[Any, Sequence[Any]]


def _forms_of(hint: Any) -> list[_Form]:
    return [
        (list, _forms_of(get_args(option)[0]))
        if get_origin(option) in (list, Sequence)
        else (get_origin(option) or option, get_args(option))
        for option in _options(hint)
    ]


def _convert(value: Any, forms: Sequence[_Form]) -> Any:
    if len(forms) == 1 and type(value) is forms[0][0] and not forms[0][1]:
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    number = isinstance(value, int | float) and not isinstance(value, bool)
    for kind, parts in forms:
        if kind is Any or (kind is NoneType and value is None):
            return list(value) if isinstance(value, tuple) else value
        if kind is Literal and value in parts:
            return parts[parts.index(value)]
        if kind is bool and value in (False, True):
            return bool(value)
        if kind is int and number and math.isfinite(value) and value == int(value):
            return int(value)
        if kind is float and (number or isinstance(value, bool)):
            return value
        if kind is float and isinstance(value, str) and value in NON_FINITE:
            return NON_FINITE[value]
        if kind is str and isinstance(value, str):
            return value
        if kind is list and isinstance(value, list | tuple):
            try:
                return [_convert(item, parts) for item in value]
            except TypeError:
                continue
    raise TypeError


def describe(hint: Any) -> str:
    """An attribute's type in words, for messages and the op reference."""
    words = []
    for option in _options(hint):
        if get_origin(option) is Literal:
            words += [repr(choice) for choice in get_args(option)]
        elif get_origin(option) in (list, Sequence):
            words.append(f"a list of ({describe(get_args(option)[0])})")
        else:
            plain = {int: "an integer", float: "a number", bool: "a boolean", str: "a string"}
            words.append("null" if option is NoneType else plain.get(option, "anything"))
    return " or ".join(words)
