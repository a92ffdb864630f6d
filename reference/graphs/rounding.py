"""Where a correct backend may round in a graph, and by how much, however it rewrites the graph."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from ...core import DTYPES, Array, dtype_name, dtype_of
from ...core.graph import Node
from ...core.numerics import NumericModel
from ..bounds import Bounded
from ..bounds.arithmetic import finite_magnitude
from ..noise import Amplitudes
from ..op import Kind
from ..registry import get_op, is_kind
from .evaluation import Evaluation

_FLOAT32 = DTYPES["float32"]
_NUDGE = 8  # last places of float32 or float64. A 16-bit float gets one, which is already much
_SMALL = 2**12  # products of two such integers, in any order, are exact in float32
_STEPS = 127  # of a signed byte, from zero to the largest value


class Rounding:
    """The nodes of a graph that may round, and the noise that stands for their errors."""

    def __init__(self, evaluation: Evaluation, numerics: NumericModel) -> None:
        self._evaluation, self._numerics = evaluation, numerics
        self._values, self._nodes = evaluation.values, evaluation.graph.nodes
        self._is_narrow = bool(numerics.storage or numerics.precision)
        self._rounding = self._rounding_nodes()
        self.is_exact = not self._rounding and not self._is_narrow
        rounded = (self._values[name] for node in self._rounding for name in node.outputs)
        self.coarsest = max((dtype_of(x).eps for x in rounded), default=0.0)
        self.decides = any(map(self._is_decision, self._nodes))
        self.half_steps = dict(self._skippable_roundings())

    def amplitudes(self, gain: int) -> Amplitudes:
        """Return the noise. `gain` scales the half steps of what is or may be quantised."""
        skipped = {name: self._errors[name] + gain * half for name, half in self.half_steps.items()}
        nudges = {node: dict(ports) for node, ports in self._nudges.items()}
        for node, port, step in self.fused_steps:
            nudges[node][port] = np.asarray(nudges[node].get(port, 0) + gain * step / 2)
        return Amplitudes({**self._errors, **skipped}, nudges, self._poles)

    def _is_float(self, name: str) -> bool:
        return dtype_of(self._values[name]).is_float

    def _is_decision(self, node: Node) -> bool:
        jumps = not all(map(self._is_float, node.outputs)) or is_kind(node.op, Kind.JUMPS)
        return jumps and any(map(self._is_float, node.inputs.values()))

    def _rounding_nodes(self) -> set[Node]:
        """Return the nodes that may round: by themselves, or once merged with one that does."""
        computing = [node for node in self._nodes if self._computes(node)]
        rough = {node for node in computing if not self._is_whole(node)}
        after: set[str] = set()
        for node in self._nodes:
            if node in rough or not after.isdisjoint(node.reads):
                rough.add(node)
                if node in computing or not self._is_decision(node):
                    after.update(node.outputs)
        before: set[str] = set()
        for node in reversed(self._nodes):
            merges = node in rough or not before.isdisjoint(node.outputs)
            if merges and (node in computing or not self._is_decision(node)):
                rough.add(node)
                before |= node.reads
        return rough.intersection(computing)

    def _computes(self, node: Node) -> bool:
        op = get_op(node.op)
        if op.kind & (Kind.QUANTIZES | Kind.CALIBRATES):
            return True
        if not op.signature.takes_arithmetic or op.kind & (Kind.EXACT | Kind.JUMPS):
            return False
        # An integer is exact, unless it is rounded from a float, as an interpolation's is.
        return self._is_float(node.outputs[0]) or not all(b.is_exact for b in self._bounds(node))

    def _bounds(self, node: Node) -> list[Bounded]:
        return get_op(node.op).expect(self._evaluation.call(node), self._numerics)

    def _is_whole(self, node: Node) -> bool:
        """Say whether a node only adds and multiplies small whole numbers."""
        names = filter(self._is_float, (*node.inputs.values(), *node.outputs))
        floats = [self._values[name] for name in names]
        is_coarse = max(map(self._eps, floats), default=1) > _FLOAT32.eps
        if is_coarse or not is_kind(node.op, Kind.POLYNOMIAL):
            return False
        floats += [np.array(value) for value in node.attrs.values() if isinstance(value, float)]
        return all(((np.abs(x) <= _SMALL) & (x == np.floor(x))).all() for x in floats)

    def _eps(self, x: Array) -> float:
        if dtype_name(x) == "float32" and self._is_narrow:
            return DTYPES["bfloat16" if self._numerics.precision == "bfloat16" else "float16"].eps
        return dtype_of(x).eps

    def _reach(self, x: Array) -> Array:
        """Return how far a rewrite may move each element of an operand."""
        eps, size = self._eps(x), finite_magnitude(x.astype(np.float64))
        return np.asarray(size * (eps if eps > _FLOAT32.eps else _NUDGE * eps))

    @cached_property
    def _errors(self) -> Mapping[str, Array]:
        errors: dict[str, Array] = {}
        for name in filter(self._is_float, self._values if self._is_narrow else ()):
            errors[name] = self._reach(self._values[name])  # it rounds what it only moves, too
        for node in filter(self._rounding.__contains__, self._nodes):
            for name, bound in zip(node.outputs, self._bounds(node), strict=True):
                if self._is_float(name):
                    errors[name] = np.fmin(bound.errors, np.inf) + self._reach(self._values[name])
                elif not bound.is_exact:  # an operand that moved may bring any level near a tie
                    errors[name] = np.maximum(np.fmin(bound.errors, np.inf), 1)
        return errors

    def _skippable_roundings(self) -> Iterator[tuple[str, float]]:
        """Yield each float that has been quantised and dequantised, with half a step.

        A backend that leaves that rounding out is the more accurate.
        """
        quantised: set[str] = set()
        for node in self._nodes:
            first, *others = list(node.inputs.values()) or [""]
            if is_kind(node.op, Kind.DEQUANTIZES) and first in quantised:
                yield node.outputs[0], float(self._values[others[0]].max(initial=0)) / 2
            elif is_kind(node.op, Kind.QUANTIZES) or first in quantised:
                quantised.update(node.outputs)

    @cached_property
    def _poles(self) -> Mapping[Node, str]:
        poles = {}
        for node in self._nodes:
            ports = [port for port, name in node.inputs.items() if self._is_float(name)]
            if ports and is_kind(node.op, Kind.POLE):
                poles[node] = ports[-1]
            elif ports and is_kind(node.op, Kind.POWER):
                _, exponent = node.operands(self._values).values()
                poles[node] = ports[0] if (exponent < 0).any() else ""
        return poles

    @cached_property
    def _nudges(self) -> Mapping[Node, Mapping[str, Array]]:
        nudges: dict[Node, dict[str, Array]] = {}
        for node in self._rounding:
            count = 1 if is_kind(node.op, Kind.STEERED) else None
            operands = list(node.operands(self._values).items())[:count]
            nudges[node] = {port: self._reach(x) for port, x in operands if dtype_of(x).is_float}
        return nudges

    @cached_property
    def fused_steps(self) -> list[tuple[Node, str, float]]:
        products = self._rounding if self._numerics.dynamic_quantization else ()
        return [each for product in products for each in self._fused(product)]

    def _fused(self, node: Node) -> Iterator[tuple[Node, str, float]]:
        """Yield each float input that an optimiser may quantise in a fusion, with its step."""
        if not is_kind(node.op, Kind.MATRIX_PRODUCT | Kind.CONVOLUTION):
            return
        (first, data), (second, weights), *own_bias = node.inputs.items()
        constants, values = self._evaluation.graph.constants, self._values
        dequantised = {  # from the integers and their scale
            each.outputs[0]: list(each.inputs.values())
            for each in self._nodes
            if is_kind(each.op, Kind.DEQUANTIZES)
        }

        def step(name: str) -> float:
            if name in dequantised:
                return _largest(values[dequantised[name][1]])
            return _largest(values[name]) / _STEPS

        # The last node of the fusion, and its bias: the product's own, or one added after it.
        endings = [(node, own_bias)]
        for reader in self._readers(node) if not own_bias else ():
            if is_kind(reader.op, Kind.ADDS) and not constants.keys().isdisjoint(reader.reads):
                endings.append((reader, list(reader.inputs.items())))
        for last, biases in endings if data in dequantised else ():
            if self._is_requantised(last):
                if weights in constants:
                    yield node, second, step(weights)
                bias_step = step(data) * step(weights)
                yield from ((last, port, bias_step) for port, x in biases if x in constants)
                break
        if weights in dequantised and dequantised[weights][0] in constants:
            has_8_bits = data in dequantised and values[dequantised[data][0]].itemsize == 1
            if not has_8_bits and is_kind(node.op, Kind.MATRIX_PRODUCT):
                yield node, first, _largest(values[data]) / _STEPS

    def _readers(self, node: Node) -> list[Node]:
        return [reader for reader in self._nodes if node.outputs[0] in reader.reads]

    def _is_requantised(self, node: Node) -> bool:
        return any(
            is_kind(reader.op, Kind.QUANTIZES)
            or (is_kind(reader.op, Kind.CLAMPS) and self._is_requantised(reader))
            for reader in self._readers(node)
        )


def _largest(x: Array) -> float:
    return float(finite_magnitude(x).max(initial=0))
