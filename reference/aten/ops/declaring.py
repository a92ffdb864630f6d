"""From an op's schema and its function in the table to a registered op."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

import numpy as np

from ....core import DTYPES, Array, Case
from ....core.errors import UncoveredCall
from ....core.numerics import LIBRARY
from ...bounds import Arithmetic, Bounded
from ...bounds.unbounded import Unbounded
from ...drawing import Call, Draw
from ...formulas.running import as_output
from ...formulas.tracked import NotCovered, Tracked
from ...op import Kind, Op, declare, require, require_covered, require_shape
from ...signature import REQUIRED, Axis, Indices, Role
from ..evaluation import as_tracked, in_dtype
from ..narrow import HALVES, HalfTrace
from ..schemas import AXES, NUMBER, Argument, Schema, qualified, schemas
from ..table import Form, table
from . import promotion
from .promotion import INDEXING, Named, Rule, data_of

WIDE = ("float32", "float64")
FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int64", "int32", "uint8")
NUMBERS = ("float32", "int64", "float16", "int32", "bfloat16", "float64", "uint8")
EVERY = (*NUMBERS, "bool")

_FILLS = 6  # a compiler builds a structure once, so further values cost it nothing
_WITH_THE_RESULT = ("dtype", "memory_format", "non_blocking")  # the table's functions take none
_KINDS: dict[str, Any] = {
    "int": int,
    "ints": list[int],
    "float": float,
    "floats": list[float],
    "Scalar": float,
    "bool": bool,
    "str": str,
    "dtype": str,
    "format": Literal["contiguous_format", "channels_last"],
}
_BY_NAME: dict[tuple[str, str], Any] = {
    ("approximate", "str"): Literal["none", "tanh"],
    ("rounding_mode", "str"): Literal["trunc", "floor"],
    ("reduce", "str"): Literal["sum", "mean", "amax", "amin"],
    ("mode", "str"): Literal["constant", "reflect", "replicate", "circular"],
    ("interpolation_mode", "int"): Literal[0, 1],
    **{(name, "int"): Literal[0, 1, 2] for name in ("padding_mode", "mode")},
    **{(name, "ints"): Annotated[list[int], Role.AXIS] for name in ("dim", "dims")},
    **{(name, "int"): Axis for name in ("dim", "dim0", "dim1", "dim2", "dimension")},
}


@dataclass(frozen=True)
class Meaning:
    """What an op computes. Its function has the op's arguments, in order."""

    function: Callable[..., Any] | None = None  # by default, the table's
    # "tracked" values carry their error. A "plain" function only moves the elements of arrays.
    # A "bounded" one gets an `Arithmetic` before its arrays, as any op's reference does.
    takes: Literal["tracked", "plain", "bounded"] = "tracked"
    operands: Rule | None = None  # the dtype to which its data is converted first
    results: Sequence[Rule | str] = ()  # the last goes on; by default that of its operands
    overflows: bool = False  # an integer result may
    least_rank: int = 0


def declare_ops(
    names: str,
    strategy: Callable[[Draw], Call],
    dtypes: tuple[str, ...],
    meaning: Meaning = Meaning(),
    **details: Any,
) -> None:
    """Declare some ops that are drawn alike. `details` are further fields of `Op`."""
    for name in map(qualified, names.split()):
        schema = schemas()[name]
        is_plain = meaning.takes == "plain"
        is_exact = is_plain or Kind.EXACT in details.get("kind", Kind.OTHER)
        usual: dict[str, Any] = {
            "bound": "exact" if is_exact else "derived from its steps",
            "fills": _FILLS,
        }
        usual |= {"traits": _traits, **({"kind": Kind.MOVES} if is_plain else {})}
        reference = _reference(schema, meaning)
        declare(Op(name, reference, strategy, dtypes, **usual | details), reference)


def _traits(case: Case) -> Iterator[str]:
    if dtype := case.attrs.get("dtype"):
        yield f"dtype={dtype}"
    data = [x for name, x in case.inputs.items() if name not in INDEXING and not name.isdigit()]
    if len({x.dtype for x in data}) > 1:
        yield "mixed-dtypes"
    if any(type(case.attrs.get(name)) is float for name in (NUMBER, "other", "exponent")):
        yield "float-number"


def _reference(schema: Schema, meaning: Meaning) -> Callable[..., list[Any]]:
    parameters = sorted(_parameters(schema), key=lambda p: (p.kind, p.default is None))
    ports = [each.name for each in parameters if each.kind is Parameter.POSITIONAL_OR_KEYWORD]

    def reference(*given: Any, **attrs: Any) -> list[Any]:
        fp, *arrays = (None, *given) if meaning.takes == "plain" else given
        inputs = {port: x for port, x in zip(ports, arrays, strict=False) if x is not None}
        inputs |= {str(place): x for place, x in enumerate(arrays[len(ports) :])}
        named = schema.joined(inputs, attrs)
        _require_valid(named, meaning)
        try:
            return _results(fp, schema, meaning, named)
        except NotCovered as error:
            raise UncoveredCall(f"attrs: {error.what} has no reference") from None

    first = [] if meaning.takes == "plain" else [Parameter("fp", Parameter.POSITIONAL_ONLY)]
    vars(reference)["__signature__"] = Signature([*first, *parameters])
    reference.__annotations__ = {each.name: each.annotation for each in parameters}
    return reference


