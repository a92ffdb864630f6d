"""What a failure of a PyTorch kernel says, and the code that reproduces it."""

import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ..core import Array, Case, dtype_name, dtype_of
from ..core.arrays import as_array
from ..core.mismatch import CHANGES_INPUT
from ..core.numerics import LIBRARY, NUMERIC_MODELS, NumericModel
from ..harness.search.attempt import Outcome
from ..reference.oracle.expectation import Expectation
from ..reports.text.findings import as_rows, show_tensor
from ..reports.text.kernels import worst_elements
from .function import Function
from .kernel import TorchKernel, layouts_of
from .reference import UPSTREAM
from .tensors import as_torch

_MOST_PRINTED = 400  # elements; a larger case goes to a file
_FIXES = {
    "dtype": "return that dtype, or end the reference with .to(dtype)",
    "shape": "return the shapes that the reference does, and several results as a tuple",
}
_IN_PLACE = "return that input, change it in the reference too, or give the kernel a clone of it"
_NO_GRADIENT = "if none is meant, detach that input in the reference, or pass backward=False"
_STRIDED = "call .contiguous() on it, or raise kernelproof.Unsupported for such a layout"


def describe(reference: Function, kernel: TorchKernel | None, outcome: Outcome, case: Case) -> str:
    expectation, mismatch, got = outcome.subject.expectation, outcome.fault, outcome.answer.outputs
    assert isinstance(expectation, Expectation)
    parts = reference.parts([*case.inputs.values()])
    upstream = list(map(as_array, reference.upstream(parts, case.attrs[UPSTREAM])))
    rows = [(name, show_tensor(x)) for name, x in case.inputs.items()]
    rows += [(UPSTREAM, show_tensor(x)) for x in upstream]
    if kernel:
        told = (f"{name} is {layout}" for name, layout in layouts_of(case).items())
        rows.append(
            ("layout", ", ".join(told).replace(UPSTREAM, "the upstream gradient") or "contiguous")
        )
    fix = _IN_PLACE if mismatch.symptom.message == CHANGES_INPUT else _FIXES.get(mismatch.kind)
    if got and mismatch.kind == "value":
        place = outcome.verdict.first_wrong
        rows = [*worst_elements(expectation, got, place), *rows]
        rows.append(("expected", show_tensor(expectation.outputs[place].rounded())))
        rows.append(("got", show_tensor(got[place])))
        is_gradient = place >= len(got) - len(parts.differentiated)
        fix = _NO_GRADIENT if is_gradient and not got[place].astype(bool).any() else None
    fix = fix or (_STRIDED if case.setup and mismatch.kind == "error" else None)
    lines = [f"{case.op}: {mismatch.message}", *as_rows([*rows, *([("fix", fix)] if fix else [])])]
    code = (
        ["", "To reproduce it:", "", *_script(reference, kernel, case, upstream)] if kernel else []
    )
    return "\n".join([*lines, *code])


def _script(
    reference: Function, kernel: TorchKernel, case: Case, upstream: list[Array]
) -> Iterator[str]:
    yield from ("import torch", "import kernelproof.torch", "")
    if case.size + sum(x.size for x in upstream) <= _MOST_PRINTED:
        yield "inputs = {"
        yield from (f"    {name!r}: {_literal(x)}," for name, x in case.inputs.items())
        yield "}"
        yield from [f"upstream = [{', '.join(map(_literal, upstream))}]"] if upstream else ()
    else:
        tensors = {name: as_torch(x.copy()) for name, x in case.inputs.items()}
        with tempfile.NamedTemporaryFile(prefix="kernelproof-", suffix=".pt", delete=False) as file:
            torch.save((tensors, [as_torch(x.copy()) for x in upstream]), file)
        yield f"inputs, upstream = torch.load({file.name!r}, weights_only=True)"
    words = [_name(kernel.function, "kernel"), _name(reference.function, "reference"), "inputs"]
    words += ["upstream=upstream"] if upstream else []
    if layouts := {name: str(layout) for name, layout in layouts_of(case).items()}:
        words.append(f"layouts={layouts}")
    words += [f"device={str(reference.device)!r}"] if reference.device.type != "cpu" else []
    words += [] if kernel.numerics == LIBRARY else [f"numeric_model={_written(kernel.numerics)}"]
    yield f"kernelproof.torch.check_call({', '.join(words)})"


def _literal(x: Array) -> str:
    flat: list[Any] = x.ravel().tolist()
    if dtype_of(x).is_float:  # the shortest decimals that read back the same
        flat = [float(str(value)) if x.dtype == np.float32 else float(value) for value in x.flat]
    numbers = re.sub(r"\b(nan|inf)\b", r"torch.\1", str(flat))
    return f"torch.tensor({numbers}, dtype=torch.{dtype_name(x)}).view({list(x.shape)})"


def _name(function: Callable[..., Any], otherwise: str) -> str:
    """Return a function's name as its author's code would have it."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if not name.isidentifier():
        return otherwise
    if isinstance(owner, type):  # as in MyFunction.apply
        return f"{owner.__name__}.{name}"
    if getattr(torch.nn.functional, name, None) is function:
        return f"torch.nn.functional.{name}"
    return f"torch.{name}" if getattr(torch, name, None) is function else name


def _written(numerics: NumericModel) -> str:
    if NUMERIC_MODELS.get(numerics.name) == numerics:
        return repr(numerics.name)
    return re.sub(r"\b(NumericModel|Accuracy)\(", r"kernelproof.\1(", repr(numerics)).replace(
        "=inf", "=torch.inf"
    )
