"""LiteRT's interpreter: with its own kernels, and with the XNNPACK delegate."""

from collections.abc import Sequence, Set as AbstractSet

from ...core import Case
from ...core.errors import Unsupported, unknown
from ...models.source import ModelSource
from ..onnx.packages import importing

with importing("ai_edge_litert"):
    from ...models.tflite.from_case import Type, unshaped_results
    from ...models.tflite.model import program_in
    from ...models.tflite.program import Runnable
    from .base import LiteRt, Session
    from .delegates import CUSTOM_OPS, Delegate
    from .interpreter import KERNELS, WITH_XNNPACK, Interpreted


_EXAMPLES = 200
_HUNG = 0.25  # CPU seconds. The slowest small case takes 7 ms, and one of a model's size 32 ms


class LiteRtCpu(LiteRt):
    """The interpreter's own kernels, with no delegate."""

    name = "litert-cpu"
    default_examples, hung_after_cpu_seconds = _EXAMPLES, _HUNG

    def __init__(self, kernels: str = "optimized") -> None:
        if kernels not in KERNELS:
            raise unknown("kernels", kernels, KERNELS)
        self._kernels = KERNELS[kernels]

    def ops(self) -> AbstractSet[str]:
        return super().ops() - CUSTOM_OPS

    def session(self, runnable: Runnable) -> Session:
        return Interpreted(runnable, self._kernels)

    def result_types(self, case: Case) -> list[Type]:
        return unshaped_results(case)


class LiteRtXnnpack(Delegate):
    """The XNNPACK delegate, which an interpreter applies by default."""

    name = "litert-xnnpack"
    default_examples, hung_after_cpu_seconds = _EXAMPLES, _HUNG
    rare_dtypes = frozenset({"int32", "int64", "int16", "bool"})

    def session(self, runnable: Runnable) -> Interpreted:
        return Interpreted(runnable, WITH_XNNPACK)

    def delegated_session(self, runnable: Runnable, *, is_node: bool) -> Session:
        taken = (session := self.session(runnable)).delegated()
        if not any(taken) and not is_node:
            raise Unsupported("it leaves this to the interpreter's kernels")
        self.on_host = not taken[-1]
        return session

    def host_nodes(self, source: ModelSource, /) -> Sequence[tuple[str, str]]:
        """Return the nodes that it leaves, and those of other subgraphs, which it may leave."""
        program = program_in(source.data)
        taken = self.session(program.runnable).delegated()
        return [(x.node, x.op) for x in program.operators if x.place[0] or not taken[x.place[1]]]
