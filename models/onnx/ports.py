"""What a graph's inputs are: their shapes, and whether they index something or mask it."""

import re
from collections.abc import Iterator, Mapping

import onnx

from ...core.dtypes import DTYPES
from ...core.errors import UsageError
from .inputs import Port
from .program import Program, Step
from .weights import onnx_dtype_name

# Ops whose output holds values of their first input, or of any input for Concat.
_MOVING = frozenset(
    f"onnx.{name}"
    for name in (
        *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
        *("Slice", "Split", "Expand", "Tile", "Concat", "Gather"),
    )
)
_SAME_SHAPE = ("onnx.Identity", "onnx.Cast", "onnx.DequantizeLinear")
_MASK_DTYPES = DTYPES.keys() - {"string"}
_Sizes = tuple[int | None, ...]


def input_specs(graph: onnx.GraphProto, program: Program) -> list[Port]:
    """An input that has an initializer is a weight: older exporters list every weight so."""
    weights = {tensor.name for tensor in graph.initializer}
    ports = [port for port in graph.input if port.name not in weights]
    tracer = _Tracer(program, {v.name: _sizes(v) or () for v in (*graph.value_info, *ports)})
    specs = []
    for port in ports:
        if not port.type.HasField("tensor_type"):
            raise UsageError(f"the input {port.name!r} is not a tensor; export it with tensors")
        dtype = onnx_dtype_name(port.type.tensor_type.elem_type)
        limit = min(tracer.limits(port.name), default=None)
        if limit and dtype in ("int8", "uint8", "int16", "uint16"):
            limit = min(limit, 2 ** (int(dtype.partition("int")[2]) - 1))
        specs.append(
            Port(
                port.name,
                dtype,
                _sizes(port),
                categories=limit,
                axis_names=tuple(_axis_name(size) for size in port.type.tensor_type.shape.dim),
                is_mask=not limit and dtype in _MASK_DTYPES and "mask" in port.name.lower(),
            )
        )
    return specs


def _sizes(value: onnx.ValueInfoProto) -> _Sizes | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    sizes = (size.dim_value for size in value.type.tensor_type.shape.dim)
    return tuple(size if size > 0 else None for size in sizes)


def _axis_name(size: onnx.TensorShapeProto.Dimension) -> str:
    """Some exporters write "?" or "None" for a size that is tied to no other."""
    name = size.dim_param
    return name if re.search("[a-zA-Z]", name) and name != "None" else ""


class _Tracer:
    def __init__(self, program: Program, declared: Mapping[str, _Sizes]) -> None:
        self._shapes = dict(declared)
        self._constants = {n: x for part in program.nested() for n, x in part.constants.items()}
        self._shapes |= {name: x.shape for name, x in self._constants.items()}
        self._readers: dict[str, list[tuple[Step, str]]] = {}
        for step in (step for part in program.nested() for step in part.steps):
            for role, source in step.call.inputs.items():
                self._readers.setdefault(source, []).append((step, role))
            first = next(iter(step.call.inputs.values()), "")
            if step.call.op in _SAME_SHAPE and first in self._shapes:
                self._shapes[step.call.outputs[0]] = self._shapes[first]

    def limits(self, name: str) -> Iterator[int]:
        """The size of each axis that the values of the tensor `name` index."""
        waiting, seen = [name], {name}
        while waiting:
            for step, role in self._readers.get(waiting.pop(), ()):
                call = step.call
                if role == "indices":
                    yield self._indexed(step) or 1  # 0 is an index of any axis
                elif call.op in _MOVING and (role.isdigit() or role == next(iter(call.inputs))):
                    waiting += set(call.outputs) - seen
                    seen.update(call.outputs)

    def _indexed(self, step: Step) -> int | None:
        call = step.call
        if call.op == "onnx.OneHot":
            depth = self._constants.get(call.inputs.get("depth", ""))
            return None if depth is None else max(int(depth.item()), 1)
        sizes = self._shapes.get(call.inputs.get("data", ""), ())
        if call.op.endswith("ND"):
            return min((size or 1 for size in sizes), default=None)
        axis = call.attrs.get("axis", 0)
        return sizes[axis] if -len(sizes) <= axis < len(sizes) else None
