"""Declaring a builtin from its meaning on floats, which gains quantisation and an activation."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, Literal, TypeAlias, get_type_hints

import numpy as np

from ...core import DTYPES, Array, Case, dtype_name
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw
from ..op import DECLARED, Kind, Op, Reference, declare, require_covered
from ..signature import Later, Role, read_signature
from .layouts import LEVELS, PREFIX, RESULT, Layout, layouts
from .quantization import (
    Rescaling,
    on_levels,
    on_quantized_weights,
    with_quantization,
    with_quantized_weights,
)

FLOAT = ("float32",)
QUANTIZED = ("float32", *LEVELS)
NUMBERS = ("float32", "int32", "int64")
EVERY = ("float32", "int8", "int32", "uint8", "int64", "bool", "int16")

AxisList: TypeAlias = Annotated[list[int], Role.AXIS]
Strategy: TypeAlias = Callable[[Draw], Call]

ACTIVATION = "fused_activation_function"
LIMITS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_Activation = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
_Scale: TypeAlias = Later[float]
_ChannelScales: TypeAlias = Later[list[float] | None]
_MAY_TAKE_NOTHING = frozenset({"begin", "sizes", "multiples", "k"})
_ROUNDING = "; quantised, any level that fixed-point rounding reaches"


def builtin(
    name: str,
    strategy: Strategy,
    dtypes: tuple[str, ...] = FLOAT,
    *,
    rescaling: Rescaling | None = None,
    activates: bool = False,
    **details: Any,
) -> Callable[[Reference], Reference]:
    """Declare an op by decorating its meaning. `details` are further fields of `Op`.

    With a `rescaling`, the meaning gets quantised tensors as floats, and otherwise the integers.
    """
    layout = layouts()[PREFIX + name]

    def calls(draw: Draw) -> Call:
        call = strategy(draw)
        if activates:
            call = Call(call.inputs, {**call.attrs, ACTIVATION: draw.pick("NONE", "NONE", *LIMITS)})
        if draw.dtype in LEVELS and (rescaling or layout.quantization == "shared"):
            return with_quantization(draw, call, layout, rescaling)
        has_hybrid_form = rescaling and "filter" in call.inputs
        is_hybrid = has_hybrid_form and not draw.in_graph and draw.one_in(6)
        return with_quantized_weights(draw, call, layout) if is_hybrid else call

    def decorate(meaning: Reference) -> Reference:
        own_traits = details.pop("traits", None) or (lambda case: ())
        own_shrinks = details.pop("shrinks", None) or (lambda case: ())
        details["traits"] = lambda case: [*own_traits(case), *_traits(layout, case)]
        details["shrinks"] = lambda case: [*_with_one_scale(case), *own_shrinks(case)]
        details["bound"] = details.get("bound", "exact") + _ROUNDING * bool(rescaling)
        if rescaling:  # which rounds, whatever the op does on floats
            details["kind"] = details.get("kind", Kind.OTHER) & ~(Kind.EXACT | Kind.POLYNOMIAL)
        reference = _reference(layout, meaning, rescaling, activates)
        declare(Op(PREFIX + name, reference, calls, dtypes, **details), meaning)
        return meaning

    return decorate


def _traits(layout: Layout, case: Case) -> Iterator[str]:
    yield from (f"no-{name}" for name in layout.parameters if case.attrs[name] == [])
    if _MAY_TAKE_NOTHING.intersection(layout.parameters) and all(
        x.size for x in case.inputs.values()
    ):
        outputs = DECLARED[case.op].values_of(case)
        yield from ["empty-result"] * (not all(y.value.size for y in outputs))
    scales = (value for name, value in case.attrs.items() if name.endswith("scale"))
    if any(isinstance(value, list) and value[1:] for value in scales):
        yield "per-channel"
    if "filter" in case.inputs and case.inputs["x"].dtype == np.float32:
        yield from ["quantized-weights"] * (case.inputs["filter"].dtype != np.float32)


def _with_one_scale(case: Case) -> Iterator[Case]:
    for name, value in case.attrs.items():
        if name.endswith("scale") and isinstance(value, list) and value[1:]:
            yield case.with_attrs({name: value[:1]})


def _parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    hints = get_type_hints(function, include_extras=True)
    own = inspect.signature(function).parameters
    return {name: each.replace(annotation=hints.get(name, Any)) for name, each in own.items()}


def _signed(function: Reference, parameters: Mapping[str, Parameter]) -> Reference:
    ordered = sorted(parameters.values(), key=lambda each: (each.kind, each.name != "fp"))
    vars(function)["__signature__"] = inspect.Signature(ordered)
    function.__annotations__ = {each.name: each.annotation for each in ordered}
    return function


def _attribute(name: str, hint: Any, default: Any) -> dict[str, Parameter]:
    return {name: Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)}


def _added_parameters(layout: Layout, ports: list[str], activates: bool) -> dict[str, Parameter]:
    added = _attribute(ACTIVATION, _Activation, "NONE") if activates else {}
    for port in [*ports, RESULT] if layout.quantization else ():
        prefix = layout.prefix_of(port)
        scale = (_ChannelScales, None) if port == "filter" else (_Scale, 0)  # with its default
        if port != "bias":
            added |= _attribute(f"{prefix}scale", *scale)
            added |= _attribute(f"{prefix}zero_point", Later[int], 0)
    return added


def _reference(
    layout: Layout, meaning: Callable[..., Any], rescaling: Rescaling | None, activates: bool
) -> Callable[..., Any]:
    own = read_signature(meaning)
    ports = [each.name for each in own.inputs]
    computes = own.takes_arithmetic or bool(rescaling) or activates

    def reference(*given: Any, **attrs: Any) -> Any:
        fp: Any = given[0] if computes else None
        arrays = given[computes:]
        own_attrs = {name: value for name, value in attrs.items() if name in own.attrs}
        call = partial(meaning, *[fp] * own.takes_arithmetic, **own_attrs)
        if not rescaling and not activates:
            return call(*arrays)

        def plain(tensors: Mapping[str, Array]) -> Bounded:
            result = call(*map(tensors.get, ports))
            return result if isinstance(result, Bounded) else Bounded.exact(result)

        def activated(result: Bounded) -> Bounded:
            return _activated(fp, result, attrs.get(ACTIVATION, "NONE"))

        tensors = {port: x for port, x in zip(ports, arrays, strict=True) if x is not None}
        if rescaling and dtype_name(arrays[0]) in LEVELS:
            stated = {port: layout.quantization_of(port, attrs) for port in (*tensors, RESULT)}
            return on_levels(fp, lambda reals: activated(plain(reals)), tensors, stated, rescaling)
        if rescaling and tensors.get("filter", arrays[0]).dtype != arrays[0].dtype:
            weights = layout.quantization_of("filter", attrs)
            return activated(on_quantized_weights(fp, plain, tensors, weights))
        return activated(plain(tensors))

    arithmetic = {"fp": Parameter("fp", Parameter.POSITIONAL_OR_KEYWORD)} if computes else {}
    added = _added_parameters(layout, ports, activates)
    declared = _parameters_of(meaning)
    return _signed(reference, arithmetic | declared | added | declared)


def _activated(fp: Arithmetic, result: Bounded, activation: str) -> Bounded:
    if activation == "NONE":
        return result
    low, high = LIMITS[activation]
    if (row := DTYPES[result.dtype]).is_integer:
        return replace(result, value=np.asarray(np.clip(result.value, low, min(high, row.largest))))
    return replace(fp.clip(result, low, high), slack=None)


def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)


def lowered(
    name: str,
    core: str,
    dtypes: tuple[str, ...] = FLOAT,
    *,
    renamed: Mapping[str, str] = {},
    fixed: Mapping[str, Any] = {},
    hints: Mapping[str, Any] = {},
    strategy: Strategy | None = None,
    **details: Any,
) -> None:
    """Declare a builtin that means what a registered op does, with that op's cases and bound.

    `renamed` has the builtin's names for that op's, which otherwise go into snake case. `fixed` are
    the attributes that it lacks, and `hints` the narrower types of some, which lose any default.
    """
    other = DECLARED[core]
    declared = _parameters_of(other.reference)
    ours = {each: renamed.get(each, _snake_case(each)) for each in declared if each not in fixed}
    theirs = {own: each for each, own in ours.items()}

    def translated(named: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        return {
            names.get(each, each): value
            for each, value in named.items()
            if each in names or each.isdigit()
        }

    def as_theirs(case: Case) -> Case:
        return Case(
            core, translated(case.inputs, theirs), translated(case.attrs, theirs) | {**fixed}
        )

    def meaning(*given: Any, **attrs: Any) -> Any:
        return other.reference(*given, **translated(attrs, theirs), **fixed)

    def calls(draw: Draw) -> Call:
        call = (strategy or other.strategy)(draw)
        return Call(translated(call.inputs, ours), translated(call.attrs, ours))

    def traits(case: Case) -> Iterable[str]:
        return map(_snake_case, other.traits(as_theirs(case))) if other.traits else ()

    def shrinks(case: Case) -> Iterator[Case]:
        for small in other.shrinks(as_theirs(case)) if other.shrinks else ():
            shrunk = replace(case, inputs=translated(small.inputs, ours))
            yield shrunk.with_attrs(translated(small.attrs, ours))

    parameters = {own: declared[each].replace(name=own) for each, own in ours.items()}
    for own, hint in hints.items():
        parameters[own] = parameters[own].replace(annotation=hint, default=Parameter.empty)
    inherited = {
        field: getattr(other, field)
        for field in ("bound", "kind", "fills", "summed", "model_sized")
    }
    inherited |= {"traits": traits, "shrinks": shrinks}
    builtin(name, calls, dtypes, **inherited | details)(_signed(meaning, parameters))


def require_rank(rank: int, **tensors: Array | None) -> None:
    for port, x in tensors.items():
        require_covered(x is None or x.ndim == rank, f"inputs.{port}: must have rank {rank}")
