"""What a worker does with its backend. Each task is a generator, run through `Worker.stream`."""

import json
import pickle
import traceback
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ...backends import oclgrind
from ...backends.base import Backend, Device
from ...backends.capabilities import (
    CompilesAhead,
    FallsBack,
    Forkable,
    HasSetups,
    InProject,
    Optimizing,
    OwnHeap,
    Restartable,
    RunsAhead,
    RunsNodes,
)
from ...backends.emulation.loading import Instance
from ...backends.loading import starting
from ...core import DTYPES, EXTRA_DTYPES, Array, Case, as_tensor, dtype_of, identical
from ...core.errors import (
    Crashed,
    HarnessError,
    InputChanged,
    Malformed,
    MemoryFault,
    Unsupported,
    UsageError,
    unknown,
)
from ...core.mismatch import CHANGES_INPUT, MALFORMED, Mismatch
from ...core.numerics import NumericModel, in_half_floats, numeric_model
from ...core.profile import Emulated
from ...core.symptom import Symptom, words_of
from ...core.text import one_line
from .graph_tasks import graph_setups, run_graph
from .junk import JUNK, junk_in_new_memory, soil_caches

_HARNESS = "kernelproof.harness."
_FRAMES, _TRACEBACK_CHARACTERS = 20, 6000  # the innermost


@dataclass(frozen=True)
class Description:
    name: str
    ops: frozenset[str]
    numerics: NumericModel
    device: Device
    default_examples: int
    default_graphs: int
    extra_dtypes: frozenset[str]
    emulated: Emulated | None  # None: no profile was asked for
    restartable: bool
    hung_after_cpu_seconds: float
    setups: Mapping[str, Sequence[Sequence[str]]]  # by op
    graph_setups: Sequence[Sequence[str]] | None = None  # None: it runs no graphs
    passes: Sequence[str] = ()  # of its optimiser
    turns_off_passes: bool = False
    falls_back: bool = False  # it can list the nodes that a model leaves to the CPU
    project: str | None = None  # the folder in which it found its runtime
    rare_dtypes: frozenset[str] = frozenset()
    survives_fork: bool = False
    runs_ahead: bool = False
    graph_families: frozenset[str] = frozenset()  # if it runs graphs of only some of its families
    model_numerics: NumericModel | None = None  # None: it takes no setup of a model's node


class Answer(NamedTuple):
    """What became of one case: outputs, a refusal or a mismatch that needs no reference."""

    outputs: tuple[Array, ...] | None = None
    declined: str | None = None
    mismatch: Mismatch | None = None
    leaked: int = 0
    on_host: bool = False
    fatal: bool = False  # it cost the worker
    unclaimed: bool = False  # declined on its behalf, for a dtype that it never claimed
    by_profile: bool = False  # declined with a clear error, which an emulated limit caused
    at_limit: bool = False  # it cost the worker by taking all its time or memory


def describe(instance: Instance) -> Iterator[Description]:
    backend, emulator = instance.backend, instance.emulator
    # A name that a subclass merely inherits would pass it off as its parent.
    name = vars(backend).get("name") or vars(type(backend)).get("name") or type(backend).__name__
    with starting():
        ops, device = frozenset(map(str, backend.ops())), backend.device()
        versions = {str(key): str(value) for key, value in device.versions.items()}
        details = json.loads(json.dumps(dict(device.details), default=str))
        device = Device(str(device.name), versions, bool(device.software), details)
        numerics = numeric_model(backend.numeric_model)
        emulated = emulator.emulated if emulator else None
        offering = backend if isinstance(backend, HasSetups) else None
        setups = {op: offering.setups(op) for op in ops} if offering else {}
        for dtype in sorted(set(map(str, backend.extra_dtypes)) - DTYPES.keys()):
            raise UsageError(f"extra_dtypes: {unknown('dtype', dtype, EXTRA_DTYPES)}")
        # By its class: a wrapper that forwards unknown names has only what it declares.
        offers = partial(issubclass, type(backend))
        in_models = cast(RunsNodes, backend).numerics_in_models() if offers(RunsNodes) else None
        if emulated and "half_float" in emulated.applied:
            numerics, in_models = in_half_floats(numerics), in_models and in_half_floats(in_models)
        described = Description(
            *(str(name), ops, numerics, device),
            default_examples=backend.default_examples,
            default_graphs=backend.default_graphs or backend.default_examples,
            extra_dtypes=frozenset(backend.extra_dtypes),
            emulated=emulated,
            model_numerics=in_models,
            restartable=offers(Restartable),
            runs_ahead=_runs_ahead(instance),
            hung_after_cpu_seconds=backend.hung_after_cpu_seconds,
            setups=setups,
            graph_setups=graph_setups(backend),
            graph_families=frozenset(getattr(backend, "graph_families", ())),
            passes=cast(Optimizing, backend).optimizers(None) if offers(Optimizing) else (),
            turns_off_passes=offers(Optimizing),
            falls_back=offers(FallsBack),
            project=str(backend.folder) if isinstance(backend, InProject) else None,
            rare_dtypes=frozenset(map(str, backend.rare_dtypes)),
            survives_fork=offers(Forkable)
            and not emulator
            and cast(Forkable, backend).survives_fork(),
        )
    yield described


