"""The reference with noise, which shows how far rounding can move the outputs of many ops.

Worst-case bounds say nothing after a few layers, so tolerances come from these runs. Every machine
here disturbs a call's operands, computes it, and disturbs its results. They differ in how much.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from ..core import DTYPES, Array, Case, all_of, distance, dtype_of
from ..core.errors import InvalidCall
from ..core.graph import MAX_TENSOR, Node
from ..core.numerics import NumericModel
from .bounds import Bounded
from .bounds.arithmetic import finite_magnitude
from .bounds.bounded import widen
from .bounds.storage import TINY
from .machine import Machine, Values, reference_outputs
from .op import Op
from .registry import get_op

# A word of a setup, before the name of a product's float factor whose other factor is quantised.
QUANTIZABLE = "quantizable:"
# Most of the margin goes into the noise, so that a near tie that a backend may flip does flip.
BOUND_GAIN = 8
ROUNDING_GAIN = 64
_ROUNDOFF = 2.0**-24
_SHAPE_SIZE = 8
_FEW_BITS = 2**10
_HALF_STEPS = 2**11  # values of a float16 between two powers of two, in frexp's fraction
# Of a quotient of 255 this is a sixteenth of a step, and it is what a factor in 12 bits loses.
_NEAR_A_TIE = 2.0**-12
# Shares of a quantised result. Rounding twice moves a quarter of the levels near a tie at worst.
_MOVED_BY_THE_BOUND, _MOVED_BY_ROUNDING = 1 / 2, 1 / 16


class NoisyReference(Machine):
    @np.errstate(all="ignore")
    def run(self, case: Case) -> list[Array]:
        op = get_op(case.op)
        outputs = self.compute(op, self.disturb_operands(case))
        return [self.disturb_result(op, index, y) for index, y in enumerate(outputs)]

    def disturb_operands(self, case: Case) -> Case:
        return case

    def compute(self, op: Op, case: Case) -> Sequence[Bounded]:
        return op.values_of(case)

    def disturb_result(self, op: Op, index: int, output: Bounded) -> Array:
        return output.rounded()


class BoundNoise(NoisyReference):
    """Noise of BOUND_GAIN times the error that a numeric model allows in each op."""

    def __init__(self, numerics: NumericModel, rng: np.random.Generator) -> None:
        self._numerics, self._rng = numerics, rng

    def disturb_operands(self, case: Case) -> Case:
        return _quantized(case) if self._numerics.dynamic_quantization else case

    def compute(self, op: Op, case: Case) -> Sequence[Bounded]:
        return op.expect_unvetted(case, self._numerics)

    def disturb_result(self, op: Op, index: int, output: Bounded) -> Array:
        result = output.rounded()
        if dtype_of(result).is_inexact and result.size and np.any(output.error):
            noise = self._rng.random(result.shape, np.float32) * (2 * BOUND_GAIN) - BOUND_GAIN
            reach = _typical_error(output, result, op.summed)
            result = np.asarray(result + reach * noise, result.dtype)
        elif dtype_of(result).is_integer:
            result = _with_levels_moved(output, self._rng, _MOVED_BY_THE_BOUND)
        for part in output.open if dtype_of(result).is_real else ():
            result = np.where(part.where, np.abs(result) * 2 + 1, result)  # it may be anything
        return result


def _with_levels_moved(output: Bounded, rng: np.random.Generator, share: float) -> Array:
    """Return integers of which this share, among those whose bound allows it, is a step off."""
    if output.is_exact:
        return output.rounded()
    row, draws = DTYPES[output.dtype], rng.uniform(-1, 1, output.shape)
    steps = np.sign(draws) * (np.abs(draws) < share) * (output.errors >= 1)
    return np.asarray(np.clip(output.value + steps, row.lowest, row.largest)).astype(row.numpy)


def _typical_error(output: Bounded, rounded: Array, summed: bool) -> Array:
    error = output.errors.astype(np.float32)
    largest = np.abs(rounded).max()
    if summed:
        # A sum's bound grows as n and its real error as √n, which this geometric mean does too.
        typical = np.sqrt(np.mean(np.square(np.abs(rounded)), dtype=np.float64))
        error = np.sqrt(error * np.float32(_ROUNDOFF * typical))
    elif rounded.size <= _SHAPE_SIZE and np.all(error <= 8 * _ROUNDOFF * np.abs(rounded)):
        return np.zeros_like(error)  # arithmetic on sizes, which is about to be truncated
    # What is exact in float32, such as the zeros of a rectifier, is exact on a backend too.
    error = np.where(output.value == rounded, 0, error)
    return np.where(np.isfinite(error), error, largest if np.isfinite(largest) else 0)


class HalfStorageNoise(BoundNoise):
    """Bound-sized noise, with every tensor also rounded to float16's precision.

    Truncation is biased, and adds up over layers as noise doesn't, so each run has a direction.
    The range stays that of float32: an overflow is an error to report, not one to tolerate.
    """

    def __init__(self, numerics: NumericModel, rng: np.random.Generator, run: int) -> None:
        super().__init__(replace(numerics, storage=None), rng)  # the rounding is done here
        self._direction = ("down", "up", "random")[run % 3]

    def run(self, case: Case) -> list[Array]:
        stored = case.with_inputs({name: self._stored(x) for name, x in case.inputs.items()})
        return [self._stored(output) for output in super().run(stored)]

    @np.errstate(all="ignore")
    def _stored(self, x: Array) -> Array:
        if x.dtype != np.float32:
            return x
        fraction, exponent = np.frexp(np.abs(x))
        steps = fraction * _HALF_STEPS
        below = np.floor(steps)
        if self._direction == "down":
            steps = np.where(np.abs(x) < TINY, 0, below)
        elif self._direction == "up":
            steps = np.ceil(steps)
        else:
            steps = below + (self._rng.random(x.shape, np.float32) < steps - below)
        return np.asarray(np.copysign(np.ldexp(steps / _HALF_STEPS, exponent), x), np.float32)


class RoundingNoise(NoisyReference):
    """Noise of ROUNDING_GAIN times an ordinary kernel's rounding, in the direction `sign`.

    Two runs with one seed and opposite signs cancel in all that is linear. What is left is each
    tie that either has flipped, and roundings.
    """

    def __init__(self, rng: np.random.Generator, sign: int, quantizes: bool) -> None:
        self._seed, self._sign, self._quantizes = int(rng.integers(2**62)), sign, quantizes
        self._calls = 0

    def compute(self, op: Op, case: Case) -> Sequence[Bounded]:
        self._calls += 1
        self._rng = np.random.default_rng([self._seed, self._calls])
        outputs = op.values_of(_quantized(case) if self._quantizes else case)
        if not any(output.accepts and DTYPES[output.dtype].holds_levels for output in outputs):
            return outputs
        # It quantises or ranks, so only noise on its operands can flip a tie.
        floats = ((name, x) for name, x in case.inputs.items() if _is_continuous(x))
        noisy = {name: np.asarray(x + self._relative(x) * x, x.dtype) for name, x in floats}
        return op.values_of(case.with_inputs(noisy))

    def disturb_result(self, op: Op, index: int, output: Bounded) -> Array:
        if DTYPES[output.dtype].is_integer:
            return _with_levels_moved(output, self._rng, _MOVED_BY_ROUNDING)
        result, value = output.rounded(), output.value
        if not op.signature.takes_arithmetic or not (row := dtype_of(result)).is_float:
            return result
        # Sizes, masks and zeros are exact anywhere. Whether any other value happens to be exact
        # differs from run to run, and the noise must not.
        rounds = (np.abs(value) < row.largest / 2) & (np.frexp(value)[0] * _FEW_BITS % 1 > 0)
        if not rounds.any():
            return result
        size = np.where(rounds, np.abs(value), 0.0)
        if op.summed:  # a tuned sum loses about one rounding of a typical element
            size = size + rounds * np.mean(size, where=rounds)
        noisy = value + self._relative(result) * size
        return np.where(np.abs(noisy) < row.largest, noisy, value).astype(result.dtype)

    def _relative(self, like: Array) -> Array:
        """Return relative noise. A 16-bit float's last place already decides every tie."""
        eps = dtype_of(like).eps
        reach = np.float32(eps if eps > DTYPES["float32"].eps else ROUNDING_GAIN * eps)
        return np.asarray((self._rng.random(like.shape, np.float32) * 2 - 1) * reach * self._sign)


