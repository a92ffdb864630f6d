"""A runtime in a Node process, and the npm packages that it needs. node.mjs is the other end."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.errors import Crashed, Unavailable
from ...core.installing import install_advice
from ...core.processes import describe_exit, environment, run_program, start_server
from . import wire


def find_program(name: str) -> str:
    """Return the path of `node` or `npm`."""
    if not (path := shutil.which(name)):
        raise Unavailable(f"{name} is not on PATH; {install_advice('node')}")
    return path


def npm_install(folder: Path, packages: Sequence[str]) -> str | None:
    """Install exact releases without running their scripts. Return npm's complaint, if any."""
    flags = ["--save-exact", "--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"]
    command = [find_program("npm"), "install", "--loglevel=error", *flags, *packages]
    status, complaint = run_program(command, folder)
    return complaint if status else None


class Node:
    """A process that runs `module`. Replies have their own pipe, as packages print to stdout."""

    def __init__(self, module: Path, flags: Sequence[str] = ()) -> None:
        with environment(NODE_EXTRA_CA_CERTS=""):  # reading them takes a third of its start
            self._process, self._replies = start_server([find_program("node"), *flags, str(module)])

    @property
    def alive(self) -> bool:
        return not self._replies.closed

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next read tells how it ended
            self._process.stdin.writelines(wire.encode(message))
            self._process.stdin.flush()

    def exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send a message and return the reply. Raises Crashed."""
        self.send(message)
        return self.receive()

    def receive(self) -> dict[str, Any]:
        return wire.decode(self._read)

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            self._replies.close()
            raise Crashed(f"Node {describe_exit(self._process.wait())}")
        return data

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._replies.close()
