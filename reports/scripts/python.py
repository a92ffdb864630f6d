"""A finding as Python, which imports the backend's own file and calls it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.catalog import split_target
from ...core import NOT_IN_NUMPY, dtype_name, dtype_of, telemetry
from ...core.redaction import MASK, variable_of, why_unset
from .finding import Reproduction, elements


@dataclass(frozen=True)
class _FromEnvironment:
    variable: str


def python_script(
    of: Reproduction, template: str = "python.py.jinja", **values: Any
) -> tuple[str, str] | None:
    """Return the script. A family's template may extend the usual one, with these `values`."""
    spec, calls = of.spec, of.calls
    source, attribute = split_target(spec.entry.target)
    tensors = [x for call in calls for x in call.inputs.values()]
    tensors += [x for call in calls if call.graph for x in call.graph.constants.values()]
    tensors += [want for want, _ in of.outputs]
    needs_ml_dtypes = any(dtype_name(x) in NOT_IN_NUMPY for x in tensors)
    if needs_ml_dtypes and spec.entry.runtime:
        return None  # its `run` doesn't take those dtypes
    secret = {name: variable_of(name) for name, value in spec.options.items() if MASK in value}
    return ".py", of.render(
        template,
        runtime=spec.entry.runtime,
        options={**spec.options, **{name: _FromEnvironment(v) for name, v in secret.items()}},
        unset={variable: why_unset(name) for name, variable in secret.items()},
        telemetry=telemetry,
        source=source,
        attribute=attribute,
        needs_ml_dtypes=needs_ml_dtypes,
        py=py,
        **values,
    )


def py(value: Any) -> str:
    """Return a Python expression, given `os`, `np`, `nan` and `inf`."""
    if isinstance(value, _FromEnvironment):
        return f"os.environ[{value.variable!a}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{py(k)}: {py(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(py, value)) + "]"
    if not isinstance(value, np.ndarray):
        return ascii(value)
    if value.dtype == object:
        flat = f'np.array({py(value.ravel().tolist())}, "object")'
    elif dtype_of(value).is_complex:
        flat = f'np.array({py(elements(value))}, "float32").view("complex64")'
    else:
        flat = f'np.array({py(elements(value))}, "{value.dtype.name}")'
    return flat if value.ndim == 1 else f"{flat}.reshape({list(value.shape)})"
