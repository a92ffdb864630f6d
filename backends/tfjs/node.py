"""The cpu and wasm backends of TensorFlow.js, in a Node process."""

from typing import Any

from ..js.node import Node, find_program
from .adapter import SCRIPTS, TfjsBackend
from .packages import UNION


class NodeBackend(TfjsBackend):
    def __init__(self, tfjs: str | None = None, tfjs_load: str | None = None) -> None:
        find_program("node")  # its absence explains that of the packages
        super().__init__(tfjs, tfjs_load)
        self._spare: Node | None = None
        self._launch()

    def _start_node(self) -> Node:
        paths = [str(package.path) for package in self.packages]
        unions = [str(package.path) for package in self.packages if package.name == UNION]
        node = Node(SCRIPTS / "in_node.mjs")
        union = unions[-1] if unions else None
        node.send({"folder": str(self.folder), "paths": paths, "union": union})
        return node

    def _launch(self) -> None:
        self._node, self._spare = self._spare or self._start_node(), None
        self.start()

    def restart_runtime(self) -> None:
        """Start a new Node, which holds all of TensorFlow.js's state."""
        self._node.close()
        self._launch()
        self._spare = self._start_node()  # one restart is usually followed by more

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if not self._node.alive:
            self._launch()
        return self._node.exchange(message)

    def close(self) -> None:
        for node in filter(None, (self._node, self._spare)):
            node.close()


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
