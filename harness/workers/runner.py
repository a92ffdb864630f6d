"""One backend as the harness sees it: always a live worker, replaced when it is lost."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from ...backends.catalog import BUILT_IN, BackendSpec
from ...backends.emulation.loading import load_under_profile, unload
from ...core.case import Case
from ...core.dtypes import EXTRA_DTYPES, dtype_name
from ...core.errors import Unavailable
from ...core.mismatch import Mismatch
from ...core.numerics import MODELS, NumericModel, in_half_floats
from ...core.profile import Point
from ...core.results import BackendInfo
from ...core.settings.options import Settings
from ...reference.bounds.storage import uploaded
from ...reference.op import family_of
from ...reference.registry import all_ops, get_op
from . import op_tasks as tasks
from .op_tasks import Answer, Description
from .worker import InProcessWorker, Worker, WorkerLost

T = TypeVar("T")

_HISTORY = 1024  # earlier cases kept to explain a fault that needs them
_ON_NODE = ("tfjs-cpu", "tfjs-wasm")
# Ten times the slowest generated case on tfjs-cpu. A busy machine doesn't add CPU time.
_BUSY_SECONDS = 3.0


class _InProcessUnderProfile(InProcessWorker):
    def __init__(self, spec: BackendSpec) -> None:
        self._backend = load_under_profile(spec)

    def close(self) -> None:
        super().close()
        unload(self._backend)

    finish = close


class Runner:
    def __init__(self, spec: BackendSpec, settings: Settings, *, in_process: bool = False) -> None:
        self.spec = spec
        self.timeout = settings.timeout
        self.history: deque[Case] = deque(maxlen=_HISTORY)  # what this worker has run
        self.resets_due = 0  # those that a run is sure to make; their workers start early
        self._memory_cap = settings.memory_cap
        self._in_process = in_process
        name = spec.argument.partition(":")[0]
        self._built_in = name if name in BUILT_IN and not in_process else None
        self._start_deadline = max(2 * self.timeout, 20)
        self._busy_limit: float | None = None
        self._worker: Worker | InProcessWorker | None = None
        self._spare: Worker | None = None
        self._description: Description | None = None
        self._absence: str | None = None

    @property
    def description(self) -> Description:
        """Starts the backend on first use. Raises Unavailable."""
        if self._description is None:
            self._live_worker()
        assert self._description
        return self._description

    @cached_property
    def name(self) -> str:
        if self.spec.named or not self.info.available:
            return self.spec.argument
        options = ",".join(f"{key}={value}" for key, value in self.spec.options.items())
        return f"{self.description.name}:{options}" if options else self.description.name

    @cached_property
    def model(self) -> NumericModel:
        """The shared object where there is one, so that backends share their bounds."""
        own = self.description.model
        shared = (*MODELS.values(), *map(in_half_floats, MODELS.values()))
        return next((model for model in shared if vars(model) == vars(own)), own)

    @property
    def faults(self) -> dict[str, Point]:
        """Those of the profile that reach this backend."""
        return emulated.faults if (emulated := self.description.emulated) else {}

    def as_sent(self, case: Case) -> Case:
        """A device may round an upload either way, so it is sent what needs no rounding."""
        return uploaded(case) if self.model.storage else case

    @cached_property
    def info(self) -> BackendInfo:
        try:
            device = self.description.device
        except Unavailable as reason:
            return BackendInfo(False, reason=str(reason), argument=self.spec.argument)
        emulated = self.description.emulated
        return BackendInfo(
            True,
            emulated.describe(device.name) if emulated else device.name,
            device.versions,
            software=device.software,
            numeric_model=self.model.name,
            argument=self.spec.argument,
            untested=tuple(sorted(self.description.ops - all_ops().keys())),
            details={**device.details, "profile": emulated.to_json()}
            if emulated
            else device.details,
        )

    @cached_property
    def families(self) -> frozenset[str]:
        """The families of ops that it speaks."""
        return frozenset({family_of(op) for op in self.description.ops} or {"core"})

    def _live_worker(self) -> Worker | InProcessWorker:
        if self._absence is not None:
            raise Unavailable(self._absence)
        if self._worker is None or not self._worker.alive:
            self.history.clear()
            try:
                self._worker = (
                    _InProcessUnderProfile(self.spec)
                    if self._in_process
                    else self._spare or Worker(self.spec, self._memory_cap)
                )
                self._spare = None
                if self.resets_due:
                    self.resets_due -= 1
                    self.expect_refresh()
                deadline = self._start_deadline
                (self._description,) = self._worker.stream(tasks.describe, timeout=deadline)
                list(self._worker.stream(tasks.dirty_heap, timeout=deadline))
            except (Unavailable, WorkerLost) as error:
                self.reset()
                lost = isinstance(error, WorkerLost)
                self._absence = f"it failed to start: {error}" if lost else str(error)
                raise Unavailable(self._absence) from None
        return self._worker

    def stream(
        self, task: Callable[..., Iterator[T]], *args: Any, timeout: float | None = None
    ) -> Iterator[T]:
        """Run a task in the worker. After `WorkerLost`, the next call gets a new one."""
        worker, deadline = self._live_worker(), timeout or self.timeout
        return worker.stream(task, *args, timeout=deadline, busy_limit=self._busy_limit)

    def _spared(self, case: Case) -> Answer | None:
        """A backend of numbers is not at fault for what it makes of a string."""
        dtypes = {*map(dtype_name, case.inputs.values()), str(case.attrs.get("dtype"))}
        for dtype in sorted(dtypes & EXTRA_DTYPES - self.description.extra_dtypes):
            if get_op(case.op).dtypes[0] != dtype:
                return Answer(declined=f"{dtype} is not among its extra_dtypes")
        return None

    def answers(self, cases: Sequence[Case], timeout: float | None = None) -> Iterator[Answer]:
        """One answer per case, ending early after one that cost the worker."""
        done = 0
        try:
            sent = [self._spared(case) or self.as_sent(case) for case in cases]
            for answer in self.stream(tasks.answer_all, sent, timeout=timeout):
                yield answer
                self.history.append(cases[done])
                done += 1
        except WorkerLost as lost:
            if done < len(cases):
                yield Answer(mismatch=Mismatch(lost.kind, str(lost)), fatal=True)

    @contextmanager
    def small_cases(self) -> Iterator[None]:
        """Meanwhile an endless loop is known by its CPU time, where that has a known limit."""
        if self._built_in == "tfjs-cpu" and self.timeout == Settings.timeout:
            self._busy_limit = _BUSY_SECONDS
        try:
            yield
        finally:
            self._busy_limit = None

    def expect_refresh(self) -> None:
        """Start the next worker now, on a core that would be idle."""
        # A user's own backend may need its device to itself.
        if self._built_in and self._built_in not in _ON_NODE:
            self._spare = self._spare or Worker(self.spec, self._memory_cap)

    def refresh(self) -> None:
        """Let the next call meet a runtime that has run nothing, by the quickest way."""
        if self._built_in in _ON_NODE and self._worker and self._worker.alive:
            with suppress(Unavailable, WorkerLost):
                list(self.stream(tasks.restart, timeout=self._start_deadline))
                self.history.clear()
                return
        self.reset()

    def reset(self) -> None:
        """End the worker, so that the next call meets a fresh one."""
        if self._worker:
            self._worker.close()
        self._worker = None

    def close(self) -> None:
        if self._worker:
            self._worker.finish()
        if self._spare:
            self._spare.close()
        self._worker = self._spare = None
