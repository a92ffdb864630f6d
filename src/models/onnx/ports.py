"""What a graph's inputs are: their shapes, and what the nodes that read them tell of them."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from ...core import Array
from ...core.errors import UsageError
from ..model import InputSpec
from .configuration import cache_sizes
from .meanings import is_cache, with_meanings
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
_KEEPING_AXES = frozenset(
    f"onnx.{name}"
    for name in (
        *("Identity", "Cast", "Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize", "Relu"),
        *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "BatchNormalization"),
    )
)
_CONVOLUTIONS = ("onnx.Conv", "onnx.ConvInteger", "onnx.QLinearConv")
_RECURRENT = ("onnx.LSTM", "onnx.GRU", "onnx.RNN")
# It takes each sequence's length from the mask, and leaves the outputs of padding open.
_WITHOUT_PADDING = "com.microsoft.GroupQueryAttention"
_INDEXING = ("indices", "target", "labels")
_HEAD_AXIS = "head|kv_cache_dim|embed|hidden"
_Sizes = tuple[int | None, ...]


def input_specs(graph: onnx.GraphProto, program: Program, path: Path | None) -> list[InputSpec]:
    """Return the model's inputs, less the weights that older exporters list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    ports = [port for port in graph.input if port.name not in weights]
    declared = {
        value.name: _sizes(value) or () for value in (*graph.value_info, *graph.output, *ports)
    }
    tracer, configured = _Tracer(program, declared), cache(cache_sizes)
    specs = []
    for port in ports:
        if not port.type.HasField("tensor_type"):
            raise UsageError(f"the input {port.name!r} is not a tensor; export it with tensors")
        dtype = onnx_dtype_name(port.type.tensor_type.elem_type)
        limit = min(tracer.limits(port.name), default=None)
        if limit and dtype in ("int8", "uint8", "int16", "uint16"):
            limit = min(limit, 2 ** (int(dtype.partition("int")[2]) - 1))
        shape = _sizes(port)
        suggested, channels = list(shape or ()), None
        for axis, size, of_picture in tracer.widths(port.name, len(suggested)):
            suggested[axis] = size
            channels = axis if of_picture else channels
        names = tuple(_axis_name(size) for size in port.type.tensor_type.shape.dim)
        for axis, name in enumerate(names if len(names) == 4 and channels is None else ()):
            if "channel" in name.lower():
                suggested[axis], channels = 3, axis
        if is_cache(port.name) and len(suggested) == 4:
            for axis in (axis for axis in (1, 3) if suggested[axis] is None):
                if re.search(_HEAD_AXIS, names[axis].lower()):
                    suggested[axis] = configured(path).get(axis)
        specs.append(
            InputSpec(port.name, dtype, shape, tuple(suggested), (), limit, channels, names)
        )
    pads = all(step.call.op != _WITHOUT_PADDING for p in program.nested() for step in p.nodes)
    return with_meanings(specs, pads=pads)


def _sizes(value: onnx.ValueInfoProto) -> _Sizes | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None
        for size in value.type.tensor_type.shape.dim
    )


def _axis_name(size: onnx.TensorShapeProto.Dimension) -> str:
    """Return an axis's name; none for the "?" or "None" by which some exporters mean no name."""
    name = size.dim_param
    return name if re.search("[a-zA-Z]", name) and name != "None" else ""


def _counts_up(values: Array) -> bool:
    return values.size > 2 and np.array_equal(values.ravel(), np.arange(values.size))


class _Tracer:
    def __init__(self, program: Program, declared: Mapping[str, _Sizes]) -> None:
        self._shapes = dict(declared)
        self._constants = {n: x for part in program.nested() for n, x in part.constants.items()}
        self._shapes |= {name: x.shape for name, x in self._constants.items()}
        self._readers: dict[str, list[tuple[Step, str]]] = {}
        for step in (step for part in program.nested() for step in part.nodes):
            for role, source in () if step.opaque or step.branches else step.call.inputs.items():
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
                if role in _INDEXING or (role.endswith("_ids") and "Embed" in call.op):
                    yield self._indexed(step, role) or 1  # 0 is an index of any axis
                elif call.op == "onnx.Equal":  # with 0, 1, 2, …, it is a one-hot encoding
                    rows = (self._constants.get(source) for source in call.inputs.values())
                    yield from (row.size for row in rows if row is not None and _counts_up(row))
                elif call.op in _MOVING and (role.isdigit() or role == next(iter(call.inputs))):
                    waiting += set(call.outputs) - seen
                    seen.update(call.outputs)

    def widths(self, name: str, rank: int) -> Iterator[tuple[int, int, bool]]:
        """Yield each axis whose size follows from weights, the size, and whether it has colours."""
        waiting, seen = [(name, list(range(rank)))] if rank else [], {name}
        while waiting:
            tensor, axes = waiting.pop()  # for each of its axes, that of the input
            for step, role in self._readers.get(tensor, ()):
                call, is_first = step.call, role == next(iter(step.call.inputs))
                named = (call.inputs[key] for key in ("W", "w", "B") if key in call.inputs)
                weights = self._shapes.get(next(named, ""), ()) if is_first else ()
                if call.op in _CONVOLUTIONS and len(weights) == rank and weights[1]:
                    yield axes[1], weights[1] * call.attrs.get("group", 1), rank == 4
                elif call.op == "onnx.MatMul" and len(weights) == 2 and weights[0]:
                    yield axes[-1], weights[0], False
                elif call.op == "onnx.Gemm" and len(weights) == 2 and all(weights):
                    inner = weights[bool(call.attrs.get("transB"))]
                    yield axes[0 if call.attrs.get("transA") else -1], inner or 0, False
                elif role in ("past_key", "past_value") and (heads := call.attrs.get("num_heads")):
                    if width := (self._shapes.get(call.outputs[0]) or (None,))[-1]:
                        to_a_byte = 2 if call.attrs.get("kv_cache_bit_width") == 4 else 1
                        yield axes[-1], width // heads // to_a_byte, False
                elif call.op in _RECURRENT and len(weights) == 3 and weights[2]:
                    yield axes[-1], weights[2], False
                elif call.outputs[0] not in seen and call.op in (*_KEEPING_AXES, "onnx.Transpose"):
                    turned = call.op == "onnx.Transpose"
                    order = call.attrs.get("perm", range(rank)[:: -1 if turned else 1])
                    if sorted(order) == list(range(rank)):
                        seen.add(call.outputs[0])
                        waiting.append((call.outputs[0], [axes[place] for place in order]))

    def _indexed(self, step: Step, role: str) -> int | None:
        call = step.call
        if role in ("target", "labels"):  # of a loss, whose classes lie along axis 1
            return next(iter(self._shapes.get(next(iter(call.inputs.values())), ())[1:]), None)
        if role != "indices":  # a fused embedding, whose tables are named for their indices
            table = f"{role.removesuffix('_ids').replace('input', 'word')}_embedding"
            return next(iter(self._shapes.get(call.inputs.get(table, ""), ())), None)
        if call.op == "onnx.OneHot":
            depth = self._constants.get(call.inputs.get("depth", ""))
            return None if depth is None else max(int(depth.item()), 1)
        sizes = self._shapes.get(call.inputs.get("data", ""), ())
        if call.op.endswith("ND"):
            return min((size or 1 for size in sizes), default=None)
        axis = call.attrs.get("axis", call.attrs.get("gather_axis", 0))
        return sizes[axis] if -len(sizes) <= axis < len(sizes) else None
