"""Whole models on the runtimes that load ONNX files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx

from ...core.errors import Unsupported, one_line
from ...core.tensors import Array
from ...models.source import ModelSource
from ..base import LoadedModel

Session = Callable[[dict[str, Array]], Sequence[Array]]


def file_or_bytes(source: ModelSource) -> str | bytes:
    """An app gives the runtime a path, which is also how that finds external data."""
    return source.path or source.data


def proto_of(source: ModelSource) -> onnx.ModelProto:
    if source.path:
        return onnx.load_model(source.path, format="protobuf")
    return onnx.load_model_from_string(source.data)


class LoadedOnnx(LoadedModel):
    """`refusal` tells an error with which the runtime declines from one that is a fault."""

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