def restart(instance: Instance) -> Iterator[None]:
    assert isinstance(instance.backend, Restartable)
    with starting():
        instance.backend.restart_runtime()
    yield None


def renew_heap(instance: Instance) -> Iterator[bool]:
    """Yield whether the backend had a heap of its own to renew."""
    if isinstance(instance.backend, OwnHeap):
        with starting():
            instance.backend.renew_heap()
    yield isinstance(instance.backend, OwnHeap)


def answer_all(
    instance: Instance,
    cases: Sequence[Case | Answer],
    junk: int = JUNK,
    output_bytes: Sequence[int] = (),
    ahead: bool = True,
) -> Generator[list[Answer], None, list[Answer]]:
    """Yield the cases' answers in order. One that the harness already has is passed through.

    All earlier answers go out before each call of the backend, so a crash is the next case's.
    """
    with junk_in_new_memory(junk):
        finished = _answers_ahead(instance, cases) if ahead and cases[1:] else {}
        answers: list[Answer] = []
        for case in cases:
            if isinstance(case, Answer) or case in finished:
                answers.append(case if isinstance(case, Answer) else finished[case])
                continue
            if answers:
                yield answers
            if output_bytes:
                soil_caches(junk, output_bytes)
            answers = [answer(instance, case)]
    return answers


def _answers_ahead(instance: Instance, cases: Sequence[Case | Answer]) -> dict[Case, Answer]:
    """Tell the backend its next calls, and return the answers of those that it finishes."""
    graphs_too = getattr(instance.backend, "joins_graphs", False)
    calls = [case for case in cases if isinstance(case, Case) and (graphs_too or not case.graph)]
    if calls[1:] and _runs_ahead(instance):
        with suppress(Exception):  # `run` meets the same, and then it has a case to blame
            finished = cast(RunsAhead, instance.backend).run_ahead(calls) or {}
            return {
                case: _declined(y) if isinstance(y, Unsupported) else Answer(as_outputs(y))
                for case, y in finished.items()
            }
    return {}


def compile_ahead(instance: Instance, cases: Sequence[Case]) -> Iterator[None]:
    if isinstance(instance.backend, CompilesAhead):
        with suppress(Exception):  # as in running ahead
            instance.backend.compile_ahead(cases)
    yield None


def _runs_ahead(instance: Instance) -> bool:
    return not instance.emulator and issubclass(type(instance.backend), RunsAhead)


def answer(instance: Instance, case: Case, injection: str | None = None, point: int = 0) -> Answer:
    """Run one case. A clear error that a profile caused counts as declining it."""
    backend, emulator = instance.backend, instance.emulator
    if oclgrind.is_too_slow_for(case):
        return Answer(declined=oclgrind.TOO_LARGE, unclaimed=True)
    try:
        if emulator:
            emulator.arm(injection, point)
        first = _run_once(backend, case)
        # What a first call keeps may be a cache. A leak grows again.
        return first._replace(leaked=_run_once(backend, case).leaked) if first.leaked else first
    except Unsupported as reason:
        return _declined(reason)
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        mismatch = mismatch_of(error)
        if emulator and emulator.explains(mismatch):
            return Answer(declined=one_line(error, 160), by_profile=True)
        return Answer(mismatch=mismatch)


