"""From the bytes of a ModelProto to a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ...core.errors import UsageError
from ...core.text import one_line
from ..source import ModelSource
from .functions import inlined
from .graph import read_graph
from .model import OnnxModel
from .ports import input_specs
from .weights import check_sizes, load_external

_BROKEN = "truncated, or not an ONNX model; download or export it again"


def parse(label: str, data: bytes, path: Path | None = None) -> OnnxModel:
    """`path` is the file that `data` came from, beside which any external data lies."""
    with _well_formed(label):
        proto = onnx.load_model_from_string(data)
        if not proto.HasField("graph") or not proto.opset_import:
            raise UsageError(_BROKEN)
        if not proto.graph.output:
            raise UsageError("its graph has no outputs; export it again")
        tensors = list(_tensors(proto))
        check_sizes(tensors)
        load_external(tensors, path)
        proto = inlined(proto)
        versions = [
            entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")
        ]
        program = read_graph(proto.graph, max(versions, default=0))
        location = str(path.absolute()) if path else ""
        source = ModelSource("onnx", "", b"" if path else data, program.outputs, path=location)
        return OnnxModel(label, source, input_specs(proto.graph, program), program)


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every one, used or not, since a runtime may open the external data of any."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        several = hasattr(value, "extend")
        for item in value if several else [value]:
            if field.type == field.TYPE_MESSAGE:
                yield from _tensors(item)
            elif field.type != field.TYPE_STRING or field.name == "doc_string":
                break
            elif not isinstance(item, str):
                raise UsageError(f"the {field.name} {item!r:.40} is not UTF-8; export it again")


@contextmanager
def _well_formed(label: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{label}: {one_line(error, 600)}") from None
    except DecodeError:
        raise UsageError(f"{label}: {_BROKEN}") from None
    except RecursionError:
        raise UsageError(f"{label}: nested too deeply to read") from None
    except (
        *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError),
        onnx.checker.ValidationError,
    ) as error:
        cause = one_line(error, 160)
        raise UsageError(f"{label}: malformed model ({cause}); export it again") from None
