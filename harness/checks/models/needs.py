"""What a model needs of a device, beside what the device has. For `Result.details`."""

from dataclasses import asdict, replace
from typing import Any

from ....backends.capabilities import Needs
from ....core.errors import Unavailable
from ....core.settings.options import Settings
from ...workers.runner import Runner
from .phases import Exercise, exercise
from .reference_run import ModelCase
from .warmup import COLD

_CAPACITY = {"max_texture_size", "memory_mb"}


def needs_of(
    runner: Runner,
    settings: Settings,
    case: ModelCase,
    ran: Exercise,
    native: bool,
    *,
    failed: bool,
) -> dict[str, Any]:
    emulated = runner.description.emulated
    needs, source = _measured_needs(ran), "measured"
    if failed and emulated and _CAPACITY.intersection(emulated.applied):
        # A run that met a limit has shown only what it got.
        needs, source = (
            _needs_with_no_profile(runner, settings, case, native),
            "measured with no profile",
        )
    if needs is None:
        trace = case.trace
        needs, source = Needs(trace.peak_bytes, trace.largest_bytes, None), "from the graph"
    return {**asdict(needs), "source": source, "limits": _limits(runner)}


def _measured_needs(ran: Exercise) -> Needs | None:
    return None if ran.failure else next((e.needs for e in ran.finished[::-1] if e.needs), None)


def _needs_with_no_profile(
    runner: Runner, settings: Settings, case: ModelCase, native: bool
) -> Needs | None:
    free = Runner(replace(runner.spec, profile=None), settings)
    try:
        return _measured_needs(exercise(free, case, {COLD: case.feeds}, native=native))
    except Unavailable:
        return None
    finally:
        free.close()


def _limits(runner: Runner) -> dict[str, int]:
    details, emulated = runner.description.device.details, runner.description.emulated
    limits = {key: details.get(key) for key in ("max_texture_size", "memory_bytes")}
    limits["max_buffer_bytes"] = details.get(
        "max_buffer_bytes", details.get("max_storage_buffer_binding_size")
    )
    if emulated and "memory_mb" in emulated.applied:
        limits["memory_bytes"] = emulated.profile.memory_bytes
    return {key: value for key, value in limits.items() if type(value) is int}
