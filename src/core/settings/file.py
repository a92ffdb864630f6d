"""`[tool.kernelproof]` in the user's pyproject.toml. Its keys are the flags, which override it."""

import argparse
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from ..errors import UsageError, naming, unknown
from ..formats.files import parse_toml, read_bytes, read_text
from ..formats.records import read_value, refuse, rule
from .options import BACKEND_OPTIONS, SUITE_OPTIONS, Option, Settings

_OPTIONS = {option.flag: option for option in (*BACKEND_OPTIONS, *SUITE_OPTIONS)}
_SPELLINGS = _OPTIONS | {option.setting.replace("_", "-"): option for option in _OPTIONS.values()}
_PATHS = ("out", "baseline", "tfjs", "ortweb", "models", "cases")
_NUMBERS = ("minutes", "timeout", "memory_cap", "examples", "seed", "warmup_budget")
_Text = Annotated[str, rule("a string", lambda text: isinstance(text, str) and "\0" not in text)]


def configured(options: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the project's settings, overridden by the parsed flags that aren't None."""
    flags = {name: value for name, value in options.items() if value is not None}
    project = project_settings(Path.cwd())
    project["from_project"] = [name for name in project if prefix + name not in flags]
    stored = {prefix + name: value for name, value in project.items()}
    return Settings.from_options(stored | flags, prefix)


def project_settings(start: Path) -> dict[str, Any]:
    """Read the nearest pyproject.toml at or above `start`, by the names of `Settings`."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    if not (path := next((file for file in files if file.is_file()), None)):
        return {}
    if b"kernelproof" not in read_bytes(path).replace(b"\0", b""):
        return {}  # whatever else is wrong with it is no concern of ours
    text = read_text(path)
    with naming(path):
        tools = parse_toml(text).get("tool")
        table = tools.get("kernelproof", {}) if isinstance(tools, dict) else {}
        table = read_value(Mapping[str, Any], table, "[tool.kernelproof]")
    with naming(f"{path}: [tool.kernelproof]"):
        return dict(_setting(key, value, path.parent) for key, value in table.items())


def _setting(key: str, value: Any, folder: Path) -> tuple[str, Any]:
    if not (option := _SPELLINGS.get(key.replace("_", "-"))):
        raise unknown("key", key, _OPTIONS)
    if getattr(Settings, option.setting) == ():
        values = value if isinstance(value, list) else [value]
        return option.setting, [_value(option, key, item, folder) for item in values]
    if option.setting == "tfjs_load" and isinstance(value, list):
        value = ",".join(_value(option, key, item, folder) for item in value)
    return option.setting, _value(option, key, value, folder)


def _value(option: Option, key: str, value: Any, folder: Path) -> Any:
    read_value(float if option.setting in _NUMBERS else _Text, value, key)
    try:
        converted = option.convert(str(value))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{key}: {error}") from None
    except ValueError:
        refuse(key, "a whole number", value)
    if option.setting in _PATHS:
        return _from_here(folder, converted)
    if option.setting == "backends" and (own := re.fullmatch(r"([^=]+?\.py)(:.*)?", converted)):
        return _from_here(folder, own[1]) + (own[2] or "")
    return converted


def _from_here(folder: Path, written: str) -> str:
    """Rebase a path on the current folder. It stays relative, since reports travel."""
    path = os.path.expanduser(written)
    return path if os.path.isabs(path) else os.path.relpath(folder / path)
