"""A NumPy formula, turned into a reference like any op's."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from inspect import Parameter
from typing import Any

import numpy as np

from ...core import FLOAT8, Array, dtype_name, dtype_of
from ...core.errors import InvalidCall, UsageError
from ..bounds import Arithmetic, Bounded
from .tracked import NotCovered, Trace, Tracked, tracked, widest

for _rules in ("arithmetic", "decisions", "reductions", "layout"):
    import_module(f"{__package__}.{_rules}")

Formula = Callable[..., Any]

DERIVED = "derived from its NumPy formula"
_SETTING = bool | int | float | str  # a parameter with such a default is an attribute


def name_of(formula: Formula) -> str:
    name = getattr(getattr(formula, "func", formula), "__name__", "")
    return name if name.isidentifier() else "formula"


def parameters_of(formula: Formula, inputs: Collection[str] = ()) -> list[Parameter]:
    """Return a formula's inputs as positional parameters, and its attributes as keywords.

    `inputs` are names that the caller has tensors for.
    """
    if isinstance(formula, np.ufunc):
        names = inputs if len(inputs) == formula.nin else ("x",) if formula.nin == 1 else "ab"
        return [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
    try:
        declared = inspect.signature(formula).parameters.values()
    except (TypeError, ValueError):
        raise UsageError(
            f"op: must be an op's name or a function with named parameters, not {formula!r:.60}"
        ) from None
    tensors, attrs = [], []
    for each in declared:
        is_named = each.kind is each.KEYWORD_ONLY
        if each.name in inputs:
            tensors.append(each.replace(kind=each.POSITIONAL_OR_KEYWORD) if is_named else each)
        elif isinstance(each.default, _SETTING) or (is_named and _is_required_or_none(each)):
            attrs.append(each.replace(kind=each.KEYWORD_ONLY))
        elif _is_required_or_none(each) and each.kind is not each.VAR_KEYWORD:
            tensors.append(each)
    return (
        sorted(tensors, key=lambda each: each.default is not each.empty and not _is_list(tensors))
        + attrs
    )


def _is_list(tensors: Sequence[Parameter]) -> bool:
    return any(each.kind is each.VAR_POSITIONAL for each in tensors)


def _is_required_or_none(parameter: Parameter) -> bool:
    return parameter.default is parameter.empty or parameter.default is None


def by_position(formula: Formula, parameters: Sequence[Parameter]) -> Formula:
    """Return the formula as a function of all its inputs in order, with None for those absent."""
    positional = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
    by_name = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in positional)

    def called(*tensors: Any, **attrs: Any) -> Any:
        if not by_name:
            return formula(*tensors, **attrs)
        pairs = zip(positional, tensors, strict=True)
        return formula(**{each.name: x for each, x in pairs if x is not None}, **attrs)

    return called


def reference_of(formula: Formula, parameters: Sequence[Parameter]) -> Formula:
    """Return a reference with these parameters, which derives the formula's bound."""
    called = by_position(formula, parameters)

    def reference(fp: Arithmetic, /, *arrays: Array | None, **attrs: Any) -> list[Bounded]:
        home = _home(arrays)
        outputs = derived(called, fp, arrays, attrs)
        # Nobody means a kernel to return the float64 that a formula casts to for its own sake.
        return [replace(x, dtype=home) if x.dtype == "float64" else x for x in outputs]

    return with_parameters(reference, parameters)


def with_parameters(reference: Formula, parameters: Sequence[Parameter]) -> Formula:
    """Give a reference the signature of `fp` and these parameters, which its op then reads."""
    first = Parameter("fp", Parameter.POSITIONAL_ONLY)
    vars(reference)["__signature__"] = inspect.Signature([first, *parameters])
    reference.__annotations__ = {}
    return reference


def _home(arrays: Sequence[Array | None]) -> str:
    floats = {dtype_name(x) for x in arrays if x is not None and dtype_of(x).is_float}
    return widest(floats - FLOAT8 or {"float32"})


def derived(
    formula: Formula, fp: Arithmetic, arrays: Sequence[Array | None], attrs: Mapping[str, Any]
) -> list[Bounded]:
    """Return the formula's outputs with their bounds. Raises NotCovered."""
    trace = Trace(fp, _home(arrays))
    inputs = [None if x is None else Tracked.exact(trace, x) for x in arrays]
    try:
        returned = formula(*inputs, **attrs)
    finally:
        if trace.refusal:
            raise trace.refusal from None
    beside = Tracked(trace, np.zeros(()), np.zeros(()), trace.home)
    outputs = returned if isinstance(returned, list | tuple) else [returned]
    for output in outputs or [None]:
        if isinstance(output, Bounded):
            raise NotCovered("a Bounded, in a function that has no `fp` parameter")
        if not isinstance(output, Tracked | np.ndarray | np.generic | int | float):
            raise InvalidCall(f"the formula returned {type(output).__name__}; return an array")
    return [as_output(tracked(beside, output)) for output in outputs]


def as_output(x: Tracked) -> Bounded:
    result = replace(x.bounded, slack=x.origin.slack)
    if x.run.undecided:
        return replace(result.unjudged(), any_shape=True)
    return result.unjudged(x.error > 0) if x.type_name == "bool" else result
