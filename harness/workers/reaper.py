"""Ending a worker's whole process tree. As a script, it does so after the harness has died."""

import contextlib
import os
import signal
import sys

import psutil

# Every process that a worker starts inherits this variable, even one that leaves its group.
MARK = "KERNELPROOF_WORKER"


def end_tree(leader: int, token: str, started: float) -> None:
    """Kill the group of `leader`, and whatever carries its token."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # The slack allows for the coarse clock that process start times come from.
            if process.create_time() >= started - 5 and process.environ().get(MARK) == token:
                for member in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.Error):
                        member.kill()


if __name__ == "__main__":
    end_tree(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
