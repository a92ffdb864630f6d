"""Ops from what a user gives: a registered name, or a NumPy formula."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, get_type_hints

from ...core import DTYPES, Array
from ...core.errors import UsageError, unknown
from ..bounds import Arithmetic, Bounded
from ..cases.generation import small_cases
from ..drawing import Call, Draw
from ..op import FLOAT, Kind, Op, Reference, declare
from ..registry import get_op
from ..signature import REQUIRED, Indices
from .calls import Calls
from .running import (
    DERIVED,
    Formula,
    derived,
    name_of,
    parameters_of,
    reference_of,
    with_parameters,
)
from .shapes import NamedShapes, Shapes
from .tracked import NotCovered

_MODEL_SIZED = _TRIED_CASES = 8
_USUAL_AXES = "rows width"


def op_of(given: str | Formula, inputs: Collection[str] = ()) -> Op:
    """Return the op of that name, or a formula's in any dtype, which has no strategy yet."""
    if isinstance(given, str):
        return get_op(given)
    parameters = parameters_of(given, inputs)
    takes_arithmetic = any(each.name == "fp" for each in parameters)
    reference = given if takes_arithmetic else reference_of(given, parameters)
    dtypes = tuple(dict.fromkeys((*FLOAT, *DTYPES)))
    return Op(name_of(given), reference, lambda draw: Call({}), dtypes, DERIVED)


def generating(given: str | Formula, shapes: Shapes | None, dtypes: tuple[str, ...] = ()) -> Op:
    """Return an op whose cases have these shapes and dtypes; by default its first dtype."""
    named = None if shapes is None else NamedShapes.parse(shapes)
    op = in_dtypes(op_of(given, named.axes if named else ()), dtypes)
    if isinstance(given, str) and named is None:
        return op
    return Calls(*fitted(op, named)).op


def in_dtypes(op: Op, dtypes: tuple[str, ...]) -> Op:
    for dtype in set(dtypes) - set(op.dtypes):
        raise UsageError(f"dtypes: {op.name} takes {', '.join(op.dtypes)}, and not {dtype}")
    return replace(op, dtypes=dtypes or op.dtypes[:1])


def fitted(op: Op, named: NamedShapes | None) -> tuple[Op, NamedShapes]:
    """Return an op and the shapes of its inputs, once those are shown to name each of them."""
    takes = {each.name: each.default for each in op.signature.inputs}
    needed = [name for name, default in takes.items() if default is REQUIRED]
    named = named or NamedShapes.parse(dict.fromkeys(needed, _USUAL_AXES))
    for name in named.axes.keys() - takes.keys() if not op.signature.variadic else ():
        raise UsageError(f"shapes: for {op.name}, {unknown('input', str(name), takes)}")
    for name in needed:
        if name not in named.axes:
            raise UsageError(f'shapes: {op.name} needs {name} too; add it, as in "{name}": "width"')
    for name, attr in op.signature.attrs.items():
        if attr.default is REQUIRED:
            raise UsageError(f"{op.name}: with `shapes`, its attribute {name} needs a default")
    if "__signature__" in vars(op.reference):  # made from a formula, and so ours to annotate
        # A mask or an index is never the input that has the dtype.
        op.reference.__annotations__ = dict.fromkeys(named.dtypes, Indices)
        if named.axes and named.dtypes.keys() == named.axes.keys():
            op = replace(op, dtypes=(named.dtypes[next(n for n in takes if n in named.axes)],))
    return replace(op, model_sized=_MODEL_SIZED), named


def op(
    name: str,
    strategy: Callable[[Draw], Call] | None = None,
    dtypes: tuple[str, ...] = FLOAT,
    *,
    shapes: Shapes | None = None,
    **details: Any,
) -> Callable[[Reference], Reference]:
    """Declare an op by decorating its reference: a NumPy formula, or a function of `fp`.

    Its calls come from `strategy`, or else from `shapes`. `details` are further fields of `Op`.
    """
    if strategy and shapes is not None:
        raise UsageError(f"{name}: give a strategy or shapes, and not both")

    is_exact = details.get("bound") == "exact"  # the manual's short way to say so
    details["kind"] = details.get("kind", Kind.OTHER) | (Kind.EXACT if is_exact else Kind.OTHER)

    def decorate(reference: Reference) -> Reference:
        if not strategy:
            made = replace(generating(reference, shapes, tuple(dtypes)), name=name, **details)
        elif "fp" in inspect.signature(reference).parameters or Kind.EXACT in details["kind"]:
            made = Op(name, reference, strategy, dtypes, **details)
        else:
            made = replace(_of_formula(name, reference, strategy, dtypes), **details)
        declare(made, reference)
        return reference

    return decorate


def _of_formula(
    name: str, formula: Formula, strategy: Callable[[Draw], Call], dtypes: tuple[str, ...]
) -> Op:
    """Return the op of a formula that has its own strategy. Refuse it if it has no bound."""

    def reference(fp: Arithmetic, /, *arrays: Array | None, **attrs: Any) -> list[Bounded]:
        return derived(formula, fp, arrays, attrs)

    with_parameters(reference, list(inspect.signature(formula).parameters.values()))
    reference.__annotations__ = get_type_hints(formula, include_extras=True)
    made = Op(name, reference, strategy, dtypes, DERIVED)
    try:
        for case in small_cases(made, _TRIED_CASES):
            made.expect_unvetted(case)
    except NotCovered as error:
        raise UsageError(f'{name}: {error}; if it never rounds, pass bound="exact"') from None
    return made
