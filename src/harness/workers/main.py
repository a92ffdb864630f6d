"""The worker process: builds one backend, then runs the tasks that it is sent."""

import faulthandler
import gc
import os
import traceback
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection

from ...backends import oclgrind
from ...backends.emulation.loading import load_under_profile
from ...core.errors import HarnessError, KernelproofError
from ...core.processes import connection_to_parent, go_on_in_a_copy, start_again, waiting_for
from ...core.redaction import scrubbed
from .messages import receive, send

# A reply is one of these tags and a value.
ITEM, DONE, RAISED, DIED = "item", "done", "raised", "died"
# Requests that get no reply: to keep the worker as it is now, and to go back to that.
KEEP, RENEW = "keep", "renew"


def serve(connection: Connection) -> None:
    try:
        instance = load_under_profile(receive(connection))
    except KernelproofError as error:
        return send(connection, (RAISED, _portable(error)))
    wait = waiting_for(connection)
    with closing(instance), suppress(EOFError):
        while True:
            wait()
            task, arguments = receive(connection)
            if task == RENEW:
                start_again()
            if task == KEEP:
                go_on_in_a_copy(partial(_report_death, connection))
                continue
            try:
                _reply(connection, task(instance, *arguments))
            except Exception as error:
                send(connection, (RAISED, _portable(error)))
            del arguments  # or a model's weights would stay while the next request arrives


def _reply(connection: Connection, items: Iterator[object]) -> None:
    try:
        while True:
            send(connection, (ITEM, next(items)))
    except StopIteration as end:
        send(connection, (DONE, end.value))


def _report_death(connection: Connection, status: int) -> None:
    """Tell the harness, and drop what it sent before it knew. End if it has gone."""
    try:
        send(connection, (DIED, status))
        while receive(connection)[0] != RENEW:
            pass
    except (EOFError, OSError):
        os._exit(0)


def _portable(error: Exception) -> KernelproofError:
    """Return the error as a class that the harness can unpickle. Tasks catch the backend's own."""
    if not isinstance(error, KernelproofError):
        return HarnessError(scrubbed("".join(traceback.format_exception(error))))
    ours = next(c for c in type(error).__mro__ if c.__module__ == KernelproofError.__module__)
    portable: KernelproofError = ours(scrubbed(str(error)))
    return portable


if __name__ == "__main__":
    faulthandler.enable()
    gc.set_threshold(5000)  # a model's arrays are few objects, and rarely in cycles
    oclgrind.report_here()
    serve(connection_to_parent())
    os._exit(0)  # a runtime's threads or exit handlers must not keep the worker alive
