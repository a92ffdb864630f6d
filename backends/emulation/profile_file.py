"""Reading `--profile`: a name, a file of fields, a dump of flags, or a results.json."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from os.path import exists
from pathlib import Path
from typing import Any

from ...core.errors import UsageError, one_line, unknown
from ...core.formats.files import read_text
from ...core.profile import BUILT_IN, FAULTS, SWEEP, Profile
from .profile_flags import fields_from_flags, must_be, restricts

_MAX_BYTES = 32 * 2**20
_MAX_COUNT = 2**31
_FLAG_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
# As consoles print an object: `{A: true, B: 2, …}`, or one `A: true` to a line.
_PRINTED_FLAG = re.compile(r"""\b([A-Z][A-Z0-9_]{1,79})\\?["']?\s{0,9}:\s{0,9}([^\s,{}]{1,80})""")
_NO_RESTRICTION = (
    "it implies no restriction; to test that user's own device, send them `kernelproof page MODEL`"
)


def _whole(least: int, most: int = _MAX_COUNT) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and least <= value <= most


def _is_point(value: Any) -> bool:
    return value == SWEEP or _whole(1)(value)


_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (lambda value: isinstance(value, str) and bool(value.strip()), "some text"),
    "max_texture_size": (_whole(1), "a whole number from 1 up"),
    "max_texture_units": (_whole(1), "a whole number from 1 up"),
    "webgl_version": (_whole(0, 2), "0, 1 or 2"),
    "half_float": (lambda value: isinstance(value, bool), "true or false"),
    "memory_mb": (lambda v: type(v) in (int, float) and 0 < v < _MAX_COUNT, "a number above zero"),
    **dict.fromkeys(FAULTS, (_is_point, f'a whole number from 1 up, or "{SWEEP}"')),
    "flags": (lambda value: isinstance(value, dict), "a table of TensorFlow.js flags"),
}


def read_profile(argument: str) -> Profile:
    """Raises UsageError, with the file and the field at fault."""
    if argument in BUILT_IN:
        return BUILT_IN[argument]
    if not exists(argument) and not re.search(r"[./\\]", argument):
        raise unknown("profile", argument, BUILT_IN)
    path = Path(argument)
    text = read_text(path, _MAX_BYTES)
    try:
        return _interpret(one_line(path.name), _parse(text))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path}: it is nested too deeply or has a vast number") from None


def _parse(text: str) -> Any:
    try:
        data = json.loads(text)
        return _parse(data) if isinstance(data, str) else data  # a console quotes JSON.stringify's
    except json.JSONDecodeError as error:
        problem, line = f"not valid JSON: {error.msg} (at line {error.lineno})", error.lineno
    if not text.lstrip().startswith("{"):
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            where = re.search(r"at line (\d+)", str(error))
            problem, line = f"not valid TOML: {error}", int(where[1]) if where else 0
    printed = {name: _printed_value(value) for name, value in _PRINTED_FLAG.findall(text)}
    if printed and not re.search(rf"\b({'|'.join(_FIELDS)})\b", text):
        return printed
    named = re.match(r"""[\s{]*["']?(\w{1,80})["']?\s*[=:]""", text.rstrip().split("\n")[line - 1])
    raise UsageError(f"{named[1]}: {problem}" if named else problem)


def _printed_value(text: str) -> Any:
    try:
        return json.loads(text.rstrip(";"))
    except ValueError:
        return None if text == "undefined" else text


def _interpret(name: str, data: Any) -> Profile:
    if not isinstance(data, dict) or not data:
        raise UsageError("it holds no fields; write one, such as max_texture_size = 2048")
    if "backends" in data and "format" in data:
        return _from_results(name, data["backends"])
    if any(map(_FLAG_NAME.fullmatch, data)) and not data.keys() & _FIELDS.keys():
        fields = fields_from_flags(data)
        return Profile(name, **fields, remark="" if restricts(fields) else _NO_RESTRICTION)
    for field, value in data.items():
        if field not in _FIELDS:
            raise unknown("field", one_line(field, 80), _FIELDS)
        if not _FIELDS[field][0](value):
            raise must_be(field, _FIELDS[field][1], value)
    fields = {"name": name} | data | _flags_of(data, "")
    fields |= {field: value for field, value in data.items() if field != "flags"}
    fields["half_float"] = fields.get("half_float") or None
    profile = Profile(**fields)
    if not profile.parts:
        raise UsageError("it restricts nothing; add a field, such as max_texture_size = 2048")
    return replace(profile, name=one_line(profile.name, 80))


def _flags_of(holder: Mapping[str, Any], path: str) -> dict[str, Any]:
    if not isinstance(flags := holder.get("flags", {}), dict):
        raise must_be(f"{path}flags", _FIELDS["flags"][1], flags)
    try:
        return fields_from_flags(flags)
    except UsageError as error:
        raise UsageError(f"{path}flags.{error}") from None


def _from_results(name: str, backends: Any) -> Profile:
    """The device behind WebGL, or failing that whichever backend recorded one."""
    found = {
        backend: info["details"]
        for backend, info in (backends.items() if isinstance(backends, dict) else ())
        if isinstance(info, dict) and isinstance(info.get("details"), dict)
        if info["details"].get("max_texture_size") or info["details"].get("flags")
    }
    if not found:
        raise UsageError(
            "backends: none has details.max_texture_size or details.flags; "
            "use the results.json of a run or a page that tried WebGL"
        )
    backend = min(found, key=lambda other: ("webgl" not in other, "opengl" not in other))
    details, path = found[backend], f"backends.{one_line(backend, 80)}.details."
    fields = _flags_of(details, path)
    if size := details.get("max_texture_size"):
        if not _whole(1)(size):
            raise must_be(f"{path}max_texture_size", _FIELDS["max_texture_size"][1], size)
        fields["max_texture_size"] = min(size, fields.get("max_texture_size", size))
    return Profile(name, **fields)
