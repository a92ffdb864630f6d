"""Reading a .onnx file."""

import importlib.util
from pathlib import Path

from ...core.errors import UsageError
from ..model import Model


def read(path: Path) -> Model:
    if importlib.util.find_spec("onnx") is None:
        raise UsageError(f"{path}: reading ONNX needs the package onnx; run `pip install onnx`")
    from .parsing import parse

    try:
        return parse(str(path), path)
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot read it ({error.strerror})") from None
