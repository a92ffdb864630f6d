"""What the backends of onnxruntime-web share, wherever their JavaScript runs."""

import math
import re
import weakref
from collections.abc import Mapping, Sequence, Set as AbstractSet
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ...core import DTYPES, NARROW, NOT_IN_NUMPY, Array, Case, dtype_name
from ...core.errors import Crashed, Malformed, MalformedShape, Unavailable, Unsupported, silent
from ...core.numerics import numeric_model
from ...models.source import EVERY_PASS, ModelSource
from ..base import Device, LoadedModel, ModelSupport, Usage
from ..onnx.packages import importing
from ..onnx.refusals import ONNXRUNTIME_WEB
from .install import PACKAGE, RUNTIME
from .parts import BUILDS, Parts

with importing("onnx"):
    import onnx

    from ..onnx.models import LoadedOnnx, proto_of
    from ..onnx.one_node import OneNodeBackend, Session, choice, smallest_model
    from ..onnx.opsets import OLDEST, REGISTERED
    from ..onnx.providers import optimized

_BUILD_FOLDER = re.compile(r"/\S+/(?=\w+\.(cc|h):\d)")  # of its makers, before a source file
SCRIPTS = Path(__file__).parent / "js"
# Left alone, V8 spends four fifths of the time optimising the code that loads models.
TIERING = "--wasm-tiering-budget=200000000"


class OrtWebError(Exception):
    """An exception thrown in JavaScript."""


class Poisoned(OrtWebError):
    """An error after which the runtime can run nothing. It never counts as a refusal."""


class OrtWebBackend(OneNodeBackend):
    """The adapter for onnxruntime-web. A subclass supplies `launch`, `exchange` and `stop`."""

    refusals = ONNXRUNTIME_WEB
    model_formats = frozenset({"onnx"})

    def __init__(
        self, build: str, ortweb: str | None, wasm_paths: str | None, optimize: str, weights: str
    ) -> None:
        super().__init__(weights)
        self.optimize = choice("optimize", optimize, "on", "off") == "on"
        if self.optimize:
            self.numeric_model = optimized(numeric_model(self.numeric_model))
        self.folder = RUNTIME.find(ortweb)
        self.parts = Parts.find(self.folder, build, wasm_paths)
        self.description: dict[str, Any] = {"device": "nothing"}
        self.held: set[int] = set()  # the sessions that the JavaScript side has
        self.released: list[int] = []  # those that it has yet to hear are gone
        self.handles = count()
        self._is_up = False
        if self.parts.conflict:  # it never starts, since it might spin
            self.newest_opset = REGISTERED

    def launch(self) -> tuple[str, str, str]:
        """Start the JavaScript side, and return its addresses of the bundle, loader and binary."""
        raise NotImplementedError

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send one message to js/runtime.mjs and return its reply."""
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def start(self) -> None:
        """Bring up a runtime, unless there is one or its parts don't belong together."""
        if self._is_up or self.parts.conflict:
            return
        bundle, loader, binary = self.launch()
        self._is_up, paths = True, {"mjs": loader, "wasm": binary}
        try:
            canary = as_bytes(smallest_model(OLDEST))
            self.description = self.call("start", bundle=bundle, wasmPaths=paths, canary=canary)
        except (OrtWebError, Crashed) as error:
            self.close()
            raise Unavailable(f"{PACKAGE} did not start: {error}") from None

    def forget_runtime(self) -> None:
        """Have the next call start a new runtime."""
        self._is_up = False
        self.held.clear()

    def restart_runtime(self) -> None:
        self.forget_runtime()
        self.start()

    def call(self, command: str, **arguments: Any) -> Any:
        if self.parts.conflict:
            raise OrtWebError(self.parts.conflict)
        self.start()
        released, self.released[:] = list(self.held.intersection(self.released)), []
        self.held.difference_update(released)
        try:
            reply = self.exchange({"command": command, "released": released, **arguments})
            if "crashed" in reply:
                raise Crashed(reply["crashed"])
        except Crashed:
            self.close()
            raise
        if reply.get("poisoned"):
            self.forget_runtime()
            raise Poisoned(f"after this no session runs: {reply['error']}")
        if "error" in reply:
            error = OrtWebError(_BUILD_FOLDER.sub("", reply["error"]))
            raise silent(error) if reply.get("silent") else error
        return reply["result"]

    def refusal(self, error: Exception) -> str | None:
        return None if isinstance(error, Poisoned) else super().refusal(error)

    def optimizers(self, model: ModelSource | Case | None) -> Sequence[str]:
        return ()  # they can only be turned off all together

    def session_options(self, source: ModelSource | None = None) -> dict[str, Any]:
        """Return the options for an app's model, or with no `source` for a generated one."""
        optimize = self.optimize and not (source and EVERY_PASS in source.disabled)
        return {"graphOptimizationLevel": "all" if optimize else "disabled"}

    def prepare(self, model: onnx.ModelProto) -> Session:
        return WebSession(self, model.SerializeToString(), self.session_options())

    def model_support(self, model_format: str, ops: AbstractSet[str]) -> ModelSupport:
        if model_format not in self.model_formats:
            return super().model_support(model_format, ops)
        return ModelSupport(native=True)  # it lists no kernels, so its loader decides

    def load_model(self, source: ModelSource) -> LoadedModel:
        data, options = proto_of(source).SerializeToString(), self.session_options(source)
        return _WebModel(lambda: WebSession(self, data, options, source.outputs), self.refusal)

    def device(self) -> Device:
        versions = {PACKAGE: self.parts.version, "onnx": onnx.__version__}
        details = {"optimize": self.optimize, "binary": self.parts.binary.name, **self.details}
        return Device(
            self.description["device"],
            self.description.get("versions", {}) | versions,
            details=self.description.get("details", {}) | details,
        )

    def close(self) -> None:
        super().close()
        self.forget_runtime()
        self.stop()

    # How its files fit together.

    def missing_methods(self) -> Sequence[str]:
        return ()

    def loaded_conflict(self) -> str | None:
        return self.parts.conflict

    def installed_conflict(self) -> str | None:
        for build in BUILDS:
            try:
                if conflict := Parts.find(self.folder, build).conflict:
                    return conflict
            except Unavailable:  # this release has no such build
                continue
        return None


