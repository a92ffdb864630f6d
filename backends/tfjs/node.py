"""The cpu and wasm backends of TensorFlow.js, in a Node process."""

import os
import subprocess
from typing import Any

from ...core.errors import Crashed
from ...core.signals import describe_exit
from . import wire
from .adapter import SCRIPTS, TfjsBackend
from .install import find_program
from .packages import UNION


class NodeBackend(TfjsBackend):
    def __init__(self, tfjs: str | None = None, tfjs_load: str | None = None) -> None:
        self._program = find_program("node")
        super().__init__(tfjs, tfjs_load)
        self._launch()

    def _launch(self) -> None:
        # Replies get a pipe of their own, because packages print to stdout.
        reader, writer = os.pipe()
        self._node = subprocess.Popen(
            [self._program, str(SCRIPTS / "node.mjs"), str(writer)],
            stdin=subprocess.PIPE,
            pass_fds=[writer],
        )
        os.close(writer)
        self._replies = os.fdopen(reader, "rb")
        paths = [str(package.path) for package in self.packages]
        unions = [str(package.path) for package in self.packages if package.name == UNION]
        self.start(folder=str(self.folder), paths=paths, union=unions[-1] if unions else None)

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._replies.closed:
            self._launch()
        assert self._node.stdin
        try:
            self._node.stdin.write(wire.encode(message))
            self._node.stdin.flush()
            header, payload = wire.LENGTHS.unpack(self._read(wire.LENGTHS.size))
            reply: dict[str, Any] = wire.decode(self._read(header), self._read(payload))
        except (BrokenPipeError, EOFError):
            self._replies.close()
            raise Crashed(f"Node {describe_exit(self._node.wait())}") from None
        return reply

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            raise EOFError
        return data

    def close(self) -> None:
        self._node.kill()
        self._node.communicate()
        self._replies.close()


class TfjsCpu(NodeBackend):
    name = "tfjs-cpu"
    tfjs_name = "cpu"


class TfjsWasm(NodeBackend):
    name = "tfjs-wasm"
    tfjs_name = "wasm"