@dataclass
class Amplitudes:
    """The largest noise on each element of a generated graph, where it has any."""

    tensors: Mapping[str, Array]
    operands: Mapping[Node, Mapping[str, Array]]  # by node and input: for that reader alone
    poles: Mapping[Node, str] = field(default_factory=dict)  # the input whose zero is a pole


class GraphNoise(NoisyReference):
    """Noise of given amplitudes. Run number 1 moves all elements one way, as an approximation may.

    `usual` has the graph's tensors without noise. A run in which a shape differs from theirs,
    or a result is left open, raises InvalidCall.
    """

    def __init__(
        self, amplitudes: Amplitudes, usual: Mapping[str, Array], number: int, sign: int
    ) -> None:
        self._amplitudes, self._usual, self._sign = amplitudes, usual, sign
        self._rng = None if number == 1 else np.random.default_rng(number)

    def step(self, node: Node, values: Values) -> Iterable[str]:
        self._running = node
        return super().step(node, values)

    def disturb_operands(self, case: Case) -> Case:
        reach = self._amplitudes.operands.get(node := self._running, {})
        operands = {port: self._shaken(x, reach.get(port)) for port, x in case.inputs.items()}
        if port := self._amplitudes.poles.get(node):  # samples would miss the worst, at zero
            usual, x = self._usual[node.inputs[port]], operands[port]
            is_far = distance(usual, x) > finite_magnitude(usual.astype(np.float64)) / 4
            operands[port] = np.where(is_far, np.zeros_like(x), x)
        return case.with_inputs(operands)

    def compute(self, op: Op, case: Case) -> Sequence[Bounded]:
        return op.values_of(case, MAX_TENSOR)

    def disturb_result(self, op: Op, index: int, output: Bounded) -> Array:
        if output.value.shape != self._usual[name := self._running.outputs[index]].shape:
            raise InvalidCall("the noise changes a shape")
        # A NaN that is quantised may give any level, or stay a NaN where that step is skipped.
        if any(np.any(part.where) for part in output.open):
            raise InvalidCall("the noise leaves a result open")
        return self.disturbed(name, output.rounded())

    def disturbed(self, name: str, x: Array) -> Array:
        return self._shaken(x, self._amplitudes.tensors.get(name))

    def _shaken(self, x: Array, reach: Array | None) -> Array:
        if reach is None:
            return x
        noise = self._rng.uniform(-1, 1, x.shape) * self._sign if self._rng else self._sign
        moved, row = np.asarray(widen(x) + noise * reach), dtype_of(x)
        if row.is_integer:
            return np.asarray(np.clip(np.rint(moved), row.lowest, row.largest)).astype(x.dtype)
        if all_of(np.isfinite(moved := moved.astype(x.dtype))):
            return moved
        return np.where(np.isfinite(moved) | (reach >= row.largest), moved, x)