class WebSession:
    """A session on the JavaScript side. It is made again if that has been replaced."""

    def __init__(
        self,
        backend: OrtWebBackend,
        model: bytes,
        options: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
    ) -> None:
        self._backend, self._outputs, self._handle = backend, outputs, next(backend.handles)
        self._request = {"handle": self._handle, "model": as_bytes(model), "options": options}
        weakref.finalize(self, backend.released.append, self._handle)
        self._create()

    def _create(self) -> None:
        self.latest: dict[str, Any] = self._backend.call("create", **self._request)
        self._compiled_before = self.latest.get("compiled", 0)
        self._backend.held.add(self._handle)

    def __call__(self, inputs: dict[str, Array]) -> list[Array]:
        if self._handle not in self._backend.held:
            self._create()
        for name, x in (fed := list(inputs.items())):
            if not isinstance(x, np.ndarray) or dtype_name(x) in (*NOT_IN_NUMPY, "complex64"):
                raise Unsupported(f"{PACKAGE} has no tensor for the input {name}")
        self.latest = self._backend.call(
            "run", handle=self._handle, inputs=fed, outputs=self._outputs
        )
        return [_from_wire(output) for output in self.latest.pop("outputs")]

    def usage(self) -> Usage:
        compiled = self.latest.get("compiled")
        return Usage(self.latest["milliseconds"], compiled and compiled - self._compiled_before)


class _WebModel(LoadedOnnx):
    def usage(self) -> Usage:
        session = getattr(self, "_session", None)
        return session.usage() if session else Usage()


def as_bytes(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def _from_wire(tensor: Mapping[str, Any]) -> Array:
    shape, name = tensor["dims"], tensor["type"]
    if name not in DTYPES.keys() - NARROW:
        raise Unsupported(f"kernelproof reads no output of dtype {name}")
    if name == "string":
        return np.array(tensor["strings"], object).reshape(shape)
    values: Array = tensor["bytes"].view(DTYPES[name].numpy)
    if min(shape, default=0) < 0 or values.size != math.prod(shape):
        raise MalformedShape(f"an output of shape {shape} holds {values.size} values")
    if name == "bool" and (largest := tensor["bytes"].max(initial=0)) > 1:
        raise Malformed(f"an output of dtype bool holds the value {largest}")
    return values.reshape(shape)
