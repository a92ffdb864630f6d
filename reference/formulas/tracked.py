"""An array that carries its error, and hands each NumPy call on it to a rule."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...core import DTYPES, Array, Shape, describe_dtype, dtype_name, dtype_of
from ...core.errors import InvalidCall
from ..bounds import Arithmetic, Bounded
from ..bounds.bounded import widen
from ..op import require_shape

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}  # by NumPy's name, such as "exp" or "add.reduce"
REARRANGING: set[str] = set()  # those whose rule takes the function itself first
_METHODS = {"sum", "mean", "var", "std", "max", "min", "prod", "cumsum", "argmax", "argmin"}
_METHODS |= {"any", "all", "clip", "round", "dot", "trace", "copy"}
_METHODS |= {"swapaxes", "squeeze", "ravel", "repeat", "take", "diagonal"}
_ESCAPE = (
    "a conversion to a plain array or number (np.asarray, np.array, np.vectorize, float, math, "
    "or a store into np.zeros in place of np.zeros_like)"
)


class NotCovered(InvalidCall):
    """A formula uses something whose error can't be followed."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"no bound can be derived through {what}; write that step with the functions in "
            "docs/kernels.md, or give the bound yourself with kernelproof.authoring"
        )
        self.what = what


def covers(*names: str) -> Callable[[Rule], Rule]:
    def declare(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return declare


class Trace:
    """What the values of one run of a formula share."""

    def __init__(self, fp: Arithmetic, home: str) -> None:
        self.home = home  # the widest float among the inputs
        self.undecided = False  # an index or a branch depends on rounding
        self.refusal: NotCovered | None = None  # kept, since NumPy may raise another in its place
        self._arithmetic = cache(fp.similar)

    def arithmetic(self, dtype: str) -> Arithmetic:
        """Return a dtype's arithmetic. A cast to float64 asks nothing more of the kernel."""
        return self._arithmetic(self.home if dtype == "float64" else dtype)

    def refuse(self, what: str) -> NoReturn:
        self.refusal = self.refusal or NotCovered(what)
        raise self.refusal


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a reduction, into which a kernel may move a later factor or addend."""

    count: int
    magnitude: Callable[[], Array]  # Σ|terms|


@dataclass(frozen=True, eq=False)
class Addends:
    """The operands of a chain of additions, which a kernel may do in any order."""

    count: int
    magnitude: Array
    carried: Array  # the errors that they came with


@dataclass(frozen=True, eq=False)
class Origin:
    """How a value was made, where the next step's bound depends on that."""

    slack: Array | None = None  # as in `Bounded`
    terms: Terms | None = None
    addends: Addends | None = None
    spread: Array | None = None  # their magnitude, which outlasts a clip
    exp_of: Bounded | None = None
    one_plus_exp_of: Bounded | None = None


_PLAIN = Origin()


class Tracked(NDArrayOperatorsMixin):
    """An array that carries its error through NumPy, also through views and writes in place."""

    def __init__(
        self, trace: Trace, value: Array, error: Array, type_name: str, origin: Origin = _PLAIN
    ) -> None:
        self.run, self.value, self.error = trace, value, error
        self.type_name, self.origin = type_name, origin

    @classmethod
    def of(cls, trace: Trace, result: Bounded, type_name: str, **origin: Any) -> "Tracked":
        """Return a step's result. What the step leaves open has no bound from here on."""
        require_shape(result.value.shape)
        value = np.asarray(result.value)
        error = np.zeros_like(value, np.float64)
        if np.ndim(result.error) or result.error:
            np.fmin(result.error, np.inf, out=error)  # NaN becomes infinite
        for part in result.open:
            np.copyto(error, np.inf, where=part.where)
        return cls(trace, value, error, type_name, Origin(**origin))

    @classmethod
    def exact(cls, trace: Trace, array: Array) -> "Tracked":
        if not dtype_of(array).is_real and not dtype_of(array).is_bool:
            trace.refuse(f"a tensor of {dtype_name(array)}")
        value = widen(array)
        value = value.copy() if value is array else value  # the formula may write to it
        return cls(trace, value, np.zeros_like(value, np.float64), dtype_name(array))

    @property
    def is_float(self) -> bool:
        return describe_dtype(self.dtype).is_float

    @property
    def bounded(self) -> Bounded:
        return Bounded(self.value, self.type_name, self.error)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.type_name].numpy

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.moved(lambda x: x.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self.moved(lambda x: x.transpose(*axes))

    def flatten(self) -> Any:
        return self.moved(np.ndarray.flatten)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return RULES["astype"](self, dtype)

    def moved(self, move: Callable[[Array], Any]) -> Any:
        """Rearrange the elements, each keeping its error. A split gives several."""
        value, error = move(self.value), move(self.error)
        if isinstance(value, list | tuple):
            return [self._like(*part) for part in zip(value, error, strict=True)]
        require_shape(np.shape(value))
        slack, terms = self.origin.slack, self.origin.terms
        # The typical error is that of independent elements, which copies are not.
        slack = move(slack) if slack is not None and np.size(value) == self.size else None
        moved_terms = terms and replace(terms, magnitude=lambda: move(terms.magnitude()))
        return self._like(value, error, Origin(slack, moved_terms))

    def _like(self, value: Any, error: Any, origin: Origin = _PLAIN) -> "Tracked":
        return Tracked(self.run, np.asarray(value), np.asarray(error), self.type_name, origin)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Tracked"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        index = settled(index)
        return self.moved(lambda x: x[index])

    def __setitem__(self, index: Any, source: Any) -> None:
        index, stored = settled(index), RULES["astype"](tracked(self, source), self.dtype)
        self.value[index], self.error[index], self.origin = stored.value, stored.error, _PLAIN

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Return an index or a condition as it is. A float would lose its error."""
        if self.is_float:
            self.run.refuse(_ESCAPE)
        self.run.undecided |= bool(self.error.any())
        return np.array(self.value, dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self != 0))

    def __index__(self) -> int:
        return int(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.run.refuse(f"ndarray.{name}")
        raise AttributeError(f"an array has no attribute {name!r}")

    def __array_function__(
        self, func: Callable[..., Any], types: Any, args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        if func.__name__ in REARRANGING:
            return RULES[func.__name__](func, *args, **kwargs)
        return self._apply(func, f"{func.__module__}.", func.__name__, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (out,), name = kwargs.pop("out", (None,)) if ufunc.nout == 1 else (None,), ufunc.__name__
        if out is not None and out is not inputs[0] and not isinstance(out, Tracked):
            self.run.refuse(_ESCAPE)
        if method == "__call__" and (dtype := kwargs.pop("dtype", None)):
            inputs = tuple(tracked(self, x).astype(dtype) for x in inputs)
        func, name = (
            (ufunc, name) if method == "__call__" else (getattr(ufunc, method), f"{name}.{method}")
        )
        result = self._apply(func, "numpy." * hasattr(np, ufunc.__name__), name, inputs, kwargs)
        if not isinstance(out, Tracked):
            return result  # for `plain += tracked`, which then binds the name to it
        out[...] = result
        out.origin = result.origin if result.type_name == out.type_name else _PLAIN
        return out

    def _apply(
        self, func: Any, module: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if (whole := self._on_integers(func, args, kwargs)) is not None:
            return whole
        if not (rule := RULES.get(name)):
            self.run.refuse(module + name)
        for keyword in kwargs.keys() - _keywords(rule):
            self.run.refuse(f"{module}{name} with `{keyword}`")
        return rule(*args, **kwargs)

    def _on_integers(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Return the result of any function from integers and booleans to those, which is exact."""
        if any(map(holds_floats, (*args, *kwargs.values()))):
            return None
        errors: list[Array] = []

        def value_of(x: Any) -> Any:
            errors.append(x.error)
            return x.value

        result = func(*_mapped(value_of, args), **_mapped(value_of, kwargs))
        if not isinstance(result, np.ndarray | np.generic):
            self.run.undecided |= any(error.any() for error in errors)
            return None if holds_floats(result) else result
        if holds_floats(result):
            return None
        is_elementwise = isinstance(func, np.ufunc) and not func.signature
        doubt = sum(errors) if is_elementwise else sum(error.sum() for error in errors)
        error = np.where(doubt, 1.0 if result.dtype == bool else np.inf, 0.0)
        return Tracked.of(self.run, Bounded(np.array(result), "", error), dtype_name(result))


@cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(rule).parameters)