def _declined(reason: Unsupported) -> Answer:
    return Answer(declined=one_line(reason, 160) or "no reason given")


def mismatch_of(error: BaseException) -> Mismatch:
    """Return what an exception out of a backend amounts to."""
    if isinstance(error, InputChanged):
        return Mismatch("value", f"it overwrote its input {error}", Symptom(CHANGES_INPUT))
    if isinstance(error, Malformed):
        return Mismatch(error.kind, one_line(error), Symptom(MALFORMED))
    if isinstance(error, Crashed):
        return Mismatch("crash", one_line(error))
    if isinstance(error, MemoryFault):
        return Mismatch("memory", one_line(error), Symptom(words_of(str(error))))
    found = Mismatch.error(f"{type(error).__name__}: {error}")
    symptom = replace(found.symptom, silent=hasattr(error, "is_silent"))
    return replace(found, symptom=symptom, traceback=_traceback(error))


def _traceback(error: BaseException) -> str:
    """Return the traceback from the backend's first frame; nothing if the harness raised."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_HARNESS):
        frames = frames.tb_next
    if not frames:
        return ""
    if error.__cause__ or (error.__context__ and not error.__suppress_context__):
        lines = traceback.format_exception(type(error), error, frames, limit=-_FRAMES)
    else:  # a faulty op raises at one place for hundreds of cases
        places = tuple(
            (at.f_code.co_filename, n, at.f_code.co_name) for at, n in traceback.walk_tb(frames)
        )
        lines = [_formatted(places[-_FRAMES:]), *traceback.format_exception_only(error)]
    return "".join(lines)[-_TRACEBACK_CHARACTERS:].rstrip()


@lru_cache(64)
def _formatted(places: tuple[tuple[str, int, str], ...]) -> str:
    lines = traceback.format_list([traceback.FrameSummary(*place) for place in places])
    return "".join(["Traceback (most recent call last):\n", *lines])


def _run_once(backend: Backend, case: Case) -> Answer:
    inputs = {name: array.copy() for name, array in case.inputs.items()}
    if issubclass(type(backend), HasSetups):
        cast(HasSetups, backend).set_up(case.setup)
    before = backend.live_buffers()
    with oclgrind.watching(), np.errstate(all="ignore"):
        if case.graph:
            returned = run_graph(backend, case.graph, dict(inputs))
        else:
            returned = backend.run(case.op, dict(inputs), _copied(dict(case.attrs)))
    after = backend.live_buffers()
    outputs = as_outputs(returned)
    for name, array in inputs.items():
        if not identical(array, case.inputs[name]):
            raise InputChanged(name)
    on_host = not case.graph and bool(backend.ran_on_host())  # which tells only of `run`
    return Answer(outputs, leaked=growth(before, after), on_host=on_host)


def _copied(attrs: dict[str, Any]) -> Any:
    return attrs and pickle.loads(pickle.dumps(attrs))  # a deep copy, in a third of the time


def growth(before: int | None, after: int | None) -> int:
    """Return how many buffers were left behind between two counts, if both are known."""
    return 0 if before is None or after is None else max(after - before, 0)


def as_outputs(returned: object) -> tuple[Array, ...]:
    """Return what `Backend.run` returned as tensors. Raises TypeError for anything else."""
    if not isinstance(returned, list | tuple):
        raise TypeError(f"run must return a list of arrays, not {type(returned).__name__}")
    return tuple(map(_as_output, returned))


def _as_output(output: object) -> Array:
    tensor = as_tensor(output)
    texts = tensor.dtype == object and all(isinstance(item, str) for item in tensor.flat)
    if not dtype_of(tensor).is_numeric and not texts:
        raise TypeError(f"run returned a {type(output).__name__} that is no tensor")
    return tensor
