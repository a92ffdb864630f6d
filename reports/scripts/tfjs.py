"""A finding on TensorFlow.js as JavaScript, which calls its kernels."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...backends.capabilities import ON_DEVICE
from ...core import Array, Case, dtype_name, to_bytes
from ...core.text import one_line
from .finding import Reproduction, elements, js

_LIST_INPUT = {"RaggedGather": "paramsNestedSplits", "RaggedTensorToTensor": "rowPartitionTensors"}


def tfjs_script(of: Reproduction) -> tuple[str, str]:
    loaded = [name for name in of.info.versions if "tfjs" in name]
    order = [name.strip() for name in str(of.settings.get("tfjs_load") or "").split(",")]
    packages = (order if all(order) else loaded) or ["@tensorflow/tfjs"]
    return ".js", of.render_javascript(
        "tfjs.js.jinja",
        "tfjs",
        backend=of.spec.argument.partition(":")[0].removeprefix("tfjs-"),
        in_browser=of.spec.entry.runtime == "browser",
        packages=packages,
        package_names=one_line(", ".join(packages)).replace("<", "&lt;"),
        calls=[(_js_inputs(call), _js_function(call)) for call in of.calls],
        on_device=ON_DEVICE in of.calls[-1].setup,
        dtypes={dtype_name(x) for call in of.calls for x in call.inputs.values()},
        values=elements,
        dtype=dtype_name,
    )


def _js_tensor(array: Array) -> str:
    shape, dtype = js(list(array.shape)), dtype_name(array)
    if dtype == "complex64":
        return f"tf.complex({_js_tensor(array.real)}, {_js_tensor(array.imag)})"
    if dtype == "string":
        texts = zip(array.flat, elements(array), strict=True)
        items = [text if text == decoded else list(to_bytes(text)) for text, decoded in texts]
        return f"strings({js(items)}, {shape})"
    return f"tf.tensor({js(elements(array))}, {shape}, {js(dtype)})"


def _js_inputs(case: Case) -> str:
    if not case.graph:
        return _js_operands(case.op, {name: _js_tensor(x) for name, x in case.inputs.items()})
    leaves = {**case.inputs, **case.graph.constants}
    return f"{{{', '.join(f'{js(name)}: {_js_tensor(x)}' for name, x in leaves.items())}}}"


def _js_function(case: Case) -> str:
    """Return a function from the inputs to the list of outputs."""

    def kernel(op: str, operands: str, attrs: Mapping[str, Any]) -> str:
        given = {name: value for name, value in attrs.items() if value is not None}
        return f"[tf.engine().runKernel({js(op)}, {operands}, {js(given)})].flat(2)"

    def held(names: Iterable[str]) -> str:
        return f"[{', '.join(f't[{js(name)}]' for name in names)}]"

    if not case.graph:
        return f"inputs => {kernel(case.op, 'inputs', case.attrs)}"
    lines = ["inputs => {", "const t = {...inputs};"]
    for node in case.graph.nodes:
        operands = _js_operands(node.op, {port: f"t[{js(x)}]" for port, x in node.inputs.items()})
        lines.append(f"{held(node.outputs)} = {kernel(node.op, operands, node.attrs)};")
    return "\n    ".join([*lines, f"return {held(case.graph.outputs)};"]) + "\n  }"


def _js_operands(op: str, tensors: Mapping[str, str]) -> str:
    named = [f"{name}: {source}" for name, source in tensors.items() if not name.isdigit()]
    listed = [source for name, source in tensors.items() if name.isdigit()]
    if op in _LIST_INPUT:
        named.append(f"{_LIST_INPUT[op]}: [{', '.join(listed)}]")
    elif listed:
        return f"[{', '.join(listed)}]"
    return f"{{{', '.join(named)}}}"
