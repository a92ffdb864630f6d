"""A backend in a process of its own, under a deadline and a memory cap."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, TypeVar

from ...backends.catalog import BackendSpec
from ...backends.emulation.loading import load_under_profile
from ...core.mismatch import Mismatch
from ...core.processes import ProcessTree, describe_exit
from ...core.redaction import scrubbed, secrets_of
from ...core.text import one_line
from . import main
from .messages import receive, send

T = TypeVar("T")

_POLL_SECONDS = 0.05
_LONGEST_POLL = 4 * _POLL_SECONDS  # past this, the machine stood still, and the backend with it
_ANSWERING_SECONDS = 0.25  # between looks at the memory of a worker that keeps answering
_GATHER_SECONDS = 0.002  # waking for each item of a long task costs more than most items
# Filling memory takes system time, which isn't counted since it grows with the machine's load.
# So a limit on CPU time also limits growth, to the megabytes that can be filled in that time.
_FILLED_PER_SECOND = 1024

_Usage = dict[int, tuple[int, float]]  # resident bytes and CPU seconds, by process


class WorkerLost(Exception):
    """The worker crashed, hung or outgrew its memory cap, and has been ended or renewed."""

    def __init__(self, kind: str, cause: str, output: str = "", *, at_limit: bool = False) -> None:
        super().__init__(f"{cause}; its last output: {output}" if output else cause)
        self.mismatch = Mismatch(kind, str(self))  # of the kind "crash" or "timeout"
        self.at_limit = at_limit  # of time or memory


class Worker:
    """Runs tasks: importable generator functions that take the backend's `Instance` first.

    A task may return its last item, which saves a message.
    """

    def __init__(self, spec: BackendSpec, memory_cap: int) -> None:
        self.alive = True
        self.is_renewed = False  # since the runner last looked
        self._is_as_kept = False  # it has run no task since it was last renewed
        self.memory_cap = memory_cap
        self._secrets = secrets_of(spec.withheld)
        self._measured = time.monotonic()
        self._tree = ProcessTree(main.__name__)
        self._send(spec)

    def stream(
        self,
        task: Callable[..., Iterator[T]],
        *args: Any,
        timeout: float,
        cpu_limits: Iterable[float] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Iterator[T]:
        """Yield the task's items, each due within `timeout`, and within its own of `cpu_limits`.

        `meanwhile` runs once the task is sent. Abandoning the items ends the worker.
        """
        self._tree.output, self._is_as_kept, finished = b"", False, False
        try:
            self._send((task, args))
            meanwhile()
            for received, cpu_limit in enumerate(chain(cpu_limits, repeat(0.0))):
                tag, value = self._receive(timeout, cpu_limit, gather=received > 2)
                finished = tag != main.ITEM
                if tag == main.DIED:
                    raise self._died(value)
                if tag == main.RAISED:
                    raise value
                if not finished or value is not None:
                    yield value
                if finished:
                    return
        finally:
            if not finished:
                self.close()

    def keep(self) -> None:
        """Have the worker remember its present state, to which `renew` then returns it."""
        self._send((main.KEEP, ()))

    def renew(self) -> None:
        if not self._is_as_kept:
            self._send((main.RENEW, ()))
        self.is_renewed = self._is_as_kept = True

    def _died(self, status: int) -> WorkerLost:
        """Return the crash of a forked worker, and start a new fork."""
        self._tree.has_message(0)  # gathers its last output
        printed = self._printed()
        self.renew()
        return WorkerLost("crash", f"the worker {describe_exit(status)}", _last_words(printed))

    def _send(self, message: object) -> None:
        with suppress(OSError):  # if it has died, `_receive` will say how
            send(self._tree.connection, message)

    def _receive(self, timeout: float, cpu_limit: float, *, gather: bool) -> Any:
        waited, polled, tree = 0.0, time.monotonic(), self._tree
        before: _Usage = {}
        ready = gather and tree.has_message(0)
        if gather and not ready:
            time.sleep(_GATHER_SECONDS)
        while not (ready or tree.has_message(_POLL_SECONDS)):
            if tree.exit_status() is not None and not tree.has_message(0):
                raise self._lost("crash")  # a child of its own still holds the connection
            previous, polled = polled, time.monotonic()
            waited += min(polled - previous, _LONGEST_POLL)
            if waited > timeout:
                raise self._lost("timeout", f"no answer within {timeout:g} s")
            self._enforce_limits(_POLL_SECONDS, cpu_limit, before)
        self._enforce_limits(_ANSWERING_SECONDS, 0, before)
        try:
            return receive(tree.connection)
        except (EOFError, OSError):
            tree.exit_status(2)
            raise self._lost("crash") from None

    def _enforce_limits(self, every: float, cpu_limit: float, before: _Usage) -> None:
        """Raise WorkerLost past the memory cap, or once a process has spent `cpu_limit` more."""
        if time.monotonic() - self._measured < every:
            return
        self._measured, usage = time.monotonic(), list(self._tree.usage(10 * every))
        for pid, resident, seconds in usage if cpu_limit else ():
            held, spent = before.setdefault(pid, (resident, seconds))
            if seconds - spent > cpu_limit:
                raise self._lost("timeout", f"no answer after {cpu_limit:g} s of CPU time")
            if resident - held > (megabytes := cpu_limit * _FILLED_PER_SECOND) * 2**20:
                raise self._lost("crash", f"it grew by over {megabytes:g} MB for one case")
        if sum(resident for _, resident, _ in usage) > self.memory_cap * 2**20:
            raise self._lost("crash", f"it outgrew the memory cap of {self.memory_cap} MB")

    def _lost(self, kind: str, cause: str = "") -> WorkerLost:
        self._tree.has_message(0)  # gathers its last output
        self.alive = False
        ending = f"the worker {describe_exit(self._tree.end())}"
        return WorkerLost(kind, cause or ending, _last_words(self._printed()), at_limit=bool(cause))

    def _printed(self) -> str:
        return scrubbed(self._tree.output.decode(errors="replace"), self._secrets)

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self._tree.end()

    def finish(self) -> None:
        """Give the backend a moment to close by itself, then end whatever is left."""
        if self.alive:
            self._tree.connection.close()
            self._tree.exit_status(2)
        self.close()


def _last_words(output: str) -> str:
    """Return the end of a worker's output, and the innermost frame of faulthandler's dump."""
    printed, _, dump = output.partition("Fatal Python error")
    current = dump.rpartition("Current thread")[2]
    frames = [line for line in current.splitlines() if line.startswith("  File")]
    return one_line(f"{printed[-300:]} {''.join(frames[:1])}", 500)


class InProcessWorker:
    """Runs tasks with no isolation or deadline, so that a debugger can step into the backend."""

    alive = True

    def __init__(self, spec: BackendSpec) -> None:
        self._instance = load_under_profile(spec)

    def stream(self, task: Callable[..., Iterator[T]], *args: Any, **limits: Any) -> Iterator[T]:
        last: T | None = yield from task(self._instance, *args)  # type: ignore[func-returns-value]
        if last is not None:
            yield last

    def close(self) -> None:
        self.alive = False
        self._instance.close()

    finish = close
