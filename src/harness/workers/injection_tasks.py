"""Worker tasks that run one call, or a model, with an injected failure."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...backends.emulation.loading import Instance
from ...core import Case, Tensors
from ...models.model import Model
from ...models.source import ModelSource
from .model_tasks import LOAD, Event, Finished, Progress, exercise
from .op_tasks import Answer, answer, growth


@dataclass(frozen=True)
class Aftermath:
    struck: bool = False
    hang: str = ""  # what an app would still be waiting for
    leaked: int = 0


@dataclass(frozen=True)
class Counted:
    """What the emulator has counted by the end of a phase, or by the first strike."""

    place: Progress
    calls: int
    struck: bool


class _Watch:
    """Counts a backend's buffers around a run that starts with its caches empty."""

    def __init__(self, instance: Instance, injection: str | None) -> None:
        assert instance.emulator
        self.emulator, self._backend = instance.emulator, instance.backend
        if injection:
            self.emulator.drop_caches(programs=injection == "fail_link")
        self._before = self._backend.live_buffers()

    def aftermath(self) -> Aftermath:
        tally = self.emulator.tally()
        self.emulator.arm()
        # A read that is still pending holds buffers, which is no leak.
        left = 0 if tally.hang else growth(self._before, self._backend.live_buffers())
        return Aftermath(bool(tally.struck), tally.hang, left)


def call_under(
    instance: Instance, case: Case, injection: str | None, point: int
) -> Iterator[tuple[Answer, Aftermath]]:
    watch = _Watch(instance, injection)
    yield answer(instance, case, injection, point), watch.aftermath()


def model_under(
    instance: Instance,
    model: Model | ModelSource,
    runs: Mapping[str, Tensors],
    injection: str | None,
    point: int,
) -> Iterator[Event | Counted | Aftermath]:
    watch, place, struck = _Watch(instance, injection), Progress(LOAD), False
    for event in exercise(instance, model, runs, 0, injection, point):
        tally = watch.emulator.tally()
        if isinstance(event, Finished) or (tally.struck and not struck):
            struck = bool(tally.struck)
            where = Progress(place.phase, tally.node or place.node)
            yield Counted(where, tally.calls.get(injection or "", 0), struck)
        place = event if isinstance(event, Progress) else place
        yield event
    gc.collect()  # an exception's frames hold tensors until then
    yield watch.aftermath()