def _is_continuous(x: Array) -> bool:
    return dtype_of(x).is_float and not dtype_of(x).holds_levels


def quantizable(case: Case) -> str:
    """Return the factor of a product that a runtime may round to 8 bits, if it has one."""
    return next((name for name in case.inputs if QUANTIZABLE + name in case.setup), "")


def _quantized(case: Case) -> Case:
    """Return the case with that factor rounded to 8 bits, by the largest value of each row."""
    if not (name := quantizable(case)) or not dtype_of(x := case.inputs[name]).is_float:
        return case
    wide = x.astype(np.float64)
    is_weight = name != next(iter(case.inputs))  # which has one scale
    peaks = np.abs(wide).max(None if is_weight else -1, keepdims=True, initial=0)
    step = np.where(peaks > 0, peaks / 127, 1)
    return case.with_inputs({name: (np.rint(wide / step) * step).astype(x.dtype)})


def away_from_ties(case: Case, index: int, have: Array, wrong: Array) -> Array:
    """Return the wrong elements of an output that no slight change of an input explains."""
    nudged = _nudged_outputs(case)
    while wrong.any() and (outputs := next(nudged, None)):
        if outputs[index].shape == have.shape:
            wrong = wrong & (outputs[index] != have)
    return wrong


def _nudged_outputs(case: Case) -> Iterator[Sequence[Array]]:
    """Yield the outputs with each float input in turn a little larger, and a little smaller."""
    for name, x in reversed(list(case.inputs.items())):  # the result's scale comes last
        if not _is_continuous(x) or not x.size:
            continue
        step = max(_NEAR_A_TIE, dtype_of(x).eps)
        inner = (x > x.min()) & (x < x.max())  # a scale that is taken from the ends would follow
        places = (inner, True) if inner.any() else (True,)
        for where, factor in product(places, (1 + step, 1 - step)):
            other = case.with_inputs({name: np.where(where, x * factor, x).astype(x.dtype)})
            with suppress(InvalidCall):
                yield reference_outputs(other)
