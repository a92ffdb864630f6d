"""The WebAssembly build of onnxruntime-web, in a Node process."""

from collections.abc import Sequence
from typing import Any

from ...core import Case
from ...models.source import ModelSource
from ..js.node import Node, find_program
from ..onnx.packages import importing
from .adapter import SCRIPTS, TIERING, OrtWebBackend, as_bytes

with importing("onnx"):
    from ..onnx.models import proto_of
    from ..onnx.one_node import WIDENING
    from ..onnx.passes import WithPasses


class OrtWebWasm(OrtWebBackend, WithPasses):
    name = "ortweb-wasm"
    numeric_model = WIDENING
    hung_after_cpu_seconds = 5
    extra_dtypes = frozenset({"float64", "int16", "uint16", "uint32", "uint64"})

    def __init__(
        self,
        ortweb: str | None = None,
        wasm_paths: str | None = None,
        optimize: str = "on",
        weights: str = "both",
    ) -> None:
        find_program("node")  # its absence explains that of the package
        super().__init__("node", ortweb, wasm_paths, optimize, weights)
        self._node: Node | None = None
        self.start()

    def launch(self) -> tuple[str, str, str]:
        self.stop()
        self._node, parts = Node(SCRIPTS / "in_node.mjs", [TIERING]), self.parts
        return parts.bundle.as_uri(), parts.loader.as_uri(), str(parts.binary)

    def session_options(self, source: ModelSource | None = None) -> dict[str, Any]:
        return super().session_options(source) | _without((source or self).disabled)

    def optimizers(self, model: ModelSource | Case | None) -> Sequence[str]:
        if isinstance(model, ModelSource):  # JavaScript gets bytes, with the external data in them
            return self._ranked_passes(proto_of(model).SerializeToString())
        return () if self.parts.conflict else WithPasses.optimizers(self, model)

    def log_of_loading(self, model: str | bytes, disabled: Sequence[str]) -> tuple[str, bool]:
        assert isinstance(model, bytes)
        options = super().session_options() | _without(disabled) | {"logSeverityLevel": 1}
        log = self.call("logOfLoading", model=as_bytes(model), options=options)
        return "\n".join(log["lines"]), log["loaded"]

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        assert self._node
        return self._node.exchange(message)

    def stop(self) -> None:
        node, self._node = self._node, None
        if node:
            node.close()


def _without(passes: Sequence[str]) -> dict[str, Any]:
    entries = {"optimization": {"disable_specified_optimizers": ";".join(passes)}}
    return {"extra": entries} if passes else {}
