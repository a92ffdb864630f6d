"""How far a correct backend's outputs may lie from the reference's, however it rewrites a graph.

A sound rewrite gives the exact result of slightly changed operands, with each node's own error on
top. So the reference runs again with that much noise, and the tolerance is a multiple of how far
each element moves. docs/graphs.md has the chance of a false alarm.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ...core.case import Case, CaseFile
from ...core.dtypes import DTYPES, dtype_name, dtype_of
from ...core.errors import InvalidCall
from ...core.graph import Node
from ...core.mismatch import Mismatch
from ...core.numerics import LIBRARY, NumericModel
from ...core.tensors import Array, distance, identical
from ..bounds.bounded import Bounded, widen
from ..oracle.expectation import Expectation
from ..oracle.judge import Verdict
from ..registry import get_op
from .evaluation import MAX_TENSOR, Evaluation
from .fused_levels import steps_of_fusion

_FLOAT32 = DTYPES["float32"]
MULTIPLE = 4  # of an element's largest move
_FIRST_PAIRS, _PAIRS = 2, 12  # of runs, the second of each with the opposite noise
_HASTY_PAIRS = 3  # while shrinking, whose result is judged again in full
_NUDGE = 8  # last places of float32 or float64. A 16-bit float gets one, which is already much
_LAST_PLACES = 8  # that any inexact output may be off by
_GROSS = 100  # times the tolerance, past which further runs would change nothing
_VAGUE = 0.25  # a tolerance of this share of the usual element says nothing
_SMALL = 2**12  # products of two such integers, in any order, are exact in float32
# Exact on integers, in any order.
_RING = {"Add", "Sub", "Mul", "Multiply", "Sum", "AddN", "ReduceSum", "CumSum", "Cast", "CastLike"}
_RING |= {"MatMul", "BatchMatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Conv2D", "PRelu"}
_STEPS = {"Floor", "Ceil", "Round", "Sign", "Step", "Hardmax", "ThresholdedRelu", "Shrink", "Mod"}
_FIRST_OPERAND_ONLY = {"Pow", "Resize", "Range"}  # the others decide a sign or a size
_POLES = {"Div", "RealDiv", "Reciprocal", "Log"}
_QUANTISERS = {"QuantizeLinear", "DynamicQuantizeLinear"}


class GraphExpectation:
    """What one graph should give. The runs with noise are made only if an answer needs them."""

    def __init__(
        self, evaluation: Evaluation, numerics: NumericModel, *, hasty: bool = False
    ) -> None:
        self._evaluation, self._numerics = evaluation, numerics
        self._most_pairs = _HASTY_PAIRS if hasty else _PAIRS
        self._moves: list[Array] = [np.zeros(x.shape) for x in evaluation.outputs]
        self._pairs, self._steady = 0, True

    @property
    def outputs(self) -> list[Bounded]:
        return [Bounded.exact(x) for x in self._evaluation.outputs]

    def judge(self, got: Sequence[Array]) -> Verdict:
        want = self._evaluation.outputs
        if len(got) == len(want) and all(map(self._is_near, want, got)):
            return Verdict(elements=sum(x.size for x in want), evidence=[True] * len(want))
        for pairs in (_FIRST_PAIRS, self._most_pairs):
            self._run_until(pairs)
            verdict = (expectation := self._expectation()).judge(got)
            if not verdict.mismatch or self._is_plainly_wrong(expectation, verdict, got):
                break
        if verdict.elements > 1 or self._steady:
            vague = list(map(_vague_elements, expectation.outputs))
            verdict.unjudged = sum(vague)
            verdict.evidence = [2 * count <= x.size for count, x in zip(vague, want, strict=True)]
        return replace(verdict, notes=set(), worst=0.0)

    def excuse_for(self, failure: Mismatch) -> None:
        """Return nothing: a valid graph leaves no element open."""

    def witness(self, got: Sequence[Array] | None, before: Sequence[Case] = ()) -> CaseFile:
        self._run_until(self._most_pairs if got else _FIRST_PAIRS)
        return self._expectation().witness(got, before)

    def _is_near(self, want: Array, have: Array) -> bool:
        if identical(want, have):
            return True
        alike = (want.shape, want.dtype) == (have.shape, have.dtype)
        return alike and bool((distance(want, have) <= self._least(want)).all())

    def _least(self, want: Array) -> Any:
        if not dtype_of(want).is_float or not want.size or self._noise.is_exact:
            return 0.0
        size = _finite_size(want)
        # Noise that is rounded to a coarser float on the way may vanish, and that rounding may too.
        eps = max(_LAST_PLACES * dtype_of(want).eps, self._noise.coarsest)
        return eps * (size + _usual(size)) + self._numerics.underflow(dtype_of(want))

    @cached_property
    def _noise(self) -> "_Noise":
        return _Noise(self._evaluation, self._numerics)

    def _run_until(self, pairs: int) -> None:
        while self._pairs < pairs and self._steady and not self._noise.is_exact:
            # A multiple of no move is none: for a decision, the multiple must come before it.
            gains = (
                (1, MULTIPLE) if self._noise.half_levels and self._pairs >= _FIRST_PAIRS else (1,)
            )
            for sign, gain in product((1, -1), gains):
                moved = self._noise.run(self._pairs, sign, gain)
                self._steady &= moved is not None
                for index, gaps in enumerate(moved or ()):
                    self._moves[index] = np.maximum(self._moves[index], gaps / gain)
            self._pairs += 1

    def _expectation(self) -> Expectation:
        outputs = []
        for want, moves in zip(self._evaluation.outputs, self._moves, strict=True):
            # A few runs are a poor sample of one element, so none gets less than the usual move.
            moves = np.maximum(moves, _usual(moves)) if dtype_of(want).is_float else moves
            error = MULTIPLE * moves + self._least(want) if self._steady else np.inf
            outputs.append(replace(Bounded.exact(want), error=error, any_shape=not self._steady))
        return Expectation(None, self._evaluation.case, self._numerics, outputs)

    def _is_plainly_wrong(self, held: Expectation, verdict: Verdict, got: Sequence[Array]) -> bool:
        assert verdict.mismatch
        if verdict.mismatch.kind != "value":
            return True
        pairs = zip(held.outputs, got, strict=True)
        gross = sum(
            (distance(want.value, have) > _GROSS * want.error).sum() for want, have in pairs
        )
        # A decision that has not yet flipped leaves its element no tolerance at all.
        return bool(gross > (max(8, verdict.elements // 2) if self._noise.decides else 0))


def _finite_size(x: Array) -> Array:
    size = np.abs(x.astype(np.float64))
    return np.where(size < np.inf, size, 0.0)


def _usual(sizes: Array) -> float:
    """Return the median, which a mask's vast values don't move."""
    return float(np.sort(sizes, None)[(sizes.size - 1) // 2]) if sizes.size else 0.0


def _vague_elements(output: Bounded) -> int:
    size = np.abs(output.value.astype(np.float64))
    scale = np.maximum(size, size[np.isfinite(size)].mean() if np.isfinite(size).any() else 0)
    least = 4 * LIBRARY.underflow(DTYPES[output.dtype])
    return int((output.errors > _VAGUE * scale + least).sum())


class _Noise:
    """The graph's nodes, each as wrong as a correct backend may make it."""

    def __init__(self, evaluation: Evaluation, numerics: NumericModel) -> None:
        self._evaluation, self._numerics = evaluation, numerics
        self._values, self._nodes = evaluation.values, evaluation.graph.nodes
        self._rounding = self._rounding_nodes()
        rounded = (self._values[name] for node in self._rounding for name in node.outputs)
        self.coarsest = max((dtype_of(x).eps for x in rounded), default=0.0)
        self.decides = any(map(self._is_decision, self._nodes))
        self.half_levels = dict(self._skippable_roundings())

    def _is_decision(self, node: Node) -> bool:
        reads_floats = any(dtype_of(self._values[name]).is_float for name in node.inputs.values())
        gives_others = not all(dtype_of(self._values[name]).is_float for name in node.outputs)
        return reads_floats and (gives_others or node.op_type in _STEPS)

    def _rounding_nodes(self) -> set[Node]:
        """Return those that may round: by themselves, or once merged with one that does."""
        computing = [node for node in self._nodes if self._computes(node)]
        rough = {node for node in computing if not self._is_whole(node)}
        after: set[str] = set()
        for node in self._nodes:
            if node in rough or not after.isdisjoint(node.reads):
                rough.add(node)
                after.update(
                    node.outputs if node in computing or not self._is_decision(node) else ()
                )
        before: set[str] = set()
        for node in reversed(self._nodes):
            merges = node in rough or not before.isdisjoint(node.outputs)
            if merges and (node in computing or not self._is_decision(node)):
                rough.add(node)
                before |= node.reads
        return rough.intersection(computing)

    def _computes(self, node: Node) -> bool:
        if node.op_type in _QUANTISERS:
            return True
        moves = not get_op(node.op).signature.takes_arithmetic or get_op(node.op).bound == "exact"
        gives_floats = dtype_of(self._values[node.outputs[0]]).is_float
        if moves or node.op_type in _STEPS:
            return False
        # An integer is exact, unless it is rounded from a float, as an interpolation's is.
        return gives_floats or not all(bound.is_exact for bound in self._bounds(node))

    def _bounds(self, node: Node) -> list[Bounded]:
        return get_op(node.op).expect(self._evaluation.call(node), self._numerics)

    def _is_whole(self, node: Node) -> bool:
        tensors = [self._values[name] for name in (*node.inputs.values(), *node.outputs)]
        floats = [x for x in tensors if dtype_of(x).is_float]
        if node.op_type not in _RING or max(map(self._eps, floats), default=1) > _FLOAT32.eps:
            return False
        floats += [np.array(value) for value in node.attrs.values() if isinstance(value, float)]
        return all(((np.abs(x) <= _SMALL) & (x == np.floor(x))).all() for x in floats)

    @property
    def is_exact(self) -> bool:
        return not self._rounding and not self._numerics.storage and not self._numerics.precision

    def _eps(self, x: Array) -> float:
        if dtype_name(x) == "float32" and (self._numerics.storage or self._numerics.precision):
            return DTYPES["bfloat16" if self._numerics.precision == "bfloat16" else "float16"].eps
        return dtype_of(x).eps

    def _reach(self, x: Array) -> Array:
        """Return how far each element is nudged."""
        eps = self._eps(x)
        size = _finite_size(x)
        return np.asarray(size * (eps if eps > _FLOAT32.eps else _NUDGE * eps))

    @cached_property
    def _errors(self) -> Mapping[str, Array]:
        """The reach of the noise on each tensor that has any."""
        errors: dict[str, Array] = {}
        for node in filter(self._rounding.__contains__, self._nodes):
            for name, bound in zip(node.outputs, self._bounds(node), strict=True):
                if dtype_of(x := self._values[name]).is_float or not bound.is_exact:
                    errors[name] = np.fmin(bound.errors, np.inf) + self._reach(x)
        if self._numerics.storage or self._numerics.precision:  # it rounds what it only moves, too
            floats = ((name, x) for name, x in self._values.items() if dtype_of(x).is_float)
            errors = {name: self._reach(x) for name, x in floats} | errors
        return errors

    def _skippable_roundings(self) -> Iterator[tuple[str, float]]:
        """Yield each float that has been to levels and back, with half a level.

        A backend that leaves that rounding out is the more accurate.
        """
        levels: set[str] = set()
        for node in self._nodes:
            first = next(iter(node.inputs.values()), "")
            if node.op_type == "DequantizeLinear" and first in levels:
                yield (
                    node.outputs[0],
                    float(self._values[node.inputs["x_scale"]].max(initial=0)) / 2,
                )
            elif node.op_type == "QuantizeLinear" or first in levels:
                levels.update(node.outputs)

    @np.errstate(all="ignore")
    def run(self, number: int, sign: int, gain: int) -> list[Array] | None:
        """Return how far each output moves; None if a shape does. `gain` scales the half levels."""
        rng = np.random.default_rng(number)

        def shaken(x: Array, reach: Array | None) -> Array:
            if reach is None:
                return x
            # In one pair all errors agree, as those of an approximation may.
            noise = rng.uniform(-1, 1, x.shape) * sign if number != 1 else sign
            moved, row = np.asarray(widen(x) + noise * reach), dtype_of(x)
            if row.is_integer:
                return np.asarray(np.clip(np.rint(moved), row.lowest, row.largest)).astype(x.dtype)
            if np.isfinite(moved := moved.astype(x.dtype)).all():
                return moved
            return np.where(np.isfinite(moved) | (reach >= row.largest), moved, x)

        graph, errors = self._evaluation.graph, dict(self._errors)
        errors |= {name: errors[name] + gain * half for name, half in self.half_levels.items()}
        leaves = {**self._evaluation.case.inputs, **graph.constants}
        values = {name: shaken(x, errors.get(name)) for name, x in leaves.items()}
        with suppress(InvalidCall):
            for node, nudges in self._nudges.items():
                operands = {
                    port: shaken(x, nudges.get(port)) for port, x in node.operands(values).items()
                }
                if port := self._pole(node):  # samples would miss the worst, which is at zero
                    usual, x = self._values[node.inputs[port]], operands[port]
                    operands[port] = np.where(
                        distance(usual, x) > _finite_size(usual) / 4, np.zeros_like(x), x
                    )
                outputs = get_op(node.op).values_of(Case(node.op, operands, node.attrs), MAX_TENSOR)
                for name, output in zip(node.outputs, outputs, strict=True):
                    if output.value.shape != self._values[name].shape:
                        return None
                    values[name] = shaken(output.rounded(), errors.get(name))
            return [distance(self._values[name], values[name]) for name in graph.outputs]
        return None

    def _pole(self, node: Node) -> str:
        """Return the operand at whose zero the node's result is infinite, if it has one."""
        ports = [port for port, x in node.operands(self._values).items() if dtype_of(x).is_float]
        inverts = node.op_type == "Pow" and (self._values[list(node.inputs.values())[1]] < 0).any()
        return ports[0 if inverts else -1] if ports and (inverts or node.op_type in _POLES) else ""

    @cached_property
    def _nudges(self) -> Mapping[Node, Mapping[str, Array]]:
        """For every node, the reach of the noise on each operand that has any."""
        nudges: dict[Node, dict[str, Array]] = {node: {} for node in self._nodes}
        for node in self._rounding:
            count = 1 if node.op_type in _FIRST_OPERAND_ONLY else None
            operands = list(node.operands(self._values).items())[:count]
            nudges[node] = {port: self._reach(x) for port, x in operands if dtype_of(x).is_float}
            if self._numerics.dynamic_quantization:
                for port, step in steps_of_fusion(node, self._evaluation.graph, self._values):
                    nudges[node][port] = np.asarray(nudges[node].get(port, 0) + step / 2)
        return nudges
