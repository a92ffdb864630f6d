"""A finding as a script that shows the fault without kernelproof, for an upstream bug report.

Each script prints what it expected and what it got, and exits with 1 while the fault is there.
"""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.capabilities import ON_DEVICE
from ...backends.catalog import BackendSpec, parse_backend, split_target
from ...core import telemetry
from ...core.case import Case
from ...core.dtypes import dtype_name, dtype_of
from ...core.errors import UsageError
from ...core.redaction import MASK, variable_of, why_unset
from ...core.results import BackendInfo, Finding, Result, Run
from ...core.settings.options import Settings
from ...core.tensors import Array, tensor_to_json, to_bytes
from ...core.text import one_line
from ...models.source import IN_MODEL
from ...reference.graphs.evaluation import evaluate
from ...reference.op import family_of
from ...reference.registry import get_op
from ..templating import render
from ..text.graphs import node_lines
from .graph_source import model_bytes

_MAX_ELEMENTS = 100_000  # no bug report would take more; the case file serves then
_LIST_INPUT = {"RaggedGather": "paramsNestedSplits", "RaggedTensorToTensor": "rowPartitionTensors"}


@dataclass(frozen=True)
class _FromEnvironment:
    variable: str


def standalone_script(run: Run, result: Result, finding: Finding) -> tuple[str, str] | None:
    """Return the file's suffix and its text. None if the case or the backend is unknown here."""
    witness, info = finding.witness, run.backends.get(result.backend, BackendInfo(available=True))
    if not witness or sum(case.size for case in (*witness.before, witness.case)) > _MAX_ELEMENTS:
        return None
    if run.settings.get("profile"):  # a script would run on the device as it really is
        return None
    # A case that was recorded without its bounds, or that this release doesn't take, gets none.
    if not (outputs := list(zip(witness.expected or (), witness.allowed_errors(), strict=False))):
        return None
    try:
        calls = [_completed(case) for case in (*witness.before, witness.case)]
        spec = parse_backend(info.argument or result.backend, Settings())
    except UsageError:
        return None
    versions = ", ".join(f"{package} {version}" for package, version in info.versions.items())
    heading = (
        f"{witness.case.op} on {result.backend}: {finding.message}",
        f"Seen on {info.device}; {versions}",
    )
    listing = node_lines(witness.case.graph) if witness.case.graph else []
    common = {
        "heading": [one_line(line.rstrip("; "), 300) for line in (*heading, *listing)],
        "finding": finding,
        "outputs": outputs,
        "allowed": _allowed,
    }
    if spec.entry.script in ("node", "browser"):
        return ".js", _javascript(spec, calls, run, info, common)
    if spec.entry.script == "ortweb":
        return _ortweb(spec, calls, run, info, common)
    return _python(spec, calls, info, common)


def _ortweb(
    spec: BackendSpec, calls: list[Case], run: Run, info: BackendInfo, common: Mapping[str, Any]
) -> tuple[str, str] | None:
    try:
        from .ortweb_source import ortweb_script
    except ImportError:  # onnx is installed only where the backend ran
        return None
    text = ortweb_script(spec, calls, info, _for_javascript(common, run.settings.get("ortweb")))
    return (".js", text) if text else None


def _for_javascript(common: Mapping[str, Any], project: object) -> dict[str, Any]:
    heading = [line.replace("<", "&lt;") for line in common["heading"]]
    folders = [os.path.abspath(str(project))] if project else []
    return {**common, "heading": heading, "folders": folders, "js": _js}


def _completed(case: Case) -> Case:
    return evaluate(case).case if case.graph else get_op(case.op).complete(case)


def _javascript(
    spec: BackendSpec, calls: list[Case], run: Run, info: BackendInfo, common: Mapping[str, Any]
) -> str:
    loaded = [name for name in info.versions if "tfjs" in name]
    order = [name.strip() for name in str(run.settings.get("tfjs_load") or "").split(",")]
    packages = (order if all(order) else loaded) or ["@tensorflow/tfjs"]
    return render(
        "script.js.jinja",
        **_for_javascript(common, run.settings.get("tfjs")),
        backend=spec.argument.partition(":")[0].removeprefix("tfjs-"),
        in_browser=spec.entry.script == "browser",
        packages=packages,
        package_names=one_line(", ".join(packages)).replace("<", "&lt;"),
        calls=[(_js_inputs(call), _js_function(call)) for call in calls],
        on_device=ON_DEVICE in calls[-1].setup,
        dtypes={dtype_name(x) for call in calls for x in call.inputs.values()},
        values=_js_values,
        dtype=dtype_name,
    )


def _given(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if value is not None}


def _js(value: Any) -> str:
    """Return `value` as JavaScript, with no `<` that could end a script element."""
    return json.dumps(value).replace("<", "\\u003c")


