"""The cpu and wasm backends of TensorFlow.js, in a Node process."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...core import Case, all_identical
from ...core.errors import Crashed, Unsupported
from ..js.node import Node, find_program
from .adapter import SCRIPTS, TfjsBackend
from .packages import UNION

# Left alone, V8 collects the many small buffers often, on threads that cost more than they save.
_FLAGS = ("--single-threaded-gc", "--min-semi-space-size=16")
_MOST_LOADS = 6  # in one Node, which keeps a few MB of each and marks them at every collection


class NodeBackend(TfjsBackend):
    def __init__(self, tfjs: str | None = None, tfjs_load: str | None = None) -> None:
        find_program("node")  # its absence explains that of the packages
        super().__init__(tfjs, tfjs_load)
        self._ahead: deque[dict[str, Any]] = deque()  # requests whose replies are yet to be read
        self._launch()

    def _launch(self) -> None:
        self._node = Node(SCRIPTS / "in_node.mjs", _FLAGS)
        self._ahead.clear()
        self._loads = 0
        self.restart_runtime()

    def restart_runtime(self) -> None:
        """Load the packages anew, which hold all of TensorFlow.js's state."""
        if self._loads == _MOST_LOADS:
            self._node.close()
            self._launch()
            return
        self._loads += 1
        paths = [str(package.path) for package in self.packages]
        unions = [str(package.path) for package in self.packages if package.name == UNION]
        self.start(folder=str(self.folder), paths=paths, union=unions[-1] if unions else None)

    def run_ahead(self, calls: Sequence[Case]) -> None:
        requests = []
        for call in calls:
            with suppress(Unsupported):
                requests.append(self.request_to_run(call.op, call.inputs, call.attrs))
        self._catch_up()
        self._node.send({"command": "all", "requests": requests})
        self._ahead.extend(requests)

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._ahead and _is_same_call(self._ahead[0], message):
            return self._next_reply()
        self._catch_up()
        return self._node.exchange(message)

    def _next_reply(self) -> dict[str, Any]:
        rest, self._ahead = self._ahead, deque()
        if not (reply := self._node.receive())["last"]:
            rest.popleft()
            self._ahead = rest
        return reply

    def _catch_up(self) -> None:
        """Drop the replies that nobody asked for, and replace a Node that has ended."""
        with suppress(Crashed):
            while self._ahead:
                self._live_buffers = self._next_reply()["liveBuffers"]
        if not self._node.alive:
            self._launch()

    def close(self) -> None:
        self._node.close()


def _is_same_call(one: dict[str, Any], other: dict[str, Any]) -> bool:
    def structure(request: dict[str, Any]) -> str:
        return repr((request.get("op"), request.get("attrs"), list(request.get("inputs", ()))))

    is_alike = one["command"] == other["command"] and structure(one) == structure(other)
    return is_alike and all_identical(one["inputs"], other["inputs"])


class TfjsCpu(NodeBackend):
    name = "tfjs-cpu"
    tfjs_name = "cpu"
    hung_after_cpu_seconds = 3  # ten times what the slowest generated case takes


class TfjsWasm(NodeBackend):
    name = "tfjs-wasm"
    tfjs_name = "wasm"
    hung_after_cpu_seconds = 10  # a faulty pool fills gigabytes before it traps

    def renew_heap(self) -> None:
        self.call("renew")
