"""From the bytes of a ModelProto to a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ...core.errors import UsageError
from ...core.text import one_line
from ..source import ModelSource
from .graph import read_graph
from .model import OnnxModel
from .ports import input_specs
from .protos import BROKEN, prepared, tensors_in
from .scratch import Scratch
from .weights import narrow_weights

_STRUCTURES = ("sequence_type", "map_type")


def parse(label: str, file: Path | bytes) -> OnnxModel:
    """Parse an ONNX file, or its bytes."""
    data, path = (file, None) if isinstance(file, bytes) else (b"", file)
    with _well_formed(label):
        (proto, pinned), scratch = prepared(file), Scratch()
        program = read_graph(proto, scratch, pinned.stand_ins)
        kinds = {port.name: port.type.WhichOneof("value") for port in proto.graph.output}
        source = ModelSource(
            "onnx",
            "",
            data,
            program.outputs,
            path=str(path.absolute()) if path else "",
            structured=frozenset(n for n, kind in kinds.items() if kind in _STRUCTURES),
        )
        model = OnnxModel(label, source, input_specs(proto.graph, program, path), program, scratch)
        model.narrow_weights = narrow_weights(tensors_in(proto))
        if pinned.calls:
            model.pinned, model.unpinned = pinned.calls, source
            saved = scratch.saved(proto) if path else ""
            model.source = replace(source, data=data and proto.SerializeToString(), path=saved)
        return model


@contextmanager
def _well_formed(label: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{label}: {one_line(error, 600)}") from None
    except DecodeError:
        raise UsageError(f"{label}: {BROKEN}") from None
    except RecursionError:
        raise UsageError(f"{label}: nested too deeply to read") from None
    except (
        *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError),
        onnx.checker.ValidationError,
    ) as error:
        cause = one_line(error, 160)
        raise UsageError(f"{label}: malformed model ({cause}); export it again") from None
