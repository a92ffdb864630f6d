"""Recording the ATen calls of a function as it runs, so that each case gets a trace of its own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..core import DTYPES, Array
from ..core.arrays import as_array
from ..core.errors import InvalidCall, UsageError
from ..reference.aten.program import Program, Step, Value, values_in
from ..reference.aten.table import Form, entry_of
from .tensors import name_of_dtype

VALUE_BRANCH = "a branch on values"
# They say where a result lives and in which dtype, which the trace has from the result itself.
_PLACEMENT = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})
_READS = ("_local_scalar_dense.default", "is_nonzero.default", "equal.default", "allclose.default")
_UPDATING = ("native_batch_norm.default", "_native_batch_norm_legit.default")  # in training
_ESCAPES = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"})


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call would import the compiler, which takes two seconds


class Recorder(Mode):
    """Notes each ATen call. One that the table lacks is decomposed, if PyTorch knows how."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.uncovered = ""  # why no bound can be derived
        self.is_backward = False
        self._limit = limit
        self._values: dict[Any, Value] = {}
        self._alive: list[torch.Tensor] = []  # so that no address is used twice
        self._constants: dict[Value, Array] = {}
        self._steps: list[Step] = []
        self._inexact: set[Value] = set()  # what depends on a float input
        self._is_inside = False
        self._depth = 0  # of decompositions
        self.work = 0  # the elements that its steps have computed

    @contextmanager
    def recording(self) -> Iterator[None]:
        # The plain form of attention has a backward pass of ordinary ops.
        attention = torch.nn.attention
        with attention.sdpa_kernel(attention.SDPBackend.MATH), _Escapes(self), self:
            yield

    def declare(self, tensor: torch.Tensor) -> Value:
        value = self._new(tensor)
        self._inexact.update([value] if tensor.is_floating_point() else [])
        return value

    def program(self, inputs: Sequence[Value], outputs: Sequence[torch.Tensor]) -> Program:
        results = list(map(self.value_of, outputs))
        return Program(inputs, self._constants, self._steps, results)

    def value_of(self, tensor: torch.Tensor) -> Value:
        if (value := self._values.get(_key(tensor))) is None:  # the function holds it itself
            value = self._new(tensor)
            if value.dtype in DTYPES:
                self._constants[value] = as_array(tensor).copy()
        return value

    def note_read(self, tensor: torch.Tensor) -> None:
        """Note that Python has seen a tensor's values. An integer's are the same in any kernel."""
        if not self._is_inside and self._values.get(_key(tensor)) in self._inexact:
            self.uncovered = self.uncovered or VALUE_BRANCH

    def _new(self, tensor: torch.Tensor) -> Value:
        value = Value(len(self._alive), name_of_dtype(tensor.dtype), tuple(tensor.shape))
        if value.dtype not in DTYPES or tensor.is_complex():
            self.uncovered = self.uncovered or f"a tensor of {value.dtype}"
        self._alive.append(tensor)
        self._values[_key(tensor)] = value
        return value

    def _converted(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._converted(item) for item in given]
        return self.value_of(given) if isinstance(given, torch.Tensor) else given

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, _name(func)
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in op:
            raise UsageError(f"reference: {func} is random; make its noise an input")
        if op in _READS:
            for tensor in (x for x in args if isinstance(x, torch.Tensor)):
                self.note_read(tensor)
        elif not (entry := entry_of(op)) or self.uncovered:
            return self._decomposed(func, args, kwargs)
        else:
            was_inside, self._is_inside = self._is_inside, True
            try:
                return self._noted(func, op, entry.form, args, kwargs)
            finally:
                self._is_inside = was_inside
        return func(*args, **kwargs)

    def _noted(self, func: Any, op: str, form: Form, args: Any, kwargs: Mapping[str, Any]) -> Any:
        given = self._converted(args)
        named = {k: self._converted(x) for k, x in kwargs.items() if k not in _PLACEMENT}
        if op == "as_strided.default":
            named["stored_as"] = (args[0].stride(), args[0].storage_offset())
        if op in _UPDATING and args[5] and given[3] in self._inexact:
            self.uncovered = "the running statistics of a batch norm"
        returned = func(*args, **kwargs)
        is_same = form is Form.VIEW or func._schema.is_mutable
        results = [
            None if x is None else (is_same and self._values.get(_key(x))) or self._new(x)
            for x in (returned if isinstance(returned, list | tuple) else [returned])
        ]
        if form is Form.VIEW and func._schema.is_mutable:  # it has changed its operand's shape
            op = op.replace("_.", ".")
        self._steps.append(Step(op, given, named, results, self.is_backward, self._depth > 0))
        if form is not Form.CREATES and not self._inexact.isdisjoint(
            values_in([given, *named.values()])
        ):
            self._inexact.update(filter(None, results))
        self._count(form, results)
        return returned

    def _count(self, form: Form, results: Sequence[Value | None]) -> None:
        size = max((math.prod(x.shape) for x in results if x), default=0)
        if size > self._limit:
            raise InvalidCall(f"inputs: give a value past the limit of {self._limit:,} elements")
        self.work += size * _WEIGHTS.get(form, 1)

    def _decomposed(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if not self.uncovered:
            with self:
                returned = func.decompose(*args, **kwargs)
                if returned is NotImplemented and (parts := _decompositions().get(func)):
                    self._depth += 1
                    try:
                        returned = parts(*args, **kwargs)
                    except (RuntimeError, AssertionError, TypeError, ValueError):
                        self.uncovered = ""  # the op itself says whether the call is invalid
                    finally:
                        self._depth -= 1
            if returned is not NotImplemented and not self.uncovered:
                return returned
            if returned is NotImplemented or self.uncovered != VALUE_BRANCH:
                self.uncovered = str(func)
        returned = func(*args, **kwargs)
        self.work += 4 * max(
            (x.numel() for x in (*args, returned) if torch.is_tensor(x)), default=0
        )
        return returned


_WEIGHTS = {Form.VIEW: 0, Form.CREATES: 0, Form.SUMS: 3, Form.PRODUCT: 4}


class _Escapes(TorchFunctionMode):  # type: ignore[misc]
    """Notices values that leave PyTorch by a way that the dispatcher doesn't see."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _ESCAPES:
            self._recorder.note_read(args[0])
        return func(*args, **(kwargs or {}))


def _key(tensor: torch.Tensor) -> Any:
    """Return what tells a tensor apart. Autograd hands back a saved one as another object."""
    with torch._C.DisableTorchFunction():
        place = tensor.untyped_storage()._cdata, tensor.storage_offset()
        return place, tensor.shape, tensor.stride(), tensor.dtype


@cache
def _name(func: Any) -> str:
    name = f"{func.overloadpacket.__name__}.{func._overloadname}"
    return name if func.namespace == "aten" else str(func)


@cache
def _decompositions() -> Mapping[Any, Callable[..., Any]]:
    from torch._decomp import decomposition_table

    return dict(decomposition_table)
