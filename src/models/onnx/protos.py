"""From the bytes of a file to a ModelProto that is whole, flat and free of chance."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from onnx import version_converter

from ...core.errors import UsageError
from .functions import inlined
from .graph import standard_opset
from .opsets import OLDEST
from .pinning import Pinned, pin
from .skimming import Places, skimmed
from .weights import check_sizes, locate_external, locate_inline

BROKEN = "truncated, or not an ONNX model; download or export it again"


def skim(file: Path | bytes) -> tuple[onnx.ModelProto, Places]:
    """Parse a file or its bytes. A file's large weights are left out, and have their places."""
    if isinstance(file, bytes):
        return onnx.load_model_from_string(file), {}
    with file.open("rb") as opened:
        data, places = skimmed(opened, file.stat().st_size)
    return onnx.load_model_from_string(data), places


def prepared(file: Path | bytes) -> tuple[onnx.ModelProto, Pinned]:
    """Return the model, and the nodes that stand for its random ones.

    Its large initializers refer to their data, in the file or beside it.
    """
    model, inline = skim(file)
    if not model.HasField("graph") or not model.opset_import:
        raise UsageError(BROKEN)
    if not model.graph.output:
        raise UsageError("its graph has no outputs; export it again")
    initializers, tensors = list(model.graph.initializer), list(tensors_in(model))
    check_sizes(tensors)
    locate_external(tensors, initializers, None if isinstance(file, bytes) else file)
    for index, place in inline.items():
        assert isinstance(file, Path)
        locate_inline(initializers[index], file, *place)
    model = inlined(model)
    if 0 < standard_opset(model) < OLDEST:
        # If it can't be converted, the nodes whose meaning has changed are left to the backend.
        with suppress(RuntimeError, version_converter.ConvertError):
            model = version_converter.convert_version(model, OLDEST)
    opset = standard_opset(model)
    return model, pin(model, opset) if opset >= OLDEST else Pinned()


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """Yield every tensor, used or not, since a runtime may open the external data of any."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        several = hasattr(value, "extend")
        for item in value if several else [value]:
            if field.type == field.TYPE_MESSAGE:
                yield from tensors_in(item)
            elif field.type != field.TYPE_STRING or field.name == "doc_string":
                break
            elif not isinstance(item, str):
                raise UsageError(f"the {field.name} {item!r:.40} is not UTF-8; export it again")
