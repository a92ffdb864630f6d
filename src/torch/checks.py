"""The functions of `kernelproof.torch`."""

import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeAlias

import torch

from ..core import Array, Case, Shape, numerics as models
from ..core.arrays import as_array, as_inputs
from ..core.errors import UsageError, naming, unknown
from ..core.numerics import NumericModel
from ..core.text import one_line
from ..harness.workers.op_tasks import Answer
from ..kernels import assert_answer, dtype_names, run_check, with_calls
from ..reference.formulas.declaring import in_dtypes
from ..reference.formulas.ranges import Values
from ..reference.formulas.shapes import Choices, NamedShapes, Shapes
from .failures import describe
from .function import Function
from .kernel import TorchKernel, with_layouts
from .passes import as_tensors
from .reference import UPSTREAM, TorchReference
from .tensors import Layout

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any] | torch.Tensor


def check_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    *,
    shapes: Shapes | None = None,
    values: Mapping[str, Values] | None = None,
    sizes: Choices | None = None,
    dtypes: Any = None,
    backward: bool = True,
    device: str | torch.device = "cpu",
    examples: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    numeric_model: NumericModel | str | None = None,
) -> str:
    """Run a kernel on generated cases, and raise the smallest failure. Return what was judged."""
    __tracebackhide__ = True
    if shapes is None:
        shapes = dict.fromkeys(_parameters(reference, required=True) or ["x"], "rows width")
    named = NamedShapes.parse(shapes)
    function = Function(reference, _checked(reference, [*named.axes]), _device(device), backward)
    called = TorchKernel(kernel, _numerics(numeric_model), function)
    _require_takes(kernel, "kernel", function.inputs)
    held = TorchReference.holding(function, {})
    held = replace(held, op=in_dtypes(held.op, dtype_names(dtypes)))
    describing = partial(describe, function, called)
    return run_check(
        called, *with_calls(held, named, values, sizes), describing, examples, seconds, seed
    )


def assert_close(
    reference: Callable[..., Any],
    inputs: Inputs,
    got: Any,
    *,
    numeric_model: NumericModel | str | None = None,
) -> str:
    """Check `got` against the reference's error bound on these inputs. Return what was judged."""
    __tracebackhide__ = True
    held, case = _call_of(reference, inputs, backward=False)
    answer = Answer(tuple(map(as_array, as_tensors(got, "got"))))
    # The inputs that the reference changes may follow its results.
    parts = held.function.parts([*case.inputs.values()])
    if parts.written and len(answer.outputs or ()) == len(parts.returned):
        held = TorchReference.holding(replace(held.function, judges_writes=False), {})
    describing = partial(describe, held.function, None)
    return assert_answer(held, case, answer, _numerics(numeric_model), describing)


def check_call(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Inputs,
    *,
    upstream: Any = None,
    layouts: Mapping[str, str] | None = None,
    device: str | torch.device | None = None,
    numeric_model: NumericModel | str | None = None,
) -> str:
    """Run a kernel on one case, and backward too if `upstream` has its outputs' gradients."""
    __tracebackhide__ = True
    gradients = list(map(as_array, as_tensors(upstream, "upstream")))
    held, case = _call_of(reference, inputs, backward=bool(gradients), device=device)
    held.function.fixed_upstream = partial(_fitting, gradients)
    for name, layout in (layouts or {}).items():
        if name not in (*case.inputs, UPSTREAM):
            raise UsageError(f"layouts: {unknown('input', str(name), [*case.inputs, UPSTREAM])}")
        if layout not in list(Layout):
            raise UsageError(f"layouts[{name!r}]: {unknown('layout', str(layout), Layout)}")
    case = with_layouts(case, {name: Layout(each) for name, each in (layouts or {}).items()})
    called = TorchKernel(
        _with_tensors_only(kernel, inputs), _numerics(numeric_model), held.function
    )
    answer, describing = called.answer(case), partial(describe, held.function, called)
    try:
        return assert_answer(held, case, answer, called.numerics, describing)
    except AssertionError as failure:
        raise failure from (called.exception_of(answer.mismatch) if answer.mismatch else None)


def _fitting(gradients: Sequence[Array], shapes: Sequence[Shape]) -> Sequence[Array]:
    if [x.shape for x in gradients] != list(shapes):
        wanted = [list(shape) for shape in shapes]
        raise UsageError(
            f"upstream: must have a gradient for each float output, in shapes {wanted}"
        )
    return gradients


def _listed(inputs: Inputs) -> list[Any]:
    if isinstance(inputs, torch.Tensor):
        return [inputs]
    if not isinstance(inputs, Mapping | list | tuple):
        raise UsageError("inputs: must be a list of tensors in order, or a dict of them by name")
    return list(inputs.values() if isinstance(inputs, Mapping) else inputs)


def _is_tensor(given: Any) -> bool:
    return hasattr(given, "shape") and hasattr(given, "dtype")


def _with_tensors_only(function: Callable[..., Any], inputs: Inputs) -> Callable[..., Any]:
    """Return the function with its other arguments, such as an epsilon, filled in."""
    given = _listed(inputs)

    @wraps(function)
    def filled(*tensors: torch.Tensor) -> Any:
        rest = iter(tensors)
        return function(*(next(rest) if _is_tensor(each) else each for each in given))

    return function if all(map(_is_tensor, given)) else filled


def _call_of(
    reference: Callable[..., Any], inputs: Inputs, *, backward: bool, device: Any = None
) -> tuple[TorchReference, Case]:
    given = _listed(inputs)
    names = [*inputs] if isinstance(inputs, Mapping) else _parameters(reference)[: len(given)]
    names = _checked(reference, names + [f"input_{i}" for i in range(len(names), len(given))])
    tensors = {name: x for name, x in zip(names, given, strict=True) if _is_tensor(x)}
    device = device or next((x.device for x in given if isinstance(x, torch.Tensor)), "cpu")
    function = Function(
        _with_tensors_only(reference, inputs), [*tensors], _device(device), backward
    )
    held = TorchReference.holding(function, {})
    return held, held.op.complete(Case(held.op.name, as_inputs(tensors)))


def _parameters(function: Callable[..., Any], *, required: bool = False) -> list[str]:
    """Return the names of a function's positional parameters, if it has a signature."""
    with suppress(TypeError, ValueError):
        declared = inspect.signature(getattr(function, "forward", function)).parameters.values()
        positional = (each for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD)
        return [each.name for each in positional if not required or each.default is each.empty]
    return []


def _checked(reference: Callable[..., Any], names: list[str]) -> list[str]:
    if not callable(reference):
        raise UsageError(f"reference: must be a function of tensors, not {reference!r:.60}")
    for name in names:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name in ("fp", UPSTREAM):
            raise UsageError(f"an input can't be named {name!r:.60}; use a plain name, such as x")
    _require_takes(reference, "reference", names)
    return names


def _require_takes(function: Callable[..., Any], who: str, names: Sequence[str]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # of a compiled function
        return
    try:
        signature.bind(*names)
    except TypeError as error:
        given = f"it gets the tensors {', '.join(names)} by position"
        raise UsageError(f"{who}: {given}: {error}. Bind other arguments in a lambda") from None


def _device(device: Any) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = one_line(error, 200)
        raise UsageError(f"device: PyTorch can't use {device!r:.40} ({cause}); try 'cpu'") from None


def _numerics(given: NumericModel | str | None) -> NumericModel:
    with naming("numeric_model"):
        return models.numeric_model("library" if given is None else given)
