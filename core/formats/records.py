"""Checking parsed JSON against a dataclass's annotations, so that damage is named at the door."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from enum import Enum
from types import UnionType
from typing import Any, get_args, get_origin

from ..errors import UsageError
from ..tensors import NON_FINITE

_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def checked_fields(
    cls: Any, data: Any, *, defaults: Mapping[str, Any] = {}, required: Sequence[str] = ()
) -> dict[str, Any]:
    """The arguments for `cls`. Nested records stay JSON; keys of a later release are ignored."""
    if not isinstance(data, Mapping):
        raise UsageError(f"an object was expected, not {data!r:.40}")
    given = dict(defaults)
    for field in fields(cls):
        if data.get(field.name) is not None:
            given[field.name] = _checked(data[field.name], field.type, field.name)
        elif field.name in required or (
            field.default is MISSING
            and field.default_factory is MISSING
            and field.name not in defaults
        ):
            raise UsageError(f'"{field.name}" is absent')
    return given


def _checked(value: Any, kind: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return _checked(value, arguments[0], name)
    if origin is tuple:
        _require(isinstance(value, list | tuple), name, "a list", value)
        return tuple(_checked(item, arguments[0], name) for item in value)
    if origin is Mapping:
        _require(isinstance(value, Mapping), name, "an object", value)
        return {key: _checked(item, arguments[1], f"{name}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and issubclass(kind, Enum):
        choices = [member.value for member in kind]
        _require(value in choices, name, f"one of {', '.join(choices)}", value)
        return kind(value)
    if kind is float:
        value = NON_FINITE.get(value, value) if isinstance(value, str) else value
        fits = type(value) is float or (type(value) is int and abs(value) < 2**63)
        _require(fits, name, "a number", value)
    elif kind in _NAMES:
        _require(isinstance(value, kind), name, _NAMES[kind], value)
    return value


def _require(holds: bool, name: str, wanted: str, value: Any) -> None:
    if not holds:
        raise UsageError(f'"{name}" must be {wanted}, not {value!r:.40}')
