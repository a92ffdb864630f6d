"""An operator of a file as a call of a registered op."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...core import Array
from ...core.errors import InvalidCall, UncoveredCall
from ...reference.op import Op, require_covered
from ...reference.registry import get_op
from ...reference.tflite.layouts import LEVELS, RESULT, Layout, layouts
from .program import Operator, Tensor

# Options that only repeat what the tensors say, or choose among kernels that mean the same.
_IMPLIED = frozenset(
    {"values_count", "num", "num_splits", "depth_multiplier", "in_data_type", "out_data_type"}
    | {"new_shape", "pot_scale_int16", "quantized_bias_type"}
)


def operands_of(node: Operator) -> dict[str, str]:
    """Return the names of a node's tensors, by the op's inputs and attributes."""
    ports = layouts()[node.op].operands or list(map(str, range(len(node.inputs))))
    require_covered(len(node.inputs) <= len(ports), f"inputs: are more than {len(ports)}")
    given = zip(ports, node.inputs, strict=False)
    return {port: name for port, name in given if name and port not in layouts()[node.op].states}


def registered_call(
    node: Operator, tensors: Mapping[str, Tensor], values: Mapping[str, Any]
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the inputs and attributes of a node's call. Raises UncoveredCall."""
    require_covered(not node.is_custom, "it is a custom op")
    require_covered(node.op in layouts(), "its op has no reference")
    layout, op, operands = layouts()[node.op], get_op(node.op), operands_of(node)
    for tensor in (tensors[name] for name in (*operands.values(), *node.outputs)):
        require_covered(not tensor.unknown, f"a tensor has {tensor.unknown}")
    declared, first = op.signature.attrs, tensors[node.outputs[0]]
    wanted = declared.keys() | (node.changed - _IMPLIED)
    attrs = {name: value for name, value in node.options.items() if name in wanted}
    if "new_shape" in node.options and np.ndim(values.get(operands.get("shape", ""), 0)) != 1:
        attrs["shape"] = node.options["new_shape"]
        operands.pop("shape", None)
    for name in operands.keys() & layout.parameters:
        attrs[name] = _parameter(op, name, values[operands.pop(name)])
    attrs |= {"dtype": first.dtype} if "dtype" in declared else {}
    attrs |= tensors[node.inputs[0]].sparsity if "block_map" in declared else {}
    ported = [*operands.items(), *((RESULT, name) for name in node.outputs)]
    attrs |= _quantization(layout, [(port, tensors[name]) for port, name in ported])
    return {port: values[name] for port, name in operands.items()}, attrs


def _parameter(op: Op, name: str, x: Array) -> Any:
    """Return a tensor as an attribute. A file may hold one number as a scalar or as a vector."""
    for value in (x.tolist(), x.ravel().tolist(), *x.ravel().tolist()[: int(x.size == 1)]):
        with suppress(InvalidCall):
            return op.signature.attrs[name].convert(value)
    raise UncoveredCall(f"attrs.{name}: has the shape {list(x.shape)}")


def _quantization(layout: Layout, tensors: list[tuple[str, Tensor]]) -> dict[str, Any]:
    """Return the attributes that say what a call's integers stand for."""
    attrs: dict[str, Any] = {}
    for port, tensor in tensors:
        if not (stated := tensor.quantization) or tensor.dtype not in LEVELS:
            continue
        scales, prefix = list(stated.scales), layout.prefix_of(port)
        attrs[f"{prefix}scale"] = scales if port == "filter" or scales[1:] else scales[0]
        attrs[f"{prefix}zero_point"] = stated.zero_point
        attrs |= {"quantized_dimension": stated.axis} if stated.axis and port != "filter" else {}
    if not layout.quantization:
        return {}
    for port, tensor in tensors:
        own, stated = tensor.quantization, layout.quantization_of(port, attrs)
        if own and stated and port == "bias":
            is_usual = not own.zero_point and np.allclose(own.scales, stated.scales, 1e-6, 0)
            require_covered(is_usual, "its bias has another scale than the specification's")
        elif own and tensor.dtype in LEVELS:
            require_covered(own == stated, "its tensors aren't quantised as the specification says")
    return attrs
