"""The runs of one model on one backend that its checks share: warm, cold and altered."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from kernelproof.backends.capabilities import Needs
from kernelproof.core import Tensors
from kernelproof.core.errors import Unavailable
from kernelproof.harness.workers.model_tasks import host_nodes
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.inputs import another, describe_shapes, zeros_like
from kernelproof.models.model import Model

from ..preflight import Preflight
from ..trace.case import ModelCase
from ..trace.inputs import other_shapes
from ..trace.steering import other_paths
from .phases import COLD, REAL, RUN, SECOND, UNPINNED, ZEROS, Exercise, exercise

_RELOADS = 2
_CAPACITY = {"max_texture_size", "memory_mb"}


class ModelRuns:
    """A backend's runs of one model, each made when it is first asked for."""

    def __init__(self, runner: Runner, preflight: Preflight) -> None:
        self.runner, self.case = runner, preflight.case
        self.support, self.source = preflight.support, preflight.source
        self.warm: Exercise | None = None  # once `warm_up` has run
        self.others: dict[str, ModelCase] = {}  # its runs at other shapes and paths, by phase
        self.declined_shapes: list[str] = []  # why each of the others was left out
        self._first, runner.has_run_model = not runner.has_run_model, True

    @cached_property
    def host_nodes(self) -> Sequence[tuple[str, str]]:
        """The name and op of each node that the runtime's own loader leaves to the CPU."""
        if self.source and self.runner.description.falls_back and not self.cold.failure:
            with suppress(WorkerLost):
                timeout = 10 * self.runner.timeout
                (nodes,) = self.runner.stream(host_nodes, self.source, timeout=timeout)
                return nodes
        return ()

    def may_decline(self, ran: Exercise) -> bool:
        tolerated = bool(ran.failed and ran.failed.by_profile and not self.case.strict)
        return ran.declined and (tolerated or not self.case.shipped)

    def warm_up(self, reloads: int = _RELOADS, *, reshaping: bool = True) -> Exercise:
        if self.warm is None:
            feeds = self.case.feeds
            runs = {ZEROS: zeros_like(feeds), REAL: feeds, SECOND: another(feeds)}
            # A profile's limits are put to the shape that was asked for.
            if reshaping and not self.runner.description.emulated:
                shapes = other_shapes(self.case)
                self.others = {f"{RUN} at {describe_shapes(c.feeds)}": c for c in shapes}
                paths = other_paths(self.case).items()
                self.others |= {f"{RUN} with {change}": c for change, c in paths}
            runs |= {phase: case.feeds for phase, case in self.others.items()}
            self.warm = self._exercise(runs, reloads)
            while self.warm.failure and (phase := self.warm.place.phase) in runs:
                if phase in self.others and self.warm.declined:  # we invented that shape
                    self.declined_shapes.append(self.warm.failure.message)
                    del runs[phase], self.others[phase]
                elif phase in self.others or self.case.takes(runs[phase]):
                    break
                else:
                    runs[phase] = feeds  # the model itself refuses those inputs
                self.warm = self._exercise(runs, reloads)
        return self.warm

    @cached_property
    def cold(self) -> Exercise:
        warm = self.warm
        if warm and warm.failure and warm.failure.kind == "timeout" and not warm.first(REAL):
            return Exercise(failure=warm.failure)  # it would only hang again
        return self._exercise({COLD: self.case.feeds})

    def _exercise(self, runs: dict[str, Tensors], reloads: int = 0) -> Exercise:
        is_used = self.warm or self.runner.history or self.case.opinions or not self._first
        if self.case.shipped and is_used:
            self.runner.reset()
        return exercise(self.runner, self.case, self.source, runs, reloads)

    def once(self, model: Model, **changes: Any) -> Exercise:
        """Run another form of the model on the same inputs, with these changes to its source."""
        source = replace(model.source, **changes) if self.support.native else None
        return exercise(self.runner, self.case, source, {COLD: self.case.feeds}, model=model)

    def unpinned(self) -> Exercise | None:
        """Run the file as it is, if the other runs have fixed numbers for its random ops."""
        if (source := self.case.model.unpinned) and self.support.native:
            return exercise(self.runner, self.case, source, {UNPINNED: self.case.feeds})
        return None

    def needs(self, *, failed: bool) -> dict[str, Any]:
        """Return what the model needs of a device, beside what the device has."""
        runner, case, emulated = self.runner, self.case, self.runner.description.emulated
        needs, origin = _measured_needs(self.cold), "measured"
        if failed and emulated and _CAPACITY.intersection(emulated.applied):
            # A run that met a limit has shown only what it got.
            needs, origin = None, "measured with no profile"
            with closing(runner.without_profile()) as free, suppress(Unavailable):
                needs = _measured_needs(exercise(free, case, self.source, {COLD: case.feeds}))
        if needs is None:
            counted = case.trace.run
            needs, origin = Needs(counted.peak_bytes, counted.largest_bytes, None), "from the graph"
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
