"""The base of the backends that compile a program first, many small ones to a module."""

import gc
import logging
import sys
import typing
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import requires, version

import numpy as np
import torch
from packaging.requirements import Requirement

from ...core import Array, Case
from ...core.errors import Unavailable, Unsupported
from ...core.numerics import NumericModel, numeric_model
from ...models.pt2.from_case import fed, held_inputs
from ...models.pt2.program import Program, joined
from ...models.source import CONSTANT, IN_MODEL, ModelSource
from ..base import Device, LoadedModel
from .base import AtenBackend, LoadedProgram
from .modules import Compiled, Module, Part, require_count, run_together, with_written
from .programs import (
    eager,
    examples_of,
    first_line,
    nodes_under,
    outputs_of,
    program_in,
    returned_by,
    statements_in,
    statements_of,
)

_KEPT = 400  # compiled cases
_MOST_JOINED = 150  # statements
_SMALL = 2**14  # elements of a case
_MOST_KEPT_ELEMENTS = 2**25  # in all the nodes of a model that stay compiled


class Refused(Unsupported):
    """A runtime declines some statements of a program. It has a reason for each, by number."""

    def __init__(self, reasons: dict[int, str]) -> None:
        super().__init__("; ".join(dict.fromkeys(reasons.values())))
        self.reasons = reasons


