"""The declaration of one op, from which its tests, coverage and documentation derive."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np

from ..core import DTYPES, MAX_ELEMENTS, Array, Case, dtype_name, dtype_of
from ..core.errors import InvalidCall, UncoveredCall, UsageError, unknown
from ..core.numerics import LIBRARY, NumericModel
from .bounds import Arithmetic, Bounded
from .bounds.noisy import Noise, Noisy
from .bounds.storage import ArithmeticOf, arithmetic_of, in_reduced_precision, uploaded
from .bounds.unbounded import Unbounded
from .drawing import Call, Draw
from .family import family_of
from .signature import REQUIRED, Role, Signature, read_signature
from .tiling import Tiling

FLOAT = ("float32",)
NUMERIC = ("float32", "int32")
BOOL = ("bool",)
ANY = ("float32", "int32", "bool")

Reference = TypeVar("Reference", bound=Callable[..., Any])

DECLARED: dict[str, "Op"] = {}  # so far; the registry loads the rest before it looks here
_sources: dict[str, object] = {}
_output_limit = ContextVar("output_limit", default=MAX_ELEMENTS)  # of the call under way
_numerics = ContextVar("numerics", default=LIBRARY)


def require(condition: Any, message: str) -> None:
    """State a rule of the op. Start the message with the field: "inputs.x: must be sorted".

    The shrinker stays within these rules, so state each one that the strategy relies on.
    """
    if not condition:
        raise InvalidCall(message)


def require_covered(condition: Any, message: str) -> None:
    """State a rule on an input's rank or emptiness, which may be stricter than the format's."""
    if not condition:
        raise UncoveredCall(message)


def require_shape(shape: Sequence[int], field: str = "inputs", most: int = MAX_ELEMENTS) -> None:
    """State the shape of an output that may outgrow the inputs, before it is allocated."""
    if min(shape, default=0) < 0:
        raise InvalidCall(f"{field}: gives a negative size")
    if math.prod([int(size) or 1 for size in shape]) > (limit := min(_output_limit.get(), most)):
        raise InvalidCall(f"{field}: gives an output past the limit of {limit:,} elements")


def may_be_flushed(x: Array) -> Array:
    """Return the elements of a float input that the backend may take for zero."""
    return np.asarray((x != 0) & (np.abs(x) < _numerics.get().underflow(dtype_of(x))))


class Kind(Flag):
    """What an op does with its operands. Shared code asks these, and never an op's name."""

    OTHER = 0
    EXACT = auto()  # it never rounds, although its reference takes an `Arithmetic`
    MOVES = auto()  # it only rearranges values, so an error in its input shows in its output
    CASTS = auto()
    AVERAGES = auto()
    MEASURES = auto()  # its result depends on shapes alone
    COMBINES = auto()  # its operands may broadcast, or be reduced, to the result's shape
    ORDERED = auto()  # it has two operands, which don't commute
    POLYNOMIAL = auto()  # it only adds and multiplies, so on small integers any order is exact
    JUMPS = auto()  # its result is a float that changes in steps, as a floor does
    SATURATES = auto()  # its output can be right although its input is wrong
    STEERED = auto()  # the operands after the first decide a sign or a size, so they get no noise
    POLE = auto()  # its result is infinite where its last operand is zero
    POWER = auto()  # the same for its first operand, where the second is negative
    ADDS = auto()  # a matrix product before it can absorb it as a bias
    CLAMPS = auto()  # a quantisation after it can absorb it
    MATRIX_PRODUCT = auto()  # of data and weights, with an optional bias, in that order
    CONVOLUTION = auto()  # the same
    QUANTIZES = auto()  # its inputs are the values, a scale and a zero point
    CALIBRATES = auto()  # it quantises, with a scale and a zero point that it takes from the values
    DEQUANTIZES = auto()  # its inputs are the integers, a scale and a zero point
    REQUANTIZES = auto()  # it computes on quantised tensors, and gives one
    GIVES_QUANTIZED = QUANTIZES | CALIBRATES | REQUANTIZES


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    reference: Callable[..., Any]
    strategy: Callable[[Draw], Call]
    dtypes: tuple[str, ...] = FLOAT  # of the lead input, the most common first
    bound: str = "exact"  # how the bound is derived, in a few words, for the op reference
    kind: Kind = Kind.OTHER
    differs: str = ""  # a deliberate difference from TensorFlow or ONNX, and its reason
    fills: int = 4  # how many cases share one structure
    traits: Callable[[Case], Iterable[str]] | None = None  # beyond those that every op has
    graph_traits: Callable[[Case], Iterable[str]] | None = None  # those that it has as a node
    shrinks: Callable[[Case], Iterable[Case]] | None = None  # moves that generic ones can't make
    summed: bool = False  # its bound is a sum's, which grows as n where the real error grows as √n
    # How many cases of a model's size its boundary set has in the first dtype; other floats get a
    # third. Its strategy must take `Theme.MODEL`, as `Draw.shape` and `Draw.sizes` do.
    model_sized: int = 0
    # The dtypes that its attributes name. By default that of an attribute `dtype`.
    asked_dtypes: Callable[[Case], Iterable[str]] = lambda case: [str(case.attrs.get("dtype"))]
    rule: Callable[[Case], object] | None = None  # raises InvalidCall, beyond its reference's rules
    # Given a dtype, calls with two long axes or a very long one, for its boundary set.
    large_calls: Callable[[str], Iterable[Call]] | None = None
    # False if a very long axis takes minutes: its time is quadratic, or it goes one step at a time.
    stretches: bool = True
    # Whether a case has a form that runtimes take and its format forbids. Shrinking never adds one.
    nonstandard: Callable[[Case], bool] = lambda case: False
    tries_attributes_alone: bool = False  # for one with so many that few draws leave the rest plain
    tiling: Callable[[Case], Tiling] | None = None  # how a large node of a model is cut in pieces
    graph_dtypes: tuple[str, ...] | None = (
        None  # in which any generated graph may draw it, if fewer
    )

    def __post_init__(self) -> None:
        for dtype in set(self.dtypes) - DTYPES.keys():
            raise UsageError(f"{self.name}: {unknown('dtype', dtype, DTYPES)}")

    @cached_property
    def signature(self) -> Signature:
        return read_signature(self.reference)

    @property
    def family(self) -> str:
        return family_of(self.name).name

    @property
    def states_its_domain(self) -> bool:
        """Whether its reference refuses every invalid call. A user's may rely on its strategy."""
        return str(getattr(self.reference, "__module__", "")).startswith(f"{__package__}.")

    @cached_property
    def index_inputs(self) -> frozenset[str]:
        return frozenset(p.name for p in self.signature.inputs if p.role is Role.INDICES)

    def is_in_graphs(self, dtype: str) -> bool:
        return dtype in (self.dtypes if self.graph_dtypes is None else self.graph_dtypes)

    def lead(self, case: Case) -> Array | None:
        """Return the input whose dtype is the case's: the first that holds data."""
        for name, array in case.inputs.items():
            if name not in self.index_inputs:
                return array
        return next(iter(case.inputs.values()), None)

    def complete(self, case: Case) -> Case:
        """Return `case` with its inputs in order and every attribute checked or filled in."""
        declared = self.signature.attrs
        attrs = {}
        for name in case.attrs.keys() - declared.keys():
            if not declared:
                raise InvalidCall(f"attrs.{name}: {self.name} has no attributes; remove it")
            raise InvalidCall(f"attrs.{name}: {unknown('attribute', name, declared)}")
        for name, parameter in declared.items():
            if (value := case.attrs.get(name, parameter.default)) is REQUIRED:
                raise InvalidCall(f"attrs.{name}: {self.name} needs it")
            value = parameter.convert(value)
            if parameter.role is not Role.LATER or value != parameter.default:
                attrs[name] = value
        return Case(self.name, self._ordered(case.inputs), attrs, case.setup)

    def _ordered(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = [p.name for p in self.signature.inputs if p.default is REQUIRED or p.name in inputs]
        if self.signature.variadic:
            names += [str(index) for index in range(max(len(inputs) - len(names), 1))]
        for name in (*names, *inputs):
            if name not in inputs or name not in names:
                takes = ", ".join(p.name for p in self.signature.inputs) or "no inputs"
                takes = '"0", "1", …' if self.signature.variadic else takes
                problem = "is missing" if name in names else "is unknown"
                raise InvalidCall(f"inputs.{name}: {problem}; {self.name} takes {takes}")
        return {name: inputs[name] for name in names}

    def expect(self, case: Case, numerics: NumericModel = LIBRARY) -> list[Bounded]:
        """Return the outputs of a complete case, with their bounds under `numerics`."""
        compute = partial(self._compute, numerics)
        if numerics.storage or numerics.precision == "bfloat16":
            return in_reduced_precision(case, numerics, compute)
        return compute(case, arithmetic_of)

    @np.errstate(all="ignore")
    def with_noise(self, case: Case, numerics: NumericModel, noise: Noise) -> list[Array]:
        """Return the outputs as a correct kernel might give them; none if noise breaks a rule."""
        kind = partial(Noisy, noise=noise)
        compute = partial(self._compute, numerics, uploaded(case, numerics), kind)
        try:
            outputs = self._unvetted(compute, MAX_ELEMENTS)
        except InvalidCall:
            return []

        def stored(output: Bounded) -> Array:
            fp = kind(numerics, output.dtype)
            return fp.drawn(fp.result(fp.drawn(output), 0.0))

        return [stored(x) if DTYPES[x.dtype].is_float else x.value for x in outputs]

    @np.errstate(all="ignore")
    def _compute(self, numerics: NumericModel, case: Case, kind: ArithmeticOf) -> list[Bounded]:
        if self.rule:
            self.rule(case)
        signature, lead = self.signature, self.lead(case)
        dtype = self.dtypes[0] if lead is None else dtype_name(lead)
        if dtype not in self.dtypes:
            name = next(name for name, array in case.inputs.items() if array is lead)
            takes = " or ".join(self.dtypes)
            raise InvalidCall(f"inputs.{name}.dtype: {self.name} takes {takes}, not {dtype}")
        arguments: list[Any] = [case.inputs.get(p.name) for p in signature.inputs]
        if signature.variadic:
            arguments += [array for name, array in case.inputs.items() if name.isdigit()]
        if signature.takes_arithmetic:
            arguments.insert(0, kind(numerics, dtype if DTYPES[dtype].is_float else "float32"))
        token = _numerics.set(numerics)
        try:
            outputs = self.reference(*arguments, **case.attrs)
        finally:
            _numerics.reset(token)
        return [
            output if isinstance(output, Bounded) else Bounded.exact(output)
            for output in (outputs if isinstance(outputs, list | tuple) else [outputs])
        ]

    def expect_unvetted(
        self, case: Case, numerics: NumericModel = LIBRARY, limit: int = MAX_ELEMENTS
    ) -> list[Bounded]:
        """Return the bounded outputs of a case that no strategy made. Raises InvalidCall.

        An output that would grow past `limit` elements is refused before it is computed.
        """
        return self._unvetted(partial(self.expect, case, numerics), limit)

    def values_of(self, case: Case, limit: int = MAX_ELEMENTS) -> list[Bounded]:
        """Return the outputs of any complete case, without the work of their bounds."""
        return self._unvetted(partial(self._compute, LIBRARY, case, _unbounded), limit)

    def _unvetted(self, compute: Callable[[], list[Bounded]], limit: int) -> list[Bounded]:
        token = _output_limit.set(limit)
        try:
            return compute()
        except InvalidCall:
            raise
        except (ValueError, IndexError, TypeError, ArithmeticError, MemoryError) as error:
            raise InvalidCall(f"inputs and attrs don't fit {self.name}: {error}") from None
        finally:
            _output_limit.reset(token)


@cache
def _unbounded(numerics: NumericModel, dtype: str) -> Arithmetic:
    return Unbounded(numerics, dtype)


def op(
    name: str, strategy: Callable[[Draw], Call], dtypes: tuple[str, ...] = FLOAT, **details: Any
) -> Callable[[Reference], Reference]:
    """Declare an op by decorating its reference. `details` are further fields of `Op`."""

    def decorate(reference: Reference) -> Reference:
        declare(Op(name, reference, strategy, dtypes, **details), reference)
        return reference

    return decorate


def declare(declared: Op, source: Callable[..., Any]) -> None:
    """Register an op. The same `source` may do so again, as when its file is imported twice."""
    code = getattr(source, "__code__", source)
    if _sources.setdefault(declared.name, code) != code:
        raise UsageError(f"the op {declared.name!r} is declared twice; give one another name")
    DECLARED[declared.name] = declared
