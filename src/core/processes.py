"""Starting, watching and ending processes. A port to another operating system changes this file.

As a script, it ends a worker's process tree after the harness has died.
"""

import gc
import os
import secrets
import select
import selectors
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NoReturn

import psutil

from .errors import UsageError

# Every process that a worker starts inherits this variable, even one that leaves its group.
_MARK = "KERNELPROOF_WORKER"
# A thread in the worker could be starved by a kernel that holds the GIL, so a shell waits for the
# end of a pipe that only the harness holds, and then runs this file.
_SENTINEL = 'read -r _ || exec "$@"'
_PYTHON = (sys.executable, "-P", "-m")
_STALL = struct.pack("ll", 30, 0)  # seconds after which a message that stopped halfway is an error
_BUFFER_BYTES = 2**21  # of the socket, so that a large tensor is sent in few pieces
_OUTPUT_BYTES = 4000
_AGAIN = 213  # an exit status
_KEPT = ExitStack()  # for the life of the process
_LONGEST_TEMPORARY = 20  # characters; Chromium puts a socket below it, whose path may have 107


class ProcessTree:
    """A Python module in a process of its own, with all that it starts. None outlives this one."""

    def __init__(self, module: str) -> None:
        if sys.platform == "win32" or not hasattr(os, "killpg"):
            raise UsageError(
                "this command runs backends in workers, which need Linux or macOS; use WSL, "
                "or call check_kernel and assert_close from Python"
            )
        self.output = b""  # the end of what they have printed
        self._token, self._started = secrets.token_hex(8), time.time()
        ours, theirs = socket.socketpair()
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, _STALL)
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self.connection = _blocking(ours.detach())
        with theirs:
            self._root = subprocess.Popen(
                [*_PYTHON, module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=os.environ | {_MARK: self._token, "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        reaper = [*_PYTHON, __name__, self._root.pid, self._token, self._started]
        self._sentinel = subprocess.Popen(
            ["/bin/sh", "-c", _SENTINEL, "sh", *map(str, reaper)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._root.stdout
        self._printed, self._selector = self._root.stdout, selectors.DefaultSelector()
        for source in (self.connection, self._printed):
            self._selector.register(source, selectors.EVENT_READ)
        self._members, self._listed = [psutil.Process(self._root.pid)], time.monotonic()

    def has_message(self, seconds: float) -> bool:
        """Wait until the connection can be read, a process prints, or time is up."""
        ready = [key.fileobj for key, _ in self._selector.select(seconds)]
        if self._printed in ready:
            data = os.read(self._printed.fileno(), 1 << 16)
            self.output = (self.output + data)[-_OUTPUT_BYTES:]
            if not data:
                self._selector.unregister(self._printed)
        return self.connection in ready

    def exit_status(self, seconds: float = 0) -> int | None:
        """Return how the first process ended, if it does within `seconds`."""
        with suppress(subprocess.TimeoutExpired):
            self._root.wait(seconds)
        return self._root.returncode

    def usage(self, listed_within: float) -> Iterator[tuple[int, int, float]]:
        """Yield each process's id, resident bytes and seconds of user time.

        To list the processes reads all of /proc, so a list so many seconds old will do.
        """
        if time.monotonic() - self._listed > listed_within:
            self._listed = time.monotonic()
            with suppress(psutil.Error):
                self._members[1:] = self._members[0].children(recursive=True)
        for process in self._members:
            with suppress(psutil.Error):
                yield process.pid, process.memory_info().rss, process.cpu_times().user

    def end(self) -> int:
        """Kill every process of the tree, and return the first one's exit status."""
        _end_tree(self._root.pid, self._token, self._started)
        self._sentinel.communicate(b"\n")
        self._selector.close()
        self.connection.close()
        self._printed.close()
        return self._root.wait()


def _blocking(descriptor: int) -> Connection:
    os.set_blocking(descriptor, True)
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)


def connection_to_parent() -> Connection:
    """Return the other end of `ProcessTree.connection`, in the module that it started."""
    return _blocking(int(sys.argv[1]))


def waiting_for(connection: Connection) -> Callable[[], object]:
    """Return a function that waits for a message.

    A process that waits in a read is also woken each time the other end reads one of its replies.
    """
    (poller := select.poll()).register(connection, select.POLLIN)
    return poller.poll


def write_bare(connection: Connection, data: memoryview) -> None:
    """Write bytes with no header and no copy, for `read_bare` at the other end."""
    while data:
        data = data[os.write(connection.fileno(), data) :]


def read_bare(connection: Connection, into: memoryview) -> None:
    while into:
        if not (count := os.readv(connection.fileno(), [into])):
            raise EOFError
        into = into[count:]


def go_on_in_a_copy(report_death: Callable[[int], None]) -> None:
    """Fork, and return in the child. The parent forks again whenever a child ends.

    The parent only waits. Unless the child called `start_again`, it reports its exit status first.
    """
    gc.freeze()  # or the first collection would copy every page
    while copy := os.fork():
        if (status := os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])) != _AGAIN:
            report_death(status)


def start_again() -> NoReturn:
    os._exit(_AGAIN)


def _end_tree(leader: int, token: str, started: float) -> None:
    """Kill the group of `leader`, and whatever carries its token."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # The slack allows for the coarse clock that process start times come from.
            if process.create_time() >= started - 5 and process.environ().get(_MARK) == token:
                for member in (*process.children(recursive=True), process):
                    with suppress(psutil.Error):
                        member.kill()


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"


def start_server(command: Sequence[str]) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    """Start a program that reads stdin, and replies on a descriptor: its last argument."""
    reader, writer = os.pipe()
    process = subprocess.Popen([*command, str(writer)], stdin=subprocess.PIPE, pass_fds=[writer])
    os.close(writer)
    return process, os.fdopen(reader, "rb")


def run_program(command: Sequence[str], folder: Path) -> tuple[int, str]:
    """Run a program to its end, and return its exit status and its stderr."""
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode, done.stderr.decode(errors="replace")


@contextmanager
def environment(**variables: object) -> Iterator[None]:
    """Set these variables for the processes that start meanwhile."""
    previous = os.environ.copy()
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(previous)


@contextmanager
def scratch_folder(purpose: str, *, short: bool = False) -> Iterator[Path]:
    """Make a temporary folder. A killed worker can't remove its own, so the next one does."""
    from filelock import FileLock  # slow to import, and few workers need it

    prefix = f"kernelproof-{purpose}-{os.getuid()}-"
    parent = tempfile.gettempdir()
    if short and len(os.fsencode(parent)) > _LONGEST_TEMPORARY and os.access("/tmp", os.W_OK):
        parent = "/tmp"
    for claim in Path(parent).glob(f"{prefix}*/claimed"):
        with suppress(OSError), FileLock(claim, timeout=0):
            shutil.rmtree(claim.parent)
    temporary = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
    with temporary as folder, FileLock(claim := Path(folder, "new")):
        claim.rename(claim.with_name("claimed"))  # only now, so that no one sees it unlocked
        yield claim.parent


@contextmanager
def taking_turns(lock: Path) -> Iterator[None]:
    """Wait until no other process holds the file `lock`, and hold it meanwhile."""
    from filelock import FileLock

    with ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(lock))
        except OSError as error:
            cause = f"cannot write there ({error.strerror})"
            raise UsageError(f"{lock.parent}: {cause}; choose another place") from None
        yield


def keep_a_writable_cache() -> None:
    """Give drivers a temporary cache if the user's can't be written, as some then fail to run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if sys.platform == "linux":
        try:
            cache.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=cache).close()
        except OSError:
            os.environ["XDG_CACHE_HOME"] = str(_KEPT.enter_context(scratch_folder("cache")))


def free_memory() -> int:
    return int(psutil.virtual_memory().available)


def workers_that_fit(bytes_each: int) -> int:
    """Return how many pairs of a harness and its backend the cores and the free memory allow."""
    return max(1, min((os.cpu_count() or 1) // 2, psutil.virtual_memory().available // bytes_each))


def may_have_gpu() -> bool:
    nodes = ("dri/renderD*", "nvidia[0-9]*", "dxg")
    return sys.platform != "linux" or any(any(Path("/dev").glob(node)) for node in nodes)


if __name__ == "__main__":
    _end_tree(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
