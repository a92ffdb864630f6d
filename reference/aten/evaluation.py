"""Running an ATen program on values that carry their error, with its views and writes in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...core import DTYPES, Array
from ...core.errors import HarnessError
from ..bounds import Arithmetic, Bounded
from ..formulas.running import as_output
from ..formulas.tracked import Tracked
from .fusing import Fusing
from .narrow import HalfTrace, is_narrow, rounded, widened
from .program import Program, Step, Value
from .table import Form, Held, entry_of, writes_in_place

_fusing_of = lru_cache(1)(Fusing)  # noisy runs need it again


@dataclass(frozen=True)
class _View:
    root: Value
    move: Callable[[Array], Array]  # from the root's elements to its own


def evaluate(program: Program, fp: Arithmetic, inputs: Sequence[Array]) -> list[Bounded]:
    """Return the outputs with their bounds. Every op must be in the table."""
    return _Evaluator(program, fp, inputs).run()


class _Evaluator:
    def __init__(self, program: Program, fp: Arithmetic, inputs: Sequence[Array]) -> None:
        given = {**program.constants, **dict(zip(program.inputs, inputs, strict=True))}
        is_double = any(value.dtype == "float64" for value in program.inputs)
        self._program, self._given, self._fusing = program, given, _fusing_of(program)
        self._trace = HalfTrace(fp, "float64" if is_double else "float32", self._fusing.half)
        self._held: dict[Value, Tracked] = {}
        self._views: dict[Value, _View] = {}

    def run(self) -> list[Bounded]:
        steps, last_reads = self._fusing.live_steps, self._fusing.last_reads
        for step in steps:
            self._run(step)
            for root in last_reads.get(step, ()):
                self._held.pop(root, None)
        outputs = (self._fusing.stored(x, self._read(x)) for x in self._program.outputs)
        return list(map(as_output, outputs))

    def _read(self, value: Value) -> Tracked:
        if view := self._views.get(value):
            root = self._read(view.root)
            moved: Tracked = root.moved(view.move)
            return moved
        if value not in self._held:
            self._held[value] = Tracked.exact(self._trace, self._given[value])
        return self._held[value]

    def _write(self, value: Value, new: Tracked) -> None:
        if not (view := self._views.get(value)):
            self._held[value] = new
            return
        # By index, since NumPy may copy where PyTorch makes a view.
        root = self._read(view.root)
        places = view.move(np.arange(root.size).reshape(root.shape))
        values, errors = root.value.flatten(), root.error.flatten()
        values[places], errors[places] = new.value, new.error
        parts = (values.reshape(root.shape), errors.reshape(root.shape))
        self._held[view.root] = Tracked(self._trace, *parts, root.type_name)

    def _run(self, step: Step) -> None:
        entry = entry_of(step.op)
        assert entry
        if entry.form is Form.VIEW:
            return self._add_views(step, entry.function)
        convert = partial(self._operand, step, entry.form)
        args, kwargs = convert(step.args), {k: convert(x) for k, x in step.kwargs.items()}
        if entry.form is Form.POINTWISE:
            args = self._fusing.promoted(step, args, self._trace)
        if entry.takes_held and step.results[0] and is_narrow(step.results[0].dtype):
            kwargs["held"] = Held(step.results[0].dtype)
        returned = entry.function(*args, **kwargs)
        results = returned if isinstance(returned, list | tuple) else [returned]
        for value, result in zip(step.results, results, strict=False):
            if value and result is not None and self._fusing.is_live(value):
                stored = self._stored(step, entry.form, value, result)
                if writes_in_place(step.op):
                    self._write(value, stored)
                else:
                    self._held[value] = stored
                if source := self._fusing.saved_source(step):
                    self._write(source, widened(stored))
        return None

    def _add_views(self, step: Step, function: Callable[..., Any]) -> None:
        source, *options = step.args
        parent = self._views.get(source, _View(source, lambda x: x))

        def move(place: int, x: Array) -> Array:
            moved = function(parent.move(x), *options, **step.kwargs)
            return np.asarray(moved[place] if isinstance(moved, list) else moved)

        for place, value in enumerate(step.results):
            # Two moves may lead back to a tensor that is known.
            if value and value != parent.root and value not in self._views:
                self._views[value] = _View(parent.root, partial(move, place))

    def _operand(self, step: Step, form: Form, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._operand(step, form, item) for item in given]
        if not isinstance(given, Value):
            return given
        if form is Form.CREATES:
            return given.shape
        x = self._read(given)
        return x if form is Form.EXACT else self._fusing.operand(step, given, widened(x))

    def _stored(self, step: Step, form: Form, value: Value, result: Any) -> Tracked:
        """Return a function's result in its dtype and shape."""
        x = as_tracked(self._trace, result, value.dtype)
        if x.shape != value.shape:
            if form is not Form.POINTWISE and x.size != np.prod(value.shape):
                raise HarnessError(f"aten.{step.op} gave {x.shape}, and PyTorch {value.shape}")
            fit: Any = np.broadcast_to if form is Form.POINTWISE else np.reshape
            x = x.moved(lambda array: fit(array, value.shape))
        if x.is_float and form in (Form.SUMS, Form.PRODUCT) and not DTYPES[value.dtype].is_float:
            self._trace.refuse(f"aten.{step.op} on integers")
        return in_dtype(self._fusing.result(step, x), value.dtype)


def as_tracked(trace: HalfTrace, result: Any, dtype: str) -> Tracked:
    """Return a function's result as tracked. A plain one is the true value of what it computes."""
    if isinstance(result, Tracked):
        return result
    plain = np.asarray(result)
    if not DTYPES[dtype].is_float:
        return Tracked.exact(trace, plain.astype(DTYPES[dtype].numpy))
    wide = "float64" if dtype == "float64" else "float32"
    held = trace.arithmetic(wide).of(plain.astype(np.float64))
    return Tracked.of(trace, replace(held, dtype=wide), wide)


def in_dtype(x: Tracked, dtype: str) -> Tracked:
    if x.type_name == dtype:
        return x
    converted: Tracked = rounded(x, dtype) if is_narrow(dtype) else x.astype(DTYPES[dtype].numpy)
    return converted
