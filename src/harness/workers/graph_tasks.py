"""What a worker does with a generated graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ...backends.base import Backend
from ...backends.capabilities import DeviceMemory, HoldsModels, LogsPasses, RunsGraphs
from ...backends.emulation.loading import Instance
from ...core import Array, Case
from ...core.graph import CaseGraph
from ...reference.machine import Machine, Values


def graph_setups(backend: Backend) -> Sequence[Sequence[str]] | None:
    """Return the ways in which a backend can run a graph; None if it runs none."""
    # By its class: a wrapper that forwards unknown names would be tested past its own `run`.
    if issubclass(kind := type(backend), RunsGraphs):
        return getattr(backend, "graph_setups", tuple)()
    bypassed = issubclass(kind, HoldsModels) and not kind.executes_as_it_runs()
    return () if issubclass(kind, DeviceMemory) and not bypassed else None


def run_graph(backend: Backend, graph: CaseGraph, inputs: Mapping[str, Array]) -> Sequence[Array]:
    """Run a graph by the runtime's own means, or else as a chain on its device."""
    if issubclass(type(backend), RunsGraphs):
        return cast(RunsGraphs, backend).run_graph(graph, inputs)
    machine, held = _Chain(cast(DeviceMemory, backend)), dict[str, Any]()
    try:
        for name, array in {**inputs, **graph.constants}.items():
            held[name] = machine.device.upload(array)
        return list(map(machine.device.download, machine.run_graph(graph, held)))
    finally:
        for name in list(held):
            machine.free(held, name)


class _Chain(Machine):
    """Releases each tensor after its last use, so that a later op may get its memory."""

    def __init__(self, device: DeviceMemory) -> None:
        self.device = device

    def run(self, case: Case) -> Sequence[Any]:
        return self.device.execute(case.op, case.inputs, case.attrs)

    def free(self, values: Values, name: str) -> None:
        self.device.release(values.pop(name))


def fired_passes(instance: Instance, cases: Sequence[Case]) -> Iterator[set[str]]:
    """Yield, for each graph, the passes that change it and none before it."""
    seen: set[str] = set()
    if isinstance(instance.backend, LogsPasses):
        for case in cases:
            yield (fired := instance.backend.fired_passes(case, seen))
            seen |= fired
