"""Inductor, the compiler behind `torch.compile`, on the CPU."""

import re
from collections.abc import Sequence

from ...models.pt2.program import Program
from ..onnx.packages import importing

with importing("torch"):
    import torch
    from torch._inductor import config
    from torch._inductor.graph import GraphLowering

    from .compiling import Compiled, CompilingBackend
    from .programs import examples_of, first_line, module_of

# The generated code names the nodes that each line comes from. These lines call ATen.
_FALLBACK = re.compile(
    r"Source Nodes: \[(.*?)\].*\n(?:\s*#.*\n)*\s*(?:\w+ = )?(?:extern_kernels|torch\.ops|aten)\."
)
_STATEMENT = re.compile(r"\bs(\d+)_")


class Inductor(CompilingBackend):
    name = "inductor"
    host = "ATen's eager kernels"

    def __init__(self) -> None:
        config.compile_threads = 1
        # A graph from the cache would keep the names of the nodes that it was first compiled from.
        config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
        super().__init__()

    def why_not(self, error: Exception) -> str:
        return f"{first_line(error)}; it needs a C++ compiler, such as g++, and Python's headers"

    def compile(self, program: Program) -> Compiled:
        examples, sources = examples_of(program), list[str]()
        for tensor, spec in zip(examples, program.inputs.values(), strict=True):
            for axis in (axis for axis, size in enumerate(spec.sizes) if size.symbol):
                torch._dynamo.maybe_mark_dynamic(tensor, axis)
        # Each module has code of its own, so Dynamo's limit on recompiling one isn't reached.
        function = torch.compile(module_of(program).forward, fullgraph=True, dynamic=False)

        def run(inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
            with torch.no_grad():
                outputs: Sequence[torch.Tensor] = function(*inputs)
            return outputs

        GraphLowering.save_output_code = sources.append
        try:
            run(examples)
        finally:
            GraphLowering.save_output_code = None
        named = " ".join(_FALLBACK.findall("\n".join(sources)))
        return Compiled(run, set(map(int, _STATEMENT.findall(named))))
