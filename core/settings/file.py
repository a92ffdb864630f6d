"""`[tool.kernelproof]` in the user's pyproject.toml. Its keys are the flags, which override it."""

import argparse
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UsageError, unknown
from ..formats.files import read_text
from .options import BACKEND_OPTIONS, SUITE_OPTIONS, Option, Settings

_OPTIONS = {option.flag: option for option in (*BACKEND_OPTIONS, *SUITE_OPTIONS)}
_SPELLINGS = _OPTIONS | {option.setting.replace("_", "-"): option for option in _OPTIONS.values()}
_PATHS = ("out", "baseline", "tfjs", "models", "cases")
_NUMBERS = ("timeout", "memory_cap", "examples", "seed", "warmup_budget")


def configured(options: Mapping[str, Any], prefix: str = "") -> Settings:
    """`options` are parsed flags, where None means that the flag wasn't given."""
    flags = {name: value for name, value in options.items() if value is not None}
    stored = {prefix + name: value for name, value in project_settings(Path.cwd()).items()}
    return Settings.from_options(stored | flags, prefix)


def project_settings(start: Path) -> dict[str, Any]:
    """From the nearest pyproject.toml at or above `start`, by the names of `Settings`."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    if not (path := next((file for file in files if file.is_file()), None)):
        return {}
    if "kernelproof" not in (text := read_text(path)):
        return {}  # whatever else is wrong with it is no concern of ours
    try:
        tools = tomllib.loads(text).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    table = tools.get("kernelproof", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.kernelproof must be a table, headed [tool.kernelproof]")
    try:
        return dict(_setting(key, value, path.parent) for key, value in table.items())
    except UsageError as error:
        raise UsageError(f"{path}: [tool.kernelproof] {error}") from None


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
    if option.setting in _NUMBERS:
        if type(value) not in (int, float):
            raise UsageError(f"{key}: must be a number, not {value!r:.40}")
    elif not isinstance(value, str) or "\0" in value:
        raise UsageError(f"{key}: must be a string, not {value!r:.40}")
    try:
        converted = option.convert(str(value))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{key}: {error}") from None
    except ValueError:
        raise UsageError(f"{key}: must be a whole number, not {value!r}") from None
    if option.setting in _PATHS:
        return _from_here(folder, converted)
    if option.setting == "backends" and (own := re.fullmatch(r"([^=]+?\.py)(:.*)?", converted)):
        return _from_here(folder, own[1]) + (own[2] or "")
    return converted


def _from_here(folder: Path, written: str) -> str:
    """Relative where it was written so, since reports and baselines travel between machines."""
    path = os.path.expanduser(written)
    return path if os.path.isabs(path) else os.path.relpath(folder / path)