def _js_values(array: Array) -> list[Any]:
    if array.dtype == object:
        return [to_bytes(text).decode(errors="replace") for text in array.flat]
    values = tensor_to_json(array.astype(np.uint8) if array.dtype == bool else array)["values"]
    return [float(value) if isinstance(value, str) else value for value in values]


def _js_tensor(array: Array) -> str:
    shape, dtype = _js(list(array.shape)), dtype_name(array)
    if dtype == "complex64":
        return f"tf.complex({_js_tensor(array.real)}, {_js_tensor(array.imag)})"
    if dtype == "string":
        texts = zip(array.flat, _js_values(array), strict=True)
        items = [text if text == decoded else list(to_bytes(text)) for text, decoded in texts]
        return f"strings({_js(items)}, {shape})"
    return f"tf.tensor({_js(_js_values(array))}, {shape}, {_js(dtype)})"


def _js_inputs(case: Case) -> str:
    if not case.graph:
        return _js_operands(case.op, {name: _js_tensor(x) for name, x in case.inputs.items()})
    leaves = {**case.inputs, **case.graph.constants}
    return f"{{{', '.join(f'{_js(name)}: {_js_tensor(x)}' for name, x in leaves.items())}}}"


def _js_function(case: Case) -> str:
    """Return a function from the inputs to the list of outputs."""

    def kernel(op: str, operands: str, attrs: Mapping[str, Any]) -> str:
        return f"[tf.engine().runKernel({_js(op)}, {operands}, {_js(_given(attrs))})].flat(2)"

    def held(names: Iterable[str]) -> str:
        return f"[{', '.join(f't[{_js(name)}]' for name in names)}]"

    if not case.graph:
        return f"inputs => {kernel(case.op, 'inputs', case.attrs)}"
    lines = ["inputs => {", "const t = {...inputs};"]
    for node in case.graph.nodes:
        operands = _js_operands(node.op, {port: f"t[{_js(x)}]" for port, x in node.inputs.items()})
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


def _allowed(allowed: Array) -> Any:
    """Return one number if it is the same for every element, or else a list."""
    narrow = allowed.astype(np.float32)  # which prints shorter
    numbers = _js_values(narrow if (narrow == allowed).all() else allowed)
    return numbers if len(set(numbers)) > 1 else max(numbers, default=0)


def _python(
    spec: BackendSpec, calls: list[Case], info: BackendInfo, common: Mapping[str, Any]
) -> tuple[str, str] | None:
    source, attribute = split_target(spec.entry.target)
    models: list[object] = []
    if all(family_of(call.op) == "onnx" for call in calls):
        try:
            from .onnx_source import model_source
        except ImportError:  # onnx is installed only where the backend ran
            return None
        weights = spec.options.get("weights", "fed")
        models = [call.graph or model_source(call, weights, info, _py) for call in calls]
    files = [base64.b64encode(model_bytes(call, info) or b"").decode() for call in calls]
    tensors = [x for call in calls for x in call.inputs.values()]
    tensors += [x for call in calls if call.graph for x in call.graph.constants.values()]
    tensors += [want for want, _ in common["outputs"]]
    has_bfloat16 = any(dtype_name(x) == "bfloat16" for x in tensors)
    if any(call.graph and models and not file for call, file in zip(calls, files, strict=True)):
        return None
    if has_bfloat16 and spec.entry.script != "python":
        return None  # their `run` doesn't take it
    secret = {name: variable_of(name) for name, value in spec.options.items() if MASK in value}
    text = render(
        "script.py.jinja",
        **common,
        runtime=spec.entry.script if models and spec.entry.script != "python" else None,
        options={**spec.options, **{name: _FromEnvironment(v) for name, v in secret.items()}},
        unset={variable: why_unset(name) for name, variable in secret.items()},
        telemetry=telemetry,
        in_model=IN_MODEL in calls[-1].setup,
        has_free_axes=any(getattr(model, "has_free_axes", False) for model in models),
        source=source,
        attribute=attribute,
        calls=calls,
        models=models,
        files=files,
        has_bfloat16=has_bfloat16,
        py=_py,
    )
    return ".py", text


def _py(value: Any) -> str:
    """Return a Python expression, given `os`, `np`, `nan` and `inf`."""
    if isinstance(value, _FromEnvironment):
        return f"os.environ[{value.variable!a}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_py(k)}: {_py(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_py, value)) + "]"
    if not isinstance(value, np.ndarray):
        return ascii(value)
    if value.dtype == object:
        flat = f'np.array({_py(value.ravel().tolist())}, "object")'
    elif dtype_of(value).is_complex:
        flat = f'np.array({_py(_js_values(value))}, "float32").view("complex64")'
    else:
        flat = f'np.array({_py(_js_values(value))}, "{value.dtype.name}")'
    return flat if value.ndim == 1 else f"{flat}.reshape({list(value.shape)})"
