"""What the TensorFlow.js backends share, wherever their JavaScript runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import Crashed, InputChanged, Malformed, Unavailable, Unsupported
from ...core.tensors import Array
from ..base import Device
from .install import find_install
from .models import TfjsModels
from .packages import packages_to_load
from .refusals import is_refusal

SCRIPTS = Path(__file__).parent / "js"


class TfjsError(Exception):
    """An exception thrown in JavaScript."""


class TfjsBackend(TfjsModels):
    """A subclass supplies `exchange`, and calls `start` once its JavaScript side is up."""

    tfjs_name: str  # as `tf.setBackend` knows it

    def __init__(self, tfjs: str | None, tfjs_load: str | None) -> None:
        self.folder = find_install(tfjs)
        self.packages = packages_to_load(self.folder, self.tfjs_name, tfjs_load)
        self._ran_on_host = False

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send one message to js/runtime.mjs and return its reply."""
        raise NotImplementedError

    def call(self, command: str, **arguments: Any) -> Any:
        reply = self.exchange({"command": command, **arguments})
        self._live_buffers: int | None = reply.get("liveBuffers")
        if "crashed" in reply:
            raise Crashed(reply["crashed"])
        if "error" in reply:
            raise (Unsupported if is_refusal(reply["error"]) else TfjsError)(reply["error"])
        return reply["result"]

    def start(self, **arguments: Any) -> None:
        try:
            self._description = self.call("start", backend=self.tfjs_name, **arguments)
        except (TfjsError, Unsupported, Crashed) as error:
            raise Unavailable(str(error)) from None

    def ops(self) -> set[str]:
        return set(self._description["kernels"])

    def device(self) -> Device:
        described = self._description
        versions = described.get("versions", {}) | {
            package.path.relative_to(self.folder / "node_modules").as_posix(): package.version
            for package in self.packages
        }
        return Device(described["device"], versions, details=described.get("details", {}))

    def ran_on_host(self) -> bool:
        return self._ran_on_host

    def live_buffers(self) -> int | None:
        return self._live_buffers

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        given = {name: value for name, value in attrs.items() if value is not None}
        result = self.call("run", op=op, inputs=dict(inputs), attrs=given)
        self._ran_on_host = result["onHost"]
        if result["changed"]:
            raise InputChanged(result["changed"][0])
        outputs: list[Array] = result["outputs"]
        for output in outputs:
            if isinstance(output, Malformed):
                raise output
        return outputs
