"""Opening a `.tflite` file, which takes LiteRT's package for its schema."""

from importlib.util import find_spec
from pathlib import Path

from ...core.errors import UsageError, naming
from ...core.formats.files import read_bytes
from ..model import Model

_MOST_BYTES = 2**31 - 2**20  # parts of a model are written anew, and a flatbuffer ends at 2 GiB


def read(path: Path) -> Model:
    if find_spec("ai_edge_litert") is None:
        raise UsageError(f"{path}: reading it needs LiteRT; run `pip install ai-edge-litert`")
    from .model import TfliteModel
    from .reading import read_program

    data = read_bytes(path, _MOST_BYTES)
    with naming(path):
        return TfliteModel(str(path), read_program(data))
