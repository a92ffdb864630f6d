"""Running a program on a machine. Its ops write to nothing, so writes are followed here."""

import pickle
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core import Array, Case, Tensors, dtype_name
from ...core.errors import InvalidCall
from ...core.mapping import evict
from ...reference.machine import Machine, Values, reference_outputs
from ...reference.registry import get_op
from ..model import OpaqueCall
from ..source import CONSTANT, IN_MODEL, ModelSource
from .calls import keeps_its_values, pure_op, registered_call
from .program import CLONE, Input, Name, Program, Statement, TorchConstant, on_tensor, substituted
from .symbols import ON_NUMBERS, Size, computed

FORMAT = "pt2"


@dataclass
class _Memory:
    """A tensor that is written, and where in it the elements of each of its views lie."""

    contents: Array
    places: dict[str, Array]


class Execution:
    """One run."""

    def __init__(self, machine: Machine, program: Program) -> None:
        self._machine, self._program = machine, program
        self._memories: dict[str, _Memory] = {}  # by base
        self._last_users = {
            program.bases[name]: statement
            for statement in program.nodes
            for name in statement.reads.intersection(program.bases)
        }

    def run(self, feeds: Tensors) -> Generator[str, None, dict[str, Array]]:
        values = {**self._program.constants, **feeds}
        yield from self._machine.walk(self._program.schedule, values, self._step)
        return {name: self._machine.read(values[name]) for name in self._program.outputs}

    def _step(self, statement: Statement, values: Values) -> Iterator[str]:
        yield statement.node

        def value_of(x: Name | TorchConstant) -> Any:
            return values[x.text] if isinstance(x, Name) else x.text

        given = {name: substituted(x, value_of) for name, x in statement.arguments.items()}
        if (results := _on_numbers(statement, given)) is None:
            results = list(map(self._machine.read, self._compute(statement, given, values)))
            if statement.subject in self._program.bases:
                self._follow(statement, given, results, values)
        for name in statement.reads:
            evict(values[name])
            if self._last_users.get(base := self._program.bases.get(name, "")) is statement:
                self._memories.pop(base, None)
        for name, result in zip(statement.outputs, results, strict=False):
            values[name] = result
            self._machine.observe(name, result)

    def _compute(
        self, statement: Statement, given: Mapping[str, Any], values: Values
    ) -> Sequence[Any]:
        if keeps_its_values(statement, given):
            return [values[statement.subject]]
        try:
            op, inputs, attrs = registered_call(statement, given)
            held = {id(x) for x in map(self._program.constants.get, statement.reads)}
            setup = [IN_MODEL, *(CONSTANT + port for port, x in inputs.items() if id(x) in held)]
            results = self._machine.call(op, inputs, attrs, frozenset(setup))
        except InvalidCall as error:
            if not error.may_be_valid:
                raise
            return self._machine.run_opaque(self._alone(statement, values, str(error)))
        if statement.writes and results[0].dtype != (target := values[statement.subject]).dtype:
            cast = {"dtype": dtype_name(target)}
            return self._machine.call("aten._to_copy.default", {"self": results[0]}, cast)
        return results

    def _follow(
        self,
        statement: Statement,
        given: Mapping[str, Any],
        results: Sequence[Array],
        values: Values,
    ) -> None:
        """Note where a view's elements lie, or pass a write on to every view of its memory."""
        bases, subject = self._program.bases, statement.subject
        if (base := bases[subject]) not in self._memories:
            whole = np.arange(values[base].size).reshape(values[base].shape)
            self._memories[base] = _Memory(values[base], {base: whole})
        memory = self._memories[base]
        places = memory.places[subject]
        if statement.writes:
            memory.contents = memory.contents.flatten()
            memory.contents[places] = results[0]
            for name in memory.places.keys() & values.keys():
                values[name] = np.asarray(memory.contents[memory.places[name]])
            memory.places |= dict.fromkeys(statement.outputs, places)
        elif statement.outputs and bases.get(statement.outputs[0]) == base:
            moved = [places]
            if not keeps_its_values(statement, given):
                op, _, attrs = registered_call(statement, given)
                moved = reference_outputs(get_op(op).complete(Case(op, {"self": places}, attrs)))
            memory.places |= zip(statement.outputs, moved, strict=True)

    def _alone(self, statement: Statement, values: Values, reason: str) -> OpaqueCall:
        """Return a statement that has no reference as a program of its own."""
        read = {name: values[name] for name in sorted(statement.reads)}
        tensors = {name: x for name, x in read.items() if isinstance(x, np.ndarray)}

        def fixed(x: Name | TorchConstant) -> Any:
            return read[x.text] if isinstance(x, Name) and x.text not in tensors else x

        arguments = {name: substituted(x, fixed) for name, x in statement.arguments.items()}
        nodes = [replace(statement, arguments=arguments)]
        if statement.writes:
            copy = on_tensor(CLONE, subject := statement.subject, f"{subject}.copy")
            nodes = [copy, nodes[0].renamed(lambda name: copy.node if name == subject else name)]
        inputs = {
            n: Input(dtype_name(x), tuple(map(Size, x.shape)), example=x)
            for n, x in tensors.items()
        }
        data = pickle.dumps(Program(nodes, {}, statement.outputs, inputs))
        source = ModelSource(FORMAT, "", data, statement.outputs)
        return OpaqueCall(statement.node, pure_op(statement), reason, source, tensors)


def _on_numbers(statement: Statement, given: Mapping[str, Any]) -> list[Any] | None:
    """Return the results of a statement that measures, computes on sizes or asserts; else None."""
    operands: list[Any] = [*given.values()] or [None]
    first, *others = operands
    if statement.op in ON_NUMBERS:
        return [computed(statement.op, operands)]
    match statement.function:
        case "sym_size":
            return [first.shape[others[0]]]
        case "sym_numel":
            return [first.size]
        case "item" | "_local_scalar_dense":
            return [first.item()]
        case "_assert_scalar" | "_assert_async":
            if not first:
                raise ValueError(f"its assertion fails: {others}")
            return []
    return None
