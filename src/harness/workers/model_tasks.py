"""What a worker does with a whole model. It reports each phase and node before starting it."""

import contextlib
import copy
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...backends.base import ModelSupport, Usage
from ...backends.capabilities import FallsBack, Needs, Optimizing
from ...backends.emulation.loading import Instance
from ...core import Array, Case, Tensors, as_tensor
from ...core.errors import Unsupported
from ...core.mismatch import Mismatch
from ...core.text import one_line
from ...models.model import Model, Steps
from ...models.source import ModelSource
from ...reference.oracle.sampled import sampled
from .machines import Loaded, load
from .op_tasks import mismatch_of

LOAD = "loading"
DISPOSE = "disposal"


@dataclass(frozen=True)
class Progress:
    phase: str
    node: str | None = None


@dataclass(frozen=True)
class Finished:
    phase: str
    milliseconds: float
    usage: Usage
    live_buffers: int | None
    outputs: Tensors | None = None
    needs: Needs | None = None  # so far


@dataclass(frozen=True)
class Failed:
    mismatch: Mismatch
    declined: bool = False
    op: str | None = None
    by_profile: bool = False  # a clear error, caused by an emulated limit or injection


@dataclass(frozen=True)
class Continued:
    """The inputs of a run that goes on from the one before it."""

    feeds: Tensors
    carried: Mapping[str, str]  # for an input, the output of that run which it takes

    def after(self, outputs: Tensors) -> Tensors:
        return {**self.feeds, **{name: outputs[other] for name, other in self.carried.items()}}


Event = Progress | Finished | Failed


def support(
    instance: Instance, model_format: str, ops: frozenset[str]
) -> Iterator[ModelSupport | Failed]:
    try:
        yield instance.backend.model_support(model_format, ops)
    except Exception as error:
        yield Failed(mismatch_of(error))


def optimizers(instance: Instance, model: ModelSource | Case) -> Iterator[Sequence[str]]:
    names: Sequence[str] = ()
    if isinstance(instance.backend, Optimizing):
        with contextlib.suppress(Exception):  # a finding stands without them
            names = instance.backend.optimizers(model)
    yield names


def host_nodes(instance: Instance, source: ModelSource) -> Iterator[Sequence[tuple[str, str]]]:
    assert isinstance(instance.backend, FallsBack)
    yield instance.backend.host_nodes(source)


def imported(instance: Instance, modules: Sequence[str]) -> Iterator[list[str]]:
    """Yield each of these modules that the backend has imported."""
    yield [name for name in modules if name in sys.modules]


def run_once(
    instance: Instance, source: ModelSource, inputs: Mapping[str, Any] | None
) -> Iterator[list[Any] | Failed]:
    """Yield a model's outputs as its runtime gives them. With no `inputs` it is only loaded."""
    try:
        if source.format not in instance.backend.model_formats:
            raise Unsupported(f"it doesn't load models of the format {source.format}")
        loaded = instance.backend.load_model(source)
        try:
            outputs = [] if inputs is None else copy.deepcopy(list(loaded.run(inputs)))
        finally:
            loaded.dispose()
        if inputs is not None and len(outputs) != len(source.outputs):
            raise TypeError(f"it returned {len(outputs)} outputs, expected {len(source.outputs)}")
    except (Exception, SystemExit) as error:
        yield Failed(mismatch_of(error), isinstance(error, Unsupported))
    else:
        yield [x if isinstance(x, list | dict) else as_tensor(x) for x in outputs]


def exercise(
    instance: Instance,
    model: Model | ModelSource,
    runs: Mapping[str, Tensors | Continued],
    reloads: int,
    injection: str | None = None,
    point: int = 0,
) -> Iterator[Event]:
    """Load, do each run by its phase's name, and dispose; then only load and dispose again."""
    loaded: Loaded | None = None
    outputs: Tensors = {}
    backend, emulator = instance.backend, instance.emulator
    source = model if isinstance(model, ModelSource) else model.source
    try:
        if emulator:
            emulator.arm(injection, point)
        if meter := instance.meter:
            meter.start_measuring()
        for cycle in range(1 + reloads):
            yield Progress(LOAD)
            start = time.perf_counter()
            loaded = load(backend, model)
            yield _end_of_phase(instance, LOAD, start, loaded.usage())
            for phase, given in runs.items() if not cycle else ():
                yield Progress(phase)
                feeds = given.after(outputs) if isinstance(given, Continued) else given
                outputs, start = {}, time.perf_counter()
                with np.errstate(all="ignore"):
                    outputs = yield from _with_progress(phase, loaded.steps(feeds))
                ended = _end_of_phase(instance, phase, start, loaded.usage(), has_run=True)
                # Copies, as a runtime may reuse the memory of an output.
                kept = {name: np.array(x) for name, x in sampled(outputs, source.sampled).items()}
                yield replace(ended, outputs=kept)
            yield Progress(DISPOSE)
            finished, loaded = loaded, None
            finished.dispose()
            yield Finished(DISPOSE, 0, finished.usage(), backend.live_buffers())
    except (Exception, SystemExit) as error:
        op = loaded.op if loaded else None
        if isinstance(error, Unsupported):
            yield Failed(Mismatch.error(f"it declines: {one_line(error, 200)}"), True, op)
        else:
            mismatch = mismatch_of(error)
            by_profile = bool(emulator and emulator.explains(mismatch))
            yield Failed(mismatch, by_profile, op, by_profile)
        with contextlib.suppress(Exception):
            if loaded:
                loaded.dispose()


def _with_progress(phase: str, steps: Steps) -> Generator[Progress, None, dict[str, Array]]:
    try:
        while True:
            yield Progress(phase, next(steps))
    except StopIteration as end:
        outputs: dict[str, Array] = end.value
        return outputs


def _end_of_phase(
    instance: Instance, phase: str, start: float, usage: Usage, *, has_run: bool = False
) -> Finished:
    milliseconds = usage.milliseconds or (time.perf_counter() - start) * 1000
    needs = meter.measured_needs() if has_run and (meter := instance.meter) else None
    return Finished(phase, milliseconds, usage, instance.backend.live_buffers(), needs=needs)
