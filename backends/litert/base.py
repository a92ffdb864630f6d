"""What LiteRT's backends share: every call, graph and model is a `.tflite` file."""

import re
import sys
from collections.abc import Mapping, Sequence, Set as AbstractSet
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Protocol

from ...core import Array, Case
from ...core.errors import Unsupported
from ...core.graph import CaseGraph
from ...core.numerics import NumericModel, numeric_model
from ...models.source import IN_MODEL, ModelSource
from ...models.tflite.from_case import OPS, Type, held_inputs, setups_of, write_call
from ...models.tflite.model import runnable_in
from ...models.tflite.program import Entry, Runnable
from ...models.tflite.reading import custom_ops
from ...models.tflite.schema import FORMAT
from ...models.tflite.writing import write_graph
from ..base import Backend, Device, LoadedModel

PACKAGE = "ai-edge-litert"
_NEWER_OP = re.compile(
    r"Didn't find op for builtin opcode '(\w*)' version '(\d+)'"
    r"|builtin_code(?: out of range: |=)(\d+)"
)


class Session(Protocol):
    """A file in one of LiteRT's runtimes."""

    def run(self, entry: Entry, inputs: Mapping[str, Array]) -> list[Array]: ...


class Unresolved(Unsupported):
    """A file has a custom op, which only an app can register."""


def explain_loading(runnable: Runnable, log: str) -> None:
    """Raise the cause of a failure to load, if it is an op that the runtime doesn't know."""
    if found := _NEWER_OP.search(log):
        op = f"version {found[2]} of {found[1]}" if found[2] else f"the builtin op {found[3]}"
        raise RuntimeError(
            f"the model is newer than LiteRT {version(PACKAGE)}, which lacks {op}; "
            f"run `pip install --upgrade {PACKAGE}`, or convert it for this release"
        )
    if "Encountered unresolved custom op" in log:
        names = ", ".join(custom_ops(runnable.data))
        raise Unresolved(f"the file has custom ops, which only an app can register: {names}")


def _outputs(session: Session, runnable: Runnable, inputs: Mapping[str, Array]) -> list[Array]:
    fed = {**inputs, **runnable.fixed}
    for _ in range(runnable.invocations):
        outputs = [y for entry in runnable.entries for y in session.run(entry, fed)]
    return outputs


class _Loaded(LoadedModel):
    def __init__(self, backend: "LiteRt", runnable: Runnable) -> None:
        self._backend, self._runnable = backend, runnable
        self._session: Session | None = None
        with suppress(Unresolved):  # an app may have the op. A run says what is missing
            self._session = backend.session(runnable)

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        runnable, session = self._runnable, self._session or self._backend.session(self._runnable)
        self._session = None if runnable.is_stateful else session  # nothing else resets variables
        return _outputs(session, runnable, inputs)

    def dispose(self) -> None:
        self._session = None


class LiteRt(Backend):
    model_formats = frozenset({FORMAT})
    extra_dtypes: AbstractSet[str] = frozenset({"int16"})
    graph_families = frozenset({"tflite"})
    setup: frozenset[str] = frozenset()
    _written: tuple[object, Runnable] | None = None
    _latest: tuple[object, Session] | None = None

    def session(self, runnable: Runnable) -> Session:
        """Load a file as an app does. Raises Unsupported to decline it."""
        raise NotImplementedError

    def case_session(self, runnable: Runnable, *, is_node: bool) -> Session:
        """Load a case's file. A node of a model or a graph runs wherever the whole has it run."""
        return self.session(runnable)

    def result_types(self, case: Case) -> list[Type]:
        """Return the dtypes and shapes that a call's file states for its results."""
        raise NotImplementedError

    def ops(self) -> AbstractSet[str]:
        return OPS

    def setups(self, op: str) -> Sequence[Sequence[str]]:
        return setups_of(op)

    def set_up(self, words: frozenset[str]) -> None:
        self.setup = words

    def numerics_in_models(self) -> NumericModel:
        return numeric_model(self.numeric_model)

    def run(self, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]) -> list[Array]:
        case = Case(op, inputs, attrs, self.setup)
        held = held_inputs(case)
        tensors = [(n, x.dtype, x.shape, n in held and x.tobytes()) for n, x in inputs.items()]
        key = op, repr(attrs), self.setup, tensors  # which the fills of one structure may share
        if not self._written or self._written[0] != key:
            self._written = key, write_call(case, self.result_types(case))
        return self._run(self._written[1], inputs, IN_MODEL in self.setup)

    def run_graph(self, graph: CaseGraph, inputs: Mapping[str, Array], /) -> Sequence[Array]:
        return self._run(write_graph(graph), inputs, bool(graph.whole))

    def _run(self, runnable: Runnable, inputs: Mapping[str, Array], is_node: bool) -> list[Array]:
        """Run a case's file. The fills of one structure share a session, as an app's inputs do."""
        if not self._latest or self._latest[0] != (runnable.data, is_node):
            self._latest = None
            self._latest = (runnable.data, is_node), self.case_session(runnable, is_node=is_node)
        key, session = self._latest
        self._latest = None  # an error may leave it in any state
        outputs = _outputs(session, runnable, inputs)
        self._latest = None if runnable.is_stateful else (key, session)
        return outputs

    def load_model(self, source: ModelSource) -> LoadedModel:
        return _Loaded(self, runnable_in(source))

    def survives_fork(self) -> bool:
        return sys.platform == "linux"

    def device(self) -> Device:
        return Device("cpu", {PACKAGE: version(PACKAGE)})
