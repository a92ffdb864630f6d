"""What the TensorFlow.js backends share, wherever their JavaScript runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core import Array
from ...core.errors import Crashed, InputChanged, Unavailable, Unsupported, silent
from ...core.text import one_line
from ..base import Device
from ..js.projects import release_of
from ..js.wire import well_formed
from .install import RUNTIME
from .models import TfjsModels
from .packages import Package, describe_conflict, installed_packages, packages_to_load
from .refusals import is_refusal
from .releases import KERNEL_REGISTRY, require_interface, required_methods

SCRIPTS = Path(__file__).parent / "js"


class TfjsError(Exception):
    """An exception thrown in JavaScript."""


class TfjsBackend(TfjsModels):
    """The adapter for TensorFlow.js. A subclass supplies `exchange`, and calls `start`."""

    tfjs_name: str  # as `tf.setBackend` knows it
    extra_dtypes = frozenset({"complex64", "string"})
    on_device = False  # whether `run` moves the inputs there first

    def __init__(self, tfjs: str | None, tfjs_load: str | None) -> None:
        self.folder = RUNTIME.find(tfjs)
        self.packages = packages_to_load(self.folder, self.tfjs_name, tfjs_load)
        releases = [release_of(package.core) for package in self.packages if package.in_lockstep]
        self._release = max(releases, default=KERNEL_REGISTRY)
        self._legacy = self._release < KERNEL_REGISTRY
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
            refused = is_refusal(reply["error"], of_public_op=self._legacy and command == "run")
            error = (Unsupported if refused else TfjsError)(reply["error"])
            raise silent(error) if reply.get("silent") else error
        return reply["result"]

    def start(self, **arguments: Any) -> None:
        try:
            self._description = self.call(
                "start", backend=self.tfjs_name, legacy=self._legacy, **arguments
            )
        except (TfjsError, Unsupported, Crashed) as error:
            if not describe_conflict(self.folder, self.packages):
                raise Unavailable(str(error)) from None
            # Mixed releases that can't even load are a broken contract, not an absent backend.
            self._description = {"device": "nothing", "kernels": [], "failure": str(error)}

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

    def request_to_run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the message for a call. Raises Unsupported."""
        require_interface(self._release, op, inputs, attrs)
        call = {"op": op, "inputs": dict(inputs), "attrs": _given(attrs)}
        return {"command": "run", **call, "onDevice": self.on_device}

    def run(
        self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
    ) -> Sequence[Array]:
        before = self._live_buffers or 0
        result = self.call(**self.request_to_run(op, inputs, attrs))
        self._ran_on_host = result["onHost"]
        # A kernel that frees its input in place of a temporary is reported for the leak.
        if result["freed"] and (self._live_buffers or 0) <= before:
            raise TfjsError(f"it freed its input {result['freed'][0]}")
        if result["changed"]:
            raise InputChanged(result["changed"][0])
        return [well_formed(output) for output in result["outputs"]]

    # Tensors that stay on the backend, by handle.

    def upload(self, array: Array) -> int:
        return int(self.call("memory.upload", array=array))

    def download(self, tensor: int) -> Array:
        return well_formed(self.call("memory.download", handle=tensor))

    def execute(self, op: str, inputs: Mapping[str, int], attrs: Mapping[str, Any]) -> list[int]:
        return list(self.call("memory.execute", op=op, inputs=dict(inputs), attrs=_given(attrs)))

    def retain(self, tensor: int) -> None:
        self.call("memory.retain", handle=tensor)

    def release(self, tensor: int) -> None:
        self.call("memory.release", handle=tensor)

    # How its packages fit together.

    def missing_methods(self) -> list[str]:
        if "failure" in self._description:
            return []
        return list(self.call("lacks", methods=required_methods(self._release, self.tfjs_name)))

    def loaded_conflict(self) -> str | None:
        brought = map(Package.read, map(Path, self._description.get("loaded", ())))
        loaded = [*self.packages, *filter(None, brought)]
        if not describe_conflict(self.folder, loaded):
            return None
        # One message has the fix for the whole project.
        conflict = describe_conflict(self.folder, [*loaded, *installed_packages(self.folder)])
        failure = self._description.get("failure")
        return f"loading fails with `{one_line(failure, 160)}`: {conflict}" if failure else conflict

    def installed_conflict(self) -> str | None:
        return describe_conflict(self.folder, installed_packages(self.folder))


def _given(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if value is not None}
