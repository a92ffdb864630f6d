"""The runs of one model on one backend that its checks share: warm, cold and altered."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from kernelproof.backends.capabilities import Needs
from kernelproof.core import Tensors
from kernelproof.core.errors import Unavailable, UsageError, naming
from kernelproof.harness.workers.model_tasks import Continued, host_nodes
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.decoder import Decoding
from kernelproof.models.inputs import another, describe_shapes, zeros_like
from kernelproof.models.model import Model
from kernelproof.reference.machine import NeedsBackend

from ..preflight import Preflight
from ..trace.case import ModelCase
from ..trace.inputs import other_shapes
from ..trace.opinions import OpaqueFailed
from ..trace.steering import other_paths
from .phases import COLD, REAL, RUN, SECOND, UNPINNED, ZEROS, Exercise, exercise

_RELOADS = 2
PROMPT_LENGTH, _STEPS = 8, 2  # the second step reads a cache that a step has written
_CAPACITY = {"max_texture_size", "memory_mb"}


class ModelRuns:
    """A backend's runs of one model, each made when it is first asked for."""

    def __init__(self, runner: Runner, preflight: Preflight) -> None:
        self.runner, self.case = runner, preflight.case
        self.support, self.source = preflight.support, preflight.source
        self.warm: Exercise | None = None  # once `warm_up` has run
        self.others: dict[str, ModelCase] = {}  # its runs at other shapes and paths, by phase
        self.samples: dict[str, Tensors] = {}  # the user's further ones, by phase
        self.decoding: Decoding | None = None
        self.steps: dict[str, Tensors | Continued] = {}  # its prompt and then its tokens, by phase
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
            case, feeds = self.case, self.case.feeds
            self.samples = {
                f"{RUN} on the sample {name}": plan.feeds(case.recipe)
                for name, plan in case.samples.items()
            }
            # A profile's limits are put to the shape that was asked for.
            if reshaping and not self.runner.description.emulated:
                self._invent_runs()
            usual = {ZEROS: zeros_like(feeds), REAL: feeds, SECOND: another(feeds)}
            while not self.warm or (self.warm.failure and self._mend_runs(self.warm, usual)):
                others = {phase: other.feeds for phase, other in self.others.items()}
                self.warm = self._exercise(usual | self.samples | self.steps | others, reloads)
        return self.warm

    def _invent_runs(self) -> None:
        """Plan the runs at other shapes and paths, and a decoder's steps."""
        plan = self.case.plan and self.case.plan.freed()
        with suppress(UsageError):
            self.decoding = Decoding.of(plan, PROMPT_LENGTH + _STEPS) if plan else None
        if decoding := self.decoding:
            self.steps[f"{RUN} on a prompt"] = decoding.feeds(0, PROMPT_LENGTH)
            for done in range(PROMPT_LENGTH, PROMPT_LENGTH + _STEPS):
                phase = f"{RUN} on one token, after {done} in its cache"
                self.steps[phase] = Continued(decoding.feeds(done, done + 1), decoding.caches)
        shapes = other_shapes(self.case, with_empty_cache=not decoding)
        self.others = {f"{RUN} at {describe_shapes(c.feeds)}": c for c in shapes}
        self.others |= {f"{RUN} with {change}": c for change, c in other_paths(self.case).items()}

    def _mend_runs(self, failed: Exercise, usual: dict[str, Tensors]) -> bool:
        """Change the runs if their failure is no fault of the backend, and say whether it is so."""
        assert failed.failure
        phase, case = failed.place.phase, self.case
        if phase in self.others and failed.declined:  # we invented that shape
            self.declined_shapes.append(failed.failure.message)
            del self.others[phase]
            return True
        if phase in self.steps and (failed.declined or not case.takes(self._fed(phase))):
            self.declined_shapes.append(failed.failure.message)
            self.steps = dict(takewhile(lambda step: step[0] != phase, self.steps.items()))
            return True
        if phase in usual and not case.takes(usual[phase]):
            usual[phase] = case.feeds  # the model itself refuses those inputs
            return True
        if phase in self.samples:
            with naming(phase.removeprefix(f"{RUN} on ")), suppress(OpaqueFailed, NeedsBackend):
                _ = replace(case, feeds=self.samples[phase]).trace
        return False

    def _fed(self, phase: str) -> Tensors:
        """Return what a decoder's step got, which has the cache that the step before returned."""
        if not isinstance(step := self.steps[phase], Continued):
            return step
        assert self.warm
        earlier = dict(pairwise(reversed(self.steps)))[phase]
        return step.after(self.warm.outputs(earlier) or {})

    @property
    def token_phases(self) -> list[str]:
        """A decoder's steps of one token, which follow its prompt."""
        return list(self.steps)[1:]

    def step_cases(self) -> Iterator[tuple[str, ModelCase]]:
        """Yield a decoder's prompt and each step that it finished, by phase."""
        for phase in self.steps:
            if self.warm and self.warm.outputs(phase):
                yield phase, replace(self.case, feeds=self._fed(phase))

    @cached_property
    def cold(self) -> Exercise:
        warm = self.warm
        if warm and warm.failure and warm.failure.kind == "timeout" and not warm.first(REAL):
            return Exercise(failure=warm.failure)  # it would only hang again
        return self._exercise({COLD: self.case.feeds})

    def _exercise(self, runs: Mapping[str, Tensors | Continued], reloads: int = 0) -> Exercise:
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
