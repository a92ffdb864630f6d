"""Reading `--profile`: a name, a file of fields, a dump of flags, or a results.json."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from os.path import exists
from pathlib import Path
from typing import Any

from ...core.errors import UsageError, unknown
from ...core.formats.files import read_text
from ...core.formats.records import read_record, read_value
from ...core.profile import BUILT_IN, INJECTIONS, LIMITS, Count, Profile
from ...core.text import one_line
from .profile_flags import fields_from_flags, restricts

_MAX_BYTES = 32 * 2**20
_FLAG_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
# As consoles print an object: `{A: true, B: 2, …}`, or one `A: true` to a line.
_PRINTED_FLAG = re.compile(r"""\b([A-Z][A-Z0-9_]{1,79})\\?["']?\s{0,9}:\s{0,9}([^\s,{}]{1,80})""")
_NO_RESTRICTION = (
    "it implies no restriction; to test that user's own device, send them `kernelproof page MODEL`"
)
_FIELDS = ("name", *LIMITS, *INJECTIONS, "flags")


def read_profile(argument: str) -> Profile:
    """Return the built-in profile of this name, or read one. Raises UsageError."""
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
    if any(map(_FLAG_NAME.fullmatch, data)) and not data.keys() & set(_FIELDS):
        fields = fields_from_flags(data)
        return Profile(name, **fields, remark="" if restricts(fields) else _NO_RESTRICTION)
    for field in data.keys() - _FIELDS:
        raise unknown("field", one_line(field, 80), _FIELDS)
    implied = _flags_of(data, "")
    profile = read_record(Profile, data | {"flags": None}, name=name, **implied)
    profile = replace(profile, half_float=profile.half_float or None)
    if not profile.parts:
        raise UsageError("it restricts nothing; add a field, such as max_texture_size = 2048")
    return replace(profile, name=one_line(profile.name, 80))


def _flags_of(holder: Mapping[str, Any], path: str) -> dict[str, Any]:
    flags = read_value(Mapping[str, Any], holder.get("flags", {}), f"{path}flags")
    return fields_from_flags(flags, f"{path}flags.")


def _from_results(name: str, backends: Any) -> Profile:
    """Return the profile of the device behind WebGL, or else of any that was recorded."""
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
        read_value(Count, size, f"{path}max_texture_size")
        fields["max_texture_size"] = min(size, fields.get("max_texture_size", size))
    return Profile(name, **fields)
