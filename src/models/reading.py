"""From a path to a model. The one place that picks a reader."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from ..core.errors import UsageError
from ..core.formats.files import read_bytes
from ..core.text import first_few
from .builtin import PREFIX, built_in
from .files import head_of, refuse_other_format, refuse_stand_in
from .model import Model


@dataclass(frozen=True)
class Reader:
    what: str
    module: str  # has `read(path) -> Model`; imported only when it is needed
    claims: Callable[[Path, bytes], bool]  # given a file that the user named, and its first bytes
    finds: Callable[[Path], bool]  # given any file of a folder


def _is_json(path: Path, head: bytes) -> bool:
    starts = (b"{", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.suffix.lower() == ".json" or (
        head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(starts)
    )


def _is_tfjs(path: Path) -> bool:
    if path.suffix.lower() != ".json" or path.name.startswith("."):
        return False
    return path.name == "model.json" or b'"modelTopology"' in read_bytes(path)


def _is_onnx(path: Path, head: bytes = b"") -> bool:
    """The file has no magic number. It starts with its version, then another of its fields."""
    return path.suffix.lower() == ".onnx" or bool(re.match(rb"\x08[\x03-\x20][\x12-\x3a]", head))


READERS = (
    Reader("a TensorFlow.js model.json", ".tfjs.reading", _is_json, _is_tfjs),
    Reader("a .onnx file", ".onnx.reading", _is_onnx, _is_onnx),
)


def read_model(location: str | Path) -> Model:
    """`location` is a file, a folder that holds one model, or `built-in:NAME`."""
    if str(location).startswith(PREFIX):
        return built_in(str(location).removeprefix(PREFIX))
    if "://" in str(location):
        raise UsageError(f"{location}: a URL; download the model and give its path")
    path = Path(location)
    try:
        path = _only_model(path) if path.is_dir() else path
    except OSError as error:
        raise UsageError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    if not (head := head_of(path)):
        raise UsageError(f"{path}: the file is empty; download or export it again")
    refuse_stand_in(path, head)
    refuse_other_format(path, head)
    for reader in READERS:
        if reader.claims(path, head):
            model: Model = import_module(reader.module, __package__).read(path)
            return model
    raise UsageError(f"{path}: not a model in a format that kernelproof reads; give {_wanted()}")


def _wanted() -> str:
    return " or ".join(reader.what for reader in READERS)


def _only_model(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    found = [path for path in files if any(reader.finds(path) for reader in READERS)]
    if len(found) > 1:
        names = first_few([path.name for path in found], 3)
        raise UsageError(f"{folder}: holds {len(found)} models ({names}); name one of them")
    if not found:
        if (saved := folder / "saved_model.pb") in files:
            refuse_other_format(saved, b"")
        raise UsageError(f"{folder}: holds no model; give {_wanted()}, or its folder")
    return found[0]
