"""Ways to build a fault from a correct backend."""

from collections.abc import Callable
from typing import Any

import numpy as np
from plain import Array, F, Plain
from plain_onnx import PlainOnnx

Values = dict[str, Any]
Fault = Callable[[str, Values, Values], Array]  # from the op, its inputs and its attributes


def correct_for(op: str) -> type[Plain | PlainOnnx]:
    return PlainOnnx if op.startswith("onnx.") else Plain


def right(op: str, inputs: Values, attrs: Values) -> Array:
    return correct_for(op)().run(op, inputs, attrs)[0]


def half(x: Array) -> Array:
    """Rounded to float16's 11 bits, but not to its range, which would be too easy to see."""
    if x.dtype != F:
        return x
    mantissa, exponent = np.frexp(x)
    return np.ldexp(mantissa.astype(np.float16).astype(F), exponent)


def formula(compute: Callable[..., Any]) -> Fault:
    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        dtype = right(op, inputs, attrs).dtype
        return np.asarray(compute(**inputs, **attrs)).astype(dtype)

    return fault


def on_inputs(change: Callable[[Array], Any]) -> Fault:
    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        return right(op, {n: np.asarray(change(x), x.dtype) for n, x in inputs.items()}, attrs)

    return fault


def on_output(change: Callable[[Array], Any]) -> Fault:
    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        output = right(op, inputs, attrs)
        return np.asarray(change(output), output.dtype)

    return fault


def on_attrs(**changes: Any) -> Fault:
    """Each change is a value, or a function of the true one."""

    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        changed = {n: c(attrs[n]) if callable(c) else c for n, c in changes.items()}
        return right(op, inputs, attrs | changed)

    return fault


def overriding(**methods: Any) -> Fault:
    def fault(op: str, inputs: Values, attrs: Values) -> Array:
        return type("Overridden", (correct_for(op),), methods)().run(op, inputs, attrs)[0]

    return fault


def when(condition: Callable[[Array], Any], fault: Fault) -> Fault:
    """Only if the first input meets the condition."""

    def sometimes(op: str, inputs: Values, attrs: Values) -> Array:
        return (fault if condition(next(iter(inputs.values()))) else right)(op, inputs, attrs)

    return sometimes
