"""Reading text files as people save them, and writing files atomically."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from ..errors import UsageError

MAX_TEXT_BYTES = 256 * 2**20
_NOT_UTF8 = "its encoding is not UTF-8; save it again as UTF-8"


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a UTF-8 file, with or without a byte-order mark."""
    try:
        return TextIOWrapper(BytesIO(read_bytes(path, limit)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise UsageError(f"{path}: {_NOT_UTF8}") from None


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    if too_large or len(data) > limit:
        raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MiB")
    return data


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> Any:
    data = read_bytes(path, limit)
    try:
        return json.loads(data)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: {_NOT_UTF8}") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{path}: not valid JSON at {where}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path}: its JSON is nested too deeply or has a vast number") from None


def json_lines(data: Mapping[str, Any], listed: str = "") -> str:
    """Return compact JSON with a line for each key and each item of `listed`, for grep and diff."""

    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    def line(key: str, value: Any) -> str:
        if key == listed and value:
            return f" {compact(key)}: [\n  " + ",\n  ".join(map(compact, value)) + "\n ]"
        return f" {compact(key)}: {compact(value)}"

    return "{\n" + ",\n".join(line(*item) for item in data.items()) + "\n}\n"


def file_name(name: str) -> str:
    """Return a name that is safe as one part of a path."""
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[-80:].strip(".") or "_"


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from None


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a reader never sees half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = f"cannot write it ({error.strerror})"
        raise UsageError(f"{path}: {cause}; choose another place") from None


def followed(path: Path) -> Path:
    """Return the file that a symbolic link leads to, and any other path as it is."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def require_writable(probe: Path) -> None:
    """Raise UsageError unless a file can be made at `probe`, which is removed again."""
    write_text(probe, "")
    probe.unlink(missing_ok=True)
