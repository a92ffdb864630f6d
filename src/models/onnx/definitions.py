"""NumPy definitions of the ops that ONNX Runtime's quantisers write, which have no bound.

No other runtime has them all, so they are the second opinion on such a node. Each follows the op's
schema in ONNX Runtime, and raises ValueError for a form that it doesn't cover.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core import Array
from ..model import OpaqueCall
from .microsoft import DOMAIN


def _per_column(values: Array | None) -> Any:
    return 0.0 if values is None else values.astype(np.float64)


def _on_levels(x: Array) -> Array:
    """Return `x` quantised to uint8 over its own range and back, as DynamicQuantizeLinear does."""
    x = x.astype(np.float32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero = np.rint(-low / scale)
    return np.asarray((np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * np.float64(scale))


def _dynamic_quantize_matmul(
    a: Array, b: Array, scale: Array, zero: Array | None = None, bias: Array | None = None
) -> list[Array]:
    product = _on_levels(a) @ ((b - _per_column(zero)) * scale)
    return [(product + _per_column(bias)).astype(a.dtype)]


def _matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> list[Array]:
    product = ((a - _per_column(a_zero)) * a_scale) @ ((b - _per_column(b_zero)) * b_scale)
    return [(product + _per_column(bias)).astype(a_scale.dtype)]


def _dynamic_quantize_lstm(
    *inputs: Any,
    hidden_size: int,
    direction: bytes = b"forward",
    by_rows: bool = False,
    **others: Any,
) -> list[Array]:
    """Return an LSTM that quantises its whole input once, and its state at every step.

    ONNX Runtime shares the batch among its threads, and each quantises its own rows of the state.
    So the rows may go together or, with `by_rows`, each alone.
    """
    x, w, r, bias, lengths, first_h, first_c, peepholes, w_scale, w_zero, r_scale, r_zero = inputs
    activations = b" ".join(others.pop("activations", ())).lower()
    is_usual = not activations.replace(b"sigmoid tanh tanh", b"").strip()
    is_padded = lengths is not None and (lengths != len(x)).any()
    if any(others.values()) or peepholes is not None or is_padded or not is_usual:
        raise ValueError("it has peepholes, padding, a clip or other activations")
    blank = np.zeros((len(w), x.shape[1], hidden_size))
    h, c = (blank + (0 if first is None else first) for first in (first_h, first_c))
    y = np.zeros((len(x), *blank.shape))
    for way in range(len(w)):
        fed = _on_levels(x) @ ((w[way] - _per_column(w_zero[way])) * w_scale[way])
        fed = fed + (0 if bias is None else bias[way].reshape(2, -1).sum(0))
        recurrent = (r[way] - _per_column(r_zero[way])) * r_scale[way]
        for step in range(len(x))[:: -1 if way or direction == b"reverse" else 1]:
            state = np.stack(list(map(_on_levels, h[way]))) if by_rows else _on_levels(h[way])
            *gates, candidate = np.split(fed[step] + state @ recurrent, 4, -1)
            enter, leave, keep = (np.exp(-np.logaddexp(0, -gate)) for gate in gates)
            c[way] = keep * c[way] + enter * np.tanh(candidate)
            y[step, way] = h[way] = leave * np.tanh(c[way])
    return [each.astype(x.dtype) for each in (y, h, c)]


DEFINITIONS: dict[str, Callable[..., list[Array]]] = {
    f"{DOMAIN}.DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    f"{DOMAIN}.MatMulIntegerToFloat": _matmul_integer_to_float,
    f"{DOMAIN}.DynamicQuantizeLSTM": _dynamic_quantize_lstm,
}


def by_definition(call: OpaqueCall) -> list[Array]:
    """Return the outputs of a node whose op is in DEFINITIONS. Raises ValueError."""
    graph = onnx.load_model_from_string(call.source.data).graph
    (node,), held = graph.node, {tensor.name: tensor for tensor in graph.initializer}
    values = {**{name: numpy_helper.to_array(x) for name, x in held.items()}, **call.inputs}
    attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if call.alternative and DEFINITIONS[call.op] is _dynamic_quantize_lstm:
        attrs["by_rows"] = True
    try:
        outputs = DEFINITIONS[call.op](*(values[x] if x else None for x in node.input), **attrs)
    except (LookupError, TypeError) as error:
        raise ValueError(f"its definition doesn't cover this form ({error})") from None
    return [output for name, output in zip(node.output, outputs, strict=False) if name]
