"""The cpu and wasm backends of TensorFlow.js, in a Node process."""

import contextlib
import os
import subprocess
from typing import Any

from ...core.errors import Crashed
from ...core.processes import describe_exit
from ..js import wire
from .adapter import SCRIPTS, TfjsBackend
from .install import find_program
from .packages import UNION


class _Node:
    """A process that serves js/runtime.mjs."""

    def __init__(self, program: str) -> None:
        # Replies get a pipe of their own, because packages print to stdout.
        reader, writer = os.pipe()
        self.process = subprocess.Popen(
            [program, str(SCRIPTS / "node.mjs"), str(writer)],
            stdin=subprocess.PIPE,
            pass_fds=[writer],
        )
        os.close(writer)
        self.replies = os.fdopen(reader, "rb")

    def send(self, message: dict[str, Any]) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # `receive` tells how it ended
            self.process.stdin.writelines(wire.encode(message))
            self.process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        header, payload = wire.LENGTHS.unpack(self._read(wire.LENGTHS.size))
        reply: dict[str, Any] = wire.decode(self._read(header), self._read(payload))
        return reply

    def _read(self, size: int) -> bytes:
        if len(data := self.replies.read(size)) < size:
            self.replies.close()
            raise Crashed(f"Node {describe_exit(self.process.wait())}")
        return data

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.replies.close()


class NodeBackend(TfjsBackend):
    def __init__(self, tfjs: str | None = None, tfjs_load: str | None = None) -> None:
        self._program = find_program("node")
        super().__init__(tfjs, tfjs_load)
        self._spare: _Node | None = None
        self._launch()

    def _loading(self) -> _Node:
        paths = [str(package.path) for package in self.packages]
        unions = [str(package.path) for package in self.packages if package.name == UNION]
        node = _Node(self._program)
        union = unions[-1] if unions else None
        node.send({"folder": str(self.folder), "paths": paths, "union": union})
        return node

    def _launch(self) -> None:
        self._node, self._spare = self._spare or self._loading(), None
        self.start()

    def restart(self) -> None:
        """All of TensorFlow.js's state is in Node, so a new Node is as good as a new worker."""
        self._node.close()
        self._launch()
        self._spare = self._loading()  # one restart is usually followed by more

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._node.replies.closed:
            self._launch()
        self._node.send(message)
        return self._node.receive()

    def close(self) -> None:
        for node in filter(None, (self._node, self._spare)):
            node.close()


class TfjsCpu(NodeBackend):
    name = "tfjs-cpu"
    tfjs_name = "cpu"


class TfjsWasm(NodeBackend):
    name = "tfjs-wasm"
    tfjs_name = "wasm"
