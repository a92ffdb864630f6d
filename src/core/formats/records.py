"""The validator of every file format: parsed JSON or TOML in, annotated types out.

An annotation says what a value must be. `Annotated[T, reader]` reads it with `reader(value, path)`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from types import UnionType
from typing import Annotated, Any, NoReturn, TypeVar, Union, get_args, get_origin

from ..errors import NewerFormat, UsageError
from ..redaction import masked
from ..text import one_line

T = TypeVar("T")
Reader = Callable[[Any, str], Any]

NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_WANTED = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}


def number_to_json(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def attrs_to_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return number_to_json(value) if isinstance(value, float) else value

    return {name: plain(value) for name, value in attrs.items()}


def refuse(path: str, wanted: str, value: object) -> NoReturn:
    problem = f"must be {wanted}, not {one_line(masked(repr(value)), 60)}"
    raise UsageError(f"{one_line(path, 160)}: {problem}" if path else problem)


def rule(wanted: str, holds: Callable[[Any], object]) -> Reader:
    """Return a reader that takes a value as it is, if `holds` says that it may."""
    return lambda value, path: value if holds(value) else refuse(path, wanted, value)


def one_of(*choices: str) -> Reader:
    return rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def at_least(least: int) -> Reader:
    return rule(f"a whole number from {least} up", lambda n: type(n) is int and n >= least)


def read_record(cls: type[T], data: Any, path: str = "", **defaults: Any) -> T:
    """Build a dataclass from an object. Null is absence; keys of a later release are ignored."""
    data, prefix = read_value(Mapping[str, Any], data, path), f"{path}." if path else ""
    for field in fields(cls):  # type: ignore[arg-type]
        if data.get(field.name) is not None:
            defaults[field.name] = read_value(field.type, data[field.name], prefix + field.name)
        elif field.default is field.default_factory is MISSING and field.name not in defaults:
            raise UsageError(f"{prefix}{field.name}: is missing; add it")
    return cls(**defaults)


def read_value(kind: Any, value: Any, path: str) -> Any:
    """Return `value` as the annotation `kind` describes it. An error names `path`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return arguments[1](value, path)
    if origin in (UnionType, Union):  # with None
        return read_value(arguments[0], value, path)
    if origin in (tuple, frozenset):
        items = value if isinstance(value, list | tuple) else refuse(path, "a list", value)
        return origin(read_value(arguments[0], x, f"{path}[{i}]") for i, x in enumerate(items))
    if origin is Mapping:
        table = value if isinstance(value, Mapping) else refuse(path, "an object", value)
        return {key: read_value(arguments[1], x, f"{path}.{key}") for key, x in table.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return read_record(kind, value, path)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(one_of(*(member.value for member in kind))(value, path))
    if kind is float and type(value) is str:
        value = NON_FINITE.get(value, value)
    if kind is float and type(value) is int and abs(value) < 2**63:
        return value
    return value if kind is Any or type(value) is kind else refuse(path, _WANTED[kind], value)


def require_format(data: Any, newest: int, not_ours: str) -> None:
    """Refuse a file that has no `format`, with the message `not_ours`, or that has a newer one."""
    if not isinstance(data, dict) or (version := data.get("format")) is None:
        raise UsageError(not_ours)
    if type(version) is not int:
        refuse("format", f"a whole number such as {newest}", version)
    if version > newest:
        raise NewerFormat(
            f"format {version} is newer than this release reads ({newest}); upgrade kernelproof"
        )
