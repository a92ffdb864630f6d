"""A finding on onnxruntime-web as JavaScript, with its model inside."""

import base64

import numpy as np
import onnx

from ...core import Array, dtype_name
from .finding import Reproduction, js, model_file
from .onnx import node_model


def ortweb_script(of: Reproduction) -> tuple[str, str] | None:
    calls, options = [], of.spec.options
    for case in of.calls:
        if not case.graph:
            data = node_model(case, options.get("weights", "fed"), of.info).SerializeToString()
        elif file := model_file(case, of.info):
            data = file[1]
        else:
            return None
        fed = (port.name for port in onnx.load_model_from_string(data).graph.input)
        inputs = ", ".join(f"{js(name)}: {_tensor(case.inputs[name])}" for name in fed)
        calls.append((base64.b64encode(data).decode(), f"{{{inputs}}}"))
    return ".js", of.render_javascript(
        "ortweb.js.jinja",
        "ortweb",
        provider=of.spec.argument.partition(":")[0].removeprefix("ortweb-"),
        bundle="ort.webgpu.min.js" if options.get("implementation") == "native" else "ort.min.js",
        optimize=options.get("optimize") != "off",
        calls=calls,
        dtypes={dtype_name(want) for want, _ in of.outputs},
        dtype=dtype_name,
        values=_values,
    )


def _values(array: Array) -> str:
    if array.dtype in (np.int64, np.uint64):
        return f"[{', '.join(f'{number}n' for number in array.flat)}]"
    numbers = array.astype(np.uint8) if array.dtype == bool else array
    return js(numbers.ravel().tolist())


def _tensor(array: Array) -> str:
    if (dtype := dtype_name(array)) == "float16":
        values = f"Uint16Array.from({_values(array.view(np.uint16))})"
    else:
        values = _values(array)
    return f"new ort.Tensor('{dtype}', {values}, {list(array.shape)})"
