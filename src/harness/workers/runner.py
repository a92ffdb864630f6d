"""One backend as the harness sees it: always a live worker, replaced when it is lost."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from math import inf
from typing import Any, TypeVar
from weakref import WeakSet

from ...backends.base import Backend, Device
from ...backends.catalog import BackendSpec, parse_backend
from ...core import EXTRA_DTYPES, NARROW, Case, dtype_name
from ...core.errors import Unavailable
from ...core.graph import CaseGraph
from ...core.mismatch import FATAL, Mismatch
from ...core.numerics import NumericModel
from ...core.profile import Point
from ...core.redaction import scrubbed_json, secrets_of
from ...core.results import BackendInfo
from ...core.settings.options import Settings
from ...models.source import CONSTANT, IN_MODEL
from ...reference.bounds.storage import uploaded
from ...reference.cases.traits import is_model_sized
from ...reference.family import CORE, family_of
from ...reference.op import Kind
from ...reference.registry import all_ops, get_op
from . import op_tasks
from .inspection import Inspection, inspect_backend
from .junk import JUNK
from .op_tasks import Answer, Description
from .worker import InProcessWorker, Worker, WorkerLost

T = TypeVar("T")

_COMPILING = 900.0  # seconds in which a compiler must finish a model, unless the user says
_LARGER = 10  # times the CPU time of a small case, for one of a model's size
_HISTORY = 1024  # earlier cases kept to explain a fault that needs them


@dataclass(frozen=True)
class Loss:
    """A crash or a hang."""

    mismatch: Mismatch
    case: Case | None = None  # None: it wasn't in one call of an op
    history: tuple[Case, ...] = ()


class Runner:
    def __init__(self, spec: BackendSpec, settings: Settings, *, in_process: bool = False) -> None:
        self.spec = spec
        self.compiles = spec.entry.compiles
        self._has_usual_timeout = settings.timeout == Settings.timeout
        self.timeout = _COMPILING if self.compiles and self._has_usual_timeout else settings.timeout
        self.history: deque[Case] = deque(maxlen=_HISTORY)  # what this worker has run
        self.failed: WeakSet[Case] = WeakSet()  # cases that may have damaged their worker
        self.losses: list[Loss] = []  # in the current check, the first of each op
        self.last_loss: Loss | None = None  # until the backend has worked again
        self.lost_for_good = ""  # after which loss it would not start again
        self.has_run_model = False
        self.has_warmed_op = False
        self.block_explained = False  # a row has said why its contract blocks it
        self._settings = settings
        self._scrubbed = partial(scrubbed_json, secrets=secrets_of(spec.withheld))
        self._in_process = in_process
        self._start_deadline = max(2 * self.timeout, 300 if self.compiles else 20)
        self._cpu_limit = 0.0
        self._memory_cap = settings.memory_cap
        self._resets_due = 0
        self._worker: Worker | InProcessWorker | None = None
        self._spare: Worker | None = None
        self._description: Description | None = None
        self._absence: str | None = None
        self._companions: dict[str, Runner] = {}

    @property
    def description(self) -> Description:
        """The backend's description of itself. Asking starts it, and may raise Unavailable."""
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

    @property
    def numerics(self) -> NumericModel:
        return self.description.numerics

    @property
    def model_numerics(self) -> NumericModel:
        """The backend's numeric model when it runs a model with an app's defaults."""
        return self.description.model_numerics or self.numerics

    def numerics_for(self, case: Case) -> NumericModel:
        return self.model_numerics if IN_MODEL in case.setup else self.numerics

    def companion(self, argument: str) -> "Runner":
        """Return another backend to ask for a second opinion. It ends when this one does."""
        if argument not in self._companions:
            settings = Settings(timeout=self.timeout, memory_cap=self._settings.memory_cap)
            self._companions[argument] = Runner(parse_backend(argument, settings), settings)
        return self._companions[argument]

    @property
    def injections(self) -> dict[str, Point]:
        """The profile's injected failures that reach this backend."""
        return emulated.injections if (emulated := self.description.emulated) else {}

    @property
    def compiles_per_shape(self) -> bool:
        """Whether a new shape is costly, which a backend says by asking for fewer examples."""
        return self.description.default_examples < Backend.default_examples

    def without_profile(self) -> "Runner":
        return Runner(replace(self.spec, profile=None), self._settings)

    def as_sent(self, case: Case) -> Case:
        """Return the case as the backend gets it: rounded, if its device may do that either way."""
        return uploaded(case, self.numerics_for(case))

    @cached_property
    def inspection(self) -> Inspection:
        try:
            # A short deadline for cases must not cut off the reading of many installed packages.
            (found,) = self.stream(inspect_backend, timeout=max(self.timeout, 30))
        except WorkerLost as lost:
            raise Unavailable(f"it failed just after it started: {lost}") from None
        return replace(found, problems=self._scrubbed(found.problems))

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
            numeric_model=self.numerics.name,
            argument=self.spec.argument,
            untested=tuple(sorted(self.description.ops - all_ops().keys())),
            replay=self.spec.flags(self.description.project),
            passes=tuple(self.description.passes),
            details={**device.details, "profile": emulated.to_json()}
            if emulated
            else device.details,
        )

    @cached_property
    def families(self) -> frozenset[str]:
        """The families of the backend's ops."""
        return frozenset({family_of(op).name for op in self.description.ops} or {CORE})

    def _live_worker(self) -> Worker | InProcessWorker:
        if self._absence is not None:
            raise Unavailable(self._absence)
        if isinstance(self._worker, Worker) and self._worker.is_renewed:
            self.history.clear()
            self._worker.is_renewed, self.last_loss = False, None
        if self._worker is None or not self._worker.alive:
            self.history.clear()
            try:
                self._worker = (
                    InProcessWorker(self.spec)
                    if self._in_process
                    else self._spare or Worker(self.spec, self._settings.memory_cap)
                )
                self._spare = None
                if self._resets_due:
                    self._resets_due -= 1
                    self.start_spare()
                deadline = self._start_deadline
                (described,) = self._worker.stream(op_tasks.describe, timeout=deadline)
                self._description = self._without_secrets(described)
                self.last_loss = None
                if self._description.survives_fork and isinstance(self._worker, Worker):
                    self._worker.keep()
            except (Unavailable, WorkerLost) as error:
                self.reset()
                lost = isinstance(error, WorkerLost)
                absence = f"it failed to start: {error}" if lost else str(error)
                self._absence = self._scrubbed(absence)
                raise Unavailable(self._absence) from None
        return self._worker

    def _without_secrets(self, described: Description) -> Description:
        parts = {name: self._scrubbed(part) for name, part in vars(described.device).items()}
        return replace(described, name=self._scrubbed(described.name), device=Device(**parts))

    def stream(
        self, task: Callable[..., Iterator[T]], *args: Any, timeout: float | None = None, **how: Any
    ) -> Iterator[T]:
        """Run a task as `Worker.stream` does. After `WorkerLost`, the next gets a new worker."""
        worker, deadline = self._live_worker(), timeout or self.timeout
        if isinstance(worker, Worker):
            worker.memory_cap = self._memory_cap
        return self._watched(worker.stream(task, *args, timeout=deadline, **how))

    def _watched(self, items: Iterator[T]) -> Iterator[T]:
        try:
            yield from items
        except WorkerLost as lost:
            self.last_loss = self.last_loss or Loss(lost.mismatch)
            raise

    def _refusal_on_its_behalf(self, case: Case) -> Answer | None:
        """Decline a case in a dtype that the backend never claimed, such as strings."""
        if case.graph:
            return self._refusal_of_graph(case.graph)
        op = get_op(case.op)
        dtypes = set(map(dtype_name, case.inputs.values()))
        lead = next(iter(case.inputs), "")
        if CONSTANT + lead in case.setup and Kind.MOVES not in op.kind:
            # A runtime reads a model's quantised weights by itself.
            dtypes -= NARROW & {dtype_name(case.inputs[lead])}
        dtypes.update(op.asked_dtypes(case))
        return self._refusal_of_dtypes(dtypes - {op.dtypes[0]})

    def _refusal_of_graph(self, graph: CaseGraph) -> Answer | None:
        if self.description.graph_setups is None:
            return Answer(declined="it runs no graphs")
        if refusal := self._refusal_of_dtypes({dtype for dtype, _ in graph.types.values()}):
            return refusal
        if self.compiles:  # which may leave some nodes to other kernels
            return None
        lacking = [node.op for node in graph.nodes if node.op not in self.description.ops]
        return Answer(declined=f"it has no kernel for {lacking[0]}") if lacking else None

    def _refusal_of_dtypes(self, dtypes: set[str]) -> Answer | None:
        if unclaimed := (dtypes & EXTRA_DTYPES) - self.description.extra_dtypes:
            return Answer(
                declined=f"{min(unclaimed)} is not among its extra_dtypes", unclaimed=True
            )
        return None

    def answers(
        self,
        cases: Sequence[Case],
        timeout: float | None = None,
        junk: int = JUNK,
        output_bytes: Sequence[int] = (),
        ahead: bool = True,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Iterator[Answer]:
        """Yield one answer per case, ending early after one that cost the worker.

        New memory holds the byte `junk`. For small outputs that needs their sizes.
        """
        done = 0

        def next_limit() -> float:
            is_large = self._cpu_limit and any(map(is_model_sized, cases[done : done + 1]))
            return self._cpu_limit * (_LARGER if is_large else 1)

        try:
            sent = [self._refusal_on_its_behalf(case) or self.as_sent(case) for case in cases]
            call = (op_tasks.answer_all, sent, junk, output_bytes, ahead)
            limits = iter(next_limit, 0)  # read before each reply, which may hold many answers
            replies = self.stream(*call, timeout=timeout, cpu_limits=limits, meanwhile=meanwhile)
            for answer in chain.from_iterable(replies):
                self._note_loss(cases[done], answer.mismatch)
                yield answer
                self.history.append(cases[done])
                if self.last_loss:  # the adapter has replaced its runtime
                    self.history.clear()
                done += 1
        except WorkerLost as lost:
            if ahead and not done and cases[1:] and self.description.runs_ahead:
                self.last_loss = None  # any of them may have caused it
                history = tuple(self.history)
                yield from self.answers(cases, timeout, junk, output_bytes, ahead=False)
                self._note_crash_of_batch(cases, lost, history)
            elif done < len(cases):
                cut_short = lost.mismatch.kind == "timeout" and (timeout or inf) < self.timeout
                self._note_loss(cases[done], lost.mismatch, proven=not cut_short)
                yield Answer(mismatch=lost.mismatch, fatal=True, at_limit=lost.at_limit)

    def compile_ahead(self, cases: Iterable[Case]) -> None:
        """Have a backend that compiles take these cases as one module, before each is asked for."""
        if self.compiles and (listed := list(cases))[1:]:
            sent = [self.as_sent(case) for case in listed if not self._refusal_on_its_behalf(case)]
            with suppress(WorkerLost):  # the case that causes it is blamed when it runs alone
                list(self.stream(op_tasks.compile_ahead, sent, cpu_limits=[self._cpu_limit]))
            self.last_loss = None

    def _note_loss(self, case: Case, mismatch: Mismatch | None, *, proven: bool = True) -> None:
        self.last_loss = None
        if mismatch and mismatch.kind in FATAL:
            self.last_loss = Loss(mismatch, case, tuple(self.history))
            if proven:
                self._keep_first_of_its_op(self.last_loss)

    def _note_crash_of_batch(
        self, cases: Sequence[Case], lost: WorkerLost, history: tuple[Case, ...]
    ) -> None:
        """Record a crash of one op's batch, unless a single case has repeated it.

        A compiler's isn't recorded, since it may come only from the size of the joined module.
        """
        mismatch, is_one_op = lost.mismatch, len({case.op for case in cases}) == 1
        if mismatch.kind == "crash" and is_one_op and not (lost.at_limit or self.compiles):
            told = f"among {len(cases)} calls at once, {mismatch.message}"
            self._keep_first_of_its_op(Loss(replace(mismatch, message=told), cases[0], history))

    def _keep_first_of_its_op(self, loss: Loss) -> None:
        assert loss.case
        if not any(earlier.case and earlier.case.op == loss.case.op for earlier in self.losses):
            self.losses.append(loss)

    def answer_to_invalid(self, case: Case) -> Answer:
        """Make a call that no backend has to survive."""
        losses = list(self.losses)
        (answer,) = self.answers([case])
        self.losses, self.last_loss = losses, None
        return answer

    @contextmanager
    def limited_cpu_time(self) -> Iterator[None]:
        """Apply the backend's limit on a case's CPU time, unless the user set a deadline."""
        if self._has_usual_timeout:
            self._cpu_limit = self.description.hung_after_cpu_seconds
        try:
            yield
        finally:
            self._cpu_limit = 0

    def allow_memory(self, size: int) -> None:
        """Let the worker hold so many bytes beyond the memory cap, unless the user set that."""
        if self._settings.memory_cap == Settings.memory_cap:
            self._memory_cap = Settings.memory_cap + size // 2**20

    def expect_resets(self, count: int) -> None:
        """Have each of the next `count` workers start its successor early."""
        self._resets_due = count

    def start_spare(self) -> None:
        """Start the next worker now, on a core that would be idle."""
        is_quick = self._description and self._description.survives_fork
        if self.spec.entry.starts_early and not self._in_process and not is_quick:
            self._spare = self._spare or Worker(self.spec, self._settings.memory_cap)

    def refresh(self) -> None:
        """Let the next call meet a runtime that has run nothing, by the quickest way."""
        if self._renewed():
            return
        if self._worker and self._worker.alive and self.description.restartable:
            with suppress(Unavailable, WorkerLost):
                list(self.stream(op_tasks.restart, timeout=self._start_deadline))
                self.history.clear()
                return
        self.reset()

    def _renewed(self) -> bool:
        """Put the worker back as it was when it started, if it can be."""
        worker = self._worker
        if not (isinstance(worker, Worker) and worker.alive and self.description.survives_fork):
            return False
        worker.renew()
        self.history.clear()
        return True

    def renew_heap(self) -> None:
        """Make the next calls' answers independent of earlier ones, where that is cheap."""
        try:
            (renewed,) = self.stream(op_tasks.renew_heap, timeout=self._start_deadline)
        except (Unavailable, WorkerLost):
            self.reset()
        else:
            if renewed:
                self.history.clear()

    def reset(self, *, may_fork: bool = False) -> None:
        """End the worker, so that the next call meets a fresh one.

        With `may_fork` the fresh one is forked from an unused worker, if the backend allows that.
        A compiler's always is, as its start takes seconds.
        """
        if (may_fork or self.compiles) and self._description and self._renewed():
            return
        if self._worker:
            self._worker.close()
        self._worker = None

    def close(self) -> None:
        for companion in self._companions.values():
            companion.close()
        if self._worker:
            self._worker.finish()
        if self._spare:
            self._spare.close()
        self._worker = self._spare = None
