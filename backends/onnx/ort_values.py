"""Passing ONNX Runtime the dtypes that NumPy lacks, which its `run` doesn't take."""

import ctypes
import math
import re
from functools import partial
from typing import Any

import onnx
import onnxruntime
from onnx import numpy_helper

from ...core import NOT_IN_NUMPY, Array, dtype_name
from ...core.errors import Unsupported
from ...models.onnx.weights import bits_of
from .one_node import Session

_LACKING = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)", re.IGNORECASE)


def calling(session: onnxruntime.InferenceSession, outputs: list[str] | None = None) -> Session:
    """Return a function that runs a session on arrays."""
    ports = (*session.get_inputs(), *session.get_overridable_initializers(), *session.get_outputs())
    if any(map(_LACKING.fullmatch, {port.type for port in ports})):
        return partial(_run_on_values, session, outputs)
    return partial(session.run, outputs)


def _run_on_values(
    session: onnxruntime.InferenceSession, outputs: list[str] | None, inputs: dict[str, Array]
) -> list[Array]:
    if not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise Unsupported("this release's Python package passes only the dtypes of NumPy")
    values = {name: _to_value(x) for name, x in inputs.items()}
    return [_to_array(value) for value in session.run_with_ort_values(outputs, values)]


def _to_value(x: Array) -> Any:
    if dtype_name(x) not in NOT_IN_NUMPY:
        return onnxruntime.OrtValue.ortvalue_from_numpy(x)
    packed = numpy_helper.from_array(x)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(x.shape, packed.data_type)
    if data := packed.raw_data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _to_array(value: Any) -> Array:
    if not _LACKING.fullmatch(value.data_type()):
        return value.numpy().copy()  # type: ignore[no-any-return]
    code, shape = value.element_type(), value.shape()
    size = -(-math.prod(shape) * bits_of(code) // 8)
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(onnx.TensorProto(data_type=code, dims=shape, raw_data=data))
