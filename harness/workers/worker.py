"""A backend in a process of its own, under a deadline and a memory cap."""

import contextlib
import os
import secrets
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar

import psutil

from ...backends.catalog import BackendSpec
from ...backends.loading import load_backend
from ...core.errors import one_line
from ...core.processes import describe_exit
from .channel import DONE, RAISED, frame, put_message, take_message
from .reaper import MARK, end_tree

T = TypeVar("T")

_POLL_SECONDS = 0.05
_GATHER_SECONDS = 0.002  # waking for each item of a long task costs more than most items
_TREE_SECONDS = 0.5  # listing descendants reads all of /proc, so it is done less often
_OUTPUT_BYTES = 4000
# A thread in the worker could be starved by a kernel that holds the GIL, so a shell waits for the
# end of a pipe that only the harness holds, and then runs the reaper.
_SENTINEL = 'read -r _ || exec "$@"'


class WorkerLost(Exception):
    """The worker crashed, hung or outgrew its memory cap, and has been ended."""

    def __init__(self, kind: str, cause: str, output: str = "") -> None:
        super().__init__(f"{cause}; its last output: {output}" if output else cause)
        self.kind = kind  # "crash" or "timeout"
        self.cause = cause


class Worker:
    """Runs tasks: importable generator functions that take the backend first."""

    def __init__(self, spec: BackendSpec, memory_cap: int) -> None:
        self._memory_cap = memory_cap
        self._token, self._started = secrets.token_hex(8), time.time()
        self._channel, theirs = socket.socketpair()
        python = [sys.executable, "-P", "-m"]
        with theirs:
            self._process = subprocess.Popen(
                [*python, f"{__package__}.main", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=os.environ | {MARK: self._token, "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        reaper = [*python, f"{__package__}.reaper", self._process.pid, self._token, self._started]
        self._sentinel = subprocess.Popen(
            ["/bin/sh", "-c", _SENTINEL, "sh", *map(str, reaper)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout.fileno()
        os.set_blocking(self._pipe, False)
        with contextlib.suppress(ConnectionError):  # if it has died, the first task will say how
            self._channel.sendall(frame(spec))
        self._channel.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)
        self._outgoing, self._incoming = bytearray(), bytearray()
        self._output = b""
        self._tree = [psutil.Process(self._process.pid)]
        self._checked = self._listed = time.monotonic()
        self.alive = True

    def stream(
        self,
        task: Callable[..., Iterator[T]],
        *args: Any,
        timeout: float,
        busy_limit: float | None = None,
    ) -> Iterator[T]:
        """The task's items, each due within `timeout`, and within `busy_limit` of CPU time.

        Abandoning it ends the worker.
        """
        put_message(self._outgoing, (task, args))
        self._output = b""
        finished = False
        try:
            for received in count():
                if received > 2 and not self._incoming and not self._outgoing:
                    time.sleep(_GATHER_SECONDS)
                tag, value = self._receive(timeout, busy_limit)
                finished = tag in (DONE, RAISED)
                if tag == RAISED:
                    raise value
                if finished:
                    return
                yield value
        finally:
            if not finished:
                self.close()

    def _receive(self, timeout: float, busy_limit: float | None) -> Any:
        deadline = time.monotonic() + timeout
        busy_before: dict[int, float] = {}
        while (message := take_message(self._incoming)) is None:
            self._poll.register(
                self._channel, select.POLLIN | select.POLLOUT * bool(self._outgoing)
            )
            ready = dict(self._poll.poll(_POLL_SECONDS * 1000))
            if self._pipe in ready:
                self._drain_output()
            if self._channel.fileno() in ready:
                self._transfer()
            elif self._process.poll() is not None:  # a child of its own still holds the channel
                raise self._lost("crash")
            elif time.monotonic() > deadline:
                raise self._lost("timeout", f"no answer within {timeout:g} s")
            elif busy_limit and self._busy_seconds(busy_before) > busy_limit:
                raise self._lost("timeout", f"no answer after {busy_limit:g} s of CPU time")
            if self._resident_megabytes() > self._memory_cap:
                raise self._lost("crash", f"it outgrew the memory cap of {self._memory_cap} MB")
        return message

    def _transfer(self) -> None:
        if self._outgoing:
            # If it has gone, its last words may still be there to read.
            with contextlib.suppress(BlockingIOError, ConnectionError):
                del self._outgoing[: self._channel.send(self._outgoing)]
        try:
            data = self._channel.recv(1 << 18)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            raise self._lost("crash")
        self._incoming += data

    def _drain_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._pipe, 1 << 16):
                self._output = (self._output + data)[-_OUTPUT_BYTES:]
            else:
                self._poll.register(self._pipe, 0)

    def _resident_megabytes(self) -> float:
        """Zero between measurements."""
        now = time.monotonic()
        if now - self._checked < _POLL_SECONDS:
            return 0
        self._checked, total = now, 0
        if now - self._listed > _TREE_SECONDS:
            self._listed = now
            with contextlib.suppress(psutil.Error):
                self._tree[1:] = self._tree[0].children(recursive=True)
        for process in self._tree:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total / 2**20

    def _busy_seconds(self, before: dict[int, float]) -> float:
        """The user time of its busiest process, since that was first entered in `before`."""
        most = 0.0
        for process in self._tree:
            with contextlib.suppress(psutil.Error):
                spent = process.cpu_times().user
                most = max(most, spent - before.setdefault(process.pid, spent))
        return most

    def _lost(self, kind: str, cause: str = "") -> WorkerLost:
        self._drain_output()
        self.close()
        cause = cause or f"the worker {describe_exit(self._process.returncode)}"
        return WorkerLost(kind, cause, _last_words(self._output.decode(errors="replace")))

    def close(self) -> None:
        if not self.alive:
            return
        self.alive = False
        end_tree(self._process.pid, self._token, self._started)
        self._process.wait()
        self._sentinel.communicate(b"\n")
        self._channel.close()
        assert self._process.stdout
        self._process.stdout.close()

    def finish(self) -> None:
        """Give the backend a moment to close by itself, then end whatever is left."""
        if self.alive:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._channel.shutdown(socket.SHUT_WR)
                self._process.wait(2)
        self.close()


def _last_words(output: str) -> str:
    """The end of what it printed, and of faulthandler's dump only the innermost frame."""
    printed, _, dump = output.partition("Fatal Python error")
    current = dump.rpartition("Current thread")[2]
    frames = [line for line in current.splitlines() if line.startswith("  File")]
    return one_line(f"{printed[-300:]} {''.join(frames[:1])}", 500)


class InProcessWorker:
    """No isolation and no deadline, so that a debugger can step into the backend."""

    alive = True

    def __init__(self, spec: BackendSpec) -> None:
        self._backend = load_backend(spec)

    def stream(self, task: Callable[..., Iterator[T]], *args: Any, **limits: Any) -> Iterator[T]:
        return task(self._backend, *args)

    def close(self) -> None:
        self.alive = False
        self._backend.close()

    finish = close
