"""Running a program on a machine, with ONNX's control flow."""

from collections import ChainMap
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...core import Array
from ...core.errors import InvalidCall
from ...core.mapping import evict
from ...reference.machine import Machine, Values
from ..model import OpaqueCall
from .definitions import DEFINITIONS, by_definition
from .microsoft import PORTS
from .opsets import NodeCall
from .program import Program, Step

_Running: TypeAlias = Generator[str, None, list[Any]]


class Execution:
    """One run, in which each step is a call of its `onnx.*` op."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def run(self, program: Program, outer: Mapping[str, Any], *, top: bool = True) -> _Running:
        values = ChainMap(dict(program.constants), dict(outer))
        yield from self.machine.walk(program.schedule, values, partial(self._step, top=top))
        return [values[name] for name in program.outputs]

    def _step(self, step: Step, values: Values, *, top: bool) -> Iterator[str]:
        yield step.node
        if step.branches:
            control = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[step.call.op]
            results = yield from control(step, values)
        else:
            results = self._compute(step, values)
            for name in step.reads:
                evict(self.tensor(values[name]))
        if len(results) < len(step.call.outputs):
            raise ValueError(f"it lists {len(step.call.outputs)} outputs of {len(results)}")
        for name, value in zip(step.call.outputs, results, strict=False):
            values[name] = value
            if top and name:
                self.machine.observe(name, self.tensor(value))

    def apply(self, call: NodeCall, inputs: Mapping[str, Any]) -> list[Any]:
        tensors = {**inputs, **call.constants}
        return list(self.machine.call(call.op, tensors, call.attrs, call.setup))

    def tensor(self, value: Any) -> Any:
        """Return what the machine holds for one of the program's values."""
        return value

    def array(self, value: Any) -> Array:
        """Return a value on the host, in the dtype that the model gives it."""
        return self.machine.read(value)

    def value(self, array: Array) -> Any:
        return array

    def _compute(self, step: Step, values: Mapping[str, Any]) -> list[Any]:
        reason, refusal = step.opaque, None
        inputs = step.call.operands(values)
        if not reason and any(isinstance(x, list) for x in inputs.values()):
            reason = "no reference takes a sequence"
        if not reason:
            try:
                return self.apply(step.call, inputs)
            except InvalidCall as error:
                if not step.alone or not (step.is_newer or _may_be_valid(step.call.op, error)):
                    raise
                reason, refusal = f"no reference takes this call ({error})", error
        assert step.alone
        held = {name: values[name] for name in step.alone.reads}
        held = {name: x if isinstance(x, list) else self.array(x) for name, x in held.items()}
        if refusal and not step.alone.is_valid(held):
            raise refusal
        definition = by_definition if step.call.op in DEFINITIONS else None
        call = OpaqueCall(step.node, step.call.op, reason, *step.alone.loadable(held), definition)
        made = dict(zip(call.source.outputs, self.machine.run_opaque(call), strict=True))
        return [made.get(name) for name in step.call.outputs]

    def _call(self, body: Program, arguments: Sequence[Any], outer: Mapping[str, Any]) -> _Running:
        given = dict(zip(body.parameters, arguments, strict=True))
        return self.run(body, {name: outer[name] for name in body.captured} | given, top=False)

    def _branch(self, step: Step, values: Mapping[str, Any]) -> _Running:
        taken = step.branches[0 if self.array(values[step.call.inputs["0"]]).item() else 1]
        return self._call(taken, (), values)

    def _loop(self, step: Step, values: Mapping[str, Any]) -> _Running:
        (body,), given = step.branches, {n: values[s] for n, s in step.call.inputs.items()}
        limit, condition = given.pop("0", None), given.pop("1", None)
        trips = np.inf if limit is None else self.array(limit).item()
        going = self.value(np.array(True)) if condition is None else condition
        state, rounds = list(given.values()), list[list[Array]]()
        while len(rounds) < trips and (condition is None or self.array(going).item()):
            count = self.value(np.array(len(rounds), np.int64))
            going, *results = yield from self._call(body, [count, going, *state], values)
            state = results[: len(state)]
            rounds.append([self.array(x) for x in results[len(state) :]])
        return [*state, *map(self.value, _stacked(rounds, body, 1 + len(state)))]

    def _scan(self, step: Step, values: Mapping[str, Any]) -> _Running:
        (body,), attrs = step.branches, step.call.attrs
        given = [values[source] for source in step.call.inputs.values()]
        state, rounds = given[: len(given) - attrs["num_scan_inputs"]], list[list[Array]]()

        def setting(name: str, index: int) -> int:
            return int(attrs[name][index]) if attrs.get(name) else 0

        scanned = []
        for index, value in enumerate(given[len(state) :]):
            rows = np.moveaxis(self.array(value), setting("scan_input_axes", index), 0)
            scanned.append(rows[::-1] if setting("scan_input_directions", index) else rows)
        for items in zip(*scanned, strict=True):
            arguments = [*state, *(self.value(np.array(item)) for item in items)]
            results = yield from self._call(body, arguments, values)
            state = results[: len(state)]
            rounds.append([self.array(x) for x in results[len(state) :]])
        for index, rows in enumerate(_stacked(rounds, body, len(state))):
            rows = rows[::-1] if setting("scan_output_directions", index) else rows
            state.append(
                self.value(np.moveaxis(rows, 0, setting("scan_output_axes", index)).copy())
            )
        return state


def _may_be_valid(op: str, refusal: InvalidCall) -> bool:
    """Say whether a runtime may take a refused call. Fused ops have forms that no reference has."""
    return op in (*PORTS, "onnx.Attention") or refusal.may_be_valid


def _stacked(rounds: Sequence[Sequence[Array]], body: Program, first: int) -> list[Array]:
    """Return each of a body's outputs from `first` on, with its rounds along a new axis."""
    if not rounds:
        return [body.empties[name] for name in body.outputs[first:]]
    return [np.stack(items) for items in zip(*rounds, strict=True)]