class CompilingBackend(AtenBackend):
    default_examples = 64
    default_graphs = 48
    hung_after_cpu_seconds = 90  # the first of a batch compiles them all
    packages: Sequence[str] = ()  # beside torch; the first is the runtime
    joins_graphs = True
    host = ""  # what runs the ops that it doesn't take
    # True: one run of a module answers a case of each part, so large cases needn't stay apart.
    runs_together = False

    def __init__(self) -> None:
        warnings.simplefilter("ignore")
        logging.disable(logging.ERROR)
        torch.set_num_threads(1)  # a fork has no other threads
        self._parts: OrderedDict[Hashable, Part | str] = OrderedDict()  # or why it is declined
        self._answers: dict[Hashable, list[Array]] = {}  # of the cases that ran ahead
        self._on_host = False
        self._latest: dict[ModelSource, tuple[Program, Compiled]] = {}
        _remember_composite_ops()
        if not self.loaded_conflict():
            self._start()

    def compile(self, program: Program) -> Compiled:
        """Return what the runtime makes of a program. Raises Unsupported to decline it."""
        raise NotImplementedError

    def compile_joined(self, programs: Sequence[Program]) -> Compiled:
        """Compile several cases' programs as one module."""
        return self.compile(joined(programs))

    def _start(self) -> None:
        """Compile a first program, which loads all that later ones need."""
        try:
            self.run_case(Case("aten.sigmoid.default", {"self": np.ones(3, np.float32)}))
        except Exception as error:
            raise Unavailable(f"it can't compile here: {self.why_not(error)}") from None
        self._parts.clear()
        gc.freeze()  # or collections spend a third of the time on PyTorch's own objects

    def why_not(self, error: Exception) -> str:
        return f"{first_line(error)}; install {' and '.join(['torch', *self.packages])} again"

    def run_case(self, case: Case) -> Sequence[Array]:
        if (key := self._key(case)) not in self._parts:
            program = self._checked(case)
            self._keep(key, next(Module([program], self.compile(joined([program]))).parts()))
        self._parts.move_to_end(key)
        if isinstance(part := self._parts[key], str):
            raise Unsupported(part)
        # A node of a model or of a graph runs wherever the whole has it run.
        is_node = IN_MODEL in case.setup or bool(case.graph and case.graph.whole)
        if not is_node and (not part.is_taken or (part.on_host and not case.graph)):
            raise Unsupported(f"it leaves this to {self.host}")
        self._on_host = part.on_host
        try:
            ready = self._answers.pop(self._with_values(case), None) if self._answers else None
            return ready or outputs_of(part.program, part.run, fed(case))
        finally:
            if IN_MODEL in case.setup:
                self._release_large_parts()

    def _release_large_parts(self) -> None:
        """Forget the oldest parts, since each holds several copies of a node's tensors."""
        held = 0
        for key, part in reversed(list(self._parts.items())):
            if isinstance(part, Part):
                held += part.elements
                if held > _MOST_KEPT_ELEMENTS:
                    held -= part.elements
                    del self._parts[key]

    def ran_on_host(self) -> bool:
        return self._on_host

    def _checked(self, case: Case) -> Program:
        """Return a case's program. What PyTorch doesn't run eagerly, nothing has to compile."""
        try:
            program = self.program_of(case)
            eager(program)(examples_of(program))
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise Unsupported(f"PyTorch itself refuses it: {first_line(error)}") from None
        return program

    def _key(self, case: Case) -> Hashable:
        held = held_inputs(case) if self.holds_weights and not case.graph else ()
        tensors = [
            (n, x.dtype, x.shape, n in held and hash(x.tobytes())) for n, x in case.inputs.items()
        ]
        what = case.graph.identity if case.graph else (case.op, repr(case.attrs))
        return what, *tensors, frozenset(filter(_shapes_the_program, case.setup))

    def _with_values(self, case: Case) -> Hashable:
        return self._key(case), *(hash(x.tobytes()) for x in case.inputs.values())

    def _keep(self, key: Hashable, part: Part | str) -> None:
        self._parts[key] = part
        while len(self._parts) > _KEPT:
            self._parts.popitem(last=False)

    def run_ahead(self, calls: Sequence[Case], /) -> None:
        self.compile_ahead(calls)
        if self.runs_together:
            found = ((self._parts.get(self._key(case)), case) for case in calls)
            taken = [(x, case) for x, case in found if isinstance(x, Part) and x.is_taken]
            self._answers = {self._with_values(case): y for case, y in run_together(taken)}

    def compile_ahead(self, calls: Sequence[Case], /) -> None:
        self._answers = {}
        small: dict[Hashable, Program] = {}
        large: dict[Hashable, Program] = {}
        for case in calls:
            waiting = large if case.size > _SMALL and not self.runs_together else small
            if (key := self._key(case)) not in self._parts and key not in waiting:
                with suppress(Unsupported):
                    waiting[key] = self._checked(case)
        # A second compilation pays only if it spares many small cases the large ones' time.
        for programs in (small, large) if len(small) > len(large) + 8 else (small | large,):
            for module in _in_modules(programs):
                self._compile_together(module)

    def _compile_together(self, programs: dict[Hashable, Program]) -> None:
        """Compile programs as one module. Those that spoil it are left to be compiled alone."""
        if len(programs) < 2:
            return
        listed, compiled, sound = list(programs.values()), None, dict(programs)
        owners = [key for key, each in programs.items() for _ in each.nodes]
        while sound:
            try:
                compiled = compiled or self.compile_joined(listed)
                if not compiled.part:
                    compiled.run(examples_of(joined(listed)))
            except Exception as error:
                reasons = error.reasons if isinstance(error, Refused) else {}
                for number, reason in reasons.items():
                    if owners[number] in sound:
                        self._keep(owners[number], reason)
                blamed = sound.keys() & {owners[number] for number in reasons or self.blamed(error)}
                sound = {key: each for key, each in sound.items() if key not in blamed}
                if compiled and compiled.skip_failed():
                    continue
                for group in [sound] if len(sound) < len(programs) else _halves(sound):
                    self._compile_together(group)
            else:
                for key, part in zip(programs, Module(listed, compiled).parts(), strict=True):
                    if key in sound:
                        self._keep(key, part)
            return

    def blamed(self, error: BaseException) -> set[int]:
        """Return the statements that an error names, or that were being worked on."""
        named = statements_in("".join([str(error), *getattr(error, "__notes__", ())]))
        return named or {n for node in nodes_under(error) for n in statements_of(node)}

    def _compiled_model(self, source: ModelSource) -> tuple[Program, Compiled]:
        """Compile a model, unless it is the latest. An app compiles once and loads many times."""
        if source not in self._latest:
            self._latest.clear()
            self._latest[source] = (program := program_in(source)), self.compile(program)
        return self._latest[source]

    def load_model(self, source: ModelSource) -> LoadedModel:
        program, compiled = self._compiled_model(source)
        compiled.load()

        def run(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            require_count(returned := compiled.run(inputs), len(returned_by(program)))
            return with_written(program, returned, inputs)

        return LoadedProgram(program, run)

    def host_nodes(self, source: ModelSource, /) -> Sequence[tuple[str, str]]:
        if not self.host:
            return ()
        program, compiled = self._compiled_model(source)
        return [(program.nodes[n].node, program.nodes[n].op) for n in sorted(compiled.on_host)]

    def numerics_in_models(self) -> NumericModel:
        return numeric_model(self.numeric_model)

    def survives_fork(self) -> bool:
        return sys.platform == "linux"

    def missing_methods(self) -> Sequence[str]:
        return ()

    def loaded_conflict(self) -> str | None:
        return conflict_of(self.packages)

    def installed_conflict(self) -> str | None:
        return None

    def device(self) -> Device:
        versions = {name: version(name) for name in (*self.packages, "torch")}
        return Device(f"cpu ({torch.backends.cpu.get_cpu_capability()})", versions)


def conflict_of(packages: Iterable[str]) -> str | None:
    """Describe the first of these packages that was built for another release of PyTorch."""
    for package in packages:
        for needed in map(Requirement, requires(package) or ()):
            is_met = needed.specifier.contains(installed := version("torch"), prereleases=True)
            if needed.name == "torch" and not needed.marker and not is_met:
                return (
                    f"{package} {version(package)} needs {needed}, and torch {installed} is "
                    f"installed; run `pip install '{needed}'`"
                )
    return None


def _shapes_the_program(word: str) -> bool:
    return word != IN_MODEL and not word.startswith(CONSTANT)


def _in_modules(programs: dict[Hashable, Program]) -> Iterator[dict[Hashable, Program]]:
    module: dict[Hashable, Program] = {}
    for key, program in programs.items():
        if sum(len(each.nodes) for each in module.values()) > _MOST_JOINED:
            yield module
            module = {}
        module[key] = program
    yield module


def _halves(programs: dict[Hashable, Program]) -> list[dict[Hashable, Program]]:
    """Return two groups to try after a failure. Cases of one layout or dtype fail together."""

    def sort_of(key: Hashable) -> tuple[bool, list[str]]:
        inputs = programs[key].inputs.values()
        return any(x.order for x in inputs), [x.dtype for x in inputs]

    order = sorted(programs, key=sort_of)
    cut = sum(not sort_of(key)[0] for key in order) % len(order) or len(order) // 2
    return [{key: programs[key] for key in half} for half in (order[:cut], order[cut:])]


def _remember_composite_ops() -> None:
    """Have PyTorch list its composite ops once. It does so for every export, in half the time."""
    from torch._export import utils

    # An export also evaluates one annotation for each of those ops. This alias caches it.
    torch._ops.Callable = typing.Callable
    if hasattr(utils, "_materialize_cpp_cia_ops"):
        utils._materialize_cpp_cia_ops = cache(utils._materialize_cpp_cia_ops)