def _parameters(schema: Schema) -> Iterator[Parameter]:
    def attribute(name: str, hint: Any, default: Any = REQUIRED) -> Parameter:
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)

    for each in schema.arguments:
        if each.kind.endswith("[]"):
            yield Parameter(each.name, Parameter.VAR_POSITIONAL, annotation=Array)
            yield from [attribute(AXES, list[int])] if "?" in each.kind else ()
        elif each.kind == "Tensor":
            may_be_number = each.name == "other" and schema.takes_number
            default = None if each.is_optional or may_be_number else REQUIRED
            hint = Indices if each.name in INDEXING else Array
            yield Parameter(
                each.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=hint
            )
            yield from [attribute(NUMBER, float | None, None)] if may_be_number else ()
        elif each.name not in schema.idle | schema.fixed:
            is_none = each.is_optional and each.default is REQUIRED
            yield attribute(each.name, _hint(each), None if is_none else each.default)


def _hint(argument: Argument) -> Any:
    hint = _BY_NAME.get((argument.name, argument.kind)) or _KINDS[argument.kind]
    return hint | None if argument.is_optional else hint


def _require_valid(named: Named, meaning: Meaning) -> None:
    require(named.get("dtype") in (None, *EVERY), f"attrs.dtype: must be one of {', '.join(EVERY)}")
    for name, value in named.items():
        whole = [n for n in (value if isinstance(value, list) else [value]) if type(n) is int]
        lowest = -1 if name in ("size", "sizes", "shape") else -(2**63)
        require(all(lowest <= n < 2**63 for n in whole), f"attrs.{name}: is out of range")
    if meaning.least_rank or named.get("memory_format") == "channels_last":
        rank = next(data_of(named)).ndim
        require_covered(rank >= meaning.least_rank, f"inputs: need rank {meaning.least_rank}")
        is_image = rank == 4 or named.get("memory_format") != "channels_last"
        require(is_image, "inputs: channels_last needs rank 4")


def _results(fp: Arithmetic | None, schema: Schema, meaning: Meaning, named: Named) -> list[Any]:
    function = meaning.function or table()[schema.op].function
    operands = meaning.operands(named) if meaning.operands else ""
    given = {name: x for name, x in named.items() if name not in _WITH_THE_RESULT}
    if fp is None or meaning.takes == "bounded":
        if operands:
            given = _mapped(given, lambda x: x.astype(DTYPES[operands].numpy, copy=False))
        args, kwargs = schema.called_with(given)
        results = _listed(function(*([] if fp is None else [fp]), *args, **kwargs))
        for result in results:
            require_shape(result.shape)
        return results
    rules = meaning.results or [operands or promotion.lead]
    dtypes = [rule if isinstance(rule, str) else rule(named) for rule in rules]
    outputs = _tracked_results(fp, schema, function, given, operands, dtypes)
    if dtypes == ["bool"]:  # one that rounding may flip says nothing
        return [each.unjudged(each.errors > 0) for each in outputs]
    if meaning.overflows and dtypes[0] in ("int32", "int64"):
        arithmetic = Unbounded(LIBRARY, "float64")
        (true,) = _tracked_results(arithmetic, schema, function, given, "float64", ["float64"])
        outside = ~(np.abs(true.value) < DTYPES[dtypes[0]].largest)
        return [outputs[0].leave_open("integer overflow", outside)]
    return outputs


def _tracked_results(
    fp: Arithmetic,
    schema: Schema,
    function: Callable[..., Any],
    given: Named,
    operands: str,
    dtypes: Sequence[str],
) -> list[Bounded]:
    is_double = "float64" in (operands, fp.dtype, *dtypes)
    half = next((dtype for dtype in (operands or fp.dtype, *dtypes) if dtype in HALVES), "")
    trace = HalfTrace(fp, "float64" if is_double else "float32", half)
    numbers = (abs(x) for x in data_of(given) if type(x) in (int, float))
    if operands in HALVES and any(DTYPES[operands].largest < size < np.inf for size in numbers):
        operands = "float32"  # in which PyTorch holds a number

    def converted(array: Array, is_data: bool) -> Any:
        if (entry := table().get(schema.op)) and entry.form is Form.CREATES:
            return array.shape
        x = Tracked.exact(trace, array)
        return in_dtype(x, operands) if operands and is_data else x

    indices = {name: x for name, x in given.items() if name in INDEXING}
    data = {name: x for name, x in given.items() if name not in INDEXING}
    tracked = _mapped(indices, lambda x: converted(x, False))
    args, kwargs = schema.called_with(tracked | _mapped(data, lambda x: converted(x, True)))
    results = _listed(function(*args, **kwargs))
    results = results[: 1 if schema.gives_one_result else None]
    wanted = [*dtypes, *[dtypes[-1]] * len(results)]
    return [
        as_output(in_dtype(as_tracked(trace, result, dtype), dtype))
        for result, dtype in zip(results, wanted, strict=False)
    ]


def _mapped(named: Named, change: Callable[[Array], Any]) -> dict[str, Any]:
    def changed(x: Any) -> Any:
        if isinstance(x, list):
            return list(map(changed, x))
        return change(x) if isinstance(x, np.ndarray) else x

    return {name: changed(x) for name, x in named.items()}


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]
