"""Whole models on the runtimes that load ONNX files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import external_data_helper as external

from ...core import Array
from ...core.errors import Unsupported
from ...core.text import one_line
from ...models.source import ModelSource
from ..base import LoadedModel
from .one_node import Session


def file_or_bytes(source: ModelSource) -> str | bytes:
    """Return a model's path if it has one, as an app gives it, so that external data is found."""
    return source.path or source.data


def proto_of(source: ModelSource) -> onnx.ModelProto:
    """Load a model with its external data, whose locations the reader has checked."""
    if not source.path:
        return onnx.load_model_from_string(source.data)
    folder = Path(source.path).parent
    model = onnx.load_model(source.path, format="protobuf", load_external_data=False)
    for tensor in filter(external.uses_external_data, model.graph.initializer):
        # onnx refuses links, which is how a download cache holds its files.
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        file = (folder / location.value).resolve()
        location.value = file.name
        external.load_external_data_for_tensor(tensor, str(file.parent))
    external.load_external_data_for_model(model, str(folder))
    return model


class LoadedOnnx(LoadedModel):
    """A loaded ONNX model. `refusal` tells the runtime's deliberate refusals from its faults."""

    def __init__(
        self, load: Callable[[], Session], refusal: Callable[[Exception], str | None]
    ) -> None:
        self._refusal = refusal
        with self._declining():
            self._session = load()

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        with self._declining():
            return self._session(dict(inputs))

    def dispose(self) -> None:
        del self._session

    @contextmanager
    def _declining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._refusal(error) is None:
                raise
            raise Unsupported(one_line(error) or type(error).__name__) from None
