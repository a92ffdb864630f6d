"""Where a correct kernel may round to 16 bits.

Every step of the reference computes in float32, and rounds its result to its own dtype. A usual
fused kernel also rounds in these places, even where the reference stays in float32:

- the factors of a matrix product, which go to tensor cores;
- each term of a matrix product that feeds another sum. Attention scales its queries first, and its
  backward pass sums over its stored output in place of the scores' gradient;
- a product with a 16-bit input, and its other factor, as a norm does before it applies its weight;
- what the backward pass reads of a value that the forward pass stored in 16 bits;
- the gradients of attention after each tile, as PyTorch's own kernel for CPUs stores them;
- the partial sums of a loss, which `reductions.loss_total` allows;
- a gradient once more, which it may store before the upstream gradient scales it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import DTYPES
from ..formulas.tracked import Trace, Tracked
from .narrow import HALVES, as_read_by, is_narrow, rounded, terms_rounding, tiles_rounding, widened
from .program import Program, Step, Value
from .table import Form, entry_of, writes_in_place

_CASTS, _PRODUCTS = ("_to_copy.default", "clone.default"), ("mul.Tensor", "mul_.Tensor")
_EXPONENTIALS = ("_softmax.default", "_safe_softmax.default", "exp.default", "exp_.default")


def _form(step: Step) -> Form | None:
    entry = entry_of(step.op)
    return entry.form if entry else None


class Fusing:
    """The flow of a program's data, and the roundings that follow from it."""

    def __init__(self, program: Program) -> None:
        self.half = next((x.dtype for x in program.inputs if x.dtype in HALVES), "")
        self._roots: dict[Value, Value] = {}
        # For each value that is only a 16-bit input moved or cast, that input.
        self._inputs = {x: x for x in (*program.inputs, *program.constants) if x.dtype in HALVES}
        self._backward: set[Value] = set()
        self._products: set[Value] = set()  # matrix products, perhaps moved or cast
        self._weights: set[Value] = set()  # what follows from an exponential, up to a product
        self._weighted: set[Step] = set()  # the products that read those
        for step in program.steps:
            self._follow(step)
        self._is_attention = not all(step.is_backward for step in self._weighted)
        self._live = {self._root(x) for x in program.outputs}
        self._inner: set[Step] = set()
        self.live_steps: list[Step] = []
        self.last_reads: dict[Step, list[Value]] = defaultdict(list)
        self._go_back(program.steps)

    def _root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def _follow(self, step: Step) -> None:
        is_view = _form(step) is Form.VIEW
        if step.op in _EXPONENTIALS or not self._weights.isdisjoint(step.reads):
            if _form(step) is Form.PRODUCT:
                self._weighted.add(step)
            else:
                self._weights.update(filter(None, step.results))
        for result in filter(None, step.results):
            if is_view:
                self._roots[result] = self._root(step.args[0])
            source = step.args[0] if is_view or step.op in _CASTS else None
            if source in self._inputs:
                self._inputs[result] = self._inputs[source]
            if source in self._products or _form(step) is Form.PRODUCT:
                self._products.add(result)
            if step.is_backward and not is_view:
                self._backward.add(result)

    def _go_back(self, steps: Sequence[Step]) -> None:
        """Find the steps that reach an output, those that feed a sum, and the last reads."""
        summed: set[Value] = set()
        for step in reversed(steps):
            results = {self._root(x) for x in step.results if x}
            if results.isdisjoint(self._live):
                continue
            self.live_steps.append(step)
            if (form := _form(step)) in (Form.VIEW, Form.CREATES) and not writes_in_place(step.op):
                continue
            reads = {self._root(x) for x in step.reads}
            if not results.isdisjoint(summed):
                self._inner.add(step)
            if step in self._inner or form in (Form.SUMS, Form.PRODUCT):
                summed |= reads
            self.last_reads[step] = list(reads - self._live)
            self._live |= reads
        self.live_steps.reverse()

    def is_live(self, value: Value) -> bool:
        return self._root(value) in self._live

    def _in_half(self, x: Tracked) -> Tracked:
        return widened(rounded(x, self.half))

    def _with_an_input(self, step: Step) -> bool:
        """Say whether a step multiplies a 16-bit input by another tensor, and not a statistic."""
        if step.op not in _PRODUCTS or len(factors := step.reads) != 2 or not step.results[0]:
            return False
        first, second = map(self._inputs.get, factors)
        if first and second:
            return first != second  # a square is a statistic's first step
        return bool(first or second) and factors[bool(first)].shape == step.results[0].shape

    def operand(self, step: Step, value: Value, x: Tracked) -> Tracked:
        is_inner = value in self._products and step in self._inner
        if (is_inner or (step.is_backward and x.origin.exp_of)) and step.results[0]:
            x = as_read_by(x, step.results[0].number)
        if not self.half or value.dtype != "float32" or value in self._inputs:
            return x
        return self._in_half(x) if _form(step) is Form.PRODUCT or self._with_an_input(step) else x

    def promoted(self, step: Step, args: Sequence[Any], trace: Trace) -> list[Any]:
        """Return an elementwise op's operands as PyTorch may hold them: all in its narrow dtype."""
        tensors = (x for x in (*step.results, *step.reads) if x and DTYPES[x.dtype].is_float)
        if not is_narrow(dtype := next((x.dtype for x in tensors), "")):
            return list(args)

        def converted(given: Any, x: Any) -> Any:
            if isinstance(given, Value):
                is_exact = given.dtype in (dtype, "bool") or (given.shape and x.is_float)
                return x if is_exact else widened(rounded(x, dtype))
            if type(x) not in (int, float) or not math.isfinite(x):
                return x
            lost = abs(float(np.array(float(x)).astype(DTYPES[dtype].numpy)) - x)
            return Tracked(trace, np.array(float(x)), np.array(lost), "float32") if lost else x

        return list(map(converted, step.args, args))

    def result(self, step: Step, x: Tracked) -> Tracked:
        if not self.half or x.type_name != "float32":
            return x
        lost = []
        if step in self._inner and _form(step) is Form.PRODUCT:
            lost.append(terms_rounding(x))
        if self._is_attention and step.is_backward and step in self._weighted:
            lost.append(tiles_rounding(x))
        if lost:
            error = sum((each for each in lost if each is not None), x.error)
            return Tracked(x.run, x.value, error, x.type_name, replace(x.origin, slack=None))
        is_wide = step.results[0] and step.results[0].dtype == "float32"
        may_round = self._with_an_input(step) or (step.is_part and _form(step) is Form.POINTWISE)
        return self._in_half(x) if is_wide and may_round else x

    def saved_source(self, step: Step) -> Value | None:
        """Return the float32 value that this step of the forward pass stores in 16 bits."""
        if step.op != _CASTS[0] or step.is_backward or not step.results[0]:
            return None
        source: Value = step.args[0]
        is_stored = source.dtype == "float32" and step.results[0].dtype == self.half
        is_whole = math.prod(source.shape) == math.prod(self._root(source).shape)
        return source if is_stored and is_whole and source not in self._inputs else None

    def stored(self, output: Value, x: Tracked) -> Tracked:
        """Return an output, with the further rounding of a gradient that isn't a sum itself."""
        is_gradient = self._root(output) in self._backward and x.type_name in HALVES
        if not is_gradient or x.origin.terms or not x.error.any():
            return x
        return rounded(widened(x), x.type_name)
