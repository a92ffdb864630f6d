"""ExecuTorch: its portable kernels, and its XNNPACK delegate."""

import re
import sys
from collections.abc import Iterator, Sequence, Set as AbstractSet
from contextlib import redirect_stderr
from dataclasses import replace
from functools import cache
from typing import Any

from ...core.errors import Unavailable, Unsupported
from ...core.stderr import stderr_to_file
from ...core.text import one_line
from ...models.pt2.aliasing import MAY_VIEW, VIEWS
from ...models.pt2.from_case import CHANNELS_LAST
from ...models.pt2.program import Program
from ..base import ModelSupport
from ..onnx.packages import importing

with importing("executorch", "torch"):
    import executorch  # noqa: F401 - to tell its absence from a release that doesn't fit
    import torch
    from torch.export.graph_signature import OutputKind

    from .base import overload_of
    from .compiling import CompilingBackend, Refused, conflict_of
    from .modules import Compiled
    from .programs import exported, first_line, mark_of, statements_of

try:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
    from executorch.exir._serialize._serialize import serialize_for_executorch
    from executorch.exir.schema import Instruction, KernelCall, MoveCall
    from executorch.exir.verification.arg_validator import EdgeOpArgValidator
    from executorch.runtime import Runtime
except (ImportError, OSError, AttributeError):
    if conflict := conflict_of(["executorch"]):
        raise Unavailable(conflict) from None
    raise

_INSTRUCTION = re.compile(r"KernelCall failed at instruction \d+:(\d+)")
_LOGGED = re.compile(r"^\[[^\]]*\] *(?:In function \w+\(\), )?", re.MULTILINE)
# Deliberate refusals: of a layout, a dtype or a form, and its codes for what isn't supported and
# for a missing kernel. Any other check that fails on a valid call is a finding.
_REFUSAL = re.compile(
    r"dim[ _]order|Unhandled dtype|common_type == a_type|supported (yet|for now)|0x1[04]\b"
)
_UNLOWERED = re.compile(r"not in Core ATen opset|Missing out variants|mismatched dtypes")
_NOT_KERNELS = ("getitem", "alloc", "view", "executorch_call_delegate")
# The ops that reach the delegate only as others, which its partitioner lists.
_COMPOSITES = """adaptive_avg_pool2d batch_norm conv1d conv2d conv_transpose1d conv_transpose2d
chunk clamp_max clamp_min flatten hardsigmoid matmul max_pool1d narrow pad relu6 reshape silu
softmax split square stack t transpose unflatten _native_batch_norm_legit
scaled_dot_product_attention"""


class ExecuTorch(CompilingBackend):
    """The kernels of ExecuTorch's wheel: portable ones, of which about 20 are optimised."""

    name = "executorch"
    packages = ("executorch",)
    layouts: Sequence[str] = (CHANNELS_LAST,)  # its tensors have no strides of their own

    def __init__(self) -> None:
        _validate_lists_by_one_row()
        super().__init__()

    def partitioners(self) -> list[Any]:
        return []

    def ops(self) -> AbstractSet[str]:
        return set(filter(_has_kernels, super().ops()))

    def compile(self, program: Program) -> Compiled:
        try:
            edge = to_edge_transform_and_lower(exported(program), partitioner=self.partitioners())
            on_host, taken = _placement(edge.exported_program().graph_module)
            lowered = edge.to_executorch()
        except Exception as error:
            if not _UNLOWERED.search(str(error)):
                raise
            raise Unsupported(first_line(error)) from error
        method = _Method(lowered)
        compiled = Compiled(method.run, load=method.load, skip_failed=method.skip_failed)
        return replace(compiled, on_host=on_host, taken=taken) if self.host else compiled


class Xnnpack(ExecuTorch):
    name = "executorch-xnnpack"
    host = "the portable kernels"
    holds_weights = True
    layouts = ()  # only graphs get another: one delegate runs all the calls of a module, or none
    rare_dtypes = frozenset({"bfloat16", "float64", "int64", "int32", "uint8", "bool"})

    def partitioners(self) -> list[Any]:
        return [XnnpackPartitioner()]

    def ops(self) -> AbstractSet[str]:
        listed = XnnpackPartitioner().target_partitioner_configs
        names = {name.partition(".")[0].removesuffix("_copy") for name in listed}
        names.update(_COMPOSITES.split())
        return {op for op in super().ops() if op.split(".")[1] in names}

    def model_support(self, model_format: str, ops: AbstractSet[str]) -> ModelSupport:
        """Say what is missing even from the portable kernels, which take the rest of a model."""
        return ModelSupport(
            frozenset(ops) - ExecuTorch.ops(self), model_format in self.model_formats
        )


@cache
def _validate_lists_by_one_row() -> None:
    """Show the verifier one row of the first tensor that an op such as `split` gives.

    It wants only their dtype, but indexes every row for it, which takes seconds on a long axis.
    """
    validate = EdgeOpArgValidator.call_function

    def by_one_row(validator: Any, *call: Any) -> Any:
        meta = validator.node.meta
        first = whole[0] if isinstance(whole := meta.get("val"), list) and whole else None
        rows = first.shape[0] if isinstance(first, torch.Tensor) and first.ndim else None
        if not isinstance(rows, int):  # slicing a free size would constrain it
            return validate(validator, *call)
        meta["val"] = [whole[0][:1], *whole[1:]]
        try:
            return validate(validator, *call)
        finally:
            meta["val"] = whole

    EdgeOpArgValidator.call_function = by_one_row


