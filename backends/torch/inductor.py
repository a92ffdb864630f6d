"""Inductor, the compiler behind `torch.compile`, on the CPU."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

from ...models.pt2.program import Program
from ..onnx.packages import importing

with importing("torch"):
    import torch
    from torch._inductor import config, memory
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.graph import GraphLowering
    from torch._inductor.scheduler import BaseSchedulerNode

    from .compiling import CompilingBackend
    from .modules import Compiled
    from .programs import examples_of, first_line, module_of

# The generated code names the nodes that each line comes from. These lines call ATen.
_FALLBACK = re.compile(
    r"Source Nodes: \[(.*?)\].*\n(?:\s*#.*\n)*\s*(?:\w+ = )?(?:extern_kernels|torch\.ops|aten)\."
)
_STATEMENT = re.compile(r"\bs(\d+)_ = ")


class Inductor(CompilingBackend):
    name = "inductor"
    host = "ATen's eager kernels"
    runs_together = True

    def __init__(self) -> None:
        config.compile_threads = 1
        # A graph from the cache would keep the names of the nodes that it was first compiled from.
        config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
        super().__init__()

    def why_not(self, error: Exception) -> str:
        return f"{first_line(error)}; it needs a C++ compiler, such as g++, and Python's headers"

    def compile_joined(self, programs: Sequence[Program]) -> Compiled:
        reorder = memory.reorder_for_peak_memory  # the last pass to choose a schedule
        with patch.object(memory, reorder.__name__, lambda *a, **k: _in_stages(reorder(*a, **k))):
            return super().compile_joined(programs)

    def compile(self, program: Program) -> Compiled:
        examples, codes, statements = examples_of(program), list[str](), dict[str, int]()
        for tensor, spec in zip(examples, program.inputs.values(), strict=True):
            for axis in (axis for axis, size in enumerate(spec.sizes) if size.symbol):
                torch._dynamo.maybe_mark_dynamic(tensor, axis)

        def inductor(module: torch.fx.GraphModule, inputs: Any) -> Any:
            """Note the statement behind each of Dynamo's nodes, and go on as by default."""
            for node in module.graph.nodes:
                if found := _STATEMENT.search(node.meta.get("stack_trace") or ""):
                    statements[node.name] = int(found[1])
            return compile_fx(module, inputs)

        # Each module has code of its own, so Dynamo's limit on recompiling one isn't reached.
        forward = module_of(program).forward
        function = torch.no_grad()(
            torch.compile(forward, backend=inductor, fullgraph=True, dynamic=False)
        )
        GraphLowering.save_output_code = codes.append
        try:
            function(*examples)
        finally:
            GraphLowering.save_output_code = None
        # The nodes before the last only lead up to the call.
        names = (listed.rpartition(", ")[2] for listed in _FALLBACK.findall("\n".join(codes)))
        on_host = {statements[name] for name in names if name in statements}
        return Compiled(lambda inputs: function(*inputs), on_host)


def _in_stages(schedule: list[BaseSchedulerNode]) -> list[BaseSchedulerNode]:
    """Interleave the cases so that Inductor's loops and its calls to ATen each come in runs.

    Each call to ATen ends a C++ file, and each file costs a second to compile, whatever it holds.
    A case's own nodes keep the order that Inductor chose, since that is under test.
    """
    case_of, latest, stages = _cases_in(schedule), Counter[int](), dict[str, int]()
    for node in schedule:
        case = case_of[name := node.get_first_name()]
        latest[case] += latest[case] % 2 != node.is_extern()  # the calls are in the odd stages
        stages[name] = latest[case]
    return sorted(schedule, key=lambda node: stages[node.get_first_name()])


def _cases_in(schedule: list[BaseSchedulerNode]) -> dict[str, int]:
    """Number the groups of nodes that share no buffer and wait for no other, by their names."""
    groups: list[set[str]] = []
    for node in schedule:
        buffers = (dependency.name for dependency in node.read_writes.reads_and_writes())
        names = {*node.get_operation_names(), *node.ancestors, *buffers}
        apart = [group for group in groups if names.isdisjoint(group)]
        groups = [*apart, names.union(*(group for group in groups if not names.isdisjoint(group)))]
    return {name: number for number, group in enumerate(groups) for name in group}
