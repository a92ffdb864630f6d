"""The worker process: builds one backend, then runs the tasks that it is sent."""

import faulthandler
import os
import pickle
import socket
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from ...backends.emulation.loading import load_under_profile
from ...core.errors import HarnessError, KernelproofError
from .channel import DONE, ITEM, LENGTH, RAISED, frame


def _requests(channel: socket.socket) -> Iterator[Any]:
    with channel.makefile("rb") as stream:
        while stream.read(LENGTH.size):
            yield pickle.load(stream)


def serve(channel: socket.socket) -> None:
    requests = _requests(channel)
    try:
        backend = load_under_profile(next(requests))
    except KernelproofError as error:
        channel.sendall(frame((RAISED, _portable(error))))
        return
    for task, arguments in requests:
        try:
            for item in task(backend, *arguments):
                channel.sendall(frame((ITEM, item)))
            channel.sendall(frame((DONE, None)))
        except Exception as error:
            channel.sendall(frame((RAISED, _portable(error))))
        del arguments  # or a model's weights would stay while the next request arrives
    backend.close()


def _portable(error: Exception) -> KernelproofError:
    """The error as a class that the harness can unpickle. Tasks catch the backend's own."""
    if not isinstance(error, KernelproofError):
        return HarnessError("".join(traceback.format_exception(error)))
    ours = next(c for c in type(error).__mro__ if c.__module__ == KernelproofError.__module__)
    portable: KernelproofError = ours(str(error))
    return portable


if __name__ == "__main__":
    faulthandler.enable()
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    serve(socket.socket(fileno=descriptor))
    os._exit(0)  # a runtime's threads or exit handlers must not keep the worker alive
