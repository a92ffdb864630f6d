"""An ONNX model in core ops, for the backends that have only those.

A node that has no lowering stays a call of its `onnx.*` op, which such a backend is then missing.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence, Set as AbstractSet
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core import Array, Case, Tensors, dtype_name, dtype_of
from ...core.errors import InvalidCall
from ...reference.machine import Machine, Tensor
from ...reference.onnx.dtypes import DATA_TYPES
from ...reference.registry import evaluate, get_op
from ..model import Model, Steps, Wire
from . import lower_math, lower_shapes, lower_windows  # noqa: F401
from .execution import Execution
from .lowering import CORE_DTYPES, KERNELS, LOWERINGS, CoreOps, NoLowering, only_if
from .opsets import NodeCall
from .program import Program

_FOLDED_SIZE = 64  # elements; shapes, axes and the like are far smaller
_MEASURING = ("onnx.Shape", "onnx.Size")
_GENERATING = ("onnx.ConstantOfShape", "onnx.Range")
_FILTERED = ("onnx.Conv", "onnx.ConvTranspose")
# The ops whose integer results may be larger than their inputs.
_GROWING = frozenset(
    f"onnx.{name}"
    for name in (
        *("Abs", "Neg", "Add", "Sub", "Mul", "Div", "Pow", "Sum", "Cast", "CastLike", "CumSum"),
        *("MatMul", "Gemm", "Einsum", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare"),
    )
)


@dataclass(frozen=True)
class Value:
    tensor: Tensor  # integers of any width are int32 here, if they fit
    dtype: str  # in the ONNX model
    known: bool = False  # it follows from constants and shapes, and is on the host
    taps_first: Array | None = None  # of a constant filter, in the layout of core ops


def _fits(array: Array) -> bool:
    return not array.size or (int(array.min()) >= -(2**31) and int(array.max()) < 2**31)


def narrowed(array: Array, *, known: bool = False) -> Value:
    """Return a tensor in a dtype of the core ops. One on a device is left as it is."""
    narrow = dtype_of(array).is_integer and array.dtype != np.int32 and _fits(array)
    return Value(array.astype(np.int32, copy=False) if narrow else array, dtype_name(array), known)


class LoweredExecution(Execution):
    def tensor(self, value: Value) -> Tensor:
        return value.tensor

    def value(self, array: Array) -> Value:
        return narrowed(array)

    def array(self, value: Value) -> Array:
        array = self.machine.read(value.tensor)
        return array.astype(value.dtype, copy=False) if dtype_of(array).is_integer else array

    def apply(self, call: NodeCall, inputs: Mapping[str, Value]) -> list[Value]:
        inputs = {**inputs, **{n: narrowed(x, known=True) for n, x in call.constants.items()}}
        if (folded := self._folded(call, inputs)) is not None:
            return [narrowed(x, known=True) for x in folded]
        try:
            return self._lowered(call, inputs)
        except (NoLowering, InvalidCall):
            outputs = self.machine.call(call.op, self._arrays(inputs), call.attrs)
            return [narrowed(self.machine.read(x)) for x in outputs]

    def _arrays(self, inputs: Mapping[str, Value]) -> dict[str, Array]:
        return {name: self.array(value) for name, value in inputs.items()}

    def _folded(self, call: NodeCall, inputs: Mapping[str, Value]) -> list[Array] | None:
        """Compute a step on the host if it is arithmetic on shapes, as a runtime does."""
        if call.op in _MEASURING:
            blank = np.broadcast_to(False, inputs["data"].tensor.shape)
            return evaluate(call.op, {"data": blank}, call.attrs)
        small = (v.known and np.prod(v.tensor.shape) <= _FOLDED_SIZE for v in inputs.values())
        if call.op in _GENERATING or all(small):
            return evaluate(call.op, self._arrays(inputs), call.attrs)
        return None

    def _lowered(self, call: NodeCall, inputs: Mapping[str, Value]) -> list[Value]:
        only_if(call.op in LOWERINGS)
        op, given = get_op(call.op), {name: value.tensor for name, value in inputs.items()}
        tensors: Any = given
        case = op.complete(Case(call.op, tensors, call.attrs))
        attrs, dtype = dict(case.attrs), _integer_dtype(case, inputs)
        if call.op in _GROWING and dtype == "int64":
            self._require_fit(call, inputs)
        if call.op in _FILTERED:
            attrs["taps_first"] = inputs["W"].taps_first
        if call.op.startswith("onnx.Cast"):
            attrs["to"] = dtype
        names = (
            list(case.inputs) if op.signature.variadic else [p.name for p in op.signature.inputs]
        )
        ops = CoreOps(self.machine, (value.tensor for value in inputs.values() if value.known))
        result = LOWERINGS[call.op](ops, attrs, *map(given.get, names))
        outputs = result if isinstance(result, list) else [result]
        dtypes = [dtype, "int64"] if call.op == "onnx.TopK" else [dtype] * len(outputs)
        return [
            Value(x, wide if x.dtype == np.int32 else dtype_name(x))
            for x, wide in zip(outputs, dtypes, strict=True)
        ]

    def _require_fit(self, call: NodeCall, inputs: Mapping[str, Value]) -> None:
        """Refuse integers that don't fit int32. Only the reference's run, the first, checks."""
        if all(isinstance(value.tensor, np.ndarray) for value in inputs.values()):
            only_if(all(map(_fits, evaluate(call.op, self._arrays(inputs), call.attrs))))


def _integer_dtype(case: Case, inputs: Mapping[str, Value]) -> str:
    """The ONNX dtype of the first output, if that is an integer or the result of a cast."""
    if case.op in ("onnx.ArgMax", "onnx.ArgMin"):
        return "int64"
    if case.op == "onnx.Cast":
        return DATA_TYPES[case.attrs["to"]]
    source = {"onnx.Where": "X", "onnx.CastLike": "target_type"}.get(case.op)
    return inputs[source or next(iter(case.inputs))].dtype


def _prepared(program: Program) -> Program:
    """Return the program with its constants as core ops take them, as a converter would."""
    constants = {name: narrowed(x, known=True) for name, x in program.constants.items()}
    for step in program.nodes:
        name = step.call.inputs.get("W", "")
        if step.call.op in _FILTERED and name in constants:
            filters = np.moveaxis(program.constants[name], (0, 1), (-1, -2))
            constants[name] = replace(constants[name], taps_first=np.ascontiguousarray(filters))
    steps = [replace(s, branches=tuple(map(_prepared, s.branches))) for s in program.nodes]
    return replace(program, nodes=steps, constants=constants)


class LoweredModel(Model):
    def __init__(self, original: Model, program: Program) -> None:
        self.label, self.inputs, self.sources = original.label, original.inputs, original.sources
        # No runtime's own loader takes this form, so it runs op by op.
        self.source = replace(original.source, format="onnx-lowered", data=b"")
        self._program, self.pinned = _prepared(program), original.pinned
        self._steering = original.steering()

    def steps(self, machine: Machine, feeds: Tensors) -> Steps:
        execution = LoweredExecution(machine)
        values = {name: narrowed(x) for name, x in feeds.items()}
        results = yield from execution.run(self._program, values)
        return dict(zip(self._program.outputs, map(execution.array, results), strict=True))

    def weights(self) -> Iterable[Array]:
        values = (v for program in self._program.nested() for v in program.constants.values())
        arrays = (v.tensor if v.taps_first is None else v.taps_first for v in values)
        # Most of the scalars and short vectors of integers are shapes, which stay on the host.
        return [
            x
            for x in arrays
            if dtype_name(x) in CORE_DTYPES and (dtype_of(x).is_float or x.size > _FOLDED_SIZE)
        ]

    def steering(self) -> tuple[AbstractSet[str], list[float]]:
        return self._steering

    def node_names(self) -> Iterable[str]:
        return [step.node for program in self._program.nested() for step in program.nodes]

    def wiring(self) -> Sequence[Wire]:
        return self._program.wiring()

    def exposing(self, wires: Mapping[str, Tensor], *, alone: bool = False) -> Model:
        other, outputs = copy.copy(self), () if alone else self._program.outputs
        other._program = self._program.giving(tuple(dict.fromkeys([*outputs, *wires])))
        return other

    def conditional_ops(self) -> Iterable[tuple[str, str]]:
        _, *branches = self._program.nested()
        for step in (step for branch in branches for step in branch.nodes if not step.branches):
            if (op := step.call.op) in KERNELS:
                yield step.node, KERNELS[op]
            elif op not in (*LOWERINGS, *_MEASURING, *_GENERATING):
                yield step.node, op