@cache
def _kernels() -> frozenset[str]:
    return frozenset(Runtime.get().operator_registry.operator_names)


@cache
def _has_kernels(op: str) -> bool:
    """Say whether an op has a kernel, or is lowered to others. Those are checked when it is."""
    overload, name = overload_of(op), op.split(".")[1]
    if torch.Tag.core not in overload.tags or name in VIEWS | MAY_VIEW:
        return True
    if overload in _decompositions() or name in ("scalar_tensor", "_to_copy", "copy", "clone"):
        return True
    return any(kernel.partition(".")[0] == f"aten::{name}" for kernel in _kernels())


@cache
def _decompositions() -> AbstractSet[Any]:
    return set(torch.export.default_decompositions().keys())


def _calls(module: Any) -> Iterator[Any]:
    for node in module.graph.nodes:
        if node.op == "call_function" and getattr(node.target, "__name__", "") not in _NOT_KERNELS:
            yield node


def _placement(module: Any) -> tuple[set[int], set[int]]:
    """Return the statements that the portable kernels compute, and those that a delegate does."""
    delegates = (x.original_module for x in module.children() if hasattr(x, "original_module"))
    taken = {n for each in delegates for node in _calls(each) for n in statements_of(node)}
    left = [node for node in _calls(module) if statements_of(node)]
    # It may move the operands of a delegated op, which is still the delegate's.
    computing = (
        node for node in left if not re.search("_copy|clone|full", str(node.target.__name__))
    )
    on_host = {n for node in computing for n in statements_of(node)}
    return on_host | {n for node in left for n in statements_of(node)} - taken, taken


class _Method:
    """A lowered program in the runtime. The causes of its errors are in its log."""

    def __init__(self, lowered: Any) -> None:
        final = lowered.exported_program()
        self._lowered, self._plan = lowered, lowered.executorch_program.execution_plan[0]
        self._buffer, self._method = lowered.buffer, None
        self._failed: list[int] = []  # instructions
        inputs = list(final.graph_signature.user_inputs)
        self._written = [  # for each output, the input that it is the final value of
            inputs.index(spec.target) if spec.target else None
            for spec in final.graph_signature.output_specs
            if spec.kind in (OutputKind.USER_INPUT_MUTATION, OutputKind.USER_OUTPUT)
        ]
        # Emitting a kernel's call leaves the number of its instruction as its node's debug handle.
        self._sources = {
            node.meta.get("debug_handle"): statements_of(node)
            for node in _calls(final.graph_module)
            if isinstance(node.target, torch._ops.OpOverload)
        }

    def load(self) -> Any:
        if self._method is None:
            if missing := dict(self._missing_kernels()):
                self._failed = list(missing)
                by_statement = {n: missing[at] for at in missing for n in self._sources.get(at, ())}
                raise (
                    Refused(by_statement)
                    if by_statement
                    else Unsupported("; ".join(missing.values()))
                )
            self._program = Runtime.get().load_program(self._buffer)  # it must outlive its method
            self._method = self._logged(self._program.load_method, "forward")
        return self._method

    def _missing_kernels(self) -> Iterator[tuple[int, str]]:
        for at, instruction in enumerate(self._plan.chains[0].instructions):
            if isinstance(call := instruction.instr_args, KernelCall):
                operator = self._plan.operators[call.op_index]
                kernel = f"{operator.name}.{operator.overload}".removesuffix(".")
                if kernel not in _kernels():
                    yield at, f"it has no kernel {kernel}"

    def skip_failed(self) -> bool:
        """Blank out the instructions that failed, which costs far less than lowering again.

        Their statements' other instructions stay, since lowering lets statements share some.
        """
        lowered, instructions = self._lowered, self._plan.chains[0].instructions
        if not self._failed or not all(map(self._sources.get, self._failed)):
            return False
        while self._failed:
            instructions[self._failed.pop()] = Instruction(MoveCall(0, 0))
        parts = lowered._emitter_output, ExecutorchBackendConfig(), lowered._data_serializer
        self._buffer = bytes(serialize_for_executorch(*parts, lowered._named_data)[0])
        return True

    def run(self, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Run it. The runtime gives an input that was written as a further output."""
        returned, outputs = [], self._logged(self.load().execute, inputs)
        for place, output in zip(self._written, outputs, strict=True):
            if place is None:
                returned.append(output)
            else:
                inputs[place].copy_(output)
        return returned

    def _logged(self, call: Any, argument: Any) -> Any:
        # Its bindings write the log through `sys.stderr`, which a host may have replaced.
        with stderr_to_file() as log, redirect_stderr(sys.__stderr__):
            try:
                return call(argument)
            except RuntimeError as error:
                log.seek(0)
                text, message = log.read().decode(errors="replace"), str(error)
        self._method = None  # after an error it stays at the instruction that failed
        lines = (x for x in _LOGGED.sub("", text).splitlines() if "cpuinfo" not in x.lower())
        reason = one_line(next(lines, message), 200)
        self._failed = list(map(int, _INSTRUCTION.findall(text)[:1]))
        blamed = {n for at in self._failed for n in self._sources.get(at, ())}
        if _REFUSAL.search(text + message):
            raise Refused(dict.fromkeys(blamed, reason)) if blamed else Unsupported(reason)
        fault = RuntimeError(reason)
        fault.add_note("\n".join(map(mark_of, blamed)))
        raise fault
