"""The worker process: builds one backend, then runs the tasks that it is sent."""

import copyreg
import faulthandler
import gc
import io
import os
import pickle
import traceback
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ...backends import oclgrind
from ...backends.emulation.loading import load_under_profile
from ...core import Array, dtype_of
from ...core.errors import HarnessError, KernelproofError
from ...core.mapping import mapped, place_of
from ...core.processes import connection_to_parent, go_on_in_a_copy, start_again
from ...core.redaction import scrubbed

# A reply is one of these tags and a value.
ITEM, DONE, RAISED, DIED = "item", "done", "raised", "died"
# Requests that get no reply: to keep the worker as it is now, and to go back to that.
KEEP, RENEW = "keep", "renew"


def _reduce_array(x: Array) -> Any:
    """Pickle a plain array as its bytes. NumPy's own way costs more than a small kernel."""
    if x.base is not None and (place := place_of(x)):
        return mapped, place
    is_plain = dtype_of(x).is_numeric and x.dtype.isbuiltin != 2  # ml_dtypes' have no buffer
    if not is_plain or not x.flags.c_contiguous:
        return x.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return np.ndarray, (x.shape, x.dtype.str, pickle.PickleBuffer(x.data))


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduce_array}


def send(connection: Connection, message: object) -> None:
    """Send a message, in the pickle protocol that doesn't copy a model's weights twice."""
    _Pickler(written := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
    connection.send_bytes(written.getbuffer())


def serve(connection: Connection) -> None:
    try:
        instance = load_under_profile(connection.recv())
    except KernelproofError as error:
        return send(connection, (RAISED, _portable(error)))
    with closing(instance), suppress(EOFError):
        while True:
            connection.poll(None)  # in `recv` it would wake whenever one of its replies is read
            task, arguments = connection.recv()
            if task == RENEW:
                start_again()
            if task == KEEP:
                go_on_in_a_copy(partial(_report_death, connection))
                continue
            try:
                for item in task(instance, *arguments):
                    send(connection, (ITEM, item))
                send(connection, (DONE, None))
            except Exception as error:
                send(connection, (RAISED, _portable(error)))
            del arguments  # or a model's weights would stay while the next request arrives


def _report_death(connection: Connection, status: int) -> None:
    """Tell the harness, and drop what it sent before it knew. End if it has gone."""
    try:
        send(connection, (DIED, status))
        while connection.recv()[0] != RENEW:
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
