"""Several cases' programs as one compiled module, and each case as a part of it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise, zip_longest

import torch

from ...core import Array, Case
from ...models.pt2.from_case import fed
from ...models.pt2.program import Program
from .programs import Runnable, examples_of, require_unchanged, returned_by, tensors_for
from .tensors import to_array


@dataclass
class Compiled:
    run: Runnable  # gives what the module returns, and writes to its inputs as the module does
    # The statements, by number, that it leaves to kernels which aren't its own, and those it took.
    on_host: set[int] = field(default_factory=set)
    taken: set[int] | None = None  # None: all the others
    # Given the places of some inputs and of their outputs, it runs those alone.
    part: Callable[[slice, slice], Runnable] | None = None
    load: Callable[[], object] = lambda: None  # what `run` would first have to do
    # It has `run` skip the kernels that have just failed, and says whether it can.
    skip_failed: Callable[[], bool] = lambda: False


class Module:
    """Programs that were compiled as one. Its inputs and outputs are theirs, in their order."""

    def __init__(self, programs: Sequence[Program], compiled: Compiled) -> None:
        self.programs, self._compiled = programs, compiled
        self._examples = list(map(examples_of, programs))
        self._outputs = _slices(len(returned_by(each)) for each in programs)
        self._writing = [any(x.writes for x in each.nodes) for each in programs]

    def parts(self) -> Iterator["Part"]:
        compiled, programs = self._compiled, self.programs
        nodes, inputs = (_slices(len(x.nodes) for x in programs), _slices(map(len, self._examples)))
        for place, span in enumerate(nodes):
            alone = compiled.part(inputs[place], self._outputs[place]) if compiled.part else None
            own = set(range(span.start, span.stop))
            taken = own - compiled.on_host if compiled.taken is None else own & compiled.taken
            yield Part(self, place, alone, bool(own & compiled.on_host) or not taken, bool(taken))

    def run(self, given: Mapping[int, Sequence[torch.Tensor]]) -> dict[int, list[torch.Tensor]]:
        """Return the outputs of some programs, by place. The others get their examples."""
        inputs = (
            given[at] if at in given else examples_of(each) if self._writing[at] else examples
            for at, (each, examples) in enumerate(zip(self.programs, self._examples, strict=True))
        )
        returned = self._compiled.run([x for tensors in inputs for x in tensors])
        require_count(returned, self._outputs[-1].stop)
        return {
            at: with_written(self.programs[at], returned[self._outputs[at]], tensors)
            for at, tensors in given.items()
        }


@dataclass(eq=False)
class Part:
    """A case's program within a module."""

    module: Module
    place: int
    alone: Runnable | None  # None: the whole module has to run
    on_host: bool  # any of its statements is
    is_taken: bool  # any of its statements is

    @property
    def program(self) -> Program:
        return self.module.programs[self.place]

    @cached_property
    def elements(self) -> int:
        inputs = sum(math.prod(x.shape) for x in self.program.inputs.values())
        return inputs + sum(x.size for x in self.program.constants.values())

    def run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self.alone:
            return with_written(self.program, self.alone(inputs), inputs)
        return self.module.run({self.place: inputs})[self.place]


def run_together(calls: Iterable[tuple[Part, Case]]) -> Iterator[tuple[Case, list[Array]]]:
    """Yield the outputs of cases, from runs in which every part of a module gets one of them.

    Where anything goes wrong, the cases are left out. Each then runs alone, and can be blamed.
    """
    waiting = defaultdict[Module, dict[int, list[Case]]](dict)
    for part, case in calls:
        waiting[part.module].setdefault(part.place, []).append(case)
    for module, queues in waiting.items():
        for turn in zip_longest(*queues.values()):
            cases = {at: case for at, case in zip(queues, turn, strict=True) if case}
            given = {at: tensors_for(module.programs[at], fed(case)) for at, case in cases.items()}
            with suppress(Exception):
                returned = module.run(given)
                for at, case in cases.items():
                    require_unchanged(module.programs[at], fed(case), given[at])
                yield from [(case, list(map(to_array, returned[at]))) for at, case in cases.items()]


def _slices(lengths: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(lengths)])]


def require_count(returned: Sequence[torch.Tensor], count: int) -> None:
    if len(returned) != count:
        raise TypeError(f"it returned {len(returned)} outputs, expected {count}")


def with_written(
    program: Program, returned: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Return every output: those that the module returned, and the inputs that it wrote."""
    results, given = iter(returned), dict(zip(program.inputs, inputs, strict=True))
    return [
        given[program.written[x]] if x in program.written else next(results)
        for x in program.outputs
    ]
