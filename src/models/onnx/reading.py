"""Reading a .onnx file."""

import importlib.util
from pathlib import Path

from ...core.errors import UsageError
from ..model import MAX_WEIGHT_BYTES, Model


def read(path: Path) -> Model:
    if importlib.util.find_spec("onnx") is None:
        raise UsageError(f"{path}: reading ONNX needs the package onnx; run `pip install onnx`")
    from .parsing import parse

    try:
        if path.stat().st_size > MAX_WEIGHT_BYTES:
            raise UsageError(f"{path}: past the limit of {MAX_WEIGHT_BYTES // 2**20} MiB")
        return parse(str(path), path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot read it ({error.strerror})") from None