def _mapped(change: Callable[[Tracked], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _mapped(change, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_mapped(change, item) for item in tree)
    return change(tree) if isinstance(tree, Tracked) else tree


def settled(indices: Any) -> Any:
    """Return indices or options with plain arrays in them."""
    return _mapped(np.asarray, indices)


def holds_floats(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(holds_floats, x))
    is_array = isinstance(x, Tracked | np.ndarray | np.generic)
    return dtype_of(x).is_inexact if is_array else isinstance(x, float | complex)


def tracked(beside: Tracked, x: Any) -> Tracked:
    """Return an operand as tracked. A float constant takes the dtype of its neighbour."""
    if isinstance(x, Tracked):
        return x
    plain = Tracked.exact(beside.run, np.asarray(x))
    if not plain.is_float:
        return plain
    return _constant(plain, beside.type_name if beside.is_float else beside.run.home)


def _constant(plain: Tracked, dtype: str) -> Tracked:
    """Return a constant with two roundings unless it is exact, since a kernel may compute it."""
    fp, value = plain.run.arithmetic(dtype), plain.value.astype(np.float64)
    value = np.where(np.abs(value) > fp.largest, value * np.inf, value)  # as a cast gives
    once = fp.of(value)
    twice = once if once.is_exact else fp.result(value, once.error)
    return Tracked.of(plain.run, twice, dtype)


def as_floats(*operands: Any) -> tuple[Arithmetic, list[Tracked]]:
    """Return the arithmetic of a step on these, and each in the step's dtype."""
    ours = [x for x in operands if isinstance(x, Tracked)]
    trace, dtypes = ours[0].run, {x.type_name for x in ours if x.is_float}
    dtype = widest(dtypes) if dtypes else trace.home

    def converted(x: Any) -> Tracked:
        if not isinstance(x, Tracked):
            return _constant(Tracked.exact(trace, np.asarray(x)), dtype)
        if x.is_float:
            return x if x.type_name == dtype else RULES["astype"](x, DTYPES[dtype].numpy)
        whole = trace.arithmetic(dtype).of(x.value.astype(np.float64))
        return Tracked.of(trace, whole.widened(x.error), dtype)

    return trace.arithmetic(dtype), [converted(x) for x in operands]


def widest(floats: set[str]) -> str:
    """Return the float dtype that holds all of these."""
    return next(iter(floats)) if len(floats) == 1 else max(floats & {"float64"}, default="float32")
