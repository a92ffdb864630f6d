"""Probes of a backend's memory. Each is a task that yields what it found wrong, if anything."""

from collections.abc import Iterator

import numpy as np

from ...backends.capabilities import DeviceMemory
from ...backends.emulation.loading import Instance
from ...core import Array, Case, dtype_name, identical
from ...core.errors import Unsupported
from ...core.text import one_line
from .op_tasks import answer, growth, mismatch_of

# Values that every numeric model holds exactly; the ops suite tries the others.
SAMPLES: dict[str, Array] = {
    "float32": np.array([[0, 1, -2.5], [1 + 2**-23, 2.0**100, -(2.0**-100)]], np.float32),
    "int32": np.array([[0, 1, -1], [256, 2**24 - 1, 1 - 2**24]], np.int32),
    "bool": np.array([[True, False, False], [True, True, False]]),
    "complex64": np.array([[0, 1j, -2.5], [1 + 2j, -3 - 0.5j, 4]], np.complex64),
    "string": np.array([["", "a", "é"], ["two words", "字", "\n"]], object),
}
# For a device that stores float16.
NARROW_SAMPLES = SAMPLES | {
    "float32": np.array([[0, 1, -2.5], [1 + 2**-10, 2.0**15, -(2.0**-14)]], np.float32),
    "int32": np.array([[0, 1, -1], [256, 2047, -2047]], np.int32),
}


def _difference(sent: Array, got: Array) -> str | None:
    if identical(np.asarray(got), sent):
        return None
    shown = (f"{dtype_name(array)} {array.tolist()}" for array in (sent, np.asarray(got)))
    return one_line(" came back as ".join(shown))


def round_trip(instance: Instance, sent: Array, identity: Case | None) -> Iterator[str | None]:
    """Send data through device memory, or else through `identity`. A refusal yields nothing."""
    if identity:
        result = answer(instance, identity)
        if result.mismatch:
            yield result.mismatch.message
        elif result.outputs is not None:
            yield _difference(sent, result.outputs[0]) if result.outputs else "nothing came back"
        return
    backend = instance.backend
    assert isinstance(backend, DeviceMemory)
    try:
        tensor = backend.upload(sent.copy())
        problem = _difference(sent, backend.download(tensor))
        backend.release(tensor)
    except Unsupported:
        return
    except Exception as error:
        problem = mismatch_of(error).message
    yield problem


def outlive_source(instance: Instance, view: Case | None) -> Iterator[str | None]:
    """Check that a second reference keeps the data, and that its release frees the buffer."""
    backend = instance.backend
    assert isinstance(backend, DeviceMemory)
    sent = NARROW_SAMPLES["float32"]
    what = f"the output of {view.op}" if view else "a retained tensor"
    try:
        before = backend.live_buffers()
        source = kept = backend.upload(sent.copy())
        if view:
            (kept,) = backend.execute(view.op, dict.fromkeys(view.inputs, source), view.attrs)
        else:
            backend.retain(source)
        backend.release(source)
        other = backend.upload(np.full_like(sent, 7))  # it would take over a freed buffer
        lost = _difference(sent.ravel(), np.ravel(backend.download(kept)))
        backend.release(other)
        backend.release(kept)
        left = growth(before, backend.live_buffers())
    except Unsupported:
        return
    except Exception as error:
        lost, left = mismatch_of(error).message, 0
    if lost:
        yield f"{what} does not outlive the release of its source: {lost}"
    else:
        yield f"{what} is not freed by its last release" if left else None


def upload_and_release(instance: Instance) -> Iterator[str | None]:
    backend = instance.backend
    assert isinstance(backend, DeviceMemory)
    try:
        for _ in range(2):  # what the first round keeps may be a cache
            before = backend.live_buffers()
            backend.release(backend.upload(SAMPLES["float32"].copy()))
            left = growth(before, backend.live_buffers())
    except Unsupported:
        return
    except Exception as error:
        yield mismatch_of(error).message
    else:
        yield f"live buffers grow by {left} with each upload and release" if left else None
