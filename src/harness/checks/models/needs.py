"""What a model needs of a device, beside what the device has. For `Result.details`."""

from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

from ....backends.capabilities import Needs
from ....core.errors import Unavailable
from ....models.source import ModelSource
from ...workers.runner import Runner
from .phases import Exercise, exercise
from .reference_run import ModelCase
from .warmup import COLD

_CAPACITY = {"max_texture_size", "memory_mb"}


def needs_of(
    runner: Runner, case: ModelCase, ran: Exercise, source: ModelSource | None, *, failed: bool
) -> dict[str, Any]:
    emulated = runner.description.emulated
    needs, origin = _measured_needs(ran), "measured"
    if failed and emulated and _CAPACITY.intersection(emulated.applied):
        # A run that met a limit has shown only what it got.
        needs, origin = None, "measured with no profile"
        with closing(runner.without_profile()) as free, suppress(Unavailable):
            needs = _measured_needs(exercise(free, case, source, {COLD: case.feeds}))
    if needs is None:
        trace = case.trace
        needs, origin = Needs(trace.peak_bytes, trace.largest_bytes, None), "from the graph"
    return {**asdict(needs), "source": origin, "limits": _limits(runner)}


def _measured_needs(ran: Exercise) -> Needs | None:
    return None if ran.failure else next((e.needs for e in ran.finished[::-1] if e.needs), None)


def _limits(runner: Runner) -> dict[str, int]:
    details, emulated = runner.description.device.details, runner.description.emulated
    limits = {key: details.get(key) for key in ("max_texture_size", "memory_bytes")}
    limits["max_buffer_bytes"] = details.get(
        "max_buffer_bytes", details.get("max_storage_buffer_binding_size")
    )
    if emulated and "memory_mb" in emulated.applied:
        limits["memory_bytes"] = emulated.profile.memory_bytes
    return {key: value for key, value in limits.items() if type(value) is int}
