"""A finding on onnxruntime-web as JavaScript, with its model inside."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ...backends.catalog import BackendSpec
from ...core.case import Case
from ...core.dtypes import dtype_name
from ...core.results import BackendInfo
from ...core.tensors import Array
from ..templating import render
from .graph_source import model_bytes
from .onnx_source import node_model


def ortweb_script(
    spec: BackendSpec, cases: Sequence[Case], info: BackendInfo, values: Mapping[str, Any]
) -> str | None:
    """Fill the template, which also takes `values`. None if a model can't be written here."""
    calls, weights = [], spec.options.get("weights", "fed")
    for case in cases:
        data = (
            model_bytes(case, info)
            if case.graph
            else node_model(case, weights, info).SerializeToString()
        )
        if not data:
            return None
        fed = (port.name for port in onnx.load_model_from_string(data).graph.input)
        inputs = ", ".join(f"{values['js'](name)}: {_tensor(case.inputs[name])}" for name in fed)
        calls.append((base64.b64encode(data).decode(), f"{{{inputs}}}"))
    is_native = spec.options.get("implementation") == "native"
    return render(
        "ortweb.js.jinja",
        **values,
        provider=spec.argument.partition(":")[0].removeprefix("ortweb-"),
        bundle="ort.webgpu.min.js" if is_native else "ort.min.js",
        optimize=spec.options.get("optimize") != "off",
        calls=calls,
        dtypes={dtype_name(want) for want, _ in values["outputs"]},
        dtype=dtype_name,
        values=_values,
    )


def _values(array: Array) -> str:
    if array.dtype in (np.int64, np.uint64):
        return f"[{', '.join(f'{number}n' for number in array.flat)}]"
    numbers = array.astype(np.uint8) if array.dtype == bool else array
    return json.dumps(numbers.ravel().tolist()).replace("<", "\\u003c")


def _tensor(array: Array) -> str:
    if (dtype := dtype_name(array)) == "float16":
        values = f"Uint16Array.from({_values(array.view(np.uint16))})"
    else:
        values = _values(array)
    return f"new ort.Tensor('{dtype}', {values}, {list(array.shape)})"
