"""What a worker does with a generated graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ...backends.base import Backend
from ...backends.capabilities import DeviceMemory, HoldsModels, NamesPasses, RunsGraphs
from ...backends.emulation.loading import Instance
from ...core.case import Case
from ...core.graph import CaseGraph
from ...core.tensors import Array


def graph_setups(backend: Backend) -> Sequence[Sequence[str]] | None:
    """Return the ways in which it can run a graph; None if it runs none."""
    # By its class: a wrapper that forwards unknown names would be tested past its own `run`.
    if issubclass(kind := type(backend), RunsGraphs):
        return cast(RunsGraphs, backend).graph_setups()
    bypassed = issubclass(kind, HoldsModels) and not kind.executes_as_it_runs()
    return () if issubclass(kind, DeviceMemory) and not bypassed else None


def run_graph(backend: Backend, graph: CaseGraph, inputs: Mapping[str, Array]) -> Sequence[Array]:
    """Run a graph by the runtime's own means, or else as a chain on its device."""
    if issubclass(type(backend), RunsGraphs):
        return cast(RunsGraphs, backend).run_graph(graph, inputs)
    device, held = cast(DeviceMemory, backend), dict[str, Any]()
    try:
        for name, array in {**inputs, **graph.constants}.items():
            held[name] = device.upload(array)
        for node in graph.nodes:
            outputs = device.execute(node.op, node.operands(held), node.attrs)
            held.update(zip(node.outputs, outputs, strict=True))
            for name in sorted(node.reads):  # as in a model, a later op may get its memory
                if graph.last_reads.get(name) is node:
                    device.release(held.pop(name))
        return [device.download(held[name]) for name in graph.outputs]
    finally:
        for tensor in held.values():
            device.release(tensor)


def suspect_passes(instance: Instance, case: Case) -> Iterator[Sequence[str]]:
    assert case.graph
    yield cast(NamesPasses, instance.backend).suspect_passes(case.graph, case.setup)


def fired_passes(instance: Instance, cases: Sequence[Case]) -> Iterator[set[str]]:
    """Yield, for each graph, the passes that change it and none before it."""
    backend, seen = cast(NamesPasses, instance.backend), set[str]()
    for case in cases:
        assert case.graph
        yield (fired := backend.fired_passes(case.graph, case.setup, seen))
        seen |= fired
