"""What a worker does with its backend. Each task is a generator, run through `Worker.stream`."""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...backends.base import Backend, Device
from ...backends.emulation.loading import emulator_of
from ...backends.loading import failed_to_start
from ...core.case import Case
from ...core.dtypes import dtype_of
from ...core.errors import (
    Crashed,
    InputChanged,
    KernelproofError,
    Malformed,
    Unavailable,
    Unsupported,
    one_line,
)
from ...core.mismatch import CHANGES_INPUT, MALFORMED, Mismatch
from ...core.numerics import NumericModel, in_half_floats, numeric_model
from ...core.profile import Emulated
from ...core.tensors import Array, as_tensor, identical


@dataclass(frozen=True)
class Description:
    name: str
    ops: frozenset[str]
    model: NumericModel
    device: Device
    default_examples: int
    extra_dtypes: frozenset[str]
    emulated: Emulated | None = None  # None: no profile was asked for


@dataclass(frozen=True)
class Answer:
    """What became of one case: outputs, a refusal or a mismatch that needs no reference."""

    outputs: tuple[Array, ...] | None = None
    declined: str | None = None
    mismatch: Mismatch | None = None
    leaked: int = 0
    on_host: bool = False
    fatal: bool = False  # it cost the worker


def describe(backend: Backend) -> Iterator[Description]:
    # A name that a subclass merely inherits would pass it off as its parent.
    name = vars(backend).get("name") or vars(type(backend)).get("name") or type(backend).__name__
    try:
        ops, device = frozenset(map(str, backend.ops())), backend.device()
        versions = {str(key): str(value) for key, value in device.versions.items()}
        details = json.loads(json.dumps(dict(device.details), default=str))
        device = Device(str(device.name), versions, bool(device.software), details)
        model = numeric_model(backend.numeric_model)
        emulated = emulator.emulated if (emulator := emulator_of(backend)) else None
    except KernelproofError:
        raise
    except Exception as error:
        raise Unavailable(failed_to_start(error)) from None
    if emulated and "half_float" in emulated.applied:
        model = in_half_floats(model)
    extra = frozenset(backend.extra_dtypes)
    yield Description(str(name), ops, model, device, backend.default_examples, extra, emulated)


def dirty_heap(backend: Backend) -> Iterator[None]:
    """Fill freed memory with junk, so that an unwritten output doesn't pass as zeros."""
    sizes = [*range(1, 257), *(2**power for power in range(9, 17))]
    junk = [np.full(size, 0x7B, np.uint8) for size in sizes for _ in range(8)]
    junk += [np.full(size, 0x7B7B7B7B, np.uint32) for size in sizes for _ in range(8)]
    del junk
    yield None


def restart(backend: Backend) -> Iterator[None]:
    from ...backends.tfjs.node import NodeBackend

    assert isinstance(backend, NodeBackend)
    try:
        backend.restart()
    except Exception as error:
        raise Unavailable(failed_to_start(error)) from None
    yield None


def answer_all(backend: Backend, cases: Iterable[Case | Answer]) -> Iterator[Answer]:
    """An answer among the cases is one that the harness already has, and keeps its place."""
    for case in cases:
        yield case if isinstance(case, Answer) else answer(backend, case)


def answer(backend: Backend, case: Case, fault: str | None = None, point: int = 0) -> Answer:
    """Under a profile, a clear error that the device caused counts as declining the case."""
    emulator = emulator_of(backend)
    try:
        if emulator:
            emulator.arm(fault, point)
        first = _attempt(backend, case)
        # What a first call keeps may be a cache. A leak grows again.
        return replace(first, leaked=_attempt(backend, case).leaked) if first.leaked else first
    except Unsupported as reason:
        return Answer(declined=one_line(reason, 160) or "no reason given")
    except (Exception, SystemExit) as error:
        mismatch = mismatch_of(error)
        if emulator and emulator.explains(mismatch):
            return Answer(declined=one_line(error, 160))
        return Answer(mismatch=mismatch)


def mismatch_of(error: BaseException) -> Mismatch:
    """What an exception out of a backend amounts to."""
    if isinstance(error, InputChanged):
        return Mismatch("value", f"it overwrote its input {error}", CHANGES_INPUT)
    if isinstance(error, Malformed):
        return Mismatch(error.kind, one_line(error), MALFORMED)
    if isinstance(error, Crashed):
        return Mismatch("crash", one_line(error))
    message = one_line(f"{type(error).__name__}: {error}")
    return Mismatch("error", message, re.sub(r"[\W\d]+", " ", message)[:48])


def _attempt(backend: Backend, case: Case) -> Answer:
    inputs = {name: array.copy() for name, array in case.inputs.items()}
    before = backend.live_buffers()
    with np.errstate(all="ignore"):
        returned = backend.run(case.op, dict(inputs), copy.deepcopy(dict(case.attrs)))
    after = backend.live_buffers()
    if not isinstance(returned, list | tuple):
        raise TypeError(f"run must return a list of arrays, not {type(returned).__name__}")
    for name, array in inputs.items():
        if not identical(array, case.inputs[name]):
            raise InputChanged(name)
    leaked = 0 if before is None or after is None else max(after - before, 0)
    outputs = tuple(_plain(output) for output in returned)
    return Answer(outputs, leaked=leaked, on_host=bool(backend.ran_on_host()))


def _plain(output: object) -> Array:
    tensor = as_tensor(output)
    texts = tensor.dtype == object and all(isinstance(item, str) for item in tensor.flat)
    if not dtype_of(tensor).is_numeric and not texts:
        raise TypeError(f"run returned a {type(output).__name__} that is no tensor")
    return tensor
